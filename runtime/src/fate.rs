//! The ways in which a delivery ends.

use std::fmt;

/// How a delivery ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fate {
    /// Every handler succeeded, and the result, if any, is confirmed.
    Handled,
    /// It waits for the next attempt: as a copy in a retry queue, or with `ordering` in this process.
    Retried,
    /// A copy lies in the dead queue.
    Dead(DeadReason),
    /// What the handler depends on is unavailable. It waits for the same attempt.
    Postponed,
    /// It would be dead but for `onFailure: Block`. It holds back its key, and is tried again.
    Blocked,
}

impl Fate {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Handled => "handled",
            Self::Retried => "retried",
            Self::Dead(_) => "dead",
            Self::Postponed => "postponed",
            Self::Blocked => "blocked",
        }
    }
}

/// Why an event was given up. `Display` gives the value of the header `x-dead-reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeadReason {
    /// `max-attempts`: a handler failed on the last attempt.
    MaxAttempts,
    /// `rejected`: a handler said that retrying is useless.
    Rejected,
    /// `poison`: the message is no event of the queue's type.
    Poison,
    /// `redelivered`: work that must not run twice may have run.
    Redelivered,
    /// `result-undelivered`: the work is done, but no queue takes its result, or the broker
    /// refuses it for good.
    ResultUndelivered,
    /// `claimed`: work that must not run twice was begun under the same event id.
    Claimed,
    /// `retry-refused`: it had attempts left, but its retry queue has refused copies for 30 s.
    RetryRefused,
    /// `unhandled`: no handler takes its type or its version.
    Unhandled,
    /// `crashed`: it came back `maxRedeliveries` times, at last from a process that ran it alone.
    Crashed,
    /// `skipped`: `kubectl garenne dead skip` has given it up, or `ordering.skip` lists its id.
    Skipped,
}

impl DeadReason {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::MaxAttempts => "max-attempts",
            Self::Rejected => "rejected",
            Self::Poison => "poison",
            Self::Redelivered => "redelivered",
            Self::ResultUndelivered => "result-undelivered",
            Self::Claimed => "claimed",
            Self::Unhandled => "unhandled",
            Self::Crashed => "crashed",
            Self::Skipped => "skipped",
            Self::RetryRefused => "retry-refused",
        }
    }
}

impl fmt::Display for DeadReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
