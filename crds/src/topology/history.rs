//! The stream in which an exchange keeps every event.

use super::{DesiredState, Queue, QueueBinding};
use crate::{ExchangeName, History};

/// The argument by which an operator tells a stream from an earlier one of the same name.
pub const HISTORY_ID_ARGUMENT: &str = "x-garenne-history";

/// The argument for the size of a stream's files. Retention drops only whole ones.
pub const SEGMENT_ARGUMENT: &str = "x-stream-max-segment-size-bytes";

/// Its name. No permission to read a consumer's queues matches it.
pub fn history_stream(exchange: &ExchangeName) -> String {
    format!("garenne.@history.{exchange}")
}

impl History {
    /// The retention as the broker spells it.
    pub fn max_age(&self) -> String {
        format!("{}s", self.retention.as_duration().as_secs())
    }

    /// The stream that keeps it.
    pub fn stream(&self, exchange: &ExchangeName) -> Queue {
        let bytes = self.max_size.bytes().cast_signed();
        Queue::new(history_stream(exchange), "stream")
            .with("x-max-age", self.max_age().as_str())
            .with("x-max-length-bytes", bytes)
            .with(SEGMENT_ARGUMENT, (bytes / 16).min(64 << 20))
    }
}

impl DesiredState {
    /// What `history` needs.
    pub fn history(exchange: &ExchangeName, history: &History) -> Self {
        let stream = history.stream(exchange);
        Self {
            bindings: vec![QueueBinding::new(
                exchange.to_string(),
                "#".into(),
                &stream.name,
            )],
            queues: vec![stream],
            ..Self::default()
        }
    }
}
