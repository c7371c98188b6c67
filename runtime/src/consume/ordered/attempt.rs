//! The task of one attempt: it waits for its entry's gate, and is processed.

use std::{pin::pin, sync::Arc};

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{marks::MarkQueue, table::Entry, trouble::Suspicion};
use crate::{
    consume::{
        awaiting::Awaiting,
        copies::Original,
        decide::Action,
        pipeline::Turn,
        quarantine::{ISOLATION_TIMEOUT, Quarantine, Verdict, deaths_to_blame},
        settle::Interrupted,
        slots::Slot,
    },
    handler::Failure,
    transport::Incoming,
};

/// What the attempts of one channel share.
pub(super) struct Attempts {
    pub quarantine: Arc<Quarantine>,
    pub marks: MarkQueue,
    pub awaiting: Awaiting,
    /// Never cancelled, as the tasks end with their channel.
    pub requeued: CancellationToken,
}

pub(super) struct Job {
    pub entry: Arc<Entry>,
    pub incoming: Arc<Incoming>,
    pub suspicion: Suspicion,
    /// Set if it is to go to the dead queue unhandled.
    pub given_up: Option<Box<Failure>>,
    pub slot: Option<Slot>,
    /// It is to come back unless it has started.
    pub recall: Arc<CancellationToken>,
}

pub(super) enum Ended {
    /// With the suspicion that it came with.
    NotStarted(Suspicion),
    Processed(Action),
    /// It was not run, as it has killed processes: so many more than it took to blame it.
    Blamed(Action, u32),
}

impl Attempts {
    pub async fn run(&self, mut job: Job) -> Result<Ended, Interrupted> {
        if job.given_up.is_some() {
            return Box::pin(self.give_up(&job)).await;
        }
        let slot = job.slot.take();
        let gate = &job.entry.pipeline.gate;
        let has_failed = job.incoming.has_failed();
        let (_slot, trial) = match slot.filter(|_| !gate.pause.is_active()) {
            Some(slot) => (slot, None),
            // Boxed, as the other rare steps, so that the common attempt does not carry them.
            None => {
                match Box::pin(job.recall.run_until_cancelled(gate.enter_held(has_failed))).await {
                    Some(entered) => entered,
                    None => return Ok(Ended::NotStarted(job.suspicion)),
                }
            }
        };
        match job.suspicion {
            Suspicion::None => self
                .process(&job, Verdict::Ordinary, trial.is_some())
                .await
                .map(Ended::Processed),
            _ => Box::pin(self.run_alone(&job, trial.is_some())).await,
        }
    }

    async fn give_up(&self, job: &Job) -> Result<Ended, Interrupted> {
        let action = self.process(job, Verdict::Ordinary, false).await?;
        // A replay must not be blamed for them.
        if job.suspicion != Suspicion::None {
            self.marks.of(&job.incoming, &job.entry).clear().await;
        }
        Ok(Ended::Processed(action))
    }

    async fn run_alone(&self, job: &Job, is_trial: bool) -> Result<Ended, Interrupted> {
        let entry = &*job.entry;
        let lock = job.recall.run_until_cancelled(self.quarantine.lock()).await;
        if lock.is_none() || (entry.pipeline.gate.pause.is_active() && !is_trial) {
            return Ok(Ended::NotStarted(job.suspicion));
        }
        let marks = self.marks.of(&job.incoming, &job.entry);
        let to_blame = deaths_to_blame(entry.config.options.max_redeliveries());
        if job.suspicion == Suspicion::Unjudged
            && let Some(further) = marks.count().await.checked_sub(to_blame)
        {
            drop(lock);
            let action = self.process(job, Verdict::Killer, is_trial).await?;
            if matches!(action, Action::DeadLetter(..)) {
                marks.clear().await;
            }
            return Ok(Ended::Blamed(action, further));
        }

        let paused = self.quarantine.pause_at_most_once().await;
        marks.add().await;
        let mut run = pin!(async {
            let action = self.process(job, Verdict::Suspect, is_trial).await;
            // The mark stays for the death of a process behind the handler, as for that of this one.
            match action.as_ref().ok().and_then(Action::failure) {
                Some(failure) if failure.has_crashed => {}
                _ => marks.clear().await,
            }
            action.map(Ended::Processed)
        });
        if let Ok(ended) = timeout(ISOLATION_TIMEOUT, &mut run).await {
            return ended;
        }
        drop((lock, paused));
        run.await
    }

    async fn process(
        &self,
        job: &Job,
        verdict: Verdict,
        is_trial: bool,
    ) -> Result<Action, Interrupted> {
        let original = Original {
            config: &job.entry.config,
            incoming: &job.incoming,
        };
        let turn = Turn {
            verdict,
            is_trial,
            given_up: job.given_up.as_deref(),
        };
        job.entry
            .pipeline
            .process(original, turn, &self.requeued)
            .await
    }
}
