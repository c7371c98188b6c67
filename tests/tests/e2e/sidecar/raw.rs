//! `Raw` messages: their headers and properties, and an id for those that have none.

use std::future::pending;

use garenne_tests::free_port;
use lapin::types::AMQPValue;
use serde_json::{Value, json};

use super::{app::*, fixture::*};
use crate::runtime::rig::{headers::string, *};

const HEADERS: &str = "garenne-amqp-headers";
const PROPERTIES: &str = "garenne-amqp-properties";

async fn rig() -> Rig {
    let events = json!([{"type": PLACED, "format": "Raw"}]);
    let rig = Rig::new(json!({"events": events})).await;
    mount_publisher(&rig, json!([events[0], {"type": SHIPPED}]));
    rig
}

fn object(post: &Post, name: &str) -> Value {
    serde_json::from_str(post.header(name)).unwrap()
}

#[tokio::test]
async fn headers_and_properties_reach_the_application_as_text_at_every_attempt() {
    let rig = rig().await;
    let port = free_port();
    let app = App::start(port, async |post| match post.header("ce-attempt") {
        "1" => answer(500, &[], ""),
        _ => accept(post).await,
    })
    .await;
    let _sidecar = Sidecar::delivering(&rig, port).await;
    let properties = with_headers([
        ("__TypeId__", string("com.example.Order")),
        ("Garenne-Inbox-Key", string("é\r\nce-id: 2")),
        ("ce-tenantid", string("other")),
        ("count", AMQPValue::LongInt(3)),
        (
            "list",
            AMQPValue::FieldArray(vec![AMQPValue::Boolean(true), string("a")].into()),
        ),
        ("binary", AMQPValue::ByteArray(vec![0xff].into())),
        ("x-exception-stacktrace", string(&"at ".repeat(10_000))),
    ]);
    let properties = properties
        .with_message_id("1".into())
        .with_reply_to("replies".into())
        .with_priority(2);
    rig.vhost.publish(EXCHANGE, PLACED, "1", properties).await;
    let posts = app.posts.reaches(2).await;
    for post in &posts {
        assert_eq!(
            object(post, HEADERS),
            json!({
                "__TypeId__": "com.example.Order",
                "Garenne-Inbox-Key": "é\r\nce-id: 2",
                "ce-tenantid": "other",
                "count": "3",
                "list": "[true,\"a\"]",
                "binary": "/w==",
            })
        );
        assert_eq!(
            object(post, PROPERTIES),
            json!({"message_id": "1", "reply_to": "replies", "priority": "2"})
        );
        let own = ["garenne-amqp-omitted", "ce-id", "ce-tenantid", "garenne-id"];
        assert_eq!(
            own.map(|name| post.header(name)),
            ["1", "1", "absent", "absent"]
        );
        assert_eq!(
            post.header("garenne-inbox-key"),
            posts[0].header("garenne-inbox-key")
        );
    }
}

#[tokio::test]
async fn a_publish_sets_headers_and_properties_but_none_of_ours_and_none_that_harms() {
    let rig = rig().await;
    let sidecar = Sidecar::start(&mut command(&rig)).await;
    let publish = |event_type| {
        sidecar
            .post(&format!("/publish/ordering/{event_type}"))
            .body("1")
    };
    let properties = json!({"app_id": "shop", "reply_to": "replies", "type": "Order", "content_encoding": "UTF-8"});
    let request = publish(PLACED).header(HEADERS, r#"{"__TypeId__": "com.example.Caf\u00e9"}"#);
    assert_eq!(
        send(request.header(PROPERTIES, properties.to_string()))
            .await
            .0,
        200
    );
    let sent = rig.vhost.take(WORK).await.properties;
    assert_eq!(headers::text(&sent, "__TypeId__"), Some("com.example.Café"));
    let found = [
        sent.app_id(),
        sent.reply_to(),
        sent.kind(),
        sent.content_encoding(),
    ];
    assert_eq!(
        found.map(|it| it.as_ref().unwrap().as_str()),
        ["shop", "replies", "Order", "UTF-8"]
    );

    let many = Value::from_iter((0..65).map(|number| (number.to_string(), "")));
    for (event_type, name, value, cause) in [
        (PLACED, HEADERS, json!({"x-attempt": "9"}), "reserved"),
        (PLACED, HEADERS, json!({"X-Tenant-Id": "other"}), "reserved"),
        (PLACED, HEADERS, json!({"x-resend": "false"}), "reserved"),
        (PLACED, HEADERS, json!({"x-garenne-id": "1"}), "reserved"),
        (PLACED, HEADERS, json!({"CC": "other"}), "reserved"),
        (
            PLACED,
            HEADERS,
            json!({"a": 1}),
            "no JSON object of strings",
        ),
        (PLACED, HEADERS, many, "may have 64 members"),
        (
            PLACED,
            PROPERTIES,
            json!({"expiration": "1"}),
            "expiration cannot be set",
        ),
        (
            PLACED,
            PROPERTIES,
            json!({"priority": "9"}),
            "priority cannot be set",
        ),
        (
            PLACED,
            PROPERTIES,
            json!({"reply_to": "amq.rabbitmq.reply-to"}),
            "direct reply",
        ),
        (
            PLACED,
            PROPERTIES,
            json!({"type": "t".repeat(256)}),
            "256 bytes",
        ),
        (SHIPPED, PROPERTIES, json!({"type": "Order"}), "format: Raw"),
    ] {
        let (status, problem) = send(publish(event_type).header(name, value.to_string())).await;
        let detail = problem["detail"].as_str().unwrap_or_default();
        assert!(
            status == 400 && detail.contains(cause),
            "{value}: {problem}"
        );
    }
    assert_eq!(rig.vhost.ready(WORK).await, Some(0));
}

#[tokio::test]
async fn a_message_with_no_id_keeps_the_one_that_it_is_given_and_shares_it_with_no_other() {
    let rig = rig().await;
    let port = free_port();
    let script = Seen::new();
    let app = App::start(port, move |_| {
        let status = [500, 503, 0, 200, 0, 500, 200][script.len()];
        script.push(status);
        async move {
            match status {
                0 => pending().await,
                status => answer(status, &[], ""),
            }
        }
    })
    .await;
    // The first is killed as a copy, after a retry and a pause. The second is killed as it came.
    let mut sidecar = Sidecar::delivering(&rig, port).await;
    for (hanging, last) in [(3, 4), (5, 7)] {
        rig.vhost
            .publish(EXCHANGE, PLACED, "1", Default::default())
            .await;
        app.posts.reaches(hanging).await;
        // A kill before the acknowledgement of a copy's original would bring that back too.
        tokio::time::sleep(QUIET / 4).await;
        sidecar.process.kill().await;
        sidecar = Sidecar::delivering(&rig, port).await;
        app.posts.reaches(last).await;
        sidecar.counts("handled", 1).await;
    }
    let posts = app.posts.all();
    for name in ["ce-id", "garenne-inbox-key"] {
        let first_with = |post: &Post| {
            posts
                .iter()
                .position(|it| it.header(name) == post.header(name))
        };
        let firsts = Vec::from_iter(posts.iter().filter_map(first_with));
        assert_eq!(firsts, [0, 0, 0, 0, 4, 5, 5], "{name}");
    }
    let origins = Vec::from_iter(posts.iter().map(|post| post.header("garenne-id")));
    assert_eq!(origins[..5], ["assigned"; 5]);
    assert_eq!(origins[5..], ["reassigned"; 2]);
}

#[tokio::test]
async fn an_assigned_id_lasts_through_the_dead_queue() {
    let rig = rig().await;
    let port = free_port();
    let app = App::start(port, async |_| answer(422, &[], "")).await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    rig.vhost
        .publish(EXCHANGE, PLACED, "1", Default::default())
        .await;
    sidecar.counts("dead", 1).await;
    assert_eq!(
        rig.bus().await.replay_dead("billing", PLACED, 1).await,
        Ok(1)
    );
    let posts = app.posts.reaches(2).await;
    assert_eq!(posts[0].header("ce-id"), posts[1].header("ce-id"));
}
