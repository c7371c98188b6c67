//! Whether an EventExchange's Secret still leads to the same broker, and what lies on each.

use std::collections::BTreeSet;

use garenne_crds::{
    ExchangeName,
    status::{BrokerStatus, EventExchangeStatus},
    topology::{Role, consumer_exchange, role_of, unrouted_queue},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::vhost;
use crate::plan::{scope::Scope, snapshot::Snapshot};

/// Records the broker at `address` as the one in use. Gives the one that it replaces, if any.
pub fn observe<'s>(
    status: &'s mut EventExchangeStatus,
    address: &str,
    exchange: &ExchangeName,
    scope: &Scope,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<&'s BrokerStatus> {
    let mut seen = BrokerStatus::default();
    seen.address = address.into();
    seen.id = vhost::id(&scope.installation, snapshot)
        .unwrap_or_default()
        .into();
    seen.nodes = nodes(snapshot);
    let are_all_known = count(&mut seen, exchange, scope, snapshot);

    status.former_brokers.retain(|it| !is_same(it, &seen));
    let left = status.broker.take_if(|it| !is_same(it, &seen));
    if let Some(earlier) = status.broker.as_ref().filter(|_| !are_all_known) {
        seen.pending = seen.pending.max(earlier.pending);
        seen.retrying = seen.retrying.max(earlier.retrying);
        seen.dead = seen.dead.max(earlier.dead);
        seen.unrouted = seen.unrouted.max(earlier.unrouted);
    }
    status.broker = Some(seen);

    let mut left = left?;
    left.left_at = Some(Time(now));
    // A broker that starts empty each time would otherwise fill the list.
    let is_spent = |it: &BrokerStatus| {
        it.address == left.address && [it.pending, it.retrying, it.dead, it.unrouted] == [0; 4]
    };
    status.former_brokers.retain(|it| !is_spent(it));
    status.former_brokers.push(left);
    status.former_brokers.last()
}

/// An import of definitions brings the id along, and no message. It does not bring the nodes.
fn is_same(earlier: &BrokerStatus, seen: &BrokerStatus) -> bool {
    let shares_a_node = earlier.nodes.iter().any(|node| seen.nodes.contains(node));
    earlier.id == seen.id && (shares_a_node || earlier.nodes.is_empty() || seen.nodes.is_empty())
}

/// An operator that may not list the nodes sees those of the queues.
fn nodes(snapshot: &Snapshot) -> Vec<String> {
    let mut names = BTreeSet::from_iter(snapshot.definitions.nodes.iter().map(|it| &it.name));
    if names.is_empty() {
        for row in snapshot.queues.values() {
            names.extend(row.members.iter().chain([&row.node]));
        }
    }
    names
        .into_iter()
        .filter(|it| !it.is_empty())
        .cloned()
        .collect()
}

/// Adds up this installation's messages in the vhost. Gives whether every count was known.
fn count(
    totals: &mut BrokerStatus,
    exchange: &ExchangeName,
    scope: &Scope,
    snapshot: &Snapshot,
) -> bool {
    let unrouted = unrouted_queue(exchange);
    let is_ours = |consumer| {
        let own = snapshot.exchange(&consumer_exchange(&consumer));
        own.and_then(|row| scope.parse_owner(row.owner()?))
            .is_some()
    };
    let mut are_all_known = true;
    for row in snapshot
        .queues
        .values()
        .filter(|row| row.depth() != Some(0))
    {
        let role = role_of(&row.name).and_then(|(name, _, role)| is_ours(name).then_some(role));
        let total = match role {
            Some(Role::Work) => &mut totals.pending,
            Some(Role::Retry) => &mut totals.retrying,
            Some(Role::Dead) => &mut totals.dead,
            None if row.name == unrouted => &mut totals.unrouted,
            None => continue,
        };
        *total += row.depth().unwrap_or(0);
        are_all_known &= row.depth().is_some();
    }
    are_all_known
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use garenne_crds::topology::{Argument, Exchange};

    use super::*;
    use crate::plan::{
        change::Change,
        model::{Model, scope},
    };

    /// A broker with this id and node, and so many events of `billing`.
    fn broker(id: &str, node: &str, pending: Option<u64>) -> Snapshot {
        let mut model = Model::with_queue("billing.a");
        model.queues.get_mut("billing.a").unwrap().sample = pending;
        model
            .owners
            .insert("garenne.billing".into(), "default/shop/billing".into());
        let arguments = [("x-garenne-id", Argument::from(id))].into();
        let record = Exchange::record("garenne.@cluster.default".into(), arguments);
        model.apply(&Change::DeclareExchange(record));
        let mut snapshot = model.snapshot();
        Arc::make_mut(snapshot.queues.get_mut("billing.a").unwrap()).node = node.into();
        snapshot
    }

    /// The address and the pending events of each former broker, after these were seen.
    fn former(history: &[(&str, Snapshot)]) -> Vec<(String, u64)> {
        let mut status = EventExchangeStatus::default();
        let exchange = "events".parse().unwrap();
        for (address, snapshot) in history {
            observe(
                &mut status,
                address,
                &exchange,
                &scope(),
                snapshot,
                Timestamp::UNIX_EPOCH,
            );
        }
        let former = status.former_brokers.into_iter();
        former.map(|it| (it.address, it.pending)).collect()
    }

    #[test]
    fn another_broker_is_told_from_another_name_for_the_same() {
        let old = || ("old", broker("1", "a", Some(440)));
        assert_eq!(former(&[old(), ("new", broker("1", "a", Some(0)))]), []);
        for (why, next) in [
            ("an empty broker", ("new", broker("2", "a", Some(0)))),
            ("imported definitions", ("new", broker("1", "b", Some(0)))),
            (
                "a name that leads elsewhere",
                ("old", broker("2", "b", Some(0))),
            ),
        ] {
            assert_eq!(former(&[old(), next]), [("old".into(), 440)], "{why}");
        }
    }

    #[test]
    fn a_broker_that_fails_before_it_is_left_keeps_its_last_known_counts() {
        let history = [
            ("old", broker("1", "a", Some(440))),
            ("old", broker("1", "a", None)),
            ("new", broker("2", "b", Some(0))),
        ];
        assert_eq!(former(&history), [("old".into(), 440)]);
    }

    #[test]
    fn going_back_leaves_the_broker_in_between_as_the_former_one() {
        let history = [
            ("old", broker("1", "a", Some(440))),
            ("new", broker("2", "b", Some(3))),
            ("old", broker("1", "a", Some(440))),
        ];
        assert_eq!(former(&history), [("new".into(), 3)]);
    }
}
