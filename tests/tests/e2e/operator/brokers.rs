//! What lies on a broker that the Secret no longer leads to stays in sight.

use garenne_tests::{Broker, Relay, Vhost, eventually_eq};
use serde_json::{Value, json};

use super::scene::*;

/// Points the Secret at this vhost's broker by way of a port, and waits for the operator to follow.
async fn point_at(scene: &Scene, vhost: &Vhost, port: u16) -> Value {
    let mut secret = vhost.broker_secret();
    secret.insert("port", port.to_string());
    scene.home.put_secret("rabbitmq", secret).await;
    let current = async || status(&scene.home, EXCHANGE, "events").await;
    eventually_eq(
        "the operator follows",
        json!(format!("127.0.0.1:{port}")),
        async || current().await["broker"]["address"].take(),
    )
    .await;
    current().await
}

#[tokio::test]
async fn the_old_address_and_its_counts_stay_until_a_person_dismisses_them() {
    let (new, mut scene) = tokio::join!(Broker::start(), Scene::start());
    scene.consumer("billing", &["a"], json!({})).await;
    for _ in 0..4 {
        scene.publish("events", "a", "").await;
    }
    scene.publish("garenne.billing", "dead.a", "").await;
    eventually_eq("they are counted", json!([4, 1]), async || {
        let status = status(&scene.home, CONSUMER, "billing").await;
        json!([status["pending"], status["dead"]])
    })
    .await;

    let another_name = Relay::to(scene.vhost.port()).await;
    let same = point_at(&scene, &scene.vhost, another_name.port()).await;
    assert_eq!(
        [&same["formerBrokers"], &same["warnings"]],
        [&Value::Null; 2]
    );
    let old = format!("127.0.0.1:{}", another_name.port());

    // The usual way to move brings everything along but the messages.
    let path = format!("definitions/{}", scene.vhost.name());
    let definitions = scene.vhost.management().get(&path).await;
    let elsewhere = new.vhost().await;
    new.management()
        .put(&format!("vhosts/{}", scene.vhost.name()), json!({}))
        .await;
    new.management().post(&path, definitions).await;
    let moved = point_at(&scene, &elsewhere, new.port()).await;
    let former = &moved["formerBrokers"][0];
    assert_eq!(
        json!([former["address"], former["pending"], former["dead"]]),
        json!([old, 4, 1])
    );
    let of_consumer = warning(&scene.home, CONSUMER, "billing", "FormerBroker").await;
    assert_says(&of_consumer, &[&old, "pending 4, retrying 0, dead 1"]);

    scene.restart_operator(async |_| {}).await;
    scene.consumer("billing", &["a", "b"], json!({})).await;
    let home = &scene.home;
    let message = warning(home, EXCHANGE, "events", "FormerBroker").await;
    assert_says(&message, &[&old, "4 pending, 0 retrying, 1 dead"]);
    assert_says(
        &scene.plugin("status").await.success(),
        &[&message, &of_consumer],
    );

    follow_advice(home, &message, "annotate").await;
    no_warnings(home, EXCHANGE, "events").await;
    no_warnings(home, CONSUMER, "billing").await;
    assert_eq!(
        status(home, EXCHANGE, "events").await["formerBrokers"],
        Value::Null
    );
}
