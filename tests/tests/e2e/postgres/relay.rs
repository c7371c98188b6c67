//! A relay in trouble: events that cannot be sent, and outages.

use std::time::Duration;

use garenne::{Draft, OnUnroutable};
use garenne_tests::{Broker, Relay, consistently, eventually, eventually_eq};
use lapin::{options::QueueDeclareOptions, types::AMQPValue};
use serde_json::json;

use super::scene::*;
use crate::runtime::rig::*;

const OUTBOX: &str = "garenne.garenne_outbox";

fn shipped(number: u32) -> Draft {
    Draft::new(&Shipped(number)).id(number.to_string())
}

async fn parked(scene: &Scene) -> Vec<(String, String, i32)> {
    let sql = "SELECT event_id, error_code, refusals FROM garenne.garenne_outbox WHERE parked_at IS NOT NULL ORDER BY 1";
    sqlx::query_as(sql).fetch_all(&scene.pool).await.unwrap()
}

#[tokio::test]
async fn an_event_that_cannot_be_sent_is_parked_holds_up_no_other_and_can_be_revived() {
    let scene = Scene::new(json!({})).await;
    let outbox = scene.outbox(
        &scene
            .builder()
            .on_unroutable(OnUnroutable::Fail)
            .build()
            .await
            .unwrap(),
    );
    scene
        .commit_drafts(&outbox, (100..105).map(shipped).chain((0..20).map(order)))
        .await;
    spawn(eager(&outbox).batch_size(4).max_attempts(3));
    stands_at(&outbox, (0, 0, 5)).await;
    assert_eq!(scene.ids(WORK).await, Vec::from_iter(0..20));
    assert_eq!(
        parked(&scene).await[0],
        ("100".into(), "UNROUTABLE_EVENT".into(), 3)
    );

    scene.bind(WORK, EXCHANGE, SHIPPED).await;
    assert_eq!(
        (outbox.revive("101").await, outbox.revive("7").await),
        (Ok(true), Ok(false))
    );
    stands_at(&outbox, (0, 0, 4)).await;
    assert_eq!(scene.ids(WORK).await, [101]);
    assert_eq!(outbox.revive_all().await, Ok(4));
    stands_at(&outbox, (0, 0, 0)).await;
    assert_eq!(scene.ids(WORK).await, [100, 102, 103, 104]);
}

#[tokio::test]
async fn the_waits_of_a_failing_event_double_up_to_their_bound() {
    let scene = Scene::new(json!({})).await;
    let outbox = scene.outbox(
        &scene
            .builder()
            .on_unroutable(OnUnroutable::Fail)
            .build()
            .await
            .unwrap(),
    );
    scene.commit_drafts(&outbox, [shipped(1)]).await;
    spawn(eager(&outbox).backoff(HOUR, 5 * HOUR));
    for (failures, hours) in (1..).zip([1, 2, 4, 5, 5]) {
        let wait = format!(
            "due_at - now() BETWEEN '{hours} hours'::interval - '10 min' AND '{hours} hours'"
        );
        scene
            .counts(
                &format!("{OUTBOX} WHERE failures = {failures} AND {wait}"),
                1,
            )
            .await;
        stands_at(&outbox, (1, 1, 0)).await;
        scene
            .sql("UPDATE garenne.garenne_outbox SET due_at = now()")
            .await;
    }
}

#[tokio::test]
async fn a_damaged_row_and_a_type_that_is_no_longer_declared_are_parked() {
    let scene = Scene::new(json!({})).await;
    let outbox = scene.outbox(&scene.bus().await);
    scene.commit(&outbox, 1..=3).await;
    scene
        .sql("UPDATE garenne.garenne_outbox SET envelope = '{' WHERE event_id = '1'")
        .await;
    scene
        .sql("UPDATE garenne.garenne_outbox SET envelope = replace(envelope, 'placed', 'x') WHERE event_id = '2'")
        .await;
    spawn(eager(&outbox).max_attempts(2));
    stands_at(&outbox, (0, 0, 2)).await;
    assert_eq!(
        parked(&scene).await,
        [
            ("1".into(), "INVALID_EVENT".into(), 2),
            ("2".into(), "NOT_DECLARED".into(), 2)
        ]
    );
    assert_eq!(scene.ids(WORK).await, [3]);
    scene.failure("does not list \"ordering.order.x\"").await;
}

/// The broker refuses these by closing the channel, which fails every other event on it.
#[tokio::test]
async fn an_event_over_which_the_broker_closes_the_channel_is_blamed_alone() {
    let scene = Scene::new(json!({})).await;
    scene.forbid_shipments().await;
    let outbox = scene.outbox(
        &scene
            .builder()
            .max_event_size(20 << 20)
            .build()
            .await
            .unwrap(),
    );
    let huge = Draft::json(PLACED, 1, &"x".repeat(17 << 20)).id("101");
    let drafts = (0..20)
        .map(order)
        .chain([shipped(100)])
        .chain((20..40).map(order))
        .chain([huge, order(40)]);
    scene.commit_drafts(&outbox, drafts).await;
    spawn(eager(&outbox).max_attempts(2));
    stands_at(&outbox, (0, 0, 2)).await;
    assert_eq!(
        parked(&scene).await,
        [
            ("100".into(), "AMQP_403".into(), 2),
            ("101".into(), "AMQP_406".into(), 2)
        ]
    );
    let mut ids = scene.ids(WORK).await;
    ids.dedup();
    assert_eq!(ids, Vec::from_iter(0..=40));
}

#[tokio::test]
async fn a_full_queue_and_a_missing_exchange_park_nothing() {
    let scene = Scene::new(json!({})).await;
    let channel = scene.vhost.channel().await;
    let mut full = lapin::types::FieldTable::default();
    full.insert("x-max-length".into(), AMQPValue::LongInt(0));
    full.insert(
        "x-overflow".into(),
        AMQPValue::LongString("reject-publish".into()),
    );
    channel
        .queue_declare(
            "full".into(),
            QueueDeclareOptions {
                durable: true,
                ..Default::default()
            },
            full,
        )
        .await
        .unwrap();
    scene.bind("full", EXCHANGE, SHIPPED).await;
    let outbox = scene.outbox(&scene.bus().await);
    scene.commit_drafts(&outbox, [shipped(1), order(2)]).await;
    spawn(eager(&outbox).max_attempts(1));
    scene
        .counts(&format!("{OUTBOX} WHERE failures > 3"), 1)
        .await;
    stands_at(&outbox, (1, 1, 0)).await;

    channel
        .exchange_delete(EXCHANGE.into(), Default::default())
        .await
        .unwrap();
    scene.commit(&outbox, [3]).await;
    scene
        .counts(&format!("{OUTBOX} WHERE failures > 3"), 2)
        .await;
    stands_at(&outbox, (2, 2, 0)).await;
    // An exchange with no bindings drops what it gets, so the events wait while this one is
    // rebuilt.
    let mut hold = scene.pool.begin().await.unwrap();
    sqlx::raw_sql("SELECT FROM garenne.garenne_outbox FOR UPDATE")
        .execute(&mut *hold)
        .await
        .unwrap();
    scene.apply("billing", json!({})).await;
    hold.rollback().await.unwrap();
    stands_at(&outbox, (0, 0, 0)).await;
    assert_eq!(scene.ids(WORK).await, [2, 3]);
}

#[tokio::test]
async fn a_broker_outage_parks_nothing() {
    let mut broker = Broker::start().await;
    let vhost = broker.vhost().await;
    let scene = Scene::around(Rig::on(vhost.url(), vhost, json!({})).await).await;
    let bus = scene
        .builder()
        .publish_timeout(Duration::from_millis(500))
        .build()
        .await
        .unwrap();
    let outbox = scene.outbox(&bus);
    spawn(eager(&outbox).max_attempts(1));
    scene.commit(&outbox, 0..10).await;
    stands_at(&outbox, (0, 0, 0)).await;

    broker.pause(true);
    scene.commit(&outbox, 10..20).await;
    scene
        .counts(&format!("{OUTBOX} WHERE failures > 1"), 10)
        .await;
    broker.kill().await;
    scene.commit(&outbox, 20..30).await;
    broker.restart().await;
    stands_at(&outbox, (0, 0, 0)).await;

    broker.memory_alarm(true).await;
    scene.commit(&outbox, 30..40).await;
    eventually_eq("the bus", garenne::Status::Blocked, async || {
        bus.health().status
    })
    .await;
    consistently(QUIET, "they wait", async || {
        outbox.stats().await.unwrap().pending == 10
    })
    .await;
    broker.memory_alarm(false).await;
    stands_at(&outbox, (0, 0, 0)).await;
    let mut ids = scene.ids(WORK).await;
    ids.dedup();
    assert_eq!(ids, Vec::from_iter(0..40));
}

#[tokio::test]
async fn a_relay_outlives_a_database_outage_even_at_its_start() {
    let scene = Scene::new(json!({})).await;
    let (store, network) = scene.distant_store().await;
    let outbox = store.outbox(scene.bus().await.publisher("ordering").unwrap());
    network.cut();
    let relay = spawn(outbox.relay());
    for number in 1..=2 {
        let before = scene.failures.len();
        scene.commit(&outbox, [number]).await;
        let told = |error: &garenne::Error| {
            error
                .to_string()
                .starts_with("DATABASE_UNAVAILABLE: relaying the outbox")
        };
        eventually("the hook hears of it", async || {
            scene.failures.all()[before..].iter().any(told)
        })
        .await;
        network.restore();
        scene
            .counts("garenne.garenne_published", number.into())
            .await;
        network.cut();
    }
    assert_eq!(scene.ids(WORK).await, [1, 2]);
    assert!(!relay.is_finished());
}

#[tokio::test]
async fn the_events_of_a_relay_whose_node_vanished_go_to_another() {
    let scene = Scene::new(json!({})).await;
    let (store, to_database) = scene.distant_store().await;
    let to_broker = Relay::to(scene.vhost.port()).await;
    let builder = scene
        .builder()
        .url(scene.vhost.url_via(to_broker.port()))
        .publish_timeout(Duration::from_secs(2));
    let bus = builder.build().await.unwrap();
    eventually("it publishes", async || {
        bus.publisher("ordering")
            .unwrap()
            .publish(&Shipped(0))
            .await
            .is_ok()
    })
    .await;
    let lost = store.outbox(bus.publisher("ordering").unwrap());
    scene.commit(&lost, 0..10).await;
    to_broker.black_hole();
    spawn(eager(&lost));
    let free = "(SELECT FROM garenne.garenne_outbox FOR UPDATE SKIP LOCKED) AS free";
    eventually("it vanishes in the middle of a round", async || {
        to_database.black_hole();
        let held = scene.count(free).await == 0;
        if !held {
            to_database.restore();
        }
        held
    })
    .await;

    let outbox = scene.outbox(&scene.bus().await);
    spawn(eager(&outbox));
    stands_at(&outbox, (0, 0, 0)).await;
    assert_eq!(scene.ids(WORK).await, Vec::from_iter(0..10));
}
