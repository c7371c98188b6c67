//! The key of a message.

use garenne_amqp::{
    format::{self, encoding, without_bom},
    message::{Message, headers},
};
use garenne_crds::Format;
use serde_json::Value;

use super::lanes::Lane;

/// `format` is absent for a type that the binding does not list. `limit` is the most bytes that a
/// body may unpack to.
pub(super) fn lane_of(
    message: &Message,
    pointer: Option<&str>,
    format: Option<Format>,
    limit: usize,
) -> Lane {
    match pointer.map(|pointer| at_pointer(message, pointer, limit)) {
        None | Some(Lane::Free) => {}
        Some(lane) => return lane,
    }
    // Garenne's publishers repeat the key here, which saves reading the body twice.
    if let Some(key) = message.properties.headers.scalar(headers::KEY) {
        return Lane::Key(key.into());
    }
    match format.map(|format| format::decode(format, "", message, limit)) {
        Some(Ok((event, _))) => event
            .metadata
            .key
            .map_or(Lane::Free, |key| Lane::Key(key.into())),
        Some(Err(_)) | None => Lane::Unknown,
    }
}

fn at_pointer(message: &Message, pointer: &str, limit: usize) -> Lane {
    let body = encoding::decode(message, limit).ok();
    let json = body.and_then(|it| serde_json::from_slice::<Value>(without_bom(&it.body)).ok());
    match json.as_ref().map(|json| json.pointer(pointer)) {
        None => Lane::Unknown,
        Some(None | Some(Value::Null)) => Lane::Free,
        Some(Some(Value::String(text))) => Lane::Key(text.as_str().into()),
        Some(Some(other)) => Lane::Key(other.to_string().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_comes_from_the_pointer_then_the_header_then_the_format() {
        let envelope = r#"{"id":"1","type":"a","version":1,"occurredAt":"2026-03-04T05:06:07Z",
            "key":"own","payload":{"a/b":42,"c":"42","none":null}}"#;
        let key = |text: &str| Lane::Key(text.into());
        let enveloped = Some(Format::Envelope);
        for (body, pointer, header, format, expected) in [
            (envelope, Some("/payload/a~1b"), Some("h"), None, key("42")),
            (envelope, Some("/payload/c"), None, None, key("42")),
            (envelope, Some("/payload/none"), Some("h"), None, key("h")),
            (envelope, Some("/absent"), None, enveloped, key("own")),
            (envelope, None, None, enveloped, key("own")),
            (envelope, None, None, Some(Format::Raw), Lane::Free),
            (envelope, None, None, None, Lane::Unknown),
            ("\u{feff}[7]", Some("/0"), None, None, key("7")),
            ("{", Some("/a"), Some("h"), enveloped, Lane::Unknown),
            ("{", None, Some("h"), enveloped, key("h")),
            ("{", None, None, enveloped, Lane::Unknown),
        ] {
            let mut message = Message {
                body: body.into(),
                ..Message::default()
            };
            if let Some(header) = header {
                message.properties.headers.insert(headers::KEY, header);
            }
            let lane = lane_of(&message, pointer, format, 1000);
            assert_eq!(lane, expected, "{body} {pointer:?} {header:?} {format:?}");
        }
    }
}
