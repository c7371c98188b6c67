//! Where the events of an exchange are kept that no queue takes.
//!
//! A publisher whose event is returned sends it to a second topic exchange. An alternate exchange
//! would need no second publish, but cannot be added to an exchange that exists, and would also
//! take the results that must come back to their consumer.

use super::{Arguments, DesiredState, Exchange, ExchangeType, Queue, QueueBinding};
use crate::ExchangeName;

const KEPT_MILLIS: i64 = 7 * 24 * 3_600_000;
const KEPT_BYTES: i64 = 256 << 20;
const DROPPED_MILLIS: i64 = 3_600_000;

// No consumer is called `garenne`, so no permission to read a consumer's queues matches these.

/// The topic exchange that takes the events which `exchange` has returned.
pub fn keep_exchange(exchange: &ExchangeName) -> String {
    format!("garenne.@keep.{exchange}")
}

/// The queue in which they lie.
pub fn unrouted_queue(exchange: &ExchangeName) -> String {
    format!("garenne.@unrouted.{exchange}")
}

/// The queue that holds, for an hour, the last event that was dropped from there for its age or for
/// room. The broker has no count of those.
pub fn dropped_queue(exchange: &ExchangeName) -> String {
    format!("garenne.@dropped.{exchange}")
}

impl DesiredState {
    /// What `onUnroutable: Keep` needs.
    pub fn unrouted(exchange: &ExchangeName) -> Self {
        let dropped = Queue::new(dropped_queue(exchange), "quorum")
            .with("x-message-ttl", DROPPED_MILLIS)
            .with("x-max-length", 1);
        let unrouted = Queue::new(unrouted_queue(exchange), "quorum")
            .with("x-message-ttl", KEPT_MILLIS)
            .with("x-max-length-bytes", KEPT_BYTES)
            .with("x-delivery-limit", -1)
            .dead_lettering_to(&dropped.name, false);
        Self {
            exchanges: vec![Exchange {
                name: keep_exchange(exchange),
                kind: ExchangeType::Topic,
                arguments: Arguments::new(),
            }],
            bindings: vec![QueueBinding {
                exchange: keep_exchange(exchange),
                key: "#".into(),
                queue: unrouted.name.clone(),
                bucket: None,
            }],
            queues: vec![dropped, unrouted],
            ..Self::default()
        }
    }
}
