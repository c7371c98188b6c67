//! A dead letter as data: a summary without its payload, or all its details.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use garenne_amqp::{
    letter::DeadLetter,
    message::{HeaderValue, Headers},
};
use garenne_crds::binding::EventBinding;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What a listing shows of a letter. It holds nothing of the payload.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    /// The id by which it can be selected.
    pub id: String,
    /// Why it is dead.
    #[serde(flatten)]
    pub cause: Cause,
    /// The attempt that it died on.
    pub attempt: u32,
    /// When it died.
    pub dead_at: Option<Timestamp>,
    /// The host that dead-lettered it.
    pub dead_by: Option<String>,
    /// What is known of the failure that quotes no payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// What letters are counted by.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cause {
    /// The event type: under a wildcard, the one that it was published as.
    pub r#type: String,
    /// The dead reason.
    pub reason: String,
    /// The code of the last failure.
    pub code: Option<String>,
    /// The file and line at which the handler failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

impl Cause {
    /// That of a letter of this type.
    pub fn new(event: &EventBinding, letter: &DeadLetter) -> Self {
        Self {
            r#type: letter.event_type(event).into(),
            reason: letter.reason().into(),
            code: letter.code().map(Into::into),
            location: letter.location().map(Into::into),
        }
    }

    /// Stands for the causes beyond the most that are told apart.
    pub(super) fn others() -> Self {
        Self {
            r#type: "(others)".into(),
            reason: "(others)".into(),
            code: None,
            location: None,
        }
    }
}

impl Summary {
    /// That of a letter of this type.
    pub fn new(event: &EventBinding, letter: &DeadLetter) -> Self {
        Self {
            id: letter.id.clone(),
            cause: Cause::new(event, letter),
            attempt: letter.attempt(),
            dead_at: letter.at(),
            dead_by: letter.by().map(Into::into),
            detail: letter.detail().map(Into::into),
        }
    }
}

/// Letters counted by their cause.
#[derive(Default)]
pub struct Counts(BTreeMap<Cause, u64>);

impl Counts {
    /// Other producers may put anything in a type or a code, so the number of groups is limited.
    pub(super) const MAX_CAUSES: usize = 1_000;

    /// Counts one letter.
    pub fn add(&mut self, mut cause: Cause) {
        if self.0.len() >= Self::MAX_CAUSES && !self.0.contains_key(&cause) {
            cause = Cause::others();
        }
        *self.0.entry(cause).or_default() += 1;
    }

    /// How many letters were counted.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// Each cause and its count, in the order of the causes.
    pub fn iter(&self) -> impl Iterator<Item = (&Cause, &u64)> {
        self.0.iter()
    }
}

impl Serialize for Counts {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Counted<'a> {
            #[serde(flatten)]
            cause: &'a Cause,
            count: &'a u64,
        }
        serializer.collect_seq(self.0.iter().map(|(cause, count)| Counted { cause, count }))
    }
}

/// A letter in full.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Details<'a> {
    /// What a listing shows.
    #[serde(flatten)]
    pub summary: Summary,
    /// The error's text, which is there with `errorDetail: Message`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<&'a str>,
    /// The message.
    #[serde(flatten)]
    pub content: Content<'a>,
}

/// All that a message holds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Content<'a> {
    /// A hash of its body.
    pub digest: String,
    /// The AMQP properties that are set.
    pub properties: BTreeMap<&'static str, Value>,
    /// The AMQP headers.
    pub headers: BTreeMap<String, Value>,
    /// As text and never parsed, so that it keeps every digit and byte.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<&'a str>,
    /// Instead of `body`, if that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
    /// Beside a body in gzip: what it unpacks to, if that is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_body: Option<String>,
}

impl<'a> Details<'a> {
    /// Those of a letter of this type.
    pub fn new(event: &EventBinding, letter: &'a DeadLetter) -> Self {
        Self {
            summary: Summary::new(event, letter),
            error_message: letter.error_message(),
            content: Content::new(letter),
        }
    }
}

impl<'a> Content<'a> {
    pub(crate) fn new(letter: &'a DeadLetter) -> Self {
        let of = &letter.message.properties;
        let properties = [
            ("appId", json!(of.app_id)),
            ("contentEncoding", json!(of.content_encoding)),
            ("contentType", json!(of.content_type)),
            ("correlationId", json!(of.correlation_id)),
            ("messageId", json!(of.message_id)),
            ("priority", json!(of.priority)),
            ("replyTo", json!(of.reply_to)),
            ("timestamp", json!(of.timestamp)),
            ("type", json!(of.message_type)),
            ("userId", json!(of.user_id)),
        ];
        let body = str::from_utf8(&letter.message.body).ok();
        let plain = letter.plain_body();
        let unpacked = (plain != letter.message.body).then(|| plain.to_vec());
        Self {
            digest: letter.digest(),
            decoded_body: unpacked.and_then(|bytes| String::from_utf8(bytes).ok()),
            properties: properties
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .collect(),
            headers: fields(&of.headers),
            body,
            body_base64: body
                .is_none()
                .then(|| STANDARD.encode(&letter.message.body)),
        }
    }
}

fn fields(headers: &Headers) -> BTreeMap<String, Value> {
    headers
        .iter()
        .map(|(name, value)| (name.to_owned(), to_json(value)))
        .collect()
}

fn to_json(value: &HeaderValue) -> Value {
    match value {
        HeaderValue::Bool(flag) => json!(flag),
        HeaderValue::I8(number) => json!(number),
        HeaderValue::U8(number) => json!(number),
        HeaderValue::I16(number) => json!(number),
        HeaderValue::U16(number) => json!(number),
        HeaderValue::I32(number) => json!(number),
        HeaderValue::U32(number) => json!(number),
        HeaderValue::I64(number) => json!(number),
        HeaderValue::F32(number) => json!(number),
        HeaderValue::F64(number) => json!(number),
        HeaderValue::Decimal { scale, value } => json!({"scale": scale, "value": value}),
        HeaderValue::Timestamp(seconds) => json!(seconds),
        HeaderValue::Text(bytes) | HeaderValue::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) => json!(text),
            Err(_) => json!({"base64": STANDARD.encode(bytes)}),
        },
        HeaderValue::Array(array) => array.iter().map(to_json).collect(),
        HeaderValue::Table(table) => json!(fields(table)),
        _ => Value::Null,
    }
}
