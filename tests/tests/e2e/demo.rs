//! What a newcomer runs first: the demo, the playground and the example Deployments.

use std::{fs, path::Path, process::Command};

use garenne_tests::{Namespace, Operator, Process, Vhost, binary, eventually, eventually_eq, run};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::tutorial::follow;

/// The command lines of the processes that inherited this `TMPDIR`.
fn processes_under(folder: &Path) -> Vec<String> {
    let read =
        |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let processes = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.path());
    let ours = processes
        .filter(|process| read(&process.join("environ")).contains(folder.to_str().unwrap()));
    ours.map(|process| read(&process.join("cmdline"))).collect()
}

async fn leaves_nothing_in(folder: &Path) {
    eventually_eq("no process is left", Vec::<String>::new(), async || {
        processes_under(folder)
    })
    .await;
    assert_eq!(
        fs::read_dir(folder)
            .unwrap()
            .flatten()
            .map(|it| it.path())
            .collect::<Vec<_>>(),
        [] as [&Path; 0]
    );
}

#[tokio::test]
async fn the_demo_replays_its_dead_letter_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let demo = Process::spawn(
        binary("garenne-stack")
            .arg("demo")
            .env("TMPDIR", folder.path())
            .env("HOME", folder.path()),
    );
    demo.wait_for_line("secret/rabbitmq created").await;
    demo.wait_for_line("ordering 3").await;
    demo.wait_for_line("CARD_DECLINED").await;
    demo.wait_for_line("kubectl delete eventconsumer billing")
        .await;
    demo.wait_for_line("BAD_RELEASE=1").await;
    let story = demo.wait().await.success();
    for told in ["billing: no failure on record", "Sent 2 events to billing."] {
        assert!(story.contains(told), "{story}");
    }
    assert!(
        story.contains("deleted consumer billing bound until"),
        "{story}"
    );
    assert!(story.contains("and billing missed 0."), "{story}");
    let retrying =
        |row: &str| row.starts_with("billing ") && row.split_whitespace().nth(5) == Some("1");
    assert!(story.lines().any(retrying), "{story}");
    let ids = |start| {
        let mut ids: Vec<_> = story
            .lines()
            .filter_map(|line| line.strip_prefix(start))
            .collect();
        ids.sort_unstable();
        ids
    };
    assert_eq!(ids("published ").len(), 6, "{story}");
    assert_eq!(ids("published "), ids("[billing] handled "), "{story}");
    assert_eq!(
        ids("[shipping] shipped "),
        ["order-1", "order-2", "order-3"],
        "{story}"
    );
    leaves_nothing_in(folder.path()).await;
}

#[tokio::test]
async fn the_playground_serves_another_terminal_and_both_tutorials_until_ctrl_c() {
    let folder = tempfile::tempdir().unwrap();
    let playground = Process::spawn(
        binary("garenne-stack")
            .arg("playground")
            .env("TMPDIR", folder.path()),
    );
    playground.wait_for_line("secret/rabbitmq created").await;
    playground.wait_for_line("A shop has an incident").await;
    let source = playground.wait_for_line("/env'").await;
    let script = format!("{source}; ordering 2; kubectl garenne status billing");
    let seen = run(Command::new("sh").args(["-ec", &script]))
        .await
        .success();
    assert!(
        seen.contains("published ") && seen.contains("ordering.order.placed"),
        "{seen}"
    );
    let script = format!("{source}; kubectl garenne dead list fulfilment -n shop --summary");
    let groups = run(Command::new("sh").args(["-ec", &script])).await;
    let groups = groups.success();
    for code in ["WAREHOUSE_TIMEOUT", "UNKNOWN_COUNTRY", "POISON_MESSAGE"] {
        assert!(groups.contains(code), "{groups}");
    }
    playground.wait_for_line("kubectl garenne ui").await;
    assert!(
        processes_under(folder.path())
            .iter()
            .any(|line| line.contains("kube-apiserver"))
    );

    let (rust, python) = tokio::join!(
        follow("tutorial-rust.md", &source, "shipping"),
        follow("tutorial-python.md", &source, "notifier"),
    );
    assert_eq!(rust.matches("shipped to ").count(), 2, "{rust}");
    assert_eq!(python.matches("sent to ").count(), 2, "{python}");

    playground.signal(Signal::SIGINT);
    assert_eq!(playground.wait().await.code, Some(130));
    leaves_nothing_in(folder.path()).await;
}

#[tokio::test]
async fn the_example_deployments_are_restricted_and_mount_what_the_manifests_give() {
    let namespace = Namespace::new().await;
    let vhost = Vhost::new().await;
    let label = [
        "label",
        "namespace",
        namespace.name(),
        "pod-security.kubernetes.io/warn=restricted",
    ];
    namespace.kubectl(&label).await.success();
    let _operator = Operator::start(&[&namespace]).await;
    namespace
        .apply_exchange("integration-events", &vhost, json!({}))
        .await;
    for name in ["billing", "ordering", "payouts"] {
        namespace
            .kubectl(&[
                "apply",
                &format!("--filename=runtime/examples/manifests/{name}.yaml"),
            ])
            .await
            .success();
    }
    let applied = namespace
        .kubectl(&[
            "apply",
            "-k",
            "deploy/examples",
            "--warnings-as-errors",
            "-o",
            "json",
        ])
        .await;
    let applied: Value = serde_json::from_str(&applied.success()).unwrap();
    let deployments = applied["items"].as_array().unwrap();
    assert_eq!(deployments.len(), 3);
    for pod in deployments
        .iter()
        .map(|deployment| &deployment["spec"]["template"]["spec"])
    {
        assert_eq!(
            pod["containers"][0]["image"],
            concat!("localhost/garenne-examples:", env!("CARGO_PKG_VERSION"))
        );
        let secret = pod["volumes"][0]["secret"]["secretName"].as_str().unwrap();
        eventually(&format!("{secret} is written"), async || {
            namespace.secret(secret).await.is_some()
        })
        .await;
    }
}
