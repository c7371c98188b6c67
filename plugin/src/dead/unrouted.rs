//! The events that no queue took, which an EventExchange keeps.

use anyhow::{Context, Result};
use garenne_amqp::client::Endpoint;
use garenne_crds::{
    EventConsumerSpec, EventExchange, ObjectName, OnUnroutable,
    binding::{Binding, Routing},
    topology::{keep_exchange, unrouted_queue},
};
use kube::Resource;
use serde_json::json;

use super::owner::{Owner, OwnerKind, login};
use crate::cluster::Cluster;

/// The name in `eventexchange/NAME`, in any spelling that kubectl takes.
pub(super) fn exchange_in(target: &str) -> Option<&str> {
    let (kind, name) = target.split_once('/')?;
    let kind = kind.to_ascii_lowercase();
    let kind = kind.strip_suffix(".garenne.dev").unwrap_or(&kind);
    matches!(kind, "eventexchange" | "eventexchanges" | "evx").then_some(name)
}

/// A binding that describes their queue as a dead queue of all types, and the exchange's own login.
pub(super) async fn find(cluster: &Cluster, name: &str) -> Result<(Owner, Binding, Endpoint)> {
    let name: ObjectName = name
        .parse()
        .context("that is no name of an EventExchange")?;
    let resource = cluster.get::<EventExchange>(&name).await?;
    let resource =
        resource.with_context(|| format!("{} has no EventExchange {name}", cluster.place()))?;
    let exchange = resource.spec.exchange_name(&name)?;

    let spec = json!({"exchangeRef": {"name": name}, "events": [{"type": "*", "format": "Raw"}]});
    let mut binding = Binding::consumer(
        &"unrouted".parse()?,
        &serde_json::from_value::<EventConsumerSpec>(spec)?,
        &[],
        &exchange,
        OnUnroutable::Keep,
        Routing::OwnExchange,
    );
    if let Some(consumer) = &mut binding.consumer {
        consumer.copy_exchange = keep_exchange(&exchange);
        consumer.events[0].dead_queue = unrouted_queue(&exchange);
    }
    let status = resource.status.as_ref();
    let owner = Owner {
        object: resource.object_ref(&()),
        name: format!("eventexchange/{name}"),
        dead: status.and_then(|status| status.unrouted).unwrap_or(0),
        kind: OwnerKind::Exchange(exchange),
    };
    let endpoint = login(cluster, &resource)
        .await
        .with_context(|| format!("unrouted events take the login of the EventExchange {name}"))?;
    Ok((owner, binding, endpoint))
}
