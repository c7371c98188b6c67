//! An event as a request: a CloudEvent in binary mode.

use garenne::{AssignedId, Bytes, Context, Event, Failure, OrFail, Outcome};
use http_body_util::Full;
use hyper::{
    HeaderMap, Method, Request, Uri,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderName, HeaderValue},
};

use super::Target;
use crate::{
    amqp_fields,
    cloud_events::{self, BYTES, EVENT_FORMATS, JSON, PREFIX},
};

/// With the other headers, that stays within the 100 that many servers take.
const MAX_ATTRIBUTES: usize = 80;
const MAX_HEADER_BYTES: usize = 128 << 10;
/// No extension may stand in for these.
const NOT_EXTENSIONS: [&str; 5] = [
    "data",
    "datacontenttype",
    "traceparent",
    "tracestate",
    "baggage",
];

/// A header's name that is checked and stored once, and not for each request.
macro_rules! name {
    ($name:literal) => {
        const { HeaderName::from_static($name) }
    };
}

/// `default_source` is for an event that was no CloudEvent. It fails for one that HTTP cannot carry.
pub fn build(
    event: &Event<Bytes>,
    context: &Context,
    target: &Target,
    default_source: &str,
) -> Outcome<Request<Full<Bytes>>> {
    let delivery = &event.delivery;
    let path = target.path(&delivery.consumer, &delivery.routing_key);
    let body = body_of(event);
    let mut request = post(target, path.reject("TYPE_UNFIT_FOR_PATH")?, body.clone());
    let headers = request.headers_mut();
    // Some servers refuse an empty body that is labelled as JSON.
    if !body.is_empty() || !event.content_type().is_none_or(cloud_events::is_json) {
        headers.insert(CONTENT_TYPE, content_type(event));
    }
    // Producers write all kinds of words there, and what is JSON is not compressed.
    if let Some(coding) = event.content_encoding()
        && cloud_events::parse_json(&body).is_err()
    {
        let coding = ascii(coding).ok_or_else(|| Failure::reject("ENCODING_UNFIT_FOR_HEADER"))?;
        headers.insert(CONTENT_ENCODING, coding);
    }
    add_attributes(headers, event, default_source)?;
    amqp_fields::add(headers, event);
    headers.insert(name!("garenne-inbox-key"), event.inbox_key().try_into()?);
    if let Some(id) = event.assigned_id() {
        let origin = match id.is_reassigned() {
            true => "reassigned",
            false => "assigned",
        };
        headers.insert("garenne-id", HeaderValue::from_static(origin));
    }
    for (name, value) in [
        ("traceparent", &context.traceparent),
        ("tracestate", &context.tracestate),
        ("baggage", &context.baggage),
    ] {
        // W3C has these in ASCII, with an encoding of their own. Anything else is no trace.
        if let Some(value) = value.as_deref().and_then(ascii) {
            headers.insert(name, value);
        }
    }
    let sizes = headers
        .iter()
        .map(|(name, it)| name.as_str().len() + it.len());
    if sizes.sum::<usize>() > MAX_HEADER_BYTES {
        return Err(too_large());
    }
    Ok(request)
}

pub fn body_of(event: &Event<Bytes>) -> Bytes {
    match event.has_payload() {
        true => event.payload.clone(),
        false => Bytes::new(),
    }
}

pub fn post(target: &Target, path: Uri, body: Bytes) -> Request<Full<Bytes>> {
    let length = body.len();
    let mut request = Request::new(Full::new(body));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = path;
    let headers = request.headers_mut();
    headers.reserve(16);
    headers.insert(HOST, target.host_header.clone());
    headers.insert(CONTENT_LENGTH, length.into());
    request
}

fn add_attributes(headers: &mut HeaderMap, event: &Event<Bytes>, default_source: &str) -> Outcome {
    // A raw message may have none, and a CloudEvent must.
    let id = event.assigned_id().map_or(&*event.id, AssignedId::as_str);
    let source = event.attributes.get("source");
    let source = source.map_or(default_source, String::as_str);
    let time = event.time();
    let version = event.version.to_string();
    let attempt = event.delivery.attempt.to_string();
    let own = [
        (name!("ce-specversion"), Some("1.0")),
        (name!("ce-id"), Some(id)),
        (name!("ce-type"), Some(&*event.event_type)),
        (name!("ce-source"), Some(source)),
        (name!("ce-time"), time.as_deref()),
        (name!("ce-eventversion"), Some(&version)),
        (name!("ce-attempt"), Some(&attempt)),
        (name!("ce-routingkey"), Some(&*event.delivery.routing_key)),
        (name!("ce-partitionkey"), event.key.as_deref()),
        (name!("ce-correlationid"), event.correlation_id.as_deref()),
        (name!("ce-tenantid"), event.tenant_id.as_deref()),
    ];
    for (name, value) in &own {
        if let Some(value) = value {
            headers.insert(name, encoded(value)?);
        }
    }

    if own.len() + event.attributes.len() > MAX_ATTRIBUTES {
        return Err(too_large());
    }
    for (name, value) in &event.attributes {
        // A structured event may have any names, and headers know no case.
        let name = name.to_ascii_lowercase();
        let header = format!("{PREFIX}{name}");
        let is_extension = cloud_events::is_attribute_name(&name)
            && !NOT_EXTENSIONS.contains(&name.as_str())
            && own.iter().all(|(own, _)| own.as_str() != header);
        if is_extension {
            let header = HeaderName::try_from(header).map_err(|_| too_large())?;
            headers.insert(header, encoded(value)?);
        }
    }
    Ok(())
}

fn content_type(event: &Event<Bytes>) -> HeaderValue {
    // With one of the event formats, an SDK would take the attributes from the payload.
    let is_fit = |name: &&str| {
        let media_type = cloud_events::media_type(name);
        !media_type.is_empty() && !media_type.starts_with(EVENT_FORMATS)
    };
    let named = event.content_type().filter(is_fit).and_then(ascii);
    named.unwrap_or_else(|| match cloud_events::parse_json(&event.payload) {
        Ok(_) => HeaderValue::from_static(JSON),
        Err(_) => HeaderValue::from_static(BYTES),
    })
}

fn ascii(text: &str) -> Option<HeaderValue> {
    text.parse().ok().filter(|_| text.is_ascii())
}

fn encoded(value: &str) -> Outcome<HeaderValue> {
    if value.len() > MAX_HEADER_BYTES {
        return Err(too_large());
    }
    Ok(cloud_events::encode(value).parse()?)
}

#[track_caller]
fn too_large() -> Failure {
    Failure::reject("ATTRIBUTES_TOO_LARGE")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event<'a>(
        attributes: impl IntoIterator<Item = (impl Into<String>, &'a str)>,
    ) -> Event<Bytes> {
        let mut event = Event::of_type("a.b", Bytes::from_static(b"{}"));
        let owned = attributes.into_iter().map(|(a, b)| (a.into(), b.into()));
        event.attributes.extend(owned);
        event
    }

    fn headers(event: &Event<Bytes>, context: &Context) -> Outcome<HeaderMap> {
        let target = "http://app/".parse().unwrap();
        let request = build(event, context, &target, "/events")?;
        Ok(request.into_parts().0.headers)
    }

    #[test]
    fn no_extension_stands_in_for_an_attribute_or_adds_a_header() {
        let mut event = event([
            ("source", "/shop"),
            ("datacontenttype", "application/cloudevents+json"),
            ("attempt", "9"),
            ("TenantId", "other"),
            ("DATA", "1"),
            ("a: b\r\nadmin", "1"),
            ("myRegion", "eu"),
        ]);
        event.headers_mut().insert("ce-attempt", "9");
        let mut context = Context::default();
        context.traceparent = Some("00\r\nadmin: 1".into());
        let headers = headers(&event, &context).unwrap();
        let mut names = Vec::from_iter(headers.keys().map(HeaderName::as_str));
        names.sort_unstable();
        assert_eq!(
            names.join(" "),
            "ce-attempt ce-eventversion ce-id ce-myregion ce-routingkey ce-source ce-specversion \
             ce-time ce-type content-length content-type garenne-amqp-headers garenne-inbox-key host"
        );
        assert_eq!(headers["ce-attempt"], "1");
        assert_eq!(headers["ce-id"].len(), 36);
        assert_eq!(headers["content-type"], JSON);
    }

    #[test]
    fn attributes_beyond_the_limits_are_rejected() {
        let long = "é".repeat(30_000);
        for event in [
            event([("a", &*long)]),
            event([("a".repeat(70_000), "1")]),
            event((0..50_000).map(|number| (format!("a{number}"), "1"))),
        ] {
            let failure = headers(&event, &Context::default()).unwrap_err();
            assert!(failure.is_rejection() && failure.code() == "ATTRIBUTES_TOO_LARGE");
        }
    }
}
