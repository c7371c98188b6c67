//! What one scan saw of a consumer's dead letters, to be paged and searched without the broker.
//!
//! Memory holds about 100 bytes for each letter. Its text lies in a temporary file.

mod choice;
mod searchable;
mod store;
mod view;

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    ops::ControlFlow,
};

use anyhow::{Context, Result};
pub use choice::{Choice, Plan};
use garenne_amqp::letter::{DeadLetter, ReplayRisk};
use garenne_crds::binding::EventBinding;
use jiff::Timestamp;
use serde_json::{Value, json};
use store::{Span, Store};
pub use view::{Body, Filter};

use super::{
    blocks,
    picked::{Fingerprint, Picked},
    queues::DeadQueues,
    record::{Cause, Counts, Details},
    search::{Monitor, for_each},
    selection::Selection,
};

const NO_FILE: &str = "cannot keep the letters in the temporary folder";

/// The letters of one consumer, newest first.
pub struct Snapshot {
    taken_at: Timestamp,
    /// Whether the scan stopped at a limit.
    is_partial: bool,
    rows: Vec<Row>,
    causes: Interned<Cause>,
    /// The types or wildcards whose queues the letters lie in.
    entries: Interned<String>,
    store: Store,
    /// The last text that was searched for, and whether each row has it.
    searched: (String, Vec<bool>),
}

struct Row {
    fingerprint: Fingerprint,
    /// Names it in a URL. Unlike the fingerprint, it is the same in the next run.
    key: u64,
    dead_at: Option<Timestamp>,
    cause: u32,
    entry: u32,
    risk: Option<ReplayRisk>,
    is_settled: bool,
    /// JSON: what a list shows.
    summary: Span,
    /// JSON: all else but the body.
    about: Span,
    /// What is searched beside the body.
    terms: Span,
    body: Span,
}

/// Values that many rows share, by number.
struct Interned<T> {
    numbers: BTreeMap<T, u32>,
    values: Vec<T>,
}

impl<T: Ord + Clone> Interned<T> {
    fn new() -> Self {
        Self {
            numbers: BTreeMap::new(),
            values: Vec::new(),
        }
    }

    fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }

    fn get(&self, number: u32) -> &T {
        &self.values[number as usize]
    }
}

impl Snapshot {
    /// A scan keeps no more letters than this.
    pub const MAX_LETTERS: usize = 250_000;
    const MAX_BYTES: u64 = 2 << 30;

    /// Reads all dead queues of the consumer. The letters stay in them, and blocks become notes.
    pub async fn take(queues: &DeadQueues, monitor: &impl Monitor) -> Result<Self> {
        let mut snapshot = Self::new()?;
        let visit = |event: &EventBinding, letter: &DeadLetter| snapshot.add(event, letter);
        let missing = for_each(queues, &Selection::default(), monitor, visit).await?;
        missing.into_result()?;
        let name_block = |event: &EventBinding, notice: &DeadLetter| {
            let (id, event_type) = (&notice.id, notice.event_type(event));
            let code = notice.code().unwrap_or("no code");
            monitor.notify(&format!("note: blocked by {id} ({event_type}, {code})"));
        };
        blocks::explain(queues, &Selection::default(), monitor, name_block).await?;
        snapshot.finish()
    }

    fn new() -> Result<Self> {
        Ok(Self {
            taken_at: Timestamp::now(),
            is_partial: false,
            rows: Vec::new(),
            causes: Interned::new(),
            entries: Interned::new(),
            store: Store::new().context(NO_FILE)?,
            searched: Default::default(),
        })
    }

    fn add(&mut self, event: &EventBinding, letter: &DeadLetter) -> Result<ControlFlow<()>> {
        if self.rows.len() >= Self::MAX_LETTERS || self.store.size() >= Self::MAX_BYTES {
            self.is_partial = true;
            return Ok(ControlFlow::Break(()));
        }
        let Details {
            summary,
            error_message,
            content,
        } = Details::new(event, letter);
        let labels = letter.labels(event);
        let mut about = json!({
            "errorMessage": error_message,
            "tenant": labels.tenant_id,
            "key": labels.key,
            "correlationId": labels.correlation_id,
            "properties": content.properties,
            "headers": content.headers,
        });
        quote_large_integers(&mut about);
        let terms = searchable::terms(&summary, &about);
        let mut key = DefaultHasher::new();
        (&summary.id, summary.dead_at, &content.digest).hash(&mut key);
        event.event_type.as_str().hash(&mut key);

        let mut keep = |bytes: &[u8]| self.store.append(bytes).context(NO_FILE);
        let row = Row {
            summary: keep(&serde_json::to_vec(&summary)?)?,
            about: keep(&serde_json::to_vec(&about)?)?,
            terms: keep(terms.as_bytes())?,
            body: keep(&letter.plain_body())?,
            fingerprint: Fingerprint::of(event, letter),
            key: key.finish(),
            dead_at: summary.dead_at,
            cause: self.cause_number(summary.cause),
            entry: self.entries.number(event.event_type.to_string()),
            risk: letter.risk(event),
            is_settled: false,
        };
        self.rows.push(row);
        Ok(ControlFlow::Continue(()))
    }

    fn cause_number(&mut self, cause: Cause) -> u32 {
        let causes = &mut self.causes;
        let fits = causes.values.len() < Counts::MAX_CAUSES || causes.numbers.contains_key(&cause);
        causes.number(if fits { cause } else { Cause::others() })
    }

    fn finish(mut self) -> Result<Self> {
        self.store.flush().context(NO_FILE)?;
        self.rows.shrink_to_fit();
        self.rows
            .sort_unstable_by_key(|row| (std::cmp::Reverse(row.dead_at), row.summary));
        Ok(self)
    }

    /// When its scan began, which also tells it from other snapshots.
    pub fn taken_at(&self) -> Timestamp {
        self.taken_at
    }

    /// How many letters its scan saw.
    pub fn scanned(&self) -> usize {
        self.rows.len()
    }

    /// Takes out letters that have left their queue. The others keep their numbers.
    pub fn remove(&mut self, mut settled: Picked) {
        for row in self.rows.iter_mut().filter(|row| !row.is_settled) {
            row.is_settled = settled.take(row.fingerprint).is_some();
        }
    }
}

/// A browser would round them.
fn quote_large_integers(value: &mut Value) {
    match value {
        Value::Number(number) if number.as_i128().is_some_and(|it| it.abs() >= 1 << 53) => {
            *value = number.to_string().into();
        }
        Value::Array(items) => items.iter_mut().for_each(quote_large_integers),
        Value::Object(fields) => fields.values_mut().for_each(quote_large_integers),
        _ => {}
    }
}
