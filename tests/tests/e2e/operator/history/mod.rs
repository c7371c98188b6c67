//! An exchange's history, and what the operator copies out of it.

mod catching_up;
mod replays;
mod rerunning;
mod stream;

use garenne_tests::{Events, Namespace, Vhost, next_second};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::scene::*;

const REPLAY: &str = "EventReplay";
const STREAM: &str = "garenne.@history.events";

impl<const TENANTS: usize> Scene<TENANTS> {
    async fn set_history(&self, history: Value) {
        self.home
            .patch(EXCHANGE, "events", json!({"spec": {"history": history}}))
            .await;
        self.home.ready(EXCHANGE, "events").await;
    }

    async fn with_history(self) -> Self {
        self.set_history(json!({"retention": "1d", "maxSize": "1Gi"}))
            .await;
        self
    }

    /// Publishes these types in turn, and gives the range of times that holds just them.
    async fn record(&self, types: &[&str], numbers: std::ops::Range<u64>) -> [Timestamp; 2] {
        let since = next_second().await;
        for event_type in types {
            Events::of(event_type)
                .publish(&self.vhost, numbers.clone())
                .await;
        }
        [since, next_second().await]
    }
}

async fn start_replay(
    namespace: &Namespace,
    name: &str,
    consumer: &str,
    [since, until]: [Timestamp; 2],
    mut spec: Value,
) {
    spec["consumerRef"] = json!({"name": consumer});
    (spec["since"], spec["until"]) = (json!(since), json!(until));
    namespace.apply_spec(REPLAY, name, spec).await;
}

/// Waits for it, and gives its status.
async fn complete(namespace: &Namespace, name: &str) -> Value {
    namespace
        .condition(REPLAY, name, json!({"type": "Complete", "status": "True"}))
        .await;
    status(namespace, REPLAY, name).await
}

/// Waits for it, and gives its message.
async fn failed(namespace: &Namespace, name: &str, reason: &str) -> String {
    let condition = json!({"type": "Failed", "status": "True", "reason": reason});
    text(&namespace.condition(REPLAY, name, condition).await["message"])
}

/// Empties a queue, and gives the payloads.
async fn numbers(vhost: &Vhost, queue: &str) -> Vec<u64> {
    let messages = vhost.drain(queue).await;
    let payload = |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap()["payload"].as_u64();
    messages
        .iter()
        .map(|it| payload(&it.data).unwrap())
        .collect()
}

async fn purge(vhost: &Vhost, queue: &str) {
    vhost
        .channel()
        .await
        .queue_purge(queue.into(), <_>::default())
        .await
        .unwrap();
}

/// Without the repeats.
fn firsts(mut numbers: Vec<u64>) -> Vec<u64> {
    let mut seen = std::collections::BTreeSet::new();
    numbers.retain(|number| seen.insert(*number));
    numbers
}
