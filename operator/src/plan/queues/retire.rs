//! When a queue is surely empty.
//!
//! A listed depth is a sample, and reads 0 falsely: for a new queue, after a crash, and for as long
//! as a message circles between work and retry. So events and retries are stopped first, and the
//! queues are only then watched. Each step is read off the broker. Only the timers are in memory,
//! and a restart merely starts them over.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::plan::snapshot::{QueueRow, Snapshot};

/// How long a queue must read 0: three of the broker's samples.
pub const SETTLE_TIME: Duration = Duration::from_secs(15);

/// What was observed of the queues of one event type.
#[derive(Clone, Copy, Debug)]
pub struct Observed {
    /// An exchange other than the consumer's own is bound to one of them.
    pub receives_events: bool,
    /// A retry can reach a retry queue among them.
    pub routed: bool,
    /// `None` if a count is missing and no other shows a message.
    pub empty: Option<bool>,
    pub subscribed: bool,
}

impl Observed {
    pub fn of(queues: &[&QueueRow], receives_events: bool, routed: bool) -> Self {
        let empty = match queues.iter().any(|row| row.depth() > Some(0)) {
            true => Some(false),
            false => queues
                .iter()
                .all(|row| row.depth().is_some())
                .then_some(true),
        };
        Self {
            receives_events,
            routed,
            empty,
            subscribed: queues.iter().any(|row| row.consumers > Some(0)),
        }
    }

    /// Whether time that passes in this state counts towards the next step.
    pub fn is_quiet(self) -> bool {
        !self.receives_events && self.empty == Some(true) && (self.routed || !self.subscribed)
    }
}

/// What to do with the queues of a type that is no longer wanted. In every step, no new event
/// reaches them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Keep the copy routes, and let pods consume.
    Drain,
    /// Keep the copy routes, but take the type out of the binding, so that pods let go.
    Unsubscribe,
    /// As `Unsubscribe`. No pod and no message shows, but that has not held for long.
    Settle,
    /// Lead the routes of retries to the dead queue.
    StopRetries,
    Delete,
}

/// `quiet` is how long [`Observed::is_quiet`] has held with nothing else changing.
pub fn next_step(observed: Observed, quiet: Duration) -> Step {
    match observed {
        Observed {
            receives_events: true,
            ..
        }
        | Observed {
            empty: Some(false), ..
        }
        | Observed {
            empty: None,
            routed: true,
            ..
        } => Step::Drain,
        Observed {
            subscribed: true, ..
        } if quiet < SETTLE_TIME => Step::Drain,
        Observed {
            subscribed: true, ..
        } => Step::Unsubscribe,
        // One sample can miss both a pod and its message, whose next retry would then be its last.
        Observed { routed: true, .. } if quiet < SETTLE_TIME => Step::Settle,
        // A message can still move twice by itself, from retry to work to dead, and hide from a
        // sample each time.
        Observed {
            routed: false,
            empty: Some(true),
            ..
        } if quiet >= 3 * SETTLE_TIME => Step::Delete,
        _ => Step::StopRetries,
    }
}

/// Since when each of some conditions has held.
#[derive(Clone, Debug, Default)]
pub struct Timers(BTreeMap<String, Instant>);

/// Carries timers from one plan to the next. A timer that a plan does not read is dropped, and so
/// starts over.
pub struct Stopwatch<'a> {
    earlier: &'a Timers,
    snapshot: &'a Snapshot,
    pub timers: Timers,
}

impl<'a> Stopwatch<'a> {
    pub fn new(earlier: &'a Timers, snapshot: &'a Snapshot) -> Self {
        Self {
            earlier,
            snapshot,
            timers: Timers::default(),
        }
    }

    /// How long `state` has held for just these queues, on the same nodes, with no error or restart
    /// between.
    pub fn elapsed(&mut self, state: &str, queues: &[&QueueRow]) -> Duration {
        let key = self.key(state, queues);
        let since = self
            .earlier
            .0
            .get(&key)
            .copied()
            .unwrap_or(self.snapshot.at);
        self.timers.0.insert(key, since);
        self.snapshot.at.saturating_duration_since(since)
    }

    /// Whether the last plan read that timer.
    pub fn was_running(&self, state: &str, queues: &[&QueueRow]) -> bool {
        self.earlier.0.contains_key(&self.key(state, queues))
    }

    fn key(&self, state: &str, queues: &[&QueueRow]) -> String {
        let queues: Vec<_> = queues.iter().map(|row| (&row.name, &row.node)).collect();
        format!("{state} {} {queues:?}", self.snapshot.connection_id)
    }
}

impl Timers {
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn are_running(&self) -> bool {
        !self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_queues_that_were_long_unbound_and_empty_are_deleted() {
        for (bits, empty) in
            (0..8).flat_map(|bits| [None, Some(false), Some(true)].map(|empty| (bits, empty)))
        {
            let observed = Observed {
                receives_events: bits & 1 > 0,
                routed: bits & 2 > 0,
                subscribed: bits & 4 > 0,
                empty,
            };
            for seconds in [0, 14, 15, 44, 45, 3600] {
                let step = next_step(observed, Duration::from_secs(seconds));
                assert_eq!(
                    step == Step::Delete,
                    bits == 0 && empty == Some(true) && seconds >= 45,
                    "{observed:?}"
                );
                // Without its routes a pod could neither retry nor dead-letter what it holds.
                let may_be_stale = observed.routed && seconds < 15;
                assert!(
                    !may_be_stale || matches!(step, Step::Drain | Step::Settle),
                    "{observed:?}"
                );
                let in_use =
                    observed.receives_events || observed.subscribed || empty == Some(false);
                assert!(
                    !in_use || matches!(step, Step::Drain | Step::Unsubscribe),
                    "{observed:?}"
                );
            }
        }
    }
}
