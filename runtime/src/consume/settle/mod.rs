//! Carrying out an action: publishing a result, or a copy for the retry, the work or the dead queue.
//!
//! Each is sent until it is confirmed. Only then may the original be acknowledged. Every try reads
//! the binding anew, since what is refused under an old one would be refused for ever. What is sent
//! after a try that may have arrived is marked as a resend.

pub(super) mod copies;
pub(super) mod progress;
pub(super) mod refusals;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use garenne_amqp::{
    format::Payload,
    message::{Incoming, Message, Outgoing},
};
use garenne_crds::{Format, OnUnroutable, binding::EventBinding};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use self::{
    copies::Original,
    progress::{Cause, Progress},
    refusals::Refusals,
};
use super::{
    admit::outage::Blame,
    decide::{Action, Attempt, step_after, step_towards},
    queue_config::QueueConfig,
};
use crate::{
    backoff::Backoff,
    config::LiveBinding,
    error::{Error, ErrorKind},
    fate::DeadReason,
    handler::{EventResult, Failure, Kind},
    hooks::Hooks,
    publish::{Draft, EventSender},
    telemetry::spans,
};

/// After this, a message that was to be passed on waits for a handler again.
const PASS_ON_TIMEOUT: Duration = Duration::from_secs(10);
/// A result that one queue refuses still reaches the others, each time that it is sent. So those
/// tries are this much rarer than others.
const SLOWER_AFTER_NACK: u32 = 10;

/// The delivery did not end. Its message must not be acknowledged.
pub(crate) struct Interrupted;

/// Settles the deliveries of one entry.
pub(crate) struct Settler {
    pub binding: LiveBinding,
    pub sender: EventSender,
    pub hooks: Arc<Hooks>,
    pub backoff: Backoff,
    /// This machine's name, which in a pod is the pod's.
    pub host: Arc<str>,
    pub progress: Progress,
    pub refusals: Refusals,
}

/// Where a copy that is to be handled again goes.
#[derive(Clone, Copy)]
enum Target {
    /// To the retry queue of this attempt.
    Step(Attempt),
    /// Through the retry queues, until then.
    Until(SystemTime),
    WorkQueue,
}

/// Where a copy went.
enum Copied {
    AsAsked,
    /// Its queues have refused it for too long.
    ToDeadQueue,
}

impl Settler {
    /// Gives the action that took place, which is another where a result or a retry is refused. It
    /// must run in the event's [`Context`](crate::Context), which a result inherits. `requeued` says
    /// that the broker has taken the message back.
    pub async fn settle(
        &self,
        original: Original<'_>,
        attempt: Attempt,
        action: Action,
        requeued: &CancellationToken,
        span: &Span,
    ) -> Result<Action, Interrupted> {
        let cause = Progress::no_answer(&original.config.queue);
        let steps = async {
            let action = match action {
                Action::PublishResult(result) => {
                    let publish = self.publish_result(original.config, attempt, result, &cause);
                    tokio::select! {
                        biased;
                        published = publish => published?,
                        // Such an event is never `AtMostOnce`, and gives its result again.
                        () = requeued.cancelled(), if original.config.is_ordered() => {
                            return Err(Interrupted);
                        }
                    }
                }
                action => action,
            };
            let Some(failure) = action.failure() else {
                return Ok(action);
            };
            spans::failed(span, &failure.code);
            // A copy would lose its place.
            if original.config.is_ordered() && !matches!(action, Action::DeadLetter(..)) {
                return Ok(action);
            }
            let copy = self.copy(original, attempt, &action, failure, &cause);
            Ok(
                match requeued
                    .run_until_cancelled(copy)
                    .await
                    .ok_or(Interrupted)??
                {
                    Copied::AsAsked => action,
                    Copied::ToDeadQueue => {
                        Action::DeadLetter(DeadReason::RetryRefused, failure.clone())
                    }
                },
            )
        };
        self.progress.holding(&cause, steps).await
    }

    /// Sends a retry that is not due yet round once more.
    pub async fn delay(
        &self,
        original: Original<'_>,
        until: SystemTime,
    ) -> Result<(), Interrupted> {
        let cause = Progress::no_answer(&original.config.queue);
        let copy = original.for_same_attempt(0);
        let send = self.send_on(original, copy, Target::Until(until), None, &cause);
        if let Copied::ToDeadQueue = self.progress.holding(&cause, send).await? {
            let queue = &*original.config.queue;
            let id = original.incoming.message.properties.message_id.as_deref();
            let reason = DeadReason::RetryRefused;
            tracing::error!(queue, id, %reason, "moved to the dead queue");
        }
        Ok(())
    }

    /// Tries once to put a message that no handler has seen at the end of its work queue, or else
    /// into a retry queue. Unlike a nack, that does not count against the delivery limit. Gives
    /// whether the copy is confirmed.
    pub async fn pass_on(
        &self,
        config: &QueueConfig,
        incoming: &mut Incoming,
        redeliveries: u32,
    ) -> bool {
        for route in self.routes(&config.current_event(&self.binding), Target::WorkQueue) {
            let copy = Original { config, incoming }.for_same_attempt(redeliveries);
            let sent = self.send(config, &route, copy, Some(PASS_ON_TIMEOUT));
            let Err(error) = sent.await else {
                return true;
            };
            self.hooks.failure(&error);
            if error.may_have_arrived() {
                // The message itself may yet be handled here, beside that copy.
                let message = Arc::make_mut(&mut incoming.message);
                message.properties.headers.mark_resend();
            }
            if !is_refusal(&error) {
                break;
            }
        }
        false
    }

    pub fn now(&self) -> SystemTime {
        self.sender.transport.now()
    }

    /// It goes on even if the broker has taken the event back: the work is done, and the result is
    /// the only record of it.
    async fn publish_result(
        &self,
        config: &QueueConfig,
        attempt: Attempt,
        result: EventResult,
        cause: &Cause,
    ) -> Result<Action, Interrupted> {
        let mut backoff = self.backoff;
        let mut after_nack = self.backoff.times(SLOWER_AFTER_NACK);
        let mut is_resend = attempt.repeats(&result);
        loop {
            let declared = config.current_event(&self.binding).result_type;
            let Some(result_type) = declared.as_ref().or(config.event.result_type.as_ref()) else {
                return Ok(Action::Acknowledge);
            };
            let payload = Payload::Json(result.json.clone());
            let draft = Draft::with_payload(result_type, 1, Ok(payload)).id(result.id);
            let draft = result.key.iter().fold(draft, Draft::key);
            let draft = if is_resend { draft.resend() } else { draft };
            let Err(error) = self.send_result(config, draft).await else {
                return Ok(Action::Acknowledge);
            };
            let step = format!("publishing the result {result_type} of {}", config.queue);
            let error = error.during(step);
            self.hooks.failure(&error);
            let is_final = match error.kind() {
                ErrorKind::EventBusClosed => return Err(Interrupted),
                ErrorKind::UnroutableEvent
                | ErrorKind::InvalidEvent
                | ErrorKind::SchemaMismatch
                | ErrorKind::Amqp(406) => true,
                // The spec has dropped its result type, so no permission for it will come.
                ErrorKind::Amqp(403) => declared.is_none(),
                _ => false,
            };
            if is_final {
                let reason = DeadReason::ResultUndelivered;
                return Ok(Action::DeadLetter(
                    reason,
                    Failure::of(Kind::Dead(reason), error),
                ));
            }
            is_resend |= error.may_have_arrived();
            let wait = match error.is_nack() {
                true => after_nack.next(),
                false => backoff.next(),
            };
            cause.send_replace(error);
            sleep(wait).await;
        }
    }

    async fn send_result(&self, config: &QueueConfig, draft: Draft) -> Result<(), Error> {
        let (span, trace) = spans::publish(&config.exchange, &draft);
        let send = async {
            draft.check_schema(&self.binding.current())?;
            let event = draft.encode(Format::Envelope, trace, String::new)?;
            spans::identify(&span, &event.metadata);
            self.sender
                .send_event(&event, &config.exchange, OnUnroutable::Fail, None)
                .await
        };
        send.await
            .inspect_err(|error| spans::failed(&span, &error.code()))
    }

    async fn copy(
        &self,
        original: Original<'_>,
        attempt: Attempt,
        action: &Action,
        failure: &Failure,
        cause: &Cause,
    ) -> Result<Copied, Interrupted> {
        let now = self.now();
        let due = original.due(failure, now);
        let delayed = due.map_or(Target::Step(attempt), Target::Until);
        let (copy, target) = match *action {
            Action::DeadLetter(reason, _) => {
                let letter = original.for_dead_queue(Some(failure), reason, &self.host);
                let mut backoff = self.backoff;
                while let Err(error) = self.send_dead(original.config, letter.clone()).await {
                    self.note(error, cause)?;
                    backoff.wait().await;
                }
                return Ok(Copied::AsAsked);
            }
            Action::Postpone(_, blame) => {
                let target = match blame {
                    Blame::Dependency => Target::WorkQueue,
                    // With no pause it would come straight back.
                    _ => delayed,
                };
                (original.for_postponement(failure, blame, now), target)
            }
            _ => (original.for_retry(failure, now), delayed),
        };
        self.send_on(original, copy, target, Some(failure), cause)
            .await
    }

    async fn send_on(
        &self,
        original: Original<'_>,
        mut copy: Message,
        target: Target,
        failure: Option<&Failure>,
        cause: &Cause,
    ) -> Result<Copied, Interrupted> {
        let config = original.config;
        let mut backoff = self.backoff;
        let mut turn = 0;
        loop {
            let routes = self.routes(&config.current_event(&self.binding), target);
            let route = &routes[turn % routes.len()];
            let Err(mut error) = self.send(config, route, copy.clone(), None).await else {
                self.refusals.accepted(&routes[0]);
                return Ok(Copied::AsAsked);
            };
            if error.may_have_arrived() {
                copy.properties.headers.mark_resend();
            }
            let mut wait = backoff.next();
            if is_refusal(&error) {
                // A full retry queue does not spill into one with another delay.
                turn += usize::from(!error.is_nack() || matches!(target, Target::WorkQueue));
                match self.refusals.refused(&routes[0], Instant::now()) {
                    Duration::ZERO => {
                        let letter =
                            original.for_dead_queue(failure, DeadReason::RetryRefused, &self.host);
                        match self.send_dead(config, letter).await {
                            Ok(()) => return Ok(Copied::ToDeadQueue),
                            Err(refused_too) => error = refused_too,
                        }
                    }
                    time_left => wait = wait.min(time_left),
                }
            }
            self.note(error, cause)?;
            sleep(wait).await;
        }
    }

    /// The routes to try in turn, of which there is one at least: the target's own, and then the
    /// first retry step. The operator may have removed a step that this process still knows.
    fn routes(&self, event: &EventBinding, target: Target) -> Vec<String> {
        let steps = &event.routes.retry;
        let own = match target {
            Target::Step(attempt) => steps.get(step_after(attempt.number, steps.len())),
            Target::Until(due) => {
                let remaining = due.duration_since(self.now()).unwrap_or_default();
                steps.get(step_towards(&event.options.delays, remaining))
            }
            Target::WorkQueue => Some(&event.routes.work),
        };
        let own = own.unwrap_or(&event.routes.dead);
        let fallback = steps.first().filter(|&first| first != own);
        [own].into_iter().chain(fallback).cloned().collect()
    }

    /// Reports why a message is still held.
    fn note(&self, error: Error, cause: &Cause) -> Result<(), Interrupted> {
        if error.kind() == ErrorKind::EventBusClosed {
            return Err(Interrupted);
        }
        self.hooks.failure(&error);
        cause.send_replace(error);
        Ok(())
    }

    async fn send_dead(&self, config: &QueueConfig, letter: Message) -> Result<(), Error> {
        let route = config.current_event(&self.binding).routes.dead;
        self.send(config, &route, letter, None).await
    }

    /// Sends a message once, through the exchange for copies.
    pub async fn send(
        &self,
        config: &QueueConfig,
        route: &str,
        message: Message,
        deadline: Option<Duration>,
    ) -> Result<(), Error> {
        let copy = Outgoing {
            exchange: config.copy_exchange.clone(),
            routing_key: route.into(),
            // Without it, a copy that reaches no queue is confirmed like any other.
            mandatory: true,
            message,
        };
        let sent = self.sender.send(copy.into(), deadline).await;
        sent.map_err(|error| {
            error.during(format_args!(
                "holding a message of {}, copied to {route}",
                config.queue
            ))
        })
    }
}

/// Whether the queue is full or missing. An outage of the broker is waited out instead.
fn is_refusal(error: &Error) -> bool {
    error.is_nack() || error.kind() == ErrorKind::UnroutableEvent
}
