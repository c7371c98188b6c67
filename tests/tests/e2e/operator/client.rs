//! Plain AMQP clients, in the place of a pod or of another library.

use garenne_tests::{Namespace, eventually_some};
use lapin::{Channel, Connection, ConnectionProperties, options::BasicPublishOptions};

/// A plain client, logged in as a pod with this binding Secret would be.
pub struct App(pub Connection);

impl App {
    pub async fn of(namespace: &Namespace, secret: &str) -> Self {
        let connect = async || Self::at(&namespace.secret(secret).await?["uri"]).await.ok();
        eventually_some(&format!("{secret} lets a client in"), connect).await
    }

    pub async fn at(uri: &str) -> lapin::Result<Self> {
        Connection::connect(uri, ConnectionProperties::default())
            .await
            .map(Self)
    }

    /// Whether the broker lets it do this. Any failure but a refusal for want of permissions
    /// panics.
    pub async fn may<T>(&self, act: impl AsyncFnOnce(&Channel) -> lapin::Result<T>) -> bool {
        match act(&self.0.create_channel().await.unwrap()).await {
            Ok(_) => true,
            Err(error) if error.to_string().contains("ACCESS_REFUSED") => false,
            Err(error) => panic!("{error}"),
        }
    }

    pub async fn may_publish(&self, exchange: &str, key: &str) -> bool {
        self.may_publish_with(exchange, key, Default::default())
            .await
    }

    pub async fn may_publish_with(
        &self,
        exchange: &str,
        key: &str,
        properties: lapin::BasicProperties,
    ) -> bool {
        self.may(async |channel| {
            channel.confirm_select(Default::default()).await?;
            let options = BasicPublishOptions::default();
            channel
                .basic_publish(
                    exchange.into(),
                    key.into(),
                    options,
                    key.as_bytes(),
                    properties,
                )
                .await?
                .await
        })
        .await
    }

    pub async fn may_read(&self, queue: &str) -> bool {
        self.may(async |channel| channel.basic_get(queue.into(), Default::default()).await)
            .await
    }

    /// Subscribes, and settles nothing.
    pub async fn subscribe(&self, queue: &str) -> lapin::Consumer {
        let channel = self.0.create_channel().await.unwrap();
        channel
            .basic_consume(
                queue.into(),
                "".into(),
                Default::default(),
                Default::default(),
            )
            .await
            .unwrap()
    }

    pub fn is_connected(&self) -> bool {
        self.0.status().connected()
    }
}

/// Declares the three queues of a type and binds them, as the TypeScript library does at every
/// start.
pub async fn declare_compatible(
    channel: &Channel,
    consumer: &str,
    event_type: &str,
    kind: &str,
    ttl: i32,
) {
    use lapin::types::{AMQPValue, FieldTable};
    let work = format!("{consumer}.{event_type}");
    let retry = format!("{work}.retry");
    let dead = format!("{work}.dead");
    let to = |target| {
        vec![
            ("x-dead-letter-exchange", ""),
            ("x-dead-letter-routing-key", target),
        ]
    };
    let safely = [
        ("x-dead-letter-strategy", "at-least-once"),
        ("x-overflow", "reject-publish"),
    ];
    let of_retry = [&to(&work)[..], if kind == "quorum" { &safely } else { &[] }].concat();
    for (queue, texts) in [(&dead, Vec::new()), (&work, to(&dead)), (&retry, of_retry)] {
        let mut arguments = FieldTable::default();
        for (name, value) in texts.into_iter().chain([("x-queue-type", kind)]) {
            arguments.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        if *queue == retry {
            arguments.insert("x-message-ttl".into(), AMQPValue::LongInt(ttl));
        }
        let durable = lapin::options::QueueDeclareOptions::durable();
        channel
            .queue_declare(queue.as_str().into(), durable, arguments)
            .await
            .unwrap();
    }
    channel
        .queue_bind(
            work.into(),
            "events".into(),
            event_type.into(),
            <_>::default(),
            <_>::default(),
        )
        .await
        .unwrap();
}
