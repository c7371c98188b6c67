//! Every way to publish checks the payload.

use garenne::{Bus, Draft, ErrorKind, Event, Outcome, testing::TestBus};

use super::*;
use crate::{
    postgres::scene::{Scene, spawn, stands_at},
    runtime::rig::*,
    sidecar::fixture::{Sidecar, command, mount_publisher, send},
};

const RULE: &str = "the field /cents is refused: it is not of type \"integer\" (type)";

fn order(cents: Value) -> Draft {
    Draft::json(PLACED, 1, &json!({"cents": cents}))
}

#[tokio::test]
async fn rust_and_the_sidecar_refuse_what_does_not_fit_and_follow_their_binding() {
    let rig = Rig::new(json!({})).await;
    mount_publisher(&rig, events(PLACED, with_field("cents")));
    let bus = rig.bus().await;
    let publisher = bus.publisher("ordering").unwrap();
    let expected = format!(
        "SCHEMA_MISMATCH: version 1 of {PLACED} does not fit the schema of ordering: {RULE}"
    );
    let error = publisher.publish(order(json!("4111"))).await.unwrap_err();
    assert_eq!(error.to_string(), expected);
    let unnamed = Draft::json(PLACED, 1, &json!({"cents": 1, "note": ""}));
    let unlisted = Draft::json(PLACED, 2, &json!({"cents": 1}));
    for draft in [unnamed.clone(), unlisted] {
        let error = publisher.publish_batch([draft]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::SchemaMismatch);
    }
    publisher.publish(order(json!(1))).await.unwrap();

    let sidecar = Sidecar::start(&mut command(&rig)).await;
    let post = |cents| {
        sidecar
            .post(&format!("/publish/ordering/{PLACED}"))
            .json(&json!({"cents": cents}))
    };
    let (status, problem) = send(post(json!("4111"))).await;
    assert_eq!((status, &problem["detail"]), (400, &json!(expected)));
    assert_eq!(problem["mayHaveArrived"], false);
    assert_eq!(send(post(json!(2))).await.0 / 100, 2);
    rig.holds(WORK, 2).await;

    let mut wider = with_field("cents");
    wider["properties"]["note"] = json!({});
    mount_publisher(&rig, events(PLACED, wider));
    let is_taken = async || publisher.publish(unnamed.clone()).await.is_ok();
    garenne_tests::eventually("the new schema holds", is_taken).await;
}

#[tokio::test]
async fn a_result_that_does_not_fit_is_dead_with_that_cause() {
    let schemas = json!([{"type": SHIPPED, "schema": with_field("cents")}]);
    let rig = Rig::new(json!({"resultType": SHIPPED, "resultSchemas": schemas})).await;
    rig.apply("mail", json!({"events": [{"type": SHIPPED}]}))
        .await;
    async fn answer(event: Event<Placed>) -> Outcome<Value> {
        Ok(json!({"cents": ([json!(1), json!("4111")][event.payload.0 as usize])}))
    }
    let _bus = rig.run(garenne::Handler::new(answer)).await;
    rig.place([0, 1]).await;
    let letter = rig.vhost.take(DEAD).await;
    assert_eq!(death(&letter), ("result-undelivered", "SCHEMA_MISMATCH", 1));
    let detail = crate::plugin::fixture::header(&letter, "x-error-detail").unwrap();
    assert!(detail.ends_with(RULE), "{detail}");
    rig.holds(&format!("mail.{SHIPPED}"), 1).await;
}

#[tokio::test]
async fn the_relay_parks_the_rows_that_do_not_fit_in_each_format() {
    let scene = Scene::new(json!({})).await;
    for (round, format) in (1..).zip(["Envelope", "CloudEvents", "Raw"]) {
        let outbox_of = async |mut events: Value| {
            events[0]["format"] = format.into();
            mount_publisher(&scene, events);
            let bus = scene.bus().await;
            (scene.outbox(&bus), bus)
        };
        // These rows were written before the type had a schema.
        let (unchecked, _bus) = outbox_of(json!([{"type": PLACED}])).await;
        let drafts = [json!(1), json!("4111")].map(order);
        scene.commit_drafts(&unchecked, drafts.clone()).await;
        scene
            .commit_drafts(&unchecked, drafts.map(|it| it.key(format)))
            .await;
        for cents in ["1", "\"4111\""] {
            let payload = format!(r#"{{"cents": {cents}}}"#);
            scene
                .sql(&format!(
                    "SELECT garenne.publish('ordering', '{PLACED}', '{payload}')"
                ))
                .await;
        }

        let (outbox, bus) = outbox_of(events(PLACED, with_field("cents"))).await;
        let mut tx = scene.pool.begin().await.unwrap();
        let refused = outbox.publish(&mut tx, order(json!("4111"))).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::SchemaMismatch);
        drop(tx);
        spawn(outbox.relay().max_attempts(1));
        stands_at(&outbox, (0, 0, 3 * u64::from(round))).await;
        scene.holds(WORK, 3 * round).await;
        bus.close().await;
    }
    let parked = "garenne.stuck_events() WHERE state = 'parked' AND error_code = 'SCHEMA_MISMATCH'";
    assert_eq!(scene.count(parked).await, 9);
}

#[tokio::test]
async fn the_test_kit_refuses_what_the_real_bus_would() {
    let yaml = manifest(
        "EventPublisher",
        "ordering",
        spec_of(PLACED, with_field("cents")),
    ) + &manifest("EventConsumer", "billing", spec(json!({})));
    let bus = TestBus::new(Bus::builder().manifests_yaml(&yaml)).unwrap();
    let publisher = bus.publisher("ordering").unwrap();
    let bad = order(json!("4111"));
    for refused in [bus.send(bad.clone()), publisher.publish(bad).await] {
        assert!(refused.unwrap_err().to_string().ends_with(RULE));
    }
    bus.send(order(json!(1))).unwrap();
    assert_eq!(bus.pending("billing").len(), 1);
}
