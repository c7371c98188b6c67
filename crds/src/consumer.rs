//! The EventConsumer resource.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    ConsumerName, Credentials, Delay, ExchangeRef, GracePeriod, HandlerTimeout, Invalid, Ordering,
    RateLimit, StartFrom, TypeName,
    schema::{ResultSchema, VersionedSchema},
};

/// The event types to consume, and what happens when handling one fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(kube::CustomResource, schemars::JsonSchema))]
#[cfg_attr(
    feature = "kube",
    kube(
        group = "garenne.dev",
        version = "v1alpha1",
        kind = "EventConsumer",
        namespaced,
        shortname = "evc",
        category = "garenne",
        status = "crate::status::EventConsumerStatus",
        doc = "A named consumer of events, with work, retry and dead queues for each type. Pods \
               consume by mounting the Secret garenne-consumer-<name>.",
        printcolumn(
            name = "Exchange",
            type_ = "string",
            json_path = ".spec.exchangeRef.name"
        ),
        printcolumn(
            name = "Ready",
            type_ = "string",
            json_path = ".status.conditions[?(@.type==\"Ready\")].status"
        ),
        printcolumn(name = "Consumers", type_ = "integer", json_path = ".status.consumers"),
        printcolumn(name = "Pending", type_ = "integer", json_path = ".status.pending"),
        printcolumn(name = "Retrying", type_ = "integer", json_path = ".status.retrying"),
        printcolumn(name = "Dead", type_ = "integer", json_path = ".status.dead"),
        printcolumn(name = "Blocked", type_ = "boolean", json_path = ".status.blocked"),
        printcolumn(
            name = "Age",
            type_ = "date",
            json_path = ".metadata.creationTimestamp"
        ),
        printcolumn(
            name = "Suspended",
            type_ = "boolean",
            json_path = ".spec.suspend",
            priority = 1
        ),
        printcolumn(
            name = "Reason",
            type_ = "string",
            json_path = ".status.conditions[?(@.type==\"Ready\")].reason",
            priority = 1
        ),
    )
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventConsumerSpec {
    /// The EventExchange to consume from. Immutable.
    pub exchange_ref: ExchangeRef,
    /// The consumer name, which code asks for and which starts every queue name. No dots. Defaults
    /// to metadata.name. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<ConsumerName>,
    /// The event types to consume. Each entry gets its own queues, and no two may overlap. A removed
    /// one keeps its queues until they are empty.
    #[cfg_attr(
        feature = "kube",
        schemars(
            length(min = 1, max = 100),
            extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"])
        )
    )]
    pub events: Vec<ConsumedEvent>,
    /// How often and how soon a failed event is tried again.
    #[serde(default)]
    pub retry: Retry,
    /// The most messages that one process holds per entry of events. With ordering it bounds only the
    /// handlers, and ordering.window what a process holds.
    #[serde(default = "default_prefetch")]
    #[cfg_attr(feature = "kube", schemars(range(min = 1, max = 2000)))]
    pub prefetch: u32,
    /// The most handlers that one process runs at once per entry. At most prefetch, which is the
    /// default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "kube", schemars(range(min = 1, max = 2000)))]
    pub concurrency: Option<u32>,
    /// The most events that one process starts per entry, such as 50/s or 600/m. Default none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
    /// After how many redeliveries by crashes a message that ran alone goes to the dead queue.
    #[serde(default = "default_max_redeliveries")]
    #[cfg_attr(feature = "kube", schemars(range(min = 1, max = 20)))]
    pub max_redeliveries: u32,
    /// Pauses a type whose events all fail, instead of spending their attempts. Default off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub circuit_breaker: Option<CircuitBreaker>,
    /// Code keeps an error's text, which may quote a payload, out of logs and dead letters. Message
    /// puts it there.
    #[serde(default)]
    pub error_detail: ErrorDetail,
    /// Keeps the events of each key in order, across types, retries and pods. It cannot be added or
    /// removed later. Default none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordering: Option<Ordering>,
    /// How long the handlers of one delivery may run before the attempt counts as failed. At most
    /// 25m.
    #[serde(default)]
    pub handler_timeout: HandlerTimeout,
    /// The event type as which a handler's return value is published. An entry of events may set
    /// its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_type: Option<TypeName>,
    /// The JSON Schema of each result type. A result that does not fit is not published, and its
    /// event is dead. Default none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(
        feature = "kube",
        schemars(
            length(max = 100),
            extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"])
        )
    )]
    pub result_schemas: Vec<ResultSchema>,
    /// When true, pods stop taking messages while the queues keep filling.
    #[serde(default)]
    pub suspend: bool,
    /// Quorum, or Classic, which can lose retries in a broker crash and cannot do AtMostOnce.
    /// Immutable.
    #[serde(default)]
    pub queue_type: QueueType,
    /// Hardened, or Compatible to share queues with services that declare them through
    /// @ddd-ts-kit/rabbitmq. It sets the arguments of the queues, which the broker cannot change
    /// later.
    #[serde(default)]
    pub topology: Profile,
    /// What deleting this resource does to its queues: DeleteIfEmpty unbinds them after
    /// deletionGracePeriod and removes the empty ones, Retain leaves queues and bindings, Delete
    /// destroys them with their messages.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Under DeleteIfEmpty, how long the queues stay bound after this resource is deleted. Applied
    /// again within that time, it misses nothing. 0s unbinds at once. At most 168h.
    #[serde(default)]
    pub deletion_grace_period: GracePeriod,
    /// Starts it with the exchange's history from an age, such as 7d, or from a time. It counts only
    /// when its queues are first made. Default none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_from: Option<StartFrom>,
    /// The application's own broker user, for brokers on which the operator may not make users.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
}

fn default_prefetch() -> u32 {
    10
}

pub(crate) fn default_max_redeliveries() -> u32 {
    6
}

impl EventConsumerSpec {
    /// The consumer name, given the resource's `metadata.name`.
    pub fn consumer_name(&self, resource_name: &str) -> Result<ConsumerName, Invalid> {
        self.name.clone().map_or_else(|| resource_name.parse(), Ok)
    }

    /// The types that it consumes, in the order of the spec.
    pub fn types(&self) -> impl Iterator<Item = &TypeName> {
        self.events.iter().map(|event| &event.event_type)
    }

    /// The type as which the results of handling `event` are published.
    pub fn result_type_of<'a>(&'a self, event: &'a ConsumedEvent) -> Option<&'a TypeName> {
        event.result_type.as_ref().or(self.result_type.as_ref())
    }

    /// The retry budget of `event`: what it sets itself, and the spec's for the rest.
    pub fn retry_of(&self, event: &ConsumedEvent) -> Retry {
        let own = event.retry.clone().unwrap_or_default();
        Retry {
            max_attempts: own.max_attempts.unwrap_or(self.retry.max_attempts),
            delays: own.delays.unwrap_or_else(|| self.retry.delays.clone()),
        }
    }

    /// Every type that it publishes as a result.
    pub fn result_types(&self) -> BTreeSet<&TypeName> {
        self.events
            .iter()
            .filter_map(|event| self.result_type_of(event))
            .collect()
    }
}

/// One event type that a consumer takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConsumedEvent {
    /// The event type, such as ordering.order.placed; a wildcard, such as ordering.*; or * for all.
    #[serde(rename = "type", deserialize_with = "crate::names::deserialize_entry")]
    #[cfg_attr(feature = "kube", schemars(schema_with = "crate::names::entry_schema"))]
    pub event_type: TypeName,
    /// AtLeastOnce retries failures. AtMostOnce makes one attempt, and sends whatever is in doubt
    /// to the dead queue.
    #[serde(default)]
    pub delivery: DeliveryGuarantee,
    /// Envelope for Garenne's JSON envelope, CloudEvents, or Raw when the body is the payload itself.
    #[serde(default)]
    pub format: Format,
    /// The event type as which a handler's return value is published. Defaults to spec.resultType.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_type: Option<TypeName>,
    /// This entry's retries. What it leaves out is as in spec.retry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<EventRetry>,
    /// In place of spec.prefetch.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "kube", schemars(range(min = 1, max = 2000)))]
    pub prefetch: Option<u32>,
    /// In place of spec.concurrency.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "kube", schemars(range(min = 1, max = 2000)))]
    pub concurrency: Option<u32>,
    /// In place of spec.rateLimit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
    /// In place of spec.suspend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,
    /// The JSON Schema of each version that it reads, which every publisher's must fit. A single one
    /// stands for all versions. Default none, which checks nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(
        feature = "kube",
        schemars(
            length(max = 16),
            extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["version"])
        )
    )]
    pub schemas: Vec<VersionedSchema>,
}

impl ConsumedEvent {
    /// An entry with no result type and no settings of its own.
    pub fn new(event_type: TypeName, delivery: DeliveryGuarantee, format: Format) -> Self {
        Self {
            event_type,
            delivery,
            format,
            result_type: None,
            retry: None,
            prefetch: None,
            concurrency: None,
            rate_limit: None,
            suspend: None,
            schemas: Vec::new(),
        }
    }
}

/// What one entry changes of the retry budget.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventRetry {
    /// In place of spec.retry.maxAttempts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "kube", schemars(range(min = 1, max = 10000)))]
    pub max_attempts: Option<u32>,
    /// In place of spec.retry.delays.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "kube", schemars(length(min = 1, max = 8)))]
    pub delays: Option<Vec<Delay>>,
}

/// When failures count as an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CircuitBreaker {
    /// How many different events must fail in a row, in one process.
    #[cfg_attr(feature = "kube", schemars(range(min = 2, max = 1000)))]
    pub after: u32,
}

/// The retry budget of each event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Retry {
    /// How many times an event is handled, the first time included, before it goes to the dead
    /// queue.
    #[cfg_attr(feature = "kube", schemars(range(min = 1, max = 10000)))]
    pub max_attempts: u32,
    /// The waits before attempt 2, 3 and so on, such as 500ms, 5s or 1m30s. The last one repeats.
    #[cfg_attr(feature = "kube", schemars(length(min = 1, max = 8)))]
    pub delays: Vec<Delay>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: 5,
            delays: vec![Delay::default()],
        }
    }
}

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($variants:tt)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
        #[non_exhaustive]
        pub enum $name { $($variants)* }
    )*};
}

choices! {
    /// How often a handler may see one event.
    DeliveryGuarantee {
        /// Until it succeeds or its attempts are spent.
        #[default]
        AtLeastOnce,
        /// Once. Whatever is in doubt goes to the dead queue.
        AtMostOnce,
    }

    /// What a message's body holds.
    Format {
        /// Garenne's JSON envelope.
        #[default]
        Envelope,
        /// The payload itself.
        Raw,
        /// A CloudEvent 1.0.
        CloudEvents,
    }

    /// How much logs and dead letters say of a handler's error.
    ErrorDetail {
        /// Only what cannot quote a payload.
        #[default]
        Code,
        /// Its text and its causes too.
        Message,
    }

    /// The kind of RabbitMQ queue.
    QueueType {
        /// Replicated, and safe in a broker crash.
        #[default]
        Quorum,
        /// On one node. Retries can be lost in a broker crash.
        Classic,
    }

    /// Which arguments the queues have.
    Profile {
        /// The broker's own dead-lettering is safe too, and looking at dead letters never drops
        /// them.
        #[default]
        Hardened,
        /// Exactly those of the TypeScript library `@ddd-ts-kit/rabbitmq`.
        Compatible,
    }

    /// What becomes of the queues when their consumer is deleted.
    DeletionPolicy {
        /// After a grace period, empty ones go and the rest stay unbound.
        #[default]
        DeleteIfEmpty,
        /// Queues and bindings stay.
        Retain,
        /// They go, with their messages.
        Delete,
    }
}
