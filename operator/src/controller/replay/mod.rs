//! Reconciles an EventReplay. Each reconcile sends for about a second, and the status that it leaves
//! is the checkpoint. So deleting the resource, or revoking a type, takes effect at the next.

mod checkpoint;
mod range;
mod selection;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use garenne_amqp::{history::Replay, mover::Pacer};
use garenne_crds::{
    EventReplay,
    annotations::{CATCH_UP, START},
    status::{EventReplayStatus, Progress},
    topology::{consumer_exchange, history_stream},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{Resource, core::DeserializeGuard};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use self::{
    checkpoint::{Checkpoint, Sealer},
    selection::{Cause, Selection, Target},
};
use super::{
    cache::{Cache, ExchangeState},
    context::Context,
    kubernetes::watch::Store,
    status::{Status, whole_seconds},
    worker::{Deletion, Outcome, Reconciler},
};
use crate::{
    key::Key,
    metrics::{self, Sample},
    plan::{exchange::history, snapshot::ExchangeRow, status::warnings::warning},
    problem::{Reason, Result, some_of},
};

const SLICE: Duration = Duration::from_secs(1);

/// How many replays have a connection at once. More take turns of this length.
const CONCURRENCY: usize = 8;
const TURN: Duration = Duration::from_secs(10);

/// An `until` that is no further ahead is waited for, since clocks differ.
const CLOCK_SKEW: Duration = Duration::from_secs(10);

const REST_WHEN_FULL: Duration = Duration::from_millis(250);

/// After these a replay is never tried again.
const FINAL: [Reason; 4] = [
    Reason::ReplayInvalid,
    Reason::RangeNotInHistory,
    Reason::HistoryMissing,
    Reason::AccessDenied,
];

pub struct ReplayReconciler {
    cache: Arc<Cache>,
    store: Store<EventReplay>,
    slots: Arc<Semaphore>,
}

#[derive(Default)]
pub struct State {
    slot: Option<(OwnedSemaphorePermit, Instant)>,
    /// With the id of its stream. The mutex only makes it `Sync`.
    open: Option<(String, tokio::sync::Mutex<Replay>)>,
    pacer: Option<Pacer>,
}

impl Status for EventReplayStatus {
    fn progress(&mut self) -> &mut Progress {
        &mut self.progress
    }

    fn add_conditions(&mut self) {
        let is_finished = self.finished_at.is_some();
        let conditions = &mut self.progress.conditions;
        for (kind, like) in [("Complete", "Ready"), ("Failed", "Stalled")] {
            let like = conditions.iter().find(|it| it.type_ == like).cloned();
            conditions.extend(like.map(|like| Condition {
                type_: kind.into(),
                status: if is_finished {
                    like.status.clone()
                } else {
                    "False".into()
                },
                ..like
            }));
        }
    }
}

impl Reconciler for ReplayReconciler {
    type Resource = EventReplay;
    type Status = EventReplayStatus;
    type State = State;

    fn store(&self) -> &Store<EventReplay> {
        &self.store
    }

    fn status(resource: &EventReplay) -> Option<&Self::Status> {
        resource.status.as_ref()
    }

    async fn reconcile(
        &self,
        resource: &EventReplay,
        context: &mut Context<'_>,
        status: &mut Self::Status,
        state: &mut State,
    ) -> Result<Outcome> {
        if status.finished_at.is_some() {
            return ending(status);
        }
        if state.slot.is_none() {
            let slot = self.slots.clone().acquire_owned().await.ok();
            state.slot = slot.map(|slot| (slot, Instant::now()));
        }
        // It may have waited for long.
        let current = self.store.get(context.key);
        let outcome = match current.is_some_and(|it| it.meta().uid == resource.metadata.uid) {
            true => self.advance(resource, context, status, state).await,
            false => Ok(Outcome::Undecided),
        };
        let reason = outcome.as_ref().err().map(|problem| problem.reason);
        let has_had_turn = state
            .slot
            .as_ref()
            .is_some_and(|(_, since)| since.elapsed() > TURN);
        if reason != Some(Reason::Replaying)
            || (has_had_turn && self.slots.available_permits() == 0)
        {
            (state.slot, state.open) = (None, None);
        }
        if outcome == Ok(Outcome::Done) || reason.is_some_and(|it| FINAL.contains(&it)) {
            status.finished_at = Some(Time(whole_seconds(Timestamp::now())));
            status.checkpoint = None;
        }
        outcome
    }

    async fn clean_up(
        &self,
        _: &EventReplay,
        _: &mut Context<'_>,
        _: &mut Self::Status,
        _: &mut State,
        _: Deletion,
    ) -> Result<Outcome> {
        Ok(Outcome::Done)
    }

    /// A start from before the history is usual. A gap that cannot be healed is a loss.
    fn samples(resource: &EventReplay, status: &Self::Status, _: &State) -> Vec<Sample> {
        match cause_of(resource) {
            Some(Cause::Gap) => metrics::warnings("EventReplay", &status.warnings),
            _ => Vec::new(),
        }
    }
}

impl ReplayReconciler {
    pub fn new(cache: Arc<Cache>) -> Self {
        Self {
            cache,
            store: Store::default(),
            slots: Arc::new(Semaphore::new(CONCURRENCY)),
        }
    }

    /// Finds the consumer and its exchange as they are now, and sends a slice.
    async fn advance(
        &self,
        resource: &EventReplay,
        context: &mut Context<'_>,
        status: &mut EventReplayStatus,
        state: &mut State,
    ) -> Result<Outcome> {
        check_until(resource, context)?;
        let key = Key::new(&context.key.namespace, &resource.spec.consumer_ref.name);
        let stored = self.cache.consumers.get(&key);
        let Some(DeserializeGuard(Ok(consumer))) = stored.as_deref() else {
            return Err(
                Reason::ConsumerNotReady.because(format!("there is no EventConsumer {key}"))
            );
        };
        let name = consumer.spec.consumer_name(&key.name);
        let name = name.map_err(|rule| Reason::InvalidSpec.because(rule.to_string()))?;
        let Some(exchange) = self
            .cache
            .exchange_state(&key.exchange(&consumer.spec.exchange_ref))?
        else {
            return Ok(Outcome::Undecided);
        };
        let snapshot = exchange.ready_client()?.snapshot(None).await?;
        // A namesake in another namespace must not get its events.
        let owner = snapshot
            .exchange(&consumer_exchange(&name))
            .and_then(ExchangeRow::owner);
        if owner != Some(&self.cache.scope.owner(&key)) {
            return Err(Reason::ConsumerNotReady
                .because(format!("the EventConsumer {key} has no queues yet")));
        }
        let target = Target {
            name: &name,
            namespace: &key.namespace,
            spec: &consumer.spec,
            exchange: &exchange,
        };
        let identity = json!([context.key.namespace, context.key.name, resource.spec]).to_string();
        let run = Uuid::new_v5(&Uuid::NAMESPACE_OID, identity.as_bytes())
            .simple()
            .to_string();
        let selection = Selection::new(&resource.spec, &run, cause_of(resource), &target)?;

        let Some(row) = snapshot.queue(&history_stream(&exchange.name)) else {
            let reason = match exchange.resource.spec.history {
                Some(_) => Reason::ExchangeNotReady,
                None => Reason::HistoryMissing,
            };
            return Err(
                reason.because(format!("the EventExchange {} has no history", exchange.key))
            );
        };
        let stream_id = history::id_of(row).or(exchange.resource.metadata.uid.as_deref());
        let stream_id = stream_id.unwrap_or_default();
        let sealer = Sealer::new(stream_id, &run);
        state.open.take_if(|(id, _)| id != stream_id);
        if state.open.is_none() {
            let replay = self.open(resource, &exchange, &sealer, status).await?;
            state.open = Some((stream_id.into(), replay.into()));
        }
        if !selection.denied.is_empty()
            && status.warnings.iter().all(|it| it.reason != "TypesDenied")
        {
            let message = format!(
                "access denies {}, which is left out",
                some_of(&selection.denied, ", ")
            );
            status.warnings.push(warning("TypesDenied", message));
        }
        state.pacer = state.pacer.take().or(resource
            .spec
            .rate
            .filter(|_| !resource.spec.dry_run)
            .map(Pacer::new));
        send(&selection, &sealer, context, status, state).await
    }

    /// Goes to the checkpoint, which the first call makes.
    async fn open(
        &self,
        resource: &EventReplay,
        exchange: &ExchangeState,
        sealer: &Sealer,
        status: &mut EventReplayStatus,
    ) -> Result<Replay> {
        let stream = history_stream(&exchange.name);
        let history = exchange.ready_client()?.open_history(&stream).await?;
        let checkpoint = match &status.checkpoint {
            Some(sealed) => read_checkpoint(sealer, sealed)?,
            None => {
                let stored = self.cache.exchanges.get(&exchange.key);
                let shown = stored
                    .as_ref()
                    .and_then(|it| it.0.as_ref().ok()?.status.as_ref()?.history.as_ref());
                let gaps = shown.map_or(&[][..], |shown| &shown.gaps);
                let takes_any = cause_of(resource).is_some();
                let (checkpoint, warnings) =
                    range::resolve(&history, &resource.spec, takes_any, gaps).await?;
                status.warnings = warnings;
                status.events = Some(0);
                status.checkpoint = Some(sealer.seal(checkpoint));
                checkpoint
            }
        };
        range::check_rest(&history, checkpoint).await?;
        Ok(Replay::new(&history, checkpoint.next, checkpoint.end))
    }
}

async fn send(
    selection: &Selection<'_>,
    sealer: &Sealer,
    context: &mut Context<'_>,
    status: &mut EventReplayStatus,
    state: &mut State,
) -> Result<Outcome> {
    let (Some((_, replay)), Some(sealed)) = (&mut state.open, &status.checkpoint) else {
        return Ok(Outcome::Undecided);
    };
    let before = read_checkpoint(sealer, sealed)?;
    let mut checkpoint = before;
    let mut full_queue = None;
    let sending = replay.get_mut().run_for(
        SLICE,
        state.pacer.as_mut(),
        |event| selection.decide(event),
        |batch| {
            batch.notes.into_iter().for_each(|note| note.add_to(status));
            checkpoint.next = batch.position;
            full_queue = batch.full_queue;
        },
    );
    let sent = sending.await;
    if checkpoint != before {
        status.checkpoint = Some(sealer.seal(checkpoint));
    }
    sent.map_err(|error| Reason::BrokerError.because(error.message))?;
    if checkpoint.next >= checkpoint.end {
        return Ok(Outcome::Done);
    }
    // Brief waits are usual, and not worth a write of the status.
    let stuck = full_queue.as_ref().filter(|_| checkpoint == before);
    context.requeue_after = Some(if full_queue.is_some() {
        REST_WHEN_FULL
    } else {
        Duration::ZERO
    });
    Err(Reason::Replaying.because(match stuck {
        Some(queue) => format!("waiting for pods to work off {queue}"),
        None => "reading the history".into(),
    }))
}

fn read_checkpoint(sealer: &Sealer, sealed: &str) -> Result<Checkpoint> {
    let replaced =
        || Reason::RangeNotInHistory.because("the history was replaced while it was being read");
    sealer.open(sealed).ok_or_else(replaced)
}

fn check_until(resource: &EventReplay, context: &mut Context<'_>) -> Result<()> {
    let until = resource.spec.until.timestamp();
    // The time of its creation, so that a restart of the operator changes no verdict.
    let created = context.meta.creation_timestamp.as_ref().map(|time| time.0);
    if until > created.unwrap_or_else(Timestamp::now) + CLOCK_SKEW && cause_of(resource).is_none() {
        let message = format!("until is {until}, which lay in the future, so nothing was sent");
        return Err(Reason::ReplayInvalid.because(message));
    }
    match Duration::try_from(until.duration_since(Timestamp::now())) {
        Ok(ahead) => {
            context.requeue_after = Some(ahead.min(TURN));
            Err(Reason::Replaying.because("waiting for its range to end"))
        }
        Err(_) => Ok(()),
    }
}

fn cause_of(resource: &EventReplay) -> Option<Cause> {
    let cause = resource.metadata.annotations.as_ref()?.get(CATCH_UP)?;
    Some(if cause == START {
        Cause::Start
    } else {
        Cause::Gap
    })
}

/// How a finished replay has ended.
fn ending(status: &EventReplayStatus) -> Result<Outcome> {
    let mut conditions = status.progress.conditions.iter();
    let Some(failed) = conditions.find(|it| it.type_ == "Failed" && it.status == "True") else {
        return Ok(Outcome::Done);
    };
    let reason = FINAL.into_iter().find(|it| it.to_string() == failed.reason);
    Err(reason
        .unwrap_or(Reason::ReplayInvalid)
        .because(&failed.message))
}
