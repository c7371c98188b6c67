//! The schemas that are refused.

use garenne_crds::manifests::Manifests;
use serde_json::{Map, json};

use super::*;

fn problems(spec: Value) -> Vec<String> {
    let mut resource = json!({"apiVersion": "garenne.dev/v1alpha1", "kind": "EventConsumer",
                              "metadata": {"name": "c"}, "spec": spec});
    resource["spec"]["exchangeRef"] = json!({"name": "e"});
    let mut manifests = Manifests::default();
    manifests.add_text("c.json", &resource.to_string());
    manifests
        .problems
        .into_iter()
        .map(|it| it.message)
        .collect()
}

fn reading(schemas: impl IntoIterator<Item = Value>) -> Value {
    let numbered = (1..)
        .zip(schemas)
        .map(|(it, schema)| json!({"version": it, "schema": schema}));
    json!({"events": [{"type": "a", "schemas": Vec::from_iter(numbered)}]})
}

/// Definitions of which each refers `width` times to the next.
fn chain(length: usize, width: usize) -> Value {
    let to = |index: usize| json!({"$ref": format!("#/$defs/{index}")});
    let link = |index: usize| {
        (
            index.to_string(),
            json!({"allOf": vec![to(index + 1); width]}),
        )
    };
    let mut definitions = Map::from_iter((0..length).map(link));
    definitions.insert(length.to_string(), json!({"type": "string"}));
    json!({"$ref": "#/$defs/0", "$defs": definitions})
}

#[test]
fn a_schema_that_cannot_be_used_is_refused_with_the_reason() {
    let nested = (0..64).fold(json!({}), |inner, _| json!({"items": inner}));
    let costly = (100..1000).map(|it| json!({"pattern": format!(r"^\p{{L}}{{{it}}}x")}));
    let long = |bytes| json!({"description": "x".repeat(bytes)});
    for (schema, expected) in [
        (
            json!({"$ref": "https://example.com/a.json"}),
            "has the remote $ref",
        ),
        (
            json!({"items": {"$ref": "order.json#/a"}}),
            "has the remote $ref",
        ),
        (
            json!({"$ref": "#/$defs/Missing"}),
            "no JSON pointer to a subschema",
        ),
        (
            json!({"$schema": "https://example.com/mine"}),
            "has a $schema other than",
        ),
        (
            json!({"items": {"$id": "https://example.com/"}}),
            "uses $id",
        ),
        (json!({"type": "text"}), "is invalid at #/type"),
        (json!({"required": true}), "is invalid at #/required"),
        (json!({"pattern": "("}), "is invalid"),
        (
            json!({"anyOf": Vec::from_iter(costly)}),
            "compiles to over 37282 bytes",
        ),
        (long(64 << 10), "and the limit is 65536"),
        (nested, "nests more than 64 levels deep"),
        (chain(40, 1), "nests more than 64 levels deep"),
        (chain(20, 2), "over 20000 subschemas"),
    ] {
        let said = problems(reading([schema])).join("\n");
        assert!(
            said.starts_with("spec.events[0].schemas[0].schema: "),
            "{said}"
        );
        assert!(said.contains(expected), "{said}");
    }
    let said = problems(reading(vec![long(60_000); 5]));
    assert!(said[0].ends_with("and the limit is 262144"), "{said:?}");
    let stray = json!({"events": [{"type": "a"}], "resultSchemas": [{"type": "b", "schema": {}}]});
    assert_eq!(
        problems(stray),
        ["spec.resultSchemas[0].type: no entry has the resultType b"]
    );
}

#[test]
fn what_tools_emit_is_taken() {
    let draft_7 = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$id": "https://example.com/order",
        "properties": {"a": {"$ref": "#/definitions/Page%3CA%3E", "default": null}},
        "definitions": {"Page<A>": {"type": "string", "format": "mine"}},
    });
    assert_eq!(
        problems(reading([draft_7, chain(20, 1), json!({})])),
        [""; 0]
    );
    assert_eq!(problems(reading([])), [""; 0]);
}

#[test]
fn a_null_in_a_schema_is_a_value() {
    let mut manifests = Manifests::default();
    manifests.add_text(
        "p.yaml",
        "{apiVersion: garenne.dev/v1alpha1, kind: EventPublisher, metadata: {name: p}, spec:
          {exchangeRef: {name: e}, events: [{type: a, schemas: [{version: 1, schema: {const: null}}]}]}}",
    );
    let written = manifests.publishers[0].spec.written_schemas();
    assert_eq!(written[0].schema, schema("{const: null}"));
}
