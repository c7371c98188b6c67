//! An event before it is published.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use garenne_amqp::{
    format::{EncodedEvent, Metadata, Payload, Trace, Unencoded, cloud_events},
    message::headers,
};
use garenne_crds::{Format, binding::Binding};
use serde::Serialize;

use crate::{
    context::Context,
    error::{Error, ErrorKind},
    handler::EventType,
};

/// An event to publish, for when its payload alone does not say enough. What is not set comes from
/// the [`Context`].
///
/// ```
/// # #[derive(serde::Serialize)] struct OrderPlaced { order_id: String }
/// # impl garenne::EventType for OrderPlaced { const TYPE: &str = "ordering.order.placed"; }
/// let order = OrderPlaced { order_id: "o-17".into() };
/// let draft = garenne::Draft::new(&order)
///     .id("placed-o-17")
///     .correlation_id("checkout-3")
///     .tenant_id("acme");
/// ```
#[derive(Clone)]
#[must_use = "a draft does nothing until it is published"]
pub struct Draft {
    pub(crate) event_type: String,
    version: u32,
    payload: Result<Payload, Error>,
    pub(crate) id: Option<String>,
    occurred_at: Option<SystemTime>,
    correlation_id: Option<String>,
    tenant_id: Option<String>,
    key: Option<String>,
    headers: BTreeMap<String, String>,
    properties: BTreeMap<String, String>,
    attributes: BTreeMap<String, String>,
    pub(crate) context: Option<Box<Context>>,
    pub(crate) schedule: Option<Schedule>,
}

/// When an event is to be published.
#[derive(Clone, Copy)]
#[cfg_attr(not(any(feature = "postgres", feature = "testing")), expect(dead_code))]
pub(crate) enum Schedule {
    At(SystemTime),
    After(Duration),
}

impl Draft {
    /// An event of `T`'s type and version.
    pub fn new<T: EventType + Serialize>(payload: &T) -> Self {
        Self::json(T::TYPE, T::VERSION, payload)
    }

    /// An event of a type that is named at run time.
    pub fn json(event_type: &str, version: u32, payload: &(impl Serialize + ?Sized)) -> Self {
        // The serialiser's own message may quote the payload.
        let invalid = |_| {
            Error::new(
                ErrorKind::InvalidEvent,
                "the payload's `Serialize` failed, or gave no valid JSON",
            )
        };
        let json = serde_json::value::to_raw_value(payload).map_err(invalid);
        Self::with_payload(event_type, version, json.map(Payload::Json))
    }

    /// An event whose payload is not JSON. The EventPublisher must give its type the format `Raw` or
    /// `CloudEvents`.
    pub fn bytes(
        event_type: &str,
        version: u32,
        content_type: &str,
        payload: impl Into<Bytes>,
    ) -> Self {
        let payload = Payload::Bytes {
            content_type: content_type.into(),
            bytes: payload.into(),
        };
        Self::with_payload(event_type, version, Ok(payload))
    }

    pub(crate) fn with_payload(
        event_type: &str,
        version: u32,
        payload: Result<Payload, Error>,
    ) -> Self {
        Self {
            event_type: event_type.into(),
            version,
            payload,
            id: None,
            occurred_at: None,
            correlation_id: None,
            tenant_id: None,
            key: None,
            headers: BTreeMap::new(),
            properties: BTreeMap::new(),
            attributes: BTreeMap::new(),
            context: None,
            schedule: None,
        }
    }

    /// Sets the id, of 1 to 255 bytes, in place of a new UUID. Sending again with the same id lets
    /// an inbox drop the duplicate.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self {
            id: Some(id.into()),
            ..self
        }
    }

    /// Marks it as sent again, after a publish that may have arrived. Keep its [id](Self::id) too.
    ///
    /// An `AtMostOnce` handler then runs only if its claim shows that it has not run. Without a
    /// claim the event goes to the dead queue.
    pub fn resend(self) -> Self {
        self.header(headers::RESEND, "true")
    }

    /// Sets when it happened, in place of now. It is written in milliseconds.
    pub fn occurred_at(self, time: SystemTime) -> Self {
        Self {
            occurred_at: Some(time),
            ..self
        }
    }

    /// Sets the correlation id.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        Self {
            correlation_id: Some(id.into()),
            ..self
        }
    }

    /// Sets the tenant: 1 to 63 letters, digits, `_` or `-`.
    pub fn tenant_id(self, id: impl Into<String>) -> Self {
        Self {
            tenant_id: Some(id.into()),
            ..self
        }
    }

    /// Sets what the event is about, such as an account: 1 to 255 bytes.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    /// Sets a header of the message. Publishing fails for one that Garenne or the broker writes, and
    /// above 32 KiB in all.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets a property of a `Raw` message: `app_id`, `content_encoding`, `reply_to` or `type`.
    /// Publishing fails for any other, and in another format.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }

    /// Sets an attribute or an extension of a CloudEvent, such as `source` or `subject`. The other
    /// formats leave it out, but for an envelope's `time` and a raw message's `datacontenttype`.
    pub fn attribute(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    /// Sets what it inherits, in place of [`Context::current`]. The events of a batch can thus have a
    /// trace each.
    pub fn context(self, context: Context) -> Self {
        Self {
            context: Some(Box::new(context)),
            ..self
        }
    }

    /// Schedules it for this time, by the database's clock. Only an outbox takes such a draft.
    pub fn publish_at(self, time: SystemTime) -> Self {
        Self {
            schedule: Some(Schedule::At(time)),
            ..self
        }
    }

    /// Schedules it for this long after it is written. Only an outbox takes such a draft.
    pub fn publish_after(self, delay: Duration) -> Self {
        Self {
            schedule: Some(Schedule::After(delay)),
            ..self
        }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn is_json(&self) -> bool {
        !matches!(self.payload, Ok(Payload::Bytes { .. }))
    }

    /// Fails if the payload does not fit the schema that this writer has for it.
    pub(crate) fn check_schema(&self, binding: &Binding) -> Result<(), Error> {
        if binding.schemas.is_empty() {
            return Ok(());
        }
        let json = self.payload.as_ref().map_err(Error::clone)?.as_json();
        Ok(binding.check_payload(&self.event_type, self.version, json)?)
    }

    /// Fills in the rest and writes the body. `trace` is that of the span which publishes it, if any,
    /// and `source` gives a CloudEvent's default.
    pub(crate) fn encode(
        mut self,
        format: Format,
        trace: Trace,
        source: impl FnOnce() -> String,
    ) -> Result<EncodedEvent, Error> {
        let context = self.context.map_or_else(Context::current, |own| *own);
        let (parent, state) = match trace.parent {
            Some(parent) => (Some(parent), trace.state),
            None => (context.traceparent, context.tracestate),
        };
        let trace = Trace {
            parent,
            state,
            baggage: trace.baggage.or(context.baggage),
        };
        if format == Format::CloudEvents {
            self.attributes
                .entry(cloud_events::SOURCE.into())
                .or_insert_with(source);
        }
        let metadata = Metadata {
            id: self.id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string()),
            event_type: self.event_type,
            version: self.version,
            trace: trace.bounded(),
            correlation_id: self.correlation_id.or(context.correlation_id),
            tenant_id: self.tenant_id.or(context.tenant_id),
            key: self.key,
        };
        let event = Unencoded {
            metadata,
            occurred_at: self.occurred_at.unwrap_or_else(SystemTime::now),
            payload: self.payload?,
            headers: self.headers,
            attributes: self.attributes,
        };
        let event = garenne_amqp::format::encode(format, event)?;
        Ok(event.with_properties(format, self.properties)?)
    }
}

impl<T: EventType + Serialize> From<&T> for Draft {
    fn from(payload: &T) -> Self {
        Self::new(payload)
    }
}

impl fmt::Debug for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Draft")
            .field("event_type", &self.event_type)
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
