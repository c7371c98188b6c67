//! The broker's statistics of the queues that hold messages.

use std::{collections::HashMap, time::Instant};

use serde_json::Value;

#[derive(Debug)]
pub struct Activity {
    /// When their listing began.
    pub at: Instant,
    /// By name. Empty where the broker keeps no statistics.
    pub queues: HashMap<String, QueueActivity>,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueActivity {
    pub messages: u64,
    /// A running total, which a restart of a node can lower.
    pub acks: u64,
}

impl QueueActivity {
    /// Under `rates_mode = none` a busy queue has no `message_stats`, which must not read as no acks.
    pub fn read(row: &Value) -> Option<Self> {
        let statistics = row["message_stats"]
            .as_object()
            .filter(|it| !it.is_empty())?;
        Some(Self {
            messages: row["messages"].as_u64().filter(|messages| *messages > 0)?,
            acks: statistics.get("ack").and_then(Value::as_u64).unwrap_or(0),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_acks_are_told_from_no_statistics() {
        let acks = |row| QueueActivity::read(&row).map(|it| it.acks);
        assert_eq!(
            acks(json!({"messages": 4, "message_stats": {"ack": 1, "publish": 5}})),
            Some(1)
        );
        assert_eq!(
            acks(json!({"messages": 4, "message_stats": {"publish": 4}})),
            Some(0)
        );
        assert_eq!(acks(json!({"messages": 4})), None);
    }
}
