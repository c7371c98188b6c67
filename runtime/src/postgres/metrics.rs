//! The metrics of outbox, inbox and claims.

use std::sync::Arc;

use metrics::{Unit, counter, describe_counter, describe_gauge, gauge};

use super::Stats;

const EVENTS: &str = "garenne_outbox_events";
const OLDEST: &str = "garenne_outbox_oldest_age_seconds";
const SCHEDULED: &str = "garenne_outbox_scheduled_events";
const UNATTENDED: &str = "garenne_outbox_unattended_events";
const DUPLICATES: &str = "garenne_duplicates_total";

pub(super) fn describe() {
    describe_gauge!(
        EVENTS,
        "Events in an outbox, by state: pending, failed (a part of pending) or dead."
    );
    describe_gauge!(
        OLDEST,
        Unit::Seconds,
        "How long the oldest pending event of an outbox has waited."
    );
    describe_gauge!(
        SCHEDULED,
        "Scheduled events of an outbox whose time has not come."
    );
    describe_gauge!(
        UNATTENDED,
        "Events of other publishers in an outbox's schema that no relay has taken for a minute."
    );
    describe_counter!(
        DUPLICATES,
        "Runs of a handler that were skipped, as a mark or a claim shows its work as done."
    );
}

pub(super) fn outbox(publisher: &str, stats: &Stats) {
    for (state, count) in [
        ("pending", stats.pending),
        ("failed", stats.failed),
        ("dead", stats.dead),
    ] {
        gauge!(EVENTS, "publisher" => publisher.to_owned(), "state" => state).set(count as f64);
    }
    gauge!(OLDEST, "publisher" => publisher.to_owned()).set(stats.oldest.unwrap_or_default());
}

pub(super) fn scheduled(publisher: &str, count: u64) {
    gauge!(SCHEDULED, "publisher" => publisher.to_owned()).set(count as f64);
}

pub(super) fn unattended(publisher: &str, count: u64) {
    gauge!(UNATTENDED, "publisher" => publisher.to_owned()).set(count as f64);
}

pub(super) fn duplicate(consumer: &Arc<str>, event_type: &Arc<str>) {
    counter!(DUPLICATES, "consumer" => consumer.clone(), "type" => event_type.clone()).increment(1);
}
