//! How old a status is. An operator writes only what has changed, so its Lease is the evidence.

use std::collections::BTreeSet;

use futures::future::join_all;
use garenne_crds::{Namespace, ObjectName};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::ListParams};
use serde::Serialize;

use super::Entry;
use crate::cluster::{Cluster, request};

/// How far this machine's clock may be ahead of the operator's before a held Lease looks expired.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(15);

/// Whether an operator keeps a status current.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(
    tag = "freshness",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum Freshness {
    /// It holds its Lease.
    Current,
    /// It does not.
    Stale {
        /// When it last did.
        #[serde(skip_serializing_if = "Option::is_none")]
        counted_at: Option<Timestamp>,
    },
    /// The status names no Lease, or that may not be read.
    Unknown,
}

/// Sets the freshness of each entry. Gives whether all their operators run, if that is known.
pub(super) async fn check(cluster: &Cluster, entries: &mut [Entry]) -> Option<bool> {
    let leases = BTreeSet::from_iter(entries.iter().filter_map(|it| it.lease.clone()));
    if leases.is_empty() {
        return is_any_running(cluster).await;
    }
    let found = join_all(leases.iter().map(|lease| read(cluster, lease))).await;
    for (lease, freshness) in leases.iter().zip(&found) {
        let served = entries
            .iter_mut()
            .filter(|it| it.lease.as_ref() == Some(lease));
        served.for_each(|entry| entry.freshness = *freshness);
    }
    if found.iter().any(|it| matches!(it, Freshness::Stale { .. })) {
        return Some(false);
    }
    (!found.contains(&Freshness::Unknown)).then_some(true)
}

async fn read(cluster: &Cluster, lease: &str) -> Freshness {
    let (namespace, name) = lease.split_once('/').unwrap_or_default();
    // Other text would change the request's path.
    let is_valid = namespace.parse::<Namespace>().is_ok() && name.parse::<ObjectName>().is_ok();
    let Some(client) = cluster.client().ok().filter(|_| is_valid) else {
        return Freshness::Unknown;
    };
    let leases = Api::<Lease>::namespaced(client, namespace);
    match request("get the operator's Lease", leases.get_opt(name)).await {
        Ok(lease) => judge(&lease.unwrap_or_default(), Timestamp::now()),
        Err(_) => Freshness::Unknown,
    }
}

/// For resources that no operator has written to yet.
async fn is_any_running(cluster: &Cluster) -> Option<bool> {
    let ours = ListParams::default().labels("app.kubernetes.io/name=garenne-operator");
    let api = Api::<Lease>::all(cluster.client().ok()?);
    let leases = request("list Leases", api.list(&ours)).await.ok()?;
    Some(
        leases
            .iter()
            .any(|it| judge(it, Timestamp::now()) == Freshness::Current),
    )
}

fn judge(lease: &Lease, now: Timestamp) -> Freshness {
    let spec = lease.spec.clone().unwrap_or_default();
    let counted_at = spec.renew_time.map(|time| time.0);
    let term = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(0).into());
    let has_holder = spec
        .holder_identity
        .is_some_and(|holder| !holder.is_empty());
    match counted_at {
        Some(at) if has_holder && now.duration_since(at) < term + CLOCK_SKEW => Freshness::Current,
        _ => Freshness::Stale { counted_at },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_operator_runs_only_while_it_holds_and_renews_its_lease() {
        let renewed = "2026-01-01T00:00:00.000000Z";
        let at = |holder: Option<&str>, now: &str| {
            let spec =
                json!({"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": 15});
            judge(
                &serde_json::from_value(json!({"spec": spec})).unwrap(),
                now.parse().unwrap(),
            )
        };
        let stale = Freshness::Stale {
            counted_at: renewed.parse().ok(),
        };
        assert_eq!(at(Some("pod"), "2026-01-01T00:00:20Z"), Freshness::Current);
        assert_eq!(at(Some("pod"), "2026-01-01T00:00:31Z"), stale);
        assert_eq!(at(None, "2026-01-01T00:00:01Z"), stale);
    }
}
