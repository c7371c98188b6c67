//! Schemas: what a writer may publish, and whether a reader takes it.

mod limits;
mod properties;
mod publishing;
mod verdicts;

use garenne_crds::schema::Schema;
use serde_json::Value;

/// A schema from YAML's flow style.
fn schema(yaml: &str) -> Schema {
    serde_yaml::from_str::<Value>(yaml).unwrap().into()
}

/// An object with these fields, of which those that end in `?` are optional.
fn object(fields: &[(&str, &str)]) -> String {
    let names = fields.iter().map(|(name, _)| *name);
    let required = Vec::from_iter(names.filter(|name| !name.ends_with('?'))).join(", ");
    let field = |(name, schema): &(&str, &str)| format!("{}: {schema}", name.trim_end_matches('?'));
    let properties = Vec::from_iter(fields.iter().map(field)).join(", ");
    format!("{{type: object, required: [{required}], properties: {{{properties}}}}}")
}

const TEXT: &str = "{type: string}";
const INTEGER: &str = "{type: integer}";
