//! What holds a key up, and what a changed binding does about it.

use garenne::{ErrorKind, Event, Failure, Handler};
use garenne_crds::{
    OnUnroutable,
    binding::{Binding, Routing},
};
use garenne_tests::{consistently, eventually_eq};
use serde_json::json;

use super::*;
use crate::runtime::rig::*;

/// Notes the numbers that it has handled, and rejects number 1.
fn choosy(event_type: &str, handled: &Seen<u32>) -> Handler {
    let handled = handled.clone();
    Handler::json(event_type, async move |event: Event<u32>| {
        if event.payload == 1 {
            return Err(Failure::reject("NO_SUCH_ACCOUNT"));
        }
        handled.push(event.payload);
        Ok(())
    })
}

async fn publish(rig: &Rig, events: impl IntoIterator<Item = garenne::Draft>) {
    let publisher = rig.bus().await.publisher("ordering").unwrap();
    publisher.publish_batch(events).await.unwrap();
}

/// Changes the binding, and nothing on the broker.
fn mount(rig: &Rig, changes: Value) {
    let spec = serde_json::from_value(spec(changes)).unwrap();
    let name = "billing".parse().unwrap();
    let exchange = EXCHANGE.parse().unwrap();
    rig.mount(&Binding::consumer(
        &name,
        &spec,
        &[],
        &exchange,
        OnUnroutable::Drop,
        Routing::OwnExchange,
    ));
}

#[tokio::test]
async fn a_block_is_announced_until_skip_buries_the_event_with_its_cause() {
    let slow = json!({"retry": {"delays": ["1h"]}});
    let rig = Rig::new(ordered(json!({}), slow.clone())).await;
    let handled = Seen::new();
    let bus = rig.run(choosy("*", &handled)).await;
    publish(&rig, (1..5).map(|number| event(number, "a"))).await;
    for _repeated in 0..2 {
        let notice = rig.vhost.take(NOTICES).await;
        assert_eq!(death(&notice), ("blocked", "NO_SUCH_ACCOUNT", 1));
        let header = |name| headers::text(&notice.properties, name);
        assert_eq!(
            [header("x-event-type"), header("x-key")],
            [Some(PLACED), Some("a")]
        );
        assert_eq!(body(&notice)["id"], "1");
    }
    assert_eq!(bus.replay_dead("billing", PLACED, 9).await, Ok(0));
    assert_eq!(handled.len(), 0);

    rig.apply("billing", ordered(json!({"skip": ["1", "3"]}), slow))
        .await;
    assert_eq!(handled.reaches(2).await, [2, 4]);
    let dead = rig.vhost.drain(BURIED).await;
    let causes = Vec::from_iter(
        dead.iter()
            .map(death)
            .map(|(reason, code, _)| (reason, code)),
    );
    assert_eq!(
        causes,
        [("skipped", "NO_SUCH_ACCOUNT"), ("skipped", "SKIPPED")]
    );
    assert_eq!(bus.health().problems, []);
    rig.holds(NOTICES, 0).await;
}

#[tokio::test]
async fn a_type_that_arrives_before_its_binding_holds_its_key_and_is_not_buried() {
    let ordering = json!({"onFailure": "DeadLetter"});
    let rig = Rig::new(ordered(ordering.clone(), json!({}))).await;
    mount(
        &rig,
        ordered(ordering.clone(), json!({"events": [{"type": PLACED}]})),
    );
    let handled = Seen::new();
    let bus = rig.run(choosy("*", &handled)).await;
    publish(&rig, [event(3, "a"), event(4, "a"), event(5, "b")]).await;
    assert_eq!(death(&rig.vhost.take(NOTICES).await).1, "NOT_DECLARED");
    assert_eq!(handled.reaches(1).await, [5]);

    mount(&rig, ordered(ordering, json!({})));
    assert_eq!(handled.reaches(3).await, [5, 3, 4]);
    eventually_eq("the problems", [], async || bus.health().problems).await;
}

#[tokio::test]
async fn a_type_with_no_handler_holds_its_key_until_a_process_with_one_takes_over() {
    let rig = Rig::new(ordered(json!({"onFailure": "DeadLetter"}), json!({}))).await;
    let handled = Seen::new();
    let old = rig.run(choosy(PLACED, &handled)).await;
    let _new = rig.run(choosy("*", &handled)).await;
    publish(&rig, [event(3, "a"), event(4, "a")]).await;
    assert_eq!(death(&rig.vhost.take(NOTICES).await).1, "NO_HANDLER");
    let kinds = Vec::from_iter(old.health().problems.iter().map(|it| it.kind()));
    assert_eq!(kinds, [ErrorKind::KeyBlocked, ErrorKind::NoHandler]);
    old.close().await;
    assert_eq!(handled.reaches(2).await, [3, 4]);
}

#[tokio::test]
async fn a_suspended_type_holds_the_keys_that_it_has_events_of() {
    let entries =
        |suspend| json!({"events": [{"type": PLACED}, {"type": SHIPPED, "suspend": suspend}]});
    let rig = Rig::new(ordered(json!({}), entries(true))).await;
    let handled = Seen::new();
    let bus = rig.run(choosy("*", &handled)).await;
    publish(&rig, [event(3, "a"), event(4, "a"), event(5, "b")]).await;
    handled.reaches(1).await;
    consistently(QUIET, "its key waits", async || handled.all() == [5]).await;
    assert_eq!(
        (bus.health().problems, rig.vhost.ready(NOTICES).await),
        (vec![], Some(0))
    );
    rig.apply("billing", ordered(json!({}), entries(false)))
        .await;
    assert_eq!(handled.reaches(3).await, [5, 3, 4]);
}

#[tokio::test]
async fn a_program_that_ends_without_closing_its_bus_lets_no_later_event_pass() {
    let rig = Rig::new(ordered(json!({"window": 4}), json!({}))).await;
    publish(&rig, (2..20).map(|number| event(number, "a"))).await;
    let started = Seen::new();
    let noted = started.clone();
    let hang = Handler::json("*", move |_: Event<u32>| {
        noted.push(());
        std::future::pending::<garenne::Outcome>()
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let builder = rig.builder();
    let _bus = runtime.spawn(start(builder, hang)).await.unwrap();
    started.reaches(1).await;

    let handled = Seen::new();
    let _next = rig.run(choosy("*", &handled)).await;
    runtime.shutdown_background();
    assert_eq!(handled.reaches(18).await, Vec::from_iter(2..20));
}
