//! `startFrom`, and gaps that heal.

use garenne_tests::{encode, eventually, eventually_eq};

use super::*;
use crate::operator::pod::Pod;

/// Waits until all are complete, and gives their number.
async fn completed_replays(namespace: &Namespace) -> usize {
    let wait = [
        "wait",
        "eventreplays",
        "--all",
        "--for=condition=Complete",
        "--timeout=100s",
    ];
    namespace.kubectl(&wait).await.success().lines().count()
}

#[tokio::test]
async fn a_new_consumer_gets_the_past_and_the_present_and_only_once_a_past() {
    let mut scene = Scene::start().await;
    let late = scene.spec(&["a"], json!({"startFrom": "7d"}));
    scene.home.apply_spec(CONSUMER, "late", late).await;
    let why = unready(&scene.home, CONSUMER, "late", "Stalled", "HistoryMissing").await;
    assert_says(&why, &["spec.history"]);
    scene.home.delete(CONSUMER, "late").await;

    scene = scene.with_history().await;
    scene.record(&["a"], 0..100).await;
    let [since, _] = scene.record(&["a"], 100..200).await;
    let consumers = async {
        scene
            .consumer("all", &["a"], json!({"startFrom": "7d"}))
            .await;
        scene
            .consumer("some", &["a"], json!({"startFrom": since}))
            .await;
    };
    let traffic = async {
        for start in (200..400).step_by(5) {
            Events::of("a")
                .publish(&scene.vhost, start..start + 5)
                .await;
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::join!(consumers, traffic);
    assert_eq!(completed_replays(&scene.home).await, 2);
    for (queue, expected) in [("all.a", 0..400), ("some.a", 100..400)] {
        let mut arrived = firsts(numbers(&scene.vhost, queue).await);
        arrived.sort_unstable();
        assert_eq!(arrived, Vec::from_iter(expected), "{queue}");
    }

    scene
        .home
        .kubectl(&["delete", "eventreplays", "--all"])
        .await
        .success();
    scene.restart_operator(async |_| ()).await;
    let changed = scene
        .consumer("all", &["a"], json!({"startFrom": "6d"}))
        .await;
    assert_eq!(changed["catchUp"], Value::Null);
    let replays = scene
        .home
        .kubectl(&["get", "eventreplays", "-o", "name"])
        .await;
    assert_eq!(replays.success(), "");
}

#[tokio::test]
async fn what_a_consumer_is_owed_outlives_a_prune_unless_its_queues_do_not() {
    const EVENTS: u64 = 12_000;
    let scene = Scene::start().await.with_history().await;
    let (home, vhost) = (&scene.home, &scene.vhost);
    scene.record(&["a"], 0..EVENTS).await;
    let kept = json!({"startFrom": "7d"});
    let deleted = json!({"startFrom": "7d", "deletionPolicy": "Delete"});
    scene.consumer("kept", &["a"], kept.clone()).await;
    scene.consumer("deleted", &["a"], deleted).await;
    let list = ["get", REPLAY, "-o", "jsonpath={.items[*].metadata.name}"];
    let replays = async || home.kubectl(&list).await.success();
    assert_eq!(replays().await.split(' ').count(), 2);

    // With no pod, neither replay can end.
    for name in ["kept", "deleted"] {
        home.delete(CONSUMER, name).await;
        gone(home, CONSUMER, name).await;
    }
    eventually("one replay is collected", async || {
        !replays().await.contains("deleted-")
    })
    .await;
    scene.consumer("kept", &["a"], kept).await;
    let name = replays().await;
    assert!(name.starts_with("kept-start-"), "{name}");
    eventually_eq("it sends the rest", json!(EVENTS), async || {
        purge(vhost, "kept.a").await;
        status(home, REPLAY, &name).await["events"].take()
    })
    .await;
}

/// Applies `billing`, which is owed the past, while the API server refuses every EventReplay.
async fn owe_what_cannot_be_created(scene: &Scene) {
    let home = &scene.home;
    let none = json!({"count/eventreplays.garenne.dev": "0"});
    let quota = json!({
        "apiVersion": "v1", "kind": "ResourceQuota",
        "metadata": {"name": "none"}, "spec": {"hard": none},
    });
    home.apply(&quota.to_string()).await;
    // The tests' cluster has no controller for quotas.
    let full = json!({"status": {"hard": none, "used": none}}).to_string();
    let patch = ["patch", "quota/none", "--subresource=status", "-p", &full];
    home.kubectl(&patch).await.success();
    let spec = scene.spec(&["a"], json!({"startFrom": "7d"}));
    home.apply_spec(CONSUMER, "billing", spec).await;
    let why = unready(home, CONSUMER, "billing", "Reconciling", "ApiServerError").await;
    assert_says(&why, &["create the EventReplay", "exceeded quota"]);
}

#[tokio::test]
async fn a_deletion_waits_until_the_owed_replay_is_created() {
    let scene = Scene::start().await.with_history().await;
    let home = &scene.home;
    scene.record(&["a"], 0..20).await;
    owe_what_cannot_be_created(&scene).await;
    home.delete(CONSUMER, "billing").await;
    let login = user(home, "consumer", "billing");
    eventually("its login goes", async || !scene.has_user(&login).await).await;
    let deleting = home.get(CONSUMER, "billing").await["metadata"]["generation"].take();
    eventually_eq("it stays, and says why", deleting, async || {
        status(home, CONSUMER, "billing").await["observedGeneration"].take()
    })
    .await;

    home.kubectl(&["delete", "quota/none"]).await.success();
    gone(home, CONSUMER, "billing").await;
    scene.consumer("billing", &["a"], json!({})).await;
    assert_eq!(completed_replays(home).await, 1);
    let sent = numbers(&scene.vhost, "billing.a").await;
    assert_eq!(sent, Vec::from_iter(0..20));
}

#[tokio::test]
async fn an_owed_replay_does_not_hold_up_the_deletion_of_its_namespace() {
    let scene = Scene::start().await.with_history().await;
    let home = &scene.home;
    owe_what_cannot_be_created(&scene).await;
    let delete = ["delete", "namespace", home.name(), "--wait=false"];
    home.kubectl(&delete).await.success();
    gone(home, CONSUMER, "billing").await;
}

#[tokio::test]
async fn an_ordered_consumer_finishes_the_past_of_a_key_before_its_present() {
    let scene = Scene::start().await.with_history().await;
    scene.record(&["a"], 0..300).await;
    let spec = json!({"startFrom": "1h", "ordering": {"partitions": 2}});
    scene.consumer("ledger", &["a"], spec).await;
    Events::of("a").publish(&scene.vhost, 300..400).await;
    let pod = Pod::start(&scene.home, "ledger", &["a"], |_| true).await;
    eventually("the past is handled", async || pod.calls() >= 300).await;
    Events::of("a").publish(&scene.vhost, 400..500).await;
    eventually_eq("all are handled", 500, async || {
        firsts(pod.successes()).len()
    })
    .await;
    for key in 0..10 {
        let mut own = firsts(pod.successes());
        own.retain(|number| number % 10 == key);
        assert!(own.is_sorted(), "{own:?}");
    }
    let has_past = async || {
        scene
            .queue_names()
            .await
            .iter()
            .any(|it| it.ends_with(".past"))
    };
    eventually("the queues of the past go", async || !has_past().await).await;
    scene.home.ready(CONSUMER, "ledger").await;
}

#[tokio::test]
async fn a_gap_heals_also_if_no_operator_saw_it_begin_but_an_ordered_consumer_is_only_warned() {
    let mut scene = Scene::start().await.with_history().await;
    // A gap's range starts 3 s early, and the history must reach back so far.
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    let events =
        json!([{"type": "a"}, {"type": "pay", "delivery": "AtMostOnce"}, {"type": "whole"}]);
    scene
        .consumer("billing", &[], json!({"events": events}))
        .await;
    scene
        .consumer("ledger", &["a"], json!({"ordering": {}}))
        .await;
    scene
        .restart_operator(async |scene| {
            let (vhost, management) = (&scene.vhost, scene.vhost.management());
            for queue in ["billing.a", "ledger.@ordered.0"] {
                let path = format!(
                    "bindings/{}/e/events/q/{}/a",
                    encode(vhost.name()),
                    encode(queue)
                );
                management.delete(&path).await;
            }
            management
                .delete(&vhost.path("queues", "billing.pay"))
                .await;
            scene.record(&["a", "pay", "whole"], 0..20).await;
        })
        .await;
    let (home, vhost) = (&scene.home, &scene.vhost);
    event(
        home,
        "billing",
        "CatchingUp",
        "the EventReplay billing-gap-",
    )
    .await;
    assert_eq!(completed_replays(home).await, 1);
    for queue in ["billing.a", "billing.pay", "billing.whole"] {
        assert_eq!(
            numbers(vhost, queue).await,
            Vec::from_iter(0..20),
            "{queue}"
        );
    }

    event(
        home,
        "ledger",
        "EventsMissed",
        "kubectl garenne replay ledger",
    )
    .await;
    assert_eq!(vhost.ready("ledger.@ordered.0").await, Some(0));
    let advice = notes(home, "ledger", "EventsMissed").await.remove(0);
    let (_, command) = advice.split_once("kubectl garenne ").unwrap();
    let command = command.replace(&format!(" -n {}", home.name()), "");
    scene.plugin(&format!("{command} --yes")).await.success();
    let pod = Pod::start(home, "ledger", &["a"], |_| true).await;
    eventually_eq("it gets them", Vec::from_iter(0..20), async || {
        pod.handled("a")
    })
    .await;
}

#[tokio::test]
async fn an_event_of_the_past_that_blocks_its_key_is_traced_and_can_be_skipped() {
    let scene = Scene::start().await.with_history().await;
    scene.record(&["a"], 0..1).await;
    let spec = json!({"startFrom": "1h", "ordering": {}, "retry": {"maxAttempts": 1}});
    scene.consumer("ledger", &["a"], spec).await;
    let _pod = Pod::start(&scene.home, "ledger", &["a"], |_| false).await;
    let state = async || {
        let traced: Value =
            serde_json::from_str(&scene.plugin("trace o-0 -o json").await.success()).unwrap();
        traced["events"][0]["consumers"][0]["state"].clone()
    };
    eventually_eq("it blocks", "blocked", state).await;
    scene.plugin("dead skip ledger a-0 --yes").await.success();
    eventually_eq("it is given up", "dead", state).await;
}
