//! The bindings by which the events of each entry reach the shared queues.

use std::collections::BTreeSet;

use garenne_crds::{
    ConsumerName, TypeName,
    topology::{
        EventRoute, OrderedQueues, OrderedRole, binding_key, consumer_exchange, fallback_exchange,
        first_partition_exchange, partitions_exchange,
    },
};

use crate::plan::{
    change::Change,
    queues::{
        QueueInput, QueuePlan,
        retire::{SETTLE_TIME, Stopwatch},
    },
    snapshot::{BindingRow, Snapshot},
};

/// The bindings that bring new events to the ordered queues of this name, from any exchange.
pub fn event_routes<'a>(
    name: &ConsumerName,
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = &'a BindingRow> + use<'a> {
    let partitions = partitions_exchange(name);
    let own = [
        consumer_exchange(name),
        fallback_exchange(name),
        partitions.clone(),
        first_partition_exchange(name),
    ];
    snapshot.bindings_of(name).iter().filter(move |row| {
        let leads_here = match row.queue() {
            Some(queue) => OrderedRole::parse(queue).is_some(),
            None => row.destination == partitions,
        };
        leads_here && !own.contains(&row.source)
    })
}

/// Those whose key is that of some entry, each with that entry.
pub fn bound_entries<'a>(
    name: &ConsumerName,
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = (TypeName, &'a BindingRow)> + use<'a> {
    event_routes(name, snapshot).filter_map(|row| {
        let spelling = match &*row.routing_key {
            "#" => "*",
            key => key.strip_suffix(".#").unwrap_or(key),
        };
        let entry = TypeName::entry(spelling).ok()?;
        (binding_key(&entry) == row.routing_key).then_some((entry, row))
    })
}

pub(super) struct Entries<'a> {
    pub input: &'a QueueInput<'a>,
    pub layout: &'a OrderedQueues,
    pub snapshot: &'a Snapshot,
}

impl Entries<'_> {
    /// Binds the spec's entries, and only then unbinds those that they replace. The broker puts an
    /// event that both take into its queue once.
    pub fn bind(&self, can_take_events: bool, plan: &mut QueuePlan) {
        let input = self.input;
        let is_served = |entry: &TypeName| can_take_events && !input.denied.contains(entry);
        for entry in input.spec.types().filter(|entry| is_served(entry)) {
            plan.changes.extend(self.missing_route(entry));
        }
        for (entry, row) in bound_entries(input.name, self.snapshot) {
            let unbind = Change::Unbind(row.clone());
            let is_ours = row.source == **input.exchange;
            let is_denied = is_ours && input.denied.contains(&entry);
            if self.is_listed(&entry) && !is_denied {
                continue;
            }
            let successors = Vec::from_iter(input.spec.types().filter(|it| it.overlaps(&entry)));
            if is_denied || !is_ours || successors.is_empty() {
                plan.revocations.push(unbind);
            } else if successors.into_iter().all(is_served) {
                plan.changes.push(unbind);
            }
        }
    }

    /// The entries that have left the spec, and whose events the queues may still hold.
    pub fn removed(&self) -> BTreeSet<TypeName> {
        let bound = bound_entries(self.input.name, self.snapshot).map(|(entry, _)| entry);
        let known = self.input.in_status.keys().cloned().chain(bound);
        known.filter(|entry| !self.is_listed(entry)).collect()
    }

    /// Whether no event of a removed entry is left.
    ///
    /// An event leaves its partition only when it has ended, so each partition need be seen empty
    /// just once, by a sample that is surely younger than the unbinding. The dead queue must be empty
    /// all along and for a while after, or a replay could bring back a type that pods no longer know.
    pub fn is_drained(&self, entry: &TypeName, stopwatch: &mut Stopwatch) -> bool {
        let row = |queue: &str| self.snapshot.queue(queue);
        let mut bound = bound_entries(self.input.name, self.snapshot);
        let dead = row(&self.layout.dead.name).filter(|dead| dead.depth() == Some(0));
        let Some(dead) = dead.filter(|_| bound.all(|(other, _)| other != *entry)) else {
            return false;
        };
        let unbound = format!("{entry} unbound");
        let emptied = format!("{entry} emptied");
        let mut is_drained = true;
        for partition in &self.layout.partitions {
            let Some(work) = row(&partition.work.name) else {
                return false;
            };
            let queues = [work, dead];
            let was_empty = stopwatch.elapsed(&unbound, &queues) >= SETTLE_TIME
                && (work.depth() == Some(0) || stopwatch.was_running(&emptied, &queues));
            is_drained &= was_empty && stopwatch.elapsed(&emptied, &queues) >= SETTLE_TIME;
        }
        is_drained
    }

    fn is_listed(&self, entry: &TypeName) -> bool {
        self.input.spec.types().any(|listed| listed == entry)
    }

    fn missing_route(&self, entry: &TypeName) -> Option<Change> {
        let exchange = self.input.exchange;
        let key = binding_key(entry);
        let (destination, change) = match self.layout.event_route(exchange, entry) {
            EventRoute::Queue(binding) => {
                let change = Change::bind(exchange, &key, &binding.queue);
                (binding.queue, change)
            }
            EventRoute::Exchange(binding) => {
                (binding.destination.clone(), Change::BindExchange(binding))
            }
        };
        let mut routes = event_routes(self.input.name, self.snapshot);
        let exists = routes.any(|row| {
            row.source == **exchange && row.routing_key == key && row.destination == destination
        });
        (!exists).then_some(change)
    }
}
