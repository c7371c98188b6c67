//! The plan of an EventPublisher.

use garenne_crds::{
    EventPublisherSpec, ExchangeName, Verb, binding::Binding, permissions::Permissions,
    status::EventPublisherStatus,
};

use super::{
    access::Access,
    snapshot::Snapshot,
    user::{AppUser, Limits, UserPlan, publishing::Transition},
};
use crate::problem::{Problem, Reason, Result, invalid_spec};

pub struct Publisher<'a> {
    pub name: &'a str,
    pub spec: &'a EventPublisherSpec,
    pub status: &'a EventPublisherStatus,
    pub exchange: &'a ExchangeName,
    pub access: Access<'a>,
    pub transition: Transition<'a>,
}

pub struct PublisherPlan {
    pub user: UserPlan,
    /// What its pods are told. `None` if the spec cannot be served.
    pub binding: Option<Binding>,
    /// Why it is not Ready once the changes are made.
    pub problem: Option<Problem>,
}

impl Publisher<'_> {
    pub fn converge(&self, user: &AppUser, snapshot: &Snapshot) -> Result<PublisherPlan> {
        let denial = self.access.check_publisher(self.spec);
        // One that was served keeps what is still allowed. A new one gets all or nothing.
        let was_served = self.status.binding.is_some() || snapshot.user(&user.name).is_some();
        if let Some(denial) = denial.as_ref().filter(|_| !was_served) {
            return Err(denial.clone());
        }
        let on_unroutable = self.access.exchange.on_unroutable;
        let mut binding = Binding::publisher(self.name, self.spec, self.exchange, on_unroutable);
        binding
            .publishes
            .retain(|name| self.access.may_publish(name));
        let limits = Limits {
            exchange: self.exchange,
            own_exchange: None,
            may_read: &|_| false,
            may_publish: &|types| self.access.covers(Verb::Publish, types),
        };
        let may_widen = |verb, prefix: &str| self.access.allows_all(verb, prefix);
        let wanted = Permissions::fitted(&binding, may_widen);
        let mut user = user.plan(snapshot, wanted.as_ref().ok(), &limits, self.transition);
        let too_long = wanted.err().filter(|_| self.spec.credentials.is_none());
        let blocker = too_long.map(|it| Reason::PermissionsTooLong.because(it.to_string()));
        let blocker = blocker.or_else(|| invalid_spec(&self.spec.schema_violations()));
        Ok(PublisherPlan {
            binding: blocker.is_none().then_some(binding),
            problem: blocker.or(denial).or(user.pending.problem.take()),
            user,
        })
    }
}
