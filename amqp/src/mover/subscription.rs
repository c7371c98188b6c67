//! The calls of a subscription, each with a deadline.

use std::time::Duration;

use futures::StreamExt;
use lapin::{Channel, Consumer, message::Delivery};
use tokio::time::timeout;

use crate::{
    client::call::{to_error, within},
    error::Error,
    workarounds::short_strings::name,
};

/// Subscribes with this prefetch.
pub(super) async fn subscribe(
    channel: &Channel,
    queue: &str,
    prefetch: u16,
    deadline: Duration,
) -> Result<Consumer, Error> {
    within(deadline, channel.basic_qos(prefetch, Default::default())).await?;
    let options = Default::default();
    let consume = channel.basic_consume(name(queue)?, "".into(), options, Default::default());
    within(deadline, consume).await
}

/// `None` after `silence`, or if the broker has cancelled the subscription.
pub(crate) async fn next(
    subscription: &mut Consumer,
    silence: Duration,
) -> Result<Option<Delivery>, Error> {
    let delivery = timeout(silence, subscription.next()).await;
    let delivery = delivery.unwrap_or_default().transpose();
    delivery.map_err(|error| to_error(&error))
}

pub(super) async fn cancel(
    channel: &Channel,
    consumer: &Consumer,
    deadline: Duration,
) -> Result<(), Error> {
    let cancel = channel.basic_cancel(consumer.tag(), Default::default());
    within(deadline, cancel).await
}
