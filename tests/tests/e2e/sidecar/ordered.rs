//! An ordered consumer behind the sidecar.

use futures::{FutureExt, future::OptionFuture};
use garenne_tests::{consistently, free_port};
use serde_json::json;

use super::{
    app::*,
    fixture::*,
    lifecycle::gated,
    load::{assert_fits_its_limit, has_received},
};
use crate::runtime::rig::*;

#[tokio::test]
async fn a_key_waits_for_its_retry_and_for_an_application_that_restarts() {
    let rig = Rig::new(json!({"ordering": {"partitions": 2}, "prefetch": 50})).await;
    let port = free_port();
    let handled = Seen::new();
    let noted = handled.clone();
    let fails_at_first = move |post: Post| {
        let fails = post.number().is_multiple_of(5) && post.header("ce-attempt") == "1";
        if !fails {
            noted.push((post.header("ce-partitionkey").to_owned(), post.number()));
        }
        async move { answer(if fails { 500 } else { 200 }, &[], "") }
    };
    let app = App::start(port, fails_at_first.clone()).await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    let key = |number: u32| format!("account-{}", number % 4);
    let events = Vec::from_iter((0..80).map(|number| {
        let fields = json!({"id": number.to_string(), "partitionkey": key(number), "data": number});
        cloud_event(PLACED, fields)
    }));
    let publish = async |events: &[serde_json::Value]| {
        let request = sidecar
            .post("/publish/ordering")
            .header("content-type", BATCH);
        let (status, answer) = send(request.body(json!(events).to_string())).await;
        assert_eq!(status, 200, "{answer}");
    };

    publish(&events[..40]).await;
    handled.reaches(10).await;
    app.stop().await;
    publish(&events[40..]).await;
    let _app = App::start(port, fails_at_first).await;

    let mut seen = handled.reaches(80).await;
    seen.sort_by_key(|(key, _)| key.clone());
    let mut expected = Vec::from_iter((0..80).map(|number| (key(number), number)));
    expected.sort();
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn a_result_has_its_events_key_unless_the_answer_gives_another() {
    let rig = Rig::new(json!({"resultType": SHIPPED, "prefetch": 1})).await;
    rig.apply("audit", json!({"events": [{"type": SHIPPED}]}))
        .await;
    let port = free_port();
    let _app = App::start(port, async |post| match post.number() {
        0 => answer(200, &[], "0"),
        _ => answer(200, &[("ce-partitionkey", "parcel-%C3%A9")], "1"),
    })
    .await;
    let _sidecar = Sidecar::start(command(&rig).arg(target(port)).arg("--consumers=billing")).await;
    let ordering = rig.bus().await.publisher("ordering").unwrap();
    for (id, key) in [("0", "account"), ("1", "parcel-é")] {
        let draft = garenne::Draft::new(&Placed(7)).id(id).key("account");
        ordering.publish(draft).await.unwrap();
        let result = rig.vhost.take("audit.ordering.order.shipped").await;
        assert_eq!(body(&result)["key"], key);
        assert_eq!(headers::text(&result.properties, "x-key"), Some(key));
        assert!(headers::text(&result.properties, "x-bucket").is_some());
    }
}

#[tokio::test]
async fn a_request_that_outlasts_the_stop_timeout_takes_effect_before_its_successors() {
    let rig = Rig::new(json!({"ordering": {}})).await;
    let (gate, started, effects) = (Gate::shut(), Seen::new(), Seen::new());
    let application = |gate: Option<Gate>| {
        let (started, effects) = (started.clone(), effects.clone());
        move |post: Post| {
            let (passed, effects) = (gate.as_ref().map(Gate::pass), effects.clone());
            started.push(());
            // It does not notice that the connection has closed.
            let work = tokio::spawn(async move {
                OptionFuture::from(passed).await;
                effects.push(post.number());
            });
            work.map(|_| answer(200, &[], ""))
        }
    };
    let ports = [free_port(), free_port()];
    let _slow = App::start(ports[0], application(Some(gate.clone()))).await;
    let _quick = App::start(ports[1], application(None)).await;
    let leaving =
        Sidecar::start(command(&rig).args([&target(ports[0]), "--stop-timeout=1s"])).await;
    let ordering = rig.bus().await.publisher("ordering").unwrap();
    let drafts = (0..3).map(|number| {
        garenne::Draft::new(&Placed(7))
            .id(number.to_string())
            .key("a")
    });
    ordering.publish_batch(drafts).await.unwrap();
    started.reaches(1).await;
    let next = Sidecar::delivering(&rig, ports[1]).await;
    next.ready().await;

    let wait = async {
        leaving.process.wait_for_line("beyond its timeout").await;
        consistently(QUIET, "nothing passes it", async || effects.len() == 0).await;
        gate.open();
    };
    tokio::join!(leaving.process.terminate(), wait).0.success();
    assert_eq!(effects.reaches(3).await, [0, 1, 2]);
}

/// It is more than the limit. `WINDOW=2000` tries the default, which takes minutes.
#[tokio::test]
async fn a_full_window_of_large_events_fits_the_shipped_limit() {
    const SIZE: usize = 1 << 20;
    let window = std::env::var("WINDOW").map_or(300, |text| text.parse().unwrap());
    let raw = json!([{"type": PLACED, "format": "Raw"}]);
    let rig = Rig::new(json!({"events": raw, "ordering": {"window": window}})).await;
    for number in 0..window {
        let keyed = with_headers([("x-key", headers::string(&(number % 50).to_string()))]);
        let properties = keyed.with_message_id(number.to_string().into());
        let properties = properties.with_content_type("image/png".into());
        rig.vhost
            .publish(EXCHANGE, PLACED, vec![number as u8; SIZE], properties)
            .await;
    }
    let port = free_port();
    let gate = Gate::shut();
    let app = gated(port, &gate).await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    has_received(&sidecar, window * SIZE).await;
    gate.open();
    sidecar.counts("handled", window as u32).await;
    assert_fits_its_limit(&sidecar);

    let mut posts = app.stop().await;
    assert!(
        posts
            .iter()
            .all(|post| post.body == vec![post.number() as u8; SIZE])
    );
    posts.sort_by_key(|post| post.number() % 50);
    assert!(posts.is_sorted_by_key(|post| (post.number() % 50, post.number())));
}
