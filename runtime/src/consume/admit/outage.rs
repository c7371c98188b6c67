//! Whether what a type's handlers depend on is down, and when to try it again. It is pure.
//!
//! One failure cannot tell an outage from an event that always fails, so it pauses the type. What
//! follows can: after an outage the postponed events succeed, and bad ones never do. A type whose
//! pauses end with only other events succeeding becomes patient. It then lets failures pass without
//! a pause, and an event that keeps failing between successes spends its attempts.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

/// A dependency that is down gets at most one call in this time.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// Patience ends after this long without a failure, or without a success.
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// How many failures in a row a patient type lets pass.
const LEAST_PATIENCE: u32 = 16;
const MOST_PATIENCE: u32 = 4096;
/// How many pauses count as real after a postponed event has succeeded. A throttled type pauses
/// again and again, and must not lose its attempts to that.
const TRUSTED_PAUSES: u32 = 8;
/// How many events the first trial of a pause looks at, and how many the later ones.
const NEAR: usize = 64;
const FAR: usize = 1000;
/// How often an event fails between successes for free.
const FREE_OWN_FAILURES: u32 = 2;

/// What one delivery says about the dependency.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Signal<'a> {
    Success,
    /// For this long, if it is known.
    Unavailable(Option<Duration>),
    /// The same, where the event cannot be the cause.
    Unreachable(Option<Duration>),
    /// The handlers failed on the event with this identity.
    Failure(&'a str),
    /// They found fault with the event itself.
    Rejection,
    /// They did not run.
    Nothing,
}

/// The circumstances of that delivery.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub started: Instant,
    /// It was the one event that a paused type tries. The others began before the pause, and cannot
    /// end it.
    pub is_trial: bool,
    pub is_retry: bool,
    /// A failure makes it dead, so none may pass without a pause.
    pub at_most_once: bool,
    /// How long before the start it was last found unavailable, if it ever was.
    pub postponed_for: Option<Duration>,
    /// How often it has got [`Blame::LikelyEvent`].
    pub own_failures: u32,
    pub breaker: Option<u32>,
}

/// Whose failure it is. Only the event's spends an attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Blame {
    #[default]
    Event,
    /// It has failed again, and others have succeeded in between.
    LikelyEvent,
    /// The type goes on, which will tell.
    Unknown,
    /// The type is paused.
    Dependency,
}

/// Which of the waiting events a trial takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pick {
    Next,
    /// One on which no handler has failed: the last among about so many, since bad events often come
    /// together.
    UntriedWithin(usize),
}

#[derive(Default)]
pub(crate) struct Outage {
    /// Set while the type is paused.
    pub next_trial: Option<Instant>,
    /// The pauses since the last success.
    pauses: u32,
    /// The events that have failed since the last success, up to the breaker's number.
    failed: BTreeSet<String>,
    /// The failures since the last success that speak for an outage.
    streak: u32,
    /// The successes since the last pause.
    successes: u32,
    /// When the latest delivery that has succeeded began.
    last_success: Option<Instant>,
    last_failure: Option<Instant>,
    recent: RecentPauses,
}

/// What the last pauses have shown.
#[derive(Default)]
struct RecentPauses {
    any: bool,
    /// One took several trials.
    any_long: bool,
    /// How many further ones count as real.
    trusted: u32,
    /// The longest streak that causes none.
    patience: u32,
}

impl RecentPauses {
    fn real() -> Self {
        Self {
            trusted: TRUSTED_PAUSES,
            ..Self::default()
        }
    }

    /// Notes a pause that an event has ended which had not been postponed.
    /// `successes` are those between the pause before and this one.
    fn note(&mut self, trials: u32, streak: u32, successes: u32) {
        if self.trusted > 0 {
            self.trusted -= 1;
        } else if self.patience == 0 && (trials == 1 || self.any) {
            self.patience = LEAST_PATIENCE;
        } else if streak > self.patience.max(successes) {
            // A throttle would have let more through. These are many bad events together.
            self.patience = self.patience.saturating_mul(16).min(MOST_PATIENCE);
        }
        self.any = true;
        self.any_long |= trials > 1;
    }
}

impl Outage {
    pub fn observe(&mut self, signal: Signal, run: Run, now: Instant) -> Blame {
        if !is_recent(self.last_failure, now) && self.next_trial.is_none() {
            self.recent = RecentPauses::default();
        }
        let wait = match signal {
            Signal::Unavailable(wait) | Signal::Unreachable(wait) => wait,
            Signal::Failure(event) if self.trips(event, run) => None,
            Signal::Success => {
                self.succeed(run);
                return Blame::Event;
            }
            Signal::Failure(_) | Signal::Rejection if run.is_trial => {
                self.next_trial = Some(now + SHORTEST_PAUSE);
                return Blame::Event;
            }
            _ => return Blame::Event,
        };
        let blame = match signal {
            Signal::Unreachable(_) => {
                self.recent = RecentPauses::real();
                Blame::Dependency
            }
            _ => self.blame(run, wait.is_some(), now),
        };
        self.last_failure = Some(now);
        if blame == Blame::Dependency {
            self.pause(wait, run, now);
        }
        blame
    }

    /// Whether a success would change nothing.
    pub fn is_clear(&self) -> bool {
        self.last_failure.is_none() && self.failed.is_empty()
    }

    /// Whether nothing has succeeded since the last pause began.
    pub fn is_unresolved(&self) -> bool {
        self.pauses > 0
    }

    /// Whether a failure may pass without a pause now.
    pub fn is_patient(&self, now: Instant) -> bool {
        self.next_trial.is_none()
            && self.recent.patience > 0
            && is_recent(self.last_success, now)
            && is_recent(self.last_failure, now)
    }

    pub fn pick(&self) -> Pick {
        match () {
            () if self.pauses > 1 || self.recent.any_long => Pick::UntriedWithin(FAR),
            () if self.recent.trusted > 0 => Pick::Next,
            () => Pick::UntriedWithin(NEAR),
        }
    }

    fn blame(&mut self, run: Run, names_wait: bool, now: Instant) -> Blame {
        let may_pass = self.next_trial.is_none() && self.recent.trusted == 0 && !run.at_most_once;
        let is_patient = may_pass && self.is_patient(now);
        let is_bad = may_pass && run.own_failures >= FREE_OWN_FAILURES;
        if is_bad || (is_patient && run.postponed_for.is_some()) {
            return match self.has_succeeded_since(run) {
                true if is_bad => Blame::Event,
                true => Blame::LikelyEvent,
                false => Blame::Unknown,
            };
        }
        self.streak = self.streak.saturating_add(1);
        match is_patient && !names_wait && self.streak <= self.recent.patience {
            true => Blame::Unknown,
            false => Blame::Dependency,
        }
    }

    fn pause(&mut self, wait: Option<Duration>, run: Run, now: Instant) {
        let speaks_for_now = self.speaks_for_now(run);
        let backoff = SHORTEST_PAUSE.saturating_mul(2u32.saturating_pow(self.pauses));
        let backoff = speaks_for_now.then_some(backoff.min(LONGEST_BACKOFF));
        self.pauses = self.pauses.saturating_add(speaks_for_now.into());
        let until = wait.or(backoff).map(|wait| now + wait.max(SHORTEST_PAUSE));
        self.next_trial = self.next_trial.max(until);
    }

    fn succeed(&mut self, run: Run) {
        self.last_success = self.last_success.max(Some(run.started));
        let speaks_for_now = self.speaks_for_now(run);
        if run.postponed_for.is_some() {
            self.recent = RecentPauses::real();
        } else if speaks_for_now && self.pauses > 0 {
            self.recent.note(self.pauses, self.streak, self.successes);
        }
        if speaks_for_now {
            self.successes = match self.pauses {
                0 => self.successes.saturating_add(1),
                _ => 0,
            };
            self.next_trial = None;
            self.pauses = 0;
            self.streak = 0;
            self.failed.clear();
        }
    }

    fn speaks_for_now(&self, run: Run) -> bool {
        run.is_trial || self.next_trial.is_none()
    }

    /// Whether a delivery that began after this event was last postponed has succeeded.
    fn has_succeeded_since(&self, run: Run) -> bool {
        let times = self.last_success.zip(run.postponed_for);
        times.is_some_and(|(success, postponed_for)| success + postponed_for > run.started)
    }

    /// Retries do not count, or bad events would trip it whenever theirs come together.
    fn trips(&mut self, event: &str, run: Run) -> bool {
        let Some(after) = run.breaker.map(|after| after as usize) else {
            return false;
        };
        if self.failed.len() < after && !run.is_retry && !self.has_succeeded_since(run) {
            self.failed.insert(event.into());
        }
        self.failed.len() >= after
    }
}

fn is_recent(time: Option<Instant>, now: Instant) -> bool {
    time.is_some_and(|time| now - time <= FORGET_AFTER)
}
