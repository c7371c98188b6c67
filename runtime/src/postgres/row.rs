//! An event as the column `envelope` stores it.
//!
//! An envelope that is all there is to send is stored as it is. Any other event is wrapped, with what
//! its message needs beside the body. The SQL function `publish` stores a draft, which is encoded here.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use garenne_amqp::format::{self, EncodedEvent, Metadata, Payload, Trace, envelope};
use garenne_crds::{Format, binding::Binding};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Context, Draft, Error, ErrorKind};

const WRAPPED: &[u8] = br#"{"message":"#;
pub(super) const DRAFT: &str = r#"{"draft":"#;

/// The function writes an array, which has these fields in this order.
#[derive(Deserialize)]
struct StoredDraft {
    id: String,
    event_type: String,
    version: u32,
    occurred_at: Timestamp,
    key: Option<String>,
    correlation_id: Option<String>,
    tenant_id: Option<String>,
    traceparent: Option<String>,
    payload: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Wrapped {
    #[serde(rename_all = "camelCase")]
    Message {
        metadata: Metadata,
        content_type: Cow<'static, str>,
        timestamp: Option<u64>,
        headers: BTreeMap<String, String>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        properties: BTreeMap<String, String>,
        body: Body,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Body {
    Text(String),
    Base64(String),
}

pub(super) fn write(event: &EncodedEvent) -> Result<Cow<'_, str>, Error> {
    let text = str::from_utf8(&event.body);
    let is_plain = event.is_envelope && event.headers.is_empty() && event.metadata.key.is_none();
    let body = match text {
        Ok(text) if is_plain => return Ok(text.into()),
        Ok(text) => Body::Text(text.into()),
        Err(_) => Body::Base64(STANDARD.encode(&event.body)),
    };
    let wrapped = Wrapped::Message {
        metadata: event.metadata.clone(),
        content_type: event.content_type.clone(),
        timestamp: event.timestamp,
        headers: event.headers.clone(),
        properties: event.properties.clone(),
        body,
    };
    serde_json::to_string(&wrapped)
        .map(Cow::from)
        .map_err(|_| damaged())
}

/// The event of a row, if it fits the schema of today. That may have changed since it was written.
pub(super) fn read(stored: &Bytes, binding: &Binding) -> Result<EncodedEvent, Error> {
    if let Some(rest) = stored.strip_prefix(DRAFT.as_bytes()) {
        return encode_draft(rest.strip_suffix(b"}").unwrap_or(rest), binding);
    }
    let event = read_finished(stored)?;
    let event_type = event.metadata.event_type.as_str();
    if binding.schemas.contains_key(event_type) {
        let format = match event.is_envelope {
            true => Format::Envelope,
            false => binding.format_of(event_type),
        };
        let message = event.to_message()?;
        let decoded = format::decode(format, event_type, &message, event.body.len());
        let (decoded, _) = decoded.map_err(|why| Error::new(ErrorKind::InvalidEvent, why))?;
        binding.check_payload(event_type, event.metadata.version, Some(&decoded.payload))?;
    }
    Ok(event)
}

fn read_finished(stored: &Bytes) -> Result<EncodedEvent, Error> {
    let decoded = match envelope::decode(stored) {
        Ok(decoded) => return Ok(EncodedEvent::envelope(decoded.metadata, stored.clone())),
        Err(_) if stored.starts_with(WRAPPED) => serde_json::from_slice(stored),
        Err(why) => return Err(Error::new(ErrorKind::InvalidEvent, why)),
    };
    let Wrapped::Message {
        metadata,
        content_type,
        timestamp,
        headers,
        properties,
        body,
    } = decoded.map_err(|_| damaged())?;
    Ok(EncodedEvent {
        metadata,
        content_type,
        timestamp,
        headers,
        properties,
        is_envelope: false,
        body: match body {
            Body::Text(text) => text.into(),
            Body::Base64(text) => STANDARD.decode(text).map_err(|_| damaged())?.into(),
        },
    })
}

fn encode_draft(json: &[u8], binding: &Binding) -> Result<EncodedEvent, Error> {
    let stored: StoredDraft = serde_json::from_slice(json).map_err(|_| damaged())?;
    let context = Context {
        correlation_id: stored.correlation_id,
        tenant_id: stored.tenant_id,
        traceparent: stored.traceparent,
        ..Context::default()
    };
    let payload = Ok(Payload::Json(stored.payload));
    let draft = Draft::with_payload(&stored.event_type, stored.version, payload)
        .id(stored.id)
        .occurred_at(stored.occurred_at.into())
        .context(context);
    let draft = stored.key.into_iter().fold(draft, Draft::key);
    draft.check_schema(binding)?;
    let format = binding.format_of(&stored.event_type);
    draft.encode(format, Trace::default(), || binding.source())
}

/// The parser's own text may quote the row.
fn damaged() -> Error {
    Error::new(ErrorKind::InvalidEvent, "the row does not hold a message")
}
