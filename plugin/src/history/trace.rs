//! What became of the events with an id, a key or a correlation id.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use garenne_amqp::{history::Stored, letter::DeadLetter};
use garenne_crds::{EventConsumer, binding::EventBinding};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{Archive, Summary, report};
use crate::{
    cluster::Cluster,
    dead::{Access, DeadQueues, Interrupted, Monitor, Selection, for_each_with_blocks},
};

/// The newest so many are kept.
const MOST_EVENTS: usize = 500;

/// The broker reads for each subscription on one core.
const READERS: u64 = 4;

pub struct Query {
    pub text: String,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Trace {
    /// Oldest first.
    pub events: Vec<Traced>,
    /// How many older ones were found too.
    pub older: u64,
}

#[derive(Serialize)]
pub struct Traced {
    #[serde(flatten)]
    pub summary: Summary,
    /// Each consumer that takes its type now.
    pub consumers: Vec<Fate>,
}

/// What is known of an event in one consumer. An ack leaves no record, so it is never "handled".
#[derive(Serialize)]
pub struct Fate {
    pub namespace: String,
    pub name: String,
    pub state: State,
    /// The same in words.
    pub detail: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Dead,
    Blocked,
    NoFailure,
    /// Its dead letters could not be read.
    Unknown,
}

/// By id and type.
type Failures = BTreeMap<(String, String), (State, String)>;

impl Archive {
    pub async fn trace(
        &self,
        cluster: &Cluster,
        access: &Access,
        query: &Query,
        monitor: &impl Monitor,
    ) -> Result<Trace> {
        ensure!(
            !query.text.is_empty(),
            "give an id, a key or a correlation id"
        );
        let mut trace = self.search(query, monitor).await?;
        if trace.events.is_empty() {
            return Ok(trace);
        }
        for consumer in self.consumers(cluster, monitor).await? {
            let takes = |it: &&mut Traced| {
                consumer
                    .spec
                    .types()
                    .any(|entry| entry.covers(&it.summary.r#type))
            };
            let taken = Vec::from_iter(trace.events.iter_mut().filter(takes));
            if taken.is_empty() {
                continue;
            }
            let namespace = consumer
                .namespace()
                .unwrap_or_else(|| cluster.namespace().into());
            let own = cluster.in_namespace(&namespace)?;
            let failures = match failures(&own, &consumer.name_any(), access, &taken, monitor).await
            {
                Err(error) if error.is::<Interrupted>() => return Err(error),
                found => found,
            };
            for event in taken {
                let identity = (event.summary.id.clone(), event.summary.r#type.clone());
                let (state, detail) = match failures.as_ref().map(|all| all.get(&identity)) {
                    Ok(Some(failure)) => failure.clone(),
                    Ok(None) => (State::NoFailure, no_failure(&consumer, &event.summary)),
                    Err(error) => (State::Unknown, format!("unknown: {error:#}")),
                };
                event.consumers.push(Fate {
                    namespace: namespace.clone(),
                    name: consumer.name_any(),
                    state,
                    detail,
                });
            }
        }
        Ok(trace)
    }

    async fn search(&self, query: &Query, monitor: &impl Monitor) -> Result<Trace> {
        let range = self.range(query.since, query.until, monitor).await?;
        let text = query.text.as_str();
        let newest = RefCell::new(BTreeMap::new());
        let (done, older) = (Cell::new(0), Cell::new(0));
        let share = range.end.saturating_sub(range.start).div_ceil(READERS);
        let read = async |part: u64| {
            let start = range.start + part * share;
            let mut reader = self.history.read(start, range.end.min(start + share));
            let mut position = start;
            while let Some(batch) = reader.next().await? {
                for stored in batch.into_iter().filter(|it| may_hold(it, text)) {
                    let it = self.read(stored).summary;
                    if [
                        Some(&*it.id),
                        it.key.as_deref(),
                        it.correlation_id.as_deref(),
                    ]
                    .contains(&Some(text))
                    {
                        let mut newest = newest.borrow_mut();
                        newest.insert(it.offset, it);
                        if newest.len() > MOST_EVENTS {
                            newest.pop_first();
                            older.set(older.get() + 1);
                        }
                    }
                }
                done.set(done.get() + reader.position() - position);
                position = reader.position();
                report(monitor, done.get(), &range)?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..READERS).map(read)).await?;
        let events = newest.take().into_values().map(|summary| Traced {
            summary,
            consumers: Vec::new(),
        });
        Ok(Trace {
            events: events.collect(),
            older: older.get(),
        })
    }

    async fn consumers(
        &self,
        cluster: &Cluster,
        monitor: &impl Monitor,
    ) -> Result<Vec<EventConsumer>> {
        let listed = match cluster.list::<EventConsumer>(true).await {
            Ok(listed) => listed,
            Err(error) => {
                monitor.notify(&format!(
                    "warning: only this namespace's consumers are shown: {error:#}"
                ));
                cluster.list(false).await?
            }
        };
        let is_attached = |consumer: &EventConsumer| {
            let to = &consumer.spec.exchange_ref;
            let home = to
                .namespace
                .as_deref()
                .or(consumer.metadata.namespace.as_deref());
            *to.name == self.exchange.name_any()
                && (cluster.standalone().is_some() || home == Some(cluster.namespace()))
        };
        Ok(listed
            .into_iter()
            .filter_map(|it| it.0.ok())
            .filter(is_attached)
            .collect())
    }
}

/// False only if no field of the event can be this text. It spares decoding nearly every event.
fn may_hold(stored: &Stored, text: &str) -> bool {
    let properties = &stored.message.properties;
    let headers = &properties.headers;
    let is_plain = text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:@".contains(&byte));
    let escape = if is_plain { "\\u" } else { "\\" };
    let in_body =
        |body: &str| body.contains(text) || (body.contains('\\') && body.contains(escape));
    // The id of a message that has none is a hash of its body.
    text.starts_with("body-")
        || properties.content_encoding.is_some()
        || [&properties.message_id, &properties.correlation_id]
            .iter()
            .any(|it| it.as_deref() == Some(text))
        || str::from_utf8(&stored.message.body)
            .ok()
            .is_none_or(in_body)
        || headers.iter().any(|(name, _)| match headers.text(name) {
            Some(value) => value == text,
            None => headers.scalar(name).as_deref() == Some(text),
        })
}

async fn failures(
    cluster: &Cluster,
    consumer: &str,
    access: &Access,
    events: &[&mut Traced],
    monitor: &impl Monitor,
) -> Result<Failures> {
    let distinct = |field: fn(&Summary) -> &String| {
        let values = BTreeSet::from_iter(events.iter().map(|it| field(&it.summary).clone()));
        Vec::from_iter(values)
    };
    let selection = Selection {
        ids: distinct(|it| &it.id),
        types: distinct(|it| &it.r#type),
        ..Selection::default()
    };
    let queues = DeadQueues::connect(cluster, consumer, access).await?;
    let mut found = Failures::new();
    let note = |entry: &EventBinding, letter: &DeadLetter| {
        let identity = (letter.id.clone(), letter.event_type(entry).to_owned());
        found.insert(identity, describe(letter));
        Ok(ControlFlow::Continue(()))
    };
    let scanned = for_each_with_blocks(&queues, &selection, monitor, note).await;
    queues.close().await;
    scanned.map(|_| found)
}

fn describe(letter: &DeadLetter) -> (State, String) {
    let code = letter
        .code()
        .map_or_else(String::new, |code| format!(", {code}"));
    let at = letter
        .at()
        .map_or_else(String::new, |at| format!(" since {at:.0}"));
    match &*letter.reason() {
        "blocked" => (State::Blocked, format!("blocks its key{at}{code}")),
        reason => (
            State::Dead,
            format!("dead{at}: {reason}{code}, at attempt {}", letter.attempt()),
        ),
    }
}

fn no_failure(consumer: &EventConsumer, event: &Summary) -> String {
    let counts = consumer
        .status
        .as_ref()
        .map(|it| it.counts)
        .unwrap_or_default();
    let waiting = counts.pending.unwrap_or(0) + counts.retrying.unwrap_or(0);
    let created = consumer.creation_timestamp().map(|time| time.0);
    let is_later = created
        .zip(event.occurred_at)
        .is_some_and(|(created, at)| at < created);
    match () {
        () if is_later => "no failure on record; the consumer was made after it".into(),
        () if waiting > 0 => {
            format!("no failure on record; it may be among the {waiting} that wait")
        }
        () => "no failure on record".into(),
    }
}
