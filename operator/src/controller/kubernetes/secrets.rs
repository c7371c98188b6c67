//! Secrets are watched by their metadata alone. A worker fetches those that it needs, again when
//! their version changes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, Weak},
};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{PartialObjectMeta, PostParams},
    runtime::watcher::Event,
};

use super::{
    client::{Kubernetes, failed},
    watch::Trigger,
};
use crate::{key::Key, lock::locked, problem::Result};

/// The version of every Secret, and who reads it.
#[derive(Default)]
pub struct SecretVersions(Mutex<HashMap<Key, Watched>>);

#[derive(Default)]
struct Watched {
    version: Option<String>,
    readers: Vec<Weak<Trigger>>,
}

impl Watched {
    /// Returns whether the entry is still of use.
    fn set(&mut self, version: Option<String>) -> bool {
        self.readers.retain(|reader| reader.strong_count() > 0);
        if self.version != version {
            self.readers
                .iter()
                .filter_map(Weak::upgrade)
                .for_each(|trigger| trigger.dependency_changed.notify_one());
        }
        self.version = version;
        self.version.is_some() || !self.readers.is_empty()
    }
}

impl SecretVersions {
    /// Takes in one event of the watch of `namespace`.
    pub fn handle(
        &self,
        namespace: Option<&str>,
        listed: &mut BTreeSet<Key>,
        event: Event<PartialObjectMeta<Secret>>,
    ) {
        let mut all = locked(&self.0);
        let (key, version) = match event {
            Event::Init => return listed.clear(),
            Event::InitDone => {
                let listed = std::mem::take(listed);
                let is_gone = |key: &Key| {
                    namespace.is_none_or(|watched| watched == key.namespace)
                        && !listed.contains(key)
                };
                return all.retain(|key, watched| !is_gone(key) || watched.set(None));
            }
            Event::InitApply(secret) => {
                listed.insert(Key::of(&secret.metadata));
                (Key::of(&secret.metadata), secret.metadata.resource_version)
            }
            Event::Apply(secret) => (Key::of(&secret.metadata), secret.metadata.resource_version),
            Event::Delete(secret) => (Key::of(&secret.metadata), None),
        };
        if !all.entry(key.clone()).or_default().set(version) {
            all.remove(&key);
        }
    }

    fn subscribe(&self, key: &Key, trigger: &Arc<Trigger>) -> Option<String> {
        let mut all = locked(&self.0);
        let reader = Arc::downgrade(trigger);
        let watched = all.entry(key.clone()).or_default();
        if !watched.readers.iter().any(|other| other.ptr_eq(&reader)) {
            watched.readers.push(reader);
        }
        watched.version.clone()
    }
}

/// The Secrets that one worker has read.
#[derive(Default)]
pub struct SecretCache(HashMap<Key, Arc<Secret>>);

impl SecretCache {
    pub async fn read(
        &mut self,
        kubernetes: &Kubernetes,
        versions: &SecretVersions,
        trigger: &Arc<Trigger>,
        key: &Key,
    ) -> Result<Option<Arc<Secret>>> {
        let watched = versions.subscribe(key, trigger);
        match self.0.get(key) {
            Some(secret) if secret.metadata.resource_version == watched => {
                return Ok(Some(secret.clone()));
            }
            None if watched.is_none() => return Ok(None),
            // Either the copy or the watch is behind.
            _ => {}
        }
        let api: Api<Secret> = Api::namespaced(kubernetes.client.clone(), &key.namespace);
        let secret = kubernetes.call(|| api.get_opt(&key.name)).await;
        let secret = secret.map_err(|error| failed(&format!("read the Secret {key}"), &error))?;
        self.0.remove(key);
        Ok(secret.map(|secret| self.keep(secret)))
    }

    /// Creates the Secret, or with a `resourceVersion` replaces just that version. So it overwrites
    /// nothing unseen.
    pub async fn write(&mut self, kubernetes: &Kubernetes, secret: &Secret) -> Result<()> {
        let key = Key::of(&secret.metadata);
        let params = PostParams::default();
        let api: Api<Secret> = Api::namespaced(kubernetes.client.clone(), &key.namespace);
        let written = match secret.metadata.resource_version {
            Some(_) => {
                kubernetes
                    .call(|| api.replace(&key.name, &params, secret))
                    .await
            }
            None => kubernetes.call(|| api.create(&params, secret)).await,
        };
        self.keep(written.map_err(|error| failed(&format!("write the Secret {key}"), &error))?);
        Ok(())
    }

    fn keep(&mut self, mut secret: Secret) -> Arc<Secret> {
        secret.metadata.managed_fields = None;
        let secret = Arc::new(secret);
        self.0.insert(Key::of(&secret.metadata), secret.clone());
        secret
    }
}
