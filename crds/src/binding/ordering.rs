//! What the pods of an ordered consumer need beside its entries.

use serde::{Deserialize, Serialize};

use super::{Binding, ConsumerBinding, EventBinding, EventOptions, Routes, Routing};
use crate::{
    ConsumerName, DeliveryGuarantee, EventConsumerSpec, Format, JsonPointer, OnFailure, TypeName,
    topology::{OrderedQueues, OrderedRole, partition_of},
};

/// The order of a consumer, and the queues that its entries share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OrderingBinding {
    /// Where a body has its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<JsonPointer>,
    /// What becomes of an event that cannot be handled.
    pub on_failure: OnFailure,
    /// The ids to give up on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skip: Vec<String>,
    /// Set where it differs from the prefetch, which takes version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) window: Option<u16>,
    /// From 0.
    pub partitions: Vec<PartitionBinding>,
    /// The dead queue of all entries.
    pub dead: RoutedQueue,
    /// The queue for notices of blocks.
    pub blocked: RoutedQueue,
    /// The queue for warnings of lost order. A stored binding may lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warnings: Option<RoutedQueue>,
    /// The queue whose subscribers are the pods that can take a partition. A stored binding may lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<String>,
}

/// The queues of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartitionBinding {
    /// The queue to consume.
    pub work: RoutedQueue,
    /// The queue for crash notes and commands.
    pub suspects: RoutedQueue,
}

/// A queue, and the way to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RoutedQueue {
    /// Its name.
    pub queue: String,
    /// Its routing key on [`ConsumerBinding::copy_exchange`].
    pub route: String,
}

impl RoutedQueue {
    pub(super) fn new(consumer: &ConsumerName, role: OrderedRole, routing: Routing) -> Self {
        let queue = role.queue(consumer);
        let route = match routing {
            Routing::OwnExchange => role.key(),
            Routing::QueueNames => queue.clone(),
        };
        Self { queue, route }
    }
}

impl OrderingBinding {
    pub(super) fn of(
        name: &ConsumerName,
        spec: &EventConsumerSpec,
        routing: Routing,
    ) -> Option<Self> {
        let ordering = spec.ordering.as_ref()?;
        let layout = OrderedQueues::new(name, spec)?;
        let queue = |role| RoutedQueue::new(name, role, routing);
        let partition = |number| PartitionBinding {
            work: queue(OrderedRole::Work(number)),
            suspects: queue(OrderedRole::Suspects(number)),
        };
        Some(Self {
            key: ordering.key.clone(),
            on_failure: ordering.on_failure,
            skip: ordering.skip.clone(),
            window: None,
            partitions: (0..).take(layout.partitions.len()).map(partition).collect(),
            dead: queue(OrderedRole::Dead),
            blocked: queue(OrderedRole::Blocked),
            warnings: Some(queue(OrderedRole::Warnings)),
            pods: Some(layout.pods.name),
        })
    }

    /// The partition of a message with this header `x-bucket`.
    pub fn partition_of(&self, bucket: Option<&str>) -> Option<&PartitionBinding> {
        self.partitions
            .get(partition_of(bucket, self.partitions.len()))
    }
}

impl Binding {
    /// Gives an ordered consumer the window of its partitions.
    #[doc(hidden)]
    pub fn with_window(mut self, window: u16) -> Self {
        if let Some(consumer) = &mut self.consumer
            && let Some(ordering) = &mut consumer.options.ordering
        {
            ordering.window = Some(window).filter(|&window| window != consumer.prefetch);
            // A reader of version 1 would hold a prefetch of events, and unequal windows reorder them.
            let needs_2 = ordering.window.is_some() || !self.schemas.is_empty();
            self.version = if needs_2 { 2 } else { 1 };
        }
        self
    }

    /// Has pods consume the past of these partitions in their place. Copies still go to the partitions.
    #[doc(hidden)]
    pub fn with_past(mut self, numbers: &[u8]) -> Self {
        let ordering = self
            .consumer
            .iter_mut()
            .flat_map(|it| &mut it.options.ordering);
        for (number, partition) in (0..).zip(ordering.flat_map(|it| &mut it.partitions)) {
            if numbers.contains(&number) {
                partition.work.queue = OrderedRole::Past(number).queue(&self.name);
            }
        }
        self
    }
}

impl ConsumerBinding {
    /// How many events of a partition a pod holds.
    #[doc(hidden)]
    pub fn window(&self) -> u16 {
        let ordering = self.options.ordering.as_ref();
        let window = ordering.and_then(|ordering| ordering.window);
        // To the broker, 0 means no limit.
        window.unwrap_or(self.prefetch).max(1)
    }

    /// The entry that takes this type. One that is retiring gives way to its replacement.
    #[doc(hidden)]
    pub fn entry_of(&self, event_type: &str) -> Option<&EventBinding> {
        let entries = self.events.iter();
        entries
            .filter(|entry| entry.event_type.covers(event_type))
            .min_by_key(|entry| entry.retiring)
    }

    /// For an ordered consumer, an entry `*` that stands for all that its queues hold.
    #[doc(hidden)]
    pub fn shared_entry(&self) -> Option<EventBinding> {
        let ordering = self.options.ordering.as_ref()?;
        let first = &ordering.partitions.first()?.work;
        let limits = self
            .events
            .iter()
            .filter_map(|entry| entry.dead_delivery_limit);
        Some(EventBinding {
            event_type: TypeName::entry("*").ok()?,
            delivery: DeliveryGuarantee::AtLeastOnce,
            format: Format::Raw,
            max_attempts: 1,
            result_type: None,
            retiring: false,
            work_queue: first.queue.clone(),
            dead_queue: ordering.dead.queue.clone(),
            dead_delivery_limit: limits.min(),
            routes: Routes {
                work: first.route.clone(),
                retry: Vec::new(),
                dead: ordering.dead.route.clone(),
            },
            options: EventOptions::default(),
        })
    }
}

impl EventBinding {
    /// The same entry on the shared queues. Its work queue is that of the first partition.
    pub(super) fn ordered(self, consumer: &ConsumerName, routing: Routing) -> Self {
        let work = RoutedQueue::new(consumer, OrderedRole::Work(0), routing);
        let dead = RoutedQueue::new(consumer, OrderedRole::Dead, routing);
        Self {
            work_queue: work.queue,
            dead_queue: dead.queue,
            routes: Routes {
                work: work.route,
                retry: Vec::new(),
                dead: dead.route,
            },
            ..self
        }
    }
}
