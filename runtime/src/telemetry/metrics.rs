//! The metrics. Every label comes from the YAML or from a fixed set, never from a message.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use metrics::{
    Gauge, Key, Label, Metadata, Unit, counter, describe_counter, describe_gauge,
    describe_histogram, gauge, histogram, with_recorder,
};

use crate::{
    error::{Error, ErrorKind},
    fate::Fate,
};

const DELIVERIES: &str = "garenne_deliveries_total";
const HANDLER_DURATION: &str = "garenne_handler_duration_seconds";
const EVENT_AGE: &str = "garenne_event_age_seconds";
const IN_FLIGHT: &str = "garenne_deliveries_in_flight";
const PAUSED: &str = "garenne_paused";
const BLOCKED_EVENTS: &str = "garenne_blocked_events";
const PARTITION_FULL: &str = "garenne_partition_full";
const PARTITION_ACTIVE: &str = "garenne_partition_active";
const PUBLISHES: &str = "garenne_publishes_total";
const CONFIRM_DURATION: &str = "garenne_confirm_duration_seconds";
const RECONNECTS: &str = "garenne_reconnects_total";
const BLOCKED: &str = "garenne_connection_blocked";

pub(crate) fn describe() {
    describe_counter!(
        DELIVERIES,
        "Deliveries that ended, by outcome: handled, retried, postponed, blocked or dead."
    );
    describe_histogram!(
        HANDLER_DURATION,
        Unit::Seconds,
        "How long the handlers of one delivery ran."
    );
    describe_histogram!(
        EVENT_AGE,
        Unit::Seconds,
        "How old an event was when an attempt began."
    );
    describe_gauge!(IN_FLIGHT, "Deliveries that are being handled or moved.");
    describe_gauge!(
        PAUSED,
        "1 while a type is paused, as what its handler depends on is unavailable."
    );
    describe_gauge!(BLOCKED_EVENTS, "Ordered events that block their keys.");
    describe_gauge!(
        PARTITION_FULL,
        "1 while events that wait fill a partition's window, so that no key goes on."
    );
    describe_gauge!(
        PARTITION_ACTIVE,
        "1 while a partition delivers to this process."
    );
    describe_counter!(
        PUBLISHES,
        "Events published, by outcome: confirmed, kept, unconfirmed, unroutable, refused or unsent."
    );
    describe_histogram!(
        CONFIRM_DURATION,
        Unit::Seconds,
        "How long a publish took until its confirm."
    );
    describe_counter!(RECONNECTS, "Connections that were made again.");
    describe_gauge!(
        BLOCKED,
        "Connections that the broker blocks because of an alarm."
    );
}

/// The metrics of one entry's deliveries. It keeps their keys, which are dear to make, and not their
/// handles, since a recorder may be installed later.
#[derive(PartialEq)]
pub(crate) struct DeliveryMetrics {
    in_flight: Key,
    duration: Key,
    age: Key,
    /// Without the label `outcome`.
    deliveries: Key,
    handled: Key,
}

impl DeliveryMetrics {
    const SOURCE: Metadata<'static> =
        Metadata::new(module_path!(), metrics::Level::INFO, Some(module_path!()));

    pub fn new(consumer: &str, entry: &str) -> Self {
        let labels = [("consumer", consumer), ("type", entry)];
        let labels = labels.map(|(name, value)| Label::new(name, Arc::<str>::from(value)));
        let key = |name| Key::from_parts(name, labels.to_vec());
        Self {
            in_flight: key(IN_FLIGHT),
            duration: key(HANDLER_DURATION),
            age: key(EVENT_AGE),
            deliveries: key(DELIVERIES),
            handled: with_outcome(&key(DELIVERIES), Fate::Handled),
        }
    }

    pub fn in_flight(&self) -> Gauge {
        with_recorder(|recorder| recorder.register_gauge(&self.in_flight, &Self::SOURCE))
    }

    /// `taken_at` is from before the event was read. One that has no time of its own is given that of
    /// its reading, and so is left out.
    pub fn aged(&self, occurred_at: SystemTime, taken_at: SystemTime) {
        if let Ok(age) = taken_at.duration_since(occurred_at) {
            with_recorder(|recorder| recorder.register_histogram(&self.age, &Self::SOURCE))
                .record(age);
        }
    }

    pub fn handlers_ran(&self, duration: Duration) {
        with_recorder(|recorder| recorder.register_histogram(&self.duration, &Self::SOURCE))
            .record(duration);
    }

    pub fn delivered(&self, fate: Fate) {
        let key = match fate {
            Fate::Handled => &self.handled,
            _ => &with_outcome(&self.deliveries, fate),
        };
        with_recorder(|recorder| recorder.register_counter(key, &Self::SOURCE)).increment(1);
    }
}

fn with_outcome(key: &Key, fate: Fate) -> Key {
    key.with_extra_labels(vec![Label::new("outcome", fate.as_str())])
}

pub(crate) fn paused(consumer: &Arc<str>, event_type: &Arc<str>) -> Gauge {
    gauge!(PAUSED, "consumer" => consumer.clone(), "type" => event_type.clone())
}

/// One owner's part of a gauge. It is taken off when the owner is dropped.
pub(crate) struct Level {
    gauge: Gauge,
    value: usize,
}

impl Level {
    fn of_partition(name: &'static str, consumer: &Arc<str>, partition: usize) -> Self {
        let gauge =
            gauge!(name, "consumer" => consumer.clone(), "partition" => partition.to_string());
        gauge.increment(0);
        Self { gauge, value: 0 }
    }

    pub fn set(&mut self, value: usize) {
        let before = std::mem::replace(&mut self.value, value);
        self.gauge.increment(value as f64 - before as f64);
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        self.set(0);
    }
}

pub(crate) fn blocked_events(consumer: &Arc<str>, partition: usize) -> Level {
    Level::of_partition(BLOCKED_EVENTS, consumer, partition)
}

pub(crate) fn partition_full(consumer: &Arc<str>, partition: usize) -> Level {
    Level::of_partition(PARTITION_FULL, consumer, partition)
}

pub(crate) fn partition_active(consumer: &Arc<str>, partition: usize) -> Level {
    Level::of_partition(PARTITION_ACTIVE, consumer, partition)
}

/// Where the broker has an event.
pub(crate) enum Confirmed {
    AsSent,
    /// Among those that no queue took.
    Kept,
}

pub(crate) fn published(event_type: &str, sent: &Result<Confirmed, Error>, duration: Duration) {
    if sent.is_ok() {
        histogram!(CONFIRM_DURATION).record(duration);
    }
    let outcome = match sent.as_ref().map_err(Error::kind) {
        Ok(Confirmed::AsSent) => "confirmed",
        Ok(Confirmed::Kept) => "kept",
        Err(ErrorKind::Amqp(_)) => "refused",
        Err(ErrorKind::PublishNotConfirmed) => "unconfirmed",
        Err(ErrorKind::UnroutableEvent) => "unroutable",
        Err(_) => "unsent",
    };
    counter!(PUBLISHES, "type" => event_type.to_owned(), "outcome" => outcome).increment(1);
}

pub(crate) fn reconnected(role: &'static str) {
    counter!(RECONNECTS, "role" => role).increment(1);
}

pub(crate) fn blocked(role: &'static str, change: i8) {
    gauge!(BLOCKED, "role" => role).increment(change);
}
