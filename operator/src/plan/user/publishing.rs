//! What a user may publish while that changes: old types end late, and new ones may begin late.

use std::time::Duration;

use garenne_crds::{
    TypeName,
    permissions::{Name, Pattern, Permissions},
    topology::binding_key,
};

use crate::{
    key::Key,
    plan::{
        queues::retire::{Stopwatch, Timers},
        snapshot::Snapshot,
    },
    problem::{Problem, Reason, some_of},
};

/// An EventConsumer that has been receiving a type, and counts on every further event of it.
#[derive(Clone, Debug)]
pub struct Subscriber {
    pub key: Key,
    pub consumer: String,
    pub event_type: TypeName,
    /// The entry that takes it: the same type, or a wildcard.
    pub entry: TypeName,
}

#[derive(Clone, Copy)]
pub struct Transition<'a> {
    /// Those of the last plan.
    pub timers: &'a Timers,
    /// How long a type that the spec has dropped may still be published.
    pub grace_period: Duration,
    /// Those of the types in the spec.
    pub subscribers: &'a [Subscriber],
}

/// What is still to come.
#[derive(Debug, Default)]
pub struct Pending {
    pub timers: Timers,
    /// The user holds a type that it no longer needs, so a change to it is no sign of drift.
    pub has_dropped: bool,
    /// Why it does not get its new types yet.
    pub problem: Option<Problem>,
}

impl Transition<'_> {
    /// The permissions for now. `held` are the types that the user has and `access` allows.
    pub fn permissions(
        self,
        held: &Pattern,
        wanted: &Permissions,
        snapshot: &Snapshot,
    ) -> (Permissions, Pending) {
        let types = Pattern::parse(&wanted.topic.write).unwrap_or_default();
        let mut pending = Pending {
            has_dropped: held.names().any(|name| !types.covers(name)),
            problem: self.unbound(held, &types, &wanted.topic.exchange, snapshot),
            timers: Timers::default(),
        };
        let mut for_now = None;
        if pending.problem.is_some() {
            let nothing = || wanted.publishing(&Pattern::default());
            for_now = wanted.publishing(held).or_else(nothing);
        } else if pending.has_dropped {
            // Pods hear of a new spec a minute or two late. Every change starts the wait over.
            let mut stopwatch = Stopwatch::new(self.timers, snapshot);
            if stopwatch.elapsed(&wanted.topic.write, &[]) < self.grace_period {
                for_now = wanted.publishing(&types.names().chain(held.names()).cloned().collect());
                pending.timers = stopwatch.timers;
            }
        }
        (for_now.unwrap_or_else(|| wanted.clone()), pending)
    }

    /// After the exchange was deleted, or the broker rebuilt, an event that came before its
    /// consumers' bindings would be confirmed and reach nobody.
    fn unbound(
        self,
        held: &Pattern,
        wanted: &Pattern,
        exchange: &str,
        snapshot: &Snapshot,
    ) -> Option<Problem> {
        let mut unbound = Vec::new();
        for subscriber in self.subscribers {
            let event_type = subscriber.event_type.as_str();
            let name = Name::Exact(event_type.into());
            let is_new = wanted.covers(&name) && !held.covers(&name);
            let key = binding_key(&subscriber.entry);
            let mut bindings = snapshot.bindings_of(&subscriber.consumer).iter();
            if is_new && !bindings.any(|row| row.source == exchange && row.routing_key == key) {
                unbound.push(format!("{} to {event_type}", subscriber.key));
            }
        }
        (!unbound.is_empty()).then(|| {
            Reason::ConsumersNotBound.because(format!(
                "it may not publish until these EventConsumers are bound again: {}",
                some_of(&unbound, ", ")
            ))
        })
    }
}
