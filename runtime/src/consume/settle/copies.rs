//! The copies of a message: for a retry, for the dead queue, and for its own work queue.

use std::time::{Duration, SystemTime};

use garenne_amqp::message::{Headers, Incoming, Message, headers, time};

use crate::{
    consume::{
        admit::{outage::Blame, quarantine::suspect_after},
        queue_config::QueueConfig,
    },
    fate::DeadReason,
    handler::{Failure, LONGEST_WAIT},
};

/// The reason on a notice.
const BLOCKED: &str = "blocked";

/// A message, and the queue that it came from.
#[derive(Clone, Copy)]
pub(crate) struct Original<'a> {
    pub config: &'a QueueConfig,
    pub incoming: &'a Incoming,
}

impl Original<'_> {
    pub fn attempt(self) -> u32 {
        self.incoming.message.properties.headers.attempt()
    }

    /// The time before which it must not be handled, if that lies ahead. One that no handler could
    /// have asked for is ignored.
    pub fn not_before(self, now: impl FnOnce() -> SystemTime) -> Option<SystemTime> {
        let due = time::parse(&self.incoming.of_copy(headers::NOT_BEFORE)?)?;
        let remaining = due.duration_since(now()).ok()?;
        (!remaining.is_zero() && remaining <= 2 * LONGEST_WAIT).then_some(due)
    }

    /// How long ago a handler last found what it depends on unavailable for this event.
    pub fn postponed_for(self, now: impl FnOnce() -> SystemTime) -> Option<Duration> {
        let all = &self.incoming.message.properties.headers;
        let postponed_at = time::parse(all.text(headers::POSTPONED_AT)?)?;
        Some(now().duration_since(postponed_at).unwrap_or_default())
    }

    pub fn own_failures(self) -> u32 {
        let all = &self.incoming.message.properties.headers;
        all.number(headers::OWN_FAILURES).unwrap_or(0)
    }

    /// For the attempt after this one.
    pub fn for_retry(self, failure: &Failure, now: SystemTime) -> Message {
        self.copy(|all| {
            self.describe(failure, all);
            all.insert(headers::ATTEMPT, self.attempt().saturating_add(1));
            // The delivery before this one may have published a result, or made such a copy.
            if self.incoming.may_have_run() {
                all.mark_resend();
            }
            if failure.is_unavailable() {
                set_time(all, headers::POSTPONED_AT, Some(now));
                self.keep(headers::OWN_FAILURES, all);
            }
            // Beside the killer it would lose its other attempts too, so it runs alone.
            if failure.has_crashed {
                let max_redeliveries = self.config.options.max_redeliveries();
                all.insert(headers::REDELIVERIES, suspect_after(max_redeliveries));
            }
            set_time(all, headers::NOT_BEFORE, self.due(failure, now));
        })
    }

    /// For the same attempt, after a handler has said that what it depends on is unavailable.
    pub fn for_postponement(self, failure: &Failure, blame: Blame, now: SystemTime) -> Message {
        let redeliveries = match () {
            () if failure.has_crashed => self.incoming.redeliveries().saturating_add(1),
            () if failure.is_unreachable => self.incoming.redeliveries(),
            // It has run, and the process lives.
            () => 0,
        };
        let mut copy = self.for_same_attempt(redeliveries);
        let all = &mut copy.properties.headers;
        keep_assigned_id(failure, all);
        set_time(all, headers::POSTPONED_AT, Some(now));
        if blame == Blame::LikelyEvent {
            all.insert(headers::OWN_FAILURES, self.own_failures().saturating_add(1));
        }
        if blame != Blame::Dependency {
            set_time(all, headers::NOT_BEFORE, self.due(failure, now));
        }
        copy
    }

    /// The time that a copy waits for, if its failure names one. An ordered event waits in the process.
    pub fn due(self, failure: &Failure, now: SystemTime) -> Option<SystemTime> {
        let wait = failure.after.filter(|_| !self.config.is_ordered())?;
        Some(now + wait)
    }

    /// With no failure, it keeps what the original says of its last one.
    pub fn for_dead_queue(
        self,
        failure: Option<&Failure>,
        reason: DeadReason,
        host: &str,
    ) -> Message {
        self.letter(failure, reason.as_str(), host)
    }

    /// Says that it blocks its key.
    pub fn for_notice(self, failure: &Failure, host: &str) -> Message {
        self.letter(Some(failure), BLOCKED, host)
    }

    fn letter(self, failure: Option<&Failure>, reason: &str, host: &str) -> Message {
        self.copy(|all| {
            if let Some(failure) = failure {
                self.describe(failure, all);
            }
            all.insert(headers::ATTEMPT, self.attempt());
            all.insert(headers::DEAD_REASON, reason);
            all.insert(headers::DEAD_BY, host);
            if let Some(now) = time::format(SystemTime::now()) {
                all.insert(headers::DEAD_AT, &*now);
            }
        })
    }

    /// For the same attempt. `redeliveries` are those that are still to count against it.
    pub fn for_same_attempt(self, redeliveries: u32) -> Message {
        self.copy(|all| {
            if self.incoming.published_as.is_some() {
                all.remove(headers::NOT_BEFORE);
            }
            if self.incoming.may_have_run() {
                all.insert(headers::REDELIVERED, 1);
            }
            if redeliveries > 0 {
                all.insert(headers::REDELIVERIES, redeliveries);
            }
            self.keep(headers::POSTPONED_AT, all);
            self.keep(headers::OWN_FAILURES, all);
        })
    }

    fn copy(self, change: impl FnOnce(&mut Headers)) -> Message {
        let message = &self.incoming.message;
        let mut properties = message.properties.for_copy();
        if let Some(routing_key) = &self.incoming.published_as
            && (self.config.is_wildcard() || self.config.is_ordered())
        {
            properties
                .headers
                .insert(headers::EVENT_TYPE, routing_key.as_str());
        }
        change(&mut properties.headers);
        Message {
            properties,
            body: message.body.clone(),
        }
    }

    /// Carries over a header that other copies drop.
    fn keep(self, name: &str, all: &mut Headers) {
        if let Some(value) = self.incoming.message.properties.headers.get(name) {
            all.insert(name, value.clone());
        }
    }

    fn describe(self, failure: &Failure, all: &mut Headers) {
        for name in headers::OF_FAILURE {
            all.remove(name);
        }
        keep_assigned_id(failure, all);
        all.insert(headers::ERROR_CODE, failure.code());
        let message = self
            .config
            .options
            .error_messages()
            .then(|| failure.message());
        for (name, value) in [
            (headers::ERROR_LOCATION, failure.location()),
            (headers::ERROR_DETAIL, failure.detail()),
            (headers::ERROR_MESSAGE, message.flatten()),
        ] {
            if let Some(value) = value {
                all.insert(name, value.as_str());
            }
        }
    }
}

fn keep_assigned_id(failure: &Failure, all: &mut Headers) {
    if let Some(id) = &failure.assigned_id {
        id.write_to(all);
    }
}

/// The text has whole milliseconds, and must not be early.
fn set_time(all: &mut Headers, name: &str, time: Option<SystemTime>) {
    let rounded_up = time.map(|time| time + Duration::from_nanos(999_999));
    if let Some(text) = rounded_up.and_then(time::format) {
        all.insert(name, &*text);
    }
}
