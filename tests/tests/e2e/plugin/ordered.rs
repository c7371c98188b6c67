//! An ordered consumer has one dead queue, and its blocks show beside its letters.

use garenne::{Bus, Event, Failure, Handler};
use garenne_tests::{BindingFolder, eventually, eventually_eq};
use lapin::BasicProperties;
use serde_json::{Value, json};

use super::{
    console::Console,
    fixture::{Fixture, Letter, PLACED, squeezed},
};
use crate::runtime::rig::{Seen, headers, with_headers};

const PAID: &str = "order.paid";
const BURIED: &str = "billing.@ordered.dead";

fn spec(ordering: Value) -> Value {
    json!({"events": [{"type": PLACED}, {"type": PAID, "format": "Raw"}],
           "retry": {"delays": ["1h"]}, "ordering": ordering})
}

/// Notes each run, and rejects the id `bad`.
async fn consume(fixture: &Fixture) -> (Bus, BindingFolder, Seen<String>) {
    let (bus, folder) = fixture.bus().await;
    let runs = Seen::new();
    let noted = runs.clone();
    let handler = Handler::json("*", async move |event: Event<Value>| {
        noted.push(event.id.clone());
        match &*event.id {
            "bad" => Err(Failure::reject("NO_SUCH_ACCOUNT")),
            _ => Ok(()),
        }
    });
    bus.consumer("billing")
        .unwrap()
        .with(handler)
        .start()
        .unwrap();
    (bus, folder, runs)
}

async fn pay(fixture: &Fixture, id: &str) {
    let properties: BasicProperties = with_headers([("x-key", headers::string("a"))]);
    let properties = properties.with_message_id(id.into());
    fixture
        .vhost
        .publish("events", PAID, "{}", properties)
        .await;
}

#[tokio::test]
async fn a_block_is_listed_but_never_replayed_and_a_skip_makes_it_a_letter() {
    let fixture = Fixture::new(spec(json!({}))).await;
    let (_bus, folder, runs) = consume(&fixture).await;
    pay(&fixture, "bad").await;
    pay(&fixture, "next").await;
    let line = format!("billing {PAID} blocked NO_SUCH_ACCOUNT 1");
    eventually("the namespace's listing has the block", async || {
        let listing = fixture.run("dead list --summary").await.success();
        squeezed(&listing).iter().any(|it| it.contains(&line))
    })
    .await;
    eventually_eq("the ids", vec!["bad".to_owned()], async || {
        fixture.listed("--key a").await
    })
    .await;
    assert_eq!(fixture.listed("--type order.placed").await.len(), 0);
    let shown = fixture.json("dead show billing bad").await;
    assert_eq!([&shown["reason"], &shown["body"]], ["blocked", "{}"]);

    let console = Console::start(&fixture, "").await;
    let scan = console.run("scan", json!({})).await;
    assert_eq!(
        scan["notes"][0],
        "note: blocked by bad (order.paid, NO_SUCH_ACCOUNT)"
    );
    assert_eq!(console.page("", 1).await["total"], 0);

    for action in ["replay", "purge"] {
        let said = fixture
            .run(&format!("dead {action} billing --id bad --yes"))
            .await
            .failure();
        assert!(said.contains("use `dead skip` or `dead edit`"), "{said}");
    }
    let said = fixture.run("peek billing --rotate").await.failure();
    assert!(said.contains("keeps an order"), "{said}");
    assert_eq!(runs.all(), ["bad"]);

    fixture
        .add_consumer("billing", spec(json!({"skip": ["bad"]})))
        .await;
    folder.mount(
        "billing",
        fixture
            .namespace
            .secret("garenne-consumer-billing")
            .await
            .unwrap(),
    );
    assert_eq!(runs.reaches(2).await, ["bad", "next"]);
    assert_eq!(fixture.listed("--reason skipped").await, ["bad"]);
    let replayed = fixture
        .in_vain("dead replay billing --yes", "skipped")
        .await;
    assert_eq!(replayed["skipped"], json!({"listedInSkip": 1}));
    fixture.holds(BURIED, 1).await;
}

#[tokio::test]
async fn the_shared_queue_is_read_once_and_a_replay_warns_and_finds_its_partition() {
    let fixture = Fixture::new(spec(json!({"partitions": 4, "onFailure": "DeadLetter"}))).await;
    let placed = Letter::event("placed", json!({"tenantId": "acme"}));
    let letters = [
        placed.with("x-event-type", PLACED).with("x-bucket", "38"),
        Letter::new("paid").with("x-event-type", PAID),
    ];
    fixture.fill(BURIED, letters).await;
    assert_eq!(fixture.listed("").await, ["placed", "paid"]);
    assert_eq!(fixture.listed("--tenant acme").await, ["placed"]);

    let replay = fixture
        .run("dead replay billing --type order.placed --yes")
        .await;
    assert!(
        replay.stderr.contains("after the later events of its key"),
        "{replay:?}"
    );
    replay.success();
    fixture.holds("billing.@ordered.2", 1).await;

    fixture
        .namespace
        .kubectl(&["delete", "eventconsumer", "billing"])
        .await
        .success();
    eventually("the deleted consumer's letter is listed", async || {
        fixture.run("dead list").await.stdout.contains("paid")
    })
    .await;
    assert_eq!(fixture.json("dead purge billing --yes").await["total"], 1);
}
