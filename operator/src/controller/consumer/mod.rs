//! Reconciles an EventConsumer.

mod report;

use std::{mem::take, sync::Arc, time::Duration};

use garenne_crds::{
    ConsumerName, EventConsumer,
    binding::Kind,
    status::{Counts, EventConsumerStatus, EventStatus, Progress},
    topology::binding_key,
};
use jiff::Timestamp;

use super::{
    cache::{Cache, ExchangeState},
    catch_up,
    context::Context,
    credentials::BindingSecret,
    kubernetes::{client::EventReason, watch::Store},
    status::{Status, blur, is_stalled, ready_since, whole_seconds},
    worker::{Deletion, Outcome, Reconciler},
};
use crate::{
    broker::{POLL_INTERVAL, VhostClient},
    key::Key,
    metrics::{self, Sample},
    plan::{
        change::Change,
        consumer::{Consumer, ConsumerPlan, ownership::Ownership, peers::Peers},
        queues::retire::Timers,
        snapshot::Snapshot,
        status::{
            backlog::{Backlogs, is_suspended},
            counts::DeadCounts,
        },
        user::publishing::Subscriber,
    },
    problem::{Reason, Result},
};

pub struct ConsumerReconciler {
    pub cache: Arc<Cache>,
}

#[derive(Default)]
pub struct State {
    /// Its exchange, as last seen Ready.
    exchange: Option<Arc<ExchangeState>>,
    timers: Timers,
    /// The last dead count that was known, which an unreachable broker does not reset.
    dead: Option<u64>,
    /// The same for whether it is blocked.
    blocked: Option<bool>,
    dead_counts: DeadCounts,
    backlogs: Backlogs,
    /// The last counts that were known.
    counts: Counts,
    /// When its bindings to the event exchange were last seen whole.
    bound_at: Option<Timestamp>,
}

impl Status for EventConsumerStatus {
    fn progress(&mut self) -> &mut Progress {
        &mut self.progress
    }

    fn blur_throttled(&mut self) {
        self.backlog = None;
        self.bound_at = None;
        for counts in all_counts(self) {
            blur(&mut counts.pending);
            blur(&mut counts.retrying);
            blur(&mut counts.consumers);
        }
    }
}

impl Reconciler for ConsumerReconciler {
    type Resource = EventConsumer;
    type Status = EventConsumerStatus;
    type State = State;

    fn store(&self) -> &Store<EventConsumer> {
        &self.cache.consumers
    }

    fn status(resource: &EventConsumer) -> Option<&Self::Status> {
        resource.status.as_ref()
    }

    async fn reconcile(
        &self,
        resource: &EventConsumer,
        context: &mut Context<'_>,
        status: &mut Self::Status,
        state: &mut State,
    ) -> Result<Outcome> {
        let key = context.key;
        let spec = &resource.spec;
        let name = begin(resource, key, status, state)?;
        let Some(exchange) = self
            .cache
            .exchange_state(&key.exchange(&spec.exchange_ref))?
        else {
            return Ok(Outcome::Undecided);
        };
        let client = exchange.ready_client()?;
        state.exchange = Some(exchange.clone());
        let own = spec.credentials.as_ref();
        let secret = BindingSecret::read(context, &self.cache.scope, Kind::Consumer, own).await?;

        // Taken, so that any failure starts every wait for emptiness over.
        let timers = take(&mut state.timers);
        let past = catch_up::past(context, client, &name).await?;
        let consumer = Consumer {
            is_past_filled: past.is_filled,
            ..self.input(resource, key, &name, status, &exchange, &timers)
        };
        let subscribers = self.cache.subscribers(&exchange, &spec.result_types());
        let plan = |snapshot: &Snapshot| {
            exchange.check_declared(snapshot)?;
            if consumer.starts_from_past(snapshot) {
                catch_up::check_history(&exchange, snapshot)?;
            }
            // Read after the snapshot, so that no owner in it is taken for gone because it is new.
            let peers = self.peers(&consumer, client, &subscribers);
            Ok(consumer.converge(&secret.user, &peers, snapshot))
        };
        let (snapshot, plan) = context.plan(client, plan, |plan| &plan.changes).await?;
        if consumer.starts_from_past(&snapshot) && plan.served.is_some() {
            catch_up::owe_start(context, spec, status).await?;
        }
        match plan.ownership {
            Ownership::Owned => status.owns_queues = true,
            Ownership::Refused(_) => {
                status.owns_queues = false;
                status.binding = None;
                status.events.clear();
            }
            _ => {}
        }

        let was_served = status.binding.is_some() && !is_stalled(&status.progress);
        let mut missing = Vec::from_iter(&plan.changes);
        missing.retain(|change| was_served && is_lost_binding(change, &exchange.name, status));
        let has_history = exchange.resource.spec.history.is_some();
        if has_history && spec.ordering.is_none() {
            catch_up::owe_gap(context, state.bound_at, &exchange.name, &missing, status).await;
        }
        let applied = apply(context, client, &snapshot, &secret, &name, &plan, status).await;
        if missing.is_empty() && plan.problem.is_none() {
            state.bound_at = Some(Timestamp::now() - snapshot.definitions.at.elapsed());
            catch_up::note_bound(state.bound_at.filter(|_| has_history), status);
        } else if applied.is_ok() && plan.served.is_some() {
            if has_history && spec.ordering.is_some() && !missing.is_empty() {
                catch_up::advise_replay(context, &exchange, state.bound_at).await;
            }
            record_gap(context, state.bound_at, missing).await;
        }
        let declared = plan.changes.iter().filter_map(Change::declared_queue);
        let declared: Vec<_> = declared.filter(|_| applied.is_ok()).collect();
        let grown = (!declared.is_empty()).then(|| snapshot.with_new(&name, declared.into_iter()));
        let snapshot = grown.as_ref().unwrap_or(&snapshot);
        let breaches = self
            .cache
            .breaches
            .of(Kind::Consumer, key, &status.warnings);
        report::count(
            client,
            snapshot,
            &name,
            spec,
            secret.user.username(),
            status,
            state,
        );
        report::warn(resource, &name, &exchange, snapshot, status, state);
        status.warnings.extend(breaches);
        status.warnings.extend(past.failure);
        report::record_dead_letters(context, status, state).await;
        report::record_block(context, status, state).await;
        applied?;
        if plan.served.is_some() && plan.queues.postponed.is_empty() {
            catch_up::start_replay(context, spec, status).await?;
        }
        state.timers = plan.queues.timers;
        let is_waiting = state.timers.are_running()
            || state.dead_counts.are_behind()
            || !plan.queues.on_past.is_empty();
        context.requeue_after = is_waiting.then_some(POLL_INTERVAL);
        plan.problem.map_or(Ok(Outcome::Done), Err)
    }

    async fn clean_up(
        &self,
        resource: &EventConsumer,
        context: &mut Context<'_>,
        status: &mut Self::Status,
        state: &mut State,
        _: Deletion,
    ) -> Result<Outcome> {
        let name = begin(resource, context.key, status, state)?;
        // What it is owed stands only in its status, which is about to go.
        let replayed = match status.binding {
            Some(_) => catch_up::start_replay(context, &resource.spec, status).await,
            None => Ok(()),
        };
        let released = self.release(resource, &name, context, status, state).await;
        replayed.and(released)
    }

    fn samples(resource: &EventConsumer, status: &Self::Status, _: &State) -> Vec<Sample> {
        let name = resource.spec.name.as_deref();
        let name = name.or(resource.metadata.name.as_deref());
        let consumer = ("consumer", name.unwrap_or_default());
        let mut samples = metrics::warnings("EventConsumer", &status.warnings);
        let blocked = |blocked: bool| metrics::BLOCKED.sample(&[consumer], blocked.into());
        samples.extend(status.blocked.map(blocked));
        let of_types = status.events.iter().map(|it| (&*it.event_type, it.counts));
        let shared = resource.spec.ordering.as_ref();
        let shared = shared.map(|_| (metrics::SHARED_TYPE, status.counts));
        for (event_type, counts) in of_types.chain(shared) {
            let is_suspended = is_suspended(&resource.spec, &status.events, Some(event_type));
            let event_type = ("type", event_type);
            samples.extend(
                is_suspended.then(|| metrics::SUSPENDED.sample(&[consumer, event_type], 1)),
            );
            for (role, count) in [
                ("work", counts.pending),
                ("retry", counts.retrying),
                ("dead", counts.dead),
            ] {
                let labels = [consumer, event_type, ("role", role)];
                samples.extend(count.map(|count| metrics::QUEUE_MESSAGES.sample(&labels, count)));
            }
            if let Some(count) = counts.consumers {
                samples.push(metrics::QUEUE_CONSUMERS.sample(&[consumer, event_type], count));
            }
        }
        samples
    }
}

impl ConsumerReconciler {
    /// Removes a deleted consumer's login, and starts the grace period of its queues.
    async fn release(
        &self,
        resource: &EventConsumer,
        name: &ConsumerName,
        context: &mut Context<'_>,
        status: &EventConsumerStatus,
        state: &mut State,
    ) -> Result<Outcome> {
        let key = context.key;
        let exchange = key.exchange(&resource.spec.exchange_ref);
        let known = self.cache.last_known_broker(&exchange, &mut state.exchange);
        let Some((exchange, client)) = known.await? else {
            return Ok(Outcome::Undecided);
        };
        let user = self.cache.scope.user(Kind::Consumer, key);
        let consumer = self.input(resource, key, name, status, &exchange, &state.timers);
        let now = whole_seconds(Timestamp::now());
        let plan = |snapshot: &Snapshot| match exchange.owns_vhost(snapshot)? {
            true => Ok(consumer.clean_up(&user, snapshot, now)),
            false => Ok(Vec::new()),
        };
        let (snapshot, changes) = context.plan(&client, plan, |changes| changes).await?;
        context.apply(&client, name, &snapshot, &changes).await?;
        // The exchange must not find the resource gone, and its record not there yet.
        client.snapshot(*context.applied_at).await?;
        Ok(Outcome::Done)
    }

    fn input<'a>(
        &'a self,
        resource: &'a EventConsumer,
        key: &'a Key,
        name: &'a ConsumerName,
        status: &'a EventConsumerStatus,
        exchange: &'a ExchangeState,
        timers: &'a Timers,
    ) -> Consumer<'a> {
        Consumer {
            scope: &self.cache.scope,
            key,
            created: resource.metadata.creation_timestamp.as_ref().map(|it| it.0),
            name,
            spec: &resource.spec,
            status,
            exchange: &exchange.name,
            access: exchange.access(&key.namespace),
            timers,
            grace_period: self.cache.grace_period,
            is_past_filled: false,
        }
    }

    fn peers(
        &self,
        consumer: &Consumer,
        client: &VhostClient,
        subscribers: &[Subscriber],
    ) -> Peers {
        Peers {
            subscribers: subscribers.to_vec(),
            namesakes: self.cache.namesakes(consumer.name, client),
            denied_elsewhere: self.cache.denied_elsewhere(
                client,
                consumer.exchange,
                &consumer.key.namespace,
                consumer.spec.types(),
            ),
        }
    }
}

fn all_counts(status: &mut EventConsumerStatus) -> impl Iterator<Item = &mut Counts> {
    let of_events = status.events.iter_mut().map(|event| &mut event.counts);
    of_events.chain([&mut status.counts])
}

/// Clears the counts, so that a reconcile that fails reports none rather than old ones.
fn begin(
    resource: &EventConsumer,
    key: &Key,
    status: &mut EventConsumerStatus,
    state: &mut State,
) -> Result<ConsumerName> {
    state.dead = state.dead.or(status.counts.dead);
    let recorded = status.bound_at.as_ref().map(|time| time.0);
    state.bound_at = state
        .bound_at
        .or(ready_since(&status.progress).max(recorded));
    if status.counts.pending.is_some() {
        state.counts = status.counts;
    }
    state.blocked = state.blocked.or(status.blocked.take());
    status.backlog = None;
    all_counts(status).for_each(|counts| *counts = Counts::default());
    let name = resource.spec.consumer_name(&key.name);
    name.map_err(|rule| Reason::InvalidSpec.because(rule.to_string()))
}

/// Changes the broker, then the binding Secret, and records what was done.
async fn apply(
    context: &mut Context<'_>,
    client: &VhostClient,
    snapshot: &Snapshot,
    secret: &BindingSecret,
    name: &ConsumerName,
    plan: &ConsumerPlan,
    status: &mut EventConsumerStatus,
) -> Result<()> {
    context.apply(client, name, snapshot, &plan.changes).await?;
    let Some(served) = &plan.served else {
        secret.record_events(context, plan.revokes, None).await;
        return Ok(());
    };
    if let Some(from) = plan.ownership.adopted_from() {
        let note = format!("took over the consumer name {name} from {from}");
        context.record(EventReason::Adopted, note).await;
    }
    status.owns_queues = true;
    status.events = served.events.clone();
    let retired = plan.changes.iter().flat_map(Change::retired_queues);
    let retired: Vec<_> = retired.cloned().collect();
    let was_ready = status.binding.is_some()
        && !context.is_new_generation
        && !is_stalled(&status.progress)
        && retired.is_empty();
    let lead = "deleted empty queues";
    context
        .record_each(EventReason::Retired, lead, retired)
        .await;

    let written = secret
        .write(context, client, snapshot, &served.binding)
        .await?;
    status.binding.get_or_insert_default().name = written;
    let repairs = was_ready.then(|| plan.repairs().collect());
    secret.record_events(context, plan.revokes, repairs).await;
    Ok(())
}

/// Whether the change binds an entry to its events that the status lists as in service.
fn is_lost_binding(change: &Change, exchange: &str, status: &EventConsumerStatus) -> bool {
    let served = status.events.iter().filter(|event| !event.retiring);
    let mut entries = served.filter_map(EventStatus::entry);
    let key = change.key_bound_on(exchange);
    key.is_some_and(|key| entries.any(|entry| binding_key(&entry.event_type) == key))
}

/// Tells of the time in which events may have passed the consumer by. One that another consumer
/// took is not among the unrouted.
async fn record_gap(context: &Context<'_>, bound_at: Option<Timestamp>, changes: Vec<&Change>) {
    let since = bound_at.map_or("an unknown time".into(), |at| whole_seconds(at).to_string());
    let until = whole_seconds(Timestamp::now() + Duration::from_secs(1));
    let lead = format!(
        "may have missed the events from {since} to {until}, of which only those that no other \
         queue took can be unrouted. Had to"
    );
    let binds = changes.iter().map(ToString::to_string).collect();
    context
        .record_each(EventReason::Repaired, &lead, binds)
        .await;
}
