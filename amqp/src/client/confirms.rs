//! A channel on which many publishes are in flight, and each gets its own confirm or return.

use std::{
    collections::{HashSet, VecDeque},
    future::poll_fn,
    hash::BuildHasher,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use lapin::{Channel, protocol::basic::Publish, types::ShortString};
use tokio::time::Instant;

use super::{
    call::within,
    connection::Connection,
    refusal::{Outline, Refusal},
};
use crate::{
    error::{Error, ErrorKind},
    message::{Delivery, Message, Outgoing, copy::fit_into_frame},
    wire::{
        convert,
        publishes::{Answer, Outlet},
    },
};

/// Confirmed, returned, nacked, unconfirmed, or what a [`Refusal`] means for it.
type PublishResult = Result<(), Error>;

struct Unconfirmed<T> {
    /// Its place in the order of sending, from 1, by which the broker confirms it.
    number: u64,
    publish: Publish,
    message_id: Option<ShortString>,
    body: Bytes,
    sent_at: Instant,
    token: T,
}

impl<T> Unconfirmed<T> {
    fn outline(&self) -> Outline<'_> {
        Outline {
            exchange: self.publish.exchange.as_str(),
            routing_key: self.publish.routing_key.as_str(),
            size: self.body.len(),
        }
    }

    /// A return has no number, so it is known by its content.
    fn came_back_as(&self, returned: &Delivery) -> bool {
        let id = self.message_id.as_ref().map(ShortString::as_str);
        self.publish.mandatory
            && id == returned.message.properties.message_id.as_deref()
            && self.publish.routing_key.as_str() == returned.routing_key
            && self.publish.exchange.as_str() == returned.exchange
            && self.body == returned.message.body
    }
}

/// A channel in confirm mode. `T` tells its messages apart for the caller.
pub struct ConfirmChannel<T = usize> {
    /// It is dropped first, so that no message follows the channel's close.
    outlet: Outlet,
    channel: Channel,
    connection_lost: BoxFuture<'static, Error>,
    frame_max: usize,
    unconfirmed: VecDeque<Unconfirmed<T>>,
    /// Those whose confirm is yet to come.
    returned: VecDeque<Delivery>,
    sent: u64,
    /// A hash of each exchange and routing key under which a message was confirmed.
    taken: HashSet<u64>,
    /// Why it is of no more use.
    broken: Option<Error>,
}

impl<T> ConfirmChannel<T> {
    /// Opens one. `deadline` is for each answer of the broker.
    pub async fn open(connection: &Connection, deadline: Duration) -> Result<Self, Error> {
        let connection_lost = connection.events().lost().boxed();
        let channel = connection.channel(deadline).await?;
        let frame_max = connection.lapin.configuration().frame_max() as usize;
        let outlet = connection.socket.outlets.open(channel.id(), frame_max);
        within(deadline, channel.confirm_select(Default::default())).await?;
        Ok(Self {
            outlet,
            channel,
            connection_lost,
            frame_max,
            unconfirmed: VecDeque::new(),
            returned: VecDeque::new(),
            sent: 0,
            taken: HashSet::new(),
            broken: None,
        })
    }

    /// Whether it can take further messages. A refusal by the broker closes a channel.
    pub fn is_open(&self) -> bool {
        self.broken.is_none() && self.channel.status().connected()
    }

    /// Why the broker has closed it, if that was over a message.
    pub fn refusal(&self) -> Option<Refusal> {
        Refusal::of(self.broken.as_ref()?)
    }

    /// When the oldest unconfirmed message was sent.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.unconfirmed.front().map(|oldest| oldest.sent_at)
    }

    /// Adds a message, which leaves at the next [`Self::poll_confirms`].
    pub fn push(&mut self, outgoing: Outgoing, token: T) {
        let Message {
            mut properties,
            body,
        } = outgoing.message;
        properties.headers = fit_into_frame(properties.headers, self.frame_max);
        let properties = convert::write_properties(properties);
        let publish = Publish {
            exchange: ShortString::truncated(outgoing.exchange),
            routing_key: ShortString::truncated(outgoing.routing_key),
            mandatory: outgoing.mandatory,
            immediate: false,
        };
        if self.broken.is_none() {
            self.broken = self.outlet.push(&publish, &properties, &body).err();
        }
        self.sent += 1;
        self.unconfirmed.push_back(Unconfirmed {
            number: self.sent,
            publish,
            message_id: properties.message_id().clone(),
            body,
            sent_at: Instant::now(),
            token,
        });
    }

    /// Sends what was pushed, and passes on each result that is now known.
    pub fn poll_confirms(
        &mut self,
        cx: &mut Context<'_>,
        mut on_result: impl FnMut(T, PublishResult),
    ) {
        while self.broken.is_none() {
            self.outlet.flush();
            match self.outlet.poll_answer(cx) {
                Poll::Ready(Some(answer)) => self.note(answer, &mut on_result),
                _ => match self.connection_lost.poll_unpin(cx) {
                    Poll::Ready(cause) => self.broken = Some(cause),
                    Poll::Pending => return,
                },
            }
        }
        self.fail_the_rest(on_result);
    }

    fn note(&mut self, answer: Answer, mut on_result: impl FnMut(T, PublishResult)) {
        let (number, multiple, is_ack) = match answer {
            Answer::Returned(message) => return self.returned.push_back(*message),
            Answer::Closed(cause) => return self.broken = Some(cause),
            Answer::Confirm {
                number,
                multiple,
                is_ack,
            } => (number, multiple, is_ack),
        };
        let start = self
            .unconfirmed
            .partition_point(|it| !multiple && it.number < number);
        let end = self.unconfirmed.partition_point(|it| it.number <= number);
        for message in self.unconfirmed.drain(start..end) {
            self.taken.insert(hash(&self.taken, message.outline()));
            let own = self.returned.iter().position(|it| message.came_back_as(it));
            let result = match own.and_then(|at| self.returned.remove(at)) {
                Some(_) => Err(Error::unroutable()),
                None if is_ack => Ok(()),
                None => Err(nacked()),
            };
            on_result(message.token, result);
        }
        // A return comes before its confirm, so what is left now belongs to no message.
        if self.unconfirmed.is_empty() {
            self.returned.clear();
        }
    }

    /// Each gets its own error if it surely has not arrived.
    fn fail_the_rest(&mut self, mut on_result: impl FnMut(T, PublishResult)) {
        let Some(cause) = &self.broken else { return };
        let in_doubt = Error {
            io: cause.io.clone(),
            ..unconfirmed(cause)
        };
        let outlines = Vec::from_iter(self.unconfirmed.iter().map(Unconfirmed::outline));
        let was_taken = |it: Outline| self.taken.contains(&hash(&self.taken, it));
        let errors = match self.refusal() {
            Some(refusal) => refusal.judge(&outlines, was_taken),
            None => vec![None; outlines.len()],
        };
        for (message, error) in self.unconfirmed.drain(..).zip(errors) {
            on_result(
                message.token,
                Err(error.unwrap_or_else(|| in_doubt.clone())),
            );
        }
    }
}

impl ConfirmChannel {
    /// Sends messages, and gives the result of each in their order. After a missed deadline the
    /// channel is not open.
    pub async fn send_all(
        &mut self,
        messages: Vec<Outgoing>,
        deadline: Duration,
    ) -> Vec<PublishResult> {
        let timed_out = unconfirmed(format_args!("no confirm within {deadline:?}"));
        let mut results = vec![Err(timed_out.clone()); messages.len()];
        // What an earlier call left in flight has the indices of that call.
        if self.unconfirmed.is_empty() {
            for (index, message) in messages.into_iter().enumerate() {
                self.push(message, index);
            }
            let all_confirmed = poll_fn(|cx| {
                self.poll_confirms(cx, |index, result| results[index] = result);
                match self.unconfirmed.is_empty() {
                    true => Poll::Ready(()),
                    false => Poll::Pending,
                }
            });
            if tokio::time::timeout(deadline, all_confirmed).await.is_ok() {
                return results;
            }
        }
        self.broken.get_or_insert(timed_out);
        results
    }
}

fn hash(taken: &HashSet<u64>, message: Outline) -> u64 {
    let route = (message.exchange, message.routing_key);
    taken.hasher().hash_one(route)
}

fn unconfirmed(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unconfirmed, why)
}

fn nacked() -> Error {
    Error::new(ErrorKind::Nacked, "a queue refused it")
}
