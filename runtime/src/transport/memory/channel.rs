//! A channel to one queue in memory. No call of it takes time, so a test's paused clock shows only
//! the delays of the YAML and of the handlers.

use std::{
    collections::BTreeMap,
    future::ready,
    sync::{Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use garenne_amqp::{
    client::{Hold, Unfinished},
    message::Incoming,
};
use tokio::sync::watch;
use uuid::Uuid;

use super::broker::{MemoryBroker, Queue, State, Stored};
use crate::{
    error::Error,
    transport::{Channel, PartitionBlocks},
};

pub(super) struct MemoryChannel {
    id: Uuid,
    broker: watch::Sender<State>,
    queue: String,
    prefetch: u16,
    state: Mutex<ChannelState>,
}

#[derive(Default)]
struct ChannelState {
    last_tag: u64,
    unacked: BTreeMap<u64, Stored>,
}

impl MemoryChannel {
    pub fn open(broker: &MemoryBroker, queue: &str, prefetch: u16) -> Self {
        Self {
            id: Uuid::new_v4(),
            broker: broker.state.clone(),
            queue: queue.into(),
            prefetch,
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, ChannelState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update<T: Default>(&self, change: impl FnOnce(&mut ChannelState, &mut Queue) -> T) -> T {
        let mut result = T::default();
        self.broker.send_modify(|broker| {
            result = change(&mut self.state(), broker.queue(&self.queue));
        });
        result
    }
}

impl ChannelState {
    fn take(&mut self, queue: &mut Queue) -> Option<Incoming> {
        let stored = queue.ready.pop_front()?;
        queue.unacked += 1;
        self.last_tag += 1;
        self.unacked.insert(self.last_tag, stored.clone());
        Some(Incoming {
            tag: self.last_tag,
            redelivered: stored.redelivered,
            published_as: stored.published_as,
            message: stored.message,
        })
    }

    fn release(&mut self, tag: u64, queue: &mut Queue) -> Option<Stored> {
        let message = self.unacked.remove(&tag)?;
        queue.unacked -= 1;
        queue.wake();
        Some(message)
    }

    fn requeue(&mut self, tag: u64, queue: &mut Queue) {
        if let Some(stored) = self.release(tag, queue) {
            queue.ready.push_front(Stored {
                redelivered: true,
                ..stored
            });
        }
    }
}

impl Channel for MemoryChannel {
    fn prefetch(&self) -> u16 {
        self.prefetch
    }

    fn get(&self) -> BoxFuture<'_, Result<Option<Incoming>, Error>> {
        ready(Ok(self.update(ChannelState::take))).boxed()
    }

    fn left_by_get(&self) -> usize {
        self.update(|_, queue| queue.ready.len())
    }

    fn wait_before_get(&self, _: Duration) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let mut broker = self.broker.subscribe();
            let _ = broker.wait_for(|state| state.has_ready(&self.queue)).await;
        })
    }

    fn subscribe(&self, _: Hold) -> BoxFuture<'_, Result<(), Error>> {
        self.update(|_, queue| queue.subscribers.push(self.id));
        ready(Ok(())).boxed()
    }

    fn subscribers(&self) -> BoxFuture<'_, Result<usize, Error>> {
        ready(Ok(self.update(|_, queue| queue.subscribers.len()))).boxed()
    }

    fn wait_for_other_readers(&self) -> BoxFuture<'_, Result<bool, Error>> {
        ready(Ok(true)).boxed()
    }

    fn report_blocks(&self, blocks: PartitionBlocks) {
        self.update(|_, queue| {
            queue.blocked_at = blocks.held.map(|held| (held, self.prefetch.into()));
            queue.notices = blocks.notices.iter().copied().cloned().collect();
        });
    }

    fn poll_delivery(&self, cx: &mut Context<'_>) -> Poll<Result<Incoming, Error>> {
        let delivery = self.update(|channel, queue| {
            let has_room =
                queue.delivers_to(self.id) && channel.unacked.len() < self.prefetch.into();
            let delivery = has_room.then(|| channel.take(queue)).flatten();
            if delivery.is_none() {
                queue.waiting.push(cx.waker().clone());
            }
            delivery
        });
        delivery.map_or(Poll::Pending, |delivery| Poll::Ready(Ok(delivery)))
    }

    fn unsubscribe(&self) -> BoxFuture<'_, Result<(), Error>> {
        self.update(|_, queue| queue.subscribers.retain(|&id| id != self.id));
        ready(Ok(())).boxed()
    }

    fn ack(&self, tag: u64) {
        self.update(|channel, queue| channel.release(tag, queue));
    }

    fn poll_acks(&self, _: &mut Context<'_>, _: Unfinished) {}

    fn is_unacked(&self, tag: u64) -> bool {
        self.state().unacked.contains_key(&tag)
    }

    fn poll_closed(&self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.update(|channel, queue| {
            if queue.delivers_to(self.id) {
                queue.blocked_at = None;
                queue.notices.clear();
            }
            queue.subscribers.retain(|&id| id != self.id);
            queue.wake();
            while let Some((&newest, _)) = channel.unacked.last_key_value() {
                channel.requeue(newest, queue);
            }
        });
        ready(()).boxed()
    }
}
