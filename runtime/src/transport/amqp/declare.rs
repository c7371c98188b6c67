//! Declaring a topology over AMQP, where no operator does it.

use std::time::Duration;

use garenne_crds::topology::{Argument, Arguments, DesiredState, Exchange, OrderedRole, Queue};
use lapin::{
    Channel, Connection, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};

use super::call::{name, within};
use crate::error::{Error, ErrorKind};

/// What the names of the exchanges and queues for unrouted events start with.
const FOR_UNROUTED: &str = "garenne.@";

/// Declares all of it, and deletes nothing. A user that may not declare the queue of unrouted events
/// goes on without it: only the publishes that would need it fail.
pub(super) async fn declare(
    topology: &DesiredState,
    connection: &Connection,
    deadline: Duration,
) -> Result<(), Error> {
    let is_for_unrouted = |error: &Error| error.to_string().contains(FOR_UNROUTED);
    match declare_all(topology, connection, deadline).await {
        Err(error) if error.kind() == ErrorKind::Amqp(403) && is_for_unrouted(&error) => {
            tracing::warn!(%error, "publishing an event that no queue takes may fail");
            let mut rest = topology.clone();
            rest.exchanges
                .retain(|it| !it.name.starts_with(FOR_UNROUTED));
            rest.queues.retain(|it| !it.name.starts_with(FOR_UNROUTED));
            rest.bindings
                .retain(|it| !it.queue.starts_with(FOR_UNROUTED));
            declare_all(&rest, connection, deadline).await
        }
        declared => declared,
    }
}

async fn declare_all(
    topology: &DesiredState,
    connection: &Connection,
    deadline: Duration,
) -> Result<(), Error> {
    let mut channel = within(deadline, connection.create_channel()).await?;
    for exchange in &topology.exchanges {
        match declare_exchange(exchange, &channel, deadline).await {
            Err(error) if has_alternate_exchange(&error) => {
                channel = within(deadline, connection.create_channel()).await?;
            }
            declared => declared?,
        }
    }
    for queue in &topology.queues {
        let options = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let arguments = queue_arguments(queue);
        let call = channel.queue_declare(name(&queue.name)?, options, arguments);
        let declared = within(deadline, call).await;
        declared.map_err(|error| declaring(queue, error))?;
    }
    for binding in &topology.bindings {
        let call = channel.queue_bind(
            name(&binding.queue)?,
            name(&binding.exchange)?,
            name(&binding.key)?,
            Default::default(),
            field_table(&binding.arguments()),
        );
        let bound = within(deadline, call).await;
        bound.map_err(|error| error.during(format_args!("binding queue {}", binding.queue)))?;
    }
    for binding in &topology.exchange_bindings {
        let call = channel.exchange_bind(
            name(&binding.destination)?,
            name(&binding.source)?,
            name(&binding.key)?,
            Default::default(),
            Default::default(),
        );
        let step = format!("binding exchange {}", binding.destination);
        within(deadline, call)
            .await
            .map_err(|error| error.during(step))?;
    }
    within(deadline, channel.close(200, "declared".into())).await
}

fn declaring(queue: &Queue, error: Error) -> Error {
    let is_ordered = OrderedRole::parse(&queue.name).is_some();
    let hint = match is_ordered && error.kind() == ErrorKind::Amqp(406) {
        true => " (the partitions and the prefetch of an ordered consumer cannot change)",
        false => "",
    };
    error.during(format_args!("declaring queue {}{hint}", queue.name))
}

async fn declare_exchange(
    exchange: &Exchange,
    channel: &Channel,
    deadline: Duration,
) -> Result<(), Error> {
    let kind = ExchangeKind::Custom(exchange.kind.as_str().into());
    let options = ExchangeDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let arguments = field_table(&exchange.arguments);
    let call = channel.exchange_declare(name(&exchange.name)?, kind, options, arguments);
    let declared = within(deadline, call).await;
    declared.map_err(|error| error.during(format_args!("declaring exchange {}", exchange.name)))
}

/// Whether the exchange exists, and differs only in that argument: the broker compares it last.
fn has_alternate_exchange(error: &Error) -> bool {
    error.kind() == ErrorKind::Amqp(406) && error.to_string().contains("arg 'alternate-exchange'")
}

/// All arguments of a queue, as lapin takes them.
pub fn queue_arguments(queue: &Queue) -> FieldTable {
    let mut table = field_table(&queue.arguments);
    if queue.single_active_consumer {
        table.insert("x-single-active-consumer".into(), AMQPValue::Boolean(true));
    }
    table
}

/// The arguments of an exchange or a binding, as lapin takes them.
pub fn field_table(arguments: &Arguments) -> FieldTable {
    let mut table = FieldTable::default();
    for (&name, value) in arguments {
        let value = match value {
            Argument::Text(text) => AMQPValue::LongString(text.as_str().into()),
            Argument::Number(number) => AMQPValue::LongLongInt(*number),
        };
        table.insert(name.into(), value);
    }
    table
}
