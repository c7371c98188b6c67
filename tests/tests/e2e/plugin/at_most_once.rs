//! No way back into a work queue runs `AtMostOnce` work again without the user's choice.

use std::collections::BTreeSet;

use garenne_crds::binding::Binding;
use garenne_tests::{Finished, Process, run, run_with_input};
use lapin::message::Delivery;
use serde_json::{Value, json};

use super::{
    console::Console,
    fixture::{DEAD, Fixture, Letter, PLACED, WORK, header, is_resend},
};

async fn at_most_once(mut more: Value) -> Fixture {
    more["events"] = json!([{"type": PLACED, "delivery": "AtMostOnce"}]);
    Fixture::new(more).await
}

fn payout(id: &str) -> Letter {
    Letter::event(id, json!({"payload": {"country": "Frnace"}}))
        .with("x-dead-reason", "redelivered")
        .with("x-resend", "true")
}

async fn edit(fixture: &Fixture, words: &str) -> Finished {
    let mut command = fixture.command(&format!("dead edit billing {words} --yes"));
    run(command.env("KUBE_EDITOR", "sed -i s/Frnace/France/")).await
}

/// The one event that waits, which a pod would run.
async fn take_runnable(fixture: &Fixture) -> Delivery {
    let mut sent = fixture.vhost.drain(WORK).await;
    assert_eq!(sent.len(), 1);
    assert!(!is_resend(&sent[0]));
    sent.remove(0)
}

/// Leaves a letter as a command does that is killed with it in hand.
async fn take_and_die(fixture: &Fixture) {
    let channel = fixture.vhost.channel().await;
    let taken = channel.basic_get(DEAD.into(), Default::default()).await;
    assert!(taken.unwrap().is_some());
    channel.close(200, "killed".into()).await.unwrap();
}

#[tokio::test]
async fn an_import_sends_a_changed_letter_only_if_it_is_named() {
    let fixture = at_most_once(json!({})).await;
    let poison = payout("poison").with("x-dead-reason", "poison");
    fixture.fill(DEAD, [payout("a"), payout("b"), poison]).await;
    let export = fixture.run("dead export billing").await.success();
    let import = async |flags: &str| {
        let mut command = fixture.command(&format!("dead import billing -f - {flags}"));
        run_with_input(&mut command, export.replace("Frnace", "France")).await
    };
    for flags in ["--dry-run", "--yes", "--yes --rate 100/s"] {
        let ended = import(flags).await;
        assert!(
            ended.stdout.contains("Skipped 3 of an AtMostOnce type"),
            "{ended:?}"
        );
        assert_eq!(
            ended.code,
            Some(i32::from(flags != "--dry-run")),
            "{ended:?}"
        );
    }
    fixture.holds(WORK, 0).await;

    import("--yes --id b").await.success();
    let sent = take_runnable(&fixture).await;
    assert_eq!(header(&sent, "x-edited-by").unwrap(), "admin");
    assert_eq!(fixture.listed("").await, ["a", "poison"]);
    let said = import("--yes --id c").await.failure();
    assert!(said.contains("no line has the id c"), "{said}");
}

#[tokio::test]
async fn an_edit_runs_work_again_only_when_told_to() {
    let fixture = at_most_once(json!({})).await;
    fixture.fill(DEAD, [payout("a")]).await;
    let said = edit(&fixture, "a").await.failure();
    assert!(said.contains("pass --run-again"), "{said}");
    fixture.holds(WORK, 0).await;

    edit(&fixture, "a --run-again").await.success();
    take_runnable(&fixture).await;
}

#[tokio::test]
async fn the_console_takes_only_the_risks_that_it_has_shown() {
    let fixture = at_most_once(json!({})).await;
    fixture.fill(DEAD, [payout("a")]).await;
    let console = Console::start(&fixture, "").await;
    let body = String::from_utf8(payout("a").body).unwrap();
    let scan = async || {
        console.run("scan", json!({})).await;
        let key = console.page("", 1).await["rows"][0]["key"].take();
        console.call("letter", json!({"key": key})).await
    };
    let edit = async |shown: &Value, takes_risk: bool| {
        let request = json!({"key": shown["key"], "riskTaken": takes_risk.then_some(&shown["risk"]),
                             "body": body.replace("Frnace", "France")});
        console.run("edit", request).await["settled"].take()
    };
    let shown = scan().await;
    assert_eq!(edit(&shown, false).await, 0);
    take_and_die(&fixture).await;
    assert_eq!(edit(&shown, true).await, 0);
    let in_doubt = scan().await;
    assert_eq!(edit(&shown, true).await, 0, "another tab has scanned");
    fixture.holds(WORK, 0).await;

    assert_eq!(edit(&in_doubt, true).await, 1);
    take_runnable(&fixture).await;
}

#[tokio::test]
async fn looks_leave_a_letter_to_be_replayed_by_its_id_and_a_killed_replay_does_not() {
    for spec in [json!({}), json!({"topology": "Compatible"})] {
        let fixture = at_most_once(spec.clone()).await;
        fixture.fill(DEAD, ["a", "b", "c"].map(payout)).await;
        assert_eq!(fixture.listed("").await, ["a", "b", "c"], "{spec}");
        fixture.run("dead show billing a").await.success();
        let replay = "dead replay billing --yes --id";
        fixture.run(&format!("{replay} a")).await.success();
        take_runnable(&fixture).await;

        take_and_die(&fixture).await;
        assert_eq!(fixture.listed("").await, ["b", "c"], "{spec}");
        let said = fixture.run(&format!("{replay} b")).await.failure();
        assert!(said.contains("--resend"), "{spec}: {said}");
        let said = edit(&fixture, "b --run-again").await.failure();
        assert!(said.contains("--resend"), "{spec}: {said}");
        fixture.holds(WORK, 0).await;

        fixture.run(&format!("{replay} b --resend")).await.success();
        take_runnable(&fixture).await;
        fixture.run(&format!("{replay} c")).await.success();
        take_runnable(&fixture).await;
        fixture.holds(DEAD, 0).await;
    }
}

#[tokio::test]
async fn a_replay_that_is_killed_and_run_again_sends_nothing_twice() {
    const LETTERS: usize = 1_200;
    let fixture = at_most_once(json!({})).await;
    let ids = Vec::from_iter((0..LETTERS).map(|id| id.to_string()));
    fixture.fill(DEAD, ids.iter().map(|id| payout(id))).await;
    let line = format!("dead replay billing --yes --id {}", ids.join(" --id "));
    for _ in 0..3 {
        let before = fixture.vhost.ready(WORK).await;
        let replay = Process::spawn(&mut fixture.command(&line));
        while replay.is_running() && fixture.vhost.ready(WORK).await == before {}
        replay.kill().await;
    }

    fixture.run(&line).await;
    let sent = fixture.drain(WORK).await;
    let mut seen = BTreeSet::from_iter(sent.iter().cloned());
    assert_eq!(sent.len(), seen.len(), "some were sent twice");
    seen.extend(fixture.listed("").await);
    assert_eq!(seen.len(), LETTERS);
}

#[tokio::test]
async fn a_copy_that_arrived_unconfirmed_is_not_sent_again_by_the_same_command() {
    let fixture = at_most_once(json!({})).await;
    let secret = fixture.namespace.secret("garenne-consumer-billing").await;
    let binding = Binding::from_yaml(&secret.unwrap()["garenne.yaml"]).unwrap();
    let consumer = binding.consumer.unwrap();
    let route = &consumer.events[0].routes.work;
    fixture.operator.kill().await;
    let full = fixture
        .bind_full_queue(&consumer.copy_exchange, route)
        .await;
    fixture.fill(DEAD, [payout("a")]).await;

    let line = "dead replay billing --id a --yes";
    let said = fixture.run(line).await.failure();
    assert!(said.contains("a queue refused it"), "{said}");
    fixture.vhost.management().delete(&full).await;
    let ended = fixture.run(line).await;
    assert_eq!(fixture.drain(WORK).await, ["a"]);
    assert!(ended.failure().contains("--resend"));
}

#[tokio::test]
async fn the_twin_of_a_replayed_letter_is_not_sent_by_the_same_command_again() {
    let fixture = at_most_once(json!({})).await;
    fixture.fill(DEAD, ["a", "a"].map(payout)).await;
    let line = "dead replay billing --id a --yes";
    fixture.run(line).await.success();
    let said = fixture.run(line).await.failure();
    assert!(said.contains("--resend"), "{said}");
    take_runnable(&fixture).await;
}

#[tokio::test]
async fn an_event_with_a_result_goes_as_a_resend_after_a_killed_replay() {
    let fixture = Fixture::new(json!({"resultType": "invoice.sent"})).await;
    fixture.fill(DEAD, ["a", "b"].map(Letter::new)).await;
    take_and_die(&fixture).await;
    fixture.holds(DEAD, 2).await;
    assert_eq!(fixture.listed("").await, ["a", "b"]);
    fixture.run("dead replay billing --yes").await.success();
    let sent = fixture.vhost.drain(WORK).await;
    assert_eq!(Vec::from_iter(sent.iter().map(is_resend)), [true, false]);
}
