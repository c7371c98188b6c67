//! The steps that a reconcile of any kind takes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::core::v1::{ObjectReference, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::kubernetes::{
    client::{EventReason, Kubernetes},
    secrets::{SecretCache, SecretVersions},
    watch::Trigger,
};
use crate::{
    broker::VhostClient,
    key::Key,
    plan::{change::Change, snapshot::Snapshot},
    problem::{Reason, Result, some_of},
};

/// One reconcile of one resource.
pub struct Context<'a> {
    pub kubernetes: &'a Kubernetes,
    pub secret_versions: &'a SecretVersions,
    pub key: &'a Key,
    pub object: &'a ObjectReference,
    pub meta: &'a ObjectMeta,
    pub trigger: &'a Arc<Trigger>,
    pub secrets: &'a mut SecretCache,
    /// When this worker last changed the broker. An older snapshot is of no use to it.
    pub applied_at: &'a mut Option<Instant>,
    /// No status describes this generation yet.
    pub is_new_generation: bool,
    /// It has the finalizer, which `meta` may not show yet.
    pub has_finalizer: bool,
    /// When to reconcile again, if nothing triggers that earlier.
    pub requeue_after: Option<Duration>,
}

impl<'a> Context<'a> {
    /// A Secret of the resource's namespace. A change to it triggers the worker.
    pub async fn secret(&mut self, name: &str) -> Result<Option<Arc<Secret>>> {
        let key = Key::new(&self.key.namespace, name);
        self.secrets
            .read(self.kubernetes, self.secret_versions, self.trigger, &key)
            .await
    }

    pub async fn required_secret(&mut self, name: &str, field: &str) -> Result<Arc<Secret>> {
        let namespace = &self.key.namespace;
        self.secret(name).await?.ok_or_else(|| {
            Reason::SecretMissing.because(format!(
                "there is no Secret {namespace}/{name}: create it, or correct {field}"
            ))
        })
    }

    /// Plans on the shared snapshot, which costs the broker nothing. What would change something,
    /// or judge a new spec, is planned on a snapshot that began after this call.
    pub async fn plan<P>(
        &self,
        client: &VhostClient,
        plan: impl Fn(&Snapshot) -> Result<P>,
        changes: impl Fn(&P) -> &[Change],
    ) -> Result<(Arc<Snapshot>, P)> {
        let began = Instant::now();
        let since = match self.is_new_generation {
            true => Some(began),
            false => *self.applied_at,
        };
        let mut snapshot = client.snapshot(since).await?;
        let mut planned = plan(&snapshot)?;
        if snapshot.definitions.at < began && changes(&planned).iter().any(Change::alters) {
            // Thousands may wait here, and would each keep a plan.
            drop((snapshot, planned));
            snapshot = client.snapshot(Some(began)).await?;
            planned = plan(&snapshot)?;
        }
        Ok((snapshot, planned))
    }

    /// `name` is the consumer, user or exchange that the changes are about.
    pub async fn apply(
        &mut self,
        client: &VhostClient,
        name: &str,
        snapshot: &Snapshot,
        changes: &[Change],
    ) -> Result<()> {
        if !changes.iter().any(Change::alters) {
            return Ok(());
        }
        // What is made on the broker must be cleaned up, so the finalizer comes first.
        self.add_finalizer().await?;
        let applied = client.apply(name, snapshot, changes).await;
        *self.applied_at = Some(Instant::now());
        applied
    }

    /// Makes deleting the resource wait for the operator, unless its deletion has begun.
    pub async fn add_finalizer(&mut self) -> Result<()> {
        if !self.has_finalizer && self.meta.deletion_timestamp.is_none() {
            self.kubernetes
                .set_finalizer(self.object, self.meta, true)
                .await?;
            self.has_finalizer = true;
        }
        Ok(())
    }

    /// The value of an annotation by which a person asks for something.
    pub fn request(&self, annotation: &str) -> Option<&'a str> {
        Some(self.meta.annotations.as_ref()?.get(annotation)?)
    }

    /// Removes that annotation. Failing to stops nothing: the next reconcile tries again.
    pub async fn finish_request(&self, annotation: &str) {
        if self.request(annotation).is_none() {
            return;
        }
        let removal = self
            .kubernetes
            .remove_annotation(self.object, self.meta, annotation);
        if let Err(problem) = removal.await {
            tracing::warn!("{problem}");
        }
    }

    pub async fn record(&self, reason: EventReason, note: String) {
        self.kubernetes.record(self.object, reason, note).await;
    }

    /// Records an Event if there are any items.
    pub async fn record_each(&self, reason: EventReason, lead: &str, items: Vec<String>) {
        if !items.is_empty() {
            let note = format!("{lead}: {}", some_of(&items, "; "));
            self.record(reason, note).await;
        }
    }
}
