//! When a user loses a permission, and when it gets one back.

use garenne_tests::{Namespace, Vhost, encode, eventually, eventually_eq};
use serde_json::json;

use super::scene::*;

#[tokio::test]
async fn a_type_that_the_spec_drops_can_be_published_until_pods_have_heard_of_it() {
    let mut scene = Scene::with_tenants([Namespace::new().await]).await;
    let publish = |types: &[&str]| json!([{"namespace": "*", "consume": ["a"], "publish": types}]);
    scene.grant(publish(&["*"])).await;
    let [tenant] = &scene.tenants;
    for name in ["old", "new"] {
        let consumer = scene.spec(&["a"], json!({"resultType": name}));
        tenant.apply_spec(CONSUMER, "payouts", consumer).await;
        tenant.ready(CONSUMER, "payouts").await;
        let publisher = scene.spec(&[name, &format!("{name}.other")], json!({}));
        tenant.apply_spec(PUBLISHER, "ordering", publisher).await;
        tenant.ready(PUBLISHER, "ordering").await;
    }
    let secrets = ["garenne-consumer-payouts", "garenne-publisher-ordering"];
    let may_publish = async |scene: &Scene<1>, secret: &str, event_type: &str| {
        let app = App::of(&scene.tenants[0], secret).await;
        app.may_publish("events", event_type).await
    };

    scene.restart_operator(async |_| {}).await;
    scene.grant(publish(&["old", "new*"])).await;
    let [tenant] = &scene.tenants;
    event(tenant, "ordering", "Revoked", "beyond spec.access").await;
    assert!(!may_publish(&scene, secrets[1], "old.other").await);
    let suspend = json!({"spec": {"suspend": true}});
    tenant.patch(CONSUMER, "payouts", suspend).await;
    tenant.ready(CONSUMER, "payouts").await;
    for secret in secrets {
        assert!(may_publish(&scene, secret, "old").await, "{secret}");
        assert!(may_publish(&scene, secret, "new").await, "{secret}");
    }

    let open = App::of(tenant, secrets[0]).await;
    let flags = ["--permission-grace-period=1s"];
    scene.restart_operator_with(&flags, async |_| {}).await;
    for secret in secrets {
        eventually("the permission ends", async || {
            !may_publish(&scene, secret, "old").await
        })
        .await;
    }
    assert!(open.is_connected() && open.may_publish("events", "new").await);
}

#[tokio::test]
async fn a_tenant_that_clears_its_finalizers_loses_its_logins_and_no_queue() {
    let scene = Scene::with_tenants([Namespace::new().await]).await;
    let [tenant] = &scene.tenants;
    let all = json!([{"namespace": "*", "consume": ["*"], "publish": ["*"]}]);
    scene.grant(all).await;
    let resources = [
        (CONSUMER, "consumer", "vanished"),
        (PUBLISHER, "publisher", "vanished"),
        (CONSUMER, "consumer", "lingering"),
        (CONSUMER, "consumer", "decoy"),
    ];
    scene.consumer("innocent", &["a"], json!({})).await;
    let innocent = App::of(&scene.home, "garenne-consumer-innocent").await;
    let mut apps = Vec::new();
    for (kind, short_kind, name) in resources {
        tenant
            .apply_spec(kind, name, scene.spec(&["a"], json!({})))
            .await;
        tenant.ready(kind, name).await;
        apps.push(App::of(tenant, &format!("garenne-{short_kind}-{name}")).await);
    }
    let queues = scene.queue_names().await;

    let mut scene = scene;
    let evade = async |scene: &Scene<1>| {
        let [tenant] = &scene.tenants;
        for (kind, _, name) in resources {
            let finalizers = (name == "lingering").then_some(["example.com/for-ever"]);
            let patch = json!({"metadata": {"finalizers": finalizers}});
            tenant.patch(kind, name, patch).await;
            tenant.delete(kind, name).await;
        }
        let elsewhere = json!({"exchangeRef": {"name": "nowhere"}});
        let decoy = scene.spec(&["a"], elsewhere);
        tenant.apply_spec(CONSUMER, "decoy", decoy).await;
    };
    scene.restart_operator(evade).await;

    let [tenant] = &scene.tenants;
    for ((_, kind, name), app) in resources.into_iter().zip(apps) {
        eventually(&format!("the {kind} {name} is cut off"), async || {
            !scene.has_user(&user(tenant, kind, name)).await && !app.is_connected()
        })
        .await;
    }
    event(&scene.home, "events", "Revoked", tenant.name()).await;
    assert_eq!(scene.queue_names().await, queues);
    assert!(innocent.is_connected());
    let release = json!({"metadata": {"finalizers": null}});
    tenant.patch(CONSUMER, "lingering", release).await;
}

#[tokio::test]
async fn a_deletion_that_the_operator_sees_after_its_deadline_is_cleaned_up() {
    let mut scene = Scene::start().await;
    let destroy = json!({"deletionPolicy": "Delete"});
    scene.consumer("billing", &["a"], destroy).await;
    let at_once = json!({"deletionGracePeriod": "0s"});
    scene.consumer("audit", &["b"], at_once).await;
    scene.publisher("ordering", &["a"]).await;
    let delete_long_ago = async |scene: &Scene| {
        let everything = ["delete", "--wait=false", "evx,evc,evp", "--all"];
        scene.home.kubectl(&everything).await.success();
        tokio::time::sleep(std::time::Duration::from_secs(16)).await;
    };
    let flags = ["--deletion-deadline=15s"];
    scene.restart_operator_with(&flags, delete_long_ago).await;

    let home = &scene.home;
    for (kind, short_kind, name) in [
        (CONSUMER, "consumer", "billing"),
        (PUBLISHER, "publisher", "ordering"),
        (CONSUMER, "consumer", "audit"),
    ] {
        gone(home, kind, name).await;
        assert!(
            !scene.has_user(&user(home, short_kind, name)).await,
            "{name}"
        );
    }
    assert_eq!(scene.owner("billing").await, None);
    let bindings = scene.bindings().await;
    assert!(!bindings.iter().any(|it| it.starts_with("events ")));
}

#[tokio::test]
async fn after_the_event_exchange_was_deleted_publishers_wait_until_consumers_are_bound() {
    publishers_wait_for("a.b").await;
}

#[tokio::test]
async fn publishers_wait_for_a_consumer_that_takes_their_type_by_a_wildcard() {
    publishers_wait_for("a.*").await;
}

async fn publishers_wait_for(entry: &str) {
    let queue = format!("billing.{entry}");
    let scene = Scene::on(Vhost::new().await).await;
    let home = &scene.home;
    scene.consumer("billing", &[entry], json!({})).await;
    scene.publisher("ordering", &["a.b"]).await;
    scene.publisher("unheard", &["b"]).await;

    // With no room for its work queue, the consumer cannot be bound again.
    let management = scene.vhost.management();
    let limit = format!("vhost-limits/{}/max-queues", encode(scene.vhost.name()));
    management.put(&limit, json!({"value": 1})).await;
    management.delete(&scene.vhost.path("queues", &queue)).await;
    management
        .delete(&scene.vhost.path("exchanges", "events"))
        .await;
    event(home, "events", "Repaired", "was missing").await;
    let unheard = App::of(home, "garenne-publisher-unheard").await;
    eventually("a type with no consumer is allowed again", async || {
        unheard.may_publish("events", "b").await
    })
    .await;
    let ordering = App::of(home, "garenne-publisher-ordering").await;
    eventually("the publisher says what it waits for", async || {
        assert!(!ordering.may_publish("events", "a.b").await);
        let status = status(home, PUBLISHER, "ordering").await;
        text(&status["conditions"][0]["message"]).contains("/billing")
    })
    .await;

    management.delete(&limit).await;
    let may_publish = async || ordering.may_publish("events", "a.b").await;
    eventually_eq("the publisher is let in", true, may_publish).await;
    assert_eq!(scene.drain(&queue).await, ["a.b"]);
}
