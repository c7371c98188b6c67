//! The resources as last seen, each with the trigger that wakes its worker.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use garenne_crds::Listed;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    core::DeserializeGuard,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot};

use crate::{key::Key, lock::locked};

/// A kind that the operator reads.
pub trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + DeserializeOwned
    + fmt::Debug
    + Send
    + Sync
    + 'static
{
}

impl<K> Namespaced for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + fmt::Debug
        + Send
        + Sync
        + 'static
{
}

/// Wakes one worker.
#[derive(Default)]
pub struct Trigger {
    /// Its spec or its exchange changed.
    pub spec_changed: Notify,
    /// Something that it reads did, perhaps by its own doing.
    pub dependency_changed: Notify,
}

/// An object, or why it cannot be read. One such must not stop the watch of all.
pub type Stored<K> = Arc<DeserializeGuard<K>>;

pub struct Store<K> {
    contents: Mutex<Contents<K>>,
    /// The name that an object claims on the broker, which others may claim too.
    claim: for<'a> fn(&'a Key, &'a K) -> &'a str,
}

struct Contents<K> {
    entries: BTreeMap<Key, Entry<K>>,
    /// What each object claims, or `None` if it cannot be read.
    claims: BTreeSet<(Option<String>, Key)>,
}

struct Entry<K> {
    /// `None` from its deletion until its worker has noticed, so that a name never has two workers.
    object: Option<Stored<K>>,
    trigger: Arc<Trigger>,
}

impl<K: Namespaced> Default for Store<K> {
    fn default() -> Self {
        Self::new(|key, _| &key.name)
    }
}

impl<K: Namespaced> Store<K> {
    pub fn new(claim: for<'a> fn(&'a Key, &'a K) -> &'a str) -> Self {
        let contents = Mutex::new(Contents {
            entries: BTreeMap::new(),
            claims: BTreeSet::new(),
        });
        Self { contents, claim }
    }

    pub fn get(&self, key: &Key) -> Option<Stored<K>> {
        locked(&self.contents).entries.get(key)?.object.clone()
    }

    /// For the object's worker, which must end if there is none.
    pub fn get_or_forget(&self, key: &Key) -> Option<Stored<K>> {
        let entries = &mut locked(&self.contents).entries;
        let object = entries.get(key)?.object.clone();
        if object.is_none() {
            entries.remove(key);
        }
        object
    }

    /// The objects that claim this name, and those that cannot be read and so may.
    pub fn claimants(&self, name: &str) -> Vec<(Key, Stored<K>)> {
        let Contents { entries, claims } = &*locked(&self.contents);
        let of = |claim: Option<String>| {
            let from = claims.range((claim.clone(), Key::new("", ""))..);
            from.take_while(move |(other, _)| *other == claim)
        };
        let found = of(None).chain(of(Some(name.into())));
        let stored =
            found.filter_map(|(_, key)| Some((key.clone(), entries.get(key)?.object.clone()?)));
        stored.collect()
    }

    /// Calls `visit` with every readable object.
    pub fn each(&self, mut visit: impl FnMut(&Key, &K, &Trigger)) {
        for (key, entry) in &locked(&self.contents).entries {
            if let Some(DeserializeGuard(Ok(object))) = entry.object.as_deref() {
                visit(key, object, &entry.trigger);
            }
        }
    }

    /// Takes in one event of the watch of `namespace`. Returns an object that is new, and needs a
    /// worker.
    pub fn handle(
        &self,
        namespace: Option<&str>,
        listed: &mut BTreeSet<Key>,
        event: Event<DeserializeGuard<K>>,
    ) -> Option<(Key, Arc<Trigger>)> {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => {
                listed.insert(Key::of(object.meta()));
                return self.put(object);
            }
            Event::InitDone => {
                let listed = std::mem::take(listed);
                self.remove(|key| {
                    namespace.is_none_or(|watched| watched == key.namespace)
                        && !listed.contains(key)
                });
            }
            Event::Apply(object) => return self.put(object),
            Event::Delete(object) => {
                let gone = Key::of(object.meta());
                self.remove(|key| *key == gone);
            }
        }
        None
    }

    fn put(&self, mut object: DeserializeGuard<K>) -> Option<(Key, Arc<Trigger>)> {
        // They are most of an object's size.
        object.meta_mut().managed_fields = None;
        let annotations = &mut object.meta_mut().annotations;
        for all in annotations.iter_mut() {
            all.retain(|name, _| name.starts_with(garenne_crds::annotations::PREFIX));
        }
        annotations.take_if(|all| all.is_empty());
        let key = Key::of(object.meta());
        let Contents { entries, claims } = &mut *locked(&self.contents);
        let new = !entries.contains_key(&key);
        let entry = entries.entry(key.clone()).or_insert_with(|| Entry {
            object: None,
            trigger: Arc::default(),
        });
        // Deleting raises the generation too. A write of status or of a finalizer does not, and
        // wakes nobody.
        let version = |object: &DeserializeGuard<K>| {
            let meta = object.meta();
            (meta.uid.clone(), meta.generation, meta.annotations.clone())
        };
        if !new && entry.object.as_deref().map(version) != Some(version(&object)) {
            entry.trigger.spec_changed.notify_one();
        }
        let claim = self.claim_of(&key, &object);
        if let Some(earlier) = entry.object.replace(Arc::new(object)) {
            claims.remove(&self.claim_of(&key, &earlier));
        }
        claims.insert(claim);
        new.then(|| (key, entry.trigger.clone()))
    }

    fn remove(&self, is_gone: impl Fn(&Key) -> bool) {
        let Contents { entries, claims } = &mut *locked(&self.contents);
        for (key, entry) in entries.iter_mut().filter(|(key, _)| is_gone(key)) {
            if let Some(earlier) = entry.object.take() {
                claims.remove(&self.claim_of(key, &earlier));
            }
            entry.trigger.spec_changed.notify_one();
        }
    }

    fn claim_of(&self, key: &Key, object: &DeserializeGuard<K>) -> (Option<String>, Key) {
        let readable = object.0.as_ref().ok();
        (readable.map(|it| (self.claim)(key, it).into()), key.clone())
    }
}

/// The event of a watch, as a store takes it.
pub fn guarded<K>(event: Event<Listed<K>>) -> Event<DeserializeGuard<K>> {
    match event {
        Event::Init => Event::Init,
        Event::InitApply(listed) => Event::InitApply(listed.0),
        Event::InitDone => Event::InitDone,
        Event::Apply(listed) => Event::Apply(listed.0),
        Event::Delete(listed) => Event::Delete(listed.0),
    }
}

/// Watches a kind in one namespace or in all, for ever. The receiver resolves once all of it has
/// been listed.
pub fn spawn<K: Namespaced>(
    client: &Client,
    namespace: Option<&str>,
    mut handle: impl FnMut(Event<K>) + Send + 'static,
) -> oneshot::Receiver<()> {
    let api: Api<K> = namespace.map_or_else(
        || Api::all(client.clone()),
        |namespace| Api::namespaced(client.clone(), namespace),
    );
    let (listed, receiver) = oneshot::channel();
    let mut listed = Some(listed);
    tokio::spawn(async move {
        // A watch that died in silence is noticed at its timeout, which is 5 minutes by default.
        let config = watcher::Config::default().page_size(100).timeout(55);
        let mut events = watcher::watcher(api, config).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    let done = matches!(event, Event::InitDone);
                    handle(event);
                    listed.take_if(|_| done).map(|listed| listed.send(()));
                }
                Err(error) => tracing::warn!(
                    "cannot watch {}; check that the CRDs and the chart's RBAC are installed: \
                     {error}",
                    K::plural(&())
                ),
            }
        }
    });
    receiver
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_claimants_of_a_name_follow_every_change() {
        let mut random = fastrand::Rng::with_seed(1);
        let store = Store::<Secret>::new(|_, secret| secret.type_.as_deref().unwrap_or_default());
        let mut expected = BTreeMap::new();
        for _ in 0..2000 {
            let name = random.char('a'..='e').to_string();
            // A number makes it unreadable.
            let claim = random.choice([json!("x"), json!("xy"), json!(1)]).unwrap();
            let object = json!({"metadata": {"namespace": "shop", "name": name}, "type": claim});
            let object = serde_json::from_value(object).unwrap();
            let event = if random.u8(..3) == 0 {
                expected.remove(&name);
                Event::Delete(object)
            } else {
                expected.insert(name, claim);
                Event::Apply(object)
            };
            store.handle(None, &mut BTreeSet::new(), event);

            let mut found = Vec::from_iter(store.claimants("x").into_iter().map(|it| it.0.name));
            found.sort();
            let names = expected.iter().filter(|(_, claim)| *claim != "xy");
            assert_eq!(found, Vec::from_iter(names.map(|(name, _)| name.clone())));
        }
    }
}
