//! Where version 1 of the file differs from a [`Binding`].
//!
//! It has no `onUnroutable: Keep`, and no format in `publishes`. Each is stored in a further field.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::Error};
use serde_yaml::Value;

use super::Binding;
use crate::{Format, OnUnroutable, TypeName, schema::Schema};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    #[serde(flatten)]
    binding: Binding,
    #[serde(flatten)]
    further: Further<Published>,
}

/// It is read apart from the rest, as an error below `flatten` does not name its field.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Further<E> {
    /// `Keep` is stored as `Drop` and this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    keep_unrouted: bool,
    /// A publisher's types that have no envelope. A consumer's list is only read, and has entries.
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    newer: Vec<Listed<E>>,
    /// By type and version, as JSON texts: indented YAML could outgrow the Secret.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    schemas: BTreeMap<TypeName, BTreeMap<u32, String>>,
}

#[derive(Serialize, Deserialize)]
struct Listed<E> {
    /// The format demands the field. `version` says what a reader needs.
    #[serde(skip_deserializing)]
    requires: [(); 0],
    entry: E,
}

#[derive(Serialize, Deserialize)]
struct Published {
    #[serde(rename = "type")]
    event_type: TypeName,
    format: Format,
}

pub(super) fn write(binding: &Binding) -> serde_yaml::Result<String> {
    let mut binding = binding.clone();
    let mut newer = Vec::new();
    for (event_type, format) in std::mem::take(&mut binding.formats) {
        // The operator leaves out what `access` denies.
        if binding.publishes.remove(&event_type) {
            let entry = Published { event_type, format };
            newer.push(Listed {
                requires: [],
                entry,
            });
        }
    }
    let keep_unrouted = binding.on_unroutable == OnUnroutable::Keep;
    if keep_unrouted {
        binding.on_unroutable = OnUnroutable::Drop;
    }
    let schemas = binding.schemas.iter().map(|(event_type, versions)| {
        let texts = versions
            .iter()
            .map(|(&it, schema)| (it, schema.as_str().into()));
        (event_type.clone(), texts.collect())
    });
    let further = Further {
        schemas: schemas.collect(),
        keep_unrouted,
        newer,
    };
    crate::text::to_yaml(&Stored { binding, further })
}

pub(super) fn read(text: &str) -> serde_yaml::Result<Binding> {
    let mut binding: Binding = serde_yaml::from_str(text)?;
    let further: Further<Value> = serde_yaml::from_str(text)?;
    if further.keep_unrouted {
        binding.on_unroutable = OnUnroutable::Keep;
    }
    for (event_type, texts) in further.schemas {
        let versions = binding.schemas.entry(event_type).or_default();
        for (version, text) in texts {
            let schema: Schema = serde_json::from_str(&text).map_err(serde_yaml::Error::custom)?;
            versions.insert(version, schema);
        }
    }
    for Listed { entry, .. } in further.newer {
        if let Some(consumer) = &mut binding.consumer {
            consumer.events.push(serde_yaml::from_value(entry)?);
        } else {
            let Published { event_type, format } = serde_yaml::from_value(entry)?;
            binding.publishes.insert(event_type.clone());
            binding.formats.insert(event_type, format);
        }
    }
    Ok(binding)
}
