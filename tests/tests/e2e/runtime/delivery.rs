//! Who gets an event, and what a failure makes of it.

use std::time::{Duration, Instant, SystemTime};

use garenne::{Draft, Event, Failure, Fate, Handler, Outcome};
use garenne_tests::{consistently, eventually, eventually_eq};
use lapin::{BasicProperties, types::AMQPValue};
use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn two_consumers_each_get_every_event_while_two_instances_of_one_share_them() {
    let rig = Rig::new(json!({})).await;
    rig.apply("audit", json!({})).await;
    let one = Seen::new();
    let other = Seen::new();
    let audit = Seen::new();
    let first = rig.run(one.handler(succeed)).await;
    let _second = rig.run(other.handler(succeed)).await;
    first
        .consumer("audit")
        .unwrap()
        .with(audit.handler(succeed))
        .start()
        .unwrap();

    rig.place(0..100).await;
    rig.reports.reaches(200).await;
    let mut shared = [one.numbers(), other.numbers()].concat();
    shared.sort_unstable();
    assert_eq!(shared, Vec::from_iter(0..100));
    assert_eq!(audit.numbers(), shared);
    assert!(one.len() > 0 && other.len() > 0);
}

#[tokio::test]
async fn each_retry_waits_its_own_delay_and_the_last_attempt_leaves_a_dead_letter_that_tells_its_story()
 {
    let rig = Rig::new(json!({"retry": {"maxAttempts": 4, "delays": ["200ms", "1s"]}})).await;
    let seen = Seen::new();
    let times = Seen::new();
    let start = SystemTime::now();
    let clock = times.clone();
    let timed = move |event| {
        clock.push(Instant::now());
        decline(event)
    };
    let bus = rig.run(seen.handler(timed)).await;
    let draft = Draft::new(&Placed(7))
        .id("e-7")
        .correlation_id("c-1")
        .tenant_id("acme");
    bus.publisher("ordering")
        .unwrap()
        .publish(draft)
        .await
        .unwrap();

    let letter = rig.vhost.take(DEAD).await;
    assert_eq!(death(&letter), ("max-attempts", "CARD_DECLINED", 4));
    let header = |name| headers::text(&letter.properties, name).unwrap();
    let died: jiff::Timestamp = header("x-dead-at").parse().unwrap();
    assert!((start..SystemTime::now()).contains(&SystemTime::from(died)));
    assert_eq!(
        header("x-dead-by"),
        std::fs::read_to_string("/proc/sys/kernel/hostname")
            .unwrap()
            .trim()
    );
    assert_eq!(
        (header("x-correlation-id"), header("x-tenant-id")),
        ("c-1", "acme")
    );
    assert_eq!(
        (&body(&letter)["id"], &body(&letter)["payload"]),
        (&json!("e-7"), &json!(7))
    );

    let attempts: Vec<_> = seen
        .all()
        .iter()
        .map(|it| (it.delivery.attempt, it.delivery.max_attempts))
        .collect();
    assert_eq!(attempts, [(1, 4), (2, 4), (3, 4), (4, 4)]);
    let delivery = seen.all().remove(0).delivery;
    assert_eq!((&*delivery.queue, &*delivery.consumer), (WORK, "billing"));
    // Lower bounds alone, which no load can break.
    for (pair, least) in times.all().windows(2).zip([200, 1000, 1000]) {
        assert!(
            pair[1] - pair[0] >= Duration::from_millis(least - 5),
            "{:?} for {least} ms",
            pair[1] - pair[0]
        );
    }
    bus.close().await;
    assert_eq!(
        (rig.vhost.ready(WORK).await, rig.vhost.ready(DEAD).await),
        (Some(0), Some(0))
    );
}

#[tokio::test]
async fn a_retry_copy_lies_in_the_queue_of_its_step_with_the_next_attempt_and_the_code() {
    let rig = Rig::new(json!({"retry": {"maxAttempts": 9, "delays": ["10m", "20m"]}})).await;
    let _bus = rig.run(Handler::new(decline)).await;
    let second = &format!("{RETRY}.20m");
    let text = headers::string;
    for (sent, queue, next) in [
        (None, RETRY, 2),
        (Some(text("soon")), RETRY, 2),
        (Some(AMQPValue::LongInt(-3)), RETRY, 2),
        (Some(AMQPValue::ShortShortInt(2)), second, 3),
        (Some(text("5")), second, 6),
    ] {
        let properties = with_headers(sent.map(|attempt| ("x-attempt", attempt)));
        rig.vhost
            .publish(
                EXCHANGE,
                PLACED,
                envelope("e", json!(1)).to_string(),
                properties,
            )
            .await;
        assert_eq!(
            death(&rig.vhost.take(queue).await),
            ("absent", "CARD_DECLINED", next)
        );
    }
}

#[tokio::test]
async fn a_plain_client_can_produce_and_consume_the_format() {
    let rig = Rig::new(json!({})).await;
    let bus = rig.bus().await;
    let at = SystemTime::UNIX_EPOCH + Duration::from_millis(1_772_600_767_250);
    let draft = Draft::new(&Placed(1))
        .id("e-1")
        .occurred_at(at)
        .correlation_id("c-1")
        .tenant_id("acme");
    bus.publisher("ordering")
        .unwrap()
        .publish(draft)
        .await
        .unwrap();

    let message = rig.vhost.take(WORK).await;
    let written = json!({
        "id": "e-1", "type": PLACED, "version": 2, "occurredAt": "2026-03-04T05:06:07.250Z", "payload": 1,
        "correlationId": "c-1", "tenantId": "acme",
    });
    assert_eq!(
        (body(&message), message.routing_key.as_str()),
        (written.clone(), PLACED)
    );
    let text = headers::string;
    let expected = with_headers([
        ("x-event-version", AMQPValue::LongLongInt(2)),
        ("x-correlation-id", text("c-1")),
        ("x-tenant-id", text("acme")),
    ])
    .with_delivery_mode(2)
    .with_content_type("application/json".into())
    .with_type(PLACED.into())
    .with_message_id("e-1".into())
    .with_correlation_id("c-1".into());
    assert_eq!(message.properties, expected);

    let seen = Seen::new();
    bus.consumer("billing")
        .unwrap()
        .with(seen.handler(succeed))
        .start()
        .unwrap();
    rig.vhost
        .publish(
            EXCHANGE,
            PLACED,
            written.to_string(),
            BasicProperties::default(),
        )
        .await;
    let event = seen.reaches(1).await.remove(0);
    assert_eq!(
        (&*event.id, event.version, event.occurred_at, event.payload),
        ("e-1", 2, at, Placed(1))
    );
    assert_eq!(
        (event.correlation_id.unwrap(), event.tenant_id.unwrap()),
        ("c-1".into(), "acme".into())
    );
}

#[tokio::test]
async fn a_returned_copy_holds_its_original_without_spinning_until_the_route_is_back() {
    let rig = Rig::new(json!({"retry": {"maxAttempts": 1}})).await;
    let route = &format!("dead.{PLACED}");
    rig.unbind(DEAD, "garenne.billing", route).await;
    let seen = Seen::new();
    let bus = rig.run(seen.handler(decline)).await;
    rig.place([1]).await;

    assert_eq!(
        rig.failure("holding a message").await.code(),
        "UNROUTABLE_EVENT"
    );
    let since = Instant::now();
    consistently(QUIET, "it is held", async || {
        bus.in_flight() == 1 && rig.reports.len() == 0
    })
    .await;
    assert!(
        rig.failures.len() as f64 <= 8.0 + since.elapsed().as_secs_f64() * 3.0,
        "{} tries",
        rig.failures.len()
    );

    rig.bind(DEAD, "garenne.billing", route).await;
    assert_eq!(
        death(&rig.vhost.take(DEAD).await),
        ("max-attempts", "CARD_DECLINED", 1)
    );
    assert_eq!(seen.len(), 1);
}

#[tokio::test]
async fn a_refused_copy_leaves_the_original_unacknowledged() {
    let rig = Rig::new(json!({})).await;
    rig.vhost
        .management()
        .delete(&rig.vhost.path("exchanges", "garenne.billing"))
        .await;
    let bus = start(
        rig.builder().stop_timeout(Duration::from_millis(500)),
        Handler::new(decline),
    )
    .await;
    rig.place([1]).await;

    assert_eq!(
        rig.failure("no exchange 'garenne.billing'").await.code(),
        "AMQP_404"
    );
    bus.close().await;
    let original = rig.vhost.take(WORK).await;
    assert_eq!(
        (
            body(&original)["id"].as_str(),
            headers::attempt(&original.properties)
        ),
        (Some("1"), 1)
    );
}

#[tokio::test]
async fn a_retry_whose_step_is_gone_takes_the_first_step() {
    let rig = Rig::new(json!({"retry": {"maxAttempts": 3, "delays": ["100ms", "20m"]}})).await;
    rig.unbind(
        &format!("{RETRY}.20m"),
        "garenne.billing",
        &format!("retry.2.{PLACED}"),
    )
    .await;
    let _bus = rig.run(Handler::new(decline)).await;
    rig.place([1]).await;
    assert_eq!(
        death(&rig.vhost.take(DEAD).await),
        ("max-attempts", "CARD_DECLINED", 3)
    );
}

#[tokio::test]
async fn a_handler_that_hangs_holds_back_no_other_ack_and_is_itself_never_acknowledged() {
    let rig = Rig::new(json!({"prefetch": 5})).await;
    let seen = Seen::new();
    let hang_on_first = async |event: Event<Placed>| -> Outcome {
        if event.payload.0 == 0 {
            std::future::pending().await
        } else {
            Ok(())
        }
    };
    let bus = start(
        rig.builder().stop_timeout(Duration::from_secs(1)),
        seen.handler(hang_on_first),
    )
    .await;
    rig.place(0..200).await;
    rig.reports.reaches(199).await;
    bus.close().await;

    rig.holds(WORK, 1).await;
    assert_eq!(body(&rig.vhost.take(WORK).await)["id"], "0");
}

#[tokio::test]
async fn no_more_handlers_run_at_once_than_the_prefetch() {
    let rig = Rig::new(json!({"prefetch": 4})).await;
    rig.place(0..30).await;
    let seen = Seen::new();
    let gate = Gate::shut();
    let waiting = gate.clone();
    let bus = rig.run(seen.handler(move |_| waiting.pass())).await;

    seen.reaches(4).await;
    consistently(QUIET, "four run", async || {
        (seen.len(), bus.in_flight(), bus.health().in_flight) == (4, 4, 4)
    })
    .await;
    gate.open();
    assert!(
        rig.reports
            .reaches(30)
            .await
            .iter()
            .all(|report| report.fate == Fate::Handled)
    );
    eventually_eq("in flight", 0, async || bus.in_flight()).await;
}

#[tokio::test]
async fn hooks_that_panic_stop_nothing() {
    let rig = Rig::new(json!({})).await;
    let builder = rig
        .builder()
        .on_outcome(|_| panic!("in a hook"))
        .on_given_up(|_, _| panic!("in a hook"));
    let reject = async |_: Event<Placed>| -> Outcome { Err(Failure::reject("NO")) };
    let bus = start(builder, Handler::new(reject)).await;
    rig.place(0..20).await;
    eventually("all have ended", async || {
        rig.reports.len() == 20 && bus.in_flight() == 0
    })
    .await;
    bus.close().await;
    assert_eq!(
        (rig.vhost.ready(WORK).await, rig.vhost.ready(DEAD).await),
        (Some(0), Some(20))
    );
}
