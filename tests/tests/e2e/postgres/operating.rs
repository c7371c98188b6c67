//! What an operator of the service sees and does: statistics, metrics, and the SQL of the manual.

use std::fs;

use garenne::{Draft, OnUnroutable};
use garenne_tests::{Relay, Vhost, root};
use serde_json::json;
use sqlx::AssertSqlSafe;

use super::scene::*;
use crate::runtime::{rig::*, telemetry::Meters};

#[tokio::test]
async fn statistics_are_a_call_and_metrics_even_while_the_broker_is_away() {
    let meters = Meters::default();
    let _recording = metrics::set_default_local_recorder(&meters);
    let vhost = Vhost::new().await;
    let network = Relay::to(vhost.port()).await;
    network.cut();
    let scene = Scene::around(Rig::on(vhost.url_via(network.port()), vhost, json!({})).await).await;
    let bus = scene.bus().await;
    let outbox = scene.outbox(&bus);
    scene.commit(&outbox, [1, 1, 2, 3, 4, 5]).await;
    scene
        .sql(
            "UPDATE garenne.garenne_outbox SET failures = 1, created_at = now() - interval '1 hour' WHERE event_id = '1';
             UPDATE garenne.garenne_outbox SET failures = 9, created_at = '2020-01-01', parked_at = now()
             WHERE event_id = '5'",
        )
        .await;
    let stats = outbox.stats().await.unwrap();
    assert_eq!((stats.pending, stats.failed, stats.dead), (5, 2, 1));
    assert!(
        (HOUR..2 * HOUR).contains(&stats.oldest.unwrap()),
        "{stats:?}"
    );

    spawn(outbox.relay());
    let gauges = async |values: [f64; 3]| {
        for (state, value) in ["pending", "failed", "dead"].into_iter().zip(values) {
            meters
                .reads(
                    &format!("garenne_outbox_events publisher=ordering state={state}"),
                    value,
                )
                .await;
        }
    };
    let age = "garenne_outbox_oldest_age_seconds publisher=ordering";
    gauges([5.0, 2.0, 1.0]).await;
    assert!((3600.0..7200.0).contains(&meters.value(age).unwrap()));

    network.restore();
    bus.consumer("billing")
        .unwrap()
        .with(scene.store.inbox("apply", apply))
        .start()
        .unwrap();
    gauges([0.0, 0.0, 1.0]).await;
    meters.reads(age, 0.0).await;
    meters
        .reads(
            &format!("garenne_duplicates_total consumer=billing type={PLACED}"),
            1.0,
        )
        .await;
}

#[tokio::test]
async fn the_sql_of_the_manual_finds_and_revives_a_parked_event_and_finds_and_releases_a_claim() {
    let scene = Scene::new(json!({})).await;
    let outbox = scene.outbox(
        &scene
            .builder()
            .on_unroutable(OnUnroutable::Fail)
            .build()
            .await
            .unwrap(),
    );
    let drafts = ["o-17", "o-18"].map(|id| Draft::new(&Shipped(1)).id(id));
    scene.commit_drafts(&outbox, drafts).await;
    spawn(eager(&outbox).max_attempts(1));
    stands_at(&outbox, (0, 0, 2)).await;
    scene.bind(WORK, EXCHANGE, SHIPPED).await;
    scene
        .sql("INSERT INTO garenne.garenne_claims VALUES ('payouts', 'treasury.payout.requested', 'p-17', '', '', '')")
        .await;

    let manual = fs::read_to_string(root().join("docs/operate/database.md")).unwrap();
    let blocks = manual
        .split("```sql")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0);
    let mut rows = Vec::new();
    for statement in blocks.flat_map(|block| block.trim().split_terminator(';')) {
        rows.push(
            sqlx::raw_sql(AssertSqlSafe(statement))
                .execute(&scene.pool)
                .await
                .unwrap()
                .rows_affected(),
        );
    }
    assert_eq!(rows, [2, 1, 1, 1, 1]);
    assert_eq!(body(&scene.vhost.take(WORK).await)["id"], "o-17");
    stands_at(&outbox, (0, 0, 0)).await;
    assert_eq!(scene.count("garenne.garenne_published").await, 1);
    assert_eq!(scene.count("garenne.garenne_claims").await, 0);
}
