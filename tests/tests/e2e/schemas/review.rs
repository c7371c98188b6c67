//! `plan` and `diff` on manifests with schemas.

use std::fs;

use garenne_tests::{node, root};

use super::*;
use crate::{plugin::fixture::parsed, runtime::rig::manifest};

#[tokio::test]
async fn a_renamed_field_fails_the_pull_request_and_an_added_one_passes() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let write = |file: &str, kind, name, spec| {
        fs::write(folder.join(file), manifest(kind, name, spec)).unwrap();
    };
    let mut added = with_field("cents");
    added["properties"]["note"] = json!({"type": "string"});
    for (file, schema) in [
        ("old", with_field("cents")),
        ("added", added),
        ("renamed", with_field("amount")),
    ] {
        write(
            file,
            "EventPublisher",
            "shop",
            spec_of("order.placed", schema),
        );
    }
    write(
        "billing",
        "EventConsumer",
        "billing",
        spec_of("order.*", with_field("cents")),
    );
    let mut elsewhere = spec_of("order.placed", with_field("euros"));
    elsewhere["exchangeRef"]["name"] = "other".into();
    write("other", "EventConsumer", "other", elsewhere);

    let plan = offline(folder, "plan -f added -f billing -f other")
        .await
        .success();
    assert!(
        plan.contains("schema order.* version 1, which it reads"),
        "{plan}"
    );
    let diff = offline(
        folder,
        "diff --from old --from billing --to added --to billing",
    )
    .await;
    assert!(
        diff.stdout.contains("0 to add, 1 to change"),
        "{}",
        diff.stdout
    );
    assert!(!diff.stdout.contains("error"), "{}", diff.stdout);

    let breach = "renamed:9: spec.events[0].schemas[0]: version 1 of order.placed from \
        EventPublisher shop (renamed:9) does not fit EventConsumer billing (billing:9): the field \
        /cents is missing (required). The writer may send {\"amount\":1}\n";
    let plan = offline(folder, "plan -f renamed -f billing").await;
    assert_eq!(plan.code, Some(1));
    assert_eq!(
        plan.stderr,
        format!("{breach}error: 1 problem in the manifests\n")
    );
    for (from, format) in [("old", "text"), ("old", "markdown"), ("renamed", "text")] {
        let line =
            format!("diff --from {from} --from billing --to renamed --to billing -o {format}");
        let diff = offline(folder, &line).await;
        assert_eq!(diff.code, Some(1));
        assert!(diff.stdout.contains(breach), "{}", diff.stdout);
    }

    let spec = json!({"exchangeRef": {"name": "events"}, "events": [{"type": "cart.closed"}],
        "resultType": "order.paid", "resultSchemas": [{"type": "order.paid", "schema": with_field("amount")}]});
    write("results", "EventConsumer", "checkout", spec);
    let said = offline(folder, "plan -f results -f billing")
        .await
        .failure();
    assert!(
        said.contains("order.paid from EventConsumer checkout"),
        "{said}"
    );
}

#[tokio::test]
async fn the_catalogue_passes_the_parser_of_asyncapi() {
    let folder = tempfile::tempdir().unwrap();
    let mut spec = spec_of(
        "ordering.*",
        json!({"$defs": {"A": {}}, "$ref": "#/$defs/A"}),
    );
    spec["events"][0]["format"] = "Raw".into();
    spec["ordering"] = json!({"partitions": 2});
    spec["resultType"] = "audit.done".into();
    let more = folder.path().join("more.yaml");
    fs::write(&more, manifest("EventConsumer", "audit", spec)).unwrap();
    let line = format!(
        "plan -o asyncapi -f tests/schemas/events.yaml -f {}",
        more.display()
    );
    let document = offline(root(), &line).await.success();

    let parse = async |document: &str| {
        let script = root().join("tests/schemas/asyncapi.ts");
        run_with_input(node().arg(script), document).await
    };
    let operations = parsed(&parse(&document).await.success());
    let operations = operations.as_array().unwrap();
    assert_eq!(
        Vec::from_iter(operations.iter().map(|it| it["title"].as_str().unwrap())),
        [
            "EventConsumer audit receives ordering.*",
            "EventConsumer audit sends audit.done",
            "EventConsumer notifications receives ordering.order.placed",
            "EventConsumer shipping receives ordering.order.placed",
            "EventPublisher ordering sends ordering.order.placed",
        ]
    );
    assert_eq!(
        operations[3]["channel"]["queue"]["name"],
        "shipping.ordering.order.placed"
    );
    assert_eq!(operations[4]["channel"]["exchange"]["name"], "events");
    for operation in &operations[2..] {
        let body = &operation["bodies"][0];
        let body = body.get("schema").unwrap_or(body);
        let line = &body["properties"]["payload"]["properties"]["lines"]["items"];
        assert_eq!(line["properties"]["sku"]["type"], "string", "{operation}");
    }
    parse(&document.replace("is: queue", "is: heap"))
        .await
        .failure();
}
