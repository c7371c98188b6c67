//! RabbitMQ, through connections that follow the binding and report to the bus's health.

mod channel;
mod sender;
mod supervisor;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::BoxFuture};
use garenne_amqp::{
    client::{self, QueueChannel},
    dead_queue::DeadQueue,
    letter::DeadLetter,
    message::Outgoing,
    mover::{Disposition, Mover, OtherReaders},
};
pub(crate) use supervisor::{ConnectionOptions, Target};
use tokio_util::sync::CancellationToken;

use self::{
    channel::SupervisedChannel,
    sender::Sender,
    supervisor::{Role, SupervisedConnection},
};
use super::{Channel, Connection, Replay, Transport};
use crate::{
    error::{Error, ErrorKind},
    health::HealthRegistry,
    tasks::TaskGroup,
};

/// A node that is cut off from its cluster keeps its connections and subscriptions, and only sends
/// nothing. A passive declare would not show that: it answers from the node's own memory.
const PROBE_INTERVAL: Duration = Duration::from_secs(20);

/// One broker and user. It keeps a connection for publishing, and makes others on request.
pub(crate) struct RabbitMq {
    target: Target,
    options: ConnectionOptions,
    health: HealthRegistry,
    sender: Sender,
}

impl RabbitMq {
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

impl Transport for RabbitMq {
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
            let replayed = replay_dead(&connection, replay, self.options.timeout).await;
            connection.close().await;
            replayed
        })
    }
}

/// `deadline` is for each answer of the broker.
async fn replay_dead(
    connection: &client::Connection,
    replay: Replay<'_>,
    deadline: Duration,
) -> Result<usize, Error> {
    if replay.limit == 0 {
        return Ok(0);
    }
    let queue = DeadQueue {
        consumer: replay.consumer,
        event: replay.event,
        unrouted_of: None,
    };
    let others = OtherReaders::Wait(|| true);
    let mut mover = Mover::start(connection, queue.source(), deadline, others).await?;
    let mut wanted = replay.limit;
    while wanted > 0 {
        let decide = |letter: &DeadLetter| {
            if wanted == 0 || !replay.takes(letter) {
                return (Disposition::Keep, ());
            }
            wanted -= 1;
            (queue.replay(letter), ())
        };
        if mover.next(None, decide).await.is_none() {
            break;
        }
    }
    let replayed = mover.progress().moved;
    let finished = mover.finish().await;
    finished.map_err(|error| error.during(format_args!("after replaying {replayed}")))?;
    Ok(replayed)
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
            let prefetch = open.windows.get(queue).copied().unwrap_or(prefetch);
            let channel = SupervisedChannel {
                channel: QueueChannel::open(&open.connection, queue, prefetch, self.deadline)
                    .await?,
                connection: self.connection.clone(),
            };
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
