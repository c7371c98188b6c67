//! The counts of a consumer's queues.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use garenne_crds::{
    DeliveryGuarantee,
    status::{Counts, EventStatus, FormerOwner, Orphan},
    topology::{OrderedQueues, Queue, Role, consumer_exchange, role_of},
};

use crate::plan::{
    scope::Scope,
    snapshot::{QueueRow, Snapshot},
};

/// By then the broker has sampled every queue again.
const RESAMPLED_AFTER: Duration = Duration::from_secs(6);

/// The dead count that each type shows.
///
/// Each queue is sampled at a moment of its own, so one listing can have a message both in its retry
/// queue and dead. While a type has retries, a rise of its dead count waits for their next sample.
#[derive(Default)]
pub struct DeadCounts(BTreeMap<String, Shown>);

struct Shown {
    count: u64,
    /// A higher count, and when it was listed.
    next: Option<(u64, Instant)>,
}

impl DeadCounts {
    pub fn are_behind(&self) -> bool {
        self.0.values().any(|shown| shown.next.is_some())
    }

    fn show(&mut self, events: &mut [EventStatus], at: Instant) {
        let mut earlier = std::mem::take(&mut self.0);
        for event in events {
            let Some(listed) = event.counts.dead else {
                continue;
            };
            let shown = earlier.remove(&event.event_type);
            let mut shown = shown
                .filter(|shown| shown.count < listed && event.counts.retrying > Some(0))
                .unwrap_or(Shown {
                    count: listed,
                    next: None,
                });
            let is_due = |(_, since): &mut (u64, Instant)| at >= *since + RESAMPLED_AFTER;
            if let Some((count, _)) = shown.next.take_if(is_due) {
                shown.count = count.min(listed);
            }
            if shown.count < listed {
                shown.next.get_or_insert((listed, at));
            }
            event.counts.dead = Some(shown.count);
            self.0.insert(event.event_type.clone(), shown);
        }
    }
}

/// Fills in the counts of each event and returns the totals. `connections` are the consuming ones
/// of its user.
pub fn count(
    consumer: &str,
    events: &mut [EventStatus],
    snapshot: &Snapshot,
    connections: Option<u64>,
    dead_counts: &mut DeadCounts,
) -> Counts {
    let queues: Vec<_> = snapshot.queues_of(consumer).collect();
    for event in &mut *events {
        let own: Vec<_> = queues
            .iter()
            .filter(|(event_type, ..)| event_type.as_str() == event.event_type)
            .collect();
        let sum = |role: Role, count: fn(&QueueRow) -> Option<u64>| {
            let mut rows = own.iter().filter(|(_, other, _)| *other == role).peekable();
            rows.peek()?;
            rows.map(|(.., row)| count(row)).sum()
        };
        event.counts.pending = sum(Role::Work, QueueRow::depth);
        event.counts.retrying = sum(Role::Retry, QueueRow::depth);
        event.counts.dead = sum(Role::Dead, QueueRow::depth);
        // AtMostOnce messages are fetched one by one, so the queue shows no subscriber.
        let polled = event.delivery == DeliveryGuarantee::AtMostOnce;
        event.counts.consumers = if polled {
            connections
        } else {
            sum(Role::Work, |row| row.consumers)
        };
    }
    dead_counts.show(events, snapshot.at);
    let mut totals = Counts::default();
    // A type with no queue at all, such as one that access denies, holds nothing.
    let made = || {
        events.iter().filter(|event| {
            queues
                .iter()
                .any(|(other, ..)| other.as_str() == event.event_type)
        })
    };
    if made().next().is_some() {
        totals.pending = made().map(|event| event.counts.pending).sum();
        totals.retrying = made().map(|event| event.counts.retrying).sum();
        totals.dead = made().map(|event| event.counts.dead).sum();
        totals.consumers = made().map(|event| event.counts.consumers).sum();
    }
    totals
}

/// The totals of an ordered consumer, and whether an event blocks its key. A retry waits in its
/// partition, and so counts as pending.
pub fn count_shared(layout: &OrderedQueues, snapshot: &Snapshot) -> (Counts, Option<bool>) {
    let row = |queue: &Queue| snapshot.queue(&queue.name);
    let partitions = || layout.partitions.iter().map(|it| row(&it.work));
    let past = || layout.past.iter().map(|(_, queue)| row(queue));
    let mut totals = Counts::default();
    totals.pending = partitions().chain(past()).map(|row| row?.depth()).sum();
    totals.dead = row(&layout.dead).and_then(QueueRow::depth);
    // Every pod subscribes to every partition, and one that has no pod must show.
    totals.consumers = partitions().map(|row| row?.consumers).min().flatten();
    // They leave a partition alone until its past is drained.
    totals.consumers = past()
        .map(|row| row?.consumers)
        .fold(totals.consumers, Option::max);
    // Pods repeat their notices, so the depth is no number of blocks.
    let notices = row(&layout.blocked).and_then(QueueRow::depth);
    (totals, notices.map(|notices| notices > 0))
}

/// The resources that these queues belonged to, as their consumers' exchanges record it.
pub fn former_owners(orphans: &[Orphan], scope: &Scope, snapshot: &Snapshot) -> Vec<FormerOwner> {
    let consumers = orphans.iter().filter_map(|it| Some(role_of(&it.queue)?.0));
    let owners = BTreeSet::from_iter(consumers)
        .into_iter()
        .filter_map(|consumer| {
            let exchange = snapshot.exchange(&consumer_exchange(&consumer))?;
            let key = scope.parse_owner(exchange.owner()?)?;
            let mut owner = FormerOwner::default();
            owner.consumer = consumer.to_string();
            owner.namespace = key.namespace.to_string();
            owner.name = key.name.to_string();
            Some(owner)
        });
    owners.collect()
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::plan::model::Model;

    #[test]
    fn a_count_that_is_not_known_is_absent_and_so_is_its_total() {
        let mut event = EventStatus::default();
        event.event_type = "a".into();
        let totals = count(
            "billing",
            &mut [event],
            &Model::with_queue("billing.a.dead").snapshot(),
            None,
            &mut DeadCounts::default(),
        );
        assert_eq!(
            (totals.pending, totals.retrying, totals.dead),
            (None, None, Some(0))
        );
    }

    #[test]
    fn a_message_that_two_samples_both_have_is_counted_once_and_no_letter_stays_hidden() {
        let mut broker = Model::with_queue("billing.a.dead");
        broker
            .queues
            .append(&mut Model::with_queue("billing.a.retry").queues);
        let mut shown = DeadCounts::default();
        // One listing every 5 seconds: retrying, dead, and the dead count that shows.
        for (retrying, dead, expected) in [
            (1, 3, 3),
            (1, 4, 3),
            (0, 4, 4),
            (0, 5, 5),
            (9, 6, 5),
            (9, 7, 5),
            (9, 8, 6),
            (9, 8, 6),
            (9, 8, 8),
            (9, 0, 0),
        ] {
            broker.now += 5;
            for (queue, sample) in [("billing.a.retry", retrying), ("billing.a.dead", dead)] {
                broker.queues.get_mut(queue).unwrap().sample = Some(sample);
            }
            let mut event = EventStatus::default();
            event.event_type = "a".into();
            let totals = count(
                "billing",
                &mut [event],
                &broker.snapshot(),
                None,
                &mut shown,
            );
            assert_eq!(totals.dead, Some(expected), "at second {}", broker.now);
            assert_eq!(shown.are_behind(), expected < dead);
        }
    }
}
