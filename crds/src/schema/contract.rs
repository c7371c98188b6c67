//! The schemas that a spec declares, and which of a writer's must fit which of a reader's.

use std::collections::BTreeSet;

use super::{MAX_TOTAL_BYTES, Schema, Verdict, VersionedSchema};
use crate::{EventConsumerSpec, EventPublisherSpec, TypeName, Violation};

/// One schema of a spec.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declared {
    /// The type, or a reader's wildcard.
    pub event_type: TypeName,
    /// The event's version.
    pub version: u32,
    /// The schema.
    pub schema: Schema,
    /// Where it stands, such as `spec.events[0].schemas[1]`.
    pub field: String,
}

/// One version that a writer publishes, and a reader of its type that has schemas.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Contract {
    /// The writer's schema.
    pub written: Declared,
    /// The reader's schema for it or, if there is none, its first.
    pub read: Declared,
    /// Whether the reader has a schema for it.
    is_expected: bool,
}

impl Contract {
    /// `read` are all the schemas of a consumer.
    pub fn between(written: &Declared, read: &[Declared]) -> Option<Self> {
        let mut own = read
            .iter()
            .filter(|it| it.event_type.covers(&written.event_type));
        let first = own.clone().next()?;
        let only = (own.clone().count() == 1).then_some(first);
        let chosen = only.or_else(|| own.find(|it| it.version == written.version));
        Some(Self {
            written: written.clone(),
            read: chosen.unwrap_or(first).clone(),
            is_expected: chosen.is_some(),
        })
    }

    /// How it is broken, if it is. `compare` is [`Schema::fits`], or remembers its verdicts.
    pub fn breach(
        &self,
        writer: &str,
        reader: &str,
        compare: impl FnOnce(&Schema, &Schema) -> Verdict,
    ) -> Option<String> {
        let Declared {
            event_type,
            version,
            schema,
            ..
        } = &self.written;
        let subject = format!("version {version} of {event_type} from {writer}");
        if !self.is_expected {
            return Some(format!(
                "{subject} does not fit {reader}, which has schemas only for other versions"
            ));
        }
        match compare(schema, &self.read.schema) {
            Verdict::Yes => None,
            Verdict::No { example, mismatch } => Some(format!(
                "{subject} does not fit {reader}: {mismatch}. The writer may send {example}"
            )),
            Verdict::Unknown(why) => Some(format!(
                "{subject} is not known to fit {reader}: {why}. Simplify the reader's schema, or \
                 give both the same patterns"
            )),
        }
    }
}

impl EventPublisherSpec {
    /// The schemas of what it writes.
    pub fn written_schemas(&self) -> Vec<Declared> {
        of_entries(self.events.iter().map(|it| (&it.event_type, &it.schemas)))
    }

    /// What is wrong with its schemas, most of which the API server cannot tell.
    pub fn schema_violations(&self) -> Vec<Violation> {
        violations(&self.written_schemas())
    }
}

impl EventConsumerSpec {
    /// The schemas of what it reads.
    pub fn read_schemas(&self) -> Vec<Declared> {
        of_entries(self.events.iter().map(|it| (&it.event_type, &it.schemas)))
    }

    /// The schemas of its results.
    pub fn written_schemas(&self) -> Vec<Declared> {
        let results = self.result_schemas.iter().enumerate();
        let declared = results.map(|(index, result)| Declared {
            event_type: result.event_type.clone(),
            version: 1,
            schema: result.schema.clone(),
            field: format!("spec.resultSchemas[{index}]"),
        });
        declared.collect()
    }

    /// What is wrong with its schemas, most of which the API server cannot tell.
    pub fn schema_violations(&self) -> Vec<Violation> {
        let written = self.written_schemas();
        let mut found = violations(&[self.read_schemas(), written.clone()].concat());
        for Declared {
            event_type, field, ..
        } in written
        {
            if !self.result_types().contains(&event_type) {
                let message = format!("no entry has the resultType {event_type}");
                found.push(Violation::new(field + ".type", message));
            }
        }
        found
    }
}

fn of_entries<'a>(
    entries: impl Iterator<Item = (&'a TypeName, &'a Vec<VersionedSchema>)>,
) -> Vec<Declared> {
    let mut declared = Vec::new();
    for (entry, (event_type, schemas)) in entries.enumerate() {
        declared.extend(schemas.iter().enumerate().map(|(index, it)| Declared {
            event_type: event_type.clone(),
            version: it.version,
            schema: it.schema.clone(),
            field: format!("spec.events[{entry}].schemas[{index}]"),
        }));
    }
    declared
}

fn violations(declared: &[Declared]) -> Vec<Violation> {
    let total: usize = declared.iter().map(|it| it.schema.as_str().len()).sum();
    if total > MAX_TOTAL_BYTES {
        let message = format!("its schemas have {total} bytes, and the limit is {MAX_TOTAL_BYTES}");
        return vec![Violation::new("spec", message)];
    }
    let mut found = Vec::new();
    let mut seen = BTreeSet::new();
    for it in declared {
        let list = it.field.rsplit_once('[').map(|(list, _)| list);
        if !seen.insert((list, &it.event_type, it.version)) {
            let message = format!(
                "Duplicate value: version {} of {}",
                it.version, it.event_type
            );
            found.push(Violation::new(&it.field, message));
        }
        if let Some(problem) = it.schema.problem() {
            found.push(Violation::new(format!("{}.schema", it.field), problem));
        }
    }
    found
}
