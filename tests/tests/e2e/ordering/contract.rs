//! What the test kit and RabbitMQ keep alike.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use garenne::{Batch, ErrorKind, Event, Failure, Fate, Handler, Outcome, Status};
use garenne_tests::{consistently, eventually, eventually_eq};
use serde_json::json;

use super::*;
use crate::runtime::{rig::*, telemetry::Meters, world::*};

macro_rules! contract {
    ($($promise:ident),* $(,)?) => {$(
        mod $promise {
            #[tokio::test(start_paused = true)]
            async fn in_memory() {
                super::$promise(super::Queues::Memory).await;
            }

            #[tokio::test]
            async fn on_quorum_queues() {
                super::$promise(super::Queues::Quorum).await;
            }
        }
    )*};
}

contract!(
    a_failing_key_holds_back_no_other_until_it_fills_the_window,
    by_default_a_blocked_key_with_a_backlog_holds_up_no_other,
    a_hot_key_holds_up_no_other_and_shows_once_it_fills_the_window,
    a_dead_letter_lets_its_key_go_on_and_is_replayed_into_its_partition,
    poison_of_unknown_key_blocks_every_key_and_no_event_without_one,
    an_outage_spends_no_attempt_and_keeps_the_order,
    a_batch_has_one_event_of_each_key,
);

/// Notes the numbers that it has handled. Number 1 fails so while the flag is set.
fn breakable(failure: fn() -> Failure) -> (Handler, Seen<u32>, Arc<AtomicBool>) {
    let handled = Seen::new();
    let is_broken = Arc::new(AtomicBool::new(true));
    let state = (handled.clone(), is_broken.clone());
    let handler = Handler::json("*", async move |event: Event<u32>| {
        let (handled, is_broken) = state;
        if event.payload == 1 && is_broken.load(Relaxed) {
            return Err(failure());
        }
        handled.push(event.payload);
        Ok(())
    });
    (handler, handled, is_broken)
}

fn problems(world: &World) -> Vec<ErrorKind> {
    world
        .bus
        .health()
        .problems
        .iter()
        .map(|it| it.kind())
        .collect()
}

async fn a_failing_key_holds_back_no_other_until_it_fills_the_window(queues: Queues) {
    let meters = Meters::default();
    let _recording = metrics::set_default_local_recorder(&meters);
    let gauge = |name| format!("garenne_{name} consumer=billing partition=0");
    let world = World::new(queues, ordered(json!({"window": 4}), json!({}))).await;
    let (handler, handled, is_broken) = breakable(|| Failure::retry("BROKEN"));
    world.start([handler]);
    for (number, key) in [(1, "a"), (2, "a"), (3, "a"), (4, "b"), (5, "b"), (6, "b")] {
        world.publish(event(number, key)).await;
    }
    assert_eq!(handled.reaches(3).await, [4, 5, 6]);
    meters.reads(&gauge("blocked_events"), 1.0).await;
    assert_eq!(problems(&world), [ErrorKind::KeyBlocked]);
    let health = world.bus.health();
    assert!(
        health.is_up()
            && health.problems[0]
                .to_string()
                .contains(r#"event "1" blocks"#)
    );
    let story = world.story(6).await;
    let failures = story.iter().filter(|line| line.ends_with("BROKEN"));
    assert!(
        failures
            .take(3)
            .eq(["1 Retried BROKEN", "2 Retried BROKEN", "3 Blocked BROKEN"])
    );

    world.publish(event(7, "a")).await;
    world.publish(event(8, "b")).await;
    meters.reads(&gauge("partition_full"), 1.0).await;
    eventually_eq("the status", Status::Stalled, async || {
        world.bus.health().status
    })
    .await;
    assert_eq!(
        problems(&world),
        [ErrorKind::KeyBlocked, ErrorKind::PartitionFull]
    );
    assert_eq!(handled.len(), 3);
    if let Backend::Memory(kit) = &world.backend {
        kit.settled().await;
        let ids =
            |all: Vec<garenne::testing::Message>| Vec::from_iter(all.into_iter().map(|it| it.id));
        assert_eq!(
            [ids(kit.blocked("billing")), ids(kit.pending("billing"))],
            [["1"], ["8"]]
        );
    }

    is_broken.store(false, Relaxed);
    let mut all = handled.reaches(8).await;
    all.retain(|number| ![4, 5, 6, 8].contains(number));
    assert_eq!(all, [1, 2, 3, 7]);
    eventually_eq("the problems", [], async || problems(&world)).await;
    meters.reads(&gauge("blocked_events"), 0.0).await;
    meters.reads(&gauge("partition_full"), 0.0).await;
}

async fn by_default_a_blocked_key_with_a_backlog_holds_up_no_other(queues: Queues) {
    let world = World::new(queues, ordered(json!({}), json!({}))).await;
    let (handler, handled, is_broken) = breakable(|| Failure::reject("BROKEN"));
    world.start([handler]);
    let publisher = world.bus.publisher("ordering").unwrap();
    let events = (1..=4500).map(|number| event(number, number % 3));
    publisher.publish_batch(events).await.unwrap();
    let others = handled.reaches(3000).await;
    assert!(others.iter().all(|number| number % 3 != 1));

    is_broken.store(false, Relaxed);
    let mut all = handled.reaches(4500).await;
    all.sort_by_key(|number| number % 3);
    assert!(all.is_sorted_by_key(|number| (number % 3, *number)));
}

async fn a_hot_key_holds_up_no_other_and_shows_once_it_fills_the_window(queues: Queues) {
    let world = World::new(queues, ordered(json!({"window": 110}), json!({}))).await;
    let handled = Seen::new();
    let noted = handled.clone();
    world.start([Handler::json("*", async move |event: Event<u32>| {
        tokio::time::sleep(Duration::from_millis(500)).await;
        noted.push(event.payload);
        Ok(())
    })]);
    let publisher = world.bus.publisher("ordering").unwrap();
    let hot =
        |numbers: std::ops::Range<u32>| publisher.publish_batch(numbers.map(|it| event(it, "hot")));
    hot(0..100).await.unwrap();
    let before = handled.len();
    world.publish(event(1000, "cold")).await;
    eventually("the cold key is handled", async || {
        handled.all().contains(&1000)
    })
    .await;
    let place = handled.all().iter().position(|&number| number == 1000);
    assert!(place < Some(before + 20), "{place:?}");
    assert_eq!(problems(&world), []);

    hot(100..400).await.unwrap();
    eventually_eq("the problems", [ErrorKind::PartitionFull], async || {
        problems(&world)
    })
    .await;
    assert!(world.bus.health().is_up());
}

async fn a_dead_letter_lets_its_key_go_on_and_is_replayed_into_its_partition(queues: Queues) {
    let ordering = json!({"partitions": 8, "onFailure": "DeadLetter"});
    let world = World::new(queues, ordered(ordering, json!({}))).await;
    let (handler, handled, is_broken) = breakable(|| Failure::retry("BROKEN"));
    world.start([handler]);
    // Its bucket is 38.
    for number in 1..4 {
        world.publish(event(number, "123456789")).await;
    }
    let expected = [
        "1 Retried BROKEN",
        "2 Retried BROKEN",
        "3 max-attempts BROKEN",
    ];
    assert_eq!(world.story(5).await[..3], expected);
    is_broken.store(false, Relaxed);
    assert_eq!(world.bus.replay_dead("billing", SHIPPED, 9).await, Ok(0));
    assert_eq!(world.bus.replay_dead("billing", PLACED, 9).await, Ok(1));
    assert_eq!(handled.reaches(3).await, [2, 3, 1]);
    let reports = world.reports.reaches(6).await;
    assert!(
        reports
            .iter()
            .all(|it| &*it.delivery.queue == "billing.@ordered.6")
    );
    assert_eq!(
        (&*reports[5].event_type, reports[5].delivery.attempt),
        (PLACED, 1)
    );
}

async fn poison_of_unknown_key_blocks_every_key_and_no_event_without_one(queues: Queues) {
    let world = World::new(queues, ordered(json!({}), json!({}))).await;
    let (handler, handled, _) = breakable(|| Failure::retry("BROKEN"));
    world.start([handler]);
    world.publish(event(2, "a")).await;
    world.send_raw("cut-short", r#"{"key": "a", "#).await;
    world.publish(event(3, "b")).await;
    world.publish(&Placed(4)).await;
    handled.reaches(2).await;
    eventually_eq("the problems", [ErrorKind::KeyBlocked], async || {
        problems(&world)
    })
    .await;
    consistently(QUIET, "nothing passes it", async || {
        !handled.all().contains(&3)
    })
    .await;
    let last = world.reports.all().pop().unwrap();
    assert_eq!(
        (last.fate, last.code.as_deref()),
        (Fate::Blocked, Some("POISON_MESSAGE"))
    );
}

async fn an_outage_spends_no_attempt_and_keeps_the_order(queues: Queues) {
    let further = json!({"retry": {"maxAttempts": 1}, "prefetch": 20});
    let world = World::new(queues, ordered(json!({"onFailure": "DeadLetter"}), further)).await;
    let is_down = Arc::new(AtomicBool::new(true));
    let handled = Seen::new();
    let state = (handled.clone(), is_down.clone());
    world.start([Handler::new(async move |event: Event<Placed>| {
        let (handled, is_down) = state;
        if is_down.load(Relaxed) {
            return Err(Failure::unavailable("DOWN").after(Duration::from_secs(1)));
        }
        handled.push(event.payload.0);
        Ok(())
    })]);
    world.publish(event(1, 1)).await;
    world.reports.reaches(1).await;
    let paused_at = tokio::time::Instant::now();
    let numbers = (2..30).filter(|number| number % 3 != 0);
    for number in numbers.clone() {
        world.publish(event(number, number % 4)).await;
    }
    let tried = world.reports.reaches(6).await;
    assert!(
        tried.len() as u64 <= paused_at.elapsed().as_secs() + 3,
        "one call a second"
    );
    let keys = tried.iter().map(|it| it.id.clone());
    assert_eq!(
        std::collections::BTreeSet::from_iter(keys).len(),
        4,
        "each key has its trial"
    );
    assert!(world.bus.health().is_up());

    is_down.store(false, Relaxed);
    let mut all = handled.reaches(20).await;
    all.sort_by_key(|number| number % 4);
    assert!(
        all.is_sorted_by_key(|number| (number % 4, *number)),
        "{all:?}"
    );
    assert!(
        world
            .reports
            .all()
            .iter()
            .all(|it| it.delivery.attempt == 1)
    );
}

async fn a_batch_has_one_event_of_each_key(queues: Queues) {
    let world = World::new(queues, ordered(json!({}), json!({"prefetch": 30}))).await;
    for number in 0..30 {
        world.publish(event(number, number % 5)).await;
    }
    let batches = Seen::new();
    let noted = batches.clone();
    let note = async move |events: Vec<Event<u32>>| -> Outcome {
        noted.push(Vec::from_iter(events.iter().map(|it| it.payload)));
        Ok(())
    };
    world.start([Batch::new(100, Duration::from_millis(200)).json("*", note)]);
    eventually("all are handled", async || {
        batches.all().concat().len() == 30
    })
    .await;
    let batch_of = |number| {
        batches
            .all()
            .iter()
            .position(|batch| batch.contains(&number))
    };
    assert!((5..30).all(|number| batch_of(number - 5) < batch_of(number)));
    assert!(batches.all().iter().any(|batch| batch.len() > 1));
}
