//! `garenne.yaml`: the resolved description that the operator writes into a binding Secret and the
//! runtime reads.
//!
//! It is stored data. Fields may be added, and readers ignore those that they do not know. Its one
//! guard is `version`, which rises only for content that a reader must not ignore.

mod options;
mod ordering;
mod schemas;
mod stored;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

#[doc(hidden)]
pub use self::{
    options::{ConsumerOptions, EventOptions},
    ordering::{OrderingBinding, PartitionBinding, RoutedQueue},
};
use crate::{
    ConsumedEvent, ConsumerName, DeliveryGuarantee, EventConsumerSpec, EventPublisherSpec,
    ExchangeName, Format, HandlerTimeout, OnUnroutable, Profile, QueueType, TypeName,
    schema::Schema,
    topology::{EventQueues, Hop, consumer_exchange},
};

/// The Secret's key, and so the file's name in a pod.
pub const FILE: &str = "garenne.yaml";
/// The value of the Secret's key `type`.
pub const TYPE: &str = "rabbitmq";
/// The value of the Secret's key `provider`.
pub const PROVIDER: &str = "garenne";
/// The highest version of the format that this release reads. It writes the lowest that a binding's
/// content needs.
pub const VERSION: u32 = 2;

/// Whom a binding is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// An EventConsumer.
    Consumer,
    /// An EventPublisher.
    Publisher,
}

impl Kind {
    /// The name of the binding Secret of the resource with this `metadata.name`.
    pub fn secret_name(self, resource_name: &str) -> String {
        format!("garenne-{self}-{resource_name}")
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Consumer => "consumer",
            Self::Publisher => "publisher",
        })
    }
}

/// All that a pod needs to know of one consumer or publisher, but for how to connect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Binding {
    /// The version of the format.
    pub version: u32,
    /// The name that code asks for: the consumer name, or an EventPublisher's `metadata.name`.
    pub name: String,
    /// The event exchange.
    pub exchange: ExchangeName,
    /// What happens to an event that no queue takes.
    pub on_unroutable: OnUnroutable,
    /// The types that may be published: a publisher's events, or a consumer's results.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub publishes: BTreeSet<TypeName>,
    /// Present for a consumer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumer: Option<ConsumerBinding>,
    /// The format of each published type that has no envelope.
    #[doc(hidden)]
    #[serde(skip)]
    pub formats: BTreeMap<TypeName, Format>,
    /// The schemas of the published types that have any, by version. They take version 2.
    #[doc(hidden)]
    #[serde(skip)]
    pub schemas: BTreeMap<TypeName, BTreeMap<u32, Schema>>,
}

/// How a consumer takes and settles its messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConsumerBinding {
    /// The exchange through which copies go.
    pub copy_exchange: String,
    /// The kind of its queues.
    pub queue_type: QueueType,
    /// Which arguments they have, and so whether its dead queues have a delivery limit.
    #[serde(default)]
    pub topology: Profile,
    /// The most messages held per type, or with `ordering` the most that are handled at once.
    pub prefetch: u16,
    /// How long the handlers of one delivery may run.
    pub handler_timeout: HandlerTimeout,
    /// Whether to stop taking messages.
    pub suspend: bool,
    /// Its event types.
    pub events: Vec<EventBinding>,
    #[doc(hidden)]
    #[serde(flatten)]
    pub options: ConsumerOptions,
}

/// One event type of a consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventBinding {
    /// The event type, or a wildcard.
    #[serde(rename = "type", deserialize_with = "crate::names::deserialize_entry")]
    pub event_type: TypeName,
    /// How often a handler may see one event.
    pub delivery: DeliveryGuarantee,
    /// What a body holds.
    pub format: Format,
    /// The attempts before an event is given up; 1 for `AtMostOnce`.
    pub max_attempts: u32,
    /// The type as which a handler's return value is published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_type: Option<TypeName>,
    /// True when the type has left the spec: no new events come, and pods drain what is left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retiring: bool,
    /// The queue to consume.
    pub work_queue: String,
    /// The queue of its dead letters.
    pub dead_queue: String,
    /// The delivery limit that a policy sets on the dead queue, if any. Looking at a dead letter
    /// counts as a delivery, and one too many drops it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_delivery_limit: Option<u32>,
    /// The routing keys for copies.
    pub routes: Routes,
    #[doc(hidden)]
    #[serde(flatten)]
    pub options: EventOptions,
}

/// Routing keys on [`ConsumerBinding::copy_exchange`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Routes {
    /// To the work queue, for a replay.
    pub work: String,
    /// To the wait before attempt 2, 3 and so on. The last one repeats.
    pub retry: Vec<String>,
    /// To the dead queue.
    pub dead: String,
}

/// How copies reach their queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Routing {
    /// By step, through the consumer's own exchange, whose bindings an operator keeps.
    OwnExchange,
    /// By queue name, through the default exchange: without an operator nothing would remove a
    /// stale binding.
    QueueNames,
}

/// Why a `garenne.yaml` cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unreadable {
    /// It is not what an operator writes.
    #[error("{FILE} is malformed: {0}")]
    Malformed(String),
    /// A later operator wrote it, in a format that this release must not guess at.
    #[error("{FILE} has version {0}, and this program reads up to version {VERSION}: upgrade it")]
    TooNew(u32),
}

impl Binding {
    /// The binding of an EventPublisher.
    pub fn publisher(
        resource_name: &str,
        spec: &EventPublisherSpec,
        exchange: &ExchangeName,
        on_unroutable: OnUnroutable,
    ) -> Self {
        let publishes = spec.types().cloned().collect();
        let events = spec.events.iter();
        let without_envelope = events.filter(|event| event.format != Format::Envelope);
        Self {
            version: 1,
            name: resource_name.into(),
            exchange: exchange.clone(),
            on_unroutable,
            publishes,
            consumer: None,
            formats: without_envelope
                .map(|event| (event.event_type.clone(), event.format))
                .collect(),
            schemas: BTreeMap::new(),
        }
        .with_schemas(spec.written_schemas())
    }

    /// The binding of an EventConsumer. `retiring` are the types that have left `spec` and still
    /// have queues.
    pub fn consumer(
        name: &ConsumerName,
        spec: &EventConsumerSpec,
        retiring: &[ConsumedEvent],
        exchange: &ExchangeName,
        on_unroutable: OnUnroutable,
        routing: Routing,
    ) -> Self {
        let current = spec
            .events
            .iter()
            .map(|event| EventBinding::new(name, spec, event, false, routing));
        let retiring = retiring
            .iter()
            .map(|event| EventBinding::new(name, spec, event, true, routing));
        let events: Vec<_> = current.chain(retiring).collect();
        let binding = Self {
            version: 1,
            name: name.to_string(),
            exchange: exchange.clone(),
            on_unroutable,
            publishes: events
                .iter()
                .filter_map(|event| event.result_type.clone())
                .collect(),
            consumer: Some(ConsumerBinding {
                copy_exchange: if routing == Routing::OwnExchange {
                    consumer_exchange(name)
                } else {
                    String::new()
                },
                queue_type: spec.queue_type,
                topology: spec.topology,
                prefetch: spec.prefetch.try_into().unwrap_or(u16::MAX),
                handler_timeout: spec.handler_timeout,
                suspend: spec.suspend,
                events,
                options: ConsumerOptions::of(name, spec, routing),
            }),
            formats: BTreeMap::new(),
            schemas: BTreeMap::new(),
        };
        let binding = binding.with_schemas(spec.written_schemas());
        match &spec.ordering {
            Some(ordering) => binding.with_window(ordering.new_window()),
            None => binding,
        }
    }

    /// Whom it is for.
    pub fn kind(&self) -> Kind {
        if self.consumer.is_some() {
            Kind::Consumer
        } else {
            Kind::Publisher
        }
    }

    /// The format in which it publishes a type.
    pub fn format_of(&self, event_type: &str) -> Format {
        self.formats.get(event_type).copied().unwrap_or_default()
    }

    /// The `source` of its CloudEvents, unless one names its own.
    pub fn source(&self) -> String {
        format!("/{}/{}", self.exchange, self.name)
    }

    /// Reads a `garenne.yaml`.
    pub fn from_yaml(text: &str) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let malformed = |error: serde_yaml::Error| Unreadable::Malformed(error.to_string());
        let text = text.trim_start_matches('\u{feff}');
        match serde_yaml::from_str(text).map_err(malformed)? {
            Versioned {
                version: ..=VERSION,
            } => stored::read(text).map_err(malformed),
            Versioned { version } => Err(Unreadable::TooNew(version)),
        }
    }

    /// The text of `garenne.yaml`.
    pub fn to_yaml(&self) -> String {
        stored::write(self).expect("a binding holds only strings, numbers, lists and structs")
    }
}

impl EventBinding {
    fn new(
        name: &ConsumerName,
        spec: &EventConsumerSpec,
        event: &ConsumedEvent,
        retiring: bool,
        routing: Routing,
    ) -> Self {
        let queues = EventQueues::of_entry(name, event, spec);
        let mut routes = Routes::default();
        for route in queues.routes() {
            let key = if routing == Routing::OwnExchange {
                route.key
            } else {
                route.queue
            };
            match route.hop {
                Hop::Work => routes.work = key,
                Hop::Retry(_) => routes.retry.push(key),
                Hop::Dead => routes.dead = key,
            }
        }
        let entry = Self {
            event_type: event.event_type.clone(),
            delivery: event.delivery,
            format: event.format,
            max_attempts: if event.delivery == DeliveryGuarantee::AtMostOnce {
                1
            } else {
                spec.retry_of(event).max_attempts
            },
            // The spec's default was not written for a type that has left it, and access was not
            // checked for it.
            result_type: if retiring {
                event.result_type.clone()
            } else {
                spec.result_type_of(event).cloned()
            },
            retiring,
            work_queue: queues.work.name,
            dead_queue: queues.dead.name,
            dead_delivery_limit: None,
            routes,
            options: EventOptions::of(spec, event),
        };
        match spec.ordering {
            Some(_) => entry.ordered(name, routing),
            None => entry,
        }
    }
}
