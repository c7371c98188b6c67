//! From a message to an event, by the codec of its queue's format.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use garenne_amqp::{
    format::{self, DecodedEvent, Poison},
    message::{Incoming, Message},
};
use garenne_crds::Format;

use super::queue_config::QueueConfig;
use crate::handler::{AssignedId, Delivery, Event, Internal};

/// An event as its queue delivered it.
pub(crate) struct Received {
    pub event: DecodedEvent,
    /// What picks its handlers.
    pub routing_key: Arc<str>,
    /// Its message, with the labels of the decoded body.
    plain: Arc<Message>,
    assigned_id: Option<AssignedId>,
}

/// `limit` is the most bytes that a body may unpack to.
pub(crate) fn decode(
    config: &QueueConfig,
    incoming: &Incoming,
    limit: usize,
) -> Result<Received, Poison> {
    let message = &incoming.message;
    // The broker checks a publisher's permission on the routing key alone, so only that names the
    // type. A message that was put straight into the queue has none.
    let routing_key = match config.is_wildcard() {
        true => incoming
            .routing_key()
            .or(message.properties.message_type.as_deref()),
        false => Some(&*config.entry),
    };
    let format = config.event.format;
    let (event, plain) = format::decode(format, routing_key.unwrap_or_default(), message, limit)?;
    let own_type = event.metadata.event_type.as_str();
    let routing_key = match routing_key {
        Some(key) if format == Format::Envelope && key != own_type => {
            return Err("the envelope has another type than its queue or its routing key".into());
        }
        None if format == Format::Raw => return Err("it has no routing key and no type".into()),
        key => key.unwrap_or(own_type),
    };
    let routing_key = match config.is_wildcard() {
        true if config.event.event_type.covers(routing_key) => routing_key.into(),
        true => return Err("its routing key does not match the queue's wildcard".into()),
        false => config.entry.clone(),
    };
    Ok(Received {
        assigned_id: (event.metadata.id.is_empty()).then(|| AssignedId::of(incoming)),
        event,
        routing_key,
        plain: match plain {
            Cow::Borrowed(_) => message.clone(),
            Cow::Owned(plain) => Arc::new(plain),
        },
    })
}

impl Received {
    /// The event as handlers get it, but for its payload.
    pub fn into_event(self, config: &QueueConfig, delivery: Delivery) -> Event<Bytes> {
        let decoded = self.event;
        let metadata = decoded.metadata;
        Event {
            id: metadata.id,
            event_type: match metadata.event_type == *self.routing_key {
                true => self.routing_key,
                false => metadata.event_type.into(),
            },
            version: metadata.version,
            occurred_at: decoded.occurred_at,
            correlation_id: metadata.correlation_id,
            tenant_id: metadata.tenant_id,
            traceparent: metadata.trace.parent,
            key: metadata.key,
            attributes: decoded.attributes,
            delivery,
            payload: decoded.payload.clone(),
            internal: Internal {
                message: self.plain,
                entry: config.entry.clone(),
                payload: decoded.payload,
                fingerprint: decoded.fingerprint,
                assigned_id: self.assigned_id,
                recorded_as: None,
                at_most_once: config.at_most_once(),
                has_result_type: config.event.result_type.is_some(),
                is_envelope: config.event.format == Format::Envelope,
                deadline: None,
                time: decoded.time,
            },
        }
    }
}
