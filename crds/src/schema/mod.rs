//! The JSON Schemas of payloads: whether a payload fits its writer's, and a writer's fits a reader's.
//!
//! A writer writes only the fields that it names, and a reader ignores those that it does not name,
//! unless `additionalProperties` says otherwise.

mod compare;
mod contract;
mod example;
mod mismatch;
mod numbers;
mod reading;

use std::{
    collections::BTreeSet,
    fmt,
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

use jsonschema::{Draft, PatternOptions, Validator, json::JsonText};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use self::reading::Role;
pub use self::{
    compare::{TIME_LIMIT, Verdict},
    contract::{Contract, Declared},
    mismatch::Mismatch,
};
use crate::TypeName;

/// The most bytes of one schema, as compact JSON.
pub const MAX_BYTES: usize = 64 << 10;
/// The most bytes of all the schemas of a resource, which its binding Secret must hold.
pub const MAX_TOTAL_BYTES: usize = 256 << 10;
/// The most levels of a schema, as JSON and also with its references followed.
pub const MAX_DEPTH: usize = 64;
/// The most subschemas of a schema, with each reference counted as all that it leads to.
pub const MAX_SUBSCHEMAS: usize = 20_000;

/// The most bytes of all the patterns of a schema once they are compiled. Each gets an equal share.
pub const MAX_PATTERN_BYTES: usize = 32 << 20;

/// The schema of one version of an event's payload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct VersionedSchema {
    /// The event's version.
    #[cfg_attr(feature = "kube", schemars(range(min = 1, max = 1_000_000)))]
    pub version: u32,
    /// A JSON Schema of the payload, of at most 64 KiB, with no remote $ref.
    #[cfg_attr(feature = "kube", schemars(schema_with = "any_object"))]
    pub schema: Schema,
}

/// The schema of one of a consumer's result types.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ResultSchema {
    /// A type that resultType names.
    #[serde(rename = "type")]
    pub event_type: TypeName,
    /// A JSON Schema of the payload. A result always has version 1.
    #[cfg_attr(feature = "kube", schemars(schema_with = "any_object"))]
    pub schema: Schema,
}

#[cfg(feature = "kube")]
fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "x-kubernetes-map-type": "atomic",
    })
}

/// A JSON Schema as it was written, valid or not. Clones share what is compiled from it.
#[derive(Clone)]
pub struct Schema(Arc<Compiled>);

struct Compiled {
    json: Value,
    text: String,
    problem: OnceLock<Option<String>>,
    of_writer: OnceLock<Result<Validator<JsonText>, String>>,
}

impl From<Value> for Schema {
    fn from(json: Value) -> Self {
        Self(Arc::new(Compiled {
            text: json.to_string(),
            json,
            problem: OnceLock::new(),
            of_writer: OnceLock::new(),
        }))
    }
}

impl Schema {
    /// As it was written.
    pub fn as_json(&self) -> &Value {
        &self.0.json
    }

    /// The same as compact JSON.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// Why it cannot be used, if it cannot.
    pub fn problem(&self) -> Option<&str> {
        let find = || {
            let rules = reading::rules(self, Role::Reader);
            rules.and_then(|rules| compile(&rules)).err()
        };
        self.0.problem.get_or_init(find).as_deref()
    }

    /// Checks a payload that its writer is about to publish.
    pub fn check(&self, payload: &[u8]) -> Result<(), Mismatch> {
        let build = || compile(&reading::rules(self, Role::Writer)?);
        let validator = self.0.of_writer.get_or_init(build).as_ref();
        let validator = validator.map_err(|why| Mismatch::new(format!("the schema {why}")))?;
        mismatch::check(validator, self.as_json(), payload)
    }

    /// Whether `reader` takes every payload that a writer with this schema may publish.
    ///
    /// It blocks for up to [`TIME_LIMIT`].
    pub fn fits(&self, reader: &Self) -> Verdict {
        compare::within(TIME_LIMIT, self, reader)
    }

    /// For use inside another document, at this JSON pointer.
    pub fn embedded_at(&self, pointer: &str) -> Result<Value, String> {
        reading::rules_at(self, Role::Reader, pointer)
    }
}

fn compile(rules: &Value) -> Result<Validator<JsonText>, String> {
    let share = MAX_PATTERN_BYTES / patterns(rules).len().max(1);
    let options = jsonschema::options_for::<JsonText>()
        .with_pattern_options(PatternOptions::fancy_regex().size_limit(share))
        .offline()
        .with_draft(Draft::Draft202012)
        .should_validate_formats(true)
        .should_ignore_unknown_formats(true);
    let built = options.build(rules);
    built.map_err(|error| match error.kind().keyword() {
        "format" => format!(
            "is invalid: the pattern {} is malformed, or compiles to over {share} bytes",
            shortened(error.instance())
        ),
        _ => format!("is invalid: {}", shortened(error)),
    })
}

fn patterns(rules: &Value) -> BTreeSet<&str> {
    let of_keys = rules["patternProperties"].as_object().into_iter().flatten();
    let own = of_keys.map(|(pattern, _)| pattern.as_str());
    let keywords = rules.as_object().into_iter().flat_map(|it| it.values());
    let parts = keywords.chain(rules.as_array().into_iter().flatten());
    let inner = parts.flat_map(patterns);
    own.chain(rules["pattern"].as_str()).chain(inner).collect()
}

/// An error may quote much of a schema.
fn shortened(text: impl ToString) -> String {
    let text = text.to_string();
    match text.char_indices().nth(300) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Schema {}

impl Hash for Schema {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.as_json().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = serde_json::Map::deserialize(deserializer)?;
        Ok(Value::Object(fields).into())
    }
}
