//! A message's AMQP headers and properties over HTTP. Each set is one header that holds a JSON object
//! of strings, since HTTP keeps neither the case of a name nor every character. So none can pass for a
//! header of ours.

use std::{collections::BTreeMap, fmt::Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use garenne::{Event, HeaderValue as Field};
use hyper::{HeaderMap, header::HeaderValue};
use serde_json::{Value, json};

pub const HEADERS: &str = "garenne-amqp-headers";
pub const PROPERTIES: &str = "garenne-amqp-properties";
const OMITTED: &str = "garenne-amqp-omitted";
/// Some servers take 8 KiB of headers in all, and a stack trace in a header must not bury its event.
const MAX_HEADER_BYTES: usize = 4 << 10;
/// Of a publish. Each event of a batch gets a copy.
const MAX_MEMBERS: usize = 64;

/// Adds those of an event to its request. Of headers that do not fit, the largest are left out.
pub fn add<T>(request: &mut HeaderMap, event: &Event<T>) {
    let headers = event.producer_headers();
    let mut headers = Vec::from_iter(headers.map(|(name, value)| member(name, &text_of(value))));
    headers.sort_by_key(String::len);
    let mut size = 1;
    let fitting = headers.iter().take_while(|member| {
        size += member.len() + 1;
        size <= MAX_HEADER_BYTES
    });
    let omitted = headers.split_off(fitting.count()).len();
    if omitted > 0 {
        request.insert(OMITTED, omitted.into());
    }

    let properties = event.properties().into_iter();
    let properties = Vec::from_iter(properties.map(|(name, value)| member(name, &value)));
    for (name, members) in [(HEADERS, headers), (PROPERTIES, properties)] {
        if !members.is_empty() {
            let object = HeaderValue::try_from(format!("{{{}}}", members.join(",")));
            request.insert(name, object.expect("it is printable ASCII"));
        }
    }
}

/// What a request sets under this name.
pub fn read(request: &HeaderMap, name: &str) -> Result<BTreeMap<String, String>, String> {
    let objects = Vec::from_iter(request.get_all(name));
    let object = match objects[..] {
        [] => return Ok(BTreeMap::new()),
        [object] => object.as_bytes(),
        _ => return Err(format!("{name} is there twice")),
    };
    let members: BTreeMap<_, _> = serde_json::from_slice(object)
        .map_err(|_| format!("{name} is no JSON object of strings"))?;
    if object.len() > MAX_HEADER_BYTES || members.len() > MAX_MEMBERS {
        return Err(format!(
            "{name} may have {MAX_MEMBERS} members, and {MAX_HEADER_BYTES} bytes"
        ));
    }
    Ok(members)
}

/// A member of a JSON object, in printable ASCII.
fn member(name: &str, value: &str) -> String {
    let mut ascii = String::new();
    for unit in format!("{}:{}", json!(name), json!(value)).encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => ascii.push(byte.into()),
            _ => _ = write!(ascii, "\\u{unit:04x}"),
        }
    }
    ascii
}

fn text_of(value: &Field) -> String {
    match json_of(value) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

fn json_of(value: &Field) -> Value {
    match value {
        Field::Bool(flag) => json!(flag),
        Field::I8(number) => json!(number),
        Field::U8(number) => json!(number),
        Field::I16(number) => json!(number),
        Field::U16(number) => json!(number),
        Field::I32(number) => json!(number),
        Field::U32(number) => json!(number),
        Field::I64(number) => json!(number),
        Field::F32(number) => json!(number),
        Field::F64(number) => json!(number),
        Field::Timestamp(seconds) => json!(seconds),
        Field::Decimal { scale, value } => json!(f64::from(*value) / 10f64.powi((*scale).into())),
        Field::Text(bytes) | Field::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) => json!(text),
            Err(_) => json!(STANDARD.encode(bytes)),
        },
        Field::Array(items) => items.iter().map(json_of).collect(),
        Field::Table(table) => table.iter().map(|(name, it)| (name, json_of(it))).collect(),
        _ => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_and_text_come_back_from_a_header() {
        let tricky = ['"', '\\', '\r', '\n', '\0', '\x7f', 'é', '🐇', ',', '}'];
        for seed in 0..1000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut character = |_| match random.bool() {
                true => tricky[random.usize(..tricky.len())],
                false => random.char(..),
            };
            let name = String::from_iter((0..seed % 5).map(&mut character));
            let text = String::from_iter((0..seed % 12).map(&mut character));
            let mut event = Event::of_type("a", ());
            event.headers_mut().insert(&name, text.as_str());
            let mut request = HeaderMap::new();
            add(&mut request, &event);
            assert_eq!(read(&request, HEADERS), Ok([(name, text)].into()));
        }
    }
}
