//! The changes that people make, and which of them break a reader.

use garenne_crds::schema::{Contract, Verdict};

use super::*;

#[track_caller]
fn fits(writer: &str, reader: &str) {
    assert_eq!(schema(writer).fits(&schema(reader)), Verdict::Yes);
}

#[track_caller]
fn breaks(writer: &str, reader: &str, expected: &str) {
    let verdict = schema(writer).fits(&schema(reader));
    let Verdict::No { example, mismatch } = verdict else {
        panic!("{verdict:?}");
    };
    let said = format!("{mismatch}: {example}");
    assert!(said.contains(expected), "{said}");
}

fn of_field(schema: &str) -> String {
    object(&[("a", schema)])
}

#[test]
fn either_side_may_add_an_optional_field_and_a_writer_a_required_one() {
    let old = object(&[("cents", INTEGER)]);
    let optional = object(&[("cents", INTEGER), ("note?", TEXT)]);
    fits(&object(&[("cents", INTEGER), ("note", TEXT)]), &old);
    fits(&optional, &old);
    fits(&old, &optional);
    fits(&of_field(&old), &of_field(&optional));

    let strict = old.replacen('{', "{additionalProperties: false, ", 1);
    breaks(&optional, &strict, "the field /note is not in the schema");
    let open = old.replacen('{', "{additionalProperties: true, ", 1);
    breaks(&open, &optional, "the field /note is refused");
}

#[test]
fn a_renamed_dropped_or_optional_field_breaks_its_reader() {
    let reader = object(&[("cents", INTEGER)]);
    let missing = "the field /cents is missing (required)";
    let renamed = object(&[("amount", INTEGER)]);
    breaks(&renamed, &reader, &format!(r#"{missing}: {{"amount":1}}"#));
    breaks(&object(&[]), &reader, missing);
    breaks(&object(&[("cents?", INTEGER)]), &reader, missing);
}

#[test]
fn a_wider_enum_range_or_type_breaks_and_a_narrower_one_fits() {
    let int = |format| format!("{{type: integer, format: {format}}}");
    let list = |item: &str| format!("{{type: array, items: {item}}}");
    let map = |item: &str| format!("{{type: object, additionalProperties: {item}}}");
    let (small, short) = (
        "{type: integer, maximum: 5}",
        "{type: string, maxLength: 3}",
    );
    let cases: [(&str, &str, &str); 14] = [
        ("{enum: [EUR, USD]}", "{enum: [EUR]}", r#"{"a":"USD"}"#),
        (TEXT, "{enum: [a, '']}", "(enum)"),
        (INTEGER, small, r#"{"a":6}"#),
        ("{type: number}", INTEGER, r#"{"a":0.5}"#),
        ("{type: [string, 'null']}", TEXT, r#"{"a":null}"#),
        (&int("int64"), &int("int32"), "/a is refused"),
        (&int("uint64"), &int("uint32"), "(maximum)"),
        ("{type: integer, minimum: 0}", &int("uint64"), "(maximum)"),
        (TEXT, short, "(maxLength)"),
        (TEXT, "{type: string, format: uuid}", "(format)"),
        (TEXT, "{type: string, pattern: '^o-'}", "(pattern)"),
        (&list(&of_field(INTEGER)), &list(&of_field(small)), "/a/0/a"),
        (&map(TEXT), &map(short), "/a/*"),
        (
            &list(TEXT),
            "{type: array, items: {type: string}, uniqueItems: true}",
            "(uniqueItems)",
        ),
    ];
    for (wide, narrow, expected) in cases {
        breaks(&of_field(wide), &of_field(narrow), expected);
        fits(&of_field(narrow), &of_field(wide));
    }
    breaks(
        &of_field(TEXT),
        &of_field(INTEGER),
        "/a is refused: it is not of type",
    );
}

#[test]
fn ranges_beyond_64_signed_bits_are_compared_exactly() {
    let ends = [
        "9007199254740991",
        "9223372036854775807",
        "9223372036854775808",
        "18446744073709551614",
        "18446744073709551615",
        "1.0e+30",
        "1.0e+300",
    ];
    let up_to = |most| of_field(&format!("{{type: integer, minimum: 0, maximum: {most}}}"));
    for (index, &narrow) in ends.iter().enumerate() {
        fits(&up_to(narrow), &up_to(narrow));
        for &wide in &ends[index + 1..] {
            fits(&up_to(narrow), &up_to(wide));
            breaks(&up_to(wide), &up_to(narrow), "(maximum)");
        }
    }
}

#[test]
fn an_example_meets_the_patterns_and_formats_of_the_other_fields() {
    let writer = object(&[
        ("id", r"{type: string, pattern: '^o-\d{4}[A-Z]+$'}"),
        ("at", "{type: string, format: date-time}"),
        (
            "lines",
            "{type: array, minItems: 2, items: {type: integer, minimum: 10}}",
        ),
    ]);
    let example = r#"{"at":"2026-03-01T09:00:00Z","id":"o-1111A","lines":[10,10]}"#;
    breaks(&writer, &of_field(TEXT), example);
}

#[test]
fn the_parts_of_a_composed_writer_name_its_fields_together() {
    let (card, cash) = (
        object(&[("by", "{const: card}"), ("last4", TEXT)]),
        object(&[("by", "{const: cash}")]),
    );
    let flattened = |variants: &str| {
        object(&[("id", TEXT)]).replacen('{', &format!("{{oneOf: [{variants}], "), 1)
    };
    let writer = flattened(&format!("{card}, {cash}"));
    assert_eq!(
        schema(&writer).check(br#"{"id":"","by":"card","last4":""}"#),
        Ok(())
    );
    assert!(
        schema(&writer)
            .check(br#"{"id":"","by":"cash","last4":""}"#)
            .is_err()
    );
    fits(&writer, &writer);
    fits(&writer, &object(&[("id", TEXT), ("new?", INTEGER)]));
    breaks(&writer, &flattened(&card), r#""by":"cash""#);

    let extended = format!(
        "{{$ref: '#/$defs/A', properties: {{b: {TEXT}}}, $defs: {{A: {}}}}}",
        of_field(TEXT)
    );
    assert_eq!(schema(&extended).check(br#"{"a":"","b":""}"#), Ok(()));
    fits(&extended, &object(&[("a", TEXT), ("c?", INTEGER)]));
}

#[test]
fn recursive_schemas_are_compared() {
    let tree = |value| {
        object(&[
            ("value", value),
            ("children", "{type: array, items: {$ref: '#'}}"),
        ])
    };
    fits(&tree(INTEGER), &tree("{type: number}"));
    breaks(&tree("{type: number}"), &tree(INTEGER), "/value");
}

#[test]
fn what_cannot_be_decided_is_a_breach() {
    let text = |pattern| format!("{{type: string, pattern: '{pattern}'}}");
    let verdict = schema(&text(r"^(a)\1$")).fits(&schema(&text("^a+$")));
    assert!(matches!(verdict, Verdict::Unknown(_)), "{verdict:?}");
    let said = breach(&[1], "a.b", &[1], verdict).unwrap();
    assert!(said.contains("is not known to fit"), "{said}");
}

/// Of the last written version, if the comparison gives `verdict`.
fn breach(written: &[u32], entry: &str, read: &[u32], verdict: Verdict) -> Option<String> {
    let events = |event_type, versions: &[u32]| {
        let schemas = versions
            .iter()
            .map(|it| format!("{{version: {it}, schema: {{}}}}"));
        let schemas = Vec::from_iter(schemas).join(", ");
        crate::consumer(&format!(
            "events: [{{type: '{event_type}', schemas: [{schemas}]}}]"
        ))
    };
    let written = events("a.b", written).read_schemas().pop()?;
    Contract::between(&written, &events(entry, read).read_schemas())?
        .breach("w", "r", |_, _| verdict)
}

#[test]
fn a_version_needs_the_readers_schema_of_that_version_or_its_only_one() {
    let failing = || Verdict::Unknown("it was compared".into());
    for (entry, read) in [("a.b", &[1][..]), ("a.*", &[1]), ("*", &[1, 2])] {
        assert_eq!(breach(&[2], entry, read, Verdict::Yes), None);
        assert!(
            breach(&[2], entry, read, failing())
                .unwrap()
                .contains("compared")
        );
    }
    let said = breach(&[3], "a.b", &[1, 2], Verdict::Yes).unwrap();
    assert!(said.contains("only for other versions"), "{said}");
    assert_eq!(breach(&[1], "a.b", &[], failing()), None);
    assert_eq!(breach(&[1], "a.c", &[1], failing()), None);
}
