//! The queues and exchanges that all types of an ordered consumer share.
//!
//! With one partition, its queue is bound to the event exchange. With more, events pass through a
//! headers exchange, which picks the partition by [`BUCKET_HEADER`].

use serde::Serialize;

use super::{
    ALTERNATE_ARGUMENT, Argument, Arguments, Exchange, ExchangeBinding, ExchangeType, Queue,
    QueueBinding, binding_key, consumer_exchange,
};
use crate::{ConsumerName, EventConsumerSpec, ExchangeName, TypeName};

/// The header by which a publisher names the bucket of an event's key.
pub const BUCKET_HEADER: &str = "x-bucket";
/// How many buckets there are.
pub const BUCKETS: u8 = 64;
/// Pods repeat a notice for as long as its block lasts, and it expires this long after the last.
pub const NOTICE_MILLIS: u32 = 15_000;
/// For how many of a partition's blocks pods publish notices.
pub const MOST_NOTICES: u32 = 100;

/// For how long a pod's warning of lost order shows.
pub const WARNING_MILLIS: u32 = 3_600_000;
/// The argument of a partition that records its window.
pub const WINDOW_ARGUMENT: &str = "x-garenne-window";
/// The argument that says how long a pod may hold an event. RabbitMQ 4.2 heeds it only on the queue.
pub const TIMEOUT_ARGUMENT: &str = "x-consumer-timeout";
/// Its value: a year, since a block may last for any time.
pub const TIMEOUT_MILLIS: i64 = 365 * DAY_MILLIS;

const NOTES_FOR_EACH_EVENT: i64 = 32;
/// Follows the consumer name. No event type can spell it.
const STEM: &str = "@ordered";
const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;

/// The queues of an ordered consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OrderedQueues {
    #[serde(skip)]
    consumer: ConsumerName,
    /// The types and wildcards that reach them.
    pub types: Vec<TypeName>,
    /// How many events of a partition a pod holds.
    pub window: u16,
    /// Whether the spec names no window, and so takes that of queues that exist.
    #[serde(skip)]
    pub takes_any_window: bool,
    /// One at least.
    pub partitions: Vec<Partition>,
    /// For `startFrom`: by partition, the queue that pods drain before it.
    #[serde(skip)]
    pub past: Vec<(u8, Queue)>,
    /// Where events lie that were given up, whatever their type.
    pub dead: Queue,
    /// It holds notices while an event blocks its key, and is empty otherwise.
    pub blocked: Queue,
    /// It holds a warning for a while after a pod has seen events whose order the broker cannot keep.
    pub warnings: Queue,
    /// It stays empty. The pods that can take a partition subscribe to it, to count each other.
    pub pods: Queue,
}

/// One share of the keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Partition {
    /// Where its events wait. One pod at a time gets them.
    pub work: Queue,
    /// It holds notes on events that have not ended: a crash note for each run of one that may kill its
    /// process, and the commands that skip or edit one.
    pub suspects: Queue,
}

/// What a queue of an ordered consumer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum OrderedRole {
    /// [`Partition::work`], from 0.
    Work(u8),
    /// [`Partition::suspects`].
    Suspects(u8),
    /// One of [`OrderedQueues::past`].
    Past(u8),
    /// [`OrderedQueues::dead`].
    Dead,
    /// [`OrderedQueues::blocked`].
    Blocked,
    /// [`OrderedQueues::warnings`].
    Warnings,
    /// [`OrderedQueues::pods`].
    Pods,
}

impl OrderedRole {
    /// Its queue's name after the consumer name and a dot. It is also the routing key for copies.
    pub fn key(self) -> String {
        match self {
            Self::Work(partition) => format!("{STEM}.{partition}"),
            Self::Suspects(partition) => format!("{STEM}.{partition}.suspects"),
            Self::Past(partition) => format!("{STEM}.{partition}.past"),
            Self::Dead => format!("{STEM}.dead"),
            Self::Blocked => format!("{STEM}.blocked"),
            Self::Warnings => format!("{STEM}.warnings"),
            Self::Pods => format!("{STEM}.pods"),
        }
    }

    /// Its queue's name.
    pub fn queue(self, consumer: &str) -> String {
        format!("{consumer}.{}", self.key())
    }

    /// Reads a queue's name back, if some ordered consumer could have it.
    pub fn parse(queue: &str) -> Option<(ConsumerName, Self)> {
        let (consumer, key) = queue.split_once('.')?;
        let word = key.strip_prefix(STEM)?.split('.').nth(1)?;
        let partition = word.parse().ok().filter(|&number| number < BUCKETS);
        let candidates = match partition {
            Some(partition) => vec![
                Self::Work(partition),
                Self::Suspects(partition),
                Self::Past(partition),
            ],
            None => vec![Self::Dead, Self::Blocked, Self::Warnings, Self::Pods],
        };
        let role = candidates.into_iter().find(|role| role.key() == key)?;
        Some((consumer.parse().ok()?, role))
    }
}

/// What the names of all queues of an ordered consumer start with, and no others.
pub fn ordered_prefix(consumer: &str) -> String {
    format!("{consumer}.{STEM}.")
}

/// The partition of a message with this [`BUCKET_HEADER`], as the broker picks it.
pub fn partition_of(bucket: Option<&str>, partitions: usize) -> usize {
    let bucket = (0..BUCKETS).find(|number| Some(&*number.to_string()) == bucket);
    usize::from(bucket.unwrap_or(0)) % partitions.max(1)
}

/// The window of a partition whose queue of suspects has this `x-max-length`.
pub fn window_of(most_notes: i64) -> Option<u16> {
    let window = u16::try_from(most_notes / NOTES_FOR_EACH_EVENT).ok();
    window.filter(|&window| window > 0 && most_notes % NOTES_FOR_EACH_EVENT == 0)
}

/// The headers exchange of a consumer with several partitions.
pub fn partitions_exchange(consumer: &ConsumerName) -> String {
    format!("garenne.{consumer}.partitions")
}

/// The alternate of that exchange. It leads to partition 0.
pub fn first_partition_exchange(consumer: &ConsumerName) -> String {
    format!("garenne.{consumer}.first-partition")
}

/// How the events of one entry leave the event exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventRoute {
    /// Straight to the one partition.
    Queue(QueueBinding),
    /// To the exchange that picks a partition.
    Exchange(ExchangeBinding),
}

impl OrderedQueues {
    /// Derives the queues of a spec, if it has `ordering`.
    pub fn new(consumer: &ConsumerName, spec: &EventConsumerSpec) -> Option<Self> {
        Self::made_with(consumer, spec, None)
    }

    /// The same, where queues may exist that were made with a window.
    pub fn made_with(
        consumer: &ConsumerName,
        spec: &EventConsumerSpec,
        recorded_window: Option<u16>,
    ) -> Option<Self> {
        let ordering = spec.ordering.as_ref()?;
        let partitions = ordering.partitions.clamp(1, BUCKETS.into());
        let takes_any_window = ordering.window.is_none();
        let window = recorded_window.filter(|_| takes_any_window);
        let window = window.unwrap_or(ordering.new_window());
        let queue = |role: OrderedRole| Queue::new(role.queue(consumer), "quorum");
        // With a limit, the broker would bury the head of a partition and let its successors pass.
        let unlimited = |role| queue(role).with("x-delivery-limit", -1);
        let dead = unlimited(OrderedRole::Dead);
        // The two lengths bound what pods can write. And since the broker refuses to declare a queue
        // with another length, they keep `partitions` and `window` from changing unnoticed.
        let most_notices = 4 * i64::from(MOST_NOTICES) * i64::from(partitions);
        let most_notes = NOTES_FOR_EACH_EVENT * i64::from(window);
        let partition = |number| Partition {
            work: Queue {
                single_active_consumer: true,
                ..unlimited(OrderedRole::Work(number))
                    .dead_lettering_to(&dead.name, true)
                    .with(TIMEOUT_ARGUMENT, TIMEOUT_MILLIS)
                    .with(WINDOW_ARGUMENT, i64::from(window))
            },
            suspects: unlimited(OrderedRole::Suspects(number))
                .with("x-message-ttl", DAY_MILLIS)
                .with("x-max-length", most_notes),
        };
        Some(Self {
            consumer: consumer.clone(),
            types: spec.types().cloned().collect(),
            window,
            takes_any_window,
            past: Vec::new(),
            partitions: (0..).take(partitions as usize).map(partition).collect(),
            blocked: queue(OrderedRole::Blocked)
                .with("x-message-ttl", i64::from(NOTICE_MILLIS))
                .with("x-max-length", most_notices),
            warnings: unlimited(OrderedRole::Warnings)
                .with("x-message-ttl", i64::from(WARNING_MILLIS))
                .with("x-max-length", i64::from(MOST_NOTICES)),
            pods: queue(OrderedRole::Pods),
            dead,
        })
    }

    /// Every queue with its role, in an order in which they can be declared.
    pub fn roles(&self) -> impl Iterator<Item = (OrderedRole, &Queue)> {
        let shared = [
            (OrderedRole::Blocked, &self.blocked),
            (OrderedRole::Dead, &self.dead),
            (OrderedRole::Warnings, &self.warnings),
            (OrderedRole::Pods, &self.pods),
        ];
        let of_partitions = (0..).zip(&self.partitions).flat_map(|(number, partition)| {
            [
                (OrderedRole::Suspects(number), &partition.suspects),
                (OrderedRole::Work(number), &partition.work),
            ]
        });
        let past = self
            .past
            .iter()
            .map(|(number, queue)| (OrderedRole::Past(*number), queue));
        shared.into_iter().chain(past).chain(of_partitions)
    }

    /// Gives the partitions for which `has_past` holds a queue for their past, made like themselves.
    pub fn with_past(mut self, has_past: impl Fn(&str) -> bool) -> Self {
        let queues = (0..).zip(&self.partitions).map(|(number, partition)| {
            let name = OrderedRole::Past(number).queue(&self.consumer);
            (
                number,
                Queue {
                    name,
                    ..partition.work.clone()
                },
            )
        });
        self.past = queues.filter(|(_, queue)| has_past(&queue.name)).collect();
        self
    }

    /// The exchanges between the event exchange and the partitions, each after its alternate.
    pub fn exchanges(&self) -> Vec<Exchange> {
        if self.partitions.len() == 1 {
            return Vec::new();
        }
        let first = first_partition_exchange(&self.consumer);
        // The argument overrides a policy. An exchange that is its own alternate has none.
        let arguments = Arguments::from([(ALTERNATE_ARGUMENT, Argument::Text(first.clone()))]);
        let exchange = |name, kind| Exchange {
            name,
            kind,
            arguments: arguments.clone(),
        };
        vec![
            exchange(first, ExchangeType::Fanout),
            exchange(partitions_exchange(&self.consumer), ExchangeType::Headers),
        ]
    }

    /// The bindings of those exchanges. All must exist before the first [`Self::event_route`].
    pub fn bucket_bindings(&self) -> Vec<QueueBinding> {
        let [first, _, ..] = &self.partitions[..] else {
            return Vec::new();
        };
        let rest = first_partition_exchange(&self.consumer);
        let by_bucket = (0..BUCKETS).zip(self.partitions.iter().cycle());
        let by_bucket = by_bucket.map(|(bucket, partition)| QueueBinding {
            bucket: Some(bucket),
            // The exchange ignores the key, which only tells a queue's bindings apart.
            ..QueueBinding::new(
                partitions_exchange(&self.consumer),
                bucket.to_string(),
                &partition.work.name,
            )
        });
        let to_first = QueueBinding::new(rest, String::new(), &first.work.name);
        [to_first].into_iter().chain(by_bucket).collect()
    }

    /// The bindings of the consumer's own exchange: one for each queue.
    pub fn copy_bindings(&self) -> Vec<QueueBinding> {
        let exchange = consumer_exchange(&self.consumer);
        self.roles()
            .map(|(role, queue)| QueueBinding::new(exchange.clone(), role.key(), &queue.name))
            .collect()
    }

    /// The binding through which the events of a type or a wildcard arrive.
    pub fn event_route(&self, exchange: &ExchangeName, entry: &TypeName) -> EventRoute {
        let key = binding_key(entry);
        match &self.partitions[..] {
            [only] => EventRoute::Queue(QueueBinding::new(
                exchange.to_string(),
                key,
                &only.work.name,
            )),
            _ => EventRoute::Exchange(ExchangeBinding {
                source: exchange.to_string(),
                key,
                destination: partitions_exchange(&self.consumer),
            }),
        }
    }
}
