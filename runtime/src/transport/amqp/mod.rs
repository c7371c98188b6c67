//! RabbitMQ over AMQP 0-9-1. All use of lapin is here, with the guards against its traps.

mod acks;
mod call;
mod channel;
mod confirms;
pub(crate) mod convert;
pub(crate) mod dead_letters;
pub(crate) mod declare;
pub(crate) mod endpoint;
mod poll_on_wake;
mod returns;
pub(crate) mod sanitize;
mod sender;
pub(crate) mod single;
mod socket;
mod supervisor;
mod url;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::BoxFuture};
pub(crate) use supervisor::{ConnectionOptions, Target};
use tokio_util::sync::CancellationToken;

use self::{
    call::{CLOSE_DEADLINE, within},
    channel::AmqpChannel,
    sender::Sender,
    supervisor::{Role, SupervisedConnection},
};
use super::{Channel, Connection, Outgoing, Replay, Transport};
use crate::{
    error::{Error, ErrorKind},
    health::HealthRegistry,
    tasks::TaskGroup,
};

/// A node that is cut off from its cluster keeps its connections and subscriptions, and only sends
/// nothing. A passive declare would not show that: it answers from the node's own memory.
const PROBE_INTERVAL: Duration = Duration::from_secs(20);

/// One broker and user. It keeps a connection for publishing, and makes others on request.
pub(crate) struct AmqpTransport {
    target: Target,
    options: ConnectionOptions,
    health: HealthRegistry,
    sender: Sender,
}

impl AmqpTransport {
    /// Starts to connect. `purpose` goes into the connection's name. Publishing ends with `group`.
    pub fn start(
        target: Target,
        purpose: &str,
        options: ConnectionOptions,
        health: HealthRegistry,
        group: &TaskGroup,
    ) -> Self {
        let connection =
            SupervisedConnection::start(target.clone(), Role::Publish, purpose, &options, &health);
        let sender = Sender::start(connection, &options, &health, group);
        Self {
            target,
            options,
            health,
            sender,
        }
    }
}

impl Transport for AmqpTransport {
    fn publish(
        &self,
        message: Box<Outgoing>,
        deadline: Option<Duration>,
    ) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            let to_named_queue = message.exchange.is_empty();
            let sent = self.sender.send(message, deadline).await;
            if let Err(error) = &sent
                && (to_named_queue || error.kind() == ErrorKind::PublishNotConfirmed)
            {
                self.sender.connection().declare_again();
            }
            sent
        })
    }

    #[cfg(feature = "postgres")]
    fn ready_to_publish(&self) -> BoxFuture<'_, ()> {
        let mut state = self.sender.connection().state();
        Box::pin(async move {
            let _ = state
                .wait_for(|state| state.open.is_some() && !state.blocked)
                .await;
        })
    }

    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn connect(&self, consumer: &str) -> Arc<dyn Connection> {
        let connection = SupervisedConnection::start(
            self.target.clone(),
            Role::Consume,
            consumer,
            &self.options,
            &self.health,
        );
        Arc::new(ConsumingConnection {
            connection,
            deadline: self.options.timeout,
        })
    }

    fn replay_dead<'a>(&'a self, replay: Replay<'a>) -> BoxFuture<'a, Result<usize, Error>> {
        Box::pin(async move {
            let endpoint = self.target.endpoint.borrow().clone();
            let name = self
                .options
                .connection_name(replay.consumer_name, Role::Publish);
            // A connection of its own: an alarm blocks it, and only closing it then gives back
            // what it holds.
            let connection = endpoint.connect(&name, self.options.timeout).await?;
            let replayed = dead_letters::replay(&connection, replay, self.options.timeout).await;
            let _ = within(CLOSE_DEADLINE, connection.close(200, "replayed".into())).await;
            replayed
        })
    }
}

struct ConsumingConnection {
    connection: SupervisedConnection,
    deadline: Duration,
}

impl Connection for ConsumingConnection {
    fn opened(&self) -> BoxFuture<'_, CancellationToken> {
        self.connection.opened().map(|open| open.replaced).boxed()
    }

    fn open_channel<'a>(
        &'a self,
        queue: &'a str,
        prefetch: u16,
    ) -> BoxFuture<'a, Result<Arc<dyn Channel>, Error>> {
        Box::pin(async move {
            let open = self.connection.opened().await;
            let channel =
                AmqpChannel::open(&self.connection, queue, prefetch, self.deadline).await?;
            // A refusal of the next channel would give back what this one has taken, as redelivered.
            if let Some(proven_at) = open.proven_at {
                let proven = tokio::time::sleep_until(proven_at);
                open.replaced.run_until_cancelled(proven).await;
            }
            Ok(Arc::new(channel) as Arc<dyn Channel>)
        })
    }

    fn probe_interval(&self) -> Option<Duration> {
        Some(PROBE_INTERVAL)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.connection.close().boxed()
    }
}
