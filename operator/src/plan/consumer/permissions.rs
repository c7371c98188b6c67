//! What a consumer's user gets, and the most that it may hold.

use garenne_crds::{
    ConsumedEvent, Verb,
    binding::EventBinding,
    permissions::{Name, Permissions},
    topology::{consumer_exchange, ordered_prefix},
};

use super::{Consumer, peers::Peers};
use crate::{
    plan::{
        snapshot::Snapshot,
        user::{AppUser, Limits, UserPlan, publishing::Transition},
    },
    problem::{Problem, Reason},
};

pub(super) struct Granted<'r> {
    /// `None` if they do not fit the broker's limit.
    permissions: Option<Permissions>,
    /// The retiring types that pods may drain.
    pub retiring: &'r [ConsumedEvent],
    pub problem: Option<Problem>,
}

impl Consumer<'_> {
    /// Pods learn of a removed type a minute or two late, so its permissions last as long as its
    /// queues do, unless they leave no room for the spec's.
    pub(super) fn grant<'r>(
        &self,
        retiring: &'r [ConsumedEvent],
        snapshot: &Snapshot,
    ) -> Granted<'r> {
        let may_widen = |verb, prefix: &str| match verb {
            Verb::Consume => self.may_read_all(&format!("{}.{prefix}", self.name), snapshot),
            _ => self.access.allows_all(verb, prefix),
        };
        let fit = |retiring| Permissions::fitted(&self.binding(retiring, snapshot), may_widen);
        let mut granted = Granted {
            permissions: fit(retiring).ok(),
            retiring,
            problem: None,
        };
        if granted.permissions.is_none() && self.spec.credentials.is_none() {
            granted.retiring = &[];
            match fit(&[]) {
                Ok(permissions) => granted.permissions = Some(permissions),
                Err(too_long) => {
                    granted.problem =
                        Some(Reason::PermissionsTooLong.because(too_long.to_string()));
                }
            }
        }
        granted
    }

    pub(super) fn plan_user(
        &self,
        user: &AppUser,
        granted: &Granted,
        peers: &Peers,
        snapshot: &Snapshot,
    ) -> UserPlan {
        let limits = Limits {
            exchange: self.exchange,
            own_exchange: Some(&consumer_exchange(self.name)),
            may_read: &|queues| match queues {
                Name::Exact(queue) => self.may_read(queue, snapshot),
                Name::Prefix(prefix) if *prefix == ordered_prefix(self.name) => {
                    self.may_read_shared(granted.retiring, snapshot)
                }
                Name::Prefix(prefix) => self.may_read_all(prefix, snapshot),
            },
            may_publish: &|types| self.access.covers(Verb::Publish, types),
        };
        let transition = Transition {
            timers: self.timers,
            grace_period: self.grace_period,
            subscribers: &peers.subscribers,
        };
        user.plan(snapshot, granted.permissions.as_ref(), &limits, transition)
    }

    pub(super) fn may_take(&self, entry: &EventBinding, snapshot: &Snapshot) -> bool {
        match self.spec.ordering {
            Some(_) => {
                self.access.may_consume(&entry.event_type)
                    && self.exchange_among_shared_queues(snapshot).is_none()
            }
            None => self.may_read(&entry.work_queue, snapshot),
        }
    }

    /// An exchange that the permission to read the ordered queues would match too.
    pub(super) fn exchange_among_shared_queues<'s>(
        &self,
        snapshot: &'s Snapshot,
    ) -> Option<&'s str> {
        let prefix = ordered_prefix(self.name);
        let names = snapshot.definitions.exchanges.keys().map(String::as_str);
        names.filter(|name| name.starts_with(&prefix)).min()
    }

    /// No permission can tell the types in one queue apart, so any that is allowed will do.
    fn may_read_shared(&self, retiring: &[ConsumedEvent], snapshot: &Snapshot) -> bool {
        let mut entries = self.spec.events.iter().chain(retiring);
        self.spec.ordering.is_some()
            && entries.any(|entry| self.access.may_consume(&entry.event_type))
            && self.exchange_among_shared_queues(snapshot).is_none()
    }

    fn may_read(&self, work_queue: &str, snapshot: &Snapshot) -> bool {
        let event_type = self.type_of(work_queue);
        event_type.is_some_and(|name| self.access.may_consume(name))
            && snapshot.exchange(work_queue).is_none()
            && snapshot.exchange(&format!("{work_queue}.dead")).is_none()
    }

    /// A prefix matches exchanges too, and `billing.a.` matches the dead queue of the type `a`,
    /// which `a.*` does not grant.
    fn may_read_all(&self, prefix: &str, snapshot: &Snapshot) -> bool {
        let mut exchanges = snapshot.definitions.exchanges.keys();
        let mut queues = snapshot.queues_from(prefix);
        let types = self.type_of(prefix);
        types.is_some_and(|types| self.access.allows_all(Verb::Consume, types))
            && !exchanges.any(|name| name.starts_with(prefix))
            && queues.all(|(event_type, ..)| self.access.may_consume(&event_type))
    }
}
