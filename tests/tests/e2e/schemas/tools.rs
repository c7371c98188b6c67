//! Schemas as schemars, pydantic and zod emit them.

use std::{fs, process::Command};

use garenne::{
    EventType,
    testing::{read_schema, written_schema},
};
use garenne_crds::schema::{Schema, Verdict};
use garenne_tests::{node, python, root, run};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Serialize;

use super::*;
use crate::plugin::fixture::parsed;

#[derive(Serialize, JsonSchema)]
struct OrderPlaced {
    id: String,
    cents: u32,
    currency: Currency,
    lines: Vec<Line>,
    address: Option<Address>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Currency {
    Eur,
    Usd,
}

#[derive(Serialize, JsonSchema)]
struct Line {
    sku: String,
    quantity: u32,
}

#[derive(Serialize, JsonSchema)]
struct Address {
    city: String,
}

impl EventType for OrderPlaced {
    const TYPE: &str = "ordering.order.placed";
}

fn of_rust(settings: SchemaSettings) -> Value {
    let generator = settings.into_generator();
    generator.into_root_schema_for::<OrderPlaced>().to_value()
}

fn script(mut language: Command, name: &str) -> Command {
    language.arg(root().join("tests/schemas").join(name));
    language
}

#[tokio::test]
async fn one_order_in_three_languages_fits_each_way_until_a_field_is_renamed() {
    let settings = SchemaSettings::default;
    let all = [
        json!({"reads": of_rust(settings()), "writes": of_rust(settings().for_serialize())}),
        parsed(&run(&mut script(python(), "order.py")).await.success()),
        parsed(&run(&mut script(node(), "order.ts")).await.success()),
    ];
    for writer in &all {
        let text = writer["writes"].to_string();
        assert!(text.contains("$defs") && text.contains("anyOf"), "{text}");
        let written = Schema::from(writer["writes"].clone());
        for (currency, city) in [(Currency::Eur, None), (Currency::Usd, Some("Lyon".into()))] {
            let order = OrderPlaced {
                id: "o-17".into(),
                cents: 1995,
                currency,
                lines: vec![Line {
                    sku: "a".into(),
                    quantity: 1,
                }],
                address: city.map(|city| Address { city }),
            };
            assert_eq!(written.check(&serde_json::to_vec(&order).unwrap()), Ok(()));
        }
        let renamed = Schema::from(parsed(&text.replace("city", "town")));
        for reader in &all {
            let read = Schema::from(reader["reads"].clone());
            assert_eq!(written.fits(&read), Verdict::Yes, "{written:?} to {read:?}");
            let Verdict::No { mismatch, .. } = renamed.fits(&read) else {
                panic!("{renamed:?} to {read:?}");
            };
            assert_eq!(
                mismatch.to_string(),
                "the field /address/city is missing (required)"
            );
        }
    }
}

#[tokio::test]
async fn each_service_has_a_test_that_fails_when_its_type_and_its_manifest_drift_apart() {
    let committed = fs::read_to_string(root().join("tests/schemas/events.yaml")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("events.yaml");
    let of_type = of_rust(SchemaSettings::default().for_serialize());
    for (text, agree) in [
        (committed.clone(), true),
        (committed.replace("cents", "amount"), false),
    ] {
        fs::write(&file, text).unwrap();
        let declared = written_schema::<OrderPlaced>(&file, "ordering").unwrap();
        assert_eq!(declared == of_type, agree, "{of_type}");
        for mut test in [
            script(python(), "test_order.py"),
            script(node(), "order.test.ts"),
        ] {
            let ended = run(test.current_dir(&folder)).await;
            let said = ended.stdout + &ended.stderr;
            assert_eq!(ended.code == Some(0), agree, "{said}");
            assert_eq!(said.contains("AssertionError"), !agree, "{said}");
        }
    }
    assert_eq!(
        read_schema::<OrderPlaced>(&file, "shipping").unwrap()["title"],
        "OrderPlaced"
    );
    let missing = read_schema::<OrderPlaced>(&file, "ordering").unwrap_err();
    assert!(missing.to_string().contains("has no schema for version 1"));
}
