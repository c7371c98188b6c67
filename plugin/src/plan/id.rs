//! The identity of a resource.

use std::fmt;

use garenne_crds::{
    EventConsumerSpec, EventExchangeSpec, EventPublisherSpec, Spec, manifests::Manifest,
};
use serde::Serialize;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Id {
    /// Exchanges sort first, as the rest refer to them.
    #[serde(skip)]
    rank: u8,
    pub kind: &'static str,
    pub namespace: Option<String>,
    pub name: String,
}

impl Id {
    pub fn of<S: Spec>(manifest: &Manifest<S>) -> Self {
        let rank = match S::KIND {
            EventExchangeSpec::KIND => 0,
            EventPublisherSpec::KIND => 1,
            EventConsumerSpec::KIND => 2,
            _ => 3,
        };
        Self {
            rank,
            kind: S::KIND,
            namespace: manifest.namespace.as_deref().map(str::to_owned),
            name: manifest.name.to_string(),
        }
    }

    /// `namespace/name`, or the name alone.
    pub fn path(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{namespace}/{}", self.name),
            None => self.name.clone(),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.path())
    }
}
