//! The plugin works from manifests and `AMQP_URL`, with no Kubernetes.

use std::{fs, process::Command};

use garenne::{Bus, Event, Failure, Handler};
use garenne_tests::{Finished, Vhost, binary, eventually_eq, free_port, run, run_with_input};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    console::Console,
    fixture::{DEAD, PLACED, WORK, parsed, squeezed, words},
};
use crate::runtime::rig::Seen;

const MANIFESTS: &str = "
apiVersion: garenne.dev/v1alpha1
kind: EventConsumer
metadata: {name: billing, namespace: finance}
spec:
  exchangeRef: {name: events, namespace: platform}
  events: [{type: order.placed}]
---
apiVersion: garenne.dev/v1alpha1
kind: EventPublisher
metadata: {name: shop}
spec:
  exchangeRef: {name: events, namespace: platform}
  events: [{type: order.placed}, {type: order.unheard}]
";

struct Laptop {
    vhost: Vhost,
    folder: TempDir,
}

impl Laptop {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let as_windows_saves_it = format!("\u{feff}{}", MANIFESTS.replace('\n', "\r\n"));
        fs::write(folder.path().join("events.yaml"), as_windows_saves_it).unwrap();
        Self {
            vhost: Vhost::new().await,
            folder,
        }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = binary("kubectl-garenne");
        command.env_clear().args(words(line));
        command.env("GARENNE_MANIFESTS", self.folder.path());
        command.env("AMQP_URL", self.vhost.url());
        command
    }

    async fn run(&self, line: &str) -> Finished {
        run(&mut self.command(line)).await
    }

    async fn publish(&self, event_type: &str, id: &str, payload: &str) -> Finished {
        let line = format!("publish shop {event_type} --id {id} -f -");
        run_with_input(&mut self.command(&line), payload).await
    }
}

#[tokio::test]
async fn an_event_is_published_dies_and_is_settled_with_no_cluster() {
    let laptop = Laptop::new().await;
    let shown = laptop.run("status").await.success();
    assert!(
        shown.contains("billing is not Ready: NotDeclared"),
        "{shown}"
    );
    for id in ["a", "b"] {
        laptop.publish(PLACED, id, r#""Frnace""#).await.success();
    }
    assert_eq!(laptop.vhost.ready(WORK).await, Some(2));
    let shown = laptop.run("status billing").await.success();
    assert!(shown.contains("billing has no pod"), "{shown}");
    assert_eq!(squeezed(&shown)[1], "billing True order.placed 0 2 0 0");

    let builder = Bus::builder().manifests(laptop.folder.path());
    let bus = builder.url(laptop.vhost.url()).build().await.unwrap();
    let handled = Seen::new();
    let noted = handled.clone();
    let handler = Handler::json(PLACED, async move |event: Event<Value>| {
        if event.payload != "France" {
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
    eventually_eq("both are dead", Some(2), async || {
        laptop.vhost.ready(DEAD).await
    })
    .await;
    let shown = laptop.run("status").await.success();
    assert_eq!(squeezed(&shown)[1], "billing True order.placed 1 0 0 2");
    let listing = parsed(&laptop.run("dead list -o json").await.success());
    assert_eq!(listing["messages"][1]["id"], "b");

    let mut edit = laptop.command("dead edit billing a --yes");
    edit.env("PATH", "/usr/bin:/bin")
        .env("EDITOR", "sed -i s/Frnace/France/");
    let edited = run(&mut edit).await;
    assert_eq!(edited.stderr, "");
    edited.success();
    assert_eq!(handled.reaches(1).await, ["a"]);

    let console = Console::spawn("default", &mut laptop.command("ui")).await;
    let overview = console.call("overview", json!({})).await;
    assert_eq!(overview["resources"][0]["freshness"], "current");
    console.run("scan", json!({})).await;
    let purge = console.run("settle", console.on_all("purge").await).await;
    assert_eq!(
        [&purge["settled"], &purge["notes"]],
        [&json!(1), &json!([])]
    );

    let kept = laptop.publish("order.unheard", "c", "{}").await;
    assert!(kept.stderr.contains("the event is kept"), "{kept:?}");
    let shown = laptop.run("status").await.success();
    assert!(
        shown.contains("keeps 1 event that no queue took"),
        "{shown}"
    );
    let shown = laptop.run("dead show eventexchange/events c -o json").await;
    assert_eq!(parsed(&shown.success())["reason"], "unrouted");
}

#[tokio::test]
async fn what_is_missing_or_ambiguous_is_named() {
    let laptop = Laptop::new().await;
    let broken = laptop.folder.path().join(".broken.yaml");
    fs::write(&broken, MANIFESTS.replace("order.placed", "Order Placed")).unwrap();
    let url = laptop.vhost.url();
    let nowhere = format!("amqp://guest:hidden@127.0.0.1:{}", free_port());
    for (line, url, expected) in [
        ("status", "", "manifests need a broker: set AMQP_URL"),
        ("status", "rabbit", "cannot use AMQP_URL"),
        ("status", &nowhere, "check AMQP_URL"),
        (
            "status --context production",
            &url,
            "both a cluster and manifests",
        ),
        (
            &format!("status --manifests {}", broken.display()),
            &url,
            ".broken.yaml:7",
        ),
        (
            "dead list audit",
            &url,
            "manifests has no EventConsumer audit; it has: billing",
        ),
        ("orphans delete audit --yes", &url, "this needs Kubernetes"),
    ] {
        let said = run(laptop.command(line).env("AMQP_URL", url))
            .await
            .failure();
        assert!(
            said.contains(expected) && !said.contains("hidden"),
            "{line}: {said}"
        );
    }
}
