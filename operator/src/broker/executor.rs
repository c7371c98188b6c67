//! Makes planned changes: declarations over AMQP, which is several times cheaper, and the rest over
//! the management API.

use std::time::Duration;

use futures::StreamExt;
use garenne::internal::{field_table, queue_arguments};
use garenne_crds::topology::{Exchange, fallback_exchange};
use lapin::{
    Channel, Connection, ErrorKind, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{FieldTable, ShortString},
};
use serde_json::json;

use super::{DEADLINE, management::Management};
use crate::{
    plan::{
        change::Change,
        snapshot::{Destination, Snapshot},
        user::password,
    },
    problem::{Problem, Reason, Result, some_of},
};

/// How long a queue that has answered may take to hand out a message.
const DELIVERY_TIME: Duration = Duration::from_millis(250);

/// Applies the changes of one plan. It has a channel of its own, as an error closes the channel
/// that it happens on.
pub struct Executor<'a> {
    pub management: &'a Management,
    pub connection: &'a Connection,
    pub vhost: &'a str,
    pub planned_on: &'a Snapshot,
    pub channel: Option<Channel>,
}

impl Executor<'_> {
    pub async fn apply(&mut self, change: &Change) -> Result<()> {
        let made = tokio::time::timeout(DEADLINE * 2, self.attempt(change)).await;
        made.unwrap_or_else(
            |_| Err(Reason::BrokerUnreachable.because("the broker does not answer")),
        )
        .map_err(|problem| {
            problem
                .reason
                .because(format!("cannot {change}: {}", problem.message))
        })
    }

    async fn attempt(&mut self, change: &Change) -> Result<()> {
        let management = self.management;
        let vhost = self.vhost;
        match change {
            Change::DeclareEventExchange(name) => {
                self.declare(name, ExchangeKind::Topic, FieldTable::default())
                    .await
            }
            Change::ConfirmOwner { exchange, owner } => {
                self.confirm_owner(exchange, owner.as_deref()).await
            }
            Change::ConfirmRecord {
                exchange,
                arguments,
            } => match management.exchange(exchange).await? {
                Some(row) if row.arguments == *arguments => Ok(()),
                _ => Err(Reason::BrokerError.because("it has just changed; looking again")),
            },
            Change::DeclareOwnExchange { consumer, owner } => {
                let exchange = Exchange::copies(consumer, owner);
                self.declare_own(&exchange).await?;
                // The broker keeps the argument of the first declaration, and accepts every later
                // one in silence.
                self.confirm_owner(&exchange.name, Some(owner)).await
            }
            Change::DeclareFallback(consumer) => {
                self.declare_own(&Exchange::fallback(consumer)).await
            }
            Change::DeleteFallback(consumer) => {
                let name = fallback_exchange(consumer);
                management.delete(&["exchanges", vhost, &name]).await
            }
            Change::DeclareExchange(exchange) => self.declare_own(exchange).await,
            Change::DeleteExchange(name) => management.delete(&["exchanges", vhost, name]).await,
            Change::DeclareQueue(queue) => {
                let options = QueueDeclareOptions::durable();
                let arguments = queue_arguments(queue);
                self.channel()
                    .await?
                    .queue_declare(short(&queue.name)?, options, arguments)
                    .await?;
                Ok(())
            }
            Change::Bind {
                exchange,
                key,
                queue,
            } => self.bind(exchange, key, queue, FieldTable::default()).await,
            Change::BindBucket(binding) => {
                let arguments = field_table(&binding.arguments());
                self.bind(&binding.exchange, &binding.key, &binding.queue, arguments)
                    .await
            }
            Change::BindExchange(binding) => {
                let to = short(&binding.destination)?;
                let from = short(&binding.source)?;
                let key = short(&binding.key)?;
                let channel = self.channel().await?;
                let call = channel.exchange_bind(to, from, key, <_>::default(), <_>::default());
                Ok(call.await?)
            }
            Change::Unbind(row) => {
                let to = if row.destination_type == Destination::Queue {
                    "q"
                } else {
                    "e"
                };
                management
                    .delete(&[
                        "bindings",
                        vhost,
                        "e",
                        &row.source,
                        to,
                        &row.destination,
                        &row.properties_key,
                    ])
                    .await
            }
            Change::DeleteEmptyQueues(queues) => self.retire(queues).await,
            Change::DeleteQueue(queue) => self.delete_queue(queue).await,
            Change::PutUser { user, password } => {
                let body = json!({
                    "password_hash": password.hash(),
                    "hashing_algorithm": password::ALGORITHM,
                    "tags": "",
                });
                management.put(&["users", user], &body).await
            }
            Change::DeleteUser(user) => management.delete(&["users", user]).await,
            Change::SetTopicPermissions { user, permissions } => {
                management
                    .put(&["topic-permissions", vhost, user], permissions)
                    .await
            }
            Change::SetPermissions { user, permissions } => {
                management
                    .put(&["permissions", vhost, user], permissions)
                    .await
            }
        }
    }

    /// Quorum queues refuse delete-if-empty, and classic ones honour it with a message
    /// unacknowledged. The plan has ruled those out by samples; asking the queues has no lag.
    async fn retire(&mut self, queues: &[String]) -> Result<()> {
        for name in queues {
            let kept =
                |why: &str| Reason::BrokerError.because(format!("{name} {why}, and is kept"));
            match tokio::time::timeout(DEADLINE / 3, self.is_in_use(name)).await {
                Ok(Ok(false)) => {}
                Ok(Ok(true)) => return Err(kept("is in use again")),
                Ok(Err(problem)) => return Err(problem),
                Err(_) => return Err(kept("does not answer")),
            }
        }
        for name in queues {
            self.delete_queue(name).await?;
        }
        Ok(())
    }

    /// A passive declare disturbs no message, but answers 0 if the queue is slow or in trouble.
    async fn is_in_use(&mut self, name: &str) -> Result<bool> {
        let before = inspect(self.channel().await?, name).await?;
        if before.message_count() > 0 || before.consumer_count() > 0 || self.delivers(name).await? {
            return Ok(true);
        }
        // A delivery from another node may have come too late. Our subscriber may still be counted.
        let after = inspect(self.channel().await?, name).await?;
        Ok(after.message_count() > 0)
    }

    /// Subscribes for a moment. A passive declare that counts this subscriber is no default.
    ///
    /// A `basic.get` would not do. One that a slow queue grants after its deadline holds the message
    /// unseen, while the next is told that the queue is empty. A late subscriber is counted.
    ///
    /// In a partition, a smaller prefetch than the pods' or a cancel could reorder what it finds. So
    /// it sets no prefetch, and leaves by closing its channel.
    async fn delivers(&self, name: &str) -> Result<bool> {
        let channel = self.connection.create_channel().await?;
        let name = name.to_owned();
        let look = async move {
            let queue = short(&name)?;
            let subscribe = channel.basic_consume(queue, "".into(), <_>::default(), <_>::default());
            let mut deliveries = subscribe.await?;
            // The second answer comes after whatever the queue had handed out before the first.
            let answers = [
                inspect(&channel, &name).await,
                inspect(&channel, &name).await,
            ];
            let first = tokio::time::timeout(DELIVERY_TIME, deliveries.next()).await;
            channel.close(200, "looked".into()).await?;
            let mut is_in_use = first.is_ok();
            for answer in answers {
                let queue = answer?;
                is_in_use |= queue.message_count() > 0 || queue.consumer_count() != 1;
            }
            Ok(is_in_use)
        };
        // In a task that outlives the deadline: a subscription that the broker grants late must still
        // end, or it would keep the queue from every pod.
        let looked = tokio::spawn(look).await;
        looked.unwrap_or_else(|error| Err(Reason::InternalError.because(error.to_string())))
    }

    async fn bind(
        &mut self,
        exchange: &str,
        key: &str,
        queue: &str,
        arguments: FieldTable,
    ) -> Result<()> {
        let queue = short(queue)?;
        let exchange = short(exchange)?;
        let key = short(key)?;
        let channel = self.channel().await?;
        let call = channel.queue_bind(queue, exchange, key, Default::default(), arguments);
        Ok(call.await?)
    }

    async fn declare_own(&mut self, exchange: &Exchange) -> Result<()> {
        let kind = ExchangeKind::Custom(exchange.kind.as_str().into());
        self.declare(&exchange.name, kind, field_table(&exchange.arguments))
            .await
    }

    async fn delete_queue(&mut self, name: &str) -> Result<()> {
        let row = self.planned_on.queue(name);
        if row.is_some_and(|row| row.kind == "quorum") {
            let absent = self.management.absent_members(name).await?;
            if !absent.is_empty() {
                let nodes = some_of(&absent, ", ");
                return Err(
                    Reason::NodeDown.because(format!("{name} waits for its member on {nodes}"))
                );
            }
        }
        self.channel()
            .await?
            .queue_delete(short(name)?, Default::default())
            .await?;
        Ok(())
    }

    async fn declare(
        &mut self,
        name: &str,
        kind: ExchangeKind,
        arguments: FieldTable,
    ) -> Result<()> {
        let durable = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        Ok(self
            .channel()
            .await?
            .exchange_declare(short(name)?, kind, durable, arguments)
            .await?)
    }

    async fn confirm_owner(&self, exchange: &str, expected: Option<&str>) -> Result<()> {
        match self.management.exchange(exchange).await? {
            Some(row) if row.owner() == expected => Ok(()),
            _ => Err(Reason::BrokerError.because("its owner has just changed; looking again")),
        }
    }

    async fn channel(&mut self) -> Result<&Channel> {
        let channel = match self.channel.take() {
            Some(channel) => channel,
            None => self.connection.create_channel().await?,
        };
        Ok(self.channel.insert(channel))
    }
}

async fn inspect(channel: &Channel, queue: &str) -> Result<lapin::Queue> {
    let passive = QueueDeclareOptions {
        passive: true,
        ..Default::default()
    };
    let call = channel.queue_declare(short(queue)?, passive, FieldTable::default());
    Ok(call.await?)
}

fn short(name: &str) -> Result<ShortString> {
    ShortString::try_new(name)
        .map_err(|_| Reason::InvalidSpec.because("a name is longer than AMQP's 255 bytes"))
}

impl From<lapin::Error> for Problem {
    fn from(error: lapin::Error) -> Self {
        let ErrorKind::ProtocolError(refusal) = error.kind() else {
            return Reason::BrokerUnreachable
                .because(format!("the AMQP connection failed ({error})"));
        };
        let said = refusal.get_message();
        match refusal.get_id() {
            403 | 530 => Reason::BrokerForbidden.because(format!(
                "{said}: give the operator's user configure, write and read in the vhost"
            )),
            406 if said.as_str().contains("inequivalent") => Reason::ArgumentsDiffer.because(
                format!("{said}: make the spec match it, or empty and delete it on the broker"),
            ),
            _ => Reason::BrokerError.because(said.as_str()),
        }
    }
}
