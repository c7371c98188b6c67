//! A channel that takes the messages of one queue, and acknowledges them.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use lapin::{
    message::Delivery,
    options::{BasicAckOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use tokio::time::{Interval, MissedTickBehavior, Sleep, sleep};

use super::{
    acks::{Ack, Acks},
    call::{CLOSE_DEADLINE, name, to_error, wait_for_acks, within},
    convert,
    supervisor::SupervisedConnection,
};
use crate::{
    error::{Error, ErrorKind},
    transport::{Channel, Incoming, Place, Unfinished},
};

/// The step in which a finished delivery waits for others, with which it could share an ack.
const ACK_TICK: Duration = Duration::from_millis(1);

/// lapin does not announce that a channel has closed, so its status is read this often.
const STATUS_INTERVAL: Duration = Duration::from_millis(250);

/// The time for messages that are on their way to arrive before a cancel. The broker marks one that
/// crosses the cancel as redelivered.
const PAUSE_BEFORE_CANCEL: Duration = Duration::from_millis(100);

pub(super) struct AmqpChannel {
    channel: lapin::Channel,
    queue: ShortString,
    prefetch: u16,
    deadline: Duration,
    state: Mutex<State>,
    supervised: SupervisedConnection,
    /// lapin closes a connection when its last handle is dropped.
    _connection: Arc<lapin::Connection>,
}

struct State {
    subscription: Option<lapin::Consumer>,
    unsubscribed: bool,
    /// From RabbitMQ 4.3 on, a consumer timeout takes messages back this way, and leaves the channel
    /// open.
    cancelled_by_broker: bool,
    acks: Acks,
    /// The acks that were sent since the queue last answered a call.
    recent_acks: usize,
    left_by_get: u32,
    ack_timer: Option<Pin<Box<Sleep>>>,
    status_timer: Interval,
}

impl AmqpChannel {
    pub async fn open(
        supervised: &SupervisedConnection,
        queue: &str,
        prefetch: u16,
        deadline: Duration,
    ) -> Result<Self, Error> {
        let connection = supervised.opened().await.connection;
        let channel = within(deadline, connection.create_channel()).await?;
        let mut status_timer = tokio::time::interval(STATUS_INTERVAL);
        status_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let state = State {
            subscription: None,
            unsubscribed: false,
            cancelled_by_broker: false,
            acks: Acks::default(),
            recent_acks: 0,
            left_by_get: 0,
            ack_timer: None,
            status_timer,
        };
        Ok(Self {
            channel,
            queue: name(queue)?,
            prefetch,
            deadline,
            state: Mutex::new(state),
            supervised: supervised.clone(),
            _connection: connection,
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
        within(self.deadline, call)
            .await
            .inspect_err(|error| self.notice(error))
    }

    fn notice(&self, error: &Error) {
        if error.kind() == ErrorKind::Amqp(404) {
            self.supervised.declare_again();
        }
    }

    fn send_acks(&self, state: &mut State, acks: Vec<Ack>) {
        state.recent_acks += acks.len();
        for Ack { tag, multiple } in acks {
            // lapin queues the frame at the first poll. If that is never written, the broker
            // delivers the message again.
            let _ = self
                .channel
                .basic_ack(tag, BasicAckOptions { multiple })
                .now_or_never();
        }
    }
}

impl Drop for AmqpChannel {
    /// lapin cancels a subscription that is dropped on an open channel. A queue with a single active
    /// consumer would then give later messages to the next, ahead of those that this one holds.
    fn drop(&mut self) {
        if self.channel.status().connected() {
            // The frame is queued at the first poll.
            let _ = self.channel.close(200, "dropped".into()).now_or_never();
        }
    }
}

impl State {
    fn receive(&mut self, delivery: Delivery) -> Incoming {
        self.acks.receive(delivery.delivery_tag);
        convert::incoming(delivery)
    }
}

impl Channel for AmqpChannel {
    fn get(&self) -> BoxFuture<'_, Result<Option<Incoming>, Error>> {
        Box::pin(async {
            self.state().recent_acks = 0;
            let get = self
                .channel
                .basic_get(self.queue.clone(), Default::default());
            let message = self.call(get).await?;
            let mut state = self.state();
            state.left_by_get = message.as_ref().map_or(0, |it| it.message_count);
            Ok(message.map(|message| state.receive(message.delivery)))
        })
    }

    fn left_by_get(&self) -> usize {
        self.state().left_by_get as usize
    }

    fn wait_before_get(&self, pause: Duration) -> BoxFuture<'_, ()> {
        sleep(pause).boxed()
    }

    fn subscribe(&self, place: Place) -> BoxFuture<'_, Result<(), Error>> {
        let mut arguments = FieldTable::default();
        if place == Place::Next {
            arguments.insert("x-priority".into(), AMQPValue::LongInt(1));
        }
        Box::pin(async {
            let subscribe = async {
                self.channel
                    .basic_qos(self.prefetch, Default::default())
                    .await?;
                let queue = self.queue.clone();
                self.channel
                    .basic_consume(queue, "".into(), Default::default(), arguments)
                    .await
            };
            let subscription = self.call(subscribe).await?;
            self.state().subscription = Some(subscription);
            Ok(())
        })
    }

    fn subscribers(&self) -> BoxFuture<'_, Result<usize, Error>> {
        Box::pin(async {
            let passive = QueueDeclareOptions {
                passive: true,
                ..Default::default()
            };
            let ask = self
                .channel
                .queue_declare(self.queue.clone(), passive, Default::default());
            Ok(self.call(ask).await?.consumer_count() as usize)
        })
    }

    fn poll_delivery(&self, cx: &mut Context<'_>) -> Poll<Result<Incoming, Error>> {
        let mut state = self.state();
        let Some(subscription) = &mut state.subscription else {
            return Poll::Pending;
        };
        let error = match ready!(subscription.poll_next_unpin(cx)) {
            Some(Ok(delivery)) => return Poll::Ready(Ok(state.receive(delivery))),
            Some(Err(error)) => to_error(&error),
            // That is all that lapin makes of a cancel by the broker.
            None => Error::new(
                ErrorKind::BrokerUnavailable,
                "the broker ended the subscription",
            ),
        };
        state.subscription = None;
        state.cancelled_by_broker = !state.unsubscribed;
        self.notice(&error);
        Poll::Ready(Err(error))
    }

    fn unsubscribe(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            let Some(tag) = self.state().subscription.as_ref().map(lapin::Consumer::tag) else {
                return Ok(());
            };
            sleep(PAUSE_BEFORE_CANCEL).await;
            self.state().unsubscribed = true;
            self.state().recent_acks = 0;
            self.call(self.channel.basic_cancel(tag, Default::default()))
                .await
        })
    }

    fn ack(&self, tag: u64) {
        self.state().acks.finish(tag);
    }

    fn poll_acks(&self, cx: &mut Context<'_>, unfinished: Unfinished) {
        let state = &mut *self.state();
        let window = state.subscription.as_ref().map_or(0, |_| self.prefetch);
        loop {
            let elapsed = state
                .ack_timer
                .take_if(|timer| timer.poll_unpin(cx).is_ready());
            let due = state.acks.take_due(unfinished, window, elapsed.is_some());
            self.send_acks(state, due);
            if !state.acks.any_finished() {
                state.ack_timer = None;
                return;
            }
            if state.ack_timer.is_some() {
                return;
            }
            // The next turn polls it, which registers the task.
            state.ack_timer = Some(Box::pin(sleep(ACK_TICK)));
        }
    }

    fn is_unacked(&self, tag: u64) -> bool {
        self.state().acks.holds(tag)
    }

    fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state();
        while state.status_timer.poll_tick(cx).is_ready() {}
        if self.channel.status().connected() && !state.cancelled_by_broker {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        let state = &mut *self.state();
        let remaining = state.acks.take_all();
        self.send_acks(state, remaining);
        let recent_acks = state.recent_acks;
        let close = async move {
            wait_for_acks(recent_acks).await;
            self.channel.close(200, "finished".into()).await
        };
        within(CLOSE_DEADLINE, close).map(drop).boxed()
    }
}
