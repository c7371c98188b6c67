//! Events that no queue takes, under `onUnroutable: Keep`.

use garenne::{Bus, Draft, ErrorKind, Event, Handler, OnUnroutable, Outcome, testing::TestBus};
use garenne_tests::{Vhost, eventually};
use serde_json::json;

use super::{rig::*, telemetry::Meters};

pub const KEEP: &str = "garenne.@keep.events";
pub const UNROUTED: &str = "garenne.@unrouted.events";

/// Manifests that say nothing of unroutable events, and in which nobody takes shipments.
pub fn manifests() -> String {
    let billing = spec(json!({"resultType": "billing.invoice.issued"}));
    manifest("EventConsumer", "billing", billing)
        + &manifest("EventPublisher", "ordering", publisher_spec())
}

async fn bus(vhost: &Vhost) -> Bus {
    let builder = patient().manifests_yaml(manifests()).url(vhost.url());
    builder.build().await.unwrap()
}

#[tokio::test]
async fn by_default_exactly_the_events_that_no_queue_takes_are_kept_unchanged_and_counted() {
    let meters = Meters::default();
    let _recording = metrics::set_default_local_recorder(&meters);
    let vhost = Vhost::new().await;
    let ordering = bus(&vhost).await.publisher("ordering").unwrap();
    let draft = |number: u32| match number % 7 {
        3 => Draft::new(&Shipped(number)).header("region", "eu"),
        _ => Draft::new(&Placed(number)),
    };
    ordering.publish(draft(3)).await.unwrap();
    ordering.publish_batch((4..700).map(draft)).await.unwrap();

    let kept = vhost.drain(UNROUTED).await;
    let mut numbers = Vec::from_iter(kept.iter().map(|it| body(it)["payload"].as_u64().unwrap()));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter((3..700).step_by(7)));
    assert_eq!(kept[0].routing_key.as_str(), SHIPPED);
    assert_eq!(headers::text(&kept[0].properties, "region"), Some("eu"));
    assert!(!kept.iter().any(|it| headers::is_resend(&it.properties)));
    assert_eq!(vhost.ready(WORK).await, Some(597));
    let series = format!("garenne_publishes_total type={SHIPPED} outcome=kept");
    meters.reads(&series, 100.0).await;
}

#[tokio::test]
async fn a_publish_fails_if_its_event_cannot_be_kept() {
    let rig = Rig::new(json!({})).await;
    let builder = rig.builder().on_unroutable(OnUnroutable::Keep);
    let ordering = builder.build().await.unwrap().publisher("ordering");
    let ordering = ordering.unwrap();
    let error = ordering.publish(&Shipped(1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Amqp(404));
    assert!(error.to_string().contains(KEEP), "{error}");

    let unbound = json!({"type": "topic", "durable": true});
    let path = rig.vhost.path("exchanges", KEEP);
    rig.vhost.management().put(&path, unbound).await;
    let error = ordering.publish(&Shipped(2)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnroutableEvent);
}

#[tokio::test]
async fn with_manifests_a_deleted_queue_of_unrouted_events_is_declared_again() {
    let vhost = Vhost::new().await;
    let ordering = bus(&vhost).await.publisher("ordering").unwrap();
    for (kind, name) in [("queues", UNROUTED), ("exchanges", KEEP)] {
        vhost.management().delete(&vhost.path(kind, name)).await;
        eventually("it is kept again", async || {
            ordering.publish(&Shipped(1)).await.is_ok()
        })
        .await;
        assert_eq!(vhost.drain(UNROUTED).await.len(), 1);
    }
}

#[tokio::test]
async fn a_result_with_no_taker_is_not_kept_and_makes_its_event_dead() {
    let vhost = Vhost::new().await;
    let builder = patient().manifests_yaml(manifests()).url(vhost.url());
    let invoice = async |_: Event<Placed>| -> Outcome<u32> { Ok(1) };
    let bus = start(builder, Handler::new(invoice)).await;
    let ordering = bus.publisher("ordering").unwrap();
    ordering.publish(&Placed(1)).await.unwrap();
    let letter = vhost.take(DEAD).await;
    assert_eq!(
        death(&letter),
        ("result-undelivered", "UNROUTABLE_EVENT", 1)
    );
    assert_eq!(vhost.ready(UNROUTED).await, Some(0));
}

#[tokio::test]
async fn a_user_that_may_not_declare_that_queue_publishes_what_has_a_taker() {
    let vhost = Vhost::new().await;
    let own = "^(events|billing\\..*|amq\\.default)$";
    let rights = json!({"configure": own, "write": own, "read": own});
    let path = vhost.path("permissions", "guest");
    vhost.management().put(&path, rights).await;
    let ordering = bus(&vhost).await.publisher("ordering").unwrap();
    ordering.publish(&Placed(1)).await.unwrap();
    let error = ordering.publish(&Shipped(1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Amqp(403), "{error}");
}

#[tokio::test]
async fn the_test_kit_keeps_them_too() {
    let kit = TestBus::new(patient().manifests_yaml(manifests())).unwrap();
    let drafts = [Draft::new(&Placed(1)), Draft::new(&Shipped(2)).id("kept")];
    let ordering = kit.publisher("ordering").unwrap();
    ordering.publish_batch(drafts).await.unwrap();
    let kept = kit.unrouted().into_iter().map(|it| (it.id, it.event_type));
    assert_eq!(Vec::from_iter(kept), [("kept".into(), SHIPPED.into())]);
    assert_eq!(kit.published().len(), 2);
}
