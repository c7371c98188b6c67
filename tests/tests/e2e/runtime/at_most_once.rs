//! Work that must not run twice, and its results.

use garenne::{ErrorKind, Event, Handler, Outcome};
use garenne_tests::{Process, Relay, Vhost, consistently, eventually, example, root};
use lapin::BasicProperties;
use serde_json::{Value, json};

use super::{
    crashes::{fragile, numbers},
    rig::*,
};

fn once() -> Value {
    json!({"events": [{"type": PLACED, "delivery": "AtMostOnce"}], "prefetch": 3})
}

fn once_with(field: &str, value: Value) -> Value {
    let mut changes = once();
    changes[field] = value;
    changes
}

#[tokio::test]
async fn a_process_killed_mid_handler_leaves_one_dead_letter_and_one_execution() {
    let rig = Rig::new(once()).await;
    rig.place([1]).await;
    let killed = fragile(&rig, &[("HANG_ON", "1")]);
    killed.wait_for_line("started 1").await;
    killed.kill().await;

    let next = fragile(&rig, &[]);
    assert_eq!(
        death(&rig.vhost.take(DEAD).await),
        ("redelivered", "REDELIVERED", 1)
    );
    next.wait_for_line("moved to the dead queue").await;
    assert!(numbers(&next.terminate().await.success(), "started").is_empty());
    assert_eq!(
        (rig.vhost.ready(WORK).await, rig.vhost.ready(DEAD).await),
        (Some(0), Some(0))
    );
}

#[tokio::test]
async fn twenty_rolling_restarts_under_a_backlog_dead_letter_nothing_and_run_nothing_twice() {
    let rig = Rig::new(once()).await;
    let mut old = fragile(&rig, &[]);
    let mut started = Vec::new();
    let mut placed = 0;
    old.wait_for_line("consuming").await;
    for _ in 0..20 {
        let new = fragile(&rig, &[]);
        new.wait_until("the new process works, with a backlog left", async || {
            let full = rig.vhost.ready(WORK).await > Some(200);
            if !full {
                rig.place(placed..placed + 300).await;
                placed += 300;
            }
            full && new.stdout().contains("started")
        })
        .await;
        started.extend(numbers(
            &std::mem::replace(&mut old, new).terminate().await.success(),
            "started",
        ));
    }
    started.extend(numbers(&old.terminate().await.success(), "started"));

    let left = rig.vhost.drain(WORK).await;
    assert!(left.iter().all(|message| !message.redelivered));
    started.extend(
        left.iter()
            .map(|message| body(message)["payload"].as_u64().unwrap() as u32),
    );
    started.sort_unstable();
    assert_eq!(started, Vec::from_iter(0..placed));
    assert_eq!(rig.vhost.ready(DEAD).await, Some(0));
}

#[tokio::test]
async fn a_message_is_taken_only_when_a_handler_is_free_and_suspending_dead_letters_nothing() {
    let rig = Rig::new(once()).await;
    rig.place(0..20).await;
    let seen = Seen::new();
    let gate = Gate::shut();
    let waiting = gate.clone();
    let bus = rig.run(seen.handler(move |_| waiting.pass())).await;
    seen.reaches(3).await;
    consistently(QUIET, "the rest stay in the queue", async || {
        rig.vhost.ready(WORK).await == Some(17)
    })
    .await;

    rig.apply("billing", once_with("suspend", json!(true)))
        .await;
    eventually("it knows", async || {
        bus.topology()
            .iter()
            .any(|it| it.consumer.as_ref().is_some_and(|it| it.suspend))
    })
    .await;
    gate.open();
    rig.reports.reaches(3).await;
    consistently(QUIET, "no more is taken", async || seen.len() == 3).await;

    rig.apply("billing", once()).await;
    rig.reports.reaches(20).await;
    assert_eq!(
        (seen.numbers(), rig.vhost.ready(DEAD).await),
        (Vec::from_iter(0..20), Some(0))
    );
}

#[tokio::test]
async fn a_failure_is_final() {
    let rig = Rig::new(once()).await;
    let seen = Seen::new();
    let _bus = rig.run(seen.handler(decline)).await;
    rig.place([1]).await;
    assert_eq!(
        (death(&rig.vhost.take(DEAD).await), seen.len()),
        (("max-attempts", "CARD_DECLINED", 1), 1)
    );
}

#[tokio::test]
async fn a_handler_that_insists_stops_running_when_the_yaml_forgets() {
    let rig = Rig::new(once()).await;
    let seen = Seen::new();
    let bus = rig.run(seen.handler(succeed).at_most_once()).await;
    rig.apply("billing", json!({})).await;
    assert_eq!(
        rig.failure("delivery: AtMostOnce").await.kind(),
        ErrorKind::InvalidHandlers
    );
    assert_eq!(
        bus.ready().await.unwrap_err().kind(),
        ErrorKind::InvalidHandlers
    );
    rig.place([1]).await;
    consistently(QUIET, "it stays in its queue", async || seen.len() == 0).await;

    rig.apply("billing", once()).await;
    seen.reaches(1).await;
}

#[tokio::test]
async fn a_result_outlives_the_connection_and_the_handler_does_not_run_again() {
    let vhost = Vhost::new().await;
    let relay = Relay::to(vhost.port()).await;
    let rig = Rig::on(
        vhost.url_via(relay.port()),
        vhost,
        once_with("resultType", json!(SHIPPED)),
    )
    .await;
    rig.apply("audit", json!({"events": [{"type": SHIPPED}]}))
        .await;
    let seen = Seen::new();
    let gate = Gate::shut();
    let waiting = gate.clone();
    let pay = move |event: Event<Placed>| {
        futures::TryFutureExt::map_ok(waiting.pass(), move |()| event.payload.0)
    };
    let _bus = rig.run(seen.handler(pay)).await;
    rig.place([8]).await;
    seen.reaches(1).await;

    relay.cut();
    gate.open();
    rig.failure("connecting to").await;
    relay.restore();
    assert_eq!(
        body(&rig.vhost.take(&format!("audit.{SHIPPED}")).await)["payload"],
        8
    );
    assert_eq!(
        (death(&rig.vhost.take(DEAD).await), seen.len()),
        (("redelivered", "REDELIVERED", 1), 1)
    );
}

#[tokio::test]
async fn a_refused_result_is_sent_again_and_the_event_is_held_meanwhile() {
    let rig = Rig::new(json!({"resultType": SHIPPED})).await;
    rig.place([8]).await;
    rig.vhost
        .management()
        .delete(&rig.vhost.path("exchanges", EXCHANGE))
        .await;
    let seen = Seen::new();
    let bus = rig
        .run(seen.handler(async |event: Event<Placed>| -> Outcome<u32> { Ok(event.payload.0) }))
        .await;
    assert_eq!(
        rig.failure("publishing the result").await.code(),
        "AMQP_404"
    );
    assert_eq!((rig.reports.len(), bus.in_flight()), (0, 1));

    // An exchange that is back with no binding would return the result, so its way is made first.
    let management = rig.vhost.management();
    let results = &format!("audit.{SHIPPED}");
    let policy = json!({"pattern": "^events$", "apply-to": "exchanges", "definition": {"alternate-exchange": "amq.fanout"}});
    management
        .put(&rig.vhost.path("policies", "spare"), policy)
        .await;
    management
        .put(&rig.vhost.path("queues", results), json!({"durable": true}))
        .await;
    rig.bind(results, "amq.fanout", "").await;
    management
        .put(
            &rig.vhost.path("exchanges", EXCHANGE),
            json!({"type": "topic", "durable": true}),
        )
        .await;
    assert_eq!(body(&rig.vhost.take(results).await)["payload"], 8);
    assert_eq!(
        (rig.reports.reaches(1).await[0].fate, seen.len()),
        (garenne::Fate::Handled, 1)
    );
}

#[tokio::test]
async fn a_result_that_is_too_large_is_a_dead_letter_and_no_retry() {
    let rig = Rig::new(json!({"resultType": SHIPPED})).await;
    let large = async |_: Event<Placed>| -> Outcome<String> { Ok("x".repeat(2000)) };
    let _bus = start(rig.builder().max_event_size(1000), Handler::new(large)).await;
    rig.place([1]).await;
    assert_eq!(
        death(&rig.vhost.take(DEAD).await),
        ("result-undelivered", "INVALID_EVENT", 1)
    );
}

#[tokio::test]
async fn the_payouts_example_pays_a_raw_request_and_publishes_its_receipt() {
    let vhost = Vhost::new().await;
    let manifests = root().join("runtime/examples/manifests");
    let payouts = Process::spawn(
        example("payouts")
            .env("GARENNE_MANIFESTS", manifests)
            .env("AMQP_URL", vhost.url()),
    );
    payouts.wait_for_line("consuming").await;
    for (id, cents) in [("p-1", 250), ("p-2", 0)] {
        let request = json!({"account": "a-1", "cents": cents}).to_string();
        let properties = BasicProperties::default().with_correlation_id(id.into());
        vhost
            .publish(
                "integration-events",
                "treasury.payout.requested",
                request,
                properties,
            )
            .await;
    }

    let receipt = body(&vhost.take("ledger.payouts.payout.sent").await);
    assert_eq!(
        receipt["payload"],
        json!({"request": "p-1", "account": "a-1", "cents": 250})
    );
    assert_eq!(receipt["correlationId"], "p-1");
    assert_eq!(
        death(&vhost.take("payouts.treasury.payout.requested.dead").await),
        ("rejected", "NOTHING_TO_PAY", 1)
    );
    assert_eq!(payouts.terminate().await.success().trim(), "paid p-1");
}
