//! The queues of a deleted consumer, from the record that its finalizer leaves to their end.
//!
//! The record is an exchange, whose arguments hold the deadline and the spec. Only a finalizer
//! writes one. A consumer that is merely absent may be part of a slow restore, and keeps its
//! bindings.

use garenne_crds::{
    ConsumedEvent, ConsumerName, EventConsumerSpec, ExchangeName, TypeName,
    topology::{Argument, Exchange, consumer_exchange},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    plan::{
        access::Access,
        change::Change,
        queues::{
            self, QueueInput, QueuePlan, ordered,
            retire::{Stopwatch, Timers},
        },
        snapshot::{ExchangeRow, Snapshot},
    },
    problem::{Reason, Result, some_of},
};

const PREFIX: &str = "garenne.@deleted.";
const ARGUMENT: &str = "x-garenne-deletion";

/// Stored data.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub consumer: ConsumerName,
    pub owner: String,
    /// When its grace period ends.
    pub until: Timestamp,
    pub spec: EventConsumerSpec,
    /// The types that its status listed.
    pub served: Vec<String>,
}

/// How the consumer stands now, for the EventExchange that looks at its record.
pub struct Circumstances<'a> {
    pub exchange: &'a ExchangeName,
    /// `None` if the consumer was of another EventExchange.
    pub access: Option<Access<'a>>,
    /// No resource is there that may take the queues back.
    pub is_gone: bool,
    pub now: Timestamp,
    /// Those of the last sweep.
    pub timers: &'a Timers,
}

pub fn record_name(consumer: &str) -> String {
    format!("{PREFIX}{consumer}")
}

impl Record {
    /// Those that can be read.
    pub fn all(snapshot: &Snapshot) -> impl Iterator<Item = Self> {
        let rows = snapshot.definitions.exchanges.values();
        let rows = rows.filter(|row| row.name.starts_with(PREFIX));
        rows.filter_map(Self::read)
    }

    pub fn of(consumer: &str, snapshot: &Snapshot) -> Option<Self> {
        Self::read(snapshot.exchange(&record_name(consumer))?)
    }

    fn read(row: &ExchangeRow) -> Option<Self> {
        let record: Self = serde_json::from_str(row.text(ARGUMENT)?).ok()?;
        (record_name(&record.consumer) == row.name).then_some(record)
    }

    /// The broker keeps the arguments of the first declaration, so a second moves no deadline.
    pub fn write(&self) -> Change {
        let text = Argument::Text(serde_json::json!(self).to_string());
        let name = record_name(&self.consumer);
        Change::DeclareExchange(Exchange::record(name, [(ARGUMENT, text)].into()))
    }

    /// Plans what is due, with all the changes in `changes`. The plan is `unfinished` while queues
    /// are being retired.
    pub fn sweep(&self, circumstances: &Circumstances, snapshot: &Snapshot) -> QueuePlan {
        let name = record_name(&self.consumer);
        let Some(row) = snapshot.exchange(&name) else {
            return QueuePlan::default();
        };
        // A consumer that returns erases the record first, so no change of a sweep can follow that.
        let unchanged = Change::ConfirmRecord {
            exchange: name.clone(),
            arguments: row.arguments.clone(),
        };
        let own = snapshot.exchange(&consumer_exchange(&self.consumer));
        if own.and_then(ExchangeRow::owner) != Some(&self.owner) {
            return QueuePlan {
                changes: vec![unchanged, Change::DeleteExchange(name)],
                ..QueuePlan::default()
            };
        }

        let input = self.queue_input(circumstances, snapshot);
        let is_denied = self.spec.types().all(|it| input.denied.contains(it));
        if !circumstances.is_gone || (circumstances.now < self.until && !is_denied) {
            return QueuePlan {
                changes: [vec![unchanged], queues::unbind_denied(&input, snapshot)].concat(),
                ..QueuePlan::default()
            };
        }

        let mut stopwatch = Stopwatch::new(circumstances.timers, snapshot);
        let waited = stopwatch.elapsed("due", &[]);
        let mut plan = queues::clean_up(&input, snapshot, circumstances.timers, waited);
        plan.timers.extend(stopwatch.timers);
        let mut changes = vec![unchanged];
        changes.append(&mut plan.revocations);
        changes.append(&mut plan.changes);
        if !plan.unfinished {
            changes.push(Change::DeleteExchange(name));
        }
        QueuePlan { changes, ..plan }
    }

    fn queue_input<'a>(
        &'a self,
        circumstances: &Circumstances<'a>,
        snapshot: &Snapshot,
    ) -> QueueInput<'a> {
        let types = self.served.iter().flat_map(|name| TypeName::entry(name));
        let served = types.map(|name| ConsumedEvent::new(name, <_>::default(), <_>::default()));
        let access = circumstances.access;
        QueueInput::new(
            &self.consumer,
            &self.spec,
            circumstances.exchange,
            served,
            |name| access.is_none_or(|access| access.may_consume(name)),
            snapshot,
        )
    }
}

/// Deletes all that a consumer has left, with its messages. The error says why not now.
pub fn delete_orphans(name: &ConsumerName, snapshot: &Snapshot) -> Result<Vec<Change>> {
    let absent = Vec::from_iter(snapshot.absent_nodes(name));
    if !absent.is_empty() {
        let nodes = some_of(&absent, ", ");
        return Err(Reason::NodeDown.because(format!(
            "no queue is deleted while a node is away: start {nodes}"
        )));
    }
    let mut rows = snapshot.all_queues(name);
    if let Some(row) = rows.find(|row| row.consumers > Some(0)) {
        return Err(Reason::BrokerError.because(format!("{} has subscribers: stop them", row.name)));
    }
    let own = consumer_exchange(name);
    let owner = snapshot.exchange(&own).and_then(ExchangeRow::owner);
    let mut changes = vec![Change::ConfirmOwner {
        exchange: own.clone(),
        owner: owner.map(Into::into),
    }];
    let rows = snapshot.all_queues(name);
    changes.extend(rows.map(|row| Change::DeleteQueue(row.name.clone())));
    changes.extend(ordered::delete_exchanges(name, snapshot));
    changes.push(Change::DeleteExchange(own));
    Ok(changes)
}
