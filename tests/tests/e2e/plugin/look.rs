//! `dead list`, `show` and `export` tell what lies in a dead queue, and leave it there.

use std::process::Stdio;

use garenne_tests::{Broker, Process, eventually_eq, eventually_some};
use lapin::{BasicProperties, options::BasicRejectOptions};
use serde_json::{Value, json};

use super::fixture::{DEAD, Fixture, Letter, PLACED, WORK, numbered, parsed, squeezed};

#[tokio::test]
async fn a_listing_counts_by_cause_then_names_each_letter_and_shows_no_payload() {
    let fixture = Fixture::new(json!({"events": [{"type": PLACED}, {"type": "order.paid"}]})).await;
    let none = fixture.run("dead list billing").await;
    assert_eq!(
        (none.stderr.clone(), none.success()),
        ("No dead letters found.\n".into(), String::new())
    );
    let by_status = fixture.run("dead list").await.stderr;
    assert!(by_status.contains("DEAD 0 were not read"), "{by_status}");
    assert_eq!(
        fixture.json("dead list billing").await,
        json!({"total": 0, "counts": [], "messages": []})
    );

    fixture
        .fill(DEAD, [Letter::new("a"), Letter::new("b")])
        .await;
    let rejected = Letter::new("c")
        .with("x-dead-reason", "rejected")
        .with("x-error-code", "FRAUD");
    fixture
        .fill("billing.order.paid.dead", [rejected.with("x-attempt", "1")])
        .await;
    assert_eq!(
        squeezed(&fixture.run("dead list billing").await.success()),
        [
            "TYPE REASON CODE COUNT",
            "order.paid rejected FRAUD 1",
            "order.placed max-attempts CARD_DECLINED 2",
            "",
            "ID TYPE REASON CODE ATTEMPT DIED POD",
            "a order.placed max-attempts CARD_DECLINED 5 2020-03-01T09:00:00Z billing-0",
            "b order.placed max-attempts CARD_DECLINED 5 2020-03-01T09:00:00Z billing-0",
            "c order.paid rejected FRAUD 1 2020-03-01T09:00:00Z billing-0",
        ]
    );
    let listing = fixture.json("dead list billing").await;
    let first = json!({"id": "a", "type": PLACED, "reason": "max-attempts",
                       "code": "CARD_DECLINED", "attempt": 5,
                       "deadAt": "2020-03-01T09:00:00Z", "deadBy": "billing-0"});
    assert_eq!(
        (&listing["total"], &listing["messages"][0]),
        (&json!(3), &first)
    );
    let yaml = fixture.run("dead list billing -o yaml").await.success();
    assert_eq!(serde_yaml::from_str::<Value>(&yaml).unwrap(), listing);
}

#[tokio::test]
async fn each_flag_narrows_the_selection() {
    let fixture = Fixture::new(json!({"events": [{"type": PLACED}, {"type": "order.paid"}]})).await;
    let recent = Letter::new("recent").with("x-dead-at", &jiff::Timestamp::now().to_string());
    let fraud = Letter::new("fraud")
        .with("x-dead-reason", "rejected")
        .with("x-error-code", "FRAUD");
    fixture
        .fill(DEAD, [Letter::new("old"), fraud, recent])
        .await;
    fixture
        .fill("billing.order.paid.dead", [Letter::new("paid")])
        .await;
    for (flags, ids) in [
        ("--type order.paid", &["paid"][..]),
        ("--id old --id paid", &["old", "paid"]),
        ("--code FRAUD", &["fraud"]),
        (
            "--reason max-attempts --type order.placed",
            &["old", "recent"],
        ),
        ("--since 1h", &["recent"]),
        ("--since 2020-03-01T09:00:01Z", &["recent"]),
        ("--limit 2", &["old", "fraud"]),
        ("--code CARD_DECLINED --limit 3", &["old", "recent", "paid"]),
    ] {
        assert_eq!(fixture.listed(flags).await, ids, "{flags}");
    }
    for (line, error) in [
        (
            "dead list billing --type order",
            "the consumer has no type order; it has: order.placed, order.paid",
        ),
        (
            "dead show billing nobody",
            "no selected dead letter has the id nobody",
        ),
        (
            "dead list biling",
            "has no EventConsumer biling; it has: billing",
        ),
        ("dead list ../secrets", "has no EventConsumer ../secrets"),
        (
            "dead list billing --since yesterday",
            "give a duration such as 90m",
        ),
    ] {
        let said = fixture.run(line).await.failure();
        assert!(said.contains(error), "{line}: {said}");
    }
}

async fn fifty_looks_lose_nothing(spec: Value) {
    let fixture = Fixture::new(spec).await;
    fixture.fill(DEAD, numbered(5)).await;
    let first = fixture.json("dead list billing").await;
    assert_eq!(first["total"], 5);
    for look in 0..50 {
        assert_eq!(
            fixture.json("dead list billing").await,
            first,
            "look {look}"
        );
    }
    fixture.holds(WORK, 0).await;
    let left = fixture
        .vhost
        .drain(DEAD)
        .await
        .into_iter()
        .map(|message| message.data);
    assert_eq!(
        Vec::from_iter(left),
        Vec::from_iter(numbered(5).map(|letter| letter.body))
    );
}

#[tokio::test]
async fn fifty_looks_at_a_hardened_queue_lose_nothing() {
    fifty_looks_lose_nothing(json!({})).await;
}

#[tokio::test]
async fn fifty_looks_at_a_compatible_queue_lose_nothing() {
    fifty_looks_lose_nothing(json!({"topology": "Compatible"})).await;
}

#[tokio::test]
async fn a_look_whose_copy_is_returned_keeps_the_original_and_warns() {
    let fixture = Fixture::new(json!({"topology": "Compatible"})).await;
    fixture.fill(DEAD, numbered(3)).await;
    let route = format!(
        "bindings/{}/e/garenne.billing/q/{DEAD}/dead.{PLACED}",
        fixture.vhost.name()
    );
    fixture.operator.kill().await;
    fixture.vhost.management().delete(&route).await;
    let said = fixture.run("dead list billing").await.failure();
    assert!(
        said.contains("UNROUTABLE_EVENT")
            && said.contains("drops a letter after 20 more such looks"),
        "{said}"
    );
    fixture.holds(DEAD, 3).await;
}

#[tokio::test]
async fn looks_lose_nothing_where_a_policy_limits_deliveries() {
    let fixture = Fixture::new(json!({})).await;
    let policy =
        json!({"pattern": ".*", "apply-to": "queues", "definition": {"delivery-limit": 4}});
    fixture
        .vhost
        .management()
        .put(&fixture.vhost.path("policies", "limit"), policy)
        .await;
    fixture.fill(DEAD, numbered(2)).await;
    for look in 0..15 {
        assert_eq!(fixture.listed("").await, ["0", "1"], "look {look}");
    }
}

#[tokio::test]
async fn a_look_at_part_of_a_long_queue_keeps_its_order() {
    let ids = Vec::from_iter((0..1_200).map(|id| id.to_string()));
    for spec in [
        json!({}),
        json!({"topology": "Compatible"}),
        json!({"queueType": "Classic"}),
    ] {
        let fixture = Fixture::new(spec.clone()).await;
        fixture.fill(DEAD, numbered(ids.len())).await;
        for _ in 0..2 {
            assert_eq!(fixture.listed("--limit 2").await, ids[..2], "{spec}");
            assert!(fixture.listed("").await == ids, "{spec}");
        }
    }
}

#[tokio::test]
async fn the_brokers_own_dead_letters_show_as_delivery_limit_at_every_look() {
    for topology in ["Hardened", "Compatible"] {
        let fixture = Fixture::new(json!({"topology": topology})).await;
        let properties = BasicProperties::default().with_message_id("crasher".into());
        fixture
            .vhost
            .publish("events", PLACED, "{}", properties)
            .await;
        let channel = fixture.vhost.channel().await;
        for _ in 0..=20 {
            let get = async || {
                channel
                    .basic_get(WORK.into(), Default::default())
                    .await
                    .unwrap()
            };
            eventually_some("it is back", get)
                .await
                .reject(BasicRejectOptions { requeue: true })
                .await
                .unwrap();
        }
        fixture.holds(DEAD, 1).await;
        let listing = fixture
            .json("dead list billing --reason delivery-limit --since 1h")
            .await;
        assert_eq!(
            listing["counts"],
            json!([{"type": PLACED, "reason": "delivery-limit", "code": null, "count": 1}])
        );
        assert_eq!(fixture.json("dead list billing").await, listing);
    }
}

#[tokio::test]
async fn letters_that_somebody_else_holds_are_not_passed_off_as_none() {
    let fixture = Fixture::new(json!({})).await;
    fixture.fill(DEAD, numbered(1)).await;
    let channel = fixture.vhost.channel().await;
    channel
        .basic_get(DEAD.into(), Default::default())
        .await
        .unwrap()
        .unwrap();
    let dead =
        async || fixture.namespace.get("EventConsumer", "billing").await["status"]["dead"].clone();
    eventually_eq("DEAD", json!(1), dead).await;
    let said = fixture.run("dead list billing").await.failure();
    assert!(
        said.contains("the status says DEAD 1") && said.contains("another command"),
        "{said}"
    );
}

#[tokio::test]
async fn show_and_export_give_every_byte_and_nothing_that_steers_a_terminal() {
    let fixture = Fixture::new(json!({})).await;
    let text = "\x1b[2J\u{9b}\u{202e}\r\n1.10 é";
    let hostile = Letter {
        body: text.into(),
        ..Letter::new("a\x1bb").with("x-error-code", "\x07\n")
    };
    let binary = Letter {
        properties: BasicProperties::default(),
        body: vec![0xff, 0, 1],
    };
    fixture.fill(DEAD, [hostile, binary]).await;

    let shown = fixture.run(r"dead show billing a\u{1b}b").await.success();
    assert!(
        shown.ends_with("Body:\n\\u{1b}[2J\\u{9b}\\u{202e}\\r\n1.10 é\n"),
        "{shown}"
    );
    assert!(shown.contains("  x-dead-by: billing-0\n"), "{shown}");
    for line in [
        "list billing",
        "export billing",
        r"show billing a\u{1b}b",
        "purge billing --dry-run",
    ] {
        for format in ["", "-o json", "-o yaml"]
            .into_iter()
            .filter(|it| it.is_empty() || !line.starts_with("export"))
        {
            let printed = fixture
                .run(&format!("dead {line} {format}"))
                .await
                .success();
            assert!(
                !printed.contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}']),
                "{line} {format}: {printed:?}"
            );
        }
    }

    let exported: Vec<_> = fixture
        .run("dead export billing")
        .await
        .success()
        .lines()
        .map(parsed)
        .collect();
    let [first, second] = &exported[..] else {
        panic!("{exported:?}")
    };
    assert_eq!(
        (&first["body"], &first["headers"]["x-error-code"]),
        (&json!(text), &json!("\x07\n"))
    );
    assert_eq!(
        (&second["bodyBase64"], &second["reason"]),
        (&json!("/wAB"), &json!("unknown"))
    );
    let yaml = fixture
        .run(r"dead show billing a\u{1b}b -o yaml")
        .await
        .success();
    assert_eq!(serde_yaml::from_str::<Value>(&yaml).unwrap()["body"], text);
    let named = fixture
        .json(&format!(
            "dead show billing {}",
            second["id"].as_str().unwrap()
        ))
        .await;
    assert_eq!(named["bodyBase64"], "/wAB");
    fixture.holds(DEAD, 2).await;
}

#[tokio::test]
async fn a_closed_pipe_ends_the_output_quietly_and_loses_nothing() {
    let fixture = Fixture::new(json!({"topology": "Compatible"})).await;
    fixture.fill(DEAD, numbered(600)).await;
    for line in [
        "dead export billing",
        "dead list billing",
        "dead show billing 7",
        "completion bash",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = tokio::process::Command::from(fixture.command(line));
        let ended = command
            .stdout(writer)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
            .wait_with_output()
            .await
            .unwrap();
        assert_eq!(
            (ended.status.code(), String::from_utf8_lossy(&ended.stderr)),
            (Some(0), "".into()),
            "{line}"
        );
    }
    fixture.holds(DEAD, 600).await;
}

#[tokio::test]
async fn a_compatible_queue_is_not_touched_while_the_broker_takes_no_copies() {
    let broker = Broker::start().await;
    let fixture = Fixture::on(broker.vhost().await, json!({"topology": "Compatible"})).await;
    fixture.fill(DEAD, numbered(3)).await;
    broker.memory_alarm(true).await;
    let said = Process::spawn(&mut fixture.command("dead list billing"))
        .wait()
        .await
        .failure();
    assert!(said.contains("the broker takes no copies"), "{said}");
    broker.memory_alarm(false).await;
    let left = fixture.vhost.drain(DEAD).await;
    assert_eq!(
        Vec::from_iter(left.iter().map(|message| message.redelivered)),
        [false; 3]
    );

    // A purge of everything needs no copy, and may be what ends the alarm.
    fixture.fill(DEAD, numbered(3)).await;
    broker.memory_alarm(true).await;
    assert_eq!(fixture.json("dead purge billing --yes").await["total"], 3);
    broker.memory_alarm(false).await;
    fixture.holds(DEAD, 0).await;
}
