//! What the application is sent, and what its answers mean.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    time::{Duration, UNIX_EPOCH},
};

use garenne::{Context, Draft};
use garenne_tests::{consistently, eventually_eq, free_port};
use lapin::BasicProperties;
use serde_json::json;

use super::{app::*, fixture::*, openapi};
use crate::runtime::rig::*;

#[tokio::test]
async fn an_event_comes_as_a_cloud_event_whose_values_add_no_header_and_pass_no_proxy() {
    let rig = Rig::new(json!({})).await;
    let port = free_port();
    let app = App::start(port, accept).await;
    let proxy_port = free_port();
    let proxy = App::start(proxy_port, accept).await;
    let proxy_url = format!("http://127.0.0.1:{proxy_port}");
    let proxies = ["HTTP_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, &proxy_url));
    let sidecar = Sidecar::start(command(&rig).arg(target(port)).envs(proxies)).await;

    let mut context = Context::default();
    context.traceparent = Some(TRACEPARENT.into());
    context.tracestate = Some("vendor=1".into());
    context.baggage = Some("plan=g%20old".into());
    let draft = Draft::new(&Placed(7))
        .id("a\r\nX-Admin: 1")
        .key("100% \"é\"")
        .correlation_id("c-1")
        .tenant_id("acme")
        .occurred_at(UNIX_EPOCH + Duration::from_millis(1_772_359_200_250))
        .context(context);
    let ordering = rig.bus().await.publisher("ordering").unwrap();
    ordering.publish(draft).await.unwrap();

    let post = app.posts.reaches(1).await.remove(0);
    assert_eq!(post.path, "/billing/ordering.order.placed");
    assert_eq!(post.body, "7");
    let names = post.headers.keys().map(|name| name.as_str());
    let all = BTreeMap::from_iter(names.map(|name| (name, post.header(name))));
    assert_eq!(
        json!(all),
        json!({
            "host": format!("127.0.0.1:{port}"),
            "content-type": "application/json",
            "content-length": "1",
            "ce-specversion": "1.0",
            "ce-id": "a%0D%0AX-Admin:%201",
            "ce-type": PLACED,
            "ce-routingkey": PLACED,
            "ce-source": "/events",
            "ce-time": "2026-03-01T10:00:00.25Z",
            "ce-eventversion": "2",
            "ce-attempt": "1",
            "ce-partitionkey": "100%25%20%22%C3%A9%22",
            "ce-correlationid": "c-1",
            "ce-tenantid": "acme",
            "traceparent": TRACEPARENT,
            "tracestate": "vendor=1",
            "baggage": "plan=g%20old",
            // Applications have stored marks by it.
            "garenne-inbox-key": "WyJiaWxsaW5nIiwib3JkZXJpbmcub3JkZXIucGxhY2VkIiwiYVxyXG5YLUFkbWluOiAxIiwiIl0=",
        })
    );
    let mut documented = openapi::headers_of_a_delivery();
    documented.extend(["host", "content-type", "content-length"].map(String::from));
    // `raw.rs` has these.
    for name in ["id", "amqp-headers", "amqp-properties", "amqp-omitted"] {
        assert!(documented.remove(&format!("garenne-{name}")), "{name}");
    }
    assert!(all.keys().eq(&documented), "{documented:?}");
    sidecar.counts("handled", 1).await;
    let durations = "garenne_handler_duration_seconds_count{consumer=\"billing\"";
    assert_eq!(sidecar.metric(durations).await, 1.0);
    assert_eq!(sidecar.metric("garenne_deliveries_total{").await, 1.0);
    assert_eq!(proxy.posts.len(), 0);
}

#[tokio::test]
async fn each_answer_but_a_success_ends_in_the_dead_queue_with_its_code() {
    let retry = json!({"maxAttempts": 2, "delays": ["100ms"]});
    let spec = json!({"retry": retry, "handlerTimeout": "5s", "errorDetail": "Message"});
    let rig = Rig::new(spec).await;
    let port = free_port();
    let app = App::start(port, async |post| match post.number() {
        0 => answer(422, &[("Garenne-Error-Code", "NO_CARD")], "no such card\n"),
        1 => answer(404, &[], ""),
        2 => answer(307, &[("Location", "/elsewhere")], ""),
        3 => answer(500, &[("Garenne-Error-Code", "a b")], "x".repeat(1 << 20)),
        4 => None,
        5 => pending().await,
        _ => answer(202, &[], "x".repeat(1 << 20)),
    })
    .await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    rig.place(0..=6).await;

    rig.holds(DEAD, 6).await;
    let mut letters = rig.vhost.drain(DEAD).await;
    letters.sort_by_key(|letter| body(letter)["payload"].as_u64());
    assert_eq!(
        Vec::from_iter(letters.iter().map(death)),
        [
            ("rejected", "NO_CARD", 1),
            ("max-attempts", "HTTP_404", 2),
            ("max-attempts", "HTTP_307", 2),
            ("max-attempts", "INVALID_ERROR_CODE", 2),
            ("max-attempts", "CONNECTION_BROKEN", 2),
            ("max-attempts", "HANDLER_TIMEOUT", 2),
        ]
    );
    let message = |index: usize| headers::text(&letters[index].properties, "x-error-message");
    assert_eq!(message(0), Some("no such card"));
    assert_eq!(message(3), Some(&*"x".repeat(2048)));
    sidecar.counts("handled", 1).await;
    let posts = app.posts.all();
    assert_eq!(posts.len(), 12);
    assert!(posts.iter().all(|post| post.path.starts_with("/billing/")));
}

#[tokio::test]
async fn a_throttled_type_pauses_for_retry_after_and_spends_no_attempt() {
    let rig = Rig::new(json!({"retry": {"maxAttempts": 1}})).await;
    let port = free_port();
    let answered = Seen::new();
    let app = App::start(port, move |_| {
        answered.push(());
        std::future::ready(match answered.len() {
            1 => answer(503, &[], "secret"),
            2 => answer(204, &[], ""),
            _ => answer(429, &[("Retry-After", "3600")], ""),
        })
    })
    .await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    rig.place([1]).await;
    sidecar.counts("handled", 1).await;

    rig.place([2]).await;
    sidecar.counts("postponed", 2).await;
    consistently(3 * QUIET, "it waits", async || app.posts.len() == 3).await;
    assert_eq!(sidecar.metric("garenne_paused{").await, 1.0);
    let (status, page) = sidecar.probe("/readyz").await;
    assert!(status == 200 && page.contains("PAUSED"), "{page}");
    let posts = app.posts.all();
    assert!(posts.iter().all(|post| post.header("ce-attempt") == "1"));
    assert!(!sidecar.process.output().contains("secret"));
    rig.holds(WORK, 1).await;
}

#[tokio::test]
async fn with_a_result_type_a_body_is_published_and_one_that_cannot_be_is_not_asked_for_again() {
    let rig = Rig::new(json!({"resultType": SHIPPED})).await;
    rig.apply("audit", json!({"events": [{"type": SHIPPED}]}))
        .await;
    let port = free_port();
    let app = App::start(port, async |post| match post.number() {
        0 => answer(200, &[], r#"{"parcel": 7}"#),
        1 => answer(204, &[], ""),
        2 => answer(200, &[], "OK"),
        _ => answer(200, &[], "1".repeat(5000)),
    })
    .await;
    let flags = ["--consumers=billing", "--max-event-size=4096"];
    let sidecar = Sidecar::start(command(&rig).arg(target(port)).args(flags)).await;
    rig.place(0..4).await;

    sidecar.counts("handled", 2).await;
    for _ in 0..2 {
        let letter = rig.vhost.take(DEAD).await;
        assert_eq!(death(&letter), ("result-undelivered", "INVALID_EVENT", 1));
    }
    let results = rig.vhost.drain("audit.ordering.order.shipped").await;
    let payloads = results.iter().map(|result| body(result)["payload"].take());
    assert_eq!(Vec::from_iter(payloads), [json!({"parcel": 7})]);
    assert_eq!(app.posts.len(), 4);
}

#[tokio::test]
async fn a_wildcard_that_is_added_live_is_delivered_and_no_type_chooses_its_path() {
    let rig = Rig::new(json!({})).await;
    let port = free_port();
    let app = App::start(port, accept).await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    sidecar.ready().await;
    let events = json!([{"type": PLACED}, {"type": "stock.*", "format": "Raw"}]);
    rig.apply("billing", json!({"events": events})).await;

    for key in ["stock.a/../../admin", "stock.a/b?c"] {
        let properties = BasicProperties::default().with_content_type("a\r\nb: c".into());
        rig.vhost.publish(EXCHANGE, key, [0xff], properties).await;
    }
    let letter = rig.vhost.take("billing.stock.*.dead").await;
    assert_eq!(death(&letter), ("rejected", "TYPE_UNFIT_FOR_PATH", 1));
    let post = app.posts.reaches(1).await.remove(0);
    assert_eq!(post.path, "/billing/stock.a%2Fb%3Fc");
    assert_eq!(post.header("ce-type"), "stock.a/b?c");
    assert_eq!(post.header("content-type"), "application/octet-stream");
    assert_eq!(post.body, [0xff][..]);
}

#[tokio::test]
async fn connections_are_kept_alive() {
    let rig = Rig::new(json!({"prefetch": 4})).await;
    rig.place(0..400).await;
    let port = free_port();
    let app = App::start(port, accept).await;
    let _sidecar = Sidecar::delivering(&rig, port).await;
    eventually_eq("the posts", 400, async || app.posts.len()).await;
    // Four, and four more whenever a loaded machine stands still for a second.
    let connections = BTreeSet::from_iter(app.posts.all().iter().map(|post| post.from));
    assert!(connections.len() <= 40, "{connections:?}");
}
