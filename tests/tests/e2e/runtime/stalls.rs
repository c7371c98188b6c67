//! Types that can make no progress: each finds a way out, or shows in the bus's health.

use std::{collections::BTreeSet, time::Duration};

use garenne::{Bus, Event, Failure, Fate, Handler, Outcome};
use garenne_tests::{Broker, DEADLINE, Vhost, eventually, unique, within};
use serde_json::json;

use super::rig::*;

const GOOD: u32 = 1_000_000;

async fn limit_length(rig: &Rig, pattern: &str, messages: u32) {
    let policy =
        json!({"pattern": pattern, "apply-to": "queues", "definition": {"max-length": messages}});
    rig.vhost
        .management()
        .put(&rig.vhost.path("policies", "short"), policy)
        .await;
}

async fn fail_all_but_good(event: Event<Placed>) -> Outcome {
    if event.payload.0 == GOOD {
        Ok(())
    } else {
        decline(event).await
    }
}

/// Waits until the probe fails, with a problem that has this text.
pub async fn not_up(bus: &Bus, text: &str) {
    within(DEADLINE, &format!("health says: {text}"), async || {
        let health = bus.health();
        let named = health
            .problems
            .iter()
            .any(|problem| problem.to_string().contains(text));
        if named && !health.is_up() {
            Ok(())
        } else {
            Err(health)
        }
    })
    .await;
}

pub async fn up(bus: &Bus) {
    let is_clean = |health: garenne::Health| health.is_up() && health.problems.is_empty();
    eventually("it is up, with no problem", async || is_clean(bus.health())).await;
}

#[tokio::test]
async fn retries_that_a_full_queue_refuses_for_long_go_to_the_dead_queue() {
    let rig = Rig::new(json!({"retry": {"maxAttempts": 3, "delays": ["20m"]}})).await;
    limit_length(&rig, r"\.retry$", 5).await;
    let seen = Seen::new();
    let bus = rig.run(seen.handler(fail_all_but_good)).await;
    rig.place((0..60).chain([GOOD])).await;

    not_up(&bus, "a queue refused it").await;
    rig.reports.reaches(61).await;
    up(&bus).await;
    let dead = rig.vhost.drain(DEAD).await;
    let waiting = rig.vhost.drain(RETRY).await;
    assert!(!dead.is_empty() && waiting.len() >= 5);
    assert!(
        dead.iter()
            .all(|letter| death(letter) == ("retry-refused", "CARD_DECLINED", 1))
    );
    let kept = dead
        .iter()
        .chain(&waiting)
        .map(|message| body(message)["payload"].as_u64());
    assert_eq!(BTreeSet::from_iter(kept), (0..60).map(Some).collect());
    assert_eq!(seen.len(), 61);
}

#[tokio::test]
async fn a_full_work_queue_and_a_full_retry_queue_do_not_wait_for_each_other_for_ever() {
    let rig = Rig::new(json!({"retry": {"maxAttempts": 100, "delays": ["1s"]}})).await;
    limit_length(&rig, r"\.placed(\.retry)?$", 10).await;
    let seen = Seen::new();
    let bus = rig.run(seen.handler(fail_all_but_good)).await;
    let ordering = bus.publisher("ordering").unwrap();
    eventually("both queues are full", async || {
        let _ = ordering.publish_batch(&vec![Placed(1); 5]).await;
        !bus.health().is_up()
    })
    .await;

    eventually("there is room again", async || {
        ordering.publish(&Placed(GOOD)).await.is_ok()
    })
    .await;
    seen.covers([GOOD]).await;
}

#[tokio::test]
async fn a_copy_that_is_held_while_others_pass_is_a_problem_of_a_bus_that_is_up() {
    let rig = Rig::new(json!({"retry": {"maxAttempts": 1}})).await;
    rig.unbind(DEAD, "garenne.billing", &format!("dead.{PLACED}"))
        .await;
    let bus = rig.run(Handler::new(fail_all_but_good)).await;
    let ordering = bus.publisher("ordering").unwrap();
    ordering.publish(&Placed(1)).await.unwrap();

    eventually("the held message is listed", async || {
        ordering.publish(&Placed(GOOD)).await.unwrap();
        let health = bus.health();
        health.is_up()
            && health
                .problems
                .iter()
                .any(|problem| problem.to_string().contains(WORK))
    })
    .await;
    not_up(&bus, "no queue takes it").await;
}

#[tokio::test]
async fn results_that_are_refused_under_an_old_binding_go_out_under_the_new_one() {
    let vhost = Vhost::new().await;
    let user = unique("user");
    let management = vhost.management();
    management
        .put(
            &format!("users/{user}"),
            json!({"password": "pw", "tags": ""}),
        )
        .await;
    let permissions = json!({"configure": "", "write": ".*", "read": ".*"});
    management
        .put(&vhost.path("permissions", &user), permissions)
        .await;
    let url = vhost.url().replace("guest:guest", &format!("{user}:pw"));
    let payouts = |result_type| json!({"events": [{"type": PLACED, "delivery": "AtMostOnce"}], "resultType": result_type});
    let rig = Rig::on(url, vhost, payouts("receipt.old")).await;
    rig.apply("ledger", json!({"events": [{"type": "receipt.new"}]}))
        .await;
    let only_new = json!({"exchange": EXCHANGE, "write": r"^receipt\.new$", "read": "^$"});
    rig.vhost
        .management()
        .put(&rig.vhost.path("topic-permissions", &user), only_new)
        .await;

    let seen = Seen::new();
    let bus = rig
        .run(seen.handler(async |event| Ok(event.payload.0)))
        .await;
    rig.place(0..10).await;
    not_up(&bus, "receipt.old").await;

    rig.apply("billing", payouts("receipt.new")).await;
    assert!(
        rig.reports
            .reaches(10)
            .await
            .iter()
            .all(|report| report.fate == Fate::Handled)
    );
    let receipts = rig.vhost.drain("ledger.receipt.new").await;
    let receipts = receipts
        .iter()
        .map(|receipt| body(receipt)["payload"].as_u64());
    assert_eq!(BTreeSet::from_iter(receipts), (0..10).map(Some).collect());
    assert_eq!(seen.len(), 10);
    up(&bus).await;
}

#[tokio::test]
async fn a_message_that_waits_long_for_a_handler_is_passed_on_at_no_cost() {
    let changes = json!({"prefetch": 1, "handlerTimeout": "5s", "retry": {"maxAttempts": 1}});
    let rig = Rig::new(changes).await;
    // The first event keeps the only slot, since its dead letter has nowhere to go.
    rig.unbind(DEAD, "garenne.billing", &format!("dead.{PLACED}"))
        .await;
    rig.place(0..2).await;
    let first = Seen::new();
    let _busy = rig.run(first.handler(decline)).await;
    rig.holds(WORK, 0).await;

    let second = Seen::new();
    let _idle = rig.run(second.handler(succeed)).await;
    let event = second.reaches(1).await.remove(0);
    assert_eq!(event.payload, Placed(1));
    assert_eq!(
        (event.delivery.attempt, event.delivery.redelivered),
        (1, false)
    );
    assert_eq!(first.numbers(), [0]);
}

#[derive(Debug)]
struct PanicsWhenDropped;

impl std::fmt::Display for PanicsWhenDropped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an error")
    }
}

impl std::error::Error for PanicsWhenDropped {}

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        panic!("outside the handler");
    }
}

#[tokio::test]
async fn a_panic_outside_the_handler_is_reported_and_its_message_comes_again() {
    let rig = Rig::new(json!({"retry": {"delays": ["20m"]}})).await;
    let seen = Seen::new();
    let fail_at_first = async |event: Event<Placed>| {
        if event.delivery.redelivered {
            Ok(())
        } else {
            Err(Failure::from(PanicsWhenDropped))
        }
    };
    let bus = rig.run(seen.handler(fail_at_first)).await;
    rig.place([1]).await;

    rig.failure("panicked").await;
    assert!(seen.reaches(2).await[1].delivery.redelivered);
    up(&bus).await;
}

#[tokio::test]
async fn a_connection_that_the_broker_no_longer_reads_with_no_alarm_is_replaced() {
    let broker = Broker::start().await;
    let vhost = broker.vhost().await;
    let rig = Rig::on(vhost.url(), vhost, json!({})).await;
    let second = Duration::from_secs(1);
    let builder = rig.builder().connect_timeout(10 * second);
    let bus = builder.publish_timeout(3 * second).build().await.unwrap();
    let ordering = bus.publisher("ordering").unwrap();
    let publishes = async || ordering.publish(&Placed(1)).await.is_ok();
    eventually("it publishes", publishes).await;

    // As a channel that waits for a stream's former leader, it gives its connection no more credit.
    let suspend = "[sys:suspend(C) || C <- rabbit_channel:list_local()].";
    broker.ctl(&["eval", suspend]).await;
    futures::future::join_all((0..600).map(|_| publishes())).await;
    eventually("it publishes again", publishes).await;
    rig.failure("it no longer answers").await;
}
