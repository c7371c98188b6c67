//! What a relay marks as a resend, and what claims and inboxes make of events in doubt.

use garenne::{Draft, Event, Outcome, postgres::Tx};
use garenne_tests::{Process, Relay, binary};
use lapin::{message::Delivery, types::AMQPValue};
use serde_json::json;

use super::scene::*;
use crate::runtime::{rig::*, unrouted};

const OUTBOX: &str = "garenne.garenne_outbox";
const RESULTS: &str = "ledger.ordering.order.shipped";

/// The payloads of the messages that are not marked, and of those that are.
fn by_mark(messages: &[Delivery]) -> [Vec<u64>; 2] {
    [false, true].map(|is_marked| {
        let chosen = messages
            .iter()
            .filter(|it| headers::is_resend(&it.properties) == is_marked);
        let mut numbers = Vec::from_iter(chosen.map(|it| body(it)["payload"].as_u64().unwrap()));
        numbers.sort_unstable();
        numbers
    })
}

#[tokio::test]
async fn the_rows_that_a_killed_relay_may_have_sent_are_marked_and_no_others() {
    let scene = Scene::new(json!({})).await;
    let outbox = scene.outbox(&scene.bus().await);
    let network = Relay::to(scene.vhost.port()).await;
    let killed = Process::spawn(
        binary("garenne-chain")
            .args(["relay", &scene.vhost.url_via(network.port())])
            .arg(scene.database.url())
            .env("SERVICE_BINDING_ROOT", scene.folder.path()),
    );
    scene.commit(&outbox, [0]).await;
    stands_at(&outbox, (0, 0, 0)).await;
    network.hold_replies();
    scene.commit(&outbox, 1..=3).await;
    scene.holds(WORK, 4).await;
    killed.kill().await;

    scene.commit(&outbox, [4]).await;
    spawn(eager(&outbox));
    stands_at(&outbox, (0, 0, 0)).await;
    let sent = scene.vhost.drain(WORK).await;
    assert_eq!(by_mark(&sent), [vec![0, 1, 2, 3, 4], vec![1, 2, 3]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn relays_that_race_for_rows_mark_none() {
    let scene = Scene::new(json!({})).await;
    let outbox = scene.outbox(&scene.bus().await);
    for _ in 0..4 {
        spawn(eager(&outbox).batch_size(3));
    }
    for first in (0..400).step_by(10) {
        let keyed = (first..first + 5).map(|number| order(number).key((number % 2).to_string()));
        let drafts = keyed.chain((first + 5..first + 10).map(order));
        scene.commit_drafts(&outbox, drafts).await;
    }
    stands_at(&outbox, (0, 0, 0)).await;
    let sent = scene.vhost.drain(WORK).await;
    assert_eq!(by_mark(&sent), [Vec::from_iter(0..400), vec![]]);
}

#[tokio::test]
async fn a_row_that_a_full_queue_has_refused_stays_marked_through_parking_and_reviving() {
    let scene = Scene::new(json!({})).await;
    scene.bind_full_queue(PLACED).await;
    let bus = scene.bus().await;
    let outbox = scene.outbox(&bus);
    scene.commit(&outbox, [1]).await;
    spawn(eager(&outbox));
    let failed_twice = format!("{OUTBOX} WHERE failures > 1");
    scene.counts(&failed_twice, 1).await;
    bus.close().await;
    assert_eq!(by_mark(&scene.vhost.drain(WORK).await)[0], [1]);

    scene.unbind("full", EXCHANGE, PLACED).await;
    scene.unbind(WORK, EXCHANGE, PLACED).await;
    let builder = scene.builder().on_unroutable(garenne::OnUnroutable::Fail);
    let outbox = scene.outbox(&builder.build().await.unwrap());
    spawn(eager(&outbox).max_attempts(2));
    stands_at(&outbox, (0, 0, 1)).await;
    scene.bind(WORK, EXCHANGE, PLACED).await;
    outbox.revive_all().await.unwrap();
    stands_at(&outbox, (0, 0, 0)).await;
    assert_eq!(by_mark(&scene.vhost.drain(WORK).await), [vec![], vec![1]]);
}

#[tokio::test]
async fn an_outbox_keeps_a_callers_own_mark_and_an_event_that_no_queue_takes() {
    let scene = Scene::new(json!({})).await;
    let builder = patient().manifests_yaml(unrouted::manifests());
    let bus = builder.url(scene.vhost.url()).build().await.unwrap();
    let outbox = scene.outbox(&bus);
    let drafts = [order(1).resend(), order(2), Draft::new(&Shipped(3))];
    scene.commit_drafts(&outbox, drafts).await;
    spawn(eager(&outbox));
    stands_at(&outbox, (0, 0, 0)).await;
    assert_eq!(by_mark(&scene.vhost.drain(WORK).await), [[2], [1]]);
    let kept = scene.vhost.drain(unrouted::UNROUTED).await;
    assert_eq!(by_mark(&kept), [vec![3], vec![]]);
}

async fn with_results(delivery: &str) -> Scene {
    let events = json!([{"type": PLACED, "delivery": delivery}]);
    let scene = Scene::new(json!({"events": events, "resultType": SHIPPED})).await;
    let ledger = json!({"events": [{"type": SHIPPED}]});
    scene.apply("ledger", ledger).await;
    scene
}

async fn send_with(scene: &Scene, number: u32, header: (&str, AMQPValue)) {
    let event = envelope(&number.to_string(), json!(number)).to_string();
    let properties = with_headers([header]);
    let vhost = &scene.vhost;
    vhost.publish(EXCHANGE, PLACED, event, properties).await;
}

async fn resend(scene: &Scene, number: u32) {
    send_with(scene, number, ("x-resend", AMQPValue::Boolean(true))).await;
}

async fn echo(event: Event<Placed>) -> Outcome<u32> {
    Ok(event.payload.0)
}

#[tokio::test]
async fn a_claim_decides_on_redelivered_and_resent_events_and_knows_a_first_result() {
    let scene = with_results("AtMostOnce").await;
    scene.place([1]).await;
    scene.redeliver(WORK).await;
    resend(&scene, 2).await;
    let runs = Seen::new();
    let _bus = scene.run(scene.store.claim(runs.handler(echo))).await;
    assert_eq!(scene.endings(2).await, [handled(), handled()]);

    resend(&scene, 2).await;
    assert_eq!(scene.endings(3).await[2], handled());
    assert_eq!(runs.numbers(), [1, 2]);
    let results = scene.vhost.drain(RESULTS).await;
    assert_eq!(by_mark(&results), [vec![1, 2], vec![2]]);
}

#[tokio::test]
async fn a_claim_answers_neither_for_another_handler_nor_for_an_attempt_from_before_it() {
    let runs = Seen::new();
    let scene = with_results("AtMostOnce").await;
    let claimed = scene.store.claim(runs.handler(echo));
    let bus = scene.run(claimed.clone()).await;
    send_with(&scene, 1, ("x-attempt", AMQPValue::LongInt(2))).await;
    let letter = scene.vhost.take(DEAD).await;
    assert_eq!(death(&letter), ("redelivered", "ATTEMPTED", 2));
    bus.close().await;

    let _bus = scene.run_all([claimed, runs.handler(succeed)]).await;
    resend(&scene, 2).await;
    let letter = scene.vhost.take(DEAD).await;
    assert_eq!(death(&letter), ("redelivered", "RESENT", 1));
    assert_eq!(runs.len(), 0);
}

#[tokio::test]
async fn an_inbox_marks_a_repeated_result_and_never_the_first() {
    let scene = with_results("AtLeastOnce").await;
    scene.place([1]).await;
    scene.redeliver(WORK).await;
    let handler = scene.store.inbox("echo", |event, _: Tx| echo(event));
    let _bus = scene.run(handler).await;
    scene.endings(1).await;
    scene.place([1]).await;
    scene.endings(2).await;
    let results = scene.vhost.drain(RESULTS).await;
    assert_eq!(by_mark(&results), [vec![1], vec![1]]);
}
