//! Order by key, in the runtime.

mod blocks;
mod contract;
mod handovers;
mod journal;
mod processes;
mod producers;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use garenne::Draft;
use garenne_tests::Vhost;
use lapin::{message::Delivery, options::BasicConsumeOptions};
use serde_json::{Value, json};

use crate::runtime::rig::{PLACED, Placed, SHIPPED, Shipped};

const FIRST: &str = "billing.@ordered.0";
const BURIED: &str = "billing.@ordered.dead";
const NOTICES: &str = "billing.@ordered.blocked";

/// The changes that make `billing` an ordered consumer of two types, and further ones.
pub fn ordered(ordering: Value, further: Value) -> Value {
    let mut changes =
        json!({"events": [{"type": PLACED}, {"type": SHIPPED}], "ordering": ordering});
    let further = further.as_object().unwrap().clone();
    changes.as_object_mut().unwrap().extend(further);
    changes
}

/// An event of either type, whose id is its number.
pub fn event(number: u32, key: impl ToString) -> Draft {
    let draft = match number % 3 {
        0 => Draft::new(&Shipped(number)),
        _ => Draft::new(&Placed(number)),
    };
    draft.id(number.to_string()).key(key.to_string())
}

/// Replaces a consumer's queues by those of release aae8bdc for one partition and a prefetch of 10.
pub async fn declare_as_released(vhost: &Vhost, consumer: &str, event_type: &str) {
    let (management, channel) = (vhost.management(), vhost.channel().await);
    let name = |role: &str| format!("{consumer}.@ordered.{role}");
    for role in ["0", "0.suspects", "dead", "blocked", "warnings", "pods"] {
        channel
            .queue_delete(name(role).into(), <_>::default())
            .await
            .unwrap();
    }
    for (role, mut arguments) in [
        (
            "blocked",
            json!({"x-message-ttl": 15_000, "x-max-length": 400}),
        ),
        ("dead", json!({"x-delivery-limit": -1})),
        (
            "0.suspects",
            json!({"x-delivery-limit": -1, "x-message-ttl": 86_400_000, "x-max-length": 320}),
        ),
        (
            "0",
            json!({"x-delivery-limit": -1, "x-single-active-consumer": true,
                     "x-dead-letter-exchange": "", "x-dead-letter-routing-key": name("dead"),
                     "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}),
        ),
    ] {
        arguments["x-queue-type"] = json!("quorum");
        let queue = json!({"durable": true, "arguments": arguments});
        management
            .put(&vhost.path("queues", &name(role)), queue)
            .await;
    }
    let topic = json!({"type": "topic", "durable": true});
    if management
        .find(&vhost.path("exchanges", "events"))
        .await
        .is_none()
    {
        management
            .put(&vhost.path("exchanges", "events"), topic)
            .await;
    }
    let (options, none) = Default::default();
    let bind = channel.queue_bind(
        name("0").into(),
        "events".into(),
        event_type.into(),
        options,
        none,
    );
    bind.await.unwrap();
}

/// Removes what a partition holds. It refuses `basic.get`.
async fn drain_partition(vhost: &Vhost, queue: &str) -> Vec<Delivery> {
    let count = vhost.ready(queue).await.unwrap() as usize;
    let options = BasicConsumeOptions {
        no_ack: true,
        ..Default::default()
    };
    let channel = vhost.channel().await;
    let subscribe = channel.basic_consume(queue.into(), "".into(), options, Default::default());
    let mut deliveries = subscribe.await.unwrap();
    let taken = deliveries.by_ref().take(count).try_collect();
    let taken = tokio::time::timeout(Duration::from_secs(60), taken)
        .await
        .unwrap()
        .unwrap();
    channel.close(200, "drained".into()).await.unwrap();
    taken
}
