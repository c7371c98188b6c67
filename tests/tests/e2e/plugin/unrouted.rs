//! The events that no queue took can be found, replayed by their routing key, and purged.

use garenne_crds::{
    ExchangeName,
    topology::{keep_exchange, unrouted_queue},
};
use garenne_tests::{Process, eventually, run, run_with_input};
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::fixture::{Fixture, Letter, PLACED, WORK, header, is_resend, parsed, plugin, squeezed};

const UNHEARD: &str = "order.unheard";

struct Kept {
    fixture: Fixture,
    exchange: String,
    queue: String,
}

impl Kept {
    async fn new() -> Self {
        let name: ExchangeName = "events".parse().unwrap();
        Self {
            fixture: Fixture::new(json!({})).await,
            exchange: keep_exchange(&name),
            queue: unrouted_queue(&name),
        }
    }

    /// Does what a publisher does whose events were returned.
    async fn keep(&self, key: &str, events: impl IntoIterator<Item = Letter>) {
        self.fixture.send(&self.exchange, key, events).await;
    }

    async fn listed(&self, flags: &str) -> Vec<String> {
        let listing = self
            .fixture
            .json(&format!("dead list evx/events {flags}"))
            .await;
        let messages = listing["messages"].as_array().unwrap().iter();
        messages
            .map(|it| it["id"].as_str().unwrap().into())
            .collect()
    }

    async fn replay(&self, flags: &str) -> Value {
        let line = format!("dead replay eventexchange/events --yes {flags}");
        self.fixture.json(&line).await
    }

    /// The ids in a queue of the events that are marked as resends, and how many are not.
    async fn resends(&self, queue: &str) -> (Vec<String>, usize) {
        let sent = self.fixture.vhost.drain(queue).await;
        let (marked, plain): (Vec<_>, Vec<_>) = sent.iter().partition(|it| is_resend(it));
        let ids = marked.iter().map(|it| it.properties.message_id().clone());
        (ids.map(|id| id.unwrap().to_string()).collect(), plain.len())
    }
}

/// An event as a publisher sends it, with no header of a dead letter.
fn event(id: impl ToString) -> Letter {
    let id = id.to_string();
    Letter {
        properties: BasicProperties::default()
            .with_message_id(id.as_str().into())
            .with_delivery_mode(2),
        ..Letter::event(id, json!({"payload": "4111-secret"}))
    }
}

#[tokio::test]
async fn they_are_listed_shown_exported_and_purged_with_the_exchanges_own_login() {
    let kept = Kept::new().await;
    let fixture = &kept.fixture;
    let binary = Letter {
        body: vec![0xff, 0],
        ..event("binary")
    };
    kept.keep(PLACED, [event("a").with("x-tenant-id", "acme")])
        .await;
    kept.keep(UNHEARD, [event("b"), binary]).await;

    let summary = fixture
        .run("dead list eventexchange/events --summary")
        .await;
    assert_eq!(
        squeezed(&summary.success())[1..],
        ["order.placed unrouted - 1", "order.unheard unrouted - 2"]
    );
    for (flags, ids) in [
        ("--reason unrouted", &["a", "b", "binary"][..]),
        ("--type order.unheard", &["b", "binary"]),
        ("--tenant acme", &["a"]),
        ("--grep 4111 --until 2021-01-01T00:00:00Z", &["a", "b"]),
        ("--since 1d", &[]),
    ] {
        assert_eq!(kept.listed(flags).await, ids, "{flags}");
    }
    let shown = fixture.json("dead show evx/events binary").await;
    assert_eq!([&shown["type"], &shown["bodyBase64"]], [UNHEARD, "/wA="]);
    let export = fixture.run("dead export evx/events").await.success();
    assert_eq!(export.lines().count(), 3);

    for (line, error) in [
        ("dead list evx/other", "has no EventExchange other"),
        ("dead list evx/../a", "no name of an EventExchange"),
        ("dead edit evx/events a", "this command takes a consumer"),
        ("peek evx/events", "this command takes a consumer"),
    ] {
        let said = fixture.run(line).await.failure();
        assert!(said.contains(error), "{line}: {said}");
    }
    let rules = json!([{"apiGroups": ["garenne.dev"], "resources": ["*"], "verbs": ["get"]}]);
    let account = fixture.account("viewer", rules).await;
    let line = format!("dead list evx/events -n {}", fixture.namespace.name());
    let said = run(&mut plugin(account.path(), &line)).await.failure();
    assert!(
        said.contains("take the login of the EventExchange"),
        "{said}"
    );

    let mut purge = fixture.command("dead purge evx/events --type order.unheard");
    let said = run_with_input(&mut purge, "y\n").await.success();
    assert_eq!(said, "2 unrouted events purged.\n");
    assert_eq!(fixture.drain(&kept.queue).await, ["a"]);
    let events = ["events", "--for", "eventexchange/events"];
    let events = fixture.namespace.kubectl(&events).await.success();
    assert!(
        events.contains("admin purged 2 unrouted events"),
        "{events}"
    );

    fixture.operator.kill().await;
    let queue = fixture.vhost.path("queues", &kept.queue);
    fixture.vhost.management().delete(&queue).await;
    let said = fixture.run("dead list evx/events").await.failure();
    assert!(said.contains("has no queue of unrouted events"), "{said}");
}

#[tokio::test]
async fn a_replay_reaches_every_consumer_unmarked_and_leaves_what_has_no_taker() {
    let kept = Kept::new().await;
    let fixture = &kept.fixture;
    fixture.add_consumer("audit", json!({})).await;
    for round in 0..3 {
        kept.keep(UNHEARD, (0..200).map(|id| event(format!("u{round}-{id}"))))
            .await;
        kept.keep(PLACED, (0..200).map(|id| event(format!("p{round}-{id}"))))
            .await;
    }
    assert_eq!(kept.listed("").await.len(), 1_200);

    let report = kept.replay("").await;
    assert_eq!(report["total"], 600);
    assert_eq!(report["skipped"], json!({"noTaker": 600}));
    let sent = fixture.vhost.take(WORK).await;
    assert_eq!(sent.data, event("p0-0").body);
    for name in [
        "x-dead-reason",
        "x-dead-at",
        "x-event-type",
        "x-garenne-walk",
    ] {
        assert_eq!(header(&sent, name), None, "{name}");
    }
    assert_eq!(kept.resends(WORK).await, (vec![], 599));
    fixture.holds("audit.order.placed", 600).await;
    let mut again = fixture.command("dead replay evx/events --limit 2 --rate 50/s");
    let ended = run_with_input(&mut again, "y\n").await;
    assert_eq!(
        ended.stdout,
        "Skipped 2 that no consumer takes yet.\n0 unrouted events replayed.\n"
    );
    assert!(
        ended
            .failure()
            .contains("every selected letter was skipped")
    );

    let late = json!({"events": [{"type": UNHEARD}]});
    fixture.add_consumer("late", late).await;
    assert_eq!(kept.replay("").await["total"], 600);
    assert_eq!(kept.resends("late.order.unheard").await, (vec![], 600));
    fixture.holds(&kept.queue, 0).await;
}

#[tokio::test]
async fn nothing_but_its_routing_key_says_where_an_event_goes() {
    let kept = Kept::new().await;
    let keys = || AMQPValue::FieldArray(vec![AMQPValue::LongString(PLACED.into())].into());
    let mut death = FieldTable::default();
    death.insert("exchange".into(), AMQPValue::LongString("events".into()));
    death.insert("routing-keys".into(), keys());
    let mut headers = FieldTable::default();
    headers.insert("CC".into(), keys());
    let deaths = vec![AMQPValue::FieldTable(death)];
    headers.insert("x-death".into(), AMQPValue::FieldArray(deaths.into()));
    let mut forged = event("forged");
    forged.properties = forged
        .properties
        .with_headers(headers)
        .with_type(PLACED.into());
    let forged = forged
        .with("x-event-type", PLACED)
        .with("x-dead-reason", "poison");
    kept.keep(UNHEARD, [forged]).await;

    for _ in 0..2 {
        let replay = kept
            .fixture
            .in_vain("dead replay evx/events --yes", "skipped");
        assert_eq!(replay.await["skipped"], json!({"noTaker": 1}));
    }
    kept.fixture.holds(WORK, 0).await;
    let shown = kept.fixture.json("dead show evx/events forged").await;
    assert_eq!([&shown["type"], &shown["reason"]], [UNHEARD, "unrouted"]);
}

#[tokio::test]
async fn what_one_queue_refused_and_another_took_goes_again_as_a_resend() {
    let kept = Kept::new().await;
    let fixture = &kept.fixture;
    let full = fixture.bind_full_queue("events", PLACED).await;
    kept.keep(PLACED, [event("a")]).await;

    let said = fixture.run("dead replay evx/events --yes").await.failure();
    assert!(said.contains("a queue refused it"), "{said}");
    assert_eq!(kept.resends(WORK).await, (vec![], 1));
    fixture.vhost.management().delete(&full).await;
    assert_eq!(kept.replay("").await["resent"], 1);
    assert_eq!(kept.resends(WORK).await, (vec!["a".into()], 0));
}

#[tokio::test]
async fn after_a_kill_no_event_is_lost_or_goes_twice_unmarked_and_ctrl_c_marks_none() {
    const EVENTS: usize = 1_500;
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let kept = Kept::new().await;
        let fixture = &kept.fixture;
        kept.keep(PLACED, (0..EVENTS).map(event)).await;
        let replay = Process::spawn(&mut fixture.command("dead replay evx/events --yes"));
        while replay.is_running() && fixture.vhost.ready(WORK).await == Some(0) {}
        replay.signal(signal);
        replay.wait().await;
        kept.replay("").await;
        fixture.holds(&kept.queue, 0).await;

        let mut unmarked = vec![0; EVENTS];
        let mut marked = vec![0; EVENTS];
        for sent in fixture.vhost.drain(WORK).await {
            let id = sent.properties.message_id().as_ref().unwrap().as_str();
            let times = if is_resend(&sent) {
                &mut marked
            } else {
                &mut unmarked
            };
            times[id.parse::<usize>().unwrap()] += 1;
        }
        assert!((0..EVENTS).all(|id| unmarked[id] <= 1 && unmarked[id] + marked[id] > 0));
        assert!(signal == Signal::SIGKILL || marked == [0; EVENTS]);
    }
}

#[tokio::test]
async fn a_test_event_that_no_consumer_takes_is_kept_or_else_reported_as_gone() {
    let kept = Kept::new().await;
    let fixture = &kept.fixture;
    let namespace = &fixture.namespace;
    let spec = json!({"exchangeRef": {"name": "events"}, "events": [{"type": UNHEARD}]});
    namespace.apply_spec("EventPublisher", "shop", spec).await;
    namespace.ready("EventPublisher", "shop").await;
    let publish = async || {
        let mut command = fixture.command("publish shop order.unheard -f - --id test-1");
        run_with_input(&mut command, "1").await
    };

    let ended = publish().await;
    assert!(ended.stderr.contains("the event is kept"), "{ended:?}");
    assert_eq!(ended.success(), "published test-1\n");
    let shown = fixture.json("dead show evx/events test-1").await;
    assert_eq!(parsed(shown["body"].as_str().unwrap())["payload"], 1);

    let drop = json!({"onUnroutable": "Drop"});
    namespace
        .apply_exchange("events", &fixture.vhost, drop)
        .await;
    eventually("it fails", async || {
        let ended = publish().await;
        ended.code != Some(0) && ended.stderr.contains("so the event is gone")
    })
    .await;
}

#[tokio::test]
async fn a_full_queue_loses_nothing_to_a_look_and_can_be_read_while_it_drops_its_oldest() {
    const MOST: usize = 1_200;
    let kept = Kept::new().await;
    let fixture = &kept.fixture;
    let sized = |id: usize| event(format!("{id:06}"));
    kept.keep(PLACED, (0..MOST).map(sized)).await;
    let limit = json!({"max-length-bytes": MOST * sized(0).body.len()});
    fixture.set_policy_on(&kept.queue, limit).await;
    // A limit is enforced when the next event comes.
    kept.keep(PLACED, [sized(MOST)]).await;
    let held = fixture.vhost.ready(&kept.queue).await.unwrap() as usize;
    assert!((MOST / 4..=MOST).contains(&held), "{held}");
    let newest = Vec::from_iter((MOST + 1 - held..=MOST).map(|id| format!("{id:06}")));
    for _ in 0..2 {
        assert_eq!(kept.listed("").await, newest);
    }

    let traffic = async {
        for round in 2.. {
            kept.keep(PLACED, (0..50).map(|id| sized(round * MOST + id)))
                .await;
        }
    };
    tokio::select! {
        () = traffic => {}
        listed = kept.listed("") => assert!(!listed.is_empty()),
    }
    assert_eq!(kept.replay("").await["resent"], Value::Null);
}
