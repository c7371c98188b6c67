//! The format `CloudEvents`, version 1.0. It reads structured and binary mode, and writes structured
//! mode.

use std::{collections::BTreeMap, time::SystemTime};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    content_type::{self, is_json, media_type},
    encoded::{EncodedEvent, Payload, Unencoded, invalid},
    json,
    metadata::{BAD_TENANT, DecodedEvent, Metadata, Poison, Trace},
};
use crate::{
    error::Error,
    message::{Headers, Properties, time},
};

/// The attribute that names where an event comes from.
pub const SOURCE: &str = "source";
const STRUCTURED: &str = "application/cloudevents+json";
/// The attribute that names the media type of its data.
pub const CONTENT_TYPE: &str = "datacontenttype";
/// The attribute that says when it happened.
pub const TIME: &str = "time";
/// What producers put before an attribute's name in binary mode. Knative puts nothing.
const PREFIXES: [&str; 4] = ["cloudEvents_", "cloudEvents:", "ce-", ""];
/// The attributes that are written from the event's own fields.
const DERIVED: [&str; 11] = [
    "specversion",
    "id",
    "type",
    "data",
    "eventversion",
    "correlationid",
    "tenantid",
    "partitionkey",
    "traceparent",
    "tracestate",
    "baggage",
];

type Attributes = BTreeMap<String, String>;

pub(crate) fn decode(properties: &Properties, body: Bytes) -> Result<DecodedEvent, Poison> {
    let (mut attributes, payload) = read(properties, body)?;
    let mut take = |name: &str| attributes.remove(name).filter(|value| !value.is_empty());
    if take("specversion").as_deref() != Some("1.0") {
        return Err("the CloudEvent's specversion is missing, or not 1.0".into());
    }
    let version = take("eventversion").map(|version| version.parse().ok());
    let time = take(TIME);
    let metadata = Metadata {
        id: take("id").ok_or("the CloudEvent's id is missing")?,
        event_type: take("type").ok_or("the CloudEvent's type is missing")?,
        version: version
            .unwrap_or(Some(1))
            .ok_or("eventversion is no whole number")?,
        trace: Trace {
            parent: take("traceparent"),
            state: take("tracestate"),
            baggage: take("baggage"),
        },
        correlation_id: take("correlationid"),
        tenant_id: take("tenantid"),
        key: take("partitionkey"),
    };
    metadata.check_tenant()?;
    if attributes.get(SOURCE).is_none_or(String::is_empty) {
        return Err("the CloudEvent's source is missing".into());
    }
    let occurred_at = (time.as_deref()).map_or_else(|| Some(SystemTime::now()), time::parse);
    Ok(DecodedEvent {
        metadata,
        fingerprint: None,
        occurred_at: occurred_at.ok_or("the CloudEvent's time is not RFC 3339")?,
        time,
        attributes,
        payload,
    })
}

/// The id alone, which a message may have that is poison for another reason.
pub(crate) fn id_of(properties: &Properties, body: &Bytes) -> Option<String> {
    let (mut attributes, _) = read(properties, body.clone()).ok()?;
    attributes.get("specversion")?;
    attributes.remove("id")
}

fn read(properties: &Properties, body: Bytes) -> Result<(Attributes, Bytes), Poison> {
    let media_type = media_type(properties.content_type.as_deref().unwrap_or_default());
    if media_type.starts_with("application/cloudevents") && media_type != STRUCTURED {
        return Err("it is a batch of CloudEvents, or in another format than JSON".into());
    }
    match binary_attributes(&properties.headers) {
        Some(mut attributes) if media_type != STRUCTURED => {
            if let Some(content_type) = &properties.content_type {
                attributes.insert(CONTENT_TYPE.into(), content_type.clone());
            }
            // AMQP 1.0 has the time as a number, and so has the Python SDK's binding for it.
            if let Some(text) = attributes.get_mut(TIME)
                && let Some(time) = text.parse().ok().and_then(time::from_number)
                && let Some(formatted) = time::format(time)
            {
                *text = formatted;
            }
            Ok((attributes, body))
        }
        // Some producers send structured mode as plain application/json.
        _ => read_structured(&body),
    }
}

fn binary_attributes(headers: &Headers) -> Option<Attributes> {
    PREFIXES.into_iter().find_map(|prefix| {
        let mut attributes = Attributes::new();
        for (header, _) in headers.iter() {
            if let Some((start, name)) = header.split_at_checked(prefix.len())
                && start.eq_ignore_ascii_case(prefix)
                && let name = name.to_ascii_lowercase()
                && is_attribute_name(&name)
                && let Some(value) = headers.scalar(header)
            {
                attributes.insert(name, value);
            }
        }
        attributes.contains_key("specversion").then_some(attributes)
    })
}

fn read_structured(body: &Bytes) -> Result<(Attributes, Bytes), Poison> {
    let mut fields = BTreeMap::new();
    json::fields(body, |name, value| {
        fields.insert(name.into_owned(), str::from_utf8(value).ok()?);
        Some(())
    })
    .ok_or("it is no CloudEvent: no header has a specversion, and the body is no JSON object")?;
    fields.retain(|_, value| *value != "null");
    let data = fields.remove("data");
    let data_base64 = fields.remove("data_base64");
    let mut attributes = Attributes::new();
    for (name, value) in fields {
        let is_flag = matches!(value, "true" | "false");
        match json::identifier(value).or_else(|| is_flag.then(|| value.into())) {
            Some(text) => drop(attributes.insert(name, text)),
            None if name == "tenantid" => return Err(BAD_TENANT.into()),
            None if name == "eventversion" => drop(attributes.insert(name, value.into())),
            None => {}
        }
    }

    let is_json = attributes
        .get(CONTENT_TYPE)
        .is_none_or(|name| is_json(name));
    let payload = match (data, data_base64) {
        (Some(_), Some(_)) => return Err("the CloudEvent has both data and data_base64".into()),
        (Some(data), None) => match (!is_json).then(|| json::string(data)).flatten() {
            Some(text) => text.into(),
            None => body.slice_ref(data.as_bytes()),
        },
        (None, Some(data)) => {
            let bytes = json::string(data).and_then(|text| STANDARD.decode(text).ok());
            bytes
                .ok_or("the CloudEvent's data_base64 is not Base64")?
                .into()
        }
        (None, None) if is_json => Bytes::from_static(b"null"),
        (None, None) => Bytes::new(),
    };
    // What stands in `data` is UTF-8 with the event around it, whatever it once was.
    match attributes.get_mut(CONTENT_TYPE) {
        Some(named) if is_json || data.is_some() => {
            let payload = match data_base64 {
                Some(_) => content_type::to_utf8(named, &payload)?,
                None => payload,
            };
            *named = content_type::in_utf8(named).into();
            Ok((attributes, payload))
        }
        _ => Ok((attributes, payload)),
    }
}

#[derive(Serialize)]
struct Structured<'a> {
    #[serde(flatten)]
    attributes: BTreeMap<&'a str, &'a str>,
    eventversion: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
}

/// The event's attributes must have a source.
pub(super) fn encode(event: Unencoded) -> Result<EncodedEvent, Error> {
    let mut attributes = BTreeMap::new();
    for (name, value) in &event.attributes {
        if !is_attribute_name(name) || DERIVED.contains(&name.as_str()) || value.is_empty() {
            return Err(invalid(format_args!(
                "the attribute {name:?} must have a value, a name of lower-case letters and \
                 digits, and none of these names: {}",
                DERIVED.join(", ")
            )));
        }
        attributes.insert(name.as_str(), value.as_str());
    }
    let (data, data_base64) = match &event.payload {
        Payload::Json(json) => (Some(&**json).filter(|json| json.get() != "null"), None),
        Payload::Bytes { bytes, .. } => (None, Some(STANDARD.encode(bytes))),
    };
    let metadata = &event.metadata;
    let time = event.time()?;
    let content_type = event.content_type();
    attributes.extend([
        ("specversion", "1.0"),
        ("id", &metadata.id),
        ("type", &metadata.event_type),
        (TIME, &time),
        (CONTENT_TYPE, &content_type),
    ]);
    for (name, value) in [
        ("correlationid", &metadata.correlation_id),
        ("tenantid", &metadata.tenant_id),
        ("partitionkey", &metadata.key),
        ("traceparent", &metadata.trace.parent),
        ("tracestate", &metadata.trace.state),
        ("baggage", &metadata.trace.baggage),
    ] {
        attributes.extend(value.as_deref().map(|value| (name, value)));
    }
    let structured = Structured {
        attributes,
        eventversion: metadata.version,
        data,
        data_base64,
    };
    let body = serde_json::to_vec(&structured).map_err(invalid)?;
    Ok(EncodedEvent {
        metadata: event.metadata,
        content_type: STRUCTURED.into(),
        timestamp: None,
        headers: event.headers,
        properties: BTreeMap::new(),
        is_envelope: false,
        body: body.into(),
    })
}

fn is_attribute_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    !name.is_empty() && name.bytes().all(is_allowed)
}

#[cfg(test)]
mod tests;
