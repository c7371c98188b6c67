//! Which handlers an event has, by its type and its version.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use garenne_crds::TypeName;

use super::{Event, Failure, Handler, Outcome, Upcast};
use crate::fate::DeadReason;

/// What a consumer has been given so far.
#[derive(Default)]
pub(crate) struct RouterBuilder {
    pub handlers: Vec<Handler>,
    pub upcasts: Vec<Upcast>,
}

/// The handlers of one subscription.
pub(crate) struct Router {
    /// By type or wildcard.
    types: BTreeMap<Arc<str>, TypeHandlers>,
}

/// The handlers of one type or wildcard, in the order in which they were added.
pub(crate) struct TypeHandlers {
    pub event_type: Arc<str>,
    handlers: Vec<Handler>,
    /// The versions that they declare.
    versions: BTreeSet<u32>,
    /// By the version that each reads.
    upcasts: BTreeMap<u32, Upcast>,
}

impl RouterBuilder {
    /// Gives the router, or what the consumer has that is contradictory.
    pub fn build(self) -> Result<Router, String> {
        if self.handlers.is_empty() {
            return Err("has no handler: add one with `on`".into());
        }
        let mut types = BTreeMap::new();
        for handler in self.handlers {
            let event_type = handler.event_type.clone();
            let of_type = types.entry(event_type.clone()).or_insert(TypeHandlers {
                event_type,
                handlers: Vec::new(),
                versions: BTreeSet::new(),
                upcasts: BTreeMap::new(),
            });
            of_type.versions.extend(handler.version);
            of_type.handlers.push(handler);
        }
        for upcast in self.upcasts {
            let (event_type, _) = upcast.from;
            let Some(of_type) = types.get_mut(event_type) else {
                return Err(format!("upcasts {event_type}, and has no handler of it"));
            };
            of_type.add_upcast(upcast)?;
        }
        types.values().try_for_each(TypeHandlers::check)?;
        Ok(Router { types })
    }
}

impl Router {
    pub fn all(&self) -> impl Iterator<Item = &TypeHandlers> {
        self.types.values()
    }

    /// The handlers of this very type, or else of the longest wildcard that takes it.
    pub fn find(&self, event_type: &str) -> Option<&TypeHandlers> {
        self.types.get(event_type).or_else(|| {
            let wildcards = self.all().filter(|handlers| handlers.covers(event_type));
            wildcards.max_by_key(|handlers| handlers.event_type.len())
        })
    }

    /// All handlers that an entry of the YAML can bring events to.
    pub fn of_entry<'a>(&'a self, entry: &'a TypeName) -> impl Iterator<Item = &'a TypeHandlers> {
        let is_within = |handlers: &&TypeHandlers| {
            *handlers.event_type != **entry && entry.covers(&handlers.event_type)
        };
        self.find(entry)
            .into_iter()
            .chain(self.all().filter(is_within))
    }

    pub fn serves(&self, entry: &TypeName) -> bool {
        self.of_entry(entry).next().is_some()
    }

    /// Whether each handler of this type takes a claim, and so knows if it has run.
    pub fn claims(&self, event_type: &str) -> bool {
        self.find(event_type)
            .is_some_and(|of_type| of_type.handlers.iter().all(|handler| handler.takes_claim))
    }

    /// Brings the event to the version of its handlers, and gives them.
    pub fn route(
        &self,
        event: &mut Event<Bytes>,
    ) -> Outcome<impl Iterator<Item = &Handler> + use<'_>> {
        let Some(of_type) = self.find(&event.delivery.routing_key) else {
            return Err(Failure::dead(DeadReason::Unhandled, "UNHANDLED_TYPE"));
        };
        // Each upcast raises the version, so this ends.
        while let Some(upcast) = of_type.upcasts.get(&event.version) {
            upcast.apply(event)?;
        }
        let version = event.version;
        if of_type.of_version(version).next().is_none() {
            let failure = Failure::dead(DeadReason::Unhandled, "UNHANDLED_VERSION");
            return Err(failure.with_detail(format!("version {version}")));
        }
        Ok(of_type.of_version(version))
    }
}

impl TypeHandlers {
    pub fn need_at_most_once(&self) -> bool {
        self.handlers.iter().any(|handler| handler.at_most_once)
    }

    pub fn return_results(&self) -> bool {
        self.handlers.iter().any(|handler| handler.returns_result)
    }

    /// Whether it is this type, or a wildcard that takes it.
    pub fn covers(&self, event_type: &str) -> bool {
        match self.event_type.strip_suffix('*') {
            Some(prefix) => event_type.starts_with(prefix),
            None => *self.event_type == *event_type,
        }
    }

    /// Handlers that all declare one version get every version.
    fn of_version(&self, version: u32) -> impl Iterator<Item = &Handler> {
        let takes_all = self.versions.len() < 2;
        let takes = move |handler: &&Handler| handler.version.is_none_or(|own| own == version);
        self.handlers
            .iter()
            .filter(move |handler| takes_all || takes(handler))
    }

    fn add_upcast(&mut self, upcast: Upcast) -> Result<(), String> {
        let (event_type, from) = upcast.from;
        let (to_type, to) = upcast.to;
        if to_type != event_type || to <= from {
            return Err(format!(
                "upcasts version {from} of {event_type} to version {to} of {to_type}: keep the \
                 type, and raise VERSION"
            ));
        }
        if self.versions.contains(&from) {
            return Err(format!(
                "upcasts version {from} of {event_type}, and has a handler of it: keep one"
            ));
        }
        match self.upcasts.insert(from, upcast) {
            Some(_) => Err(format!(
                "upcasts version {from} of {event_type} twice: keep one"
            )),
            None => Ok(()),
        }
    }

    fn check(&self) -> Result<(), String> {
        let event_type = &self.event_type;
        for upcast in self.upcasts.values() {
            let (_, to) = upcast.to;
            let is_read = self.versions.contains(&to) || self.upcasts.contains_key(&to);
            if !is_read && !self.versions.is_empty() {
                return Err(format!(
                    "upcasts {event_type} to version {to}, which no handler or upcast reads"
                ));
            }
        }
        // With no version declared, any stands for all.
        for &version in self.versions.iter().chain([&1]) {
            let together = || self.of_version(version);
            let returning = together().filter(|handler| handler.returns_result).count();
            if returning > 1 {
                return Err(format!(
                    "has {returning} handlers of {event_type} that return a result: keep one"
                ));
            }
            let mut seen = BTreeSet::new();
            let mut keys = together().filter_map(|handler| handler.deduplicates_by.as_ref());
            if let Some(key) = keys.find(|&key| !seen.insert(key)) {
                return Err(format!(
                    "has two handlers of {event_type} with {key}: the second would never run"
                ));
            }
        }
        Ok(())
    }
}
