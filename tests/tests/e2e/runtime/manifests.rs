//! Without Kubernetes: the runtime declares what the manifests mean.

use garenne::{Bus, BusBuilder, ErrorKind, Handler};
use garenne_crds::topology::DesiredState;
use garenne_tests::{Process, Relay, Vhost, eventually_eq, example, root, run};
use serde_json::{Value, json};

use super::rig::*;

fn builder(url: &str, changes: Value) -> BusBuilder {
    let yaml = manifest("EventConsumer", "billing", spec(changes))
        + &manifest("EventPublisher", "ordering", publisher_spec());
    patient().manifests_yaml(yaml).url(url)
}

#[tokio::test]
async fn the_examples_run_from_their_manifests() {
    let vhost = Vhost::new().await;
    let program = |name| {
        let mut command = example(name);
        command
            .env(
                "GARENNE_MANIFESTS",
                root().join("runtime/examples/manifests"),
            )
            .env("AMQP_URL", vhost.url());
        command
    };
    let published = run(program("ordering").arg("3")).await.success();
    run(program("ordering").args(["1", "--declined"]))
        .await
        .success();

    let billing = Process::spawn(&mut program("billing"));
    billing.wait_for_line("CARD_DECLINED").await;
    assert_eq!(published.lines().count(), 3);
    for line in published.lines() {
        billing
            .wait_for_line(&line.replace("published", "handled"))
            .await;
    }
    assert_eq!(billing.terminate().await.success().lines().count(), 3);
}

#[tokio::test]
async fn it_declares_the_queues_that_the_operator_would_and_no_exchange_of_the_consumers() {
    let changes = json!({"retry": {"delays": ["5s", "1m", "60s"]}});
    let rig = Rig::new(changes.clone()).await;
    rig.declare(DesiredState::unrouted(&EXCHANGE.parse().unwrap()))
        .await;
    let vhost = Vhost::new().await;
    builder(&vhost.url(), changes).build().await.unwrap();
    let arguments = async |vhost: &Vhost| {
        Vec::from_iter(
            vhost
                .queues()
                .await
                .into_iter()
                .map(|(name, it)| (name, it["arguments"].clone())),
        )
    };
    assert_eq!(arguments(&vhost).await.len(), 6);
    assert_eq!(arguments(&vhost).await, arguments(&rig.vhost).await);
    assert_eq!(
        vhost
            .management()
            .find(&vhost.path("exchanges", "garenne.billing"))
            .await,
        None
    );
}

#[tokio::test]
async fn a_changed_first_delay_gets_a_queue_of_its_own_and_no_retry_is_lost() {
    let vhost = Vhost::new().await;
    let delay = |delay| json!({"retry": {"maxAttempts": 2, "delays": [delay]}});
    let seen = Seen::new();
    for (number, first, queue) in [
        (1, "1h", RETRY.into()),
        (2, "2h", format!("{RETRY}.2h")),
        (3, "1h", RETRY.into()),
    ] {
        let bus = start(builder(&vhost.url(), delay(first)), seen.handler(decline)).await;
        let ordering = bus.publisher("ordering").unwrap();
        ordering.publish(&Placed(number)).await.unwrap();
        let waiting = async || vhost.ready(&queue).await;
        eventually_eq(&queue, Some(number.div_ceil(2)), waiting).await;
        bus.close().await;
    }
    assert_eq!(seen.numbers(), [1, 2, 3]);

    // A broker that comes later cannot be asked at the start.
    let relay = Relay::to(vhost.port()).await;
    relay.cut();
    let late = builder(&vhost.url_via(relay.port()), delay("3h"));
    let bus = late.build().await.unwrap();
    relay.restore();
    let advice = format!("declaring queue {RETRY} (it has another delay: restart this process");
    let is_advised = async || format!("{:?}", bus.health().problems).contains(&advice);
    garenne_tests::eventually(&advice, is_advised).await;
}

#[tokio::test]
async fn what_is_deleted_under_it_is_declared_again() {
    let vhost = Vhost::new().await;
    let bus = start(builder(&vhost.url(), json!({})), Handler::new(decline)).await;
    let ordering = bus.publisher("ordering").unwrap();
    for (kind, name) in [
        ("queues", DEAD),
        ("queues", RETRY),
        ("queues", WORK),
        ("exchanges", EXCHANGE),
    ] {
        vhost.management().delete(&vhost.path(kind, name)).await;
        let publish_until_one_dies = async || {
            let _ = ordering.publish(&Placed(1)).await;
            vhost.ready(DEAD).await > Some(0)
        };
        garenne_tests::eventually(name, publish_until_one_dies).await;
        assert!(vhost.ready(RETRY).await.is_some());
        let drained = async || bus.in_flight() == 0 && vhost.drain(DEAD).await.is_empty();
        garenne_tests::eventually("it is quiet", async || {
            drained().await && {
                tokio::time::sleep(QUIET / 4).await;
                drained().await
            }
        })
        .await;
    }
}

#[tokio::test]
async fn it_starts_while_the_broker_is_down_and_declares_when_it_comes() {
    let vhost = Vhost::new().await;
    let relay = Relay::to(vhost.port()).await;
    relay.cut();
    let seen = Seen::new();
    let bus = builder(&vhost.url_via(relay.port()), json!({}))
        .build()
        .await
        .unwrap();
    bus.consumer("billing")
        .unwrap()
        .with(seen.handler(succeed))
        .start()
        .unwrap();
    assert!(!bus.health().is_up());
    relay.restore();
    bus.publisher("ordering")
        .unwrap()
        .publish(&Placed(1))
        .await
        .unwrap();
    seen.covers([1]).await;
}

#[tokio::test]
async fn manifests_that_cannot_be_used_fail_the_start_and_say_where() {
    let billing = |changes| manifest("EventConsumer", "billing", spec(changes));
    let renamed = manifest("EventConsumer", "other", spec(json!({"name": "billing"})));
    for (yaml, cause) in [
        (billing(json!({"prefech": 3})), "prefech"),
        (
            billing(json!({"events": [{"type": "a.#"}]})),
            "spec.events[0].type",
        ),
        (
            billing(json!({})) + &renamed,
            "another consumer named billing",
        ),
        (
            "apiVersion: v1\nkind: ConfigMap\n".into(),
            "no EventConsumer",
        ),
    ] {
        let error = Bus::builder()
            .manifests_yaml(yaml)
            .url("amqp://127.0.0.1:1")
            .build()
            .await
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidConfiguration && error.to_string().contains(cause),
            "{error}"
        );
    }
    let manifests = root().join("runtime/examples/manifests");
    let no_broker = run(example("billing")
        .env("GARENNE_MANIFESTS", manifests)
        .env_remove("AMQP_URL"))
    .await
    .failure();
    assert!(no_broker.contains("set AMQP_URL"), "{no_broker}");
}

#[tokio::test]
async fn an_exchange_that_exists_with_an_alternate_exchange_is_used_and_one_of_another_type_is_not()
{
    let vhost = Vhost::new().await;
    let path = vhost.path("exchanges", EXCHANGE);
    let exchange =
        |kind| json!({"type": kind, "durable": true, "arguments": {"alternate-exchange": "rest"}});
    vhost.management().put(&path, exchange("fanout")).await;
    let error = builder(&vhost.url(), json!({})).build().await.unwrap_err();
    assert!(
        error.code() == "AMQP_406" && error.to_string().contains("'type'"),
        "{error}"
    );

    vhost.management().delete(&path).await;
    vhost.management().put(&path, exchange("topic")).await;
    let seen = Seen::new();
    let bus = start(builder(&vhost.url(), json!({})), seen.handler(succeed)).await;
    bus.publisher("ordering")
        .unwrap()
        .publish(&Placed(1))
        .await
        .unwrap();
    seen.covers([1]).await;
    assert_eq!(
        vhost.management().get(&path).await["arguments"],
        exchange("topic")["arguments"]
    );
}
