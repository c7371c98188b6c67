//! A new broker and a new control plane, with the resources of one run.

use std::{collections::HashSet, mem::ManuallyDrop, ops::RangeInclusive};

use futures::{StreamExt, TryStreamExt, stream};
use garenne_crds::EventConsumer;
use garenne_tests::{Broker, Chart, ControlPlane, Namespace, Vhost};
use jiff::Timestamp;
use kube::{ResourceExt, api::ListParams, core::WatchEvent};

use crate::{CONNECTIONS, name, spec};

pub struct Site {
    // These go with their servers, which is much quicker than deleting them.
    pub namespace: ManuallyDrop<Namespace>,
    pub vhost: ManuallyDrop<Vhost>,
    broker: Broker,
    _control_plane: ControlPlane,
}

impl Site {
    pub async fn start() -> Self {
        let (broker, control_plane) = tokio::join!(Broker::start(), ControlPlane::start());
        let cluster = control_plane.cluster();
        Chart::default().install(cluster).await;
        Self {
            namespace: ManuallyDrop::new(cluster.namespace().await),
            vhost: ManuallyDrop::new(broker.vhost().await),
            broker,
            _control_plane: control_plane,
        }
    }

    /// That is the work of kubectl or Flux, and is not timed.
    pub async fn apply(&self, numbers: RangeInclusive<u32>) {
        let apply = async |number| {
            self.namespace
                .apply_spec("EventConsumer", &name(number), spec())
                .await
        };
        stream::iter(numbers)
            .for_each_concurrent(CONNECTIONS, apply)
            .await;
    }

    /// Where a watch for what happens from now on starts.
    pub async fn version(&self) -> String {
        let consumers = self.namespace.api::<EventConsumer>();
        let listed = consumers
            .list_metadata(&ListParams::default().limit(1))
            .await;
        let version = listed
            .expect("they can be listed")
            .metadata
            .resource_version;
        version.expect("a list has a version")
    }

    /// Gives the time at which a watch has seen the last one Ready.
    pub async fn all_ready(&self, mut version: String, count: u32) -> Timestamp {
        let consumers = self.namespace.api::<EventConsumer>();
        let mut ready = HashSet::from([name(0)]);
        // The API server ends a watch after five minutes.
        loop {
            let before = ready.len();
            let changes = consumers.watch(&Default::default(), &version).await;
            let mut changes = changes.expect("the watch starts").boxed();
            while let Some(change) = changes.try_next().await.expect("the watch holds") {
                let WatchEvent::Modified(consumer) = change else {
                    continue;
                };
                version = consumer.resource_version().expect("it has a version");
                let mut conditions = consumer
                    .status
                    .iter()
                    .flat_map(|status| &status.progress.conditions);
                if conditions
                    .any(|condition| condition.type_ == "Ready" && condition.status == "True")
                {
                    ready.insert(consumer.name_any());
                }
                if ready.len() > count as usize {
                    return Timestamp::now();
                }
            }
            assert!(ready.len() > before, "no more than {before} become Ready");
        }
    }

    /// How many objects of each kind the broker holds.
    pub async fn census(&self) -> Vec<usize> {
        let mut counts = Vec::new();
        for kind in [
            "queues",
            "exchanges",
            "bindings",
            "users",
            "permissions",
            "topic-permissions",
        ] {
            let path = format!("{kind}?disable_stats=true");
            counts.push(self.broker.management().list(&path).await.len());
        }
        counts
    }
}
