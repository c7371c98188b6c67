//! Numbered events, published fast and with confirms.

use std::{collections::VecDeque, ops::Range, time::Duration};

use jiff::Timestamp;
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde_json::json;

use crate::Vhost;

/// Envelopes whose payload is their number, with the id `<type>-<number>`.
#[derive(Clone, Copy)]
pub struct Events<'a> {
    /// Where they go.
    pub exchange: &'a str,
    /// Their type.
    pub event_type: &'a str,
    /// Among how many keys, from `o-0`, they take turns.
    pub keys: u64,
    /// Spaces fill each body up to so many bytes.
    pub size: usize,
}

impl<'a> Events<'a> {
    /// Small ones with ten keys, to the exchange `events`.
    pub fn of(event_type: &'a str) -> Self {
        Self {
            exchange: "events",
            event_type,
            keys: 10,
            size: 0,
        }
    }

    /// Returns once all are confirmed.
    pub async fn publish(self, vhost: &Vhost, numbers: Range<u64>) {
        let channel = vhost.channel().await;
        let occurred_at = format!("{:.3}", Timestamp::now());
        let mut confirms = VecDeque::new();
        for number in numbers.clone() {
            let id = format!("{}-{number}", self.event_type);
            let key = format!("o-{}", number % self.keys);
            let body = json!({"id": id, "type": self.event_type, "version": 1, "key": key,
                "occurredAt": occurred_at, "payload": number});
            let body = format!("{:1$}", body.to_string(), self.size);
            let mut headers = FieldTable::default();
            let bucket = garenne_amqp::format::bucket_of(&key).to_string();
            headers.insert("x-bucket".into(), AMQPValue::LongString(bucket.into()));
            headers.insert("x-key".into(), AMQPValue::LongString(key.into()));
            let properties = BasicProperties::default()
                .with_delivery_mode(2)
                .with_message_id(id.into())
                .with_headers(headers);
            let (exchange, key) = (self.exchange.into(), self.event_type.into());
            let sent = channel
                .basic_publish(exchange, key, <_>::default(), body.as_bytes(), properties)
                .await;
            confirms.push_back(sent.expect("the channel is open"));
            let room = if number + 1 == numbers.end { 0 } else { 512 };
            while confirms.len() > room {
                let confirm = confirms.pop_front().expect("there is one").await;
                assert!(confirm.expect("the broker answers").is_ack());
            }
        }
    }
}

/// Waits for the next whole second, and gives it. A history tells no finer times apart.
pub async fn next_second() -> Timestamp {
    let now = Timestamp::now();
    tokio::time::sleep(Duration::from_millis(
        (1_005 - now.subsec_millisecond()).unsigned_abs().into(),
    ))
    .await;
    Timestamp::from_second(now.as_second() + 1).expect("it is about now")
}
