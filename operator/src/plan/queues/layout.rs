//! The queues that a type should have, given those that it has.

use std::collections::BTreeMap;

use garenne_crds::{
    Profile,
    topology::{EventQueues, Queue},
};
use serde_json::{Value, json};

use crate::plan::snapshot::{QueueRow, SINGLE_ACTIVE_CONSUMER, Snapshot};

/// Names the first retry queue after its delay, once `.retry` has had another. Declaring a deleted
/// name again is a risk in a cluster, so it is never done by choice.
pub fn adapt(layout: EventQueues, profile: Profile, retries: &[&QueueRow]) -> EventQueues {
    let Some(first) = layout.retries.first() else {
        return layout;
    };
    let delay = json!(first.delay.as_millis());
    let is_spent = match retries.iter().find(|row| row.name == first.queue.name) {
        Some(row) => row.arguments.get("x-message-ttl") != Some(&delay),
        // Under `Compatible` it is never retired, and other clients need it.
        None => !retries.is_empty() && profile != Profile::Compatible,
    };
    match is_spent {
        true => layout.with_stand_in(),
        false => layout,
    }
}

/// How the existing queues are not as the layout means them.
pub fn differences(layout: &EventQueues, snapshot: &Snapshot) -> Vec<String> {
    layout
        .queues()
        .filter_map(|queue| difference(queue, snapshot.queue(&queue.name)?))
        .collect()
}

pub fn difference(wanted: &Queue, row: &QueueRow) -> Option<String> {
    if !row.durable {
        return Some(format!("queue {} is not durable", row.name));
    }
    let kind = json!(row.kind);
    let mut found = BTreeMap::from_iter(row.arguments.iter());
    found.insert("x-queue-type", &kind);
    let flag = wanted.single_active_consumer.then_some(json!(true));
    let wanted: BTreeMap<_, _> = wanted
        .arguments
        .iter()
        .map(|(name, value)| (*name, json!(value)))
        .chain(flag.map(|flag| (SINGLE_ACTIVE_CONSUMER, flag)))
        .collect();
    let mut names = ["x-queue-type"]
        .into_iter()
        .chain(wanted.keys().copied())
        .chain(found.keys().copied());
    let name = names.find(|name| wanted.get(name) != found.get(name).copied())?;
    let spell = |value: Option<&Value>| {
        value.map_or(format!("no {name}"), |value| format!("{name} {value}"))
    };
    Some(format!(
        "queue {} has {} where the spec means {}",
        row.name,
        spell(found.get(name).copied()),
        spell(wanted.get(name))
    ))
}
