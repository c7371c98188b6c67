//! What the status of an EventExchange says of deleted consumers.

use std::collections::BTreeMap;

use garenne_crds::{
    EventExchange,
    status::FormerOwner,
    topology::{Role, role_of},
};
use jiff::Timestamp;
use serde::Serialize;

/// The queues that a consumer has left behind.
#[derive(Serialize)]
#[non_exhaustive]
pub struct DeletedConsumer {
    /// Its consumer name.
    pub name: String,
    /// The namespace and name that its EventConsumer had, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<FormerOwner>,
    /// The types that have a dead queue. With `ordering` that is `*`.
    pub types: Vec<String>,
    /// Whether it had `ordering`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ordered: bool,
    /// The letters in those, if that is known.
    pub dead: Option<u64>,
    /// The events in its work and retry queues, if that is known.
    pub waiting: Option<u64>,
    /// The end of its grace period, while its queues still get events.
    #[serde(rename = "boundUntil", skip_serializing_if = "Option::is_none")]
    pub bound_until: Option<Timestamp>,
}

impl DeletedConsumer {
    pub(crate) fn of(exchange: &EventExchange) -> Vec<Self> {
        let mut by_name = BTreeMap::new();
        let owners = exchange
            .status
            .iter()
            .flat_map(|status| &status.former_owners);
        for orphan in exchange.status.iter().flat_map(|status| &status.orphans) {
            let Some((name, entry, role)) = role_of(&orphan.queue) else {
                continue;
            };
            let ordered = entry.is_none();
            let deleted = by_name
                .entry((name.clone(), ordered))
                .or_insert_with(|| Self {
                    name: name.to_string(),
                    resource: owners.clone().find(|it| it.consumer == *name).cloned(),
                    types: Vec::new(),
                    ordered,
                    dead: Some(0),
                    waiting: Some(0),
                    bound_until: orphan.bound_until.as_ref().map(|time| time.0),
                });
            let total = match role {
                Role::Dead => {
                    deleted.types.push(entry.as_deref().unwrap_or("*").into());
                    &mut deleted.dead
                }
                _ => &mut deleted.waiting,
            };
            *total = total.zip(orphan.messages).map(|(sum, more)| sum + more);
        }
        by_name.into_values().collect()
    }
}
