//! Conditions, and when a status is worth a write.

use std::time::Duration;

use garenne_crds::status::Progress;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::Serialize;
use serde_json::{Value, json};

use crate::problem::{Problem, Reason};

/// The least time between two writes that only bring counts up to date.
pub const COUNTS_INTERVAL: Duration = Duration::from_secs(30);

pub trait Status: Clone + Default + PartialEq + Serialize + Send + Sync {
    fn progress(&mut self) -> &mut Progress;

    /// Applies [`blur`] to the counts that may wait for [`COUNTS_INTERVAL`].
    fn blur_throttled(&mut self) {}

    /// Adds those of its kind to the conditions that [`set_conditions`] has just set.
    fn add_conditions(&mut self) {}
}

/// Keeps only whether a count is unknown, zero or more. A change of that is written at once.
pub fn blur(count: &mut Option<u64>) {
    *count = count.map(|count| count.min(1));
}

/// Sets the three conditions of kstatus.
pub fn set_conditions(
    progress: &mut Progress,
    generation: Option<i64>,
    problem: Option<&Problem>,
    now: Timestamp,
) {
    let reason = problem.map_or("Reconciled".into(), |problem| problem.reason.to_string());
    let message = problem.map_or("", |problem| {
        &problem.message[..problem.message.floor_char_boundary(2000)]
    });
    let stalled = problem.map(|problem| problem.reason.stalls());
    let now = Time(whole_seconds(now));
    let states = [
        ("Ready", stalled.is_none()),
        ("Reconciling", stalled == Some(false)),
        ("Stalled", stalled == Some(true)),
    ];
    let conditions = states.map(|(kind, holds)| {
        let status = if holds { "True" } else { "False" };
        let earlier = progress
            .conditions
            .iter()
            .find(|earlier| earlier.type_ == kind && earlier.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.clone(),
            message: if holds || kind == "Ready" {
                message.into()
            } else {
                String::new()
            },
            observed_generation: generation,
            last_transition_time: earlier
                .map_or(&now, |earlier| &earlier.last_transition_time)
                .clone(),
        }
    });
    progress.observed_generation = generation;
    progress.conditions = conditions.into();
}

/// The API server keeps whole seconds, and a finer time would never compare equal to what it stores.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Since when it has been Ready, if it is.
pub fn ready_since(progress: &Progress) -> Option<Timestamp> {
    let mut conditions = progress.conditions.iter();
    let ready = conditions.find(|it| it.type_ == "Ready" && it.status == "True")?;
    Some(ready.last_transition_time.0)
}

pub fn is_ready(progress: &Progress) -> bool {
    holds(progress, "Ready")
}

pub fn is_stalled(progress: &Progress) -> bool {
    holds(progress, "Stalled")
}

/// Stalled as a whole. `AccessDenied` leaves the types that are allowed in service.
pub fn is_unserved(progress: &Progress) -> bool {
    let denied = Reason::AccessDenied.to_string();
    is_stalled(progress) && progress.conditions.iter().all(|it| it.reason != denied)
}

pub fn holds(progress: &Progress, kind: &str) -> bool {
    let mut conditions = progress.conditions.iter();
    conditions.any(|condition| condition.type_ == kind && condition.status == "True")
}

/// Whether the change from `written` must be written at once.
pub fn is_urgent<S: Status>(written: &S, next: &S) -> bool {
    let urgent_part = |status: &S| {
        let mut status = status.clone();
        status.blur_throttled();
        status
    };
    urgent_part(written) != urgent_part(next)
}

/// The merge patch that turns any of the `earlier` into `next`.
pub fn patch<S: Status>(earlier: [&S; 2], next: &S) -> Value {
    let fields = |status: &S| {
        if let Value::Object(fields) = json!(status) {
            fields
        } else {
            Default::default()
        }
    };
    let cleared = earlier
        .into_iter()
        .flat_map(fields)
        .map(|(name, _)| (name, Value::Null));
    Value::Object(cleared.chain(fields(next)).collect())
}

#[cfg(test)]
mod tests {
    use garenne_crds::status::EventConsumerStatus;

    use super::*;

    #[test]
    fn a_condition_keeps_its_time_until_it_flips() {
        let mut progress = Progress::default();
        let mut times = |second, problem: Problem| {
            set_conditions(
                &mut progress,
                Some(1),
                Some(&problem),
                Timestamp::from_second(second).unwrap(),
            );
            let seen = progress
                .conditions
                .iter()
                .map(|c| (c.status == "True", c.last_transition_time.0.as_second()));
            seen.collect::<Vec<_>>()
        };
        assert_eq!(
            times(1, Reason::SecretMissing.because("")),
            [(false, 1), (true, 1), (false, 1)]
        );
        assert_eq!(
            times(2, Reason::LoginRefused.because("")),
            [(false, 1), (false, 2), (true, 2)]
        );
    }

    #[test]
    fn dead_letters_are_urgent_and_other_counts_only_when_they_leave_or_reach_zero() {
        for count in ["pending", "retrying", "consumers", "dead"] {
            for (from, to, urgent) in [(0, 1, true), (5, 0, true), (1, 5, count == "dead")] {
                let [written, next] = [from, to].map(|value| {
                    let status = json!({"events": [{"type": "a", count: value}]});
                    serde_json::from_value::<EventConsumerStatus>(status).unwrap()
                });
                assert_eq!(is_urgent(&written, &next), urgent, "{count} {from} {to}");
            }
        }
    }

    #[test]
    fn a_patch_clears_what_is_no_longer_known() {
        let written = EventConsumerStatus::default();
        let mut next = written.clone();
        next.counts.pending = Some(5);
        next.counts.dead = Some(1);
        assert_eq!(
            patch([&next, &written], &written),
            json!({"pending": null, "dead": null})
        );
    }
}
