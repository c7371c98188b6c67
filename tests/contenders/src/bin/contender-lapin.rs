//! The floor: lapin with no JSON, no task per message and no timeout. The broker gets the same
//! messages to work on.

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use garenne_contenders::{EXCHANGE, Job, Meter, QUEUE, TYPE, Task, contend, paced};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, Consumer,
    options::{BasicAckOptions, BasicPublishOptions},
    types::{AMQPValue, FieldTable},
};

fn main() -> anyhow::Result<()> {
    contend(work)
}

async fn work(job: Job, meter: &'static Meter) -> anyhow::Result<()> {
    let body = job.envelope.as_bytes();
    match job.task {
        Task::Publish => {
            let sender = Sender::open(&job).await?;
            let publish = async |_| sender.publish(body).await.map(|()| meter.tick());
            stream::iter(0..job.count)
                .map(publish)
                .buffer_unordered(job.window.into())
                .try_collect()
                .await
        }
        Task::Consume => {
            let batch = job.window.min(64);
            Receiver::open(&job)
                .await?
                .take(job.count, batch.into(), |_| meter.tick())
                .await
        }
        Task::Latency => {
            let sender = Sender::open(&job).await?;
            let receiver = Receiver::open(&job).await?;
            let arrived = |body: &[u8]| {
                meter.arrived(
                    body.first_chunk()
                        .map_or(0, |stamp| u64::from_le_bytes(*stamp)),
                )
            };
            // At this pace each message is alone, and waiting for a batch would leave it
            // unacknowledged while idle.
            let taking = tokio::spawn(receiver.take(job.count, 1, arrived));
            let publish = async |()| {
                sender
                    .publish(&[&meter.now().to_le_bytes(), &body[8..]].concat())
                    .await
            };
            paced(job.count)
                .map(publish)
                .buffer_unordered(job.count)
                .try_collect::<()>()
                .await?;
            taking.await?
        }
        Task::Retry | Task::Handover => bail!("a bare loop has no such row"),
    }
}

struct Sender {
    channel: Channel,
    properties: BasicProperties,
    _connection: Connection,
}

impl Sender {
    async fn open(job: &Job) -> anyhow::Result<Self> {
        let connection = Connection::connect(&job.url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        let mut headers = FieldTable::default();
        headers.insert("x-event-version".into(), AMQPValue::LongLongInt(1));
        let properties = BasicProperties::default()
            .with_delivery_mode(2)
            .with_content_type("application/json".into())
            .with_type(TYPE.into())
            .with_message_id("0199c82c-c000-7000-8000-000000000000".into())
            .with_headers(headers);
        Ok(Self {
            channel,
            properties,
            _connection: connection,
        })
    }

    async fn publish(&self, body: &[u8]) -> anyhow::Result<()> {
        let options = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };
        let sent = self.channel.basic_publish(
            EXCHANGE.into(),
            TYPE.into(),
            options,
            body,
            self.properties.clone(),
        );
        ensure!(
            matches!(sent.await?.await?, Confirmation::Ack(None)),
            "the broker refused or returned a message"
        );
        Ok(())
    }
}

struct Receiver {
    messages: Consumer,
    channel: Channel,
    _connection: Connection,
}

impl Receiver {
    async fn open(job: &Job) -> anyhow::Result<Self> {
        let connection = Connection::connect(&job.url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.basic_qos(job.window, Default::default()).await?;
        let messages = channel
            .basic_consume(
                QUEUE.into(),
                "".into(),
                Default::default(),
                Default::default(),
            )
            .await?;
        Ok(Self {
            messages,
            channel,
            _connection: connection,
        })
    }

    /// Sends one `multiple` ack for each `batch` messages.
    async fn take(
        mut self,
        count: usize,
        batch: usize,
        handle: impl Fn(&[u8]),
    ) -> anyhow::Result<()> {
        for taken in 1..=count {
            let delivery = self
                .messages
                .next()
                .await
                .context("the broker ended the subscription")??;
            handle(&delivery.data);
            if taken % batch == 0 || taken == count {
                self.channel
                    .basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true })
                    .await?;
            }
        }
        Ok(self.channel.close(200, "finished".into()).await?)
    }
}
