//! Messages as Garenne sees them, whichever transport carries them, and a codec for each format.

pub(crate) mod cloud_events;
pub(crate) mod copy;
pub(crate) mod dead_letter;
mod edit;
mod encoded;
pub(crate) mod encoding;
pub(crate) mod envelope;
pub(crate) mod headers;
mod json;
mod metadata;
pub(crate) mod raw;
pub(crate) mod time;
pub(crate) mod unrouted;

use bytes::Bytes;
pub(crate) use encoded::{EncodedEvent, Payload, Unencoded};
pub use headers::{HeaderValue, Headers};
pub(crate) use metadata::{DecodedEvent, Fingerprint, Metadata, Poison, Trace};

use crate::error::Error;

/// A message. It has no `Debug`, which would show the body.
#[derive(Clone, Default)]
pub struct Message {
    /// Its properties and headers.
    pub properties: Properties,
    /// Its body.
    pub body: Bytes,
}

/// The AMQP properties that Garenne reads or passes on.
///
/// There is no `delivery_mode`, as every message is sent persistent. There is no `expiration`,
/// which would make a dead letter vanish.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties {
    /// The body's media type.
    pub content_type: Option<String>,
    /// The body's encoding.
    pub content_encoding: Option<String>,
    /// What ties the message to others.
    pub correlation_id: Option<String>,
    /// The message's id.
    pub message_id: Option<String>,
    /// The property `type`.
    pub message_type: Option<String>,
    /// The application that published it.
    pub app_id: Option<String>,
    /// The queue for replies.
    pub reply_to: Option<String>,
    /// The user that published it.
    pub user_id: Option<String>,
    /// Its priority.
    pub priority: Option<u8>,
    /// When it was published, in seconds since 1970.
    pub timestamp: Option<u64>,
    /// Its headers.
    pub headers: Headers,
}

/// Whether AMQP can carry the text as a name, a routing key or a property.
pub(crate) fn is_short_string(text: &str) -> bool {
    text.len() <= 255 && !text.contains('\0')
}

/// Checks the name of a queue, an exchange or a route.
pub(crate) fn check_name(text: &str) -> Result<&str, Error> {
    if is_short_string(text) {
        return Ok(text);
    }
    let why = format!("{text:?} is over 255 bytes or holds a NUL");
    Err(Error::configuration(why))
}

/// Some libraries start UTF-8 text with a byte-order mark, which a JSON parser refuses.
pub(crate) fn without_bom(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}
