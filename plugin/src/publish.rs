//! Publishing a test event as one of the cluster's publishers.

use anyhow::{Result, anyhow, bail};
use garenne_amqp::{
    Error, ErrorKind,
    client::{Connection, Copier, declare},
    format::{self, Unencoded, cloud_events},
    message::Outgoing,
};
use garenne_crds::{
    EventPublisher, ObjectName, OnUnroutable,
    binding::{Binding, Kind},
    topology::keep_exchange,
};

use crate::{
    broker::{self, TIMEOUT},
    cluster::Cluster,
};

/// Publishes an event with the binding of this EventPublisher. `url` overrides the parts of the
/// broker's address that it names.
///
/// If no consumer took it, gives the namespace and name of the EventExchange that keeps it.
pub async fn publish(
    cluster: &Cluster,
    publisher: &ObjectName,
    event: Unencoded,
    url: Option<&str>,
) -> Result<Option<(String, String)>> {
    let namespace = &cluster.namespace;
    let Some(found) = cluster.get::<EventPublisher>(publisher).await? else {
        bail!("{} has no EventPublisher {publisher}", cluster.place());
    };
    let (binding, endpoint) = broker::read_binding(cluster, Kind::Publisher, &found).await?;
    let event_type = &*event.metadata.event_type.clone();
    if !binding.publishes.contains(event_type) {
        let types = Vec::from_iter(binding.publishes.iter().map(|it| it.as_str()));
        bail!(
            "{publisher} may not publish {event_type}; it has: {}",
            types.join(", ")
        );
    }
    binding.check_payload(event_type, event.metadata.version, event.payload.as_json())?;
    let connection = broker::connect(cluster, endpoint, url).await?;
    let sent = async {
        // As the runtime does, so that the event waits for a consumer that has never run.
        if let Some(standalone) = cluster.standalone() {
            declare(&standalone.topology, &connection, TIMEOUT).await?;
        }
        send(&connection, &binding, event).await
    };
    let sent = sent.await;
    connection.close().await;
    let is_kept = sent.map_err(|error| match error.kind {
        ErrorKind::Unroutable if binding.on_unroutable != OnUnroutable::Keep => {
            anyhow!("no consumer takes {event_type}, so the event is gone")
        }
        _ => error.into(),
    })?;
    let exchange = found.spec.exchange_ref;
    let home = exchange.namespace.as_deref().unwrap_or(namespace);
    Ok(is_kept.then(|| (home.into(), exchange.name.to_string())))
}

/// Gives whether it lies among the unrouted events. Where those are not kept, that is an error.
async fn send(
    connection: &Connection,
    binding: &Binding,
    mut event: Unencoded,
) -> Result<bool, Error> {
    let event_type = event.metadata.event_type.clone();
    event
        .attributes
        .insert(cloud_events::SOURCE.into(), binding.source());
    let message = format::encode(binding.format_of(&event_type), event)?.to_message()?;
    let to = |exchange: &str| Outgoing::mandatory(exchange, &event_type, message.clone());
    let mut copier = Copier::new(connection, TIMEOUT);
    let keeps = binding.on_unroutable == OnUnroutable::Keep;
    match copier.send_one(to(&binding.exchange)).await {
        Err(error) if keeps && error.kind == ErrorKind::Unroutable => {}
        sent => return sent.map(|()| false),
    }
    let kept = copier.send_one(to(&keep_exchange(&binding.exchange))).await;
    kept.map_err(|error| error.during("no consumer takes it, and keeping it failed"))?;
    Ok(true)
}
