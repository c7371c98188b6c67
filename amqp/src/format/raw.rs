//! The format `Raw`: the body is the payload, and the rest comes from the properties.

use std::time::SystemTime;

use bytes::Bytes;

use super::{
    encoded::{EncodedEvent, Payload, Unencoded},
    metadata::{DecodedEvent, Fingerprint, Metadata, Poison, Trace},
};
use crate::message::{Properties, headers, time};

/// Reads a message as an event of this type.
pub(super) fn decode(
    event_type: &str,
    properties: &Properties,
    body: Bytes,
) -> Result<DecodedEvent, Poison> {
    let non_empty = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let header = |name| properties.headers.text(name).map(String::from);

    let correlation_id = non_empty(&properties.correlation_id);
    let message_id = non_empty(&properties.message_id);
    let id_is_shared = message_id.is_none() && correlation_id.is_some();
    let id = message_id.or_else(|| correlation_id.clone());
    let metadata = Metadata {
        id: id.unwrap_or_default(),
        event_type: event_type.into(),
        version: properties.headers.number(headers::VERSION).unwrap_or(1),
        trace: Trace::of(&properties.headers),
        correlation_id: correlation_id.or_else(|| header(headers::CORRELATION_ID)),
        tenant_id: header(headers::TENANT_ID),
        key: properties.headers.scalar(headers::KEY),
    };
    metadata.check_tenant()?;

    let sent_at = properties.timestamp.and_then(time::from_number);
    let tenant = metadata.tenant_id.as_deref();
    Ok(DecodedEvent {
        time: None,
        fingerprint: id_is_shared.then(|| Fingerprint::of(tenant, &body)),
        metadata,
        occurred_at: sent_at.unwrap_or_else(SystemTime::now),
        attributes: Default::default(),
        payload: body,
    })
}

pub(super) fn encode(event: Unencoded) -> EncodedEvent {
    let since_1970 = event.occurred_at.duration_since(SystemTime::UNIX_EPOCH);
    let content_type = event.content_type();
    let body = match event.payload {
        Payload::Json(json) => String::from(Box::<str>::from(json)).into(),
        Payload::Bytes { bytes, .. } => bytes,
    };
    EncodedEvent {
        metadata: event.metadata,
        content_type,
        timestamp: since_1970.ok().map(|since| since.as_secs()),
        headers: event.headers,
        properties: Default::default(),
        is_envelope: false,
        body,
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn a_timestamp_means_the_same_in_each_unit_that_producers_use() {
        let seconds = 1_772_359_200;
        for factor in [1, 1_000, 1_000_000, 1_000_000_000] {
            let properties = Properties {
                timestamp: Some(seconds * factor),
                ..Properties::default()
            };
            let occurred_at = decode("a", &properties, Bytes::new()).unwrap().occurred_at;
            assert_eq!(
                occurred_at,
                UNIX_EPOCH + Duration::from_secs(seconds),
                "{factor}"
            );
        }
    }
}
