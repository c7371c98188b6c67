//! Reconciles an EventExchange. Each reconcile also polls the vhost, and wakes the consumers and
//! publishers for which something has changed there.

use std::sync::Arc;

use garenne_crds::{
    EventExchange, ExchangeName, OnUnroutable,
    status::{EventExchangeStatus, Progress},
};

use super::{
    cache::{Cache, ExchangeState},
    context::Context,
    kubernetes::{client::EventReason, watch::Store},
    status::{Status, blur, is_ready},
    worker::{Outcome, Reconciler},
};
use crate::{
    broker::{Login, POLL_INTERVAL, VhostClient, VhostClients},
    key::Key,
    metrics::{self, Sample},
    plan::{self, change::Change, consumer::Deletion, snapshot::Snapshot, warnings},
    problem::{Reason, Result, some_of},
};

pub struct ExchangeReconciler {
    pub cache: Arc<Cache>,
    pub clients: VhostClients,
}

#[derive(Default)]
pub struct State {
    client: Option<Arc<VhostClient>>,
    /// The last snapshot, if the last attempt gave one.
    snapshot: Option<Arc<Snapshot>>,
    was_declared: bool,
}

impl Status for EventExchangeStatus {
    fn progress(&mut self) -> &mut Progress {
        &mut self.progress
    }

    fn blur_throttled(&mut self) {
        self.orphans.sort_by(|a, b| a.queue.cmp(&b.queue));
        for orphan in &mut self.orphans {
            blur(&mut orphan.messages);
        }
    }
}

impl Reconciler for ExchangeReconciler {
    type Resource = EventExchange;
    type Status = EventExchangeStatus;
    type State = State;

    fn store(&self) -> &Store<EventExchange> {
        &self.cache.exchanges
    }

    fn status(resource: &EventExchange) -> Option<&Self::Status> {
        resource.status.as_ref()
    }

    async fn reconcile(
        &self,
        resource: &EventExchange,
        context: &mut Context<'_>,
        status: &mut Self::Status,
        state: &mut State,
    ) -> Result<Outcome> {
        let key = context.key;
        let name = resource.spec.exchange_name(&key.name);
        let name = name.map_err(|rule| Reason::InvalidSpec.because(rule.to_string()))?;
        let earlier = state.snapshot.take();
        state.was_declared |= is_ready(&status.progress);
        clear_counts(status);
        let declared = self.declare(resource, &name, context, state).await;
        let published = ExchangeState {
            key: key.clone(),
            resource: resource.clone(),
            name: name.clone(),
            client: state.client.clone(),
            problem: declared.clone().err(),
        };
        self.cache.set_exchange_state(key, Some(published));

        if let (Some(client), Some(snapshot)) = (&state.client, &state.snapshot) {
            let is_gone = |owner: &str, consumer: &str| {
                let key = self.cache.scope.parse_owner(owner);
                key.is_some_and(|key| {
                    self.cache.is_gone(&key, consumer, client) || self.cache.was_never_served(&key)
                })
            };
            status.orphans = plan::exchange::orphans(snapshot, is_gone);
            status.warnings = Vec::from_iter(warnings::broker_version(snapshot));
            if resource.spec.on_unroutable == OnUnroutable::Fail {
                status
                    .warnings
                    .extend(warnings::unroutable(&name, snapshot));
            }
            self.wake_attached(key, earlier.as_deref(), snapshot);
            let next_poll = POLL_INTERVAL.saturating_sub(snapshot.at.elapsed());
            context.requeue_after = Some(next_poll.max(POLL_INTERVAL / 5));
        }
        declared.map(|()| Outcome::Done)
    }

    /// It deletes nothing. It only stays, and goes on serving, while others may need its broker for
    /// their clean-up.
    async fn clean_up(
        &self,
        resource: &EventExchange,
        context: &mut Context<'_>,
        status: &mut Self::Status,
        state: &mut State,
        _: Deletion,
    ) -> Result<Outcome> {
        let mut attached = Vec::new();
        self.cache
            .each_attached(context.key, |key, _, _| attached.push(key.clone()));
        if attached.is_empty() {
            return Ok(Outcome::Done);
        }
        // Its problems reach the attached resources through its `ExchangeState`.
        let _ = self.reconcile(resource, context, status, state).await;
        Err(Reason::Deleting.because(format!(
            "waiting until these are deleted too: {}",
            some_of(&attached, ", ")
        )))
    }

    fn samples(_: &EventExchange, status: &Self::Status, state: &State) -> Vec<Sample> {
        let mut samples = metrics::warnings("EventExchange", &status.warnings);
        samples.extend(metrics::orphans(&status.orphans));
        samples.push(metrics::BROKER_REACHABLE.sample(&[], state.snapshot.is_some().into()));
        samples
    }

    fn forget(&self, key: &Key) {
        self.cache.set_exchange_state(key, None);
    }
}

impl ExchangeReconciler {
    async fn declare(
        &self,
        resource: &EventExchange,
        name: &ExchangeName,
        context: &mut Context<'_>,
        state: &mut State,
    ) -> Result<()> {
        let client = self.clients.open(read_login(resource, context).await?)?;
        state.client = Some(client.clone());
        context.add_finalizer().await?;
        state.snapshot = Some(client.poll().await?);
        let plan = |snapshot: &Snapshot| plan::exchange::converge(name, snapshot);
        let (snapshot, changes) = context.plan(&client, plan, |changes| changes).await?;
        context.apply(&client, name, &snapshot, &changes).await?;
        if state.was_declared && !changes.is_empty() {
            let note = format!("the exchange {name} was missing, and is declared again");
            context.record(EventReason::Repaired, note).await;
        }
        state.was_declared = true;
        if resource.spec.on_unroutable == OnUnroutable::Keep {
            let plan = |snapshot: &Snapshot| Ok(plan::unrouted::converge(name, false, snapshot));
            let (snapshot, plan) = context.plan(&client, plan, |it| &it.changes).await?;
            context
                .apply(&client, name, &snapshot, &plan.changes)
                .await?;
            plan.problem.map_or(Ok(()), Err)?;
        }
        self.delete_stray_users(&client, name, context).await?;
        // The attached resources must not wake to a snapshot in which the exchange is still
        // missing.
        state.snapshot = Some(client.snapshot(*context.applied_at).await?);
        Ok(())
    }

    async fn delete_stray_users(
        &self,
        client: &VhostClient,
        name: &str,
        context: &mut Context<'_>,
    ) -> Result<()> {
        // The stores are read after the snapshot, so no user is taken for stray because it is new.
        let has_left = |kind, key: &Key| self.cache.has_left(kind, key, &client.login.amqp.vhost);
        let scope = &self.cache.scope;
        let plan = |snapshot: &Snapshot| Ok(plan::exchange::stray_users(snapshot, scope, has_left));
        let (snapshot, changes) = context.plan(client, plan, |changes| changes).await?;
        context.apply(client, name, &snapshot, &changes).await?;
        let done = changes.iter().map(Change::to_string).collect();
        let lead = "a resource went without its clean-up, so the operator had to";
        context.record_each(EventReason::Revoked, lead, done).await;
        Ok(())
    }

    /// Wakes all after a new listing of the definitions, and otherwise the consumers whose queues
    /// have changed.
    fn wake_attached(&self, key: &Key, earlier: Option<&Snapshot>, snapshot: &Snapshot) {
        let comparable = earlier.filter(|earlier| {
            Arc::ptr_eq(&earlier.definitions, &snapshot.definitions)
                && earlier.consuming == snapshot.consuming
                && earlier.policies == snapshot.policies
        });
        self.cache.each_attached(key, |_, consumer, trigger| {
            let has_changed = comparable.is_none_or(|earlier| {
                consumer.is_some_and(|name| snapshot.differs_from(earlier, name))
            });
            if has_changed {
                trigger.dependency_changed.notify_one();
            }
        });
    }
}

async fn read_login(resource: &EventExchange, context: &mut Context<'_>) -> Result<Login> {
    let broker = &resource.spec.broker;
    let secret = context
        .required_secret(&broker.secret_ref.name, "spec.broker.secretRef")
        .await?;
    let mut ca = None;
    if let Some(reference) = &broker.ca_secret_ref {
        let field = "spec.broker.caSecretRef";
        ca = Some(context.required_secret(&reference.name, field).await?);
    }
    Login::read(&secret, ca.as_deref(), &broker.vhost)
}

fn clear_counts(status: &mut EventExchangeStatus) {
    for orphan in &mut status.orphans {
        orphan.messages = None;
    }
}
