//! Publishing with confirms.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    fmt,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use garenne_amqp::format::EncodedEvent;
use garenne_crds::OnUnroutable;
use tracing::Span;

use super::{Draft, EventSender};
use crate::{
    config::LiveBinding,
    error::{Error, ErrorKind},
    hooks::Hooks,
    telemetry::spans,
};

/// A batch is read from its iterator no further ahead of the confirms than this.
const BATCH_EVENTS: usize = 256;
const BATCH_BYTES: usize = 16 << 20;

/// Publishes the event types of one `EventPublisher`. Clones share one connection, and any number
/// of tasks may publish at once.
///
/// ```no_run
/// # #[derive(serde::Serialize)] struct OrderPlaced { order_id: String }
/// # impl garenne::EventType for OrderPlaced { const TYPE: &str = "ordering.order.placed"; }
/// # async fn run(bus: garenne::Bus, order: OrderPlaced, orders: Vec<OrderPlaced>) -> Result<(), garenne::Error> {
/// let ordering = bus.publisher("ordering")?;
/// let id = ordering.publish(&order).await?;
/// ordering.publish_batch(&orders).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Publisher {
    pub(crate) binding: LiveBinding,
    pub(crate) sender: EventSender,
    pub(crate) timeout: Duration,
    /// Wins over the binding's.
    pub(crate) on_unroutable: Option<OnUnroutable>,
    pub(crate) hooks: Arc<Hooks>,
    #[cfg(feature = "postgres")]
    pub(crate) relay_backoff: crate::backoff::Backoff,
    /// Where the relays of its outbox run. The bus waits for them before it ends publishing.
    #[cfg(feature = "postgres")]
    pub(crate) relays: crate::tasks::TaskGroup,
    /// Where those relays list their problems.
    #[cfg(feature = "postgres")]
    pub(crate) health: crate::health::HealthRegistry,
}

/// An event of a batch.
struct InBatch {
    index: usize,
    event: EncodedEvent,
    span: Span,
}

fn in_batch(index: usize, error: Error) -> Error {
    error.during(format_args!("event {} of the batch", index + 1))
}

impl Publisher {
    /// Publishes a payload or a [`Draft`], and gives the event's id. `Ok` means that the broker has
    /// the event.
    ///
    /// # Errors
    ///
    /// By the deadline of [`BusBuilder::publish_timeout`](crate::BusBuilder::publish_timeout).
    /// After [`ErrorKind::PublishNotConfirmed`] the event may still arrive, so send it again
    /// only as a [resend](Draft::resend). After any other error it will not arrive.
    pub async fn publish(&self, event: impl Into<Draft>) -> Result<String, Error> {
        let (event, span) = self.encode(event.into())?;
        self.send(&event, &span).await?;
        Ok(event.metadata.id)
    }

    /// Publishes events without waiting for each confirm in turn. `Ok` means that the broker has
    /// them all.
    ///
    /// The iterator is read as confirms come in, so it may be of any length. The events of one key
    /// keep their order: each is sent after the confirm of the one before.
    ///
    /// # Errors
    ///
    /// The first failure ends the batch. A batch is not atomic: any of its other events may have
    /// arrived.
    pub async fn publish_batch<E: Into<Draft>>(
        &self,
        events: impl IntoIterator<Item = E>,
    ) -> Result<(), Error> {
        let mut events = events.into_iter().enumerate().fuse();
        let send = |next: InBatch| async move {
            let sent = self.send(&next.event, &next.span).await;
            sent.map(|()| next.event)
                .map_err(|error| in_batch(next.index, error))
        };
        let mut unconfirmed = FuturesUnordered::new();
        // Each key that has an unconfirmed event, with those behind it. A queue may refuse one event
        // and take the next, so they are not sent ahead.
        let mut keys = HashMap::<String, VecDeque<InBatch>>::new();
        let mut count = 0;
        let mut bytes = 0;
        loop {
            while count < BATCH_EVENTS && bytes < BATCH_BYTES {
                let Some((index, event)) = events.next() else {
                    break;
                };
                let (event, span) = self
                    .encode(event.into())
                    .map_err(|error| in_batch(index, error))?;
                count += 1;
                bytes += event.body.len();
                let key = event.metadata.key.clone();
                let next = InBatch { index, event, span };
                match key.map(|key| keys.entry(key)) {
                    Some(Entry::Occupied(mut behind)) => behind.get_mut().push_back(next),
                    Some(Entry::Vacant(idle)) => {
                        idle.insert(VecDeque::new());
                        unconfirmed.push(send(next));
                    }
                    None => unconfirmed.push(send(next)),
                }
            }
            let Some(confirmed) = unconfirmed.next().await.transpose()? else {
                return Ok(());
            };
            count -= 1;
            bytes -= confirmed.body.len();
            if let Some(key) = &confirmed.metadata.key {
                match keys.get_mut(key).and_then(VecDeque::pop_front) {
                    Some(next) => unconfirmed.push(send(next)),
                    None => drop(keys.remove(key)),
                }
            }
        }
    }

    /// Checks the event and writes its body, in the caller's context and trace.
    pub(crate) fn encode(&self, draft: Draft) -> Result<(EncodedEvent, Span), Error> {
        if draft.schedule.is_some() {
            let why = "a scheduled event needs a place to wait: publish it through an outbox \
                       (the feature `postgres`)";
            return Err(Error::new(ErrorKind::InvalidEvent, why));
        }
        let binding = self.binding.current();
        let (span, trace) = spans::publish(&binding.exchange, &draft);
        let format = binding.format_of(&draft.event_type);
        let fitting = draft.check_schema(&binding);
        let encoded = fitting.and_then(|()| draft.encode(format, trace, || binding.source()));
        let checked = encoded.and_then(|event| {
            self.check_declared(&event)?;
            self.sender.check_size(&event)?;
            Ok(event)
        });
        let event = checked.inspect_err(|error| spans::failed(&span, &error.code()))?;
        spans::identify(&span, &event.metadata);
        Ok((event, span))
    }

    /// The broker would refuse an undeclared type by closing the channel, which would fail every
    /// other publish on it.
    pub(crate) fn check_declared(&self, event: &EncodedEvent) -> Result<(), Error> {
        let binding = self.binding.current();
        let event_type = event.metadata.event_type.as_str();
        if binding.publishes.contains(event_type) {
            return Ok(());
        }
        let name = &binding.name;
        let why = format!("publisher {name} does not list {event_type:?}: add it to spec.events");
        Err(Error::new(ErrorKind::NotDeclared, why))
    }

    pub(crate) async fn send(&self, event: &EncodedEvent, span: &Span) -> Result<(), Error> {
        let binding = self.binding.current();
        let on_unroutable = self.on_unroutable.unwrap_or(binding.on_unroutable);
        let send =
            self.sender
                .send_event(event, &binding.exchange, on_unroutable, Some(self.timeout));
        send.await.map_err(|error| {
            let error = error.during(format_args!("publishing {}", event.metadata.event_type));
            spans::failed(span, &error.code());
            span.in_scope(|| self.hooks.failure(&error));
            error
        })
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher")
            .field("name", &self.binding.current().name)
            .finish_non_exhaustive()
    }
}
