//! One delivery, from the message to the moment at which it may be acknowledged.

use std::{
    error::Error as StdError,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use garenne_crds::OnFailure;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::{
    admit::{
        gate::Gate,
        outage::{Blame, Run, Signal},
        quarantine::Verdict,
    },
    decide::{Action, Attempt},
    decode::decode,
    queue_config::QueueConfig,
    settle::{Interrupted, Settler, copies::Original},
};
use crate::{
    context::Context,
    fate::{DeadReason, Fate},
    handler::{Delivery, Dispatcher, Event, EventResult, Failure, INVALID_PAYLOAD, Kind, Outcome},
    hooks::{Hooks, Report},
    telemetry::spans,
};

/// What the messages of one entry pass through.
pub(crate) struct Pipeline {
    pub dispatcher: Dispatcher,
    pub gate: Gate,
    pub settler: Settler,
    pub hooks: Arc<Hooks>,
    pub in_flight: InFlight,
}

/// How a message is to be run.
#[derive(Clone, Copy)]
pub(crate) struct RunMode<'a> {
    pub verdict: Verdict,
    /// It is the one event that a paused type tries.
    pub is_trial: bool,
    /// Set if no handler is to see it.
    pub given_up: Option<&'a Failure>,
    /// The key that it is ordered by, which need not be the event's own.
    pub key: Option<&'a str>,
}

impl Pipeline {
    /// Gives the action that took place. Only after that may the message be acknowledged. `requeued`
    /// says that the broker has taken it back.
    pub async fn process(
        &self,
        original: Original<'_>,
        mode: RunMode<'_>,
        requeued: &CancellationToken,
    ) -> Result<Action, Interrupted> {
        let Original { config, incoming } = original;
        let _in_flight = self.in_flight.enter(config);
        let taken_at = SystemTime::now();
        // Boxed like the event, since this future would have room for each copy.
        let received = decode(config, incoming, self.settler.sender.max_event_size).map(Box::new);
        let readable = received.as_ref().ok();
        let routing_key = readable.map_or(&config.entry, |it| &it.routing_key);
        let attempt = Attempt {
            number: original.attempt(),
            max_attempts: config.event.max_attempts,
            at_most_once: config.at_most_once(),
            redelivered: incoming.may_have_run(),
            is_resend: incoming.is_resend(),
            has_failed: incoming.has_failed(),
            is_claimed: config.at_most_once() && self.dispatcher.router.claims(routing_key),
            is_killer: mode.verdict == Verdict::Killer,
            blocks: config.on_failure == Some(OnFailure::Block),
        };
        let delivery = Delivery {
            attempt: attempt.number,
            max_attempts: attempt.max_attempts,
            redelivered: attempt.redelivered,
            queue: config.queue.clone(),
            consumer: config.consumer.clone(),
            routing_key: routing_key.clone(),
        };
        let metadata = readable.map(|received| &received.event.metadata);
        let source = spans::Source {
            exchange: &config.exchange,
            entry: &config.entry,
            tag: incoming.tag,
        };
        let span = spans::attempt(source, &delivery, readable.map(|received| &received.event));
        let id = match metadata {
            Some(metadata) => Some(metadata.id.clone()),
            None => incoming.message.properties.message_id.clone(),
        };

        let settle = async |action| match action {
            Action::Acknowledge => Ok(action),
            // Boxed, so that the common delivery does not carry this large future.
            action => {
                Box::pin(
                    self.settler
                        .settle(original, attempt, action, requeued, &span),
                )
                .await
            }
        };
        let stages = async {
            let admitted = match mode.given_up {
                Some(failure) => Err(failure.clone()),
                None => attempt.admit(received),
            };
            let (action, duration) = match admitted {
                Ok(received) => {
                    config.metrics.aged(received.event.occurred_at, taken_at);
                    let context = Context::of(&received.event.metadata, spans::trace_of(&span));
                    let event = Box::new(received.into_event(config, delivery.clone()));
                    let handle = async {
                        let (action, duration) = self.handle(original, attempt, mode, event).await;
                        Ok((settle(action).await?, duration))
                    };
                    context.scope(pin!(handle)).await?
                }
                Err(failure) => (
                    settle(attempt.decide(Err(failure), Blame::Event)).await?,
                    Duration::ZERO,
                ),
            };
            let report = Report {
                id,
                event_type: delivery.routing_key.clone(),
                delivery,
                fate: action.fate(),
                code: action.failure().map(|failure| failure.code.to_string()),
                duration,
            };
            self.report(config, &report, action.failure(), &span);
            Ok(action)
        };
        // Pinned first, so that the wrapper moves a pointer and not the whole future.
        pin!(stages).instrument(span.clone()).await
    }

    /// Gives what is to be done, and how long the handlers ran.
    async fn handle(
        &self,
        original: Original<'_>,
        attempt: Attempt,
        mode: RunMode<'_>,
        event: Box<Event<Bytes>>,
    ) -> (Action, Duration) {
        let config = original.config;
        if mode.verdict == Verdict::Suspect {
            tracing::warn!(
                queue = &*config.queue,
                id = spans::loggable(&event.id),
                redeliveries = original.incoming.redeliveries(),
                "a message has come back several times: handling it alone"
            );
        }
        let breaker = config.options.circuit_breaker.map(|breaker| breaker.after);
        let identity = breaker.map(|_| event.distinct_id()).unwrap_or_default();

        let mut run = Run {
            started: Instant::now(),
            is_trial: mode.is_trial,
            is_retry: attempt.number > 1,
            at_most_once: attempt.at_most_once,
            postponed_for: original.postponed_for(|| self.settler.now()),
            own_failures: original.own_failures(),
            breaker,
        };
        let deadline = run.started + config.handler_timeout;
        let is_untried = !attempt.has_failed && !attempt.at_most_once;
        let spare = (is_untried && self.gate.pause.is_patient()).then(|| event.clone());
        let key = mode.key.or(event.key.as_deref());
        let key = key.filter(|_| event.has_result_type()).map(String::from);
        let mut outcome = self.dispatcher.dispatch(event, deadline).await;
        if let Some(event) = spare {
            outcome = Box::pin(self.double_check(outcome, event, deadline, &mut run)).await;
        }
        let duration = run.started.elapsed();
        config.metrics.handlers_ran(duration);
        if let (Ok(Some(result)), Some(key)) = (&mut outcome, &key) {
            result.inherit_key(key);
        }

        // An inbox knows only that this run is the first of its replay.
        if let (Ok(Some(result)), true) = (&mut outcome, original.incoming.repeats_its_result()) {
            result.is_repeat = Some(true);
        }
        // The crashes of a suspect count in its redeliveries, and not in its attempts too.
        if let Err(failure) = &mut outcome
            && failure.has_crashed
            && mode.verdict == Verdict::Suspect
        {
            failure.kind = Kind::Unavailable;
            failure.is_unreachable = true;
        }
        let failure = outcome.as_ref().err();
        let signal = failure.map_or(Signal::Success, |failure| signal_of(failure, &identity));
        let code = failure.map_or("", Failure::code);
        let blame = self.gate.pause.observe(signal, run, code);
        (attempt.decide(outcome, blame), duration)
    }

    /// Runs an event again at once whose failure would pass without a pause. If it succeeds now, the
    /// dependency throttles, which behind a backlog no postponed event would show for long.
    async fn double_check(
        &self,
        first: Outcome<Option<EventResult>>,
        event: Box<Event<Bytes>>,
        deadline: Instant,
        run: &mut Run,
    ) -> Outcome<Option<EventResult>> {
        let may_pass = |failure| matches!(signal_of(failure, ""), Signal::Unavailable(None));
        if !first.as_ref().is_err_and(may_pass) || !self.gate.pause.is_patient() {
            return first;
        }
        let second = self.dispatcher.dispatch(event, deadline).await;
        run.postponed_for = second.is_ok().then_some(Duration::ZERO);
        second.or(first)
    }

    fn report(
        &self,
        config: &QueueConfig,
        report: &Report,
        failure: Option<&Failure>,
        span: &Span,
    ) {
        self.settler.progress.delivery_ended();
        spans::ended(span, report.fate);
        config.metrics.delivered(report.fate);
        self.hooks.outcome(report);
        let Some(failure) = failure else {
            return tracing::debug!("handled");
        };

        // The span has the first two as well, but a log of warnings alone does not show the span.
        let queue = &*config.queue;
        let id = report.id.as_deref().map(spans::loggable);
        let code = failure.code();
        let location = failure.location();
        let detail = failure.detail();
        let error = config
            .options
            .error_messages()
            .then(|| failure.message())
            .flatten();
        match report.fate {
            Fate::Dead(reason) => {
                tracing::error!(queue, id, code, %reason, location, detail, error, "moved to the dead queue");
                let cause = failure.cause.clone();
                let cause =
                    cause.unwrap_or_else(|| Box::<dyn StdError + Send + Sync>::from(code).into());
                self.hooks.given_up(report, &*cause);
            }
            Fate::Blocked => {
                tracing::error!(queue, id, code, location, detail, error, "blocks its key");
            }
            Fate::Postponed => {
                tracing::warn!(
                    queue,
                    id,
                    code,
                    location,
                    detail,
                    error,
                    "postponed, at no cost of an attempt"
                );
            }
            _ => tracing::warn!(
                queue,
                id,
                code,
                location,
                detail,
                error,
                "failed, and will be retried"
            ),
        }
    }
}

fn signal_of<'a>(failure: &Failure, identity: &'a str) -> Signal<'a> {
    match failure.kind {
        Kind::Unavailable if failure.is_unreachable => Signal::Unreachable(failure.after),
        Kind::Unavailable => Signal::Unavailable(failure.after),
        Kind::Retry if failure.code == INVALID_PAYLOAD => Signal::Nothing,
        Kind::Retry => Signal::Failure(identity),
        Kind::Dead(DeadReason::Unhandled) => Signal::Nothing,
        Kind::Dead(_) => Signal::Rejection,
    }
}

/// Counts the deliveries of a bus that are being handled or moved.
#[derive(Clone, Default)]
pub(crate) struct InFlight(Arc<AtomicUsize>);

/// One of them, for as long as it lives.
struct InFlightGuard<'a> {
    count: &'a AtomicUsize,
    gauge: metrics::Gauge,
}

impl InFlight {
    pub fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    fn enter(&self, config: &QueueConfig) -> InFlightGuard<'_> {
        let gauge = config.metrics.in_flight();
        gauge.increment(1);
        self.0.fetch_add(1, Ordering::Relaxed);
        InFlightGuard {
            count: &self.0,
            gauge,
        }
    }
}

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        self.gauge.decrement(1);
        self.count.fetch_sub(1, Ordering::Relaxed);
    }
}
