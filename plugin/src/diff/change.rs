//! The objects that come, go or change between two plans.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::plan::{Id, Object, Plan, Resource};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Add,
    Change,
    Remove,
}

/// A resource whose meaning differs.
#[derive(Serialize)]
pub struct Changed {
    #[serde(flatten)]
    pub id: Id,
    pub action: Action,
    pub changes: Vec<Change>,
}

#[derive(Serialize)]
pub struct Change {
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Object>,
}

pub fn between(old: &Plan, new: &Plan) -> Vec<Changed> {
    fn by_id(plan: &Plan) -> BTreeMap<&Id, &[Object]> {
        plan.resources
            .iter()
            .map(|Resource { id, objects }| (id, objects.as_slice()))
            .collect()
    }
    let old = by_id(old);
    let new = by_id(new);
    let ids: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = ids.into_iter().filter_map(|&id| {
        let (action, changes) = match (old.get(id), new.get(id)) {
            (Some(old), Some(new)) => (
                Action::Change,
                Some(changes(old, new)).filter(|found| !found.is_empty())?,
            ),
            (Some(old), None) => (
                Action::Remove,
                changes(&removed_with_their_resource(old), &[]),
            ),
            (None, new) => (Action::Add, changes(&[], new?)),
        };
        Some(Changed {
            id: id.clone(),
            action,
            changes,
        })
    });
    changed.collect()
}

/// A vhost and an event exchange are never deleted. Under `Retain`, only the user and Secret are.
fn removed_with_their_resource(objects: &[Object]) -> Vec<Object> {
    let deletes = objects.iter().any(|object| match object {
        Object::Settings {
            deletion_policy, ..
        } => deletion_policy != "Retain",
        _ => false,
    });
    let goes = |object: &&Object| match object {
        Object::Vhost { .. }
        | Object::Exchange { .. }
        | Object::Queue(_)
        | Object::Binding { .. }
        | Object::ExchangeBinding(_) => deletes,
        Object::Settings { .. }
        | Object::Ordering(_)
        | Object::StartFrom { .. }
        | Object::Replay(_)
        | Object::Event { .. }
        | Object::Schema { .. }
        | Object::Published { .. } => false,
        Object::Access { .. } | Object::User { .. } | Object::Secret { .. } => true,
    };
    objects.iter().filter(goes).cloned().collect()
}

fn changes(old: &[Object], new: &[Object]) -> Vec<Change> {
    let mut unmatched: BTreeMap<_, _> = old.iter().map(|object| (object.title(), object)).collect();
    let mut changes = Vec::new();
    for object in new {
        let from = unmatched.remove(&object.title());
        if from != Some(object) {
            let action = if from.is_some() {
                Action::Change
            } else {
                Action::Add
            };
            changes.push(Change {
                action,
                from: from.cloned(),
                to: Some(object.clone()),
            });
        }
    }
    let gone = old
        .iter()
        .filter(|object| unmatched.contains_key(&object.title()));
    changes.extend(gone.map(|object| Change {
        action: Action::Remove,
        from: Some(object.clone()),
        to: None,
    }));
    changes
}
