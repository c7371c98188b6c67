//! A scan, replay or purge that runs beside the requests, and what the page sees of it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use garenne_amqp::letter::DeadLetter;
use garenne_crds::binding::EventBinding;
use jiff::Timestamp;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::dead::{Fingerprint, Interrupted, Monitor, Outcome, Picked};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Scan,
    Replay,
    Edit,
    Purge,
    /// A call about blocks, which the page waits for.
    Blocks,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Phase {
    Running,
    Done,
    Cancelled,
    Failed,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// It also tells this job from others.
    started_at: Timestamp,
    kind: Kind,
    phase: Phase,
    is_cancelling: bool,
    /// How far it is in the queue that it reads.
    done: u64,
    total: u64,
    /// How many letters it is to move, and has moved.
    planned: u64,
    settled: u64,
    /// Of the others, those that may have moved too, and those that were no longer there. The rest
    /// are left.
    in_doubt: u64,
    gone: u64,
    /// The moved ones that are dead again.
    died_again: u64,
    notes: Vec<String>,
    error: Option<String>,
}

pub struct Job {
    state: Mutex<State>,
    settled: Mutex<Picked>,
    cancellation: CancellationToken,
}

impl Job {
    pub fn new(kind: Kind, planned: u64, cancellation: CancellationToken) -> Self {
        let state = State {
            started_at: Timestamp::now(),
            kind,
            phase: Phase::Running,
            is_cancelling: false,
            done: 0,
            total: 0,
            planned,
            settled: 0,
            in_doubt: 0,
            gone: 0,
            died_again: 0,
            notes: Vec::new(),
            error: None,
        };
        Self {
            state: Mutex::new(state),
            settled: Mutex::default(),
            cancellation,
        }
    }

    pub fn state(&self) -> State {
        State {
            is_cancelling: self.is_cancelled(),
            ..lock(&self.state).clone()
        }
    }

    pub fn is_running(&self) -> bool {
        lock(&self.state).phase == Phase::Running
    }

    pub fn cancel(&self) {
        self.cancellation.cancel();
    }

    /// The letters that it has moved.
    pub fn take_settled(&self) -> Picked {
        std::mem::take(&mut lock(&self.settled))
    }

    pub fn account_for(&self, outcome: &Outcome) {
        let mut state = lock(&self.state);
        state.in_doubt = outcome.in_doubt;
        state.died_again = outcome.died_again;
    }

    /// So many of its letters were no longer in their queue.
    pub fn missed(&self, letters: u64) {
        lock(&self.state).gone = letters;
    }

    pub fn end(&self, result: anyhow::Result<()>) {
        let mut state = lock(&self.state);
        state.phase = match result {
            Ok(()) => Phase::Done,
            Err(error) if error.is::<Interrupted>() => Phase::Cancelled,
            Err(error) => {
                state.error = Some(format!("{error:#}"));
                Phase::Failed
            }
        };
    }
}

impl Monitor for Job {
    fn progress(&self, _: &str, done: u64, total: u64) {
        let mut state = lock(&self.state);
        state.done = done;
        state.total = total;
    }

    fn settled(&self, event: &EventBinding, letter: &DeadLetter) {
        lock(&self.settled).add(Fingerprint::of(event, letter));
        lock(&self.state).settled += 1;
    }

    fn notify(&self, line: &str) {
        let notes = &mut lock(&self.state).notes;
        if notes.iter().all(|known| known != line) {
            notes.push(line.into());
        }
    }

    fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
