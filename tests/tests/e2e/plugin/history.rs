//! `history`, `trace` and `replay`, and the same in the console.

use garenne_tests::{Events, Vhost, binary, next_second, run, run_with_input};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    browser::Browser,
    console::Console,
    fixture::{DEAD, Fixture, Letter, PLACED, WORK, parsed, plugin, squeezed},
};

/// 30 orders and 30 payouts since the time that it gives. Order 17 is dead in `billing`.
async fn incident() -> (Fixture, Timestamp) {
    let events = json!([{"type": PLACED}, {"type": "pay", "delivery": "AtMostOnce"}]);
    let fixture = Fixture::new(json!({"events": events})).await;
    let history = json!({"spec": {"history": {"retention": "1d", "maxSize": "1Gi"}}});
    fixture
        .namespace
        .patch("EventExchange", "events", history)
        .await;
    fixture.namespace.ready("EventExchange", "events").await;
    fixture
        .add_consumer("ledger", json!({"ordering": {}}))
        .await;
    let since = next_second().await;
    for event_type in [PLACED, "pay"] {
        Events::of(event_type).publish(&fixture.vhost, 0..30).await;
    }
    fixture.drain(WORK).await;
    fixture.fill(DEAD, [Letter::new("order.placed-17")]).await;
    (fixture, since)
}

#[tokio::test]
async fn the_history_is_listed_exported_and_traced_and_nothing_is_called_handled() {
    let (fixture, _) = incident().await;
    let later = next_second().await;
    let cloud_event = r#"{"specversion":"1.0","id":"ce\u002d1","source":"/s","type":"audit","correlationid":"c"}"#;
    let properties =
        lapin::BasicProperties::default().with_content_type("application/cloudevents+json".into());
    fixture
        .vhost
        .publish("events", "audit", cloud_event, properties)
        .await;
    let lines =
        async |line: &str| Vec::from_iter(fixture.run(line).await.success().lines().map(parsed));
    let ids = async |flags: &str| {
        let listed = lines(&format!("history list events -o json {flags}")).await;
        Value::from_iter(listed.iter().map(|it| it["id"].clone()))
    };
    assert_eq!(ids("").await.as_array().unwrap().len(), 61);
    assert_eq!(
        ids("--type order.* --key o-7 --limit 2").await,
        json!(["order.placed-7", "order.placed-17"])
    );
    assert_eq!(ids(&format!("--since {later}")).await, json!(["ce-1"]));
    assert_eq!(
        ids(&format!("--until {later} --grep 29")).await,
        json!(["order.placed-29", "pay-29"])
    );
    let table = squeezed(
        &fixture
            .run("history list events --id pay-3")
            .await
            .success(),
    );
    assert!(
        table.len() == 2 && table[1].ends_with("Z pay pay-3 o-3 -"),
        "{table:?}"
    );
    assert_eq!(
        lines("history export events --type audit").await[0]["body"],
        cloud_event
    );
    for (line, said) in [
        ("history list events --code X", "about failures"),
        ("history list events --since 1h --until 2h", "must be later"),
        ("history list nothing", "has no EventExchange nothing"),
        ("trace o-", "no event in the history has"),
    ] {
        let error = fixture.run(line).await.failure();
        assert!(error.contains(said), "{line}: {error}");
    }

    assert_eq!(
        fixture.json("trace ce-1").await["events"][0]["consumers"],
        json!([])
    );
    let traced = fixture.json("trace o-7").await;
    let way = |event: &Value| {
        let fates = event["consumers"].as_array().unwrap().iter();
        json!([
            event["id"],
            Value::from_iter(fates.map(|it| json!([it["name"], it["state"]])))
        ])
    };
    let ways = Vec::from_iter(traced["events"].as_array().unwrap().iter().map(way));
    assert_eq!(ways.len(), 6);
    assert_eq!(
        ways[0],
        json!([
            "order.placed-7",
            [["billing", "noFailure"], ["ledger", "noFailure"]]
        ])
    );
    assert_eq!(
        ways[1],
        json!([
            "order.placed-17",
            [["billing", "dead"], ["ledger", "noFailure"]]
        ])
    );
    assert_eq!(ways[3], json!(["pay-7", [["billing", "noFailure"]]]));
    let text = fixture.run("trace order.placed-17").await.success();
    assert!(
        text.contains("max-attempts, CARD_DECLINED") && !text.contains("handled"),
        "{text}"
    );
    fixture.holds(DEAD, 1).await;

    let rules = json!([{"apiGroups": ["garenne.dev"], "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["rabbitmq"], "verbs": ["get"]}]);
    let support = fixture.account("support", rules).await;
    let line = format!(
        "trace order.placed-17 -o json -n {}",
        fixture.namespace.name()
    );
    let traced = parsed(&run(&mut plugin(support.path(), &line)).await.success());
    assert_eq!(traced["events"][0]["consumers"][0]["state"], "unknown");
}

#[tokio::test]
async fn replay_previews_and_follows_a_range_with_no_login_to_the_broker() {
    let (fixture, since) = incident().await;
    let until = next_second().await;
    let rules = json!([{"apiGroups": ["garenne.dev"], "resources": ["eventconsumers"], "verbs": ["get"]},
        {"apiGroups": ["garenne.dev"], "resources": ["eventreplays"], "verbs": ["get", "create", "delete"]}]);
    let team = fixture.account("team", rules).await;
    let replay = async |flags: &str| {
        run(&mut plugin(
            team.path(),
            &format!("replay {flags} -n {}", fixture.namespace.name()),
        ))
        .await
    };
    let range = format!("--since {since} --until {until}");
    let preview = squeezed(
        &replay(&format!("billing {range} --dry-run"))
            .await
            .success(),
    );
    assert_eq!(
        preview[1..4],
        ["TYPE TO SEND LEFT OUT", "order.placed 30 0", "pay 0 30"]
    );
    assert!(
        preview[5].contains("pay is AtMostOnce, and is left out"),
        "{preview:?}"
    );
    let ordered = replay(&format!("ledger {range} --dry-run")).await.success();
    assert!(ordered.contains("after later ones"), "{ordered}");
    for (flags, said) in [
        (format!("billing {range}"), "nothing was changed"),
        (
            format!("billing {range} --key none --yes"),
            "no event to send",
        ),
        (
            format!("billing --since {until} --until {since} --yes"),
            "until must be later than since",
        ),
        (
            "billing --since 2999-01-01T00:00:00Z --yes".into(),
            "in the future",
        ),
        ("billing --since 2d --yes".into(), "reaches back only to"),
    ] {
        let error = replay(&flags).await.failure();
        assert!(error.contains(said), "{flags}: {error}");
    }
    assert_eq!(fixture.vhost.ready(WORK).await, Some(0));

    let line = format!("billing {range} --rate 4/s --yes");
    let sent = replay(&line).await;
    assert!(
        sent.stderr.contains(" of 30 sent, about "),
        "{}",
        sent.stderr
    );
    assert!(sent.success().ends_with("Sent 30 events to billing.\n"));
    assert!(replay(&line).await.stderr.contains("does not run twice"));
    assert_eq!(fixture.drain(WORK).await.len(), 30);
    let left = fixture
        .namespace
        .kubectl(&["get", "eventreplays", "-o", "name"])
        .await;
    assert_eq!(left.success().lines().count(), 1);
}

#[tokio::test]
async fn an_order_is_traced_and_a_range_replayed_in_a_browser() {
    let (fixture, since) = incident().await;
    let console = Console::start(&fixture, "").await;
    Browser::start("history", &[&console.url, &since.to_string()])
        .finish()
        .await;
    assert_eq!(fixture.drain(WORK).await.len(), 30);
    let read_only = Console::start(&fixture, "--read-only").await;
    assert_eq!(
        read_only.try_call("replay", json!({"stop": "any"})).await.0,
        403
    );
}

#[tokio::test]
async fn without_kubernetes_a_history_is_kept_and_traced_and_a_start_from_it_is_refused() {
    let vhost = Vhost::new().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let plugin = async |retention: &str, start: Value, line: &str| {
        let client = json!({"exchangeRef": {"name": "events"}, "events": [{"type": PLACED}]});
        let mut consumer = client.clone();
        consumer["startFrom"] = start;
        let exchange = json!({"broker": {"secretRef": {"name": "none"}},
            "history": {"retention": retention, "maxSize": "1Gi"}});
        let documents = [
            ("EventExchange", "events", exchange),
            ("EventPublisher", "shop", client),
            ("EventConsumer", "billing", consumer),
        ];
        let documents = documents.map(|(kind, name, spec)| {
            json!({"apiVersion": garenne_crds::API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string()
        });
        std::fs::write(file.path(), documents.join("\n")).unwrap();
        let mut command = binary("kubectl-garenne");
        command
            .env("AMQP_URL", vhost.url())
            .env("GARENNE_MANIFESTS", file.path());
        run_with_input(command.args(line.split(' ')), "1").await
    };
    for retention in ["1d", "2d"] {
        plugin(
            retention,
            Value::Null,
            "publish shop order.placed --key o-1 -f -",
        )
        .await
        .success();
    }
    let traced = plugin("2d", Value::Null, "trace o-1").await.success();
    assert_eq!(
        traced.matches("billing: no failure on record").count(),
        2,
        "{traced}"
    );
    let refusal = plugin("2d", json!("1h"), "trace o-1").await.failure();
    assert!(refusal.contains("needs the operator"), "{refusal}");
}
