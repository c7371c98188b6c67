//! The exchanges that pick a partition, and whether what exists was made for this spec.

use std::collections::BTreeSet;

use garenne_crds::{
    ConsumerName, EventConsumerSpec,
    topology::{
        Argument, Exchange, OrderedQueues, OrderedRole, Queue, QueueBinding, TIMEOUT_ARGUMENT,
        WINDOW_ARGUMENT, first_partition_exchange, partitions_exchange, window_of,
    },
};
use serde_json::{Value, json};

use crate::plan::{
    change::Change,
    queues::{QueueInput, layout},
    snapshot::{BindingRow, QueueRow, Snapshot, spelled},
};

const LENGTH: &str = "x-max-length";

/// The queues that a spec with `ordering` should have, given those that it has. A partition keeps
/// the window and the arguments that it was made with.
pub fn layout_of(
    name: &ConsumerName,
    spec: &EventConsumerSpec,
    snapshot: &Snapshot,
) -> Option<OrderedQueues> {
    spec.ordering.as_ref()?;
    let number = |row: &QueueRow, argument| row.arguments.get(argument)?.as_i64();
    let existing = || snapshot.ordered_queues(name);
    let of_suspects = existing().find_map(|(role, row)| match role {
        OrderedRole::Suspects(_) => window_of(number(row, LENGTH)?),
        _ => None,
    });
    let of_partition = || {
        let (_, row) = existing().find(|(role, _)| matches!(role, OrderedRole::Work(_)))?;
        let window = number(row, WINDOW_ARGUMENT).unwrap_or(spec.prefetch.into());
        window.try_into().ok()
    };
    let mut layout = OrderedQueues::made_with(name, spec, of_suspects.or_else(of_partition))?;
    for partition in &mut layout.partitions {
        let row = snapshot.queue(&partition.work.name);
        if row.is_some_and(|row| number(row, WINDOW_ARGUMENT).is_none()) {
            let is_further = |name| [WINDOW_ARGUMENT, TIMEOUT_ARGUMENT].contains(&name);
            partition.work.arguments.retain(|name, _| !is_further(name));
        }
    }
    Some(layout.with_past(|queue| snapshot.queue(queue).is_some()))
}

/// Declares the exchanges, and leads each bucket to its partition and nowhere else.
pub(super) fn converge(
    name: &ConsumerName,
    layout: &OrderedQueues,
    snapshot: &Snapshot,
    usable: &BTreeSet<&str>,
) -> Vec<Change> {
    let exchanges = layout.exchanges();
    if exchanges.is_empty() {
        return delete_exchanges(name, snapshot);
    }
    let mut existing = Vec::from_iter(snapshot.bindings_of(name));
    existing.retain(|row| exchanges.iter().any(|it| it.name == row.source));

    let missing = exchanges
        .into_iter()
        .filter(|it| snapshot.exchange(&it.name).is_none());
    let mut changes: Vec<_> = missing.map(Change::DeclareExchange).collect();
    for binding in layout.bucket_bindings() {
        match existing.iter().position(|row| is_same(&binding, row)) {
            Some(index) => drop(existing.swap_remove(index)),
            None if usable.contains(&*binding.queue) => changes.push(Change::BindBucket(binding)),
            None => {}
        }
    }
    changes.extend(existing.into_iter().cloned().map(Change::Unbind));
    changes
}

/// Deletes those exchanges, if they are there.
pub fn delete_exchanges(name: &ConsumerName, snapshot: &Snapshot) -> Vec<Change> {
    let names = [partitions_exchange(name), first_partition_exchange(name)].into_iter();
    let existing = names.filter(|name| snapshot.exchange(name).is_some());
    existing.map(Change::DeleteExchange).collect()
}

fn is_same(binding: &QueueBinding, row: &BindingRow) -> bool {
    row.source == binding.exchange
        && row.queue() == Some(&binding.queue)
        && row.routing_key == binding.key
        && row.arguments == spelled(binding.arguments())
}

/// How the existing queues and exchanges are not as the layout means them.
pub fn differences(input: &QueueInput, layout: &OrderedQueues, snapshot: &Snapshot) -> Vec<String> {
    let mut found = Vec::new();
    for (role, queue) in layout.roles() {
        let Some(row) = snapshot.queue(&queue.name) else {
            continue;
        };
        let setting = match role {
            OrderedRole::Blocked => made_for("partitions", layout.partitions.len(), queue, row),
            OrderedRole::Suspects(_) => made_for("window", layout.window.into(), queue, row),
            _ => None,
        };
        found.extend(setting.or_else(|| layout::difference(queue, row)));
    }
    found.dedup();
    let mut existing = snapshot.ordered_queues(input.name);
    let surplus = existing.find(|(role, _)| layout.roles().all(|(meant, _)| meant != *role));
    found.extend(
        surplus.map(|(_, row)| format!("queue {} is of no partition of the spec", row.name)),
    );
    let exchanges = layout.exchanges();
    found.extend(
        exchanges
            .iter()
            .filter_map(|it| exchange_difference(it, snapshot)),
    );
    found
}

/// The queue's length is a multiple of this setting, and so tells what that was.
fn made_for(setting: &str, value: usize, queue: &Queue, row: &QueueRow) -> Option<String> {
    let Argument::Number(meant) = queue.arguments.get(LENGTH)? else {
        return None;
    };
    let unit = meant.checked_div(value.try_into().ok()?)?;
    let found = row.arguments.get(LENGTH)?.as_i64()?;
    (found != *meant && found.checked_rem(unit) == Some(0)).then(|| {
        let earlier = found / unit;
        format!("its queues were made for {setting}: {earlier}, and the spec has {value}")
    })
}

fn exchange_difference(meant: &Exchange, snapshot: &Snapshot) -> Option<String> {
    let row = snapshot.exchange(&meant.name)?;
    let kind = meant.kind.as_str();
    let arguments = json!(meant.arguments);
    let is_same = row.kind == kind
        && row.durable
        && !row.auto_delete
        && Value::from_iter(row.arguments.iter().map(|(name, it)| (name, it.clone()))) == arguments;
    (!is_same).then(|| {
        let name = &row.name;
        format!("exchange {name} is no durable {kind} exchange with the arguments {arguments}")
    })
}
