//! Whether a reader takes all that a writer may write.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use jsonschema::{
    Draft,
    canonical::{self, CanonicalSchema, Containment},
};
use serde_json::Value;

use super::{
    Mismatch, Schema, compile,
    example::Examples,
    mismatch, numbers,
    reading::{self, Role},
    shortened,
};

/// How long one comparison may take.
pub const TIME_LIMIT: Duration = Duration::from_secs(10);
/// The comparison recurses through both schemas. Only the part that it touches takes memory.
const STACK_BYTES: usize = 256 << 20;

/// Whether a writer's schema fits a reader's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The reader takes every payload that the writer may publish.
    Yes,
    /// It does not.
    No {
        /// A payload that passes the writer's check and fails the reader's.
        example: Value,
        /// What the reader says to it.
        mismatch: Mismatch,
    },
    /// Neither could be shown, for this reason.
    Unknown(String),
}

/// The library's work cannot be interrupted. Past the limit it ends by itself, at its own budget.
pub(super) fn within(limit: Duration, writer: &Schema, reader: &Schema) -> Verdict {
    let (writer, reader) = (writer.clone(), reader.clone());
    let deadline = Instant::now() + limit;
    let (sender, verdict) = mpsc::channel();
    let work = move || sender.send(compare(&writer, &reader, deadline)).ok();
    if let Err(error) = thread::Builder::new().stack_size(STACK_BYTES).spawn(work) {
        return Verdict::Unknown(format!("the comparison did not start: {error}"));
    }
    match verdict.recv_timeout(limit) {
        Ok(verdict) => verdict.unwrap_or_else(Verdict::Unknown),
        Err(RecvTimeoutError::Timeout) => {
            Verdict::Unknown(format!("comparing them takes over {limit:?}"))
        }
        Err(RecvTimeoutError::Disconnected) => Verdict::Unknown("the comparison failed".into()),
    }
}

fn compare(writer: &Schema, reader: &Schema, deadline: Instant) -> Result<Verdict, String> {
    for (whose, schema) in [("writer", writer), ("reader", reader)] {
        if let Some(problem) = schema.problem() {
            return Err(format!("the {whose}'s schema {problem}"));
        }
    }
    let written_rules = reading::rules(writer, Role::Writer)?;
    let read_rules = reading::rules(reader, Role::Reader)?;
    let [written, read] = numbers::within_i64([written_rules.clone(), read_rules.clone()]);
    let doubt = match normal_form(&read)?.covers(&normal_form(&written)?) {
        Ok(Containment::Yes) => return Ok(Verdict::Yes),
        Ok(Containment::No) => "it does not fit, but no small example was found".into(),
        Ok(Containment::Unknown(reason)) => reason.as_str().replace('_', " "),
        Err(_) => "one of them combines keywords in a way that cannot be compared".into(),
    };

    let (written, read) = (normal_form(&written_rules)?, normal_form(&read_rules)?);
    let (of_writer, of_reader) = (compile(&written_rules)?, compile(&read_rules)?);
    let refusal = |example: Value| {
        let payload = example.to_string();
        let mismatch = mismatch::check(&of_reader, reader.as_json(), payload.as_bytes()).err()?;
        mismatch::check(&of_writer, &Value::Null, payload.as_bytes()).ok()?;
        Some(Verdict::No { example, mismatch })
    };
    let search = |among: CanonicalSchema| {
        Examples::new(&among.to_json_schema(), &read_rules, deadline).find(refusal)
    };
    // The difference has those for which several fields must be wrong together.
    let found = search(written.clone()).or_else(|| search(written.subtract(&read).ok()?));
    found.ok_or(doubt)
}

fn normal_form(rules: &Value) -> Result<CanonicalSchema, String> {
    let options = canonical::options()
        .offline()
        .with_draft(Draft::Draft202012)
        .should_validate_formats(true)
        .should_ignore_unknown_formats(true);
    options.canonicalize(rules).map_err(shortened)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_comparison_that_outlasts_its_limit_is_unknown() {
        let choices = Vec::from_iter((0..1000).map(|it| json!({"required": [format!("f{it}")]})));
        let schema = Schema::from(json!({"oneOf": choices}));
        assert_eq!(
            within(Duration::ZERO, &schema, &schema),
            Verdict::Unknown("comparing them takes over 0ns".into())
        );
    }
}
