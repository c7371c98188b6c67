//! Without an operator, the plugin asks the broker for the counts itself.

use std::collections::BTreeMap;

use anyhow::Result;
use garenne_amqp::{
    Error, ErrorKind,
    client::{Connection, TopologyChannel},
};
use garenne_crds::{
    DeliveryGuarantee, EventExchange,
    binding::{ConsumerBinding, Kind},
    status::Counts,
    topology::{Role, role_of, unrouted_queue},
};
use kube::ResourceExt;

use super::{Entry, Freshness};
use crate::{
    broker::{self, TIMEOUT},
    cluster::Cluster,
    standalone::Standalone,
};

/// The queues that exist, by name.
struct Queues(BTreeMap<String, Queue>);

#[derive(Clone, Copy)]
struct Queue {
    /// Without those that a process holds.
    messages: u64,
    subscribers: u64,
}

/// Does to the entries what an operator does to a status.
pub(super) async fn fill_in(
    cluster: &Cluster,
    standalone: &Standalone,
    entries: &mut [Entry],
) -> Result<()> {
    let connection = broker::connect(cluster, standalone.endpoint.clone(), None).await?;
    let queues = Queues::count(&connection, standalone).await;
    connection.close().await;
    let queues = queues?;
    for entry in entries {
        entry.freshness = Freshness::Current;
        entry.ready = true;
        entry.reason = "Standalone".into();
        entry.message.clear();
        if entry.kind == "EventConsumer" {
            let binding = standalone.binding(Kind::Consumer, &entry.name)?;
            binding
                .consumer
                .iter()
                .for_each(|it| queues.describe(it, entry));
        } else if entry.kind == "EventExchange" {
            let resource = cluster.get::<EventExchange>(&entry.name.parse()?).await?;
            let name = resource.and_then(|it| it.spec.exchange_name(&it.name_any()).ok());
            entry.unrouted = name.and_then(|name| queues.letters(&unrouted_queue(&name)));
        }
    }
    Ok(())
}

impl Queues {
    async fn count(connection: &Connection, standalone: &Standalone) -> Result<Self> {
        let mut queues = BTreeMap::new();
        for queue in &standalone.topology.queues {
            match count(connection, &queue.name).await {
                Ok(counted) => drop(queues.insert(queue.name.clone(), counted)),
                Err(error) if error.kind == ErrorKind::Refused(404) => {}
                Err(error) => {
                    return Err(error.during(format_args!("counting {}", queue.name)).into());
                }
            }
        }
        Ok(Self(queues))
    }

    /// A command that reads a queue holds its letters, so their number is not known meanwhile.
    fn letters(&self, queue: &str) -> Option<u64> {
        Some(self.0.get(queue).filter(|it| it.subscribers == 0)?.messages)
    }

    fn describe(&self, binding: &ConsumerBinding, entry: &mut Entry) {
        let mut dead_queues = binding.events.iter().map(|it| &it.dead_queue);
        entry.has_queues = dead_queues.all(|name| self.0.contains_key(name));
        if !entry.has_queues {
            entry.ready = false;
            entry.reason = "NotDeclared".into();
            entry.message = "its queues are made when a process with these manifests starts".into();
        } else if let Some(ordering) = &binding.options.ordering {
            let partitions = || {
                ordering
                    .partitions
                    .iter()
                    .map(|it| self.0.get(&it.work.queue))
            };
            entry.counts.pending = partitions().map(|it| Some(it?.messages)).sum();
            entry.counts.consumers = partitions().map(|it| Some(it?.subscribers)).min().flatten();
            entry.counts.dead = self.letters(&ordering.dead.queue);
            entry.blocked = self
                .letters(&ordering.blocked.queue)
                .map(|notices| notices > 0);
        } else {
            self.describe_types(binding, entry);
        }
    }

    fn describe_types(&self, binding: &ConsumerBinding, entry: &mut Entry) {
        for (status, event) in entry.events.iter_mut().zip(&binding.events) {
            let is_its_retry = |name: &str| matches!(role_of(name), Some((consumer, Some(of), Role::Retry)) if *consumer == *entry.name && of == event.event_type);
            let retries = self.0.iter().filter(|(name, _)| is_its_retry(name));
            let work = self.0.get(&event.work_queue);
            // AtMostOnce messages are fetched one by one, so the queue shows no subscriber.
            let subscribed = work.filter(|_| event.delivery != DeliveryGuarantee::AtMostOnce);
            status.counts.pending = work.map(|it| it.messages);
            status.counts.retrying = Some(retries.map(|(_, it)| it.messages).sum());
            status.counts.dead = self.letters(&event.dead_queue);
            status.counts.consumers = subscribed.map(|it| it.subscribers);
        }
        let sum = |count: fn(&Counts) -> Option<u64>| {
            entry.events.iter().map(|it| count(&it.counts)).sum()
        };
        entry.counts.pending = sum(|it| it.pending);
        entry.counts.retrying = sum(|it| it.retrying);
        entry.counts.dead = sum(|it| it.dead);
        entry.counts.consumers = sum(|it| it.consumers);
    }
}

/// On a channel of its own, which a missing queue closes.
async fn count(connection: &Connection, queue: &str) -> Result<Queue, Error> {
    let channel = TopologyChannel::open(connection, TIMEOUT).await?;
    let counts = channel.count(queue).await?;
    channel.close().await?;
    Ok(Queue {
        messages: counts.ready as u64,
        subscribers: counts.consumers as u64,
    })
}
