//! What is to be said of a resource. `status` and the console both show these, and a resource is
//! healthy only if it has none.

use garenne_crds::status::{BACKLOG_STUCK, Backlog, EventStatus};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{DeletedConsumer, Entry, Freshness};
use crate::text::count;

/// How much a finding matters. The gravest is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// Events are not being handled.
    Bad,
    /// Events are at risk or late.
    Warn,
    /// It cannot be told how they fare.
    Unknown,
    /// It may be meant so.
    Info,
}

/// One thing to know of a resource.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// A word or two for it.
    pub label: String,
    /// What follows the resource's name in a sentence.
    #[serde(skip)]
    pub predicate: String,
    /// Its cause, or what it means.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The command that goes on from here.
    #[serde(skip)]
    pub command: Option<String>,
}

impl Finding {
    fn new(severity: Severity, label: &str, predicate: impl Into<String>) -> Self {
        Self {
            severity,
            label: label.into(),
            predicate: predicate.into(),
            detail: None,
            command: None,
        }
    }

    fn because(self, detail: impl Into<String>) -> Self {
        Self {
            detail: Some(detail.into()),
            ..self
        }
    }

    fn run(self, verb: &str, target: &str, namespace: &str) -> Self {
        let command = format!("kubectl garenne {verb} {target} -n {namespace}");
        Self {
            command: Some(command),
            ..self
        }
    }
}

impl Entry {
    /// All but those of its deleted consumers, the gravest first.
    pub fn findings(&self, now: Timestamp) -> Vec<Finding> {
        let mut found = Vec::new();
        if !self.ready {
            let why = format!("{}: {}", self.reason, self.message);
            found.push(Finding::new(Severity::Bad, "Not ready", "is not Ready").because(why));
        }
        if self.blocked == Some(true) {
            let blocked = Finding::new(Severity::Bad, "Blocked", "is blocked");
            let blocked = blocked.because("an event holds back its key");
            found.push(blocked.run("dead list", &self.name, &self.namespace));
        }
        if let Some(dead @ 1..) = self.counts.dead {
            let has = format!("has {}", count(dead, "dead letter"));
            let dead = Finding::new(Severity::Bad, "Dead letters", has);
            found.push(dead.run("dead list", &self.name, &self.namespace));
        }
        if let Some(unrouted @ 1..) = self.unrouted {
            let keeps = format!("keeps {} that no queue took", count(unrouted, "event"));
            let target = format!("eventexchange/{}", self.name);
            let unrouted = Finding::new(Severity::Warn, "Unrouted events", keeps);
            found.push(unrouted.run("dead list", &target, &self.namespace));
        }
        for warning in &self.warnings {
            let severity = match &*warning.reason {
                BACKLOG_STUCK => Severity::Bad,
                _ => Severity::Warn,
            };
            let has = format!("has a warning: {}", warning.reason);
            found.push(Finding::new(severity, &warning.reason, has).because(&warning.message));
        }
        if self.kind == "EventConsumer" {
            found.extend(self.suspension());
            found.extend(self.without_pod());
            found.extend(self.behind(now));
            found.extend(self.uncounted());
        }
        found.sort_by_key(|finding| finding.severity);
        found
    }

    fn is_suspended(&self, event: &EventStatus) -> bool {
        event.settings.suspend.unwrap_or(self.suspended)
    }

    fn suspension(&self) -> Option<Finding> {
        let suspended = Vec::from_iter(self.events.iter().filter(|it| self.is_suspended(it)));
        let finding = Finding::new(Severity::Info, "Suspended", "is suspended");
        match suspended.len() {
            0 => None,
            all if all == self.events.len() => Some(finding.because("its pods take no messages")),
            _ => Some(finding.because(format!("its pods take no {}", names(&suspended)))),
        }
    }

    /// Judges each type by itself, since the total hides one that has no handler.
    fn without_pod(&self) -> Option<Finding> {
        let counts = |event: &EventStatus| {
            if self.ordered {
                self.counts
            } else {
                event.counts
            }
        };
        let expected = self.events.iter().filter(|it| !self.is_suspended(it));
        let expected = expected.filter(|it| !it.retiring || counts(it).pending > Some(0));
        let unread = Vec::from_iter(expected.filter(|it| counts(it).consumers == Some(0)));
        unread.first()?;
        let severity = match unread.iter().any(|it| counts(it).pending > Some(0)) {
            true => Severity::Bad,
            false => Severity::Warn,
        };
        let finding = Finding::new(severity, "No pod", "has no pod");
        Some(finding.because(format!("nothing takes {}", names(&unread))))
    }

    fn behind(&self, now: Timestamp) -> Option<Finding> {
        // A rate from the past says nothing of the time to come.
        let is_stale = matches!(self.freshness, Freshness::Stale { .. });
        let is_stuck = self.warnings.iter().any(|it| it.reason == BACKLOG_STUCK);
        let has_known_cause = self.blocked == Some(true) || self.counts.consumers == Some(0);
        if is_stale || is_stuck || has_known_cause {
            return None;
        }
        let backlog = self.backlog.as_ref()?;
        let (severity, label) = match backlog.growth_per_minute {
            1.. => (Severity::Warn, "Backlog growing"),
            _ if backlog.gone_at.is_some() => (Severity::Info, "Catching up"),
            _ => (Severity::Info, "Backlog"),
        };
        Some(Finding::new(severity, label, "has a backlog").because(outlook(backlog, now)))
    }

    fn uncounted(&self) -> Option<Finding> {
        let counts = self.counts;
        let are_known = [
            ("pending events", counts.pending.is_some()),
            ("dead letters", counts.dead.is_some()),
            ("pods", counts.consumers.is_some()),
            ("blocks", self.blocked.is_some() || !self.ordered),
        ];
        let unknown = are_known.into_iter().filter(|(_, is_known)| !is_known);
        let unknown = Vec::from_iter(unknown.map(|(what, _)| what)).join(", ");
        // A resource that is not Ready says why already.
        (self.ready && !unknown.is_empty()).then(|| {
            let finding = Finding::new(Severity::Unknown, "Unknown", "is not fully known");
            finding.because(format!("the broker gives no count of its {unknown}"))
        })
    }
}

impl DeletedConsumer {
    /// They are said of its EventExchange, which is in `namespace`.
    pub fn findings(&self, namespace: &str) -> Vec<Finding> {
        let name = &self.name;
        let keeps = |what: String| format!("keeps {what} of the deleted consumer {name}");
        let mut found = Vec::new();
        if let Some(dead @ 1..) = self.dead {
            let dead = Finding::new(
                Severity::Bad,
                "Dead letters",
                keeps(count(dead, "dead letter")),
            );
            found.push(dead.run("dead list", name, namespace));
        }
        if let Some(waiting @ 1..) = self.waiting {
            let keeps = keeps(count(waiting, "unhandled event"));
            let waiting = Finding::new(Severity::Bad, "Unhandled events", keeps);
            let waiting = waiting.because("apply it again, or destroy them");
            found.push(waiting.run("orphans delete", name, namespace));
        }
        if self.dead.is_none() || self.waiting.is_none() {
            let unknown = Finding::new(Severity::Unknown, "Unknown", keeps("queues".into()));
            found.push(unknown.because("the broker gives no count of their messages"));
        }
        if let Some(until) = self.bound_until {
            let bound = format!("{} bound until {until}", keeps("the queues".into()));
            let bound = Finding::new(Severity::Info, "Still bound", bound);
            found.push(bound.because("applied again by then, it misses nothing"));
        }
        found
    }
}

fn names(events: &[&EventStatus]) -> String {
    Vec::from_iter(events.iter().map(|it| &*it.event_type)).join(", ")
}

fn outlook(backlog: &Backlog, now: Timestamp) -> String {
    let settles = match backlog.settled_per_minute {
        0 => "none was settled lately".into(),
        settled => format!("{settled} a minute are settled"),
    };
    let trend = match (&backlog.gone_at, backlog.growth_per_minute) {
        (Some(time), _) => format!("it will be gone in {}", roughly(time.0.duration_since(now))),
        (None, growth @ 1..) => format!("it grows by {growth} a minute"),
        (None, 0) => "it does not shrink".into(),
        (None, _) => "a part of it does not shrink".into(),
    };
    format!("{settles}, and {trend}")
}

fn roughly(duration: SignedDuration) -> String {
    match (duration.as_secs() + 30) / 60 {
        ..=1 => "about a minute or less".into(),
        minutes @ ..120 => format!("about {minutes} minutes"),
        minutes @ ..2_880 => format!("about {} hours", (minutes + 30) / 60),
        minutes => format!("about {} days", (minutes + 720) / 1_440),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// What is said of a Ready and idle consumer of the types `a` and `b`, after these changes.
    fn said(changes: &[(&str, Value)]) -> Vec<String> {
        let idle = |name| json!({"type": name, "pending": 0, "dead": 0, "consumers": 1, "settings": {"suspend": null}});
        let ready = json!({"type": "Ready", "status": "True", "reason": "Reconciled", "message": "",
                           "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let mut consumer = json!({
            "apiVersion": garenne_crds::API_VERSION, "kind": "EventConsumer",
            "metadata": {"name": "billing", "generation": 1},
            "spec": {"exchangeRef": {"name": "events"}, "suspend": false,
                     "events": [{"type": "a"}, {"type": "b"}]},
            "status": {"observedGeneration": 1, "conditions": [ready], "backlog": null, "pending": 0,
                       "dead": 0, "consumers": 2, "events": [idle("a"), idle("b")]},
        });
        for (path, value) in changes {
            *consumer.pointer_mut(path).unwrap() = value.clone();
        }
        let entry = Entry::consumer(&serde_json::from_value(consumer).unwrap());
        let findings = entry
            .findings("2026-01-01T00:00:00Z".parse().unwrap())
            .into_iter();
        let line = |it: Finding| format!("{:?} {}: {}", it.severity, it.label, it.detail.unwrap());
        findings.map(line).collect()
    }

    #[test]
    fn only_a_consumer_that_is_known_to_take_all_its_types_has_no_finding() {
        assert_eq!(said(&[]), [""; 0]);
        let unread = ("/status/events/1/consumers", json!(0));
        let waiting = ("/status/events/1/pending", json!(3));
        let suspended = ("/status/events/1/settings/suspend", json!(true));
        for (changes, expected) in [
            (
                vec![("/spec/suspend", json!(true))],
                "Info Suspended: its pods take no messages",
            ),
            (
                vec![suspended, unread.clone()],
                "Info Suspended: its pods take no b",
            ),
            (vec![unread.clone()], "Warn No pod: nothing takes b"),
            (vec![unread, waiting], "Bad No pod: nothing takes b"),
            (
                vec![
                    ("/status/consumers", json!(null)),
                    ("/status/dead", json!(null)),
                ],
                "Unknown Unknown: the broker gives no count of its dead letters, pods",
            ),
        ] {
            assert_eq!(said(&changes), [expected]);
        }
    }

    #[test]
    fn a_backlog_says_where_it_is_going() {
        for (settled, growth, gone_at, expected) in [
            (
                90,
                -30,
                Some("2026-01-01T00:19:40Z"),
                "Info Catching up: 90 a minute are settled, and it will be gone in about 20 minutes",
            ),
            (
                90,
                30,
                None,
                "Warn Backlog growing: 90 a minute are settled, and it grows by 30 a minute",
            ),
            (
                0,
                0,
                None,
                "Info Backlog: none was settled lately, and it does not shrink",
            ),
        ] {
            let backlog =
                json!({"settledPerMinute": settled, "growthPerMinute": growth, "goneAt": gone_at});
            assert_eq!(said(&[("/status/backlog", backlog)]), [expected]);
        }
    }
}
