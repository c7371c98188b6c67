//! One task per resource, so that no resource waits for another's broker.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, api::ObjectMeta};
use tracing::Instrument;

use super::{
    context::Context,
    kubernetes::{
        client::{EventReason, Kubernetes, has_finalizer},
        secrets::{SecretCache, SecretVersions},
        watch::{Namespaced, Store, Stored, Trigger},
    },
    status::{self, COUNTS_INTERVAL, Status},
};
use crate::{
    broker::POLL_INTERVAL,
    key::Key,
    metrics::{Metrics, Sample},
    problem::{Problem, Reason, Result},
};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(20);

/// How a reconcile ended that met no problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The broker is as the resource says or, for a deleted one, cleaned up.
    Done,
    /// Too early to say, so the status stays as it is.
    Undecided,
}

/// How far a deletion has come.
#[derive(Clone, Copy)]
pub struct Deletion {
    pub waited: Duration,
    /// This is the last attempt.
    overdue: bool,
}

/// Reconciles the resources of one kind.
pub trait Reconciler: Send + Sync + 'static {
    type Resource: Namespaced;
    type Status: Status;
    /// What a worker keeps between reconciles. Losing it may cost time, and nothing else.
    type State: Default + Send + Sync;

    fn store(&self) -> &Store<Self::Resource>;

    fn status(resource: &Self::Resource) -> Option<&Self::Status>;

    fn reconcile(
        &self,
        resource: &Self::Resource,
        context: &mut Context,
        status: &mut Self::Status,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<Outcome>> + Send;

    fn clean_up(
        &self,
        resource: &Self::Resource,
        context: &mut Context,
        status: &mut Self::Status,
        state: &mut Self::State,
        deletion: Deletion,
    ) -> impl Future<Output = Result<Outcome>> + Send;

    /// Its metrics, beyond those that every kind has.
    fn samples(_: &Self::Resource, _: &Self::Status, _: &Self::State) -> Vec<Sample> {
        Vec::new()
    }

    /// The resource is gone.
    fn forget(&self, _: &Key) {}
}

/// Runs workers of any kind.
pub struct Runner {
    pub kubernetes: Kubernetes,
    pub secret_versions: SecretVersions,
    pub metrics: Arc<Metrics>,
    /// As `namespace/name`.
    pub lease: String,
    pub deletion_deadline: Duration,
}

impl Runner {
    /// Reconciles the resource at `key` until it is gone.
    pub async fn run<R: Reconciler>(
        self: Arc<Self>,
        reconciler: Arc<R>,
        key: Key,
        trigger: Arc<Trigger>,
    ) {
        let kind = R::Resource::kind(&());
        let span = tracing::info_span!("reconcile", %kind, resource = %key);
        let mut current: Option<Worker<R>> = None;
        loop {
            if reconciler.store().get(&key).is_none() {
                reconciler.forget(&key);
                self.metrics.forget(&kind, &key);
            }
            let Some(stored) = reconciler.store().get_or_forget(&key) else {
                return;
            };
            current.take_if(|worker| worker.object.uid != stored.meta().uid);
            let worker = current.get_or_insert_with(|| Worker::new(&stored));
            let applied_at = worker.applied_at;
            // Boxed, as a reconcile is large and an idle worker should be small.
            let step = Box::pin(worker.step(&self, &reconciler, &trigger, stored));
            let mut wait = step.instrument(span.clone()).await;
            // Its own writes trigger it. Reconciling again at once would have the broker listed
            // without pause while many resources converge.
            let has_applied = worker.applied_at != applied_at;
            if has_applied {
                wait = wait.min(POLL_INTERVAL);
            }
            tokio::select! {
                () = trigger.spec_changed.notified() => {}
                () = trigger.dependency_changed.notified(), if !has_applied => {}
                () = tokio::time::sleep(wait) => {}
            }
        }
    }
}

struct Worker<R: Reconciler> {
    key: Key,
    object: ObjectReference,
    state: R::State,
    secrets: SecretCache,
    /// The status as it is. The watch's copy may lag behind our own writes.
    status: R::Status,
    written: R::Status,
    written_at: Option<Instant>,
    applied_at: Option<Instant>,
    deleting_since: Option<Instant>,
    problem: Option<Problem>,
    failures: u32,
}

impl<R: Reconciler> Worker<R> {
    fn new(stored: &Stored<R::Resource>) -> Self {
        let status = Self::stored_status(stored).cloned().unwrap_or_default();
        Self {
            key: Key::of(stored.meta()),
            object: stored.object_ref(&()),
            state: R::State::default(),
            secrets: SecretCache::default(),
            written: status.clone(),
            status,
            written_at: None,
            applied_at: None,
            deleting_since: None,
            problem: None,
            failures: 0,
        }
    }

    fn stored_status(stored: &Stored<R::Resource>) -> Option<&R::Status> {
        stored.0.as_ref().ok().and_then(R::status)
    }

    /// Reconciles once and reports on it. Returns how long to wait if nothing triggers it.
    async fn step(
        &mut self,
        runner: &Runner,
        reconciler: &R,
        trigger: &Arc<Trigger>,
        stored: Stored<R::Resource>,
    ) -> Duration {
        let meta = stored.meta();
        let began = Instant::now();
        let deletion = self.deletion(meta, runner.deletion_deadline);
        if deletion.is_some() && !has_finalizer(meta) {
            return Duration::MAX;
        }
        let mut status = self.status.clone();
        let is_new_generation = status.progress().observed_generation != meta.generation;
        let mut context = Context {
            kubernetes: &runner.kubernetes,
            secret_versions: &runner.secret_versions,
            key: &self.key,
            object: &self.object,
            meta,
            trigger,
            secrets: &mut self.secrets,
            applied_at: &mut self.applied_at,
            is_new_generation,
            has_finalizer: false,
            requeue_after: None,
        };
        let state = &mut self.state;
        let outcome = attempt(
            reconciler,
            &stored,
            &mut context,
            &mut status,
            state,
            deletion,
        )
        .await;
        let requeue_after = context.requeue_after;

        // With no EventExchange there is no broker to wait for, and waiting would swallow an apply.
        let has_ended = match &outcome {
            Ok(outcome) => *outcome == Outcome::Done,
            Err(problem) => problem.reason == Reason::ExchangeMissing,
        };
        if deletion.is_some_and(|deletion| deletion.overdue || has_ended) {
            self.finish_deletion(&runner.kubernetes, meta, outcome.err())
                .await;
            return POLL_INTERVAL;
        }
        if outcome == Ok(Outcome::Undecided) {
            return POLL_INTERVAL;
        }
        let problem = outcome.err();
        let now = Timestamp::now();
        status::set_conditions(status.progress(), meta.generation, problem.as_ref(), now);
        status.add_conditions();
        let (was_ready, is_ready) = (status::is_ready(self.status.progress()), problem.is_none());
        // Work that takes several reconciles has not failed.
        let problem = problem.filter(|problem| problem.reason != Reason::Replaying);
        status.progress().lease = Some(runner.lease.clone());
        let samples = match &stored.0 {
            Ok(resource) => R::samples(resource, &status, &self.state),
            Err(_) => Vec::new(),
        };
        let kind = R::Resource::kind(&());
        let reason = problem.as_ref().map(|problem| problem.reason);
        let metrics = &runner.metrics;
        metrics.observe(&kind, &self.key, began.elapsed(), reason, samples);
        match &problem {
            Some(problem) if self.problem.as_ref() != Some(problem) => tracing::warn!("{problem}"),
            None if is_ready && (is_new_generation || !was_ready) => tracing::info!("ready"),
            _ => {}
        }
        self.status = status;
        self.problem = problem;

        let written = self.write_status(&runner.kubernetes, &stored).await;
        let has_failed = self.problem.is_some() || written.is_err();
        self.failures = if has_failed { self.failures + 1 } else { 0 };
        let write_due = written.unwrap_or_else(|problem| {
            tracing::warn!("{problem}");
            None
        });
        let waits = [
            requeue_after,
            write_due,
            has_failed.then(|| back_off(self.failures)),
            deletion.map(|_| POLL_INTERVAL),
        ];
        waits.into_iter().flatten().min().unwrap_or(Duration::MAX)
    }

    /// Time in which no operator ran does not count, or the clean-up would be over before it began.
    fn deletion(&mut self, meta: &ObjectMeta, deadline: Duration) -> Option<Deletion> {
        meta.deletion_timestamp.as_ref()?;
        let waited = self
            .deleting_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        Some(Deletion {
            waited,
            overdue: waited >= deadline,
        })
    }

    async fn finish_deletion(
        &self,
        kubernetes: &Kubernetes,
        meta: &ObjectMeta,
        unfinished: Option<Problem>,
    ) {
        if let Some(problem) = unfinished {
            let note = format!("deleted without finishing its clean-up. {problem}");
            let reason = EventReason::LeftBehind;
            kubernetes.record(&self.object, reason, note).await;
        }
        if let Err(problem) = kubernetes.set_finalizer(&self.object, meta, false).await {
            tracing::warn!("{problem}");
        }
    }

    /// Writes the status if that is due. Otherwise returns when it will be, if ever.
    async fn write_status(
        &mut self,
        kubernetes: &Kubernetes,
        stored: &Stored<R::Resource>,
    ) -> Result<Option<Duration>> {
        let stored = Self::stored_status(stored).unwrap_or(&self.written);
        if self.status == self.written && self.status == *stored {
            return Ok(None);
        }
        let since_last = self.written_at.map(|at| at.elapsed());
        let wait = since_last.and_then(|since| COUNTS_INTERVAL.checked_sub(since));
        if wait.is_some() && !status::is_urgent(&self.written, &self.status) {
            return Ok(wait);
        }
        let patch = || status::patch([&self.written, stored], &self.status);
        kubernetes.patch_status(&self.object, patch).await?;
        self.written = self.status.clone();
        self.written_at = Some(Instant::now());
        Ok(None)
    }
}

/// Calls the reconciler. A panic becomes a condition of this resource, and stops no other.
async fn attempt<R: Reconciler>(
    reconciler: &R,
    stored: &Stored<R::Resource>,
    context: &mut Context<'_>,
    status: &mut R::Status,
    state: &mut R::State,
    deletion: Option<Deletion>,
) -> Result<Outcome> {
    let resource = stored.0.as_ref().map_err(|invalid| {
        Reason::InvalidSpec.because(format!(
            "this operator cannot read it ({invalid}): correct it, or upgrade the operator"
        ))
    })?;
    let call = async {
        match deletion {
            None => reconciler.reconcile(resource, context, status, state).await,
            Some(deletion) => {
                reconciler
                    .clean_up(resource, context, status, state, deletion)
                    .await
            }
        }
    };
    let caught = AssertUnwindSafe(call).catch_unwind().await;
    caught.unwrap_or_else(|_| {
        let message = "the operator has a bug: report it, with the operator's log";
        Err(Reason::InternalError.because(message))
    })
}

fn back_off(failures: u32) -> Duration {
    let full = Duration::from_millis(500)
        .saturating_mul(2u32.saturating_pow(failures))
        .min(LONGEST_BACK_OFF);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}
