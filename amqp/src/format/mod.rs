//! Events in their wire formats. Each of `envelope`, `cloud_events` and `raw` reads and writes one.

mod amqp10;
pub mod cloud_events;
pub mod content_type;
mod encoded;
pub mod encoding;
pub mod envelope;
mod json;
mod metadata;
pub mod properties;
mod raw;

use std::borrow::Cow;

use garenne_crds::Format;

pub use self::{
    encoded::{EncodedEvent, Payload, Unencoded, bucket_of, is_reserved},
    json::without_bom,
    metadata::{DecodedEvent, Fingerprint, Metadata, Poison, Trace},
};
use crate::{error::Error, message::Message};

/// Writes an event's body, unless a consumer would take it for poison or AMQP cannot carry it.
pub fn encode(format: Format, event: Unencoded) -> Result<EncodedEvent, Error> {
    event.check()?;
    match format {
        Format::Raw => Ok(raw::encode(event)),
        Format::CloudEvents => cloud_events::encode(event),
        _ => envelope::encode(event),
    }
}

/// Reads a message whose body may unpack to `limit` bytes. `event_type` is that of a `Raw` one.
///
/// Gives the event, and the message as [`encoding::decode`] leaves it.
pub fn decode<'a>(
    format: Format,
    event_type: &str,
    message: &'a Message,
    limit: usize,
) -> Result<(DecodedEvent, Cow<'a, Message>), Poison> {
    let plain = encoding::decode(message, limit)?;
    let Message { properties, body } = &*plain;
    let decoded = match format {
        Format::Raw => raw::decode(event_type, properties, body.clone()),
        Format::CloudEvents => cloud_events::decode(properties, body.clone()),
        _ => envelope::decode(body),
    };
    let mut event = decoded.map_err(|why| encoding::left_on(properties).unwrap_or(why))?;
    event.metadata.trace = event.metadata.trace.or_from(&properties.headers);
    Ok((event, plain))
}
