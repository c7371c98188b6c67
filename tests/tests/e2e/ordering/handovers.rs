//! What a partition's events go through when it passes to another process.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use garenne::{Event, Failure, Handler, Outcome};
use garenne_tests::{consistently, eventually};
use tokio::time::sleep;

use super::*;
use crate::runtime::rig::*;

/// Takes so many events of the first partition and gives them back, as a process does that dies.
pub async fn give_back(rig: &Rig, count: usize) {
    let channel = rig.vhost.channel().await;
    let (options, none) = Default::default();
    let subscribe = channel.basic_consume(FIRST.into(), "".into(), options, none);
    let mut deliveries = subscribe.await.unwrap();
    assert_eq!(deliveries.by_ref().take(count).count().await, count);
    channel.close(200, "died".into()).await.unwrap();
    rig.holds(FIRST, count as u32).await;
}

async fn publish(rig: &Rig, events: impl IntoIterator<Item = Draft>) {
    let bus = rig.bus().await;
    let publisher = bus.publisher("ordering").unwrap();
    publisher.publish_batch(events).await.unwrap();
    bus.close().await;
}

fn noting(handled: &Seen<u32>) -> Handler {
    let handled = handled.clone();
    Handler::json("*", async move |event: Event<u32>| {
        handled.push(event.payload);
        Ok(())
    })
}

#[tokio::test]
async fn a_full_window_that_came_back_often_keeps_its_order_and_runs_side_by_side() {
    let rig = Rig::new(ordered(json!({"onFailure": "DeadLetter"}), json!({}))).await;
    publish(&rig, (0..2000).map(|number| event(number, number % 50))).await;
    for _ in 0..8 {
        give_back(&rig, 2000).await;
    }
    let runs = Seen::new();
    let state = (runs.clone(), Arc::new(AtomicUsize::new(0)));
    let handler = Handler::json("*", async move |event: Event<u32>| {
        let (runs, running) = state;
        let beside = running.fetch_add(1, SeqCst);
        sleep(Duration::from_millis(10)).await;
        runs.push((event.payload, beside + running.fetch_sub(1, SeqCst) - 1));
        Ok(())
    });
    let _bus = rig.run(handler).await;
    let mut runs = runs.reaches(2000).await;
    let alone = runs.iter().filter(|(_, beside)| *beside == 0).count();
    assert!((10..200).contains(&alone), "{alone} ran alone");
    runs.sort_by_key(|(number, _)| number % 50);
    assert!(runs.is_sorted_by_key(|(number, _)| (number % 50, *number)));
    assert_eq!(rig.vhost.ready(BURIED).await, Some(0));
}

#[tokio::test]
async fn a_stop_keeps_the_partition_while_a_handler_has_something_under_way() {
    let rig = Rig::new(ordered(json!({}), json!({}))).await;
    let (gate, started, effects) = (Gate::shut(), Seen::new(), Seen::new());
    let state = (gate.clone(), started.clone(), effects.clone());
    let slow = Handler::json("*", async move |event: Event<u32>| -> Outcome {
        let (gate, started, effects) = state;
        started.push(());
        // As a request or a commit, it goes on if the handler is dropped.
        let effect = tokio::spawn(async move {
            gate.pass().await.unwrap();
            effects.push(event.payload);
        });
        Ok(effect.await?)
    });
    let leaving = start(rig.builder().stop_timeout(Duration::from_millis(100)), slow).await;
    publish(&rig, (0..3).map(|number| event(number, "a"))).await;
    started.reaches(1).await;
    let _next = rig.run(noting(&effects)).await;
    let wait = async {
        consistently(QUIET, "nothing passes it", async || effects.len() == 0).await;
        gate.open();
    };
    tokio::join!(leaving.close(), wait);
    assert_eq!(effects.reaches(3).await, [0, 1, 2]);
}

#[tokio::test]
async fn graceful_handovers_in_a_backlog_repeat_no_event() {
    let rig = Rig::new(ordered(json!({}), json!({}))).await;
    publish(&rig, (0..4000).map(|number| event(number, number % 50))).await;
    let handled = Seen::new();
    let uneven = || {
        let handled = handled.clone();
        Handler::json("*", async move |event: Event<u32>| {
            sleep(Duration::from_millis((event.payload % 7).into())).await;
            handled.push(event.payload);
            Ok(())
        })
    };
    let mut active = rig.run(uneven()).await;
    for reached in [500, 1500, 2500] {
        let next = rig.run(uneven()).await;
        handled.reaches(reached).await;
        std::mem::replace(&mut active, next).close().await;
    }
    handled.reaches(4000).await;
    active.close().await;
    let mut all = handled.all();
    all.sort_by_key(|number| number % 50);
    assert!(all.is_sorted_by(|one, next| (one % 50, one) < (next % 50, next)));
    assert_eq!(rig.vhost.ready(FIRST).await, Some(0));
}

#[tokio::test]
async fn a_partition_that_is_to_go_to_a_new_process_does_not_stall_behind_a_slow_handler() {
    let rig = Rig::new(ordered(json!({"partitions": 2}), json!({}))).await;
    let (gate, first, second) = (Gate::shut(), Seen::new(), Seen::new());
    let state = (gate.clone(), first.clone());
    let slow = Handler::json("*", async move |event: Event<u32>| {
        state.1.push(event.payload);
        match event.payload {
            0..8 => state.0.pass().await,
            _ => Ok(()),
        }
    });
    let _first = rig.run(slow).await;
    // Eight keys in a row lie in both partitions.
    let mut rounds = (0..)
        .step_by(8)
        .map(|from| (from..from + 8).map(move |it| event(it, it)));
    publish(&rig, rounds.next().unwrap()).await;
    first.reaches(8).await;
    let _second = rig.run(noting(&second)).await;
    rig.subscribers("billing.@ordered.pods", 2).await;
    for round in 2..8 {
        sleep(Duration::from_millis(500)).await;
        publish(&rig, rounds.next().unwrap()).await;
        first.reaches(8 * round).await;
    }

    gate.open();
    eventually("the new process has a partition", async || {
        publish(&rig, rounds.next().unwrap()).await;
        second.len() > 0
    })
    .await;
}

#[tokio::test]
async fn a_process_whose_dependency_stays_down_leaves_its_partitions_to_a_healthy_one() {
    let mut cases = Vec::new();
    for partitions in [1, 2] {
        cases.push(async move {
            let rig = Rig::new(ordered(json!({"partitions": partitions}), json!({}))).await;
            let (tried, handled) = (Seen::new(), Seen::new());
            let noted = tried.clone();
            let sick = Handler::json("*", async move |event: Event<u32>| -> Outcome {
                noted.push(event.payload);
                Err(Failure::unavailable("DOWN"))
            });
            let _sick = rig.run(sick).await;
            let _healthy = rig.run(noting(&handled)).await;
            publish(&rig, (0..40).map(|number| event(number, number % 8))).await;
            let mut all = handled.reaches(40).await;
            all.sort_by_key(|number| number % 8);
            assert!(
                all.is_sorted_by_key(|number| (number % 8, *number)),
                "{all:?}"
            );

            // It gets no share back.
            sleep(QUIET).await;
            publish(&rig, (40..80).map(|number| event(number, number % 8))).await;
            assert_eq!(BTreeSet::from_iter(handled.reaches(80).await).len(), 80);
            assert!(tried.len() > 0 && tried.all().iter().all(|&number| number < 40));
        });
    }
    futures::future::join_all(cases).await;
}
