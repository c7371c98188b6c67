//! `status` tells the counts, why something is not Ready, and whether anyone keeps them current.

use garenne_tests::{
    Chart, ControlPlane, Namespace, Operator, eventually, eventually_eq, eventually_some, run,
    run_with_input,
};
use serde_json::json;

use super::fixture::{DEAD, Fixture, PLACED, WORK, numbered, parsed, plugin, squeezed};

#[tokio::test]
async fn status_shows_each_types_counts_and_why_something_is_not_ready() {
    let events = json!([{"type": PLACED}, {"type": "order.paid"}]);
    let fixture = Fixture::new(json!({"events": events, "retry": {"delays": ["1h"]}})).await;
    for (queue, count) in [(WORK, 1), ("billing.order.placed.retry", 2), (DEAD, 3)] {
        fixture.fill(queue, numbered(count)).await;
    }
    let namespace = fixture.namespace.name();
    let expected = [
        "CONSUMER READY TYPE CONSUMERS PENDING RETRYING DEAD",
        "billing True order.placed 0 1 2 3",
        "billing True order.paid 0 0 0 0",
        "",
        &format!(
            "EventConsumer {namespace}/billing has 3 dead letters: kubectl garenne dead \
             list billing -n {namespace}"
        ),
        &format!(
            "EventConsumer {namespace}/billing has no pod: nothing takes order.placed, order.paid"
        ),
    ];
    eventually_eq("the status", expected, async || {
        squeezed(&fixture.run("status billing").await.success())
    })
    .await;

    let stray = json!({"exchangeRef": {"name": "nowhere"}, "events": [{"type": PLACED}]});
    for kind in ["EventConsumer", "EventPublisher"] {
        fixture
            .namespace
            .apply_spec(kind, "stray", stray.clone())
            .await;
        let why = fixture
            .namespace
            .condition(kind, "stray", json!({"type": "Ready", "status": "False"}))
            .await;
        let [reason, message] = ["reason", "message"].map(|field| why[field].as_str().unwrap());
        let shown = fixture.run("status").await.success();
        assert!(
            shown.contains(&format!(
                "{kind} {namespace}/stray is not Ready: {reason}: {message}\n"
            )),
            "{shown}"
        );
        assert!(
            squeezed(&shown).contains(&"stray False order.placed - - - -".into()),
            "{shown}"
        );
    }
    let everywhere = run(&mut plugin(
        fixture.namespace.cluster().kubeconfig(),
        "status -A",
    ))
    .await
    .success();
    assert!(
        squeezed(&everywhere).contains(&format!("{namespace} billing True order.placed 0 1 2 3")),
        "{everywhere}"
    );
}

#[tokio::test]
async fn status_shows_an_ordered_consumers_totals_its_block_and_the_letters_that_it_leaves() {
    let spec = json!({"ordering": {"partitions": 2}, "deletionPolicy": "Retain"});
    let fixture = Fixture::new(spec).await;
    for (key, count) in [("0", 1), ("1", 2), ("dead", 2)] {
        let queue = format!("billing.@ordered.{key}");
        fixture.fill(&queue, numbered(count)).await;
    }
    let namespace = fixture.namespace.name();
    let resource = format!("EventConsumer {namespace}/billing");
    let command = format!("kubectl garenne dead list billing -n {namespace}");
    let expected = [
        "CONSUMER READY TYPE CONSUMERS PENDING RETRYING DEAD",
        "billing True (all, ordered) 0 3 - 2",
        "billing True order.placed - - - -",
        "",
        &format!("{resource} is blocked: an event holds back its key: {command}"),
        &format!("{resource} has 2 dead letters: {command}"),
        &format!("{resource} has no pod: nothing takes order.placed"),
    ];
    eventually_eq("the status", expected, async || {
        // Notices expire, so a pod repeats them too.
        let notices = "billing.@ordered.blocked";
        fixture
            .vhost
            .publish("", notices, "{}", <_>::default())
            .await;
        squeezed(&fixture.run("status billing").await.success())
    })
    .await;
    assert_eq!(
        fixture.json("status billing").await["resources"][0]["blocked"],
        true
    );

    // Its successor cannot take the queues over, and must not hide them.
    let home = &fixture.namespace;
    let secret = "garenne-consumer-billing";
    delay_collection(home, secret, true).await;
    home.kubectl(&["delete", "evc", "billing"]).await.success();
    let unordered = json!({"exchangeRef": {"name": "events"}, "events": [{"type": PLACED}]});
    home.apply_spec("EventConsumer", "billing", unordered).await;
    let stalled = json!({"type": "Stalled", "status": "True"});
    home.condition("EventConsumer", "billing", stalled).await;
    eventually("status tells of the letters", async || {
        let shown = fixture.run("status").await.success();
        shown.contains("keeps 2 dead letters of the deleted consumer billing")
    })
    .await;
    let export = fixture.run("dead export billing").await.success();
    assert_eq!(export.matches("4111-secret").count(), 2);
    delay_collection(home, secret, false).await;
}

/// Keeps a Secret after its owner has gone, as a slow garbage collector does.
async fn delay_collection(namespace: &Namespace, secret: &str, is_delayed: bool) {
    let finalizers = is_delayed.then_some(["garenne.dev/test"]);
    let patch = json!({"metadata": {"finalizers": finalizers}}).to_string();
    let arguments = ["patch", "secret", secret, "--type=merge", "--patch", &patch];
    namespace.kubectl(&arguments).await.success();
}

#[tokio::test]
async fn the_secret_of_an_earlier_resource_of_the_same_name_is_no_binding() {
    let fixture = Fixture::new(json!({})).await;
    let home = &fixture.namespace;
    let spec = |exchange| json!({"exchangeRef": {"name": exchange}, "events": [{"type": PLACED}]});
    home.apply_spec("EventPublisher", "shop", spec("events"))
        .await;
    home.ready("EventPublisher", "shop").await;
    let secret = "garenne-publisher-shop";
    delay_collection(home, secret, true).await;
    home.kubectl(&["delete", "eventpublisher", "shop"])
        .await
        .success();
    home.apply_spec("EventPublisher", "shop", spec("nowhere"))
        .await;

    let mut publish = fixture.command("publish shop order.placed -f -");
    let said = run_with_input(&mut publish, "{}").await.failure();
    assert!(said.contains("shop has no binding Secret yet"), "{said}");

    // As `kubectl delete --cascade=orphan` leaves it.
    let disown = r#"--patch={"metadata": {"ownerReferences": null}}"#;
    let arguments = ["patch", "secret", secret, "--type=merge", disown];
    home.kubectl(&arguments).await.success();
    let mut publish = fixture.command("publish shop order.placed -f -");
    let said = run_with_input(&mut publish, "{}").await.failure();
    assert!(said.contains("its resource was deleted"), "{said}");
    delay_collection(home, secret, false).await;
}

#[tokio::test]
async fn status_says_when_garenne_is_not_installed_or_no_operator_runs() {
    let control_plane = ControlPlane::start().await;
    let cluster = control_plane.cluster();
    let chart = Chart::default();
    let status = async |flags: &str| {
        run(&mut plugin(
            cluster.kubeconfig(),
            &format!("status {flags}"),
        ))
        .await
    };
    for flags in ["", "billing"] {
        let said = status(flags).await.failure();
        assert!(said.contains("install Garenne's chart"), "{said}");
    }
    chart.install(cluster).await;
    let warning = "warning: no operator is running";
    assert!(status("").await.stderr.contains(warning));

    let operator = Operator::of_chart(cluster, &chart).await;
    let running = async || parsed(&status("-o json").await.success())["operatorRunning"].clone();
    eventually_eq("an operator is seen", json!(true), running).await;
    assert_eq!(
        status("").await.stderr,
        "No resources found in default namespace.\n"
    );
    operator.terminate().await;
    eventually_eq("it is missed", json!(false), running).await;
}

#[tokio::test]
async fn status_shows_every_warning_of_an_exchange() {
    let fixture = Fixture::new(json!({})).await;
    let namespace = &fixture.namespace;
    let vhost = &fixture.vhost;
    let strict = json!({"onUnroutable": "Fail"});
    namespace.apply_exchange("strict", vhost, strict).await;
    let policy = json!({"pattern": "^strict$", "apply-to": "exchanges",
                        "definition": {"alternate-exchange": "amq.fanout"}});
    let path = vhost.path("policies", "catch-all");
    vhost.management().put(&path, policy).await;
    let warnings = eventually_some("the policy is warned of", async || {
        let exchange = namespace.get("EventExchange", "strict").await;
        let warnings = exchange["status"]["warnings"].as_array()?.clone();
        let is_warned = warnings
            .iter()
            .any(|warning| warning["reason"] == "UnroutableNotReported");
        is_warned.then_some(warnings)
    })
    .await;

    let shown = fixture.run("status").await.success();
    // Depending on the broker, BrokerVersion is among them.
    for warning in warnings {
        let line = format!(
            "EventExchange {}/strict has a warning: {}: {}\n",
            namespace.name(),
            warning["reason"].as_str().unwrap(),
            warning["message"].as_str().unwrap()
        );
        assert!(shown.contains(&line), "{shown}");
    }
}
