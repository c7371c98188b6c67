//! What the binding says about one entry of one consumer.

use std::{sync::Arc, time::Duration};

use garenne_crds::{
    DeliveryGuarantee, ExchangeName, OnFailure, TypeName,
    binding::{Binding, ConsumerBinding, ConsumerOptions, EventBinding},
};

use crate::{
    config::LiveBinding,
    error::{Error, ErrorKind},
    handler::Router,
    telemetry::metrics::DeliveryMetrics,
};

/// Waiting and handling together stay below the 30 minutes after which the broker takes a message
/// back.
const LONGEST_HOLD: Duration = Duration::from_secs(28 * 60);
/// Keeps a short `handlerTimeout` from sending a backlog round and round.
const SHORTEST_WAIT: Duration = Duration::from_secs(15);

/// How one work queue is consumed. A change to any of it takes a new channel.
#[derive(PartialEq)]
pub(crate) struct QueueConfig {
    pub consumer: Arc<str>,
    /// The entry's type or wildcard.
    pub entry: Arc<str>,
    pub queue: Arc<str>,
    pub metrics: DeliveryMetrics,
    pub event: EventBinding,
    pub options: ConsumerOptions,
    pub exchange: ExchangeName,
    pub copy_exchange: String,
    pub prefetch: u16,
    pub concurrency: u16,
    pub handler_timeout: Duration,
    pub suspend: bool,
    /// Set with `ordering`.
    pub on_failure: Option<OnFailure>,
}

impl QueueConfig {
    /// The settings under which this entry's handlers run, or why they may not. `None` if the binding
    /// lacks the entry.
    pub fn new(
        binding: &Binding,
        entry: &TypeName,
        router: &Router,
    ) -> Option<Result<Self, Error>> {
        let (consumer, event) = find_event(binding, entry).ok()?;
        let config = Self::of(binding, consumer, event, &event.work_queue);
        Some(config.check(router).map(|()| config))
    }

    /// The settings of an entry in this queue.
    pub fn of(
        binding: &Binding,
        consumer: &ConsumerBinding,
        event: &EventBinding,
        queue: &str,
    ) -> Self {
        let entry = &event.event_type;
        // To the broker, 0 means no limit.
        let prefetch = event.options.prefetch.unwrap_or(consumer.prefetch).max(1);
        let mut options = consumer.options.clone();
        Self {
            consumer: binding.name.as_str().into(),
            entry: entry.as_str().into(),
            queue: queue.into(),
            metrics: DeliveryMetrics::new(&binding.name, entry),
            event: event.clone(),
            on_failure: options.ordering.take().map(|ordering| ordering.on_failure),
            options,
            exchange: binding.exchange.clone(),
            copy_exchange: consumer.copy_exchange.clone(),
            prefetch,
            concurrency: event.options.concurrency.unwrap_or(prefetch).max(1),
            handler_timeout: consumer.handler_timeout.as_duration(),
            suspend: event.options.suspend.unwrap_or(consumer.suspend),
        }
    }

    /// Fails if a handler may not run under these settings.
    pub fn check(&self, router: &Router) -> Result<(), Error> {
        let insisting = router
            .of_entry(&self.event.event_type)
            .find(|handlers| handlers.need_at_most_once());
        let Some(handlers) = insisting.filter(|_| !self.at_most_once()) else {
            return Ok(());
        };
        let why = format!(
            "a handler of {} must not run twice, and consumer {} would retry it: \
             set `delivery: AtMostOnce` on the entry {} of spec.events",
            handlers.event_type, self.consumer, self.entry
        );
        Err(Error::new(ErrorKind::InvalidHandlers, why))
    }

    /// The entry as the binding has it now, or as it was if it has left.
    pub fn current_event(&self, binding: &LiveBinding) -> EventBinding {
        match find_event(&binding.current(), &self.entry) {
            Ok((_, event)) => event.clone(),
            Err(_) => self.event.clone(),
        }
    }

    /// How long a message may wait for its handlers to start.
    pub fn longest_wait(&self) -> Duration {
        let until_taken_back = LONGEST_HOLD.saturating_sub(self.handler_timeout);
        self.handler_timeout
            .min(until_taken_back)
            .max(SHORTEST_WAIT)
    }

    pub fn is_ordered(&self) -> bool {
        self.on_failure.is_some()
    }

    pub fn at_most_once(&self) -> bool {
        self.event.delivery == DeliveryGuarantee::AtMostOnce
    }

    pub fn is_wildcard(&self) -> bool {
        self.event.event_type.wildcard_prefix().is_some()
    }
}

/// Finds an entry in a consumer's binding, by its type or wildcard.
pub(crate) fn find_event<'a>(
    binding: &'a Binding,
    entry: &str,
) -> Result<(&'a ConsumerBinding, &'a EventBinding), Error> {
    if let Some(consumer) = &binding.consumer
        && let Some(event) = consumer
            .events
            .iter()
            .find(|event| &*event.event_type == entry)
    {
        return Ok((consumer, event));
    }
    Err(not_listed(binding, entry))
}

/// How many partitions a consumer has. None, unless it has `ordering`.
pub(crate) fn partitions(binding: &Binding) -> usize {
    let consumer = binding.consumer.as_ref();
    let ordering = consumer.and_then(|consumer| consumer.options.ordering.as_ref());
    ordering.map_or(0, |ordering| ordering.partitions.len())
}

pub(crate) fn not_listed(binding: &Binding, event_type: &str) -> Error {
    let name = &binding.name;
    let why = format!("consumer {name} does not list {event_type:?}: add it to spec.events");
    Error::new(ErrorKind::NotDeclared, why)
}
