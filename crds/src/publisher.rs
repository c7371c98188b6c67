//! The EventPublisher resource.

use serde::{Deserialize, Serialize};

use crate::{Credentials, ExchangeRef, Format, TypeName, schema::VersionedSchema};

/// The exchange, and the event types that may be published to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(kube::CustomResource, schemars::JsonSchema))]
#[cfg_attr(
    feature = "kube",
    kube(
        group = "garenne.dev",
        version = "v1alpha1",
        kind = "EventPublisher",
        namespaced,
        shortname = "evp",
        category = "garenne",
        status = "crate::status::EventPublisherStatus",
        doc = "The permission to publish some event types. Pods get it by mounting the Secret \
               garenne-publisher-<name>.",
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
        printcolumn(
            name = "Reason",
            type_ = "string",
            json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
        ),
        printcolumn(
            name = "Age",
            type_ = "date",
            json_path = ".metadata.creationTimestamp"
        ),
    )
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventPublisherSpec {
    /// The EventExchange to publish to. Immutable.
    pub exchange_ref: ExchangeRef,
    /// The event types that may be published.
    #[cfg_attr(
        feature = "kube",
        schemars(
            length(min = 1, max = 100),
            extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"])
        )
    )]
    pub events: Vec<PublishedEvent>,
    /// The application's own broker user, for brokers on which the operator may not make users.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
}

impl EventPublisherSpec {
    /// The types that it publishes, in the order of the spec.
    pub fn types(&self) -> impl Iterator<Item = &TypeName> {
        self.events.iter().map(|event| &event.event_type)
    }
}

/// One event type that may be published.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PublishedEvent {
    /// The exact event type, such as ordering.order.placed.
    #[serde(rename = "type")]
    pub event_type: TypeName,
    /// Envelope for Garenne's JSON envelope, CloudEvents, or Raw for the payload alone.
    #[serde(default)]
    pub format: Format,
    /// The JSON Schema of each version that it writes. A publish that does not fit is refused.
    /// Default none, which checks nothing.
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
