//! Why a payload does not fit, in words that quote none of its values.

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind as Kind, json::JsonText};
use serde_json::Value;

use super::shortened;

/// The field of a payload, and the rule of the schema that it breaks. It quotes no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(String);

impl Mismatch {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }
}

/// `written` is the schema from which the validator was made.
pub(super) fn check(
    validator: &Validator<JsonText>,
    written: &Value,
    payload: &[u8],
) -> Result<(), Mismatch> {
    let Ok(document) = JsonText::parse(payload) else {
        let why = "the payload is not JSON, or nests more than 127 levels deep";
        return Err(Mismatch::new(why));
    };
    if validator.is_valid(document.root()) {
        return Ok(());
    }
    let Err(error) = validator.validate(document.root()) else {
        return Err(Mismatch::new("a pattern took too long to match"));
    };
    let payload = serde_json::from_slice(payload).unwrap_or_default();
    Err(describe(&error, written, &payload))
}

fn describe(error: &ValidationError, schema: &Value, payload: &Value) -> Mismatch {
    let path = path(error.instance_path().as_str(), schema, payload);
    let rule = error.kind().keyword();
    let (field, what) = match error.kind() {
        Kind::AnyOf { context } | Kind::OneOfNotValid { context }
            if let Some(cause) = in_nearest_branch(error, context) =>
        {
            return describe(cause, schema, payload);
        }
        Kind::Required { property } => {
            let name = property.as_str().unwrap_or_default();
            (format!("{path}/{name}"), "is missing".into())
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            let name = unexpected.first().filter(|name| is_identifier(name));
            let field = format!("{path}/{}", name.map_or("*", String::as_str));
            (field, "is not in the schema".into())
        }
        Kind::PropertyNames { .. } => (path, "has a key that is not allowed".into()),
        Kind::FalseSchema => (
            path,
            "is not allowed, or has fields that are not".to_owned(),
        ),
        _ => (path, format!("is refused: {}", error.masked_with("it"))),
    };
    let subject = match field.is_empty() {
        true => "the payload".into(),
        false => format!("the field {}", field.escape_debug()),
    };
    Mismatch(format!(
        "{} ({rule})",
        shortened(format!("{subject} {what}"))
    ))
}

/// The first error of the only branch that has the value's type and its tag, if there is one such.
fn in_nearest_branch<'a>(
    parent: &ValidationError,
    branches: &'a [Vec<ValidationError<'static>>],
) -> Option<&'a ValidationError<'static>> {
    let levels = |error: &ValidationError| error.instance_path().as_str().matches('/').count();
    let rules_out = |error: &ValidationError| match error.kind() {
        Kind::Type { .. } => levels(error) == levels(parent),
        Kind::Constant { .. } => levels(error) <= levels(parent) + 1,
        _ => false,
    };
    let mut near = branches.iter().filter(|it| !it.iter().any(rules_out));
    near.next().filter(|_| near.next().is_none())?.first()
}

/// The keys of a map are data, such as addresses, and show as `*`.
fn path(pointer: &str, schema: &Value, payload: &Value) -> String {
    let mut shown = String::new();
    let mut value = payload;
    for step in pointer.split('/').skip(1) {
        let name = step.replace("~1", "/").replace("~0", "~");
        let is_data = !value.is_array() && !names(schema, &name);
        shown += "/";
        shown += if is_data { "*" } else { step };
        value = value.pointer(&format!("/{step}")).unwrap_or(&Value::Null);
    }
    shown
}

fn names(schema: &Value, field: &str) -> bool {
    match schema {
        Value::Object(keywords) => {
            schema["properties"].get(field).is_some()
                || keywords.values().any(|it| names(it, field))
        }
        Value::Array(parts) => parts.iter().any(|it| names(it, field)),
        _ => false,
    }
}

/// Whether a key that the schema lacks looks like a programmer's name, and not like data.
fn is_identifier(name: &str) -> bool {
    let is_word = name
        .chars()
        .all(|c| c.is_alphanumeric() || "_-".contains(c));
    is_word && name.len() <= 64 && name.matches(char::is_numeric).count() <= 3
}
