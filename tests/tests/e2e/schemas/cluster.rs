//! Schemas that meet only in the cluster.

use garenne_tests::{Namespace, eventually, eventually_eq};

use super::*;
use crate::{
    plugin::fixture::{Fixture, PLACED, WORK},
    runtime::rig::manifest,
};

async fn warnings(namespace: &Namespace, kind: &str, name: &str) -> Vec<String> {
    let resource = namespace.get(kind, name).await;
    let all = resource["status"]["warnings"]
        .as_array()
        .into_iter()
        .flatten();
    let own = all.filter(|it| it["reason"] == "SchemaMismatch");
    own.map(|it| it["message"].as_str().unwrap().into())
        .collect()
}

#[tokio::test]
async fn a_live_pair_that_does_not_fit_warns_on_both_and_stops_nothing() {
    let fixture = Fixture::new(json!({"events": events(PLACED, with_field("cents"))})).await;
    let namespace = &fixture.namespace;
    let home = namespace.name();
    let apply = async |field| {
        namespace
            .apply_spec("EventPublisher", "shop", spec_of(PLACED, with_field(field)))
            .await;
        namespace.ready("EventPublisher", "shop").await;
    };
    let both_warn = async |expected: Vec<String>| {
        for (kind, name) in [("EventPublisher", "shop"), ("EventConsumer", "billing")] {
            eventually_eq(kind, expected.clone(), async || {
                warnings(namespace, kind, name).await
            })
            .await;
            namespace.ready(kind, name).await;
        }
    };
    apply("amount").await;
    both_warn(vec![format!(
        "version 1 of {PLACED} from EventPublisher {home}/shop does not fit EventConsumer \
         {home}/billing: the field /cents is missing (required). The writer may send {{\"amount\":1}}"
    )])
    .await;

    let publish = async |payload| {
        run_with_input(
            &mut fixture.command("publish shop order.placed -f -"),
            payload,
        )
        .await
    };
    publish(r#"{"amount": 1}"#).await.success();
    let said = publish(r#"{"amount": "4111"}"#).await.failure();
    assert!(
        said.contains("the field /amount is refused") && !said.contains("4111"),
        "{said}"
    );
    fixture.holds(WORK, 1).await;

    apply("cents").await;
    both_warn(Vec::new()).await;
}

#[tokio::test]
async fn plan_and_diff_take_the_other_side_from_the_cluster() {
    let namespace = Namespace::new().await;
    let home = namespace.name();
    let reader = spec_of(PLACED, with_field("cents"));
    namespace
        .apply_spec("EventConsumer", "billing", reader.clone())
        .await;
    namespace
        .apply_spec("EventPublisher", "shop", reader.clone())
        .await;
    let review = async |words: &str, kind, name, field| {
        let line = format!("{words} - --against-cluster -n {home}");
        let mut command = plugin(namespace.cluster().kubeconfig(), &line);
        run_with_input(
            &mut command,
            manifest(kind, name, spec_of(PLACED, with_field(field))),
        )
        .await
    };
    review("plan -f", "EventPublisher", "shop", "cents")
        .await
        .success();
    let said = review("plan -f", "EventPublisher", "shop", "amount")
        .await
        .failure();
    let other_side = format!("does not fit EventConsumer {home}/billing (in the cluster)");
    assert!(said.contains(&other_side), "{said}");
    let said = review("plan -f", "EventConsumer", "billing", "euros")
        .await
        .failure();
    assert!(
        said.contains(&format!("{home}/shop (in the cluster)")),
        "{said}"
    );

    let diff = review(
        "diff --from /dev/null --to",
        "EventPublisher",
        "shop",
        "amount",
    )
    .await;
    assert!(
        diff.code == Some(1) && diff.stdout.contains(&other_side),
        "{}",
        diff.stdout
    );
    // This change deletes the reader.
    let before = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&before, manifest("EventConsumer", "billing", reader)).unwrap();
    let words = format!("diff --from {} --to", before.path().display());
    let diff = review(&words, "EventPublisher", "shop", "amount").await;
    assert!(
        diff.code == Some(1) && !diff.stdout.contains("does not fit"),
        "{}",
        diff.stdout
    );
}

#[tokio::test]
async fn a_schema_that_cannot_be_used_stalls_its_resource_alone_and_keeps_its_binding() {
    let fixture = Fixture::new(json!({})).await;
    let namespace = &fixture.namespace;
    let spec = spec_of(PLACED, json!({"properties": {"a": {"const": null}}}));
    namespace
        .apply(&manifest("EventPublisher", "shop", spec))
        .await;
    namespace.ready("EventPublisher", "shop").await;
    let binding =
        async || namespace.secret("garenne-publisher-shop").await.unwrap()["garenne.yaml"].clone();
    let before = binding().await;
    assert!(before.contains(r#"{"const":null}"#), "{before}");

    // The second is deeper than a JSON parser goes, so only kubectl reads it here.
    let deep = (0..200).fold(json!({}), |inner, _| json!({"items": inner}));
    for (schema, expected) in [
        (
            json!({"$ref": "https://example.com/order.json"}),
            "has the remote $ref",
        ),
        (deep, "nests more than 64 levels deep"),
    ] {
        for (kind, name) in [("EventPublisher", "shop"), ("EventConsumer", "billing")] {
            let resource = json!({"apiVersion": garenne_crds::API_VERSION, "kind": kind,
                "metadata": {"name": name}, "spec": spec_of(PLACED, schema.clone())});
            namespace.apply(&resource.to_string()).await;
            let stalled = r#"jsonpath={.status.conditions[?(@.type=="Stalled")].message}"#;
            let says_why = async || {
                let said = namespace.kubectl(&["get", kind, name, "-o", stalled]).await;
                said.success().contains(expected)
            };
            eventually(expected, says_why).await;
        }
        assert_eq!(binding().await, before);
    }
    fixture.add_consumer("mail", json!({})).await;
    assert!(fixture.run("status").await.stdout.contains("mail"));
    for (kind, name) in [("EventPublisher", "shop"), ("EventConsumer", "billing")] {
        namespace.kubectl(&["delete", kind, name]).await.success();
    }
}
