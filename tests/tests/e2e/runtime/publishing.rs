//! What a publish promises.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use futures::future::join_all;
use garenne::{Draft, ErrorKind, OnUnroutable};
use garenne_tests::{Relay, Vhost, consistently, eventually};
use serde_json::json;

use super::rig::*;

#[tokio::test(flavor = "multi_thread")]
async fn with_routable_and_unroutable_events_mixed_in_flight_each_gets_its_own_verdict() {
    let rig = Rig::new(json!({})).await;
    let bus = rig
        .builder()
        .on_unroutable(OnUnroutable::Fail)
        .build()
        .await
        .unwrap();
    let ordering = bus.publisher("ordering").unwrap();
    let lane = |lane: u32| {
        let ordering = ordering.clone();
        tokio::spawn(async move {
            for number in (lane..7000).step_by(256) {
                let unroutable = number % 7 == 3;
                let draft = if unroutable {
                    Draft::new(&Shipped(number))
                } else {
                    Draft::new(&Placed(number))
                };
                let verdict = ordering
                    .publish(draft)
                    .await
                    .err()
                    .map(|error| error.kind());
                assert_eq!(
                    verdict,
                    unroutable.then_some(ErrorKind::UnroutableEvent),
                    "event {number}"
                );
            }
        })
    };
    join_all((0..256).map(lane))
        .await
        .into_iter()
        .for_each(Result::unwrap);
    rig.holds(WORK, 6000).await;
}

#[tokio::test]
async fn an_event_that_no_queue_takes_is_dropped_unless_the_exchange_says_fail() {
    let rig = Rig::new(json!({})).await;
    let bus = rig.bus().await;
    let ordering = bus.publisher("ordering").unwrap();
    ordering.publish(&Shipped(1)).await.unwrap();

    let mut binding = bus
        .topology()
        .into_iter()
        .find(|binding| binding.name == "ordering")
        .unwrap();
    binding.on_unroutable = OnUnroutable::Fail;
    rig.mount(&binding);
    eventually("it knows", async || bus.topology().contains(&binding)).await;
    let batch = [
        Draft::new(&Placed(1)),
        Draft::new(&Shipped(2)),
        Draft::new(&Placed(3)),
    ];
    let error = ordering.publish_batch(batch).await.unwrap_err();
    assert!(
        error.code() == "UNROUTABLE_EVENT" && error.to_string().contains("event 2 of the batch"),
        "{error}"
    );
}

#[tokio::test]
async fn what_cannot_be_sent_is_an_error_that_names_the_cause_and_harms_no_other_publish() {
    let rig = Rig::new(json!({})).await;
    let ordering = rig.bus().await.publisher("ordering").unwrap();
    let draft = || Draft::new(&Placed(1));
    let no_json = std::collections::BTreeMap::from([((1, 2), 3)]);
    for (draft, code, cause) in [
        (
            draft().id("x".repeat(256)),
            "INVALID_EVENT",
            "the id has 256 bytes",
        ),
        (draft().id(""), "INVALID_EVENT", "the id has 0 bytes"),
        (draft().tenant_id("a b"), "INVALID_EVENT", "tenant"),
        (
            Draft::json(&"x".repeat(300), 1, &1),
            "INVALID_EVENT",
            "the type has 300 bytes",
        ),
        (Draft::json(PLACED, 1, &no_json), "INVALID_EVENT", "JSON"),
        (
            Draft::json(PLACED, 1, &"x".repeat(16 << 20)),
            "INVALID_EVENT",
            "max_event_size",
        ),
        (
            Draft::json("ordering.order.lost", 1, &1),
            "NOT_DECLARED",
            "ordering.order.lost",
        ),
    ] {
        let (error, other) = tokio::join!(ordering.publish(draft), ordering.publish(&Placed(2)));
        let error = error.unwrap_err();
        assert!(
            error.code() == code && error.to_string().contains(cause),
            "{error}"
        );
        other.unwrap();
    }
    ordering
        .publish(draft().correlation_id("c".repeat(200_000)))
        .await
        .unwrap();
    rig.holds(WORK, 8).await;
}

#[tokio::test]
async fn a_queue_that_refuses_an_event_fails_its_publish() {
    let rig = Rig::new(json!({})).await;
    rig.bind_full_queue(SHIPPED).await;
    let ordering = rig.bus().await.publisher("ordering").unwrap();
    let (refused, taken) =
        tokio::join!(ordering.publish(&Shipped(1)), ordering.publish(&Placed(1)));
    assert_eq!(
        (refused.unwrap_err().kind(), taken.is_ok()),
        (ErrorKind::PublishNotConfirmed, true)
    );
}

#[tokio::test]
async fn publishing_goes_on_after_the_broker_has_closed_its_channel() {
    let rig = Rig::new(json!({})).await;
    let ordering = rig.bus().await.publisher("ordering").unwrap();
    rig.vhost
        .management()
        .delete(&rig.vhost.path("exchanges", EXCHANGE))
        .await;
    let error = ordering.publish(&Placed(1)).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Amqp(404) && error.to_string().contains("no exchange"),
        "{error}"
    );

    rig.apply("billing", json!({})).await;
    ordering.publish(&Placed(2)).await.unwrap();
    assert_eq!(body(&rig.vhost.take(WORK).await)["payload"], 2);
}

#[tokio::test]
async fn a_batch_is_read_only_as_far_ahead_as_a_slow_broker_confirms() {
    let vhost = Vhost::new().await;
    let relay = Relay::to(vhost.port()).await;
    let rig = Rig::on(vhost.url_via(relay.port()), vhost, json!({})).await;
    let ordering = rig.bus().await.publisher("ordering").unwrap();
    ordering.publish(&Placed(0)).await.unwrap();

    for (size, events, most) in [(1, 3000, 256), (1 << 20, 20, 16)] {
        relay.hold_replies();
        let read = AtomicUsize::new(0);
        let payload = "x".repeat(size);
        let drafts = (0..events)
            .map(|_| Draft::json(PLACED, 1, &payload))
            .inspect(|_| _ = read.fetch_add(1, Ordering::Relaxed));
        let watch = async {
            consistently(Duration::from_secs(1), "it waits", async || {
                read.load(Ordering::Relaxed) <= most
            })
            .await;
            relay.restore();
        };
        tokio::join!(ordering.publish_batch(drafts), watch)
            .0
            .unwrap();
    }
    rig.holds(WORK, 3021).await;
}
