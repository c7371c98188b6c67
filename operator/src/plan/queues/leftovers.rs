//! Queues that an earlier consumer of this name has left, and that the spec cannot take over.
//!
//! Pods would never handle them, or not in order. So the new resource gets nothing and deletes
//! nothing, and what was bound goes on filling.

use garenne_crds::topology::Role;

use super::{QueueInput, QueuePlan, ordered, planner::Planner, retire::Timers, unbind_denied};
use crate::plan::snapshot::Snapshot;

/// The plan that only reports them and enforces `access`, if there are any.
pub fn conflict(input: &QueueInput, snapshot: &Snapshot) -> Option<QueuePlan> {
    // A queue that appears later must not stop a consumer in service.
    if input.was_served() {
        return None;
    }
    let timers = Timers::default();
    let of_types = Planner::new(input, snapshot, &timers);
    let differences = match ordered::layout_of(input.name, input.spec, snapshot) {
        Some(layout) => {
            let known = of_types.known_types();
            let mut queues = Vec::from_iter(snapshot.queues_of(input.name));
            queues.retain(|(entry, ..)| {
                known.contains(entry) || input.spec.types().any(|it| it.overlaps(entry))
            });
            match queues.iter().min_by_key(|(_, role, _)| *role != Role::Work) {
                Some((.., row)) => vec![format!("queue {} was made without ordering", row.name)],
                None => ordered::differences(input, &layout, snapshot),
            }
        }
        None => {
            let first = snapshot.ordered_queues(input.name).next();
            Vec::from_iter(
                first.map(|(_, row)| format!("queue {} was made for ordering", row.name)),
            )
        }
    };
    if differences.is_empty() {
        return None;
    }

    Some(QueuePlan {
        revocations: unbind_denied(input, snapshot),
        differences,
        ..QueuePlan::default()
    })
}
