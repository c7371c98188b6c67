//! What a scan must know of the queue that it reads.

use garenne_crds::{
    Delivery, QueueType,
    binding::{ConsumerBinding, EventBinding},
};

use crate::message::{Message, dead_letter::DeadLetter};

/// A dead queue, or the queue of an exchange's unrouted events described as one.
#[derive(Clone, Copy)]
pub struct DeadQueue<'a> {
    /// Its consumer.
    pub consumer: &'a ConsumerBinding,
    /// Its entry.
    pub event: &'a EventBinding,
    /// For unrouted events, their event exchange.
    pub unrouted_of: Option<&'a str>,
}

impl<'a> DeadQueue<'a> {
    pub(super) fn is_quorum(&self) -> bool {
        self.consumer.queue_type == QueueType::Quorum
    }

    /// Whether a letter that is sent twice could run `AtMostOnce` work twice, itself or by its result.
    pub(super) fn feeds_at_most_once(&self) -> bool {
        let entries = self.consumer.events.iter();
        let mut own = entries.filter(|entry| entry.dead_queue == self.event.dead_queue);
        self.unrouted_of.is_some()
            || own.any(|it| it.delivery == Delivery::AtMostOnce || it.result_type.is_some())
    }

    /// The exchange to which a replay goes.
    pub(super) fn replay_exchange(&self) -> &'a str {
        self.unrouted_of.unwrap_or(&self.consumer.copy_exchange)
    }

    /// The routing key and the message of a replay.
    pub(super) fn replay(&self, letter: &DeadLetter, scan_id: &str) -> (String, Message) {
        if self.unrouted_of.is_some() {
            let routing_key = letter.routing_key().unwrap_or_default();
            return (routing_key.into(), letter.copy_to_publish());
        }
        let route = letter.route_to_replay(self.consumer, self.event);
        (route.into(), letter.copy_to_replay(self.event, scan_id))
    }

    /// The routing key and the message that put a letter at the end of this queue.
    pub(super) fn rotation(&self, letter: &DeadLetter, scan_id: &str) -> (String, Message) {
        match self.unrouted_of {
            Some(_) => (
                letter.routing_key().unwrap_or_default().into(),
                letter.copy_to_keep_unrouted(scan_id),
            ),
            None => (self.event.routes.dead.clone(), letter.copy_to_keep(scan_id)),
        }
    }
}
