//! The EventReplay resource, and which stored events it sends.

use serde::{Deserialize, Serialize};

use crate::{
    ConsumedEvent, DeliveryGuarantee, EventConsumerSpec, Moment, ObjectName, RateLimit, TypePattern,
};

/// A range of an exchange's history, and the one consumer that gets it again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(kube::CustomResource, schemars::JsonSchema))]
#[cfg_attr(
    feature = "kube",
    kube(
        group = "garenne.dev",
        version = "v1alpha1",
        kind = "EventReplay",
        namespaced,
        shortname = "evr",
        category = "garenne",
        status = "crate::status::EventReplayStatus",
        doc = "Sends a time range of an exchange's history to one consumer. It runs once, its \
               spec is immutable, and deleting it stops it.",
        printcolumn(
            name = "Consumer",
            type_ = "string",
            json_path = ".spec.consumerRef.name"
        ),
        printcolumn(name = "Since", type_ = "string", json_path = ".spec.since"),
        printcolumn(name = "Until", type_ = "string", json_path = ".spec.until"),
        printcolumn(name = "Events", type_ = "integer", json_path = ".status.events"),
        printcolumn(
            name = "Complete",
            type_ = "string",
            json_path = ".status.conditions[?(@.type==\"Complete\")].status"
        ),
        printcolumn(
            name = "Reason",
            type_ = "string",
            json_path = ".status.conditions[?(@.type==\"Complete\")].reason"
        ),
        printcolumn(
            name = "Age",
            type_ = "date",
            json_path = ".metadata.creationTimestamp"
        ),
    )
)]
#[serde(rename_all = "camelCase")]
pub struct EventReplaySpec {
    /// The EventConsumer that gets the events.
    pub consumer_ref: ConsumerRef,
    /// The first second of the range, by the time of arrival at the broker.
    pub since: Moment,
    /// The first second after the range. It may not lie in the future.
    pub until: Moment,
    /// The types to send: exact types, or a prefix followed by *. By default all of the consumer's.
    /// An AtMostOnce type is sent only if it, or its entry, is named exactly.
    #[serde(default)]
    #[cfg_attr(feature = "kube", schemars(length(max = 100)))]
    pub types: Vec<TypePattern>,
    /// Only the events with this key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "kube", schemars(length(min = 1, max = 255)))]
    pub key: Option<String>,
    /// The most events to send, such as 200/s. With or without it, a replay waits while 10,000
    /// events wait in a queue that it fills.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<RateLimit>,
    /// Skip lets inboxes and claims drop what they have handled. RunAgain makes them run it again,
    /// once. A handler that has neither runs either way.
    #[serde(default)]
    pub handled: OnHandled,
    /// Same gives results the ids that they had, so that inboxes downstream drop them. New gives
    /// them others, and needs RunAgain.
    #[serde(default)]
    pub results: ResultIds,
    /// When true, the events are counted and not sent.
    #[serde(default)]
    pub dry_run: bool,
}

/// An EventConsumer in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
pub struct ConsumerRef {
    /// The EventConsumer's metadata.name.
    pub name: ObjectName,
}

/// What inboxes and claims do with a replayed event that they know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
pub enum OnHandled {
    /// They drop it.
    #[default]
    Skip,
    /// They run it once more.
    RunAgain,
}

/// Which ids the results of replayed events get.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
pub enum ResultIds {
    /// Those of the first run.
    #[default]
    Same,
    /// Those of this replay.
    New,
}

impl EventReplaySpec {
    /// One of all types, with the defaults.
    pub fn new(consumer: ObjectName, since: Moment, until: Moment) -> Self {
        Self {
            consumer_ref: ConsumerRef { name: consumer },
            since,
            until,
            types: Vec::new(),
            key: None,
            rate: None,
            handled: OnHandled::default(),
            results: ResultIds::default(),
            dry_run: false,
        }
    }

    /// The consumer's entries of which it asks for any type.
    pub fn entries<'a>(
        &self,
        consumer: &'a EventConsumerSpec,
    ) -> impl Iterator<Item = &'a ConsumedEvent> {
        let is_wanted = |entry: &&ConsumedEvent| {
            self.types.is_empty() || self.types.iter().any(|it| reaches(it, entry))
        };
        consumer.events.iter().filter(is_wanted)
    }

    /// Those of its types that the consumer has no entry for.
    pub fn unknown_types(&self, consumer: &EventConsumerSpec) -> Vec<&TypePattern> {
        let is_unknown =
            |it: &&TypePattern| !consumer.events.iter().any(|entry| reaches(it, entry));
        self.types.iter().filter(is_unknown).collect()
    }

    /// Whether it asks for this type.
    pub fn wants(&self, event_type: &str) -> bool {
        self.types.is_empty() || self.types.iter().any(|it| it.matches(event_type))
    }

    /// Whether it leaves out a type of this entry, as work that must not run twice.
    pub fn leaves_out(&self, entry: &ConsumedEvent, event_type: &str) -> bool {
        let is_named = |it: &TypePattern| **it == *event_type || **it == *entry.event_type;
        entry.delivery == DeliveryGuarantee::AtMostOnce && !self.types.iter().any(is_named)
    }
}

fn reaches(pattern: &TypePattern, entry: &ConsumedEvent) -> bool {
    pattern.matches(&entry.event_type) || entry.event_type.covers(pattern)
}
