//! Which dead letters a command is about.

use anyhow::{Result, bail};
use garenne_amqp::letter::DeadLetter;
use garenne_crds::binding::EventBinding;
use jiff::{Span, SpanRelativeTo, Timestamp};

use super::queues::DeadQueues;
use crate::text::escape;

/// The reason in the notice of an event that blocks its key.
pub(super) const BLOCKED: &str = "blocked";

/// A letter must match every filter that is set, by any of its values.
#[derive(Clone, Default, PartialEq)]
pub struct Selection {
    /// Event types, or wildcards.
    pub types: Vec<String>,
    /// Message ids.
    pub ids: Vec<String>,
    /// Error codes.
    pub codes: Vec<String>,
    /// Dead reasons.
    pub reasons: Vec<String>,
    /// Locations of the failure.
    pub locations: Vec<String>,
    /// Tenants.
    pub tenants: Vec<String>,
    /// Keys.
    pub keys: Vec<String>,
    /// Correlation ids.
    pub correlation_ids: Vec<String>,
    /// Pieces of the payload, as plain text.
    pub texts: Vec<String>,
    /// The earliest time of death.
    pub since: Option<Timestamp>,
    /// The time of death must be before this.
    pub until: Option<Timestamp>,
    /// The most letters to take, type by type and oldest first.
    pub limit: Option<u64>,
}

impl Selection {
    /// The entries whose dead queues are to be scanned.
    pub(super) fn events<'a>(&self, queues: &'a DeadQueues) -> Result<Vec<&'a EventBinding>> {
        let events = &queues.binding.events;
        let known = Vec::from_iter(events.iter().map(|event| event.event_type.as_str()));
        let is_known = |wanted: &str| known.iter().any(|entry| overlap(entry, wanted));
        // A shared queue keeps the letters of types that the spec has dropped.
        let unknown = self.types.iter().find(|wanted| !is_known(wanted));
        if let Some(unknown) = unknown.filter(|_| !queues.is_ordered()) {
            bail!(
                "the consumer has no type {unknown}; it has: {}",
                known.join(", ")
            );
        }
        if let Some(shared) = &queues.shared {
            return Ok(vec![shared]);
        }
        let reached = events.iter().filter(|it| self.reaches(&it.event_type));
        Ok(reached.collect())
    }

    /// Whether the queue of this type or wildcard can hold a selected letter.
    fn reaches(&self, entry: &str) -> bool {
        self.types.is_empty() || self.types.iter().any(|wanted| overlap(entry, wanted))
    }

    pub(crate) fn matches(&self, event: &EventBinding, letter: &DeadLetter) -> bool {
        let has_type = |wanted: &String| {
            covers(wanted, &event.event_type) || covers(wanted, letter.event_type(event))
        };
        (self.types.is_empty() || self.types.iter().any(has_type))
            && passes(&self.ids, Some(&letter.id))
            && passes(&self.locations, letter.location())
            && passes(&self.codes, letter.code())
            && passes(&self.reasons, Some(&letter.reason()))
            && self
                .since
                .is_none_or(|since| letter.at().is_some_and(|at| at >= since))
            && self
                .until
                .is_none_or(|until| letter.at().is_some_and(|at| at < until))
            && self.matches_labels(event, letter)
            && self.matches_payload(event, letter)
    }

    fn matches_labels(&self, event: &EventBinding, letter: &DeadLetter) -> bool {
        if self.tenants.is_empty() && self.keys.is_empty() && self.correlation_ids.is_empty() {
            return true;
        }
        let labels = letter.labels(event);
        passes(&self.tenants, labels.tenant_id.as_deref())
            && passes(&self.keys, labels.key.as_deref())
            && passes(&self.correlation_ids, labels.correlation_id.as_deref())
    }

    fn matches_payload(&self, event: &EventBinding, letter: &DeadLetter) -> bool {
        if self.texts.is_empty() {
            return true;
        }
        let payload = letter.payload(event);
        let payload = String::from_utf8_lossy(&payload);
        self.texts.iter().any(|text| payload.contains(text))
    }

    /// The selection without the types that this consumer lacks, unless it has none of them.
    pub fn among(&self, queues: &DeadQueues) -> Option<Self> {
        let entries = queues
            .binding
            .events
            .iter()
            .map(|it| it.event_type.as_str());
        let mut narrowed = self.clone();
        narrowed
            .types
            .retain(|wanted| entries.clone().any(|entry| overlap(entry, wanted)));
        (narrowed.types.is_empty() == self.types.is_empty()).then_some(narrowed)
    }
}

fn covers(pattern: &str, event_type: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => event_type.starts_with(prefix),
        None => is_same(pattern, event_type),
    }
}

fn overlap(one: &str, other: &str) -> bool {
    covers(one, other) || covers(other, one)
}

fn passes(wanted: &[String], value: Option<&str>) -> bool {
    wanted.is_empty()
        || value.is_some_and(|value| wanted.iter().any(|wanted| is_same(wanted, value)))
}

/// Whether a filter's value is this text, as it is or as a listing shows it.
pub fn is_same(filter: &str, text: &str) -> bool {
    filter == text || (filter.contains('\\') && filter == escape(text))
}

/// Reads a time with its zone, or a duration before `now`.
pub fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp, &'static str> {
    let ago = || {
        let length = text
            .parse::<Span>()
            .ok()?
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .ok()?;
        now.checked_sub(length.abs()).ok()
    };
    let advice =
        "give a duration such as 90m or 2d, or a time with its zone such as 2026-03-01T09:00:00Z";
    text.parse().ok().or_else(ago).ok_or(advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_takes_a_duration_or_a_time_and_guesses_no_zone_or_unit() {
        let read = |text| {
            parse_time(text, "2026-03-03T12:00:00Z".parse().unwrap())
                .ok()
                .map(|at| at.to_string())
        };
        assert_eq!(read("1h30m").unwrap(), "2026-03-03T10:30:00Z");
        assert_eq!(read("2d").unwrap(), "2026-03-01T12:00:00Z");
        assert_eq!(
            read("2026-03-01T09:00:00+01:00").unwrap(),
            "2026-03-01T08:00:00Z"
        );
        assert_eq!(
            [
                "2026-03-01",
                "2026-03-01T09:00:00",
                "5",
                "",
                "1mo",
                "7000000d"
            ]
            .map(read),
            [const { None }; 6]
        );
    }
}
