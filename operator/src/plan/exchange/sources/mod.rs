//! The bindings of `sources`, their intake queues and their gate. No change touches a source itself.
//!
//! Several EventExchanges may mean one exchange, and one of them may be missing for a while. So a
//! binding names its resource in an argument, and only that resource removes it.

use std::collections::BTreeSet;

use garenne_crds::{
    ExchangeName, Source,
    status::SourceStatus,
    topology::{
        Exchange, ExchangeBinding, OWNER_ARGUMENT, Queue, gate_exchange, intake_prefix,
        intake_queue, topic_matches,
    },
};

use crate::{
    plan::{
        change::Change,
        queues::{
            layout,
            retire::{SETTLE_TIME, Stopwatch, Timers},
        },
        snapshot::{BindingRow, QueueRow, Snapshot},
    },
    problem::{Problem, Reason, some_of},
};

/// One EventExchange.
pub struct Sources<'a> {
    pub exchange: &'a ExchangeName,
    pub wanted: &'a [Source],
    /// What its bindings name it by.
    pub owner: &'a str,
    /// The types that its status has shown as bound.
    pub served: &'a [SourceStatus],
    /// Those of its last plan.
    pub timers: &'a Timers,
}

#[derive(Debug, Default)]
pub struct SourcesPlan {
    pub changes: Vec<Change>,
    /// Why a source is not bound. All others go on.
    pub problem: Option<Problem>,
    pub status: Vec<SourceStatus>,
    /// The bindings of resources that are gone, which nobody has taken over.
    pub left_behind: Vec<BindingRow>,
    pub timers: Timers,
}

/// The intake queues of an exchange, each with its type.
pub fn intakes<'a>(
    exchange: &ExchangeName,
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = (&'a str, &'a QueueRow)> {
    let prefix = intake_prefix(exchange);
    let rows = snapshot.queues.range(prefix.clone()..);
    rows.map_while(move |(name, row)| Some((name.strip_prefix(&prefix)?, &**row)))
}

/// Lets the types that a consumer `takes` through the gate, so that none is unrouted once it is Ready.
pub fn open_gate(
    exchange: &ExchangeName,
    takes: impl Fn(&str) -> bool,
    snapshot: &Snapshot,
) -> Vec<Change> {
    let has_gate = snapshot.exchange(&gate_exchange(exchange)).is_some();
    let types = intakes(exchange, snapshot).map(|(event_type, _)| event_type);
    let shut = types.filter(|name| has_gate && takes(name));
    let shut = shut.filter(|name| gate_binding(exchange, name, snapshot).is_none());
    let bindings = shut.map(|name| ExchangeBinding::through_gate(exchange, name));
    bindings.map(Change::BindExchange).collect()
}

fn gate_binding<'a>(
    exchange: &ExchangeName,
    event_type: &str,
    snapshot: &'a Snapshot,
) -> Option<&'a BindingRow> {
    let gate = gate_exchange(exchange);
    let mut rows = snapshot.bindings_of("@sources").iter();
    rows.find(|row| {
        row.routing_key == event_type && row.source == gate && row.destination == **exchange
    })
}

impl Sources<'_> {
    /// `is_gone` tells of another owner that its resource surely does not exist.
    pub fn converge(&self, is_gone: impl Fn(&str) -> bool, snapshot: &Snapshot) -> SourcesPlan {
        let mut plan = SourcesPlan::default();
        let mut types = BTreeSet::from_iter(self.wanted.iter().map(|it| it.event_type.as_str()));
        types.extend(intakes(self.exchange, snapshot).map(|(event_type, _)| event_type));
        let gate = Exchange::gate(self.exchange);
        match (snapshot.exchange(&gate.name), types.is_empty()) {
            (Some(_), true) if self.timers.are_running() => {
                plan.changes.push(Change::DeleteExchange(gate.name));
            }
            (None, false)
                if intakes(self.exchange, snapshot).next().is_some() || self.binds(snapshot) =>
            {
                plan.changes.push(Change::DeclareExchange(gate));
            }
            _ => {}
        }
        if types.is_empty() {
            return plan;
        }

        let all = snapshot.definitions.all_bindings();
        let on_exchange = all.filter(|row| row.source == **self.exchange);
        let taken = BTreeSet::from_iter(on_exchange.map(|row| row.routing_key.as_str()));
        let mut stopwatch = Stopwatch::new(self.timers, snapshot);
        let mut problems = Vec::new();
        let mut removals = Vec::new();
        for event_type in types {
            let intake = Intake::new(self, event_type, snapshot);
            intake.declare(&mut plan.changes);
            let is_taken = taken.iter().any(|key| topic_matches(key, event_type));
            intake.set_gate(is_taken, &mut stopwatch, &mut plan.changes);
            intake.bind(&mut plan.changes);
            removals.extend(intake.unbind(&is_gone, &mut plan.left_behind));
            removals.extend(intake.retire(&mut stopwatch));
            plan.status.push(intake.status());
            problems.extend(intake.problems.into_iter().map(|(_, problem)| problem));
        }
        // Last, so that a source that changes its type is bound all the time.
        plan.changes.extend(removals);
        plan.timers = stopwatch.timers;
        plan.problem = summed_up(problems);
        plan
    }

    fn binds(&self, snapshot: &Snapshot) -> bool {
        self.wanted.iter().any(|it| flaw(it, snapshot).is_none())
    }
}

/// The way of one type.
struct Intake<'a> {
    sources: &'a Sources<'a>,
    snapshot: &'a Snapshot,
    event_type: &'a str,
    queue: Queue,
    row: Option<&'a QueueRow>,
    bindings: Vec<&'a BindingRow>,
    /// The sources that can be bound.
    fitting: BTreeSet<&'a Source>,
    /// The others.
    problems: Vec<(&'a Source, Problem)>,
}

impl<'a> Intake<'a> {
    fn new(sources: &'a Sources, event_type: &'a str, snapshot: &'a Snapshot) -> Self {
        let queue = intake_queue(sources.exchange, event_type);
        let rows = snapshot.bindings_of("garenne").iter();
        let mut intake = Self {
            sources,
            snapshot,
            event_type,
            row: snapshot.queue(&queue.name),
            bindings: rows
                .filter(|row| row.queue() == Some(&queue.name))
                .collect(),
            queue,
            fitting: BTreeSet::new(),
            problems: Vec::new(),
        };
        for source in intake.wanted() {
            match flaw(source, snapshot).or_else(|| intake.flaw_of_queue()) {
                Some(problem) => intake.problems.push((source, problem)),
                None => drop(intake.fitting.insert(source)),
            }
        }
        intake
    }

    fn wanted(&self) -> impl Iterator<Item = &'a Source> + use<'a> {
        let (all, event_type) = (self.sources.wanted, self.event_type);
        all.iter().filter(move |it| *it.event_type == *event_type)
    }

    fn flaw_of_queue(&self) -> Option<Problem> {
        if let Some(row) = self.row {
            let difference = layout::difference(&self.queue, row)?;
            return Some(
                Reason::ArgumentsDiffer.because(format!("{difference}: empty and delete it")),
            );
        }
        let mut served = self.sources.served.iter();
        let has_existed =
            served.any(|it| it.event_type == self.event_type && it.unbound.is_empty());
        let absent = self.snapshot.absent_nodes("garenne");
        (has_existed && !absent.is_empty()).then(|| Problem::node_down(&self.queue.name, absent))
    }

    fn declare(&self, changes: &mut Vec<Change>) {
        if self.row.is_none() && !self.fitting.is_empty() {
            changes.push(Change::DeclareQueue(self.queue.clone()));
        }
    }

    fn set_gate(&self, is_taken: bool, stopwatch: &mut Stopwatch, changes: &mut Vec<Change>) {
        let exchange = self.sources.exchange;
        let is_wanted = is_taken && (self.row.is_some() || !self.fitting.is_empty());
        match gate_binding(exchange, self.event_type, self.snapshot) {
            None if is_wanted => {
                let binding = ExchangeBinding::through_gate(exchange, self.event_type);
                changes.push(Change::BindExchange(binding));
            }
            // A binding that was lost is back within that time, and then gets what the broker has held.
            Some(row) if !is_wanted => {
                let state = format!("untaken {}", self.event_type);
                let is_due =
                    self.row.is_none() || stopwatch.elapsed(&state, &[]) >= 2 * SETTLE_TIME;
                changes.extend(is_due.then(|| Change::Unbind(row.clone())));
            }
            _ => {}
        }
    }

    fn bind(&self, changes: &mut Vec<Change>) {
        let missing = self.fitting.iter().filter(|source| !self.is_bound(source));
        changes.extend(missing.map(|source| Change::BindSource {
            binding: source.binding(self.sources.exchange),
            owner: self.sources.owner.into(),
        }));
    }

    fn is_bound(&self, source: &Source) -> bool {
        let mut rows = self.bindings.iter();
        rows.any(|row| is_of(row, source) && owner_of(row).as_deref() == Some(self.sources.owner))
    }

    fn unbind(
        &self,
        is_gone: impl Fn(&str) -> bool,
        left_behind: &mut Vec<BindingRow>,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        for &row in &self.bindings {
            let is_due = match owner_of(row) {
                Some(owner) if owner == self.sources.owner => {
                    !self.wanted().any(|source| is_of(row, source))
                }
                Some(owner) if is_gone(&owner) => {
                    let is_taken_over = self.fitting.iter().any(|source| is_of(row, source));
                    left_behind.extend((!is_taken_over).then(|| row.clone()));
                    is_taken_over
                }
                _ => false,
            };
            changes.extend(is_due.then(|| Change::Unbind(row.clone())));
        }
        changes
    }

    /// Its count includes what it holds for dead-lettering.
    fn retire(&self, stopwatch: &mut Stopwatch) -> Vec<Change> {
        let is_unused = self.bindings.is_empty()
            && self.wanted().next().is_none()
            && self.snapshot.absent_nodes("garenne").is_empty();
        let Some(row) = self.row.filter(|row| is_unused && row.depth() == Some(0)) else {
            return Vec::new();
        };
        if stopwatch.elapsed("empty", &[row]) < 3 * SETTLE_TIME {
            return Vec::new();
        }
        let gate = gate_binding(self.sources.exchange, self.event_type, self.snapshot);
        let deletion = Change::DeleteEmptyQueues(vec![self.queue.name.clone()]);
        [deletion]
            .into_iter()
            .chain(gate.cloned().map(Change::Unbind))
            .collect()
    }

    fn status(&self) -> SourceStatus {
        let unbound = self.problems.iter().map(|(it, _)| it.exchange.to_string());
        let mut status = SourceStatus::default();
        status.event_type = self.event_type.into();
        status.pending = self.row.map_or(Some(0), QueueRow::depth);
        status.unbound = BTreeSet::from_iter(unbound).into_iter().collect();
        status
    }
}

fn is_of(row: &BindingRow, source: &Source) -> bool {
    row.source == *source.exchange && row.routing_key == source.binding_key()
}

fn owner_of(row: &BindingRow) -> Option<String> {
    serde_json::from_str(row.arguments.get(OWNER_ARGUMENT)?).ok()
}

/// Why binding it would not mean what the spec says.
fn flaw(source: &Source, snapshot: &Snapshot) -> Option<Problem> {
    let name = &source.exchange;
    let Some(row) = snapshot.exchange(name) else {
        let message = format!(
            "the source {name:?} does not exist, and is bound once it does",
            name = name.as_str()
        );
        return Some(Reason::SourceMissing.because(message));
    };
    // The plugin for delayed messages routes as the type that this argument names.
    let kind = row.text("x-delayed-type").unwrap_or(&row.kind);
    let flaw = match (kind, &source.key) {
        _ if row.auto_delete => "is auto-delete, so unbinding it could delete it".into(),
        ("fanout", None) | ("direct" | "topic", Some(_)) => return None,
        ("fanout", Some(_)) => "is a fanout exchange, which ignores keys: remove key".into(),
        ("direct" | "topic", None) => {
            format!("is a {kind} exchange: give it a key, which may be \"\"")
        }
        _ => format!("has the type {kind}, and not direct, topic or fanout"),
    };
    Some(Reason::SourceInvalid.because(format!("the source {:?} {flaw}", name.as_str())))
}

/// What needs a person comes first.
fn summed_up(mut problems: Vec<Problem>) -> Option<Problem> {
    problems.sort_by_cached_key(|it| (!it.reason.stalls(), it.message.clone()));
    problems.dedup();
    let messages = Vec::from_iter(problems.iter().map(|it| &it.message));
    Some(problems.first()?.reason.because(some_of(&messages, "; ")))
}

#[cfg(test)]
mod tests;
