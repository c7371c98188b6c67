//! The namespace and name of a Kubernetes object.

use std::fmt;

use garenne_crds::ExchangeRef;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        Self::new(
            meta.namespace.as_deref().unwrap_or_default(),
            meta.name.as_deref().unwrap_or_default(),
        )
    }

    /// The command that annotates the EventExchange at this key.
    pub fn annotate(&self, annotation: &str, value: &str) -> String {
        let Self { namespace, name } = self;
        format!(
            "kubectl annotate eventexchange {name} -n {namespace} --overwrite '{annotation}={value}'"
        )
    }

    /// The EventExchange that this resource's `exchangeRef` names.
    pub fn exchange(&self, reference: &ExchangeRef) -> Self {
        let namespace = reference.namespace.as_deref().unwrap_or(&self.namespace);
        Self::new(namespace, &reference.name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
