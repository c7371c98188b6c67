//! Keeping an entry from a reader that would get it wrong.
//!
//! The first release reads `publishes` and `consumer.events`, and fails on a value that it does not
//! know. An entry that needs more goes to `newer` instead, with the names of what it `requires`.

use serde::{Deserialize, Serialize};
use serde_yaml::Value;

use super::{Binding, ConsumerBinding, EventBinding};
use crate::{Format, OnUnroutable, TypeName};

const WILDCARD: &str = "wildcard";
const CLOUD_EVENTS: &str = "cloudEvents";
const PUBLISH_RAW: &str = "publishRaw";
const OWN_SETTINGS: &str = "ownSettings";
const CONCURRENCY: &str = "concurrency";
const RATE_LIMIT: &str = "rateLimit";
const CIRCUIT_BREAKER: &str = "circuitBreaker";
const ORDERING: &str = "ordering";

/// What this release can do. The names are stored data.
const SUPPORTED: [&str; 8] = [
    WILDCARD,
    CLOUD_EVENTS,
    PUBLISH_RAW,
    OWN_SETTINGS,
    CONCURRENCY,
    RATE_LIMIT,
    CIRCUIT_BREAKER,
    ORDERING,
];

/// An entry of a later release's binding.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{event_type} requires {}, which this release of Garenne lacks: upgrade it", .lacks.join(", "))]
#[non_exhaustive]
pub struct Unsupported {
    /// Its type or wildcard.
    pub event_type: String,
    /// What it requires in vain.
    pub lacks: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    #[serde(flatten)]
    binding: Binding,
    /// Version 1 has no `onUnroutable: Keep`, which is stored as `Drop` and this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    keep_unrouted: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    newer: Vec<NewerEntry>,
}

/// It is read apart from the rest, as an error below `flatten` does not name its field.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Newer {
    #[serde(default)]
    keep_unrouted: bool,
    #[serde(default)]
    newer: Vec<NewerEntry>,
}

#[derive(Serialize, Deserialize)]
struct NewerEntry {
    requires: Vec<String>,
    /// An [`EventBinding`] or a [`Published`]. It is read only if all that it requires is there.
    entry: Value,
}

#[derive(Serialize, Deserialize)]
struct Published {
    #[serde(rename = "type")]
    event_type: TypeName,
    format: Format,
}

impl ConsumerBinding {
    /// What a runtime needs beyond the first release to consume this entry.
    #[doc(hidden)]
    pub fn requirements(&self, event: &EventBinding) -> Vec<&'static str> {
        let options = &event.options;
        let features = [
            (WILDCARD, event.event_type.wildcard_prefix().is_some()),
            (CLOUD_EVENTS, event.format == Format::CloudEvents),
            (
                OWN_SETTINGS,
                options.prefetch.is_some() || options.suspend.is_some(),
            ),
            (CONCURRENCY, options.concurrency.is_some()),
            (RATE_LIMIT, options.rate_limit.is_some()),
            (CIRCUIT_BREAKER, self.options.circuit_breaker.is_some()),
            (ORDERING, self.options.ordering.is_some()),
        ];
        let used = features.into_iter().filter(|&(_, is_used)| is_used);
        used.map(|(name, _)| name).collect()
    }
}

impl Format {
    /// What a runtime needs beyond the first release to publish in this format.
    #[doc(hidden)]
    pub fn requirements_to_publish(self) -> Vec<&'static str> {
        match self {
            Self::Envelope => Vec::new(),
            Self::Raw => vec![PUBLISH_RAW],
            Self::CloudEvents => vec![CLOUD_EVENTS],
        }
    }
}

pub(super) fn write(binding: &Binding) -> serde_yaml::Result<String> {
    let mut binding = binding.clone();
    let mut newer = Vec::new();
    if let Some(consumer) = &mut binding.consumer {
        for event in std::mem::take(&mut consumer.events) {
            match &*consumer.requirements(&event) {
                [] => consumer.events.push(event),
                requires => newer.push(NewerEntry::new(requires, event)?),
            }
        }
    }
    for (event_type, format) in std::mem::take(&mut binding.formats) {
        // The operator leaves out what `access` denies.
        if binding.publishes.remove(&event_type) {
            newer.push(NewerEntry::new(
                &format.requirements_to_publish(),
                Published { event_type, format },
            )?);
        }
    }
    let keep_unrouted = binding.on_unroutable == OnUnroutable::Keep;
    if keep_unrouted {
        binding.on_unroutable = OnUnroutable::Drop;
    }
    serde_yaml::to_string(&Stored {
        binding,
        keep_unrouted,
        newer,
    })
}

pub(super) fn read(text: &str) -> serde_yaml::Result<Binding> {
    let mut binding: Binding = serde_yaml::from_str(text)?;
    let Newer {
        keep_unrouted,
        newer,
    } = serde_yaml::from_str(text)?;
    if keep_unrouted {
        binding.on_unroutable = OnUnroutable::Keep;
    }
    for NewerEntry {
        mut requires,
        entry,
    } in newer
    {
        requires.retain(|feature| !SUPPORTED.contains(&feature.as_str()));
        if !requires.is_empty() {
            binding.unsupported.push(Unsupported {
                event_type: entry["type"].as_str().unwrap_or("an entry").into(),
                lacks: requires,
            });
        } else if let Some(consumer) = &mut binding.consumer {
            consumer.events.push(serde_yaml::from_value(entry)?);
        } else {
            let Published { event_type, format } = serde_yaml::from_value(entry)?;
            binding.publishes.insert(event_type.clone());
            binding.formats.insert(event_type, format);
        }
    }
    Ok(binding)
}

impl NewerEntry {
    fn new(requires: &[&str], entry: impl Serialize) -> serde_yaml::Result<Self> {
        Ok(Self {
            requires: requires.iter().map(|&feature| feature.into()).collect(),
            entry: serde_yaml::to_value(entry)?,
        })
    }
}
