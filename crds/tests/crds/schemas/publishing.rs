//! What a writer is told of a payload, and how its schemas reach it.

use garenne_crds::{
    OnUnroutable,
    binding::{Binding, Routing},
};

use super::*;

#[test]
fn a_mismatch_names_the_field_and_the_rule_and_quotes_no_value() {
    let card = object(&[("number", "{type: string, maxLength: 4}")]);
    let order = schema(&object(&[
        ("cents?", "{type: integer, maximum: 100}"),
        ("currency?", "{enum: [EUR]}"),
        ("card?", &format!("{{anyOf: [{card}, {{type: 'null'}}]}}")),
        ("cards?", &format!("{{type: array, items: {card}}}")),
        (
            "owed?",
            "{additionalProperties: {type: integer}, propertyNames: {maxLength: 9}}",
        ),
        ("mail?", "{type: string, format: email}"),
    ]));
    for (payload, field, rule) in [
        (r#"{"cents": 4111}"#, "/cents", "maximum"),
        (r#"{"cents": "4111"}"#, "/cents", "type"),
        (r#"{"currency": "4111"}"#, "/currency", "enum"),
        (r#"{"mail": "4111"}"#, "/mail", "format"),
        (
            r#"{"card": {"number": "41111"}}"#,
            "/card/number",
            "maxLength",
        ),
        (r#"{"card": 4111}"#, "/card", "anyOf"),
        (r#"{"cards": [{}]}"#, "/cards/0/number", "required"),
        (r#"{"amount": 4111}"#, "/amount", "additionalProperties"),
        (r#"{"4111": 1}"#, "/*", "additionalProperties"),
        (r#"{"owed": {"4111": ""}}"#, "/owed/*", "type"),
        (r#"{"owed": {"4111111111": 1}}"#, "/owed", "propertyNames"),
    ] {
        let said = order.check(payload.as_bytes()).unwrap_err().to_string();
        assert!(said.starts_with(&format!("the field {field} ")), "{said}");
        assert!(said.ends_with(&format!("({rule})")), "{said}");
        assert!(!said.contains("4111"), "{said}");
    }
    assert_eq!(order.check(br#"{"card": null, "owed": {"a": 1}}"#), Ok(()));
    let said = order.check(b"4111 1111").unwrap_err().to_string();
    assert!(said.starts_with("the payload is not JSON"), "{said}");
}

#[test]
fn only_the_schemas_of_what_a_binding_publishes_take_version_2() {
    let schemas = "schemas: [{version: 2, schema: {const: null}}]";
    let spec =
        format!("{{exchangeRef: {{name: e}}, events: [{{type: a, {schemas}}}, {{type: b}}]}}");
    let spec = serde_yaml::from_str(&spec).unwrap();
    let binding = Binding::publisher("shop", &spec, &"e".parse().unwrap(), OnUnroutable::Keep);
    let stored = Binding::from_yaml(&binding.to_yaml()).unwrap();
    assert_eq!((stored.version, &stored), (2, &binding));
    let check = |event_type, version, json: Option<&str>| {
        let checked = stored.check_payload(event_type, version, json.map(str::as_bytes));
        checked.map_err(|it| it.to_string())
    };
    assert_eq!(check("a", 2, Some("null")), Ok(()));
    assert_eq!(check("b", 7, None), Ok(()));
    assert!(check("a", 2, Some("1")).unwrap_err().contains("(const)"));
    assert!(
        check("a", 1, Some("null"))
            .unwrap_err()
            .contains("none for this version")
    );
    assert!(check("a", 2, None).unwrap_err().contains("not JSON"));

    let version =
        |fields: &str| crate::binding_of(&crate::consumer(fields), Routing::OwnExchange).version;
    assert_eq!(version(&format!("events: [{{type: a, {schemas}}}]")), 1);
    let results = "events: [{type: a}], resultType: b, resultSchemas: [{type: b, schema: {}}]";
    assert_eq!(version(results), 2);
    assert_eq!(version(&format!("{results}, ordering: {{window: 10}}")), 2);
}
