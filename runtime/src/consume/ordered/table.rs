//! What the binding says about one partition and the entries that share it.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use garenne_amqp::message::{Incoming, Message};
use garenne_crds::{
    JsonPointer, TypeName,
    binding::{Binding, EventBinding, PartitionBinding, RoutedQueue},
};

use super::{held::Held, key::lane_of, lanes::Lane};
use crate::{
    consume::{admit::pause::Pause, pipeline::Pipeline, queue_config::QueueConfig},
    error::Error,
    fate::DeadReason,
    handler::{Failure, Router},
};

const RECORD_DEADLINE: Duration = Duration::from_secs(4);

type NewPipeline = Box<dyn Fn(&TypeName) -> Pipeline + Send + Sync>;

/// Makes the tables of one subscription. An entry has one pipeline for all partitions, and so one
/// pause, one rate and one bound on its handlers.
pub(crate) struct Tables {
    router: Arc<Router>,
    new_pipeline: NewPipeline,
    pipelines: Mutex<BTreeMap<TypeName, Arc<Pipeline>>>,
}

pub(super) struct Table {
    pub layout: Layout,
    pub partitions: usize,
    pub notices: RoutedQueue,
    pub warnings: Option<RoutedQueue>,
    skip: Vec<String>,
    /// Those that are retiring come last.
    entries: Vec<Arc<Entry>>,
    /// For the types that the binding does not list.
    pub unlisted: Arc<Entry>,
}

/// A change to any of it takes a new channel.
#[derive(Clone, PartialEq)]
pub(super) struct Layout {
    pub queues: PartitionBinding,
    pub window: u16,
    key: Option<JsonPointer>,
}

pub(super) struct Entry {
    pub config: QueueConfig,
    pub pipeline: Arc<Pipeline>,
    pub block_reason: Option<BlockReason>,
}

/// Why an entry's events wait for another binding, or another process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BlockReason {
    Suspended,
    NoHandler,
    /// The operator binds a new type before the binding reaches the pod.
    NotDeclared,
}

impl Entry {
    /// Sends one of the consumer's own records, once.
    pub async fn send(&self, to: &RoutedQueue, record: Message) -> Result<(), Error> {
        let settler = &self.pipeline.settler;
        let send = settler.send(&self.config, &to.route, record, Some(RECORD_DEADLINE));
        send.await
    }

    pub fn report(&self, error: Error, step: impl Display) {
        self.pipeline.hooks.failure(&error.during(step));
    }
}

impl BlockReason {
    /// What a notice says of it. Nobody needs to be told of what they have suspended.
    pub fn failure(self) -> Option<Failure> {
        let (code, detail) = match self {
            Self::Suspended => return None,
            Self::NoHandler => ("NO_HANDLER", "no handler of this process takes its type"),
            Self::NotDeclared => ("NOT_DECLARED", "the binding does not list its type"),
        };
        Some(Failure::dead(DeadReason::Unhandled, code).with_detail(detail))
    }
}

impl Tables {
    pub fn new(router: Arc<Router>, new_pipeline: NewPipeline) -> Self {
        Self {
            router,
            new_pipeline,
            pipelines: Mutex::default(),
        }
    }

    /// Gives nothing unless the binding has this partition, and an entry that can be handled now.
    pub(super) fn of(&self, binding: &Binding, partition: usize) -> Option<Table> {
        let consumer = binding.consumer.as_ref()?;
        let ordering = consumer.options.ordering.as_ref()?;
        let queues = ordering.partitions.get(partition)?;
        let config_of =
            |event: &EventBinding| QueueConfig::of(binding, consumer, event, &queues.work.queue);

        let mut entries = Vec::new();
        for event in &consumer.events {
            let config = config_of(event);
            let has_handlers =
                self.router.serves(&event.event_type) && config.check(&self.router).is_ok();
            let block_reason = match () {
                () if config.suspend => Some(BlockReason::Suspended),
                () if !has_handlers => Some(BlockReason::NoHandler),
                () => None,
            };
            let pipeline = self.pipeline(&event.event_type);
            pipeline.gate.configure(&config);
            entries.push(Arc::new(Entry {
                config,
                pipeline,
                block_reason,
            }));
        }
        entries.sort_by_key(|entry| entry.config.event.retiring);
        entries.iter().find(|entry| entry.block_reason.is_none())?;

        let rest = consumer.shared_entry()?;
        Some(Table {
            layout: Layout {
                queues: queues.clone(),
                window: consumer.window(),
                key: ordering.key.clone(),
            },
            partitions: ordering.partitions.len(),
            notices: ordering.blocked.clone(),
            warnings: ordering.warnings.clone(),
            skip: ordering.skip.clone(),
            entries,
            unlisted: Arc::new(Entry {
                config: config_of(&rest),
                pipeline: self.pipeline(&rest.event_type),
                block_reason: Some(BlockReason::NotDeclared),
            }),
        })
    }

    /// Ends the pauses whose events have gone to another process.
    pub(super) fn end_untried_pauses(&self) {
        for pipeline in self.pipelines().values() {
            pipeline.gate.end_pause_if_untried();
        }
    }

    pub(super) fn any_pause(&self, test: impl Fn(&Pause) -> bool) -> bool {
        let pipelines = self.pipelines();
        pipelines.values().any(|it| test(&it.gate.pause))
    }

    fn pipeline(&self, entry: &TypeName) -> Arc<Pipeline> {
        let new = || Arc::new((self.new_pipeline)(entry));
        self.pipelines()
            .entry(entry.clone())
            .or_insert_with(new)
            .clone()
    }

    fn pipelines(&self) -> MutexGuard<'_, BTreeMap<TypeName, Arc<Pipeline>>> {
        self.pipelines
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    pub fn entry_of(&self, incoming: &Incoming) -> &Arc<Entry> {
        let named = incoming.message.properties.message_type.as_deref();
        let found = match (incoming.routing_key().or(named), &self.entries[..]) {
            (Some(key), entries) => entries
                .iter()
                .find(|it| it.config.event.event_type.covers(key)),
            (None, [only]) => Some(only),
            (None, _) => None,
        };
        found.unwrap_or(&self.unlisted)
    }

    pub fn lane_of(&self, incoming: &Incoming) -> Lane {
        let entry = self.entry_of(incoming);
        let is_listed = entry.block_reason != Some(BlockReason::NotDeclared);
        let format = is_listed.then_some(entry.config.event.format);
        let limit = entry.pipeline.settler.sender.max_event_size;
        lane_of(&incoming.message, self.layout.key.as_deref(), format, limit)
    }

    /// Whether the spec gives this event up.
    pub fn skips(&self, held: &Held) -> bool {
        !self.skip.is_empty() && self.skip.iter().any(|id| id == held.id())
    }

    pub fn is_paused(&self) -> bool {
        let mut pipelines = self.entries.iter().map(|entry| &entry.pipeline);
        pipelines.any(|pipeline| pipeline.gate.pause.is_active())
    }
}
