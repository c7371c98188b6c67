//! Finding text in a letter, as the page shows it or as its body spells it.

use serde_json::Value;

use crate::{dead::record::Summary, text::indent_json};

/// What the page shows of a letter beside its body, with a line for each value.
pub(super) fn terms(summary: &Summary, about: &Value) -> String {
    let cause = &summary.cause;
    let died = summary
        .dead_at
        .map(|at| at.strftime("%F %T UTC").to_string());
    let own = [&summary.id, &cause.r#type, &cause.reason].into_iter();
    let optional = [
        &cause.code,
        &cause.location,
        &summary.detail,
        &summary.dead_by,
        &died,
    ];
    let mut lines = Vec::from_iter(own.chain(optional.into_iter().flatten()).cloned());
    // These names are ours, and every letter has them.
    for value in about.as_object().into_iter().flat_map(|it| it.values()) {
        add_lines(value, &mut lines);
    }
    lines.join("\n")
}

fn add_lines(value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::String(text) => lines.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| add_lines(item, lines)),
        Value::Object(fields) => {
            for (name, value) in fields {
                lines.push(name.clone());
                add_lines(value, lines);
            }
        }
        Value::Bool(_) | Value::Number(_) => lines.push(value.to_string()),
    }
}

/// A search as [`holds`] takes it.
pub(super) fn normalize(search: &str) -> String {
    search.trim().to_lowercase()
}

/// Whether the bytes hold the search: in any case, behind JSON's escapes, or once indented.
pub(super) fn holds(bytes: &[u8], search: &str) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let is_in = |text: &str| {
        text.to_lowercase().contains(search)
            || (text.contains('\\') && unescape(text).to_lowercase().contains(search))
    };
    is_in(&text) || (search.contains(": ") && is_in(&indent_json(&text)))
}

/// Reads the escapes of JSON's strings. What is no escape stays as it is.
fn unescape(text: &str) -> String {
    /// Of a short escape, of one `\u`, and of a surrogate pair.
    const LENGTHS: [usize; 3] = [2, 6, 12];

    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find('\\') {
        plain += &rest[..at];
        rest = &rest[at..];
        let read = |length: usize| {
            let quoted = format!("\"{}\"", rest.get(..length)?);
            Some((serde_json::from_str::<String>(&quoted).ok()?, length))
        };
        let (character, length) = LENGTHS
            .into_iter()
            .find_map(read)
            .unwrap_or(("\\".into(), 1));
        plain += &character;
        rest = &rest[length..];
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_however_the_body_spells_it() {
        let body =
            br#"{"city":"Z\u00fcrich","url":"a\/b","mood":"\ud83d\ude00","path":"c:\\u0041"}"#;
        for search in [
            "ZÜRICH ",
            r"z\u00FCrich",
            "a/b",
            "😀",
            r#""city": "Zürich""#,
            r"c:\u0041",
        ] {
            assert!(holds(body, &normalize(search)), "{search}");
        }
        for search in ["zurich", "c:a", "city url"] {
            assert!(!holds(body, &normalize(search)), "{search}");
        }
        assert!(holds(b"\xff\\u12\xc3\xa9 \\", "é \\"));
    }
}
