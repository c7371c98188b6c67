//! Deleting neither loses stored messages nor hangs.

use garenne_tests::{Vhost, eventually, eventually_eq};
use serde_json::json;

use super::scene::*;

#[tokio::test]
async fn delete_if_empty_deletes_only_what_is_empty_and_unused_and_leftovers_come_back() {
    let scene = Scene::start().await;
    let home = &scene.home;
    let at_once = json!({"deletionGracePeriod": "0s"});
    scene.consumer("idle", &["empty"], at_once).await;
    let types = ["t-dead", "t-empty", "t-held", "t-used", "t-waiting"];
    scene
        .consumer(
            "billing",
            &types,
            json!({"retry": {"delays": ["1h"]}, "deletionGracePeriod": "0s"}),
        )
        .await;
    scene
        .publish("garenne.billing", "dead.t-dead", "dead")
        .await;
    scene
        .publish("garenne.billing", "retry.1.t-waiting", "waiting")
        .await;
    scene.publish("events", "t-held", "held").await;
    let other = App::at(&scene.vhost.url()).await.unwrap();
    let _subscriber = other.subscribe("billing.t-used").await;
    // Neither a passive declare nor the list of subscribers shows this one.
    let holding = other.0.create_channel().await.unwrap();
    holding
        .basic_get("billing.t-held".into(), Default::default())
        .await
        .unwrap()
        .unwrap();

    home.delete(CONSUMER, "billing").await;
    home.delete(CONSUMER, "idle").await;
    gone(home, CONSUMER, "billing").await;
    gone(home, CONSUMER, "idle").await;
    event(home, "events", "LeftBehind", "billing.t-dead").await;
    eventually_eq("the empty one goes", None, async || {
        scene.owner("idle").await
    })
    .await;

    let kept = ["dead", "held", "used", "waiting"]
        .map(|it| ["", ".dead", ".retry"].map(|end| format!("billing.t-{it}{end}")));
    assert_eq!(scene.queue_names().await, kept.concat());
    assert!(
        scene
            .bindings()
            .await
            .iter()
            .all(|binding| binding.starts_with("garenne.billing "))
    );
    assert_eq!(
        (
            scene.owner("billing").await.is_some(),
            scene.owner("idle").await
        ),
        (true, None)
    );
    assert!(!scene.has_user(&user(home, "consumer", "billing")).await);
    let orphans = async || {
        let orphans = status(home, EXCHANGE, "events").await["orphans"].take();
        json!([
            orphans[0],
            orphans[1],
            orphans[2],
            orphans.as_array().map(Vec::len)
        ])
    };
    let one_in = |queue| json!({"queue": queue, "messages": 1});
    let expected = json!([
        one_in("billing.t-dead.dead"),
        one_in("billing.t-held"),
        one_in("billing.t-waiting.retry"),
        12
    ]);
    eventually_eq("the leftovers show", expected, orphans).await;

    let again = scene
        .consumer(
            "billing",
            &["t-dead", "t-held"],
            json!({"retry": {"delays": ["1h"]}}),
        )
        .await;
    assert_eq!(
        [&again["dead"], &again["pending"], &again["retrying"]],
        [1, 1, 1]
    );
    eventually("they are orphans no more", async || {
        orphans().await[3].is_null()
    })
    .await;
}

#[tokio::test]
async fn retain_leaves_everything_delete_nothing_and_who_never_owned_the_queues_deletes_none() {
    let scene = Scene::start().await;
    let home = &scene.home;
    scene
        .consumer("kept", &["a"], json!({"deletionPolicy": "Retain"}))
        .await;
    let before = (scene.queue_names().await, scene.bindings().await);
    scene
        .consumer("doomed", &["a"], json!({"deletionPolicy": "Delete"}))
        .await;
    scene.publish("events", "a", "one").await;
    home.apply_spec(
        CONSUMER,
        "second",
        scene.spec(&["a"], json!({"name": "kept", "deletionPolicy": "Delete"})),
    )
    .await;
    unready(home, CONSUMER, "second", "Stalled", "NameTaken").await;
    // Even with a finalizer, which a backup may bring along.
    home.patch(
        CONSUMER,
        "second",
        json!({"metadata": {"finalizers": ["garenne.dev/cleanup"]}}),
    )
    .await;

    for name in ["second", "doomed", "kept"] {
        home.delete(CONSUMER, name).await;
        gone(home, CONSUMER, name).await;
        assert!(!scene.has_user(&user(home, "consumer", name)).await);
    }
    assert_eq!((scene.queue_names().await, scene.bindings().await), before);
    assert_eq!(scene.owner("doomed").await, None);
    scene.publish("events", "a", "two").await;
    assert_eq!(scene.drain("kept.a").await, ["one", "two"]);
}

async fn apply_both_kinds(scene: &Scene) {
    let at_once = json!({"deletionGracePeriod": "0s"});
    scene.consumer("billing", &["a"], at_once).await;
    scene.publisher("ordering", &["a"]).await;
    scene.publish("events", "a", "kept").await;
}

async fn assert_cleaned_up(scene: &Scene) {
    for (kind, name) in [("consumer", "billing"), ("publisher", "ordering")] {
        assert!(
            !scene.has_user(&user(&scene.home, kind, name)).await,
            "{name}"
        );
    }
    // The exchange is still there, or this would fail.
    scene.publish("events", "a", "unbound").await;
    assert_eq!(scene.drain("billing.a").await, ["kept"]);
}

#[tokio::test]
async fn deleting_everything_at_once_finishes_and_cleans_up() {
    let scene = Scene::start().await;
    apply_both_kinds(&scene).await;
    let everything = [
        "secret/rabbitmq",
        "evx/events",
        "evc/billing",
        "evp/ordering",
    ];
    scene
        .home
        .kubectl(&[&["delete", "--timeout=100s"], &everything[..]].concat())
        .await
        .success();
    assert_cleaned_up(&scene).await;
}

#[tokio::test]
async fn deleting_the_namespace_with_its_secret_finishes_and_cleans_up() {
    let scene = Scene::start().await;
    apply_both_kinds(&scene).await;
    scene
        .home
        .kubectl(&["delete", "--timeout=110s", "namespace", scene.home.name()])
        .await
        .success();
    assert_cleaned_up(&scene).await;
}

#[tokio::test]
async fn with_the_broker_gone_a_deletion_ends_at_its_deadline() {
    let scene = Scene::bare(Vhost::new().await, [], &["--deletion-deadline=8s"]).await;
    let home = &scene.home;
    let relays = scene.relayed().await;
    apply_both_kinds(&scene).await;
    relays.iter().for_each(|relay| relay.black_hole());

    home.kubectl(&["delete", "--timeout=100s", "evx,evc,evp", "--all"])
        .await
        .success();
    event(
        home,
        "billing",
        "LeftBehind",
        "without finishing its clean-up",
    )
    .await;
    assert_eq!(scene.drain("billing.a").await, ["kept"]);
}
