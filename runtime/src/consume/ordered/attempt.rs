//! The task of one attempt: it waits for its entry's gate, and is processed.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
    time::Duration,
};

use garenne_amqp::{
    letter::block::Command,
    message::{Incoming, Message},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{held::Event, lanes::Lane, notes::Notes, table::Entry, wait::Suspicion};
use crate::{
    consume::{
        admit::{
            quarantine::{ISOLATION_TIMEOUT, Quarantine, Verdict, deaths_to_blame},
            slots::Slot,
        },
        decide::Action,
        memory::Memory,
        pipeline::RunMode,
        receive::awaiting::Awaiting,
        settle::{Interrupted, copies::Original},
    },
    error::Error,
    handler::Failure,
};

/// The time for the acks of earlier events to leave, before one starts that may kill the process.
const ACK_TIME: Duration = Duration::from_millis(3);

/// What the attempts of one channel share.
pub(super) struct Attempts {
    pub quarantine: Arc<Quarantine>,
    pub notes: Arc<Notes>,
    pub memory: Option<Arc<Memory>>,
    pub awaiting: Awaiting,
    /// How many more possible suspects must end alone.
    ///
    /// A whole window comes back after a crash, but the event that kills was among those that ran.
    /// If the earlier ones were acknowledged, it is within the first prefetch. The rest run side by
    /// side, and should one of them kill, it is among the first for the next process.
    pub alone: AtomicU16,
    /// The time of a stop is up. That ends the waits for the broker, and no handler.
    pub abort: CancellationToken,
}

pub(super) struct Job {
    pub entry: Arc<Entry>,
    pub event: Event,
    pub lane: Lane,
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
    /// In place of an attempt, this command was to be [taken on](super::commands::take_on).
    Commanded(Box<(Command, Result<Option<Message>, Error>)>),
}

/// A job that has its slot and its body.
struct Started<'a> {
    job: &'a Job,
    incoming: Arc<Incoming>,
    is_trial: bool,
}

impl Attempts {
    pub async fn run(&self, mut job: Job) -> Result<Ended, Interrupted> {
        let not_started = Ok(Ended::NotStarted(job.suspicion));
        let slot = job.slot.take();
        let gate = &job.entry.pipeline.gate;
        let (_slot, trial) = match slot.filter(|_| !gate.pause.is_active()) {
            _ if job.given_up.is_some() => (None, None),
            Some(slot) => (Some(slot), None),
            None => {
                let enter = gate.enter_held(job.event.incoming.has_failed());
                // Boxed, as the other rare steps, so that the common attempt does not carry them.
                match Box::pin(job.recall.run_until_cancelled(enter)).await {
                    Some((slot, trial)) => (Some(slot), trial),
                    None => return not_started,
                }
            }
        };
        let Some(memory) = &self.memory else {
            return self.start(&job, trial.is_some()).await;
        };
        let within_budget = async {
            let room = memory.take(job.event.unpacked_size);
            match job.recall.run_until_cancelled(room).await {
                Some(_share) => memory.scope(self.start(&job, trial.is_some())).await,
                None => not_started,
            }
        };
        Box::pin(within_budget).await
    }

    async fn start(&self, job: &Job, is_trial: bool) -> Result<Ended, Interrupted> {
        let started = Started {
            job,
            // A delivery that panics has its channel replaced, and so its message comes again.
            incoming: job
                .event
                .whole()
                .expect("a temporary file can be read back"),
            is_trial,
        };
        match job.suspicion {
            Suspicion::None => self
                .process(&started, Verdict::Ordinary)
                .await
                .map(Ended::Processed),
            _ if job.given_up.is_some() => Box::pin(self.give_up_suspect(&started)).await,
            _ => Box::pin(self.run_suspect(&started)).await,
        }
    }

    async fn give_up_suspect(&self, started: &Started<'_>) -> Result<Ended, Interrupted> {
        let action = self.process(started, Verdict::Ordinary).await?;
        // A replay must not be blamed for them.
        let crash_notes = self
            .notes
            .on_crashes_of(&started.incoming, &started.job.entry);
        crash_notes.clear().await;
        Ok(Ended::Processed(action))
    }

    async fn run_suspect(&self, started: &Started<'_>) -> Result<Ended, Interrupted> {
        let Started { job, is_trial, .. } = *started;
        let entry = &*job.entry;
        let is_spared = || job.suspicion == Suspicion::Possible && self.alone.load(Relaxed) == 0;
        let lock = match is_spared() {
            true => None,
            false => job.recall.run_until_cancelled(self.quarantine.lock()).await,
        };
        if job.recall.is_cancelled() || (entry.pipeline.gate.pause.is_active() && !is_trial) {
            return Ok(Ended::NotStarted(job.suspicion));
        }
        if is_spared() {
            drop(lock);
            sleep(ACK_TIME).await;
            return self
                .process(started, Verdict::Ordinary)
                .await
                .map(Ended::Processed);
        }

        let crash_notes = self.notes.on_crashes_of(&started.incoming, entry);
        let to_blame = deaths_to_blame(entry.config.options.max_redeliveries());
        if job.suspicion != Suspicion::Judged
            && let Some(further) = crash_notes.count().await.checked_sub(to_blame)
        {
            drop(lock);
            let action = self.process(started, Verdict::Killer).await?;
            if matches!(action, Action::DeadLetter(..)) {
                crash_notes.clear().await;
            }
            return Ok(Ended::Blamed(action, further));
        }

        let paused = self.quarantine.pause_at_most_once().await;
        crash_notes.add().await;
        let mut run = pin!(async {
            let action = self.process(started, Verdict::Suspect).await;
            // The crash note stays for the death of a process behind the handler, as for that of this one.
            match action.as_ref().ok().and_then(Action::failure) {
                Some(failure) if failure.has_crashed => {}
                _ => crash_notes.clear().await,
            }
            let action = action?;
            // One that fails stays ahead of the event that kills, for every process.
            if matches!(action, Action::Acknowledge | Action::DeadLetter(..)) {
                let one_less = |left: u16| left.checked_sub(1);
                let _ = self.alone.fetch_update(Relaxed, Relaxed, one_less);
            }
            Ok(Ended::Processed(action))
        });
        if let Ok(ended) = timeout(ISOLATION_TIMEOUT, &mut run).await {
            return ended;
        }
        drop((lock, paused));
        run.await
    }

    async fn process(
        &self,
        started: &Started<'_>,
        verdict: Verdict,
    ) -> Result<Action, Interrupted> {
        let Started { job, is_trial, .. } = *started;
        let original = Original {
            config: &job.entry.config,
            incoming: &started.incoming,
        };
        let mode = RunMode {
            verdict,
            is_trial,
            given_up: job.given_up.as_deref(),
            key: job.lane.key(),
        };
        let pipeline = &job.entry.pipeline;
        pipeline.process(original, mode, &self.abort).await
    }
}
