//! The shipped alerts, dashboard and KEDA query, asked of a Prometheus that scrapes the operator.

use std::{collections::BTreeSet, fs, process::Command, time::Duration};

use futures::StreamExt;
use garenne_tests::{
    BindingFolder, Namespace, Operator, Process, Vhost, binary, encode, eventually, eventually_eq,
    free_port, http, root, run, tool, within,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::{
    plugin::fixture::{Fixture, Letter, PLACED, WORK, numbered},
    sidecar::{
        app::{App, answer},
        fixture::{Sidecar, target},
    },
};

struct Prometheus {
    _process: Process,
    port: u16,
    _folder: TempDir,
}

impl Prometheus {
    async fn scraping(operator: &Operator, application_port: u16) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = free_port();
        let target = json!({"targets": [format!("127.0.0.1:{}", operator.port())]});
        let pod = json!({"targets": [format!("127.0.0.1:{application_port}")]});
        let configuration = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [root().join("charts/garenne/files/alerts.yaml")],
            "scrape_configs": [
                {"job_name": "garenne", "static_configs": [target]},
                {"job_name": "billing", "static_configs": [pod]},
            ],
        });
        fs::write(
            folder.path().join("prometheus.yml"),
            configuration.to_string(),
        )
        .unwrap();
        let listen = format!("--web.listen-address=127.0.0.1:{port}");
        let process = Process::spawn(tool("prometheus").current_dir(&folder).arg(listen));
        process.wait_for_line("Server is ready").await;
        Self {
            _process: process,
            port,
            _folder: folder,
        }
    }

    async fn query(&self, query: &str) -> Vec<Value> {
        let url = format!(
            "http://127.0.0.1:{}/api/v1/query?query={}",
            self.port,
            encode(query)
        );
        let answer: Value = http().get(url).send().await.unwrap().json().await.unwrap();
        answer["data"]["result"]
            .as_array()
            .unwrap_or_else(|| panic!("{query}: {answer}"))
            .clone()
    }

    /// Those that fire, or will once they have held long enough, each with the resource that it
    /// names.
    async fn alerts(&self) -> BTreeSet<String> {
        let label = |alert: &Value, name| alert["metric"][name].as_str().unwrap_or("-").to_owned();
        let alerts = self.query("ALERTS").await;
        alerts
            .iter()
            .map(|alert| format!("{} {}", label(alert, "alertname"), label(alert, "name")))
            .collect()
    }
}

/// Stands in for the exporter of an application, which the runtime leaves to it.
async fn serve_metrics(port: u16, page: String) {
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    let head = "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n";
    while let Ok((mut scrape, _)) = listener.accept().await {
        let _request = scrape.read(&mut [0; 4096]).await;
        let _ = scrape.write_all(format!("{head}{page}").as_bytes()).await;
    }
}

fn shipped(path: &str) -> Value {
    serde_yaml::from_str(&fs::read_to_string(root().join(path)).unwrap()).unwrap()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard = shipped("charts/garenne/files/dashboard.json");
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|panel| panel["targets"].as_array());
    let queries = targets
        .flatten()
        .map(|target| target["expr"].as_str().unwrap());
    queries
        .map(|it| {
            it.replace("$namespace", ".*")
                .replace("$consumer", ".*")
                .replace("$__rate_interval", "1m")
        })
        .collect()
}

fn metric(query: &str) -> &str {
    let name = &query[query.find("garenne_").unwrap()..];
    name.split(|it: char| !it.is_ascii_lowercase() && it != '_')
        .next()
        .unwrap()
        .trim_end_matches("_sum")
}

#[tokio::test]
async fn every_alert_and_panel_sees_the_trouble_that_it_is_for() {
    let namespace = Namespace::new().await;
    let vhost = Vhost::new().await;
    let operator = Operator::start(&[&namespace]).await;
    let application_port = free_port();
    let prometheus = Prometheus::scraping(&operator, application_port).await;
    let consumer = |exchange| {
        let events = json!([{"type": "placed"}]);
        json!({
            "exchangeRef": {"name": exchange},
            "name": "billing",
            "events": events,
            "retry": {"delays": ["1h"]},
        })
    };
    namespace.apply_exchange("events", &vhost, json!({})).await;
    namespace
        .apply_spec("EventConsumer", "billing", consumer("events"))
        .await;
    namespace.ready("EventConsumer", "billing").await;
    namespace
        .apply_spec("EventConsumer", "rival", consumer("events"))
        .await;
    let ordered =
        json!({"exchangeRef": {"name": "events"}, "events": [{"type": "booked"}], "ordering": {}});
    namespace
        .apply_spec("EventConsumer", "ledger", ordered)
        .await;
    namespace.ready("EventConsumer", "ledger").await;
    let retained = json!({
        "exchangeRef": {"name": "events"},
        "events": [{"type": "left"}],
        "deletionPolicy": "Retain",
    });
    namespace
        .apply_spec("EventConsumer", "deleted", retained)
        .await;
    namespace.ready("EventConsumer", "deleted").await;
    namespace.delete("EventConsumer", "deleted").await;
    let mut nowhere = vhost.broker_secret();
    nowhere.extend([
        ("port", free_port().to_string()),
        ("managementUri", format!("http://127.0.0.1:{}", free_port())),
    ]);
    namespace.put_secret("nowhere", nowhere).await;
    namespace
        .apply_spec(
            "EventExchange",
            "down",
            json!({"broker": {"secretRef": {"name": "nowhere"}}}),
        )
        .await;
    for (queue, count) in [
        ("billing.placed", 3),
        ("billing.placed.retry", 10),
        ("billing.placed.dead", 1),
        ("deleted.left.dead", 1),
    ] {
        for _ in 0..count {
            vhost.publish("", queue, "{}", Default::default()).await;
        }
    }
    let channel = vhost.channel().await;
    let _unacknowledged = channel
        .basic_get("billing.placed".into(), Default::default())
        .await
        .unwrap()
        .unwrap();

    let policy = json!({"pattern": ".*", "definition": {"expires": 86_400_000}});
    vhost
        .management()
        .put(&vhost.path("policies", "tidy"), policy)
        .await;

    let expected = [
        "GarenneBacklogWithoutConsumer billing",
        "GarenneBrokerUnreachable down",
        "GarenneDeadLetters -",
        "GarenneDeadLetters billing",
        "GarenneKeyBlocked ledger",
        "GarenneMessagesAtRisk billing",
        "GarenneMessagesAtRisk events",
        "GarenneMessagesAtRisk ledger",
        "GarenneResourceNotReady down",
        "GarenneResourceStalled rival",
        "GarenneRetryPlateau billing",
    ];
    eventually_eq(
        "the alerts",
        BTreeSet::from(expected.map(String::from)),
        async || {
            // Notices expire, so a pod repeats them too.
            let notices = "ledger.@ordered.blocked";
            vhost.publish("", notices, "{}", Default::default()).await;
            prometheus.alerts().await
        },
    )
    .await;

    let page = operator.get("/metrics").await.unwrap();
    for query in dashboard_queries() {
        if page.lines().any(|line| line.starts_with(metric(&query))) {
            eventually(&format!("data for {query}"), async || {
                !prometheus.query(&query).await.is_empty()
            })
            .await;
        } else {
            // No application runs here, so its queries can only be well formed and name what the
            // runtime reports.
            prometheus.query(&query).await;
            let name = format!("\"{}\"", metric(&query));
            let found = run(Command::new("grep")
                .arg("-rF")
                .arg(&name)
                .arg(root().join("runtime/src")))
            .await;
            assert_eq!(found.code, Some(0), "nothing reports {name}");
        }
    }

    let scaler = shipped("deploy/keda/billing.yaml");
    let query = scaler["spec"]["triggers"][0]["metadata"]["query"]
        .as_str()
        .unwrap();
    let query = query.replace(
        r#"namespace="default""#,
        &format!("namespace={:?}", namespace.name()),
    );
    let pending = async || {
        prometheus
            .query(&query)
            .await
            .first()
            .map(|series| series["value"][1].clone())
    };
    eventually_eq(
        "KEDA counts the unacknowledged message too",
        Some(json!("3")),
        pending,
    )
    .await;

    let labels = format!(
        r#"namespace="{}",consumer="billing",type="placed""#,
        namespace.name()
    );
    let page = format!("garenne_paused{{{labels}}} 1\n");
    tokio::spawn(serve_metrics(application_port, page));
    eventually_eq("KEDA counts no paused backlog", Some(json!("0")), pending).await;
    eventually("the pause is noticed", async || {
        prometheus.alerts().await.contains("GarenneTypePaused -")
    })
    .await;

    operator.kill().await;
    eventually("the operator is missed", async || {
        prometheus
            .alerts()
            .await
            .contains("GarenneOperatorAbsent -")
    })
    .await;
}

#[tokio::test]
async fn a_backlog_says_how_it_moves_and_alerts_when_it_grows_is_stuck_or_fills_a_partition() {
    // Billing hangs, but holds its subscription.
    let fixture = Fixture::new(json!({})).await;
    let of_type = |name: &str| json!([{"type": name}]);
    for (name, more) in [
        ("resting", json!({"suspend": true})),
        ("slow", json!({"events": of_type("slow")})),
        (
            "ledger",
            json!({"events": of_type("booked"), "ordering": {}}),
        ),
    ] {
        fixture.add_consumer(name, more).await;
    }
    let subscribe = async |queue: &str| {
        let channel = fixture.vhost.channel().await;
        channel.basic_qos(1, Default::default()).await.unwrap();
        let (options, none) = Default::default();
        let deliveries = channel.basic_consume(queue.into(), "".into(), options, none);
        (deliveries.await.unwrap(), channel)
    };
    let (mut hung, _channel) = subscribe(WORK).await;
    let (mut slow, _channel) = subscribe("slow.slow").await;
    fixture.send("events", PLACED, numbered(3)).await;
    fixture.send("events", "slow", numbered(600)).await;
    tokio::spawn(async move {
        while let Some(Ok(delivery)) = slow.next().await {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let _ = delivery.ack(Default::default()).await;
        }
    });

    let bindings = BindingFolder::empty();
    let secret = fixture.namespace.secret("garenne-consumer-ledger").await;
    bindings.mount("ledger", secret.unwrap());
    let port = free_port();
    let _app = App::start(port, async |_| answer(422, &[], "")).await;
    let mut command = binary("garenne-sidecar");
    command.env("SERVICE_BINDING_ROOT", bindings.path());
    let sidecar = Sidecar::start(command.arg(target(port))).await;
    let prometheus = Prometheus::scraping(&fixture.operator, sidecar.probe_port).await;
    let booked = |id| Letter::event(id, json!({"type": "booked", "key": "a"})).with("x-key", "a");
    fixture
        .send("events", "booked", (0..2_100).map(booked))
        .await;
    let kept = garenne_crds::topology::keep_exchange(&"events".parse().unwrap());
    fixture.send(&kept, "unheard", numbered(1)).await;

    let says = async |name: &str, text: &str| {
        within(Duration::from_secs(300), text, async || {
            // The broker is asked less often than the plugin could be started.
            tokio::time::sleep(Duration::from_secs(2)).await;
            let shown = fixture.run(&format!("status {name}")).await.success();
            shown.contains(text).then_some(()).ok_or(shown)
        })
        .await;
    };
    says("slow", "a minute are settled, and it will be gone in about").await;
    let backlog = fixture.json("status slow").await["resources"][0]["backlog"].take();
    let settled = backlog["settledPerMinute"].as_u64().unwrap();
    assert!(
        (1..=240).contains(&settled),
        "it settles at most 120: {backlog}"
    );
    fixture.send("events", "slow", numbered(1_000)).await;
    says("slow", "and it grows by").await;
    let has = async |alert: &str| {
        eventually(alert, async || prometheus.alerts().await.contains(alert)).await;
    };
    has("GarenneBacklogGrowing slow").await;
    has("GarennePartitionFull -").await;
    has("GarenneUnroutedEvents events").await;
    // The events say that they are from 2020.
    let age = "garenne_event_age_seconds_sum / garenne_event_age_seconds_count > 365 * 86400";
    assert_eq!(prometheus.query(age).await.len(), 1);

    says(
        "billing",
        "BacklogStuck: events wait in billing.order.placed and none",
    )
    .await;
    has("GarenneBacklogStuck billing").await;
    for name in ["resting", "slow"] {
        let status = fixture.namespace.get("EventConsumer", name).await["status"].take();
        assert_eq!(status["warnings"], Value::Null, "{name}");
    }
    let held = hung.next().await.unwrap().unwrap();
    held.ack(Default::default()).await.unwrap();
    eventually("one ack ends the warning", async || {
        let billing = fixture.namespace.get("EventConsumer", "billing").await;
        billing["status"]["warnings"].is_null()
    })
    .await;
}
