//! A second cluster with the same installation harms the first in nothing.

use garenne_tests::{Chart, ControlPlane, Namespace, Operator, Vhost, eventually, eventually_eq};
use serde_json::{Value, json};

use super::{scene::*, traffic::*};

/// The chart with its defaults in a cluster of its own, and a namespace of the same name.
async fn twin(home: &Namespace) -> (Namespace, Operator, ControlPlane) {
    let control_plane = ControlPlane::start().await;
    let cluster = control_plane.cluster();
    let chart = Chart::default();
    chart.install(cluster).await;
    let operator = Operator::of_chart(cluster, &chart).await;
    (
        Namespace::create(cluster, home.name()).await,
        operator,
        control_plane,
    )
}

#[tokio::test]
async fn a_second_cluster_stalls_and_touches_nothing_until_it_is_told_to_take_over() {
    let mut scene = Scene::start().await;
    scene.consumer("billing", &["a", "b"], json!({})).await;
    scene.publisher("ordering", &["a"]).await;
    let traffic = Traffic::start(&scene.vhost, "b").await;
    let (second, _operator, _control_plane) = twin(&scene.home).await;
    let state = async |scene: &Scene| {
        let users = scene.vhost.management().list("users").await.into_iter();
        let users = users.filter(|user| text(&user["name"]).contains(scene.home.name()));
        (scene.bindings().await, Vec::from_iter(users))
    };
    let before = state(&scene).await;

    // What the first cluster made is its own even before its operator has recorded that.
    scene
        .restart_operator(async |scene| {
            scene.forget_the_claim().await;
            second
                .apply_exchange("events", &scene.vhost, json!({}))
                .await;
            let message = unready(&second, EXCHANGE, "events", "Stalled", "VhostTaken").await;
            assert_says(&message, &["the cluster unknown"]);
        })
        .await;
    let home = &scene.home;
    let first = home
        .kubectl(&[
            "get",
            "namespace/kube-system",
            "-o=jsonpath={.metadata.uid}",
        ])
        .await
        .success();
    eventually_eq("the owner is named", json!(first), async || {
        status(&second, EXCHANGE, "events").await["owner"]["cluster"].clone()
    })
    .await;

    // A backup brings the finalizer along.
    let destructive = scene.spec(&["a"], json!({"deletionPolicy": "Delete"}));
    second.apply_spec(CONSUMER, "billing", destructive).await;
    let finalizer = json!({"metadata": {"finalizers": ["garenne.dev/cleanup"]}});
    second.patch(CONSUMER, "billing", finalizer).await;
    unready(
        &second,
        CONSUMER,
        "billing",
        "Reconciling",
        "ExchangeNotReady",
    )
    .await;
    second.kubectl(&["delete", "evc/billing"]).await.success();
    assert_eq!(state(&scene).await, before);

    // Users are the whole broker's, so another vhost does not keep the two apart.
    let staging = Vhost::new().await;
    second.apply_exchange("staging", &staging, json!({})).await;
    let mut spec = scene.spec(&["a"], json!({}));
    spec["exchangeRef"]["name"] = json!("staging");
    second.apply_spec(PUBLISHER, "ordering", spec).await;
    let message = unready(&second, PUBLISHER, "ordering", "Stalled", "NameTaken").await;
    assert_says(&message, &["belongs to another vhost"]);
    second.kubectl(&["delete", "evp/ordering"]).await.success();
    assert_eq!(state(&scene).await, before);

    second
        .apply_spec(CONSUMER, "billing", scene.spec(&["a", "b"], json!({})))
        .await;
    let message = unready(&second, EXCHANGE, "events", "Stalled", "VhostTaken").await;
    follow_advice(&second, &message, "annotate").await;
    second.ready(CONSUMER, "billing").await;
    unready(home, EXCHANGE, "events", "Stalled", "VhostTaken").await;
    eventually("the request is used up", async || {
        let exchange = second.get(EXCHANGE, "events").await;
        exchange["metadata"]["annotations"]["garenne.dev/take-over-from"] == Value::Null
    })
    .await;

    let destroy = json!({"spec": {"deletionPolicy": "Delete"}});
    home.patch(CONSUMER, "billing", destroy).await;
    home.kubectl(&["delete", "evx,evc,evp", "--all"])
        .await
        .success();
    assert!(
        App::of(&second, "garenne-consumer-billing")
            .await
            .may_read("billing.a")
            .await
    );
    let sent = traffic.stop().await;
    assert_eq!(numbers(scene.drain("billing.b").await), sent);
}
