//! Testing handlers with no broker.
//!
//! A [`TestBus`] is a [`Bus`] whose queues are in memory. It is made from the same manifests, and
//! runs the same code from the message to its retry or dead letter. On tokio's paused clock, delays
//! and timeouts take no time.

mod message;
mod schemas;

use std::{
    collections::BTreeMap,
    fmt,
    ops::Deref,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use garenne_amqp::{
    format::Trace,
    message::{Message as BrokerMessage, Properties, check_name, headers},
};
use garenne_crds::{
    Format,
    binding::{ConsumerBinding, EventBinding},
    topology::keep_exchange,
};
pub use message::Message;
pub use schemas::{read_schema, written_schema};
use tokio_util::sync::CancellationToken;

use crate::{
    builder::BusBuilder,
    bus::Bus,
    error::{Error, ErrorKind},
    publish::{Draft, Schedule},
    transport::memory::MemoryBroker,
};

/// A [`Bus`] in memory, which it derefs to, and a view of its queues.
///
/// ```
/// use garenne::{Bus, Event, Failure, Handler, Outcome, testing::TestBus};
///
/// const YAML: &str = "
/// apiVersion: garenne.dev/v1alpha1
/// kind: EventConsumer
/// metadata: {name: billing}
/// spec: {exchangeRef: {name: events}, events: [{type: note.written, format: Raw}]}
/// ";
///
/// async fn refuse(_: Event<String>) -> Outcome {
///     Err(Failure::reject("UNWANTED"))
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), garenne::Error> {
/// let bus = TestBus::new(Bus::builder().manifests_yaml(YAML))?;
/// bus.consumer("billing")?.with(Handler::text("note.written", refuse)).start()?;
/// bus.send_raw("note.written", "n-1", "hello")?;
/// bus.settled().await;
/// assert_eq!(bus.dead("billing")[0].code.as_deref(), Some("UNWANTED"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TestBus {
    bus: Bus,
    pub(crate) broker: Arc<MemoryBroker>,
    /// By id. Each token is cancelled once its event is due, or is cancelled itself.
    scheduled: Arc<Mutex<BTreeMap<String, CancellationToken>>>,
}

impl TestBus {
    /// The bus of a file or folder of manifests.
    ///
    /// # Errors
    ///
    /// If the manifests cannot be used.
    pub fn from_path(manifests: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::new(Bus::builder().manifests(manifests))
    }

    /// The bus of a builder's manifests, with its options and hooks. It reads no environment
    /// variable.
    ///
    /// # Errors
    ///
    /// If the builder has no manifests, or they cannot be used.
    pub fn new(builder: BusBuilder) -> Result<Self, Error> {
        let (bus, broker) = builder.build_on(MemoryBroker::new)?;
        Ok(Self {
            bus,
            broker,
            scheduled: Arc::default(),
        })
    }

    /// Gives an event to every consumer of its type, as another service's publish would, and gives
    /// its id. A consumer of `CloudEvents` gets one, and the others an envelope, or the bytes of
    /// [`Draft::bytes`]. A scheduled draft arrives when it is due, as from an outbox.
    ///
    /// # Errors
    ///
    /// If the event is invalid, no consumer lists its type, or the manifests have writers of its type
    /// and it fits the schema of none.
    pub fn send(&self, event: impl Into<Draft>) -> Result<String, Error> {
        let mut draft = event.into();
        schemas::check_as_any_writer(&draft, &self.topology())?;
        let id = draft
            .id
            .get_or_insert_with(|| uuid::Uuid::now_v7().to_string())
            .clone();
        let mut messages = Vec::new();
        for (consumer, entry) in self.entries_of(&draft.event_type)? {
            let format = match entry.format {
                Format::CloudEvents => Format::CloudEvents,
                _ if draft.is_json() => Format::Envelope,
                _ => Format::Raw,
            };
            let event = draft
                .clone()
                .encode(format, Trace::default(), || "/test".into())?;
            let message = event.to_message()?;
            messages.push((work_queue(&consumer, entry, &message), message));
        }
        let broker = self.broker.clone();
        let deliver = move || {
            for (queue, message) in messages {
                broker.enqueue(&queue, message, Some(&draft.event_type));
            }
        };
        let delay = match draft.schedule {
            Some(Schedule::At(time)) => time.duration_since(self.broker.time()).unwrap_or_default(),
            Some(Schedule::After(delay)) => delay,
            None => {
                deliver();
                return Ok(id);
            }
        };
        let over = CancellationToken::new();
        self.scheduled().insert(id.clone(), over.clone());
        let due = tokio::time::sleep(delay);
        self.broker.delay(async move {
            if over.run_until_cancelled(due).await.is_some() {
                over.cancel();
                deliver();
            }
        });
        Ok(id)
    }

    /// Cancels a scheduled event that was given to [`Self::send`], and gives whether that came in time.
    pub fn cancel(&self, event_id: &str) -> bool {
        let waiting = self
            .scheduled()
            .remove(event_id)
            .filter(|over| !over.is_cancelled());
        waiting.inspect(CancellationToken::cancel).is_some()
    }

    fn scheduled(&self) -> MutexGuard<'_, BTreeMap<String, CancellationToken>> {
        self.scheduled
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Like [`Self::send`] for any body, with `id` as its `message_id`: for `format: Raw`, and for
    /// poison.
    ///
    /// # Errors
    ///
    /// As [`Self::send`].
    pub fn send_raw(
        &self,
        event_type: &str,
        id: &str,
        body: impl Into<Vec<u8>>,
    ) -> Result<(), Error> {
        let properties = Properties {
            message_id: Some(check_name(id)?.into()),
            ..Properties::default()
        };
        let message = BrokerMessage {
            properties,
            body: body.into().into(),
        };
        for (consumer, entry) in self.entries_of(check_name(event_type)?)? {
            let queue = work_queue(&consumer, entry, &message);
            self.broker
                .enqueue(&queue, message.clone(), Some(event_type));
        }
        Ok(())
    }

    /// The entries that take this type, on whichever exchange.
    fn entries_of(&self, event_type: &str) -> Result<Vec<(ConsumerBinding, EventBinding)>, Error> {
        let mut entries = Vec::new();
        for consumer in self.topology().into_iter().filter_map(|it| it.consumer) {
            let entry = consumer.entry_of(event_type).cloned();
            entries.extend(entry.map(|entry| (consumer, entry)));
        }
        if entries.is_empty() {
            let why = format!("no consumer lists {event_type}");
            return Err(Error::new(ErrorKind::UnroutableEvent, why));
        }
        Ok(entries)
    }

    /// Waits until no handler runs, no retry or scheduled event is to come, and the started
    /// consumers' queues are empty. An event that blocks its key is not waited for, nor are those behind it.
    pub async fn settled(&self) {
        self.broker.settled().await;
    }

    /// The events that publishers and results have published, in order.
    pub fn published(&self) -> Vec<Message> {
        self.published_to(|exchange| !exchange.is_empty())
    }

    /// Those of them that no consumer takes, and that `onUnroutable: Keep` has kept.
    pub fn unrouted(&self) -> Vec<Message> {
        let bindings = self.topology();
        let keeping = Vec::from_iter(bindings.iter().map(|it| keep_exchange(&it.exchange)));
        self.published_to(|exchange| keeping.contains(exchange))
    }

    fn published_to(&self, is_chosen: impl Fn(&String) -> bool) -> Vec<Message> {
        let formats: BTreeMap<_, _> = self
            .topology()
            .into_iter()
            .flat_map(|it| it.formats)
            .collect();
        let format_of = |event_type: &str| formats.get(event_type).copied().unwrap_or_default();
        self.broker
            .published()
            .iter()
            .filter(|sent| is_chosen(&sent.exchange))
            .map(|sent| {
                Message::new(
                    &sent.routing_key,
                    format_of(&sent.routing_key),
                    &sent.message,
                )
            })
            .collect()
    }

    /// Every copy that has gone to a retry queue of this consumer, by type and then in order. An
    /// ordered consumer makes none.
    ///
    /// # Panics
    ///
    /// If there is no such consumer, as do [`Self::dead`] and [`Self::pending`]. A misspelt name
    /// must fail the test.
    #[track_caller]
    pub fn retried(&self, consumer: &str) -> Vec<Message> {
        let published = self.broker.published();
        let mut retried = Vec::new();
        for event in self.binding_of(consumer).events {
            for sent in &published {
                if event.routes.retry.contains(&sent.routing_key) {
                    retried.push(Message::new(&event.event_type, event.format, &sent.message));
                }
            }
        }
        retried
    }

    /// What lies in this consumer's dead queues.
    #[track_caller]
    pub fn dead(&self, consumer: &str) -> Vec<Message> {
        let consumer = self.binding_of(consumer);
        let mut queues: Vec<_> = consumer.events.iter().map(|it| &it.dead_queue).collect();
        queues.dedup();
        self.ready_in(&consumer, queues)
    }

    /// What lies in this consumer's work queues, with no handler that has taken it.
    #[track_caller]
    pub fn pending(&self, consumer: &str) -> Vec<Message> {
        let consumer = self.binding_of(consumer);
        self.ready_in(&consumer, work_queues(&consumer))
    }

    /// The events that block their keys in this ordered consumer.
    #[track_caller]
    pub fn blocked(&self, consumer: &str) -> Vec<Message> {
        let consumer = self.binding_of(consumer);
        let mut messages = Vec::new();
        for queue in work_queues(&consumer) {
            let notices = self.broker.notices(queue);
            messages.extend(
                notices
                    .iter()
                    .map(|notice| view(&consumer, queue, None, notice)),
            );
        }
        messages
    }

    fn ready_in(&self, consumer: &ConsumerBinding, queues: Vec<&String>) -> Vec<Message> {
        let mut messages = Vec::new();
        for queue in queues {
            for stored in self.broker.ready(queue) {
                let published_as = stored.published_as.as_deref();
                messages.push(view(consumer, queue, published_as, &stored.message));
            }
        }
        messages
    }

    #[track_caller]
    fn binding_of(&self, consumer: &str) -> ConsumerBinding {
        let found = self
            .topology()
            .into_iter()
            .find_map(|binding| binding.consumer.filter(|_| binding.name == consumer));
        let Some(found) = found else {
            panic!("the manifests have no consumer {consumer:?}")
        };
        found
    }
}

fn work_queue(consumer: &ConsumerBinding, entry: EventBinding, message: &BrokerMessage) -> String {
    let bucket = message.properties.headers.text(headers::BUCKET);
    let ordering = consumer.options.ordering.as_ref();
    let partition = ordering.and_then(|ordering| ordering.partition_of(bucket));
    partition.map_or(entry.work_queue, |partition| partition.work.queue.clone())
}

fn work_queues(consumer: &ConsumerBinding) -> Vec<&String> {
    match &consumer.options.ordering {
        Some(ordering) => ordering
            .partitions
            .iter()
            .map(|it| &it.work.queue)
            .collect(),
        None => consumer.events.iter().map(|it| &it.work_queue).collect(),
    }
}

fn view(
    consumer: &ConsumerBinding,
    queue: &str,
    published_as: Option<&str>,
    message: &BrokerMessage,
) -> Message {
    let named = published_as.or(message.properties.headers.text(headers::EVENT_TYPE));
    let of_queue = || {
        consumer
            .events
            .iter()
            .find(|it| it.work_queue == queue || it.dead_queue == queue)
    };
    let entry = named
        .and_then(|event_type| consumer.entry_of(event_type))
        .or_else(of_queue);
    let event_type = named.or(entry.map(|entry| entry.event_type.as_str()));
    let format = entry.map_or(Format::Raw, |entry| entry.format);
    Message::new(event_type.unwrap_or_default(), format, message)
}

impl Deref for TestBus {
    type Target = Bus;

    fn deref(&self) -> &Bus {
        &self.bus
    }
}

impl fmt::Debug for TestBus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestBus").field(&self.bus).finish()
    }
}
