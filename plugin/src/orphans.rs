//! Deleting the queues that a deleted consumer has left.
//!
//! The operator does it, on request. Only the operator can keep a consumer that returns from losing
//! its queues, and knows whether a node is away.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use garenne_crds::{
    ConsumerName, EventExchange,
    annotations::{DELETE_ORPHANS, ORPHANS_KEPT},
    status::Orphan,
};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::cluster::{Cluster, request};

const DEADLINE: Duration = Duration::from_secs(60);

/// The queues of one deleted consumer.
pub struct Orphans {
    /// As the status of their EventExchange lists them.
    pub queues: Vec<Orphan>,
    consumer: ConsumerName,
    exchange: String,
    api: Api<EventExchange>,
}

impl Orphans {
    /// Finds them in the status of the namespace's EventExchanges.
    pub async fn find(cluster: &Cluster, consumer: &ConsumerName) -> Result<Self> {
        let namespace = &cluster.namespace;
        let api = Api::<EventExchange>::namespaced(cluster.client()?, namespace);
        let mut listing = cluster.list_readable::<EventExchange>().await?;
        listing.retain(|exchange| !listed(exchange, consumer).is_empty());
        let exchange = listing.first().with_context(|| {
            format!(
                "no EventExchange of namespace {namespace} lists queues of a deleted consumer \
                 {consumer}: choose the namespace of its EventExchange with -n"
            )
        })?;
        if let Some(other) = listing.iter().find(|it| vhost(it) != vhost(exchange)) {
            let [first, second] = [exchange, other].map(ResourceExt::name_any);
            bail!(
                "both {first} and {second} list queues of {consumer}, in different vhosts. Choose \
                 one: kubectl annotate eventexchange {first} -n {namespace} {DELETE_ORPHANS}={consumer}"
            );
        }
        Ok(Self {
            queues: listed(exchange, consumer),
            consumer: consumer.clone(),
            exchange: exchange.name_any(),
            api,
        })
    }

    /// Has the operator delete them, with their messages. On failure, or once `interrupted` ends,
    /// it takes the request back.
    pub async fn delete(&self, interrupted: impl Future<Output = ()>) -> Result<()> {
        let exchange = self.read().await?;
        if let Some(other) = exchange.annotations().get(DELETE_ORPHANS) {
            ensure!(
                *other == *self.consumer,
                "the deletion of the queues of {other:?} is still open: wait for it, or remove the \
                 annotation {DELETE_ORPHANS} from the EventExchange {}",
                self.exchange
            );
        }
        self.annotate(Some(&self.consumer)).await?;
        let outcome = tokio::select! {
            outcome = self.wait() => outcome,
            () = interrupted => Err(anyhow::anyhow!("interrupted: the queues may or may not be deleted")),
            () = tokio::time::sleep(DEADLINE) => Err(anyhow::anyhow!(
                "the operator has not confirmed it within {DEADLINE:?}: see kubectl garenne status"
            )),
        };
        if outcome.is_err() {
            self.annotate(None).await?;
        }
        outcome
    }

    async fn wait(&self) -> Result<()> {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let exchange = self.read().await?;
            let is_open = exchange.annotations().contains_key(DELETE_ORPHANS);
            let mut warnings = exchange.status.iter().flat_map(|status| &status.warnings);
            if let Some(refusal) = warnings.find(|it| it.reason == ORPHANS_KEPT && is_open) {
                bail!("{}", refusal.message);
            }
            if !is_open && listed(&exchange, &self.consumer).is_empty() {
                return Ok(());
            }
        }
    }

    async fn read(&self) -> Result<EventExchange> {
        request("get the EventExchange", self.api.get(&self.exchange)).await
    }

    async fn annotate(&self, value: Option<&str>) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {DELETE_ORPHANS: value}}}));
        let parameters = PatchParams::default();
        let call = self.api.patch_metadata(&self.exchange, &parameters, &patch);
        request("annotate the EventExchange", call).await.map(drop)
    }
}

fn listed(exchange: &EventExchange, consumer: &str) -> Vec<Orphan> {
    let prefix = format!("{consumer}.");
    let all = exchange.status.iter().flat_map(|status| &status.orphans);
    all.filter(|it| it.queue.starts_with(&prefix))
        .cloned()
        .collect()
}

/// The EventExchanges of one vhost list the same orphans.
fn vhost(exchange: &EventExchange) -> Option<&str> {
    Some(&exchange.status.as_ref()?.broker.as_ref()?.id)
}
