//! Reconciles an EventPublisher.

use std::{mem::take, sync::Arc};

use garenne_crds::{
    EventPublisher,
    binding::Kind,
    status::{EventPublisherStatus, Progress},
};

use super::{
    cache::{Cache, ExchangeState},
    context::Context,
    credentials::BindingSecret,
    kubernetes::watch::Store,
    status::{Status, is_stalled},
    worker::{Deletion, Outcome, Reconciler},
};
use crate::{
    broker::POLL_INTERVAL,
    metrics::{self, Sample},
    plan::{
        change::Change,
        publisher::Publisher,
        queues::retire::Timers,
        snapshot::Snapshot,
        user::{self, publishing::Transition},
    },
    problem::Result,
};

pub struct PublisherReconciler {
    pub cache: Arc<Cache>,
}

#[derive(Default)]
pub struct State {
    /// Its exchange, as last seen Ready.
    exchange: Option<Arc<ExchangeState>>,
    timers: Timers,
}

impl Status for EventPublisherStatus {
    fn progress(&mut self) -> &mut Progress {
        &mut self.progress
    }
}

impl Reconciler for PublisherReconciler {
    type Resource = EventPublisher;
    type Status = EventPublisherStatus;
    type State = State;

    fn store(&self) -> &Store<EventPublisher> {
        &self.cache.publishers
    }

    fn status(resource: &EventPublisher) -> Option<&Self::Status> {
        resource.status.as_ref()
    }

    async fn reconcile(
        &self,
        resource: &EventPublisher,
        context: &mut Context<'_>,
        status: &mut Self::Status,
        state: &mut Self::State,
    ) -> Result<Outcome> {
        let key = context.key;
        let spec = &resource.spec;
        status.warnings = self
            .cache
            .breaches
            .of(Kind::Publisher, key, &status.warnings);
        let Some(exchange) = self
            .cache
            .exchange_state(&key.exchange(&spec.exchange_ref))?
        else {
            return Ok(Outcome::Undecided);
        };
        let client = exchange.ready_client()?;
        state.exchange = Some(exchange.clone());
        let own = spec.credentials.as_ref();
        let secret = BindingSecret::read(context, &self.cache.scope, Kind::Publisher, own).await?;

        // Taken, so that any failure starts the grace period over.
        let timers = take(&mut state.timers);
        let subscribers = self.cache.subscribers(&exchange, &spec.types().collect());
        let publisher = Publisher {
            name: &key.name,
            spec,
            status,
            exchange: &exchange.name,
            access: exchange.access(&key.namespace),
            transition: Transition {
                timers: &timers,
                grace_period: self.cache.grace_period,
                subscribers: &subscribers,
            },
        };
        let plan = |snapshot: &Snapshot| {
            exchange.check_declared(snapshot)?;
            publisher.converge(&secret.user, snapshot)
        };
        let (snapshot, plan) = context.plan(client, plan, |it| &it.user.changes).await?;
        let changes = &plan.user.changes;
        context
            .apply(client, secret.user.username(), &snapshot, changes)
            .await?;
        let mut repairs = None;
        if let Some(binding) = &plan.binding {
            let name = secret.write(context, client, &snapshot, binding).await?;
            let was_ready = status.binding.is_some()
                && !context.is_new_generation
                && !is_stalled(&status.progress);
            let is_planned =
                |change: &&Change| plan.user.pending.has_dropped && change.sets_permissions();
            repairs = was_ready.then(|| changes.iter().filter(|it| !is_planned(it)).collect());
            status.binding.get_or_insert_default().name = name;
        }
        secret
            .record_events(context, plan.user.revokes, repairs)
            .await;
        state.timers = plan.user.pending.timers;
        context.requeue_after = state.timers.are_running().then_some(POLL_INTERVAL);
        plan.problem.map_or(Ok(Outcome::Done), Err)
    }

    fn samples(_: &EventPublisher, status: &Self::Status, _: &State) -> Vec<Sample> {
        metrics::warnings("EventPublisher", &status.warnings)
    }

    async fn clean_up(
        &self,
        resource: &EventPublisher,
        context: &mut Context<'_>,
        _: &mut Self::Status,
        state: &mut Self::State,
        _: Deletion,
    ) -> Result<Outcome> {
        let exchange = context.key.exchange(&resource.spec.exchange_ref);
        let known = self.cache.last_known_broker(&exchange, &mut state.exchange);
        let Some((exchange, client)) = known.await? else {
            return Ok(Outcome::Undecided);
        };
        let user = self.cache.scope.user(Kind::Publisher, context.key);
        let plan = |snapshot: &Snapshot| match exchange.owns_vhost(snapshot)? {
            true => Ok(user::removal(&user, snapshot)),
            false => Ok(Vec::new()),
        };
        let (snapshot, changes) = context.plan(&client, plan, |changes| changes).await?;
        context.apply(&client, &user, &snapshot, &changes).await?;
        Ok(Outcome::Done)
    }
}
