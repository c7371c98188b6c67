//! Reading the head of a work queue.

use std::{sync::Arc, time::Duration};

use garenne_crds::{
    QueueType,
    binding::{ConsumerBinding, EventBinding},
};
use lapin::Connection;

use super::{
    super::{
        call::{name, within},
        convert,
    },
    copier::Copier,
    spool::BATCH_BYTES,
};
use crate::{
    error::Error,
    message::{Message, dead_letter::DeadLetter, headers},
    transport::Incoming,
};

/// Gives up to `most` of the waiting messages, and no more once it has 2 MiB. A classic queue gets
/// them back in their place. A quorum queue would count that as a delivery, so there each is
/// replaced by a copy at the end. The caller must rule out the queues to which either does harm.
pub async fn peek(
    connection: &Connection,
    consumer: &ConsumerBinding,
    event: &EventBinding,
    most: usize,
    deadline: Duration,
) -> Result<Vec<DeadLetter>, Error> {
    let queue = &event.work_queue;
    let look = async {
        let rotates = consumer.queue_type == QueueType::Quorum;
        let mut copier = Copier::new(connection, &consumer.copy_exchange, deadline);
        if rotates {
            copier.probe().await?;
        }
        let channel = within(deadline, connection.create_channel()).await?;
        let mut taken = Vec::new();
        let mut bytes = 0;
        while taken.len() < most && bytes < BATCH_BYTES {
            let get = channel.basic_get(name(queue)?, Default::default());
            let Some(got) = within(deadline, get).await? else {
                break;
            };
            bytes += got.delivery.data.len();
            taken.push(convert::incoming(got.delivery));
        }
        let mut failure = None;
        if rotates {
            let copies = taken.iter().map(|it| (event.routes.work.clone(), copy(it)));
            let results = copier.send(copies.collect()).await?;
            for (incoming, result) in taken.iter().zip(results) {
                match result {
                    Ok(()) => {
                        within(
                            deadline,
                            channel.basic_ack(incoming.tag, Default::default()),
                        )
                        .await?
                    }
                    Err(failed) => failure = Some(failed.error),
                }
            }
        }
        within(deadline, channel.close(200, "done".into())).await?;
        failure.map_or(Ok(()), Err)?;
        Ok(taken.into_iter().map(as_letter).collect())
    };
    let looked: Result<_, Error> = look.await;
    looked.map_err(|error| error.during(format_args!("reading {queue}")))
}

/// It means to the runtime all that the original did.
fn copy(incoming: &Incoming) -> Message {
    let mut properties = incoming.message.properties.for_copy();
    let all = &mut properties.headers;
    if let Some(routing_key) = &incoming.published_as {
        all.insert(headers::EVENT_TYPE, routing_key.as_str());
        all.remove(headers::NOT_BEFORE);
    }
    if incoming.may_have_run() {
        all.insert(headers::REDELIVERED, 1);
    }
    if incoming.returns() > 0 {
        all.insert(headers::RETURNS, incoming.returns());
    }
    let body = incoming.message.body.clone();
    Message { properties, body }
}

fn as_letter(incoming: Incoming) -> DeadLetter {
    let mut message = Arc::unwrap_or_clone(incoming.message);
    if let Some(routing_key) = &incoming.published_as {
        let all = &mut message.properties.headers;
        all.insert(headers::EVENT_TYPE, routing_key.as_str());
    }
    DeadLetter::new(message)
}
