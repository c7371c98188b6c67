//! The broker user of a consumer or publisher, and the least that it needs.

mod pattern;

use serde::Serialize;

use self::pattern::{MAX_BYTES, WITH_DEAD};
pub use self::pattern::{Name, Pattern};
use crate::{
    OnUnroutable, Verb,
    binding::{Binding, Kind},
    topology::{consumer_exchange, keep_exchange, ordered_prefix},
};

/// The permission pattern that matches no queue and no exchange.
pub const NOTHING: &str = "^$";

/// The broker user of one resource. No part but the last can hold a dot, so no two resources share
/// one.
pub fn user_name(installation: &str, namespace: &str, kind: Kind, resource_name: &str) -> String {
    format!("garenne.{installation}.{namespace}.{kind}.{resource_name}")
}

/// A user's permissions in its vhost, as RabbitMQ's regular expressions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Permissions {
    /// Always [`NOTHING`]: an application declares and deletes nothing.
    pub configure: String,
    /// The exchanges that it may publish to. Never the default exchange, which reaches every queue.
    pub write: String,
    /// The queues that it may take messages from: work and dead.
    pub read: String,
    /// Its limits on the event exchange. They are needed even where it publishes nothing, as having
    /// none means "all".
    pub topic: TopicPermissions,
    /// The exchange of unrouted events, if it publishes under `onUnroutable: Keep`. It has the same
    /// limits there.
    #[serde(rename = "keepExchange", skip_serializing_if = "Option::is_none")]
    pub keep_exchange: Option<String>,
}

/// A user's permissions on the routing keys of one topic exchange.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TopicPermissions {
    /// The event exchange.
    pub exchange: String,
    /// The types that it may publish.
    pub write: String,
    /// Always [`NOTHING`]: an application binds nothing.
    pub read: String,
}

/// Types that no pattern of the length that the broker takes can cover.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the types to {verb} do not fit a permission pattern of 1,024 bytes, which is the broker's \
     limit: grant them by a prefix and * in the EventExchange's spec.access, or split the resource"
)]
#[non_exhaustive]
pub struct TooLong {
    /// What the types are for.
    pub verb: Verb,
}

impl Permissions {
    /// Exactly the permissions that using this binding takes, however long their patterns are.
    pub fn of(binding: &Binding) -> Self {
        let own_exchange = binding
            .consumer
            .as_ref()
            .and_then(|_| binding.name.parse().ok())
            .map(|name| consumer_exchange(&name));
        let keeps = binding.on_unroutable == OnUnroutable::Keep && !binding.publishes.is_empty();
        let keep_exchange = keeps.then(|| keep_exchange(&binding.exchange));
        let mut exchanges = Vec::from_iter(own_exchange.as_deref());
        if !binding.publishes.is_empty() {
            exchanges.push(&binding.exchange);
            exchanges.extend(keep_exchange.as_deref());
        }
        Self {
            configure: NOTHING.into(),
            write: Pattern::exact(exchanges.into_iter()).render(""),
            read: work_queues(binding).render(WITH_DEAD),
            topic: TopicPermissions {
                exchange: binding.exchange.to_string(),
                write: published_types(binding).render(""),
                read: NOTHING.into(),
            },
            keep_exchange,
        }
    }

    /// The exchanges on which it has the limits of `topic`.
    pub fn topic_exchanges(&self) -> impl Iterator<Item = &String> {
        [&self.topic.exchange]
            .into_iter()
            .chain(&self.keep_exchange)
    }

    /// The same within the broker's limit. Where the exact names are too long, prefixes take their
    /// place. `may_widen` says whether the user may have every type that starts so, and no prefix
    /// ever reaches beyond the consumer's own queues.
    pub fn fitted(
        binding: &Binding,
        may_widen: impl Fn(Verb, &str) -> bool,
    ) -> Result<Self, TooLong> {
        let own = format!("{}.", binding.name);
        let may_read = |queues: &str| {
            let types = queues.strip_prefix(&own);
            types.is_some_and(|types| may_widen(Verb::Consume, types))
        };
        let read = work_queues(binding).fit(WITH_DEAD, may_read);
        let write = published_types(binding).fit("", |types| may_widen(Verb::Publish, types));
        let too_long = |verb| TooLong { verb };
        let mut permissions = Self::of(binding);
        permissions.read = read.ok_or(too_long(Verb::Consume))?;
        permissions.topic.write = write.ok_or(too_long(Verb::Publish))?;
        Ok(permissions)
    }

    /// These permissions, but to publish just `types`. `None` if those are too long.
    pub fn publishing(&self, types: &Pattern) -> Option<Self> {
        let for_events = Vec::from_iter(self.topic_exchanges().cloned().map(Name::Exact));
        let mut exchanges: Vec<_> = Pattern::parse(&self.write)?.names().cloned().collect();
        exchanges.retain(|name| !for_events.contains(name));
        if types.names().next().is_some() {
            exchanges.extend(for_events);
        }
        let mut permissions = self.clone();
        permissions.write = Pattern::from_iter(exchanges).render("");
        permissions.topic.write = types.render("");
        (permissions.topic.write.len() <= MAX_BYTES).then_some(permissions)
    }
}

fn work_queues(binding: &Binding) -> Pattern {
    let consumer = binding.consumer.as_ref();
    if consumer.is_some_and(|it| it.options.ordering.is_some() && !it.events.is_empty()) {
        return Pattern::from_iter([Name::Prefix(ordered_prefix(&binding.name))]);
    }
    let events = binding.consumer.iter().flat_map(|it| &it.events);
    Pattern::exact(events.map(|event| event.work_queue.as_str()))
}

fn published_types(binding: &Binding) -> Pattern {
    Pattern::exact(binding.publishes.iter().map(|name| name.as_str()))
}
