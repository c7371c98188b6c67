//! The past of an ordered consumer with `startFrom`.
//!
//! Its partitions are bound at once, and collect the present. Each has a second queue, which a replay
//! fills with the past, and which pods are told to consume in its place until it is drained. A pod
//! whose binding is old only stays on an empty queue for longer.

use garenne_crds::topology::OrderedQueues;

use crate::plan::{
    change::Change,
    queues::{
        QueuePlan,
        retire::{SETTLE_TIME, Stopwatch},
    },
    snapshot::Snapshot,
};

/// How far the replay of the past is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Past {
    /// It is yet to start, and needs the queues.
    Wanted,
    /// It may still send.
    Filling,
    /// It is complete, or a person has deleted it.
    Filled,
}

impl Past {
    pub fn add_to(self, layout: OrderedQueues) -> OrderedQueues {
        match self {
            Self::Wanted => layout.with_past(|_| true),
            _ => layout,
        }
    }
}

/// Keeps pods on each past until it has long been empty, and deletes it once they have left.
pub(super) fn drain(
    past: Past,
    layout: &OrderedQueues,
    snapshot: &Snapshot,
    is_node_away: bool,
    stopwatch: &mut Stopwatch,
    plan: &mut QueuePlan,
) {
    for (number, queue) in &layout.past {
        plan.in_transition.insert(queue.name.clone());
        let empty = snapshot
            .queue(&queue.name)
            .filter(|row| past == Past::Filled && row.depth() == Some(0));
        // A depth is a sample, and one from before the replay's last copy may still be around.
        match empty.filter(|row| stopwatch.elapsed("drained", &[row]) >= SETTLE_TIME) {
            None => plan.on_past.push(*number),
            Some(row) if row.consumers == Some(0) && !is_node_away => {
                plan.changes
                    .push(Change::DeleteEmptyQueues(vec![row.name.clone()]));
            }
            Some(_) => {}
        }
    }
}
