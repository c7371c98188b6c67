//! Several processes, and all that can happen to them and to the broker.

use std::{collections::BTreeSet, time::Duration};

use garenne_tests::{Broker, Process, Relay, Vhost, consistently, eventually, eventually_eq};
use serde_json::{Value, json};

use super::{handovers::give_back, journal::Ledger, *};
use crate::runtime::rig::*;

fn partitioned(partitions: u32, further: Value) -> Value {
    let mut changes = ordered(json!({"partitions": partitions}), further);
    changes["prefetch"] = json!(40);
    changes
}

#[tokio::test]
async fn each_key_keeps_its_order_through_every_way_in_which_a_partition_is_left() {
    let vhost = Vhost::new().await;
    let network = Relay::to(vhost.port()).await;
    let rig = Rig::on(
        vhost.url_via(network.port()),
        vhost,
        partitioned(4, json!({})),
    )
    .await;
    let ledger = Ledger::new(rig, 100).await;
    let mut processes = [ledger.start(), ledger.start(), ledger.start()];
    let mut published = 0;
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..14 {
        // This one hangs, so that the fault meets events in flight on a machine of any speed.
        let hanging = published + 150;
        ledger.switch(&format!("hang-{hanging}"), true);
        ledger.publish(published..published + 400).await;
        published += 400;
        let holder = ledger.notes("started", hanging, 1).await[0].process;
        let holder = processes.iter_mut().find(|it| it.id() == holder).unwrap();
        let release = || ledger.switch(&format!("hang-{hanging}"), false);
        match round % 7 {
            0 => release(),
            1 => {
                holder.kill().await;
                *holder = ledger.start();
                ledger.notes("started", hanging, 2).await;
                release();
            }
            2 => {
                let stopping = async {
                    holder.wait_for_line("stopping").await;
                    tokio::time::sleep(Duration::from_millis(random.u64(..500))).await;
                    release();
                };
                tokio::join!(holder.terminate(), stopping).0.success();
                *holder = ledger.start();
            }
            3 => {
                network.cut();
                ledger.notes("dropped", hanging, 1).await;
                network.restore();
                release();
            }
            4 => {
                ledger
                    .rig
                    .apply("billing", partitioned(4, json!({"suspend": true})))
                    .await;
                release();
                ledger.rig.subscribers(FIRST, 0).await;
                ledger.rig.apply("billing", partitioned(4, json!({}))).await;
            }
            5 => {
                let changed = json!({"concurrency": 5 + round, "retry": {"delays": ["150ms"]}});
                ledger.rig.apply("billing", partitioned(4, changed)).await;
                release();
            }
            _ => {
                let pauses = holder.lines_with("paused until").len();
                ledger.switch("down", true);
                release();
                let has_paused = async || holder.lines_with("paused until").len() > pauses;
                eventually("it has paused", has_paused).await;
                ledger.switch("down", false);
            }
        }
        ledger.handles(published).await;
    }
    assert!(
        ledger.check_order(&[]) > 5,
        "different keys run side by side"
    );
    assert!(
        ledger.lines().iter().any(|line| line.attempt > 1),
        "some were retried"
    );
    assert_eq!(ledger.rig.vhost.ready(BURIED).await, Some(0));
}

#[tokio::test]
async fn each_key_keeps_its_order_through_consumer_timeouts_and_a_killed_leader() {
    let mut nodes = Broker::start_cluster::<3>().await;
    let often = "application:set_env(rabbit, channel_tick_interval, 500), \
        application:set_env(rabbit, consumer_timeout, 1000).";
    nodes[1].ctl(&["eval", often]).await;
    // The queue's leader is where it was declared, and the processes connect to another node.
    let vhost = nodes[0].vhost().await;
    let rig = Rig::on(
        vhost.url_via(nodes[1].port()),
        vhost,
        partitioned(1, json!({})),
    )
    .await;
    let ledger = Ledger::new(rig, 100).await;
    let vhost = &ledger.rig.vhost;
    let _processes = [
        ledger.join(1).await,
        ledger.join(1).await,
        ledger.join(1).await,
    ];

    ledger.switch("hang-150", true);
    ledger.switch("hang-650", true);
    ledger.publish(0..1000).await;
    ledger.notes("started", 150, 1).await;
    let is_kept = async || ledger.lines_of("dropped", 150).is_empty();
    consistently(
        2 * QUIET,
        "the broker's own timeout does not count",
        is_kept,
    )
    .await;

    // Only on RabbitMQ 4.2 does a policy's.
    let impatient = vhost.path("policies", "impatient");
    let policy =
        json!({"pattern": ".", "apply-to": "queues", "definition": {"consumer-timeout": 3000}});
    vhost.management().put(&impatient, policy).await;
    let version = vhost.management().get("overview").await["rabbitmq_version"].take();
    if version.as_str().unwrap().starts_with("4.2.") {
        let dropped = ledger.notes("dropped", 150, 1).await;
        let again = ledger.notes("started", 150, 2).await;
        assert_ne!(again[1].process, dropped[0].process);
    } else {
        consistently(2 * QUIET, "nor does a policy's", is_kept).await;
    }
    vhost.management().delete(&impatient).await;
    ledger.switch("hang-150", false);

    ledger.notes("started", 650, 1).await;
    let leader =
        async || vhost.management().get(&vhost.path("queues", FIRST)).await["leader"].clone();
    eventually_eq("the leader", json!(nodes[0].name()), leader).await;
    nodes[0].kill().await;
    ledger.switch("hang-650", false);
    ledger.handles(1000).await;
    ledger.check_order(&[]);
}

/// Publishes until each process has handled events of one round, and none has over `most` partitions.
async fn until_shared(
    ledger: &Ledger,
    processes: &[Process],
    most: usize,
    published: &mut u32,
    held: u32,
) {
    let bucket = |key: &str| {
        let mut crc = flate2::Crc::new();
        crc.update(key.as_bytes());
        crc.sum() % 8
    };
    eventually("the partitions are shared", async || {
        let round = *published..*published + 100;
        ledger.publish(round.clone()).await;
        *published = round.end;
        ledger.handles(*published - held * *published / 100).await;
        let lines = ledger.lines();
        processes.iter().all(|process| {
            let own = lines
                .iter()
                .filter(|it| it.process == process.id() && round.contains(&it.number));
            (1..=most).contains(&BTreeSet::from_iter(own.map(|it| bucket(&it.key))).len())
        })
    })
    .await;
}

#[tokio::test]
async fn processes_that_join_and_leave_take_and_give_their_share_even_of_blocked_partitions() {
    let ledger = Ledger::new(Rig::new(partitioned(8, json!({}))).await, 100).await;
    // These keys lie in all eight partitions.
    let blocked = 0..16;
    for number in blocked.clone() {
        ledger.switch(&format!("fail-{number}"), true);
    }
    let mut published = 0;
    let mut processes = Vec::new();
    for most in [8, 4, 3] {
        processes.push(ledger.join(8).await);
        until_shared(&ledger, &processes, most, &mut published, blocked.end).await;
    }
    processes.remove(0).terminate().await.success();
    until_shared(&ledger, &processes, 4, &mut published, blocked.end).await;

    for number in blocked {
        ledger.switch(&format!("fail-{number}"), false);
    }
    ledger.handles(published).await;
    ledger.check_order(&[]);
}

/// Restarts the process, as a kubelet would, until `done`. Gives it, and how often it died.
async fn restarting(ledger: &Ledger, mut done: impl AsyncFnMut() -> bool) -> (Process, u32) {
    let mut process = ledger.start();
    let mut deaths = 0;
    eventually("it has got past the event that kills", async || {
        if !process.is_running() {
            deaths += 1;
            process = ledger.start();
        }
        done().await
    })
    .await;
    (process, deaths)
}

#[tokio::test]
async fn an_event_that_kills_the_process_is_buried_alone_and_its_key_goes_on() {
    let retry = json!({"retry": {"maxAttempts": 50, "delays": ["100ms"]}});
    let changes = ordered(json!({"onFailure": "DeadLetter"}), retry);
    let ledger = Ledger::new(Rig::new(changes).await, 3).await;
    ledger.switch("die-4", true);
    ledger.publish(0..30).await;
    let (_process, deaths) = restarting(&ledger, async || ledger.handled().len() == 29).await;
    let dead = ledger.rig.vhost.drain(BURIED).await;
    let dead = Vec::from_iter(
        dead.iter()
            .map(|it| (body(it)["payload"].clone(), death(it).0)),
    );
    assert_eq!((dead, deaths), (vec![(json!(4), "crashed")], 6));
    ledger.check_order(&[4]);
    ledger.rig.holds("billing.@ordered.0.suspects", 0).await;
}

#[tokio::test]
async fn an_event_that_kills_the_process_blocks_its_key_alone_until_a_fix() {
    let retry = json!({"retry": {"maxAttempts": 50, "delays": ["100ms", "2s"]}, "prefetch": 20});
    let ledger = Ledger::new(Rig::new(ordered(json!({}), retry)).await, 3).await;
    ledger.switch("die-4", true);
    ledger.publish(0..30).await;
    let vhost = &ledger.rig.vhost;
    let mut notices = Vec::new();
    let is_blocked = async || {
        notices.extend(vhost.drain(NOTICES).await);
        ledger.handled().len() == 21 && !notices.is_empty()
    };
    let (process, _) = restarting(&ledger, is_blocked).await;
    assert_eq!(
        death(&notices[0]),
        ("blocked", "PROCESS_DIED", death(&notices[0]).2)
    );
    assert_eq!(body(&notices[0])["payload"], 4);

    process.kill().await;
    ledger.switch("die-4", false);
    let _fixed = ledger.start();
    ledger.handles(30).await;
    ledger.check_order(&[]);
    assert_eq!(vhost.ready(BURIED).await, Some(0));
}

#[tokio::test]
async fn events_that_only_wait_through_many_restarts_are_not_blamed() {
    let retry = json!({"retry": {"maxAttempts": 1000, "delays": ["300ms"]}, "maxRedeliveries": 3});
    let changes = ordered(json!({"onFailure": "DeadLetter"}), retry);
    let ledger = Ledger::new(Rig::new(changes).await, 1).await;
    ledger.switch("fail-0", true);
    ledger.publish(0..5).await;
    for _ in 0..7 {
        let failures = ledger.lines_of("failed", 0).len();
        let process = ledger.start();
        ledger.notes("failed", 0, failures + 2).await;
        process.kill().await;
    }
    ledger.switch("fail-0", false);
    let _process = ledger.start();
    ledger.handles(5).await;
    assert_eq!(ledger.rig.vhost.ready(BURIED).await, Some(0));
}

#[tokio::test]
async fn an_event_that_kills_deep_in_a_window_is_found_and_no_other_is_buried() {
    let retry = json!({"retry": {"maxAttempts": 50, "delays": ["100ms"]}});
    let changes = ordered(json!({"onFailure": "DeadLetter"}), retry);
    let ledger = Ledger::new(Rig::new(changes).await, 1000).await;
    ledger.switch("die-300", true);
    ledger.publish(0..600).await;
    for _ in 0..3 {
        give_back(&ledger.rig, 600).await;
    }
    let is_done =
        async || ledger.handled().len() == 599 && ledger.rig.vhost.ready(BURIED).await == Some(1);
    let (_process, deaths) = restarting(&ledger, is_done).await;
    let dead = ledger.rig.vhost.drain(BURIED).await;
    assert_eq!(
        (&body(&dead[0])["payload"], death(&dead[0]).0),
        (&json!(300), "crashed")
    );
    // Each process ends ten events alone, and only those that ran or had failed are left ahead of it.
    assert!((4..20).contains(&deaths), "{deaths}");
}
