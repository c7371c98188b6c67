//! From a spec to queues, a binding Secret, counts and metrics.

use garenne_crds::binding::Binding;
use garenne_tests::{Vhost, eventually_eq};
use serde_json::{Value, json};

use super::scene::*;

#[tokio::test]
async fn a_consumer_gets_the_designed_queues_bindings_and_secret() {
    let scene = Scene::start().await;
    let retry = json!({"retry": {"delays": ["5s", "60s", "1m"], "maxAttempts": 7}});
    let status = scene.consumer("billing", &["a.b"], retry).await;

    let exchange = scene
        .vhost
        .management()
        .get(&scene.vhost.path("exchanges", "events"))
        .await;
    assert_eq!(
        (&exchange["type"], &exchange["durable"]),
        (&json!("topic"), &json!(true))
    );
    let mut queues = scene.vhost.queues().await;
    assert!(queues.values().all(|queue| queue["durable"] == true));
    for of_exchange in ["garenne.@dropped.events", "garenne.@unrouted.events"] {
        queues.remove(of_exchange).unwrap();
    }
    let to = |target: &str, name: &str, value: i32| {
        json!({
            "x-queue-type": "quorum",
            "x-dead-letter-exchange": "", "x-dead-letter-routing-key": target,
            "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish", name: value,
        })
    };
    assert_eq!(
        Value::from_iter(
            queues
                .into_iter()
                .map(|(name, mut queue)| (name, queue["arguments"].take()))
        ),
        json!({
            "billing.a.b": to("billing.a.b.dead", "x-delivery-limit", 20),
            "billing.a.b.retry": to("billing.a.b", "x-message-ttl", 5000),
            "billing.a.b.retry.1m": to("billing.a.b", "x-message-ttl", 60_000),
            "billing.a.b.dead": {"x-queue-type": "quorum", "x-delivery-limit": -1},
        })
    );
    assert_eq!(
        Vec::from_iter(scene.bindings().await),
        [
            "events a.b billing.a.b",
            "garenne.billing dead.a.b billing.a.b.dead",
            "garenne.billing retry.1.a.b billing.a.b.retry",
            "garenne.billing retry.2.a.b billing.a.b.retry.1m",
            "garenne.billing retry.3.a.b billing.a.b.retry.1m",
            "garenne.billing work.a.b billing.a.b",
        ]
    );
    assert_eq!(
        scene.owner("billing").await,
        Some(format!("default/{}/billing", scene.home.name()))
    );

    assert_eq!(
        [
            &status["pending"],
            &status["retrying"],
            &status["dead"],
            &status["consumers"]
        ],
        [0; 4]
    );
    assert_eq!(status["binding"]["name"], "garenne-consumer-billing");
    let secret = scene.home.secret("garenne-consumer-billing").await.unwrap();
    let keys = [
        "garenne.yaml",
        "host",
        "password",
        "port",
        "provider",
        "type",
        "uri",
        "username",
    ];
    assert_eq!(Vec::from_iter(secret.keys()), keys);
    assert_eq!(secret["username"], user(&scene.home, "consumer", "billing"));
    assert!(
        secret.values().all(|value| !value.contains("guest")),
        "the broker's own login stays with the operator"
    );
    assert!(!scene.operator.output().contains(&secret["password"]));
    let event = Binding::from_yaml(&secret["garenne.yaml"])
        .unwrap()
        .consumer
        .unwrap()
        .events
        .remove(0);
    assert_eq!(
        (
            event.work_queue.as_str(),
            event.max_attempts,
            event.routes.retry.len()
        ),
        ("billing.a.b", 7, 3)
    );
}

#[tokio::test]
async fn a_plain_client_redeclares_compatible_queues() {
    let scene = Scene::start().await;
    for (kind, queue_type) in [("quorum", "Quorum"), ("classic", "Classic")] {
        scene
            .consumer(
                kind,
                &["a.b"],
                json!({"topology": "Compatible", "queueType": queue_type}),
            )
            .await;
        let before = (scene.queue_names().await, scene.bindings().await);
        declare_compatible(&scene.vhost.channel().await, kind, "a.b", kind, 5000).await;
        assert_eq!((scene.queue_names().await, scene.bindings().await), before);
    }
}

#[tokio::test]
async fn the_longest_names_and_the_most_types_fit_the_brokers_limits() {
    let scene = Scene::start().await;
    let name = "c".repeat(63);
    let types = Vec::from_iter((0..100).map(|number| format!("{}{number:03}", "t.".repeat(86))));
    let events = Vec::from_iter(
        types
            .iter()
            .map(|it| json!({"type": it, "resultType": it.replace('t', "r")})),
    );
    // Classic queues cost the test less, and have the same names.
    scene
        .consumer(
            &name,
            &[],
            json!({"events": events, "queueType": "Classic"}),
        )
        .await;
    let app = App::of(&scene.home, &format!("garenne-consumer-{name}")).await;
    assert!(app.may_read(&format!("{name}.{}.dead", types[99])).await);
    assert!(
        app.may_publish("events", &types[99].replace('t', "r"))
            .await
    );
    assert!(!app.may_publish("events", &types[99]).await);
}

#[tokio::test]
async fn a_missing_vhost_is_made_whatever_its_name_and_an_existing_one_keeps_its_settings() {
    let scene = Scene::bare(
        Vhost::named(&garenne_tests::unique("a/b ?#%é")).await,
        [],
        &[],
    )
    .await;
    let management = scene.vhost.management();
    let path = format!("vhosts/{}", garenne_tests::encode(scene.vhost.name()));
    management.delete(&path).await;
    scene
        .home
        .apply_exchange("events", &scene.vhost, json!({}))
        .await;
    scene.consumer("billing", &["urn:a/b"], json!({})).await;
    assert!(
        App::of(&scene.home, "garenne-consumer-billing")
            .await
            .may_read("billing.urn:a/b")
            .await
    );

    management.put(&path, json!({"description": "ours"})).await;
    let mut scene = scene;
    scene.restart_operator(async |_| {}).await;
    scene.publisher("ordering", &["a"]).await;
    assert_eq!(
        scene.vhost.management().get(&path).await["description"],
        "ours"
    );
}

#[tokio::test]
async fn depths_show_in_kubectl_and_in_metrics_and_dead_letters_raise_one_event() {
    let scene = Scene::start().await;
    scene
        .consumer("billing", &["a", "b"], json!({"retry": {"delays": ["1h"]}}))
        .await;
    let app = App::of(&scene.home, "garenne-consumer-billing").await;
    // What a subscriber holds unacknowledged is pending too.
    let _subscriber = app.subscribe("billing.a").await;
    for key in [
        "work.a",
        "work.a",
        "work.b",
        "work.b",
        "retry.1.a",
        "retry.1.b",
        "dead.a",
        "dead.a",
        "dead.b",
    ] {
        scene.publish("garenne.billing", key, "").await;
    }
    let table = async || {
        let printed = scene
            .home
            .kubectl(&["get", "eventconsumers"])
            .await
            .success();
        Vec::from_iter(
            printed
                .lines()
                .map(|line| Vec::from_iter(line.split_whitespace().take(7)).join(" ")),
        )
    };
    let counts = async || {
        let status = status(&scene.home, CONSUMER, "billing").await;
        let of = |part: &Value| {
            json!([
                part["consumers"],
                part["pending"],
                part["retrying"],
                part["dead"]
            ])
        };
        json!([
            of(&status),
            of(&status["events"][0]),
            of(&status["events"][1])
        ])
    };
    eventually_eq(
        "the counts",
        json!([[1, 4, 2, 3], [1, 2, 1, 2], [0, 2, 1, 1]]),
        counts,
    )
    .await;
    assert_eq!(
        table().await,
        [
            "NAME EXCHANGE READY CONSUMERS PENDING RETRYING DEAD",
            "billing events True 1 4 2 3"
        ]
    );
    assert_eq!(notes(&scene.home, "billing", "DeadLetters").await.len(), 1);

    let series = |rest: &str| {
        format!(r#"{{namespace="home",name="billing",consumer="billing",type="a"{rest}"#)
    };
    let messages = [
        r#",role="work"} 2"#,
        r#",role="retry"} 1"#,
        r#",role="dead"} 2"#,
    ];
    let name = format!("garenne_queue_messages{}", series(""));
    assert_eq!(
        scene.metric(&name).await,
        messages.map(|rest| format!("{name}{rest}"))
    );
    for line in [
        format!("garenne_queue_consumers{}", series("} 1")),
        r#"garenne_resource_ready{namespace="home",name="billing",kind="EventConsumer"} 1"#.into(),
        r#"garenne_broker_reachable{namespace="home",name="events"} 1"#.into(),
        r#"garenne_reconciles_total{kind="EventConsumer"}"#.into(),
        r#"garenne_reconcile_duration_seconds_bucket{le="+Inf",kind="EventConsumer"}"#.into(),
        "garenne_operator_leader 1".into(),
    ] {
        assert_eq!(scene.metric(&line).await.len(), 1, "{line}");
    }

    scene
        .home
        .patch(
            CONSUMER,
            "billing",
            json!({"spec": {"deletionPolicy": "Retain"}}),
        )
        .await;
    scene.home.delete(CONSUMER, "billing").await;
    eventually_eq("its series go with it", [""; 0], async || {
        scene.metric("garenne_queue_").await
    })
    .await;
}
