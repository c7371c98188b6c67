//! `publish` sends what the publisher's own code would.

use garenne_tests::run_with_input;
use serde_json::json;

use super::fixture::{Fixture, PLACED, WORK, header, parsed};

#[tokio::test]
async fn a_test_event_is_sent_in_its_publishers_format_or_refused_with_the_reason() {
    let events = json!([{"type": PLACED}, {"type": "scan", "format": "Raw"}]);
    let fixture = Fixture::new(json!({"events": events})).await;
    let events = json!([{"type": PLACED}, {"type": "scan", "format": "Raw"}, {"type": "unheard"}]);
    let spec = json!({"exchangeRef": {"name": "events"}, "events": events});
    fixture
        .namespace
        .apply_spec("EventPublisher", "shop", spec)
        .await;
    fixture.namespace.ready("EventPublisher", "shop").await;
    let publish = async |words: &str, input: &str| {
        run_with_input(&mut fixture.command(&format!("publish {words}")), input).await
    };

    let words = "shop order.placed -f - --key a-1 --tenant acme --event-version 2";
    let said = publish(words, "\u{feff}{\"total\": 1.10}\r\n")
        .await
        .success();
    let sent = fixture.vhost.drain(WORK).await.remove(0);
    let text = String::from_utf8_lossy(&sent.data);
    let envelope = parsed(&text);
    assert_eq!(
        said,
        format!("published {}\n", envelope["id"].as_str().unwrap())
    );
    assert!(text.contains(r#""payload":{"total": 1.10}"#), "{text}");
    assert_eq!(
        (&envelope["version"], &envelope["tenantId"]),
        (&json!(2), &json!("acme"))
    );
    assert_eq!(header(&sent, "x-key").unwrap(), "a-1");

    publish("shop scan -f - --content-type text/plain", "a b")
        .await
        .success();
    assert_eq!(fixture.vhost.drain("billing.scan").await[0].data, b"a b");

    for (words, input, error) in [
        ("shop order.placed -f -", "{", "the payload is not JSON"),
        (
            "shop order.placed -f no-such-file",
            "",
            "cannot read no-such-file",
        ),
        (
            "shop order.placed -f - --tenant a/b",
            "1",
            "the tenant id is not",
        ),
        (
            "shop order.paid -f -",
            "1",
            "may not publish order.paid; it has: order.placed",
        ),
        ("shpo order.placed -f -", "1", "has no EventPublisher shpo"),
    ] {
        let said = publish(words, input).await.failure();
        assert!(said.contains(error), "{words}: {said}");
    }
    fixture.holds(WORK, 0).await;
}
