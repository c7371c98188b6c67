//! The queues of deleted consumers: listed, swept after their grace period, or deleted on request.

use std::{collections::BTreeMap, time::Instant};

use futures::future::join_all;
use garenne_crds::{
    ConsumerName, EventExchange, ExchangeName,
    annotations::{DELETE_ORPHANS, ORPHANS_KEPT},
    status::{Orphan, Warning},
    topology::consumer_exchange,
};
use jiff::Timestamp;

use super::ExchangeReconciler;
use crate::{
    broker::VhostClient,
    controller::{context::Context, kubernetes::client::EventReason},
    key::Key,
    plan::{
        self,
        access::Access,
        change::Change,
        exchange::deletion::{self, Circumstances, Record},
        queues::{QueuePlan, retire::Timers},
        snapshot::Snapshot,
        status::warnings::warning,
    },
    problem::{Reason, Result},
};

/// The sweeps that one reconcile applies. It also polls the vhost, and so must not take long.
const MOST_SWEEPS: usize = 32;

/// The timers of the consumers whose queues are being retired.
#[derive(Default)]
pub struct Sweeps(BTreeMap<ConsumerName, Timers>);

impl Sweeps {
    pub fn unfinished(&self) -> Vec<&ConsumerName> {
        self.0.keys().collect()
    }
}

impl ExchangeReconciler {
    pub(super) fn orphans(&self, client: &VhostClient, snapshot: &Snapshot) -> Vec<Orphan> {
        let is_orphaned = |owner: &str, consumer: &str| self.is_orphaned(owner, consumer, client);
        plan::exchange::orphans(snapshot, is_orphaned)
    }

    fn is_orphaned(&self, owner: &str, consumer: &str, client: &VhostClient) -> bool {
        self.cache.scope.parse_owner(owner).is_some_and(|key| {
            self.cache.is_gone(&key, consumer, client) || self.cache.was_never_served(&key)
        })
    }

    /// A failure is logged and tried again. It must not make the exchange unready, which would hold
    /// up every consumer.
    pub(super) async fn sweep(
        &self,
        resource: &EventExchange,
        name: &ExchangeName,
        client: &VhostClient,
        context: &mut Context<'_>,
        sweeps: &mut Sweeps,
    ) {
        let key = context.key;
        let plan = |snapshot: &Snapshot| {
            Ok(self.plan_sweeps(resource, key, name, client, sweeps, snapshot))
        };
        let planned = context.plan(client, plan, |plans| {
            plans.first().map_or(&[][..], |(_, plan)| &plan.changes)
        });
        let (snapshot, plans) = match planned.await {
            Ok(planned) => planned,
            Err(problem) => return tracing::warn!("{problem}"),
        };
        let changing = plans.iter().take_while(|(_, plan)| alters(plan));
        let applying = changing.take(MOST_SWEEPS);
        let applying = applying.map(|(name, plan)| client.apply(name, &snapshot, &plan.changes));
        let outcomes = join_all(applying).await;
        if !outcomes.is_empty() {
            *context.applied_at = Some(Instant::now());
        }

        sweeps.0.clear();
        let mut outcomes = outcomes.into_iter();
        for (consumer, plan) in plans {
            let outcome = outcomes.next();
            if let Some(Err(problem)) = &outcome {
                tracing::warn!(%consumer, "{problem}");
                // Any failure starts every wait for emptiness over.
                sweeps.0.insert(consumer, Timers::default());
            } else if plan.unfinished || (alters(&plan) && outcome.is_none()) {
                sweeps.0.insert(consumer, plan.timers);
            } else {
                let lead = "kept, unbound, for their messages or consumers";
                context
                    .record_each(EventReason::LeftBehind, lead, plan.kept)
                    .await;
            }
        }
    }

    /// Those that change something come first.
    fn plan_sweeps(
        &self,
        resource: &EventExchange,
        key: &Key,
        name: &ExchangeName,
        client: &VhostClient,
        sweeps: &Sweeps,
        snapshot: &Snapshot,
    ) -> Vec<(ConsumerName, QueuePlan)> {
        let scope = &self.cache.scope;
        let no_timers = Timers::default();
        let mut plans = Vec::new();
        for record in Record::all(snapshot).filter(|_| self.owns_vhost(snapshot)) {
            let owner = scope.parse_owner(&record.owner);
            let Some(owner) = owner.filter(|owner| scope.serves(&owner.namespace)) else {
                continue;
            };
            // Any EventExchange of the vhost stands in for one that is gone.
            let theirs = owner.exchange(&record.spec.exchange_ref);
            let is_own = theirs == *key;
            if !is_own && self.cache.is_serving(&theirs, client) {
                continue;
            }
            let circumstances = Circumstances {
                exchange: name,
                access: is_own.then_some(Access {
                    exchange: &resource.spec,
                    home: &key.namespace,
                    namespace: &owner.namespace,
                }),
                is_gone: self.cache.is_gone(&owner, &record.consumer, client),
                now: Timestamp::now(),
                timers: sweeps.0.get(&record.consumer).unwrap_or(&no_timers),
            };
            let plan = record.sweep(&circumstances, snapshot);
            plans.push((record.consumer, plan));
        }
        plans.sort_by_key(|(_, plan)| !alters(plan));
        plans
    }

    /// Carries out `kubectl garenne orphans delete`. Gives why it cannot.
    pub(super) async fn delete_orphans(
        &self,
        client: &VhostClient,
        context: &mut Context<'_>,
    ) -> Option<Warning> {
        let consumer = context.request(DELETE_ORPHANS)?;
        if let Err(problem) = self.try_delete_orphans(consumer, client, context).await {
            let message = format!("the queues of {consumer} are kept: {}", problem.message);
            return Some(warning(ORPHANS_KEPT, message));
        }
        context.finish_request(DELETE_ORPHANS).await;
        None
    }

    async fn try_delete_orphans(
        &self,
        consumer: &str,
        client: &VhostClient,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let name = consumer.parse::<ConsumerName>();
        let name = name.map_err(|rule| Reason::InvalidSpec.because(rule.to_string()))?;
        let plan = |snapshot: &Snapshot| {
            let own = snapshot.exchange(&consumer_exchange(&name));
            let owner = own.and_then(|row| row.owner());
            let is_orphaned = owner.is_some_and(|owner| self.is_orphaned(owner, &name, client));
            match is_orphaned && self.owns_vhost(snapshot) {
                true => deletion::delete_orphans(&name, snapshot),
                false => Ok(Vec::new()),
            }
        };
        let (snapshot, changes) = context.plan(client, plan, |changes| changes).await?;
        context.apply(client, &name, &snapshot, &changes).await?;
        let deleted = changes
            .iter()
            .filter(|it| matches!(it, Change::DeleteQueue(_)));
        let deleted = deleted.map(Change::to_string).collect();
        context
            .record_each(EventReason::OrphansDeleted, "was asked to", deleted)
            .await;
        Ok(())
    }
}

fn alters(plan: &QueuePlan) -> bool {
    plan.changes.iter().any(Change::alters)
}
