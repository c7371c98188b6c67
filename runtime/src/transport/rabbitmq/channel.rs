//! A consumer's channel on a supervised connection.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use garenne_amqp::{
    ErrorKind,
    client::{Hold, QueueChannel, Unfinished},
    message::Incoming,
};

use super::supervisor::SupervisedConnection;
use crate::{error::Error, transport::Channel};

pub(super) struct SupervisedChannel {
    pub channel: QueueChannel,
    pub connection: SupervisedConnection,
}

impl SupervisedChannel {
    /// A queue that is missing is declared again, where no operator would.
    fn checked<T>(&self, result: Result<T, garenne_amqp::Error>) -> Result<T, Error> {
        result.map_err(|error| {
            if error.kind == ErrorKind::Refused(404) {
                self.connection.declare_again();
            }
            error.into()
        })
    }
}

impl Channel for SupervisedChannel {
    fn prefetch(&self) -> u16 {
        self.channel.prefetch()
    }

    fn get(&self) -> BoxFuture<'_, Result<Option<Incoming>, Error>> {
        Box::pin(async { self.checked(self.channel.get().await) })
    }

    fn left_by_get(&self) -> usize {
        self.channel.left_by_get()
    }

    fn wait_before_get(&self, pause: Duration) -> BoxFuture<'_, ()> {
        tokio::time::sleep(pause).boxed()
    }

    fn subscribe(&self, hold: Hold) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move { self.checked(self.channel.subscribe(hold).await) })
    }

    fn subscribers(&self) -> BoxFuture<'_, Result<usize, Error>> {
        Box::pin(async { self.checked(self.channel.subscribers().await) })
    }

    fn wait_for_other_readers(&self) -> BoxFuture<'_, Result<bool, Error>> {
        Box::pin(async { self.checked(self.channel.wait_for_other_readers().await) })
    }

    fn poll_delivery(&self, cx: &mut Context<'_>) -> Poll<Result<Incoming, Error>> {
        let delivery = self.channel.poll_delivery(cx);
        delivery.map(|delivery| self.checked(delivery))
    }

    fn unsubscribe(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async { self.checked(self.channel.unsubscribe().await) })
    }

    fn ack(&self, tag: u64) {
        self.channel.ack(tag);
    }

    fn poll_acks(&self, cx: &mut Context<'_>, unfinished: Unfinished) {
        self.channel.poll_acks(cx, unfinished);
    }

    fn is_unacked(&self, tag: u64) -> bool {
        self.channel.is_unacked(tag)
    }

    fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.channel.poll_closed(cx)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.channel.close().map(drop).boxed()
    }
}
