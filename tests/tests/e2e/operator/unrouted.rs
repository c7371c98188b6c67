//! An event that no queue takes is kept, and shows.

use garenne::Bus;
use garenne_tests::{BindingFolder, Vhost, eventually, eventually_eq, eventually_some};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{scene::*, traffic::*};

const KEEP: &str = "garenne.@keep.events";
const UNROUTED: &str = "garenne.@unrouted.events";

async fn unrouted(scene: &Scene) -> Value {
    status(&scene.home, EXCHANGE, "events").await["unrouted"].take()
}

#[tokio::test]
async fn what_is_published_before_its_consumer_shows_and_can_be_replayed_to_it() {
    let scene = Scene::start().await;
    let home = &scene.home;
    scene.publisher("ordering", &["a"]).await;
    let folder = BindingFolder::empty();
    folder.mount(
        "ordering",
        home.secret("garenne-publisher-ordering").await.unwrap(),
    );
    let bus = Bus::builder()
        .bindings(folder.path())
        .build()
        .await
        .unwrap();
    let publisher = bus.publisher("ordering").unwrap();
    for number in 0..3_u64 {
        publisher
            .publish(garenne::Draft::json("a", 1, &number))
            .await
            .unwrap();
    }
    eventually_eq("they are counted", json!(3), async || {
        unrouted(&scene).await
    })
    .await;
    let table = home.kubectl(&["get", "evx"]).await.success();
    let [header, row] = [0, 1].map(|line| table.lines().nth(line).unwrap().split_whitespace());
    assert!(
        header.zip(row).any(|cell| cell == ("UNROUTED", "3")),
        "{table}"
    );
    event(home, "events", "Unrouted", "dead list eventexchange/events").await;
    let series = r#"garenne_unrouted_messages{namespace="home",name="events"} 3"#;
    assert_eq!(scene.metric("garenne_unrouted").await, [series]);
    assert_says(
        &scene.plugin("status").await.success(),
        &["keeps 3 events that no queue took"],
    );
    assert_says(
        &scene.plugin("dead list").await.stderr,
        &["dead list eventexchange/events"],
    );

    scene.consumer("billing", &["a"], json!({})).await;
    assert_eq!(scene.vhost.ready("billing.a").await, Some(0));
    scene
        .plugin("dead replay eventexchange/events --yes")
        .await
        .success();
    assert_eq!(numbers(scene.drain("billing.a").await), [0, 1, 2]);
    eventually_eq("none is left", json!(0), async || unrouted(&scene).await).await;
}

#[tokio::test]
async fn no_tenant_can_plant_a_type_there_not_even_after_the_exchange_was_deleted() {
    let scene = Scene::start().await;
    scene.publisher("ordering", &["a"]).await;
    let app = App::of(&scene.home, "garenne-publisher-ordering").await;
    assert!(app.may_publish(KEEP, "a").await);
    assert!(!app.may_publish(KEEP, "b").await);
    assert!(!app.may_read(UNROUTED).await);

    let path = scene.vhost.path("exchanges", KEEP);
    scene.vhost.management().delete(&path).await;
    event(&scene.home, "events", "Repaired", KEEP).await;
    eventually("its connection is closed", async || !app.is_connected()).await;
    let app = App::of(&scene.home, "garenne-publisher-ordering").await;
    assert!(!app.may_publish(KEEP, "b").await);
    assert!(app.may_publish(KEEP, "a").await);
    assert_eq!(scene.drain(UNROUTED).await, ["a", "a"]);
}

#[tokio::test]
async fn status_says_when_the_oldest_are_dropped() {
    let scene = Scene::start().await;
    // The lower of the two limits holds, which spares sending 256 MiB.
    let policy = json!({"pattern": "@unrouted", "definition": {"max-length-bytes": 5}});
    let path = scene.vhost.path("policies", "small");
    scene.vhost.management().put(&path, policy).await;
    warning(&scene.home, EXCHANGE, "events", "UnroutedAtRisk").await;
    for body in ["old", "new"] {
        scene.publish(KEEP, "a", body).await;
    }
    warning(&scene.home, EXCHANGE, "events", "UnroutedOverflow").await;
    assert_eq!(scene.drain(UNROUTED).await, ["new"]);
}

#[tokio::test]
async fn a_stored_default_of_drop_is_asked_about_and_one_command_cures_it_under_traffic() {
    let mut scene = Scene::bare(Vhost::new().await, [], &[]).await;
    for name in ["events", "meant"] {
        let drop = json!({"onUnroutable": "Drop"});
        scene.home.apply_exchange(name, &scene.vhost, drop).await;
        let chosen = scene.home.ready(EXCHANGE, name).await;
        assert_eq!(
            [&chosen["status"]["warnings"], &chosen["status"]["unrouted"]],
            [&Value::Null; 2]
        );
    }
    scene.consumer("billing", &["a"], json!({})).await;
    scene.publisher("ordering", &["b"]).await;
    let app = App::of(&scene.home, "garenne-publisher-ordering").await;
    let traffic = Traffic::start(&scene.vhost, "a").await;
    scene
        .restart_operator(async |scene| {
            scene.forget_the_claim().await;
            scene.forget_the_broker("evx/meant").await;
        })
        .await;

    let home = &scene.home;
    for (name, verb) in [("events", "patch"), ("meant", "annotate")] {
        let message = warning(home, EXCHANGE, name, "UnroutedDropped").await;
        follow_advice(home, &message, verb).await;
        no_warnings(home, EXCHANGE, name).await;
    }
    eventually("pods are told", async || {
        let secret = home.secret("garenne-publisher-ordering").await.unwrap();
        secret["garenne.yaml"].contains("keepUnrouted: true")
    })
    .await;
    assert!(app.may_publish(KEEP, "b").await);
    assert_eq!(scene.drain(UNROUTED).await, ["b"]);
    let sent = traffic.stop().await;
    assert_eq!(numbers(scene.drain("billing.a").await), sent);
}

#[tokio::test]
async fn the_repair_of_a_binding_gives_the_time_in_which_it_may_have_been_missing() {
    let scene = Scene::start().await;
    let began = Timestamp::now().as_second();
    scene.consumer("billing", &["a"], json!({})).await;
    let before = Timestamp::now();
    let path = format!("bindings/{}/e/events/q/billing.a/a", scene.vhost.name());
    scene.vhost.management().delete(&path).await;
    let after = Timestamp::now();

    let note = eventually_some("the gap is told of", async || {
        let mut notes = notes(&scene.home, "billing", "Repaired").await.into_iter();
        notes.find(|note| note.contains("may have missed"))
    })
    .await;
    let times = note
        .split([' ', ','])
        .filter_map(|word| word.parse::<Timestamp>().ok());
    let [from, to] = Vec::from_iter(times)[..] else {
        panic!("{note}");
    };
    assert!(
        began - 1 <= from.as_second() && from <= before && after <= to,
        "{note}"
    );
    assert_says(&note, &["bind billing.a to events by a"]);
}
