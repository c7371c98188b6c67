//! What the runtime needs from a broker. `rabbitmq` is the real one, and `memory` the test kit's.
//!
//! A [`Transport`] publishes, and opens a [`Connection`] for each subscription. That opens a
//! [`Channel`] for each work queue.

#[cfg(feature = "testing")]
pub(crate) mod memory;
pub(crate) mod rabbitmq;

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use garenne_amqp::{
    client::{Hold, Unfinished},
    letter::DeadLetter,
    message::{Incoming, Message, Outgoing},
};
use garenne_crds::binding::{ConsumerBinding, EventBinding};
use tokio_util::sync::CancellationToken;

use crate::error::Error;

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
    /// [`ReplayRisk`](garenne_amqp::letter::ReplayRisk) stay.
    fn replay_dead<'a>(&'a self, replay: Replay<'a>) -> BoxFuture<'a, Result<usize, Error>>;
}

/// A connection for consuming, which is made again whenever it is lost.
pub(crate) trait Connection: Send + Sync {
    /// Waits until it is open. The token is cancelled when it is lost, or another takes its place.
    fn opened(&self) -> BoxFuture<'_, CancellationToken>;

    /// Opens a channel for one queue, whose subscription may hold `prefetch` messages. A partition
    /// that this process declares, and that was made with another window, gets that.
    fn open_channel<'a>(
        &'a self,
        queue: &'a str,
        prefetch: u16,
    ) -> BoxFuture<'a, Result<Arc<dyn Channel>, Error>>;

    /// How often a [`Channel::get`] should check that the queues answer, if they can fail to.
    fn probe_interval(&self) -> Option<Duration>;

    fn close(&self) -> BoxFuture<'_, ()>;
}

/// A channel to one queue. What has no comment here is as for a
/// [`QueueChannel`](garenne_amqp::client::QueueChannel).
pub(crate) trait Channel: Send + Sync {
    fn prefetch(&self) -> u16;

    fn get(&self) -> BoxFuture<'_, Result<Option<Incoming>, Error>>;

    fn left_by_get(&self) -> usize;

    /// Waits until another [`Self::get`] is worthwhile. A broker that cannot tell waits `pause`.
    fn wait_before_get(&self, pause: Duration) -> BoxFuture<'_, ()>;

    fn subscribe(&self, hold: Hold) -> BoxFuture<'_, Result<(), Error>>;

    fn subscribers(&self) -> BoxFuture<'_, Result<usize, Error>>;

    fn wait_for_other_readers(&self) -> BoxFuture<'_, Result<bool, Error>>;

    /// Tells the test kit what waits for a person, so that a test does not.
    fn report_blocks(&self, _: PartitionBlocks) {}

    fn poll_delivery(&self, cx: &mut Context<'_>) -> Poll<Result<Incoming, Error>>;

    fn unsubscribe(&self) -> BoxFuture<'_, Result<(), Error>>;

    fn ack(&self, tag: u64);

    fn poll_acks(&self, cx: &mut Context<'_>, unfinished: Unfinished);

    fn is_unacked(&self, tag: u64) -> bool;

    fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()>;

    fn close(&self) -> BoxFuture<'_, ()>;
}

/// The blocks of a partition.
#[cfg_attr(not(feature = "testing"), expect(dead_code))]
pub(crate) struct PartitionBlocks<'a> {
    /// How many events the channel holds, if none of them can go on.
    pub held: Option<usize>,
    pub notices: &'a [&'a Message],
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
