//! What the runtime needs from a broker. `amqp` is RabbitMQ, and `memory` is the test kit's.
//!
//! A [`Transport`] publishes, and opens a [`Connection`] for each subscription. That opens a
//! [`Channel`] for each work queue.

pub(crate) mod amqp;
#[cfg(feature = "testing")]
pub(crate) mod memory;

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use garenne_crds::binding::{ConsumerBinding, EventBinding};
use tokio_util::sync::CancellationToken;

use crate::{
    error::Error,
    message::{Message, dead_letter::DeadLetter, headers},
};

/// A broker, as the user of one binding sees it.
pub(crate) trait Transport: Send + Sync {
    /// Sends a message and waits for its confirm. With no deadline it waits out an outage or an
    /// alarm, and once the message has left, as long as its channel lives.
    fn publish(
        &self,
        message: Box<Outgoing>,
        deadline: Option<Duration>,
    ) -> BoxFuture<'_, Result<(), Error>>;

    /// Waits until there is a connection that is not blocked.
    #[cfg(feature = "postgres")]
    fn ready_to_publish(&self) -> BoxFuture<'_, ()>;

    /// The time by which its queues' delays pass.
    fn now(&self) -> SystemTime;

    /// Starts to connect, for consuming.
    fn connect(&self, consumer: &str) -> Arc<dyn Connection>;

    /// Moves dead letters back to their work queue, and gives their number. Those with a
    /// [`ReplayRisk`](crate::message::dead_letter::ReplayRisk) stay.
    fn replay_dead<'a>(&'a self, replay: Replay<'a>) -> BoxFuture<'a, Result<usize, Error>>;
}

/// A connection for consuming, which is made again whenever it is lost.
pub(crate) trait Connection: Send + Sync {
    /// Waits until it is open. The token is cancelled when it is lost, or another takes its place.
    fn opened(&self) -> BoxFuture<'_, CancellationToken>;

    /// Opens a channel for one queue, whose subscription may hold `prefetch` messages.
    fn open_channel<'a>(
        &'a self,
        queue: &'a str,
        prefetch: u16,
    ) -> BoxFuture<'a, Result<Arc<dyn Channel>, Error>>;

    /// How often a [`Channel::get`] should check that the queues answer, if they can fail to.
    fn probe_interval(&self) -> Option<Duration>;

    fn close(&self) -> BoxFuture<'_, ()>;
}

/// A channel to one queue. The queue takes back what is unacknowledged when the channel closes.
pub(crate) trait Channel: Send + Sync {
    /// Takes one message. Do not drop the call half way: the broker may have handed one out.
    fn get(&self) -> BoxFuture<'_, Result<Option<Incoming>, Error>>;

    /// How many messages the last [`Self::get`] has left in the queue.
    fn left_by_get(&self) -> usize;

    /// Waits until another [`Self::get`] is worthwhile. A broker that cannot tell waits `pause`.
    fn wait_before_get(&self, pause: Duration) -> BoxFuture<'_, ()>;

    /// Has the queue push its messages, which come out of [`Self::poll_delivery`].
    fn subscribe(&self, place: Place) -> BoxFuture<'_, Result<(), Error>>;

    /// How many subscriptions its queue has. Those that stand by are not counted.
    fn subscribers(&self) -> BoxFuture<'_, Result<usize, Error>>;

    /// Tells the test kit what waits for a person, so that a test does not.
    fn note_standstill(&self, _: Standstill) {}

    /// The subscription's next message. An error ends the subscription.
    fn poll_delivery(&self, cx: &mut Context<'_>) -> Poll<Result<Incoming, Error>>;

    /// Ends the subscription. Send no ack meanwhile, which would make room for another message.
    /// Those that have arrived still come out of [`Self::poll_delivery`].
    fn unsubscribe(&self) -> BoxFuture<'_, Result<(), Error>>;

    /// Acknowledges a delivery, at a coming [`Self::poll_acks`].
    fn ack(&self, tag: u64);

    /// Sends the acks that are due, and wakes the task when further ones are.
    fn poll_acks(&self, cx: &mut Context<'_>, unfinished: Unfinished);

    /// Whether this delivery's ack is yet to be sent.
    fn is_unacked(&self, tag: u64) -> bool;

    /// Ready once the queue has taken back any of the channel's messages. Close it then, for the rest.
    fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()>;

    /// Sends the remaining acks, and closes.
    fn close(&self) -> BoxFuture<'_, ()>;
}

/// Where a subscription lines up for a queue that has a single active consumer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Last,
    Next,
}

/// The blocks of a partition.
#[cfg_attr(not(feature = "testing"), expect(dead_code))]
pub(crate) struct Standstill<'a> {
    /// How many events the channel holds, if none of them can go on.
    pub held: Option<usize>,
    pub notices: &'a [&'a Message],
}

/// A message to send.
#[derive(Clone)]
pub(crate) struct Outgoing {
    /// Empty for the default exchange, where the routing key is a queue's name.
    pub exchange: String,
    pub routing_key: String,
    /// Whether reaching no queue is a failure. The broker confirms such a message either way.
    pub mandatory: bool,
    pub message: Message,
}

/// A message as a queue handed it out.
pub(crate) struct Incoming {
    /// Names the delivery on its channel.
    pub tag: u64,
    pub redelivered: bool,
    /// The routing key, unless it came through an exchange for copies.
    pub published_as: Option<String>,
    pub message: Arc<Message>,
}

impl Incoming {
    /// Whether this attempt was handed out before, as this message or as the one that it copies.
    pub fn may_have_run(&self) -> bool {
        let all = &self.message.properties.headers;
        self.redelivered || all.get(headers::REDELIVERED).is_some()
    }

    /// Whether another copy of it may be handled too.
    pub fn is_resend(&self) -> bool {
        self.message.properties.headers.is_resend()
    }

    /// Whether a handler has failed on it before.
    pub fn has_failed(&self) -> bool {
        let all = &self.message.properties.headers;
        all.attempt() > 1 || all.get(headers::POSTPONED_AT).is_some()
    }

    /// How often this attempt has gone back to a quorum queue, as this message or as its original.
    pub fn returns(&self) -> u32 {
        let all = &self.message.properties.headers;
        // On a first delivery the broker's header can only be a producer's.
        let own = all
            .number(headers::DELIVERY_COUNT)
            .filter(|_| self.redelivered);
        own.unwrap_or(0).saturating_add(self.inherited_returns())
    }

    /// Those of the returns that its original had.
    pub fn inherited_returns(&self) -> u32 {
        let inherited = self.of_copy(headers::RETURNS);
        inherited.and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// The routing key that the event was published with, if that is known.
    pub fn routing_key(&self) -> Option<&str> {
        let of_copy = || self.message.properties.headers.text(headers::EVENT_TYPE);
        self.published_as.as_deref().or_else(of_copy)
    }

    /// A header that counts only where a consumer has written it.
    pub fn of_copy(&self, name: &str) -> Option<String> {
        let all = &self.message.properties.headers;
        self.published_as.is_none().then(|| all.scalar(name))?
    }
}

/// What a channel's unfinished deliveries are doing, and so whether acks should wait for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unfinished {
    /// There are none.
    None,
    /// All are computing or queued for a core. They finish within microseconds, and in any order.
    Computing,
    /// One at least awaits something, which may take any time.
    Awaiting,
}

/// Which dead letters to replay.
pub(crate) struct Replay<'a> {
    pub consumer_name: &'a str,
    pub consumer: &'a ConsumerBinding,
    pub event: &'a EventBinding,
    pub limit: usize,
}

impl Replay<'_> {
    /// Whether a letter is of the entry, and nothing speaks against replaying it.
    pub fn takes(&self, letter: &DeadLetter) -> bool {
        let is_shared = self.consumer.options.ordering.is_some();
        let is_own = |event_type| self.event.event_type.covers(event_type);
        letter.risk(self.event).is_none()
            && (!is_shared || letter.routing_key().is_some_and(is_own))
    }
}
