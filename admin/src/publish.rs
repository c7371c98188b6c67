//! Publishing a test event as one of the cluster's publishers.

use anyhow::{Result, anyhow, bail};
use garenne::{Draft, ErrorKind, internal};
use garenne_crds::{EventPublisher, ObjectName, OnUnroutable, binding::Kind};
use kube::Api;

use crate::{
    broker::{self, TIMEOUT},
    cluster::{Cluster, request},
};

/// An event that the broker has.
pub struct Published {
    /// Its id.
    pub id: String,
    /// If no consumer took it, the namespace and name of the EventExchange that keeps it.
    pub kept_by: Option<(String, String)>,
}

/// Publishes a draft of `event_type` with the binding of this EventPublisher. `url` overrides the
/// parts of the broker's address that it names.
pub async fn publish(
    cluster: &Cluster,
    publisher: &ObjectName,
    event_type: &str,
    draft: Draft,
    url: Option<&str>,
) -> Result<Published> {
    let namespace = &cluster.namespace;
    let api = Api::<EventPublisher>::namespaced(cluster.client.clone(), namespace);
    let found = request("get the EventPublisher", api.get_opt(publisher)).await?;
    let Some(found) = found else {
        bail!("namespace {namespace} has no EventPublisher {publisher}");
    };
    let (binding, endpoint) = broker::read_binding(cluster, Kind::Publisher, publisher).await?;
    if let Some(entry) = binding
        .unsupported
        .iter()
        .find(|it| it.event_type == event_type)
    {
        bail!("{entry}");
    }
    if !binding.publishes.contains(event_type) {
        let types = Vec::from_iter(binding.publishes.iter().map(|it| it.as_str()));
        bail!(
            "{publisher} may not publish {event_type}; it has: {}",
            types.join(", ")
        );
    }
    let connection = broker::connect(cluster, endpoint, url).await?;
    let published = internal::publish(&connection, &binding, draft, TIMEOUT).await;
    broker::close(connection).await;
    let published = published.map_err(|error| match error.kind() {
        ErrorKind::UnroutableEvent if binding.on_unroutable != OnUnroutable::Keep => {
            anyhow!("no consumer takes {event_type}, so the event is gone")
        }
        _ => error.into(),
    })?;
    let exchange = found.spec.exchange_ref;
    let home = exchange.namespace.as_deref().unwrap_or(namespace);
    Ok(Published {
        id: published.id,
        kept_by: published
            .is_kept
            .then(|| (home.into(), exchange.name.to_string())),
    })
}
