//! The console in a real browser. Each test sets up what its script in `tests/browser/` visits,
//! causes the faults that the script asks for, and checks the queues.

use std::{fs, io::Write, process::ChildStdin, time::Duration};

use futures::StreamExt;
use garenne::{Event, Failure, Handler};
use garenne_crds::topology::keep_exchange;
use garenne_tests::{
    Chart, Namespace, Operator, Process, Relay, Vhost, eventually, eventually_eq, eventually_some,
    free_port, node, root, run,
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{
    console::{Console, LONG},
    fixture::{DEAD, Fixture, Letter, PLACED, WORK, header, numbered, parsed, plugin},
};
use crate::runtime::rig::Seen;

/// Parsing and printing it would change its spaces, its escape, its numbers and its line ends.
const MISSPELT: &str = "{\"id\":\"misspelt\", \"type\":\"order.placed\",\"version\":1,\r\n\
    \t\"occurredAt\":\"2020-03-01T08:00:00Z\",\"payload\":{\"country\":\"Frnace\",\
    \"name\":\"M\\u00fcller\",\"account\":12345678901234567891,\"sum\":1.10}}\r\n";

pub struct Browser {
    process: Process,
    answers: ChildStdin,
}

impl Browser {
    pub fn start(script: &str, arguments: &[&str]) -> Self {
        let script = root().join(format!("tests/browser/{script}.ts"));
        let process = Process::spawn(node().arg(script).args(arguments));
        Self {
            answers: process.stdin(),
            process,
        }
    }

    /// Waits until the script asks for this, and lets it go on after `action`, with what that gives.
    async fn on(&mut self, request: &str, action: impl AsyncFnOnce() -> String) {
        let line = format!("asks: {request}");
        let has_asked = async || !self.process.lines_with(&line).is_empty();
        self.process.wait_within(LONG, &line, has_asked).await;
        writeln!(self.answers, "{}", action().await).unwrap();
    }

    async fn after(&mut self, request: &str, action: impl AsyncFnOnce()) {
        self.on(request, async || {
            action().await;
            String::new()
        })
        .await;
    }

    pub async fn finish(self) {
        drop(self.answers);
        let has_ended = async || !self.process.is_running();
        self.process.wait_within(LONG, "it ends", has_ended).await;
        self.process.wait().await.success();
    }
}

async fn subscribe(vhost: &Vhost, queue: &str) -> (lapin::Consumer, lapin::Channel) {
    let channel = vhost.channel().await;
    let (options, none) = Default::default();
    let deliveries = channel.basic_consume(queue.into(), "".into(), options, none);
    (deliveries.await.unwrap(), channel)
}

async fn status_says_dead(fixture: &Fixture, dead: usize) {
    let get =
        async || fixture.namespace.get("EventConsumer", "billing").await["status"]["dead"].take();
    eventually_eq("DEAD", json!(dead), get).await;
}

#[tokio::test]
async fn an_incident_is_settled_in_a_browser() {
    let fixture = Fixture::new(json!({})).await;
    fixture
        .add_consumer("audit", json!({"events": [{"type": "order.*"}]}))
        .await;
    let spec = json!({"exchangeRef": {"name": "events"}, "events": [{"type": PLACED}]});
    fixture
        .namespace
        .apply_spec("EventPublisher", "shop", spec)
        .await;
    let _pod = subscribe(&fixture.vhost, "audit.order.*").await;
    let markup = "<img src=x onerror=alert(1)>\u{202e}&amp;";
    let of_markup = Letter::event(markup, json!({"payload": markup}))
        .with("x-error-code", markup)
        .with(markup, markup);
    let misspelt = Letter {
        body: MISSPELT.into(),
        ..Letter::new("misspelt")
    }
    .with("x-error-code", "UNKNOWN_COUNTRY")
    .with("x-dead-reason", "result-undelivered");
    let poison = ["poison-a", "poison-b"].map(|id| {
        let letter = Letter::new(id).with("x-dead-reason", "poison");
        letter.with("x-error-code", "POISON_MESSAGE")
    });
    let letters = numbered(120).chain([of_markup, misspelt]).chain(poison);
    fixture.fill(DEAD, letters).await;
    status_says_dead(&fixture, 124).await;

    let console = Console::start(&fixture, "").await;
    let read_only = Console::start(&fixture, "--read-only").await;
    Browser::start("incident", &[&console.url, &read_only.url, markup])
        .finish()
        .await;

    let sent = fixture.vhost.drain(WORK).await;
    let (edited, replayed) = sent.split_first().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&edited.data),
        MISSPELT.replace("Frnace", "France")
    );
    assert_eq!(header(edited, "x-edited-by").unwrap(), "admin");
    let id =
        |it: &lapin::message::Delivery| it.properties.message_id().clone().unwrap().to_string();
    let mut ids = Vec::from_iter(replayed.iter().map(|it| id(it).parse::<usize>().unwrap()));
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..120));
    assert_eq!(fixture.drain(DEAD).await, [markup]);
    let note = "admin purged 2 dead letters, selected in the console";
    assert!(fixture.events().await.iter().any(|(_, said)| said == note));
}

/// The kubeconfig of an account with the Role that the docs give, which reaches the API server
/// through this port.
async fn on_call(fixture: &Fixture, port: u16) -> NamedTempFile {
    let page = fs::read_to_string(root().join("docs/reference/plugin.md")).unwrap();
    let block = page.split("```").find(|it| it.contains("billing-on-call"));
    let role: Value = serde_yaml::from_str(block.unwrap().trim_start_matches("yaml")).unwrap();
    let file = fixture.account("on-call", role["rules"].clone()).await;
    let namespace = &fixture.namespace;
    let config = namespace
        .cluster()
        .kubeconfig_of(namespace.name(), "on-call", port);
    fs::write(&file, config.await).unwrap();
    eventually("the Role holds", async || {
        run(&mut plugin(file.path(), "status")).await.code == Some(0)
    })
    .await;
    file
}

/// Applies what the chart grants on the Lease of a release of this name.
async fn apply_lease_readers(fixture: &Fixture, release: &str) {
    let chart = Chart {
        values: json!({"fullnameOverride": release}),
        ..Chart::default()
    };
    let mut items = chart.objects().await;
    items.retain(|it| it["metadata"]["name"] == format!("{release}-lease-reader"));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    fixture
        .namespace
        .cluster()
        .apply(&list.to_string())
        .await
        .success();
}

#[tokio::test]
async fn on_call_sees_the_truth_of_a_cut_broker_a_stopped_operator_and_a_frozen_api_server() {
    const LETTERS: usize = 400;
    let mut fixture = Fixture::new(json!({})).await;
    let release = fixture.namespace.name().to_owned();
    fixture.operator.terminate().await;
    let lease = format!("--lease-name={release}-operator");
    fixture.operator = Operator::start_with(&[&fixture.namespace], &[&lease], None).await;
    for (name, more) in [
        ("audit", json!({})),
        ("idle", json!({})),
        ("resting", json!({"suspend": true})),
    ] {
        fixture.add_consumer(name, more).await;
    }
    let _pod = subscribe(&fixture.vhost, "audit.order.placed").await;
    fixture.fill(DEAD, numbered(LETTERS)).await;
    let api_server = Relay::to(fixture.namespace.cluster().port()).await;
    let broker = Relay::to(fixture.vhost.port()).await;
    let kubeconfig = on_call(&fixture, api_server.port()).await;
    let line = format!(
        "ui --port {} --url amqp://127.0.0.1:{}",
        free_port(),
        broker.port()
    );
    let start = async || Console::spawn(&release, &mut plugin(kubeconfig.path(), &line)).await;
    let status = async || run(&mut plugin(kubeconfig.path(), "status -o json")).await;
    let console = start().await;
    let mut browser = Browser::start("faults", &[&console.url]);

    browser
        .after("the chart's rights", async || {
            assert!(status().await.stderr.contains("Lease cannot be read"));
            apply_lease_readers(&fixture, &release).await;
        })
        .await;
    browser
        .on("a cut with copies on their way", async || {
            eventually("a copy has arrived, and has no confirm", async || {
                broker.restore();
                tokio::time::sleep(Duration::from_millis(100)).await;
                broker.hold_replies();
                tokio::time::sleep(Duration::from_millis(500)).await;
                let confirmed = console.call("job", json!({})).await["settled"].as_u64();
                fixture.vhost.ready(WORK).await.map(u64::from) > confirmed
            })
            .await;
            broker.cut();
            fixture.vhost.ready(WORK).await.unwrap().to_string()
        })
        .await;
    browser.after("the broker", async || broker.restore()).await;
    let mut next_run = None;
    browser
        .on("a new run", async || {
            console.process.kill().await;
            next_run.insert(start().await).url.clone()
        })
        .await;
    browser
        .after("a frozen API server", async || api_server.black_hole())
        .await;
    browser
        .after("the API server", async || api_server.restore())
        .await;
    browser
        .after("no operator", async || {
            fixture.operator.terminate().await;
            let ended = status().await;
            assert!(
                ended.stderr.contains(
                    "no operator is running, so these counts and conditions are as of 20"
                )
            );
            assert_eq!(parsed(&ended.stdout)["resources"][0]["freshness"], "stale");
        })
        .await;
    browser.finish().await;
}

#[tokio::test]
async fn risky_relapsing_unrouted_and_orphaned_letters_are_shown_for_what_they_are() {
    let (home, team) = (Namespace::new().await, Namespace::new().await);
    let vhost = Vhost::new().await;
    let access = json!({"access": [{"namespace": team.name(), "consume": ["*"]}]});
    home.apply_exchange("events", &vhost, access).await;
    let operator = Operator::start(&[&home, &team]).await;
    let fixture = Fixture {
        operator,
        namespace: home,
        vhost,
    };
    let events = json!([{"type": PLACED}, {"type": "payout", "delivery": "AtMostOnce"}]);
    fixture
        .add_consumer("billing", json!({"events": events}))
        .await;
    let exchange = json!({"name": "events", "namespace": fixture.namespace.name()});
    let spec = json!({"exchangeRef": exchange, "name": "stock", "events": [{"type": "stock.low"}],
                      "deletionPolicy": "Retain"});
    team.apply_spec("EventConsumer", "warehouse", spec).await;
    team.ready("EventConsumer", "warehouse").await;
    let stray = json!({"exchangeRef": {"name": "nowhere"}, "events": [{"type": PLACED}]});
    fixture
        .namespace
        .apply_spec("EventPublisher", "stray", stray)
        .await;

    let poison = Letter::new("poison")
        .with("x-dead-reason", "poison")
        .with("x-error-code", "POISON_MESSAGE");
    fixture.fill(DEAD, numbered(3).chain([poison])).await;
    let payout = Letter::new("payout-1").with("x-error-code", "BANK_TIMEOUT");
    fixture.fill("billing.payout.dead", [payout]).await;
    fixture.fill("stock.stock.low.dead", numbered(2)).await;
    let kept = keep_exchange(&"events".parse().unwrap());
    for (key, id) in [("payout", "late"), ("payout", "typo"), ("unheard", "lone")] {
        fixture.send(&kept, key, [Letter::new(id)]).await;
    }
    let (mut deliveries, _channel) = subscribe(&fixture.vhost, WORK).await;
    tokio::spawn(async move {
        while let Some(Ok(delivery)) = deliveries.next().await {
            let _ = delivery.reject(Default::default()).await;
        }
    });

    let console = Console::start(&fixture, "-A").await;
    let arguments = [&*console.url, fixture.namespace.name(), team.name()];
    let mut browser = Browser::start("leftovers", &arguments);
    browser
        .after("its deletion", async || {
            team.delete("EventConsumer", "warehouse").await
        })
        .await;
    browser
        .after("a purge by a colleague", async || {
            fixture.run("dead purge stock --yes").await.success();
            fixture.fill("stock.stock.low", numbered(1)).await;
        })
        .await;
    browser.finish().await;

    let sent = fixture.vhost.drain("billing.payout").await;
    let is_edited =
        |it: &lapin::message::Delivery| String::from_utf8_lossy(&it.data).contains("4112");
    assert_eq!(Vec::from_iter(sent.iter().map(is_edited)), [true, false]);
    fixture.holds("billing.payout.dead", 1).await;
}

#[tokio::test]
async fn blocks_are_edited_in_their_place_and_skipped() {
    let fixture = Fixture::new(json!({"ordering": {}})).await;
    let (bus, _folder) = fixture.bus().await;
    let handled = Seen::new();
    let noted = handled.clone();
    let handler = Handler::json(PLACED, async move |event: Event<Value>| {
        if event.payload["country"] != "France" {
            return Err(Failure::reject("UNKNOWN_COUNTRY"));
        }
        noted.push(event.id.clone());
        Ok(())
    });
    let _running = bus
        .consumer("billing")
        .unwrap()
        .with(handler)
        .start()
        .unwrap();
    let event = |(id, country, padding): (&str, &str, usize)| {
        let key = format!("account-{}", &id[..1]);
        let payload = json!({"country": country, "padding": "x ".repeat(padding)});
        let properties = lapin::BasicProperties::default().with_message_id(id.into());
        Letter {
            properties,
            ..Letter::event(id, json!({"key": key, "payload": payload}))
        }
    };
    let events = [
        ("a-1", "Frnace", 0),
        ("b-1", "Atlantis", 40_000),
        ("a-2", "France", 0),
        ("b-2", "France", 0),
    ];
    fixture.send("events", PLACED, events.map(event)).await;

    let console = Console::start(&fixture, "").await;
    let read_only = Console::start(&fixture, "--read-only").await;
    let digest = eventually_some("it is blocked", async || {
        Some(read_only.call("blocks", json!({})).await[0]["digest"].clone())
            .filter(Value::is_string)
    });
    let skip = json!({"digest": digest.await, "action": "skip"});
    assert_eq!(
        read_only.try_call("block", skip).await.1,
        "this console is read-only"
    );
    Browser::start("blocks", &[&console.url, &read_only.url])
        .finish()
        .await;

    assert_eq!(handled.reaches(3).await, ["a-1", "a-2", "b-2"]);
    assert_eq!(fixture.listed("--reason skipped").await, ["b-1"]);
}

#[tokio::test]
async fn a_type_shows_its_schemas_writers_and_readers_in_a_browser() {
    let events = |field: &str| {
        let schema = json!({"type": "object", "required": [field]});
        json!([{"type": PLACED, "schemas": [{"version": 1, "schema": schema}]}])
    };
    let fixture = Fixture::new(json!({"events": events("<b>cents</b>")})).await;
    let wildcard = json!({"events": [{"type": "order.*"}]});
    fixture.add_consumer("audit", wildcard).await;
    let spec = json!({"exchangeRef": {"name": "events"}, "events": events("amount")});
    let namespace = &fixture.namespace;
    namespace.apply_spec("EventPublisher", "shop", spec).await;
    let console = Console::start(&fixture, "").await;
    Browser::start("schemas", &[&console.url]).finish().await;
}
