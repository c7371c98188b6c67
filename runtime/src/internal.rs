//! What Garenne's own binaries share with the runtime. It is no part of the API, and changes in any
//! release.

use std::time::Duration;

use bytes::Bytes;
use garenne_crds::{Format, OnUnroutable, binding::Binding, topology::keep_exchange};

use crate::{
    Draft, Error, ErrorKind,
    consume::decode_as,
    transport::{Outgoing, amqp::single},
};
pub use crate::{
    message::{
        HeaderValue, Headers, Message,
        dead_letter::{DeadLetter, Labels, ReplayRisk},
    },
    transport::amqp::{
        convert::read_properties,
        dead_letters::{DeadQueue, Disposition, OtherReaders, Scan, peek, read_notices},
        declare::{field_table, queue_arguments},
        endpoint::Endpoint,
        sanitize::sanitize,
    },
};

/// An event that the broker has.
pub struct Published {
    /// Its id.
    pub id: String,
    /// No queue took it, and it lies among the exchange's unrouted events.
    pub is_kept: bool,
}

/// Publishes an event of a type that the binding lists. Unless the exchange keeps it, that no queue
/// takes it is an error.
pub async fn publish(
    connection: &single::Connection,
    binding: &Binding,
    draft: Draft,
    deadline: Duration,
) -> Result<Published, Error> {
    let format = binding.formats.get(draft.event_type.as_str());
    let source = || format!("/{}/{}", binding.exchange, binding.name);
    let event = draft.encode(
        format.copied().unwrap_or_default(),
        Default::default(),
        source,
    )?;
    let outgoing = Outgoing {
        exchange: binding.exchange.as_str().into(),
        routing_key: event.metadata.event_type.as_str().into(),
        mandatory: true,
        message: event.to_message()?,
    };
    let sent = single::publish(connection, outgoing.clone(), deadline).await;
    let is_returned = sent
        .as_ref()
        .is_err_and(|it| it.kind() == ErrorKind::UnroutableEvent);
    let is_kept = is_returned && binding.on_unroutable == OnUnroutable::Keep;
    if is_kept {
        let exchange = keep_exchange(&binding.exchange);
        let kept = single::publish(
            connection,
            Outgoing {
                exchange,
                ..outgoing
            },
            deadline,
        )
        .await;
        kept.map_err(|error| error.during("no consumer takes it, and keeping it failed"))?;
    } else {
        sent?;
    }
    let id = event.metadata.id;
    Ok(Published { id, is_kept })
}

/// What a handler would be given of a message, unless it is poison. `limit` is the most bytes that
/// its body may unpack to.
pub fn payload(format: Format, message: &Message, limit: usize) -> Option<Bytes> {
    let (event, _) = decode_as(format, "", message, limit).ok()?;
    Some(event.payload)
}
