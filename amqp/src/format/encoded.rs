//! An event on its way out: before and after it is written in its publisher's format.

use std::{borrow::Cow, collections::BTreeMap, fmt, time::SystemTime};

use bytes::Bytes;
use garenne_crds::{Format, topology::BUCKETS};
use serde_json::value::RawValue;

use super::{
    cloud_events::{CONTENT_TYPE, TIME},
    content_type,
    metadata::Metadata,
    properties,
};
use crate::{
    error::{Error, ErrorKind},
    message::{Headers, Message, Properties, copy, headers, is_short_string, time},
};

const JSON: &str = "application/json";
/// The application's own headers together. Beside ours they fit a frame of the default size.
const MAX_HEADER_BYTES: usize = 32 << 10;

/// What an event carries.
#[derive(Clone)]
pub enum Payload {
    /// JSON, which every format can hold.
    Json(Box<RawValue>),
    /// Anything else, which an envelope cannot.
    Bytes {
        /// Their media type.
        content_type: String,
        /// The payload.
        bytes: Bytes,
    },
}

impl Payload {
    /// Its text, unless it has another media type than JSON.
    pub fn as_json(&self) -> Option<&[u8]> {
        match self {
            Self::Json(json) => Some(json.get().as_bytes()),
            Self::Bytes {
                content_type,
                bytes,
            } => content_type::is_json(content_type).then_some(bytes),
        }
    }
}

/// All that is known of an event to publish.
pub struct Unencoded {
    /// Its id, its type and the like.
    pub metadata: Metadata,
    /// When it happened.
    pub occurred_at: SystemTime,
    /// What it carries.
    pub payload: Payload,
    /// The application's own headers.
    pub headers: BTreeMap<String, String>,
    /// Further attributes, for a CloudEvent. `time` and `datacontenttype` count in any format that has
    /// a place for them.
    pub attributes: BTreeMap<String, String>,
}

/// An event with its body written.
#[derive(Clone)]
pub struct EncodedEvent {
    /// Its id, its type and the like.
    pub metadata: Metadata,
    /// The body's media type.
    pub content_type: Cow<'static, str>,
    /// Set where the body has no time.
    pub timestamp: Option<u64>,
    /// The application's own headers.
    pub headers: BTreeMap<String, String>,
    /// The application's own properties, by their names in AMQP.
    pub properties: BTreeMap<String, String>,
    /// Whether the body is an envelope.
    pub is_envelope: bool,
    /// The body.
    pub body: Bytes,
}

impl Unencoded {
    /// Fails if a consumer would take it for poison, or AMQP cannot carry it.
    pub(super) fn check(&self) -> Result<(), Error> {
        check_metadata(&self.metadata)?;
        self.metadata.check_tenant().map_err(invalid)?;
        check_headers(&self.headers)?;
        match &self.payload {
            Payload::Bytes { content_type, .. } => check_identifier("content type", content_type),
            Payload::Json(_) => Ok(()),
        }
    }

    /// When it happened, in RFC 3339.
    pub(super) fn time(&self) -> Result<String, Error> {
        match self.attributes.get(TIME) {
            Some(given) => time::as_given(given).ok_or_else(|| invalid("time is not RFC 3339")),
            None => time::format(self.occurred_at)
                .ok_or_else(|| invalid("it occurred outside the years 0 to 9999")),
        }
    }

    /// That of its payload.
    pub(super) fn content_type(&self) -> Cow<'static, str> {
        match (&self.payload, self.attributes.get(CONTENT_TYPE)) {
            (Payload::Bytes { content_type, .. }, _) => content_type.clone().into(),
            (Payload::Json(_), Some(given)) if content_type::is_json(given) => {
                content_type::in_utf8(given).into_owned().into()
            }
            (Payload::Json(_), _) => JSON.into(),
        }
    }
}

impl EncodedEvent {
    /// One whose body is this envelope.
    pub fn envelope(metadata: Metadata, body: Bytes) -> Self {
        Self {
            metadata,
            content_type: JSON.into(),
            timestamp: None,
            headers: BTreeMap::new(),
            properties: BTreeMap::new(),
            is_envelope: true,
            body,
        }
    }

    /// Gives it properties of the application's own, which only a `Raw` message can have.
    pub fn with_properties(
        self,
        format: Format,
        properties: BTreeMap<String, String>,
    ) -> Result<Self, Error> {
        if properties.is_empty() {
            return Ok(self);
        }
        if format != Format::Raw {
            return Err(invalid(
                "to set properties, set `format: Raw` on that entry of spec.events",
            ));
        }
        properties::set(&mut Properties::default(), &properties)?;
        Ok(Self { properties, ..self })
    }

    /// The message that carries it.
    pub fn to_message(&self) -> Result<Message, Error> {
        let metadata = &self.metadata;
        // A row of an outbox may have been written by hand.
        check_metadata(metadata)?;
        check_identifier("content type", &self.content_type)?;
        check_headers(&self.headers)?;

        let mut all = Headers::default();
        all.insert(headers::VERSION, metadata.version);
        for (name, value) in [
            (headers::TRACEPARENT, &metadata.trace.parent),
            (headers::TRACESTATE, &metadata.trace.state),
            (headers::BAGGAGE, &metadata.trace.baggage),
            (headers::CORRELATION_ID, &metadata.correlation_id),
            (headers::TENANT_ID, &metadata.tenant_id),
            (headers::KEY, &metadata.key),
        ] {
            if let Some(value) = value {
                all.insert(name, value.as_str());
            }
        }
        if let Some(key) = &metadata.key {
            all.insert(headers::BUCKET, &*bucket_of(key).to_string());
        }
        for (name, value) in &self.headers {
            all.insert(name, value.as_str());
        }
        if all.is_resend() {
            all.mark_resend();
        }
        // An inherited correlation id may be too long for the property. The header still has it.
        let correlation_id = metadata.correlation_id.clone();
        let mut properties = Properties {
            content_type: Some(self.content_type.to_string()),
            message_type: Some(metadata.event_type.clone()),
            message_id: Some(metadata.id.clone()),
            correlation_id: correlation_id.filter(|id| is_short_string(id)),
            timestamp: self.timestamp,
            headers: all,
            ..Properties::default()
        };
        properties::set(&mut properties, &self.properties)?;
        Ok(Message {
            properties,
            body: self.body.clone(),
        })
    }
}

/// The bucket of a key. Every producer of the key must agree on it, for ever.
pub fn bucket_of(key: &str) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(key.as_bytes());
    crc.sum() % u32::from(BUCKETS)
}

fn check_metadata(metadata: &Metadata) -> Result<(), Error> {
    check_identifier("id", &metadata.id)?;
    check_identifier("type", &metadata.event_type)?;
    metadata
        .key
        .iter()
        .try_for_each(|key| check_identifier("key", key))
}

/// Whether only Garenne or the broker may write this header.
pub fn is_reserved(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    headers::is_own(&lower) || copy::is_harmful(name) || lower.starts_with("x-garenne-")
}

fn check_headers(own: &BTreeMap<String, String>) -> Result<(), Error> {
    // The header of a resend is among them as text, which is how an outbox stores it.
    for name in own.keys().filter(|&name| name != headers::RESEND) {
        check_identifier("name of a header", name)?;
        if is_reserved(name) {
            return Err(invalid(format_args!(
                "the header {name:?} is reserved for Garenne or the broker"
            )));
        }
    }
    let sizes = own.iter().map(|(name, value)| name.len() + value.len() + 6);
    match sizes.sum() {
        ..=MAX_HEADER_BYTES => Ok(()),
        size => Err(invalid(format_args!(
            "its headers have {size} bytes, and may have {MAX_HEADER_BYTES}"
        ))),
    }
}

pub(super) fn check_identifier(field: &str, text: &str) -> Result<(), Error> {
    if !text.is_empty() && is_short_string(text) {
        return Ok(());
    }
    let size = text.len();
    Err(invalid(format_args!(
        "the {field} has {size} bytes: it must have 1 to 255, and no NUL"
    )))
}

pub(super) fn invalid(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidEvent, why)
}
