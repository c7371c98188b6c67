//! The ways in which a request holds events: binary, structured and batch mode, and plain JSON.

use axum::http::{HeaderMap, header};
use base64::{Engine, engine::general_purpose::STANDARD};
use garenne::{Bytes, Context};
use serde_json::value::RawValue;

use super::{
    event::{self, Attributes, Data, MAX_ATTRIBUTES, Prepared},
    json,
    problem::Problem,
};
use crate::{
    amqp_fields,
    cloud_events::{self, EVENT_FORMATS, PREFIX},
};

const STRUCTURED: &str = "application/cloudevents+json";
const BATCH: &str = "application/cloudevents-batch+json";
const RESEND: &str = "garenne-resend";
const MAX_BATCH_EVENTS: usize = 1000;
/// W3C's limit on baggage. A longer header of a trace is ignored.
const MAX_TRACE_BYTES: usize = 8 << 10;

/// The events of `POST /publish/<publisher>`.
pub fn read_cloud_events(headers: &HeaderMap, body: &Bytes) -> Result<Vec<Prepared>, Problem> {
    let events = read_any_mode(headers, body)?.into_iter();
    events
        .map(|event| with_request_headers(event, headers))
        .collect()
}

fn read_any_mode(headers: &HeaderMap, body: &Bytes) -> Result<Vec<Prepared>, Problem> {
    let context = trace_of(headers);
    let event = match media_type_of(headers)?.as_str() {
        BATCH => return read_batch(parse(&in_utf8(headers, body)?)?, &context),
        STRUCTURED => read_structured(parse(&in_utf8(headers, body)?)?, &context),
        other if other.starts_with(EVENT_FORMATS) => Err(Problem::unsupported(format_args!(
            "the event formats are {STRUCTURED} and {BATCH}"
        ))),
        _ => {
            let attributes = attributes_of(headers)?;
            event::require_cloud_event(&attributes)?;
            event::prepare(attributes, Data::Bytes(body.clone()), &context)
        }
    };
    Ok(vec![event?])
}

/// The event of `POST /publish/<publisher>/<type>`. Attributes in headers are optional.
pub fn read_plain(
    event_type: &str,
    headers: &HeaderMap,
    body: &Bytes,
) -> Result<Prepared, Problem> {
    if media_type_of(headers)?.starts_with(EVENT_FORMATS) {
        return Err(Problem::unsupported(
            "post a CloudEvent to /publish/<publisher>, without its type",
        ));
    }
    let mut attributes = attributes_of(headers)?;
    let named = attributes.insert("type".into(), event_type.into());
    if named.is_some_and(|named| named != event_type) {
        return Err(Problem::invalid("ce-type is not the type in the path"));
    }
    let body = in_utf8(headers, body)?;
    let event = event::prepare(attributes, Data::Json(parse(&body)?), &trace_of(headers))?;
    with_request_headers(event, headers)
}

fn in_utf8(headers: &HeaderMap, json: &Bytes) -> Result<Bytes, Problem> {
    let content_type = text(headers, header::CONTENT_TYPE.as_str());
    event::to_utf8(content_type.as_deref(), json)
}

fn parse(json: &[u8]) -> Result<&RawValue, Problem> {
    cloud_events::parse_json(json).map_err(|error| event::no_json(&error))
}

/// Applies what a request says of all its events.
fn with_request_headers(mut event: Prepared, headers: &HeaderMap) -> Result<Prepared, Problem> {
    let read = |name| amqp_fields::read(headers, name).map_err(Problem::invalid);
    for (name, value) in read(amqp_fields::HEADERS)? {
        // The one header of ours that a draft takes.
        if name == "x-resend" {
            return Err(Problem::invalid(
                "the header \"x-resend\" is reserved: send Garenne-Resend",
            ));
        }
        event.draft = event.draft.header(name, value);
    }
    for (name, value) in read(amqp_fields::PROPERTIES)? {
        event.draft = event.draft.property(name, value);
    }
    with_resend_header(event, headers)
}

/// A value that is passed over would let work run twice, so it is refused.
fn with_resend_header(event: Prepared, headers: &HeaderMap) -> Result<Prepared, Problem> {
    let value = headers
        .get(RESEND)
        .map(|value| value.as_bytes().to_ascii_lowercase());
    match value.as_deref() {
        None | Some(b"false") => Ok(event),
        Some(b"true") => Ok(Prepared {
            draft: event.draft.resend(),
            ..event
        }),
        Some(_) => Err(Problem::invalid("Garenne-Resend is neither true nor false")),
    }
}

fn media_type_of(headers: &HeaderMap) -> Result<String, Problem> {
    let encoding = headers.get(header::CONTENT_ENCODING);
    if encoding.is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::unsupported(
            "the body may have no Content-Encoding",
        ));
    }
    let content_type = text(headers, header::CONTENT_TYPE.as_str());
    Ok(cloud_events::media_type(&content_type.unwrap_or_default()))
}

fn trace_of(headers: &HeaderMap) -> Context {
    let mut context = Context::default();
    let field = |name| text(headers, name).filter(|value| value.len() <= MAX_TRACE_BYTES);
    context.traceparent = field("traceparent");
    context.tracestate = field("tracestate");
    context.baggage = field("baggage");
    context
}

fn text(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(headers.get(name)?.to_str().ok()?.into())
}

fn attributes_of(headers: &HeaderMap) -> Result<Attributes, Problem> {
    let mut attributes = Attributes::new();
    for (header, value) in headers {
        let Some(name) = header.as_str().strip_prefix(PREFIX) else {
            continue;
        };
        check_name(name)?;
        let value = cloud_events::decode(value.as_bytes()).ok_or_else(|| {
            Problem::invalid(format_args!("{header} is not percent-encoded UTF-8"))
        })?;
        if attributes.insert(name.into(), value).is_some() {
            return Err(Problem::invalid(format_args!("{header} is there twice")));
        }
    }
    let content_type = text(headers, header::CONTENT_TYPE.as_str());
    attributes.extend(content_type.map(|value| ("datacontenttype".into(), value)));
    Ok(attributes)
}

fn read_batch(batch: &RawValue, context: &Context) -> Result<Vec<Prepared>, Problem> {
    let events = json::elements(batch, MAX_BATCH_EVENTS).map_err(|error| match error {
        json::Error::OtherType => Problem::invalid("a batch is a JSON array"),
        json::Error::TooMany => {
            Problem::too_large(format_args!("a batch may have {MAX_BATCH_EVENTS} events"))
        }
    })?;
    let read = |(event, number)| {
        read_structured(event, context).map_err(|problem| Problem {
            detail: format!("event {number} of the batch: {}", problem.detail),
            ..problem
        })
    };
    events.into_iter().zip(1..).map(read).collect()
}

fn read_structured(event: &RawValue, context: &Context) -> Result<Prepared, Problem> {
    let fields = json::fields(event, MAX_ATTRIBUTES + 1).map_err(|error| match error {
        json::Error::OtherType => Problem::invalid("a CloudEvent is a JSON object"),
        json::Error::TooMany => event::too_many_attributes(),
    })?;
    let mut attributes = Attributes::new();
    let mut data = None;
    let mut data_base64 = None;
    for (name, value) in fields.into_iter().filter(|(_, it)| it.get() != "null") {
        match name.as_str() {
            "data" => data = Some(value),
            "data_base64" => data_base64 = Some(value),
            _ => {
                check_name(&name)?;
                let value = json::scalar(value).ok_or_else(|| {
                    Problem::invalid(format_args!("{name:.64} is no string, number or boolean"))
                })?;
                attributes.insert(name, value);
            }
        }
    }
    event::require_cloud_event(&attributes)?;

    let content_type = attributes.get_mut("datacontenttype");
    let is_json = (content_type.as_ref()).is_none_or(|name| cloud_events::is_json(name));
    // What stands in `data` is UTF-8 with the event around it, whatever it once was.
    if let Some(name) = content_type.filter(|_| data.is_some()) {
        *name = cloud_events::in_utf8(name).into();
    }
    let data = match (data, data_base64) {
        (Some(_), Some(_)) => return Err(Problem::invalid("it has both data and data_base64")),
        (Some(data), None) if is_json => Data::Json(data),
        (Some(data), None) => {
            let text = json::string(data).unwrap_or_else(|| data.get().into());
            Data::Bytes(text.into())
        }
        (None, Some(data)) => {
            let bytes = json::string(data).and_then(|text| STANDARD.decode(text).ok());
            let bytes = bytes.ok_or_else(|| Problem::invalid("data_base64 is not Base64"))?;
            Data::Bytes(bytes.into())
        }
        (None, None) => Data::Bytes(Bytes::new()),
    };
    event::prepare(attributes, data, context)
}

fn check_name(name: &str) -> Result<(), Problem> {
    if cloud_events::is_attribute_name(name) {
        return Ok(());
    }
    Err(Problem::invalid(format_args!(
        "an attribute's name has lower-case letters and digits, unlike \"{name:.64}\""
    )))
}
