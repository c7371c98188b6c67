//! `plan` and `diff` need no cluster, and tell what the operator then does.

use std::{collections::BTreeSet, fs, path::Path};

use garenne_tests::{Finished, encode, run_with_input};
use serde_json::{Value, json};

use super::fixture::{Fixture, parsed, plugin};

const EXAMPLES: &str = "runtime/examples/manifests";

async fn offline(line: &str, input: &str) -> Finished {
    run_with_input(&mut plugin(Path::new("/no/kubeconfig"), line), input).await
}

fn example_files() -> Vec<String> {
    let files = fs::read_dir(garenne_tests::root().join(EXAMPLES)).unwrap();
    files
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect()
}

#[tokio::test]
async fn the_examples_give_the_same_plan_however_they_were_saved() {
    let expected = offline(&format!("plan -f {EXAMPLES}"), "").await.success();
    assert!(
        expected.contains("  queue billing.ordering.order.placed.dead\n")
            && !expected.contains('\x1b')
    );
    let joined = example_files().join("\n---\n");
    let documents =
        serde_yaml::Deserializer::from_str(&joined).map(serde::Deserialize::deserialize);
    let items: Vec<Value> = documents.map(Result::unwrap).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let version = "apiVersion: garenne.dev/v1alpha1";
    let as_yaml = serde_yaml::to_string(&list).unwrap();
    let anchored = as_yaml
        .replacen(version, "apiVersion: &v garenne.dev/v1alpha1", 1)
        .replace(version, "apiVersion: *v");
    assert!(anchored.contains("*v"));
    for (how, text) in [
        (
            "CRLF and a byte-order mark",
            format!("\u{feff}{}", joined.replace('\n', "\r\n")),
        ),
        (
            "JSON, backwards",
            items
                .iter()
                .rev()
                .map(|item| format!("{item:#}\n"))
                .collect(),
        ),
        ("a List", list.to_string()),
        ("anchors", anchored),
    ] {
        assert_eq!(
            offline("plan -f -", &text).await.success(),
            expected,
            "{how}"
        );
    }
}

#[tokio::test]
async fn plan_fails_with_file_and_line_and_on_empty_input() {
    let misspelt = "apiVersion: garenne.dev/v1alpha1\nkind: EventPublisher\nmetadata: {name: p}\n\
                    spec:\n  exchangeRef: {name: e}\n  events: [{type: a}]\n  credential: {}\n";
    let ended = offline("plan -f -", misspelt).await;
    assert_eq!((ended.code, ended.stdout.as_str()), (Some(1), ""));
    assert_eq!(
        ended.stderr,
        "<stdin>:7: spec.credential: unknown field\nerror: 1 problem in the manifests\n"
    );
    assert!(
        offline("plan -f -", "")
            .await
            .failure()
            .contains("check the path, or what feeds the pipe")
    );
}

#[tokio::test]
async fn diff_exits_as_kubectl_diff_does() {
    let diff = async |input: &str| {
        offline(&format!("diff --from {EXAMPLES} --to - -o markdown"), input).await
    };
    let same = example_files().join("\n---\n");
    assert_eq!(
        diff(&same).await.success(),
        "### Garenne\n\nNothing changes on the broker.\n"
    );
    let changed = diff(&same.replace("ordering.order.placed", "ordering.order.made")).await;
    assert_eq!(changed.code, Some(1), "{changed:?}");
    assert!(
        changed
            .stdout
            .contains("`billing.ordering.order.placed` and its retry and dead queues are retired")
    );
    assert_eq!(diff(&same.replace("events:", "evnts:")).await.code, Some(2));
    assert_eq!(
        offline("diff --from missing --to -", &same).await.code,
        Some(2)
    );
}

#[tokio::test]
async fn the_plan_is_what_the_operator_makes() {
    let events =
        json!([{"type": "a.b", "resultType": "a.done"}, {"type": "c", "delivery": "AtMostOnce"}]);
    let fixture =
        Fixture::new(json!({"events": events, "retry": {"delays": ["5s", "60s", "1m"]}})).await;
    fixture
        .add_consumer("legacy", json!({"topology": "Compatible"}))
        .await;
    fixture
        .add_consumer("small", json!({"queueType": "Classic"}))
        .await;
    let applied = fixture
        .namespace
        .kubectl(&["get", "garenne", "-o", "yaml"])
        .await
        .success();
    let plan = parsed(&offline("plan -f - -o json", &applied).await.success());
    let objects = plan["resources"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["objects"].as_array().unwrap());

    let management = fixture.vhost.management();
    let vhost = encode(fixture.vhost.name());
    for (kind, path, ours, theirs) in [
        (
            "queue",
            format!("queues/{vhost}"),
            &["name", "arguments"][..],
            &["name", "arguments"][..],
        ),
        (
            "exchange",
            format!("exchanges/{vhost}"),
            &["name", "type", "arguments"],
            &["name", "type", "arguments"],
        ),
        (
            "binding",
            format!("bindings/{vhost}"),
            &["exchange", "key", "queue"],
            &["source", "routing_key", "destination"],
        ),
        (
            "user",
            format!("vhosts/{vhost}/permissions"),
            &["name", "rights/configure", "rights/write", "rights/read"],
            &["user", "configure", "write", "read"],
        ),
        (
            "user",
            format!("vhosts/{vhost}/topic-permissions"),
            &[
                "name",
                "rights/topic/exchange",
                "rights/topic/write",
                "rights/topic/read",
            ],
            &["user", "exchange", "write", "read"],
        ),
    ] {
        let fields = |of: &Value, names: &[&str]| {
            let field = |name| {
                of.pointer(&format!("/{name}"))
                    .cloned()
                    .unwrap_or(json!({}))
            };
            names
                .iter()
                .map(|name| field(name).to_string())
                .collect::<Vec<_>>()
        };
        let mut planned: BTreeSet<_> = objects
            .clone()
            .filter(|it| it["kind"] == kind)
            .map(|it| fields(it, ours))
            .collect();
        if path.ends_with("topic-permissions") {
            let keeping = objects
                .clone()
                .filter(|it| it["rights"]["keepExchange"].is_string());
            let on_keep = [ours[0], "rights/keepExchange", ours[2], ours[3]];
            planned.extend(keeping.map(|it| fields(it, &on_keep)));
        }
        let mut made: BTreeSet<_> = management
            .list(&path)
            .await
            .iter()
            .map(|it| fields(it, theirs))
            .collect();
        // No manifest says which cluster it will be applied to.
        made.retain(|fields| {
            !["\"\"", "\"amq.", "\"guest", "\"garenne.@cluster."]
                .iter()
                .any(|builtin| fields[0].starts_with(builtin))
        });
        assert!(!made.is_empty());
        assert_eq!(planned, made, "{path}");
    }
}
