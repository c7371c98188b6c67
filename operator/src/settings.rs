//! The operator's flags.

use std::{net::SocketAddr, time::Duration};

use garenne_crds::{Delay, Invalid, Namespace, ObjectName};

/// How the operator names itself to Kubernetes and to the broker.
pub const NAME: &str = "garenne-operator";

/// Turns EventExchanges, EventConsumers and EventPublishers into RabbitMQ exchanges, queues and
/// users.
///
/// It finds the cluster as kubectl does, or from its ServiceAccount. RUST_LOG sets the log level.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "garenne-operator", version)]
pub struct Settings {
    /// Where to serve /healthz, /readyz and /metrics. [::] also takes IPv4, and works without IPv6
    #[arg(
        long,
        env = "GARENNE_LISTEN",
        value_name = "ADDR",
        default_value = "0.0.0.0:8080"
    )]
    pub(crate) listen: SocketAddr,
    /// Tells clusters that share a broker apart. Never change it: it is part of the owner of every
    /// queue
    #[arg(
        long,
        env = "GARENNE_INSTALLATION",
        value_name = "NAME",
        default_value = "default",
        value_parser = label
    )]
    pub(crate) installation: String,
    /// Tells this cluster from another that has the same installation [default: the uid of
    /// --cluster-id-namespace]
    #[arg(long, env = "GARENNE_CLUSTER_ID", value_name = "ID", value_parser = label)]
    pub(crate) cluster_id: Option<String>,
    /// The namespace whose uid is the cluster's id. It must last as long as the cluster
    #[arg(
        long,
        env = "GARENNE_CLUSTER_ID_NAMESPACE",
        value_name = "NAMESPACE",
        default_value = "kube-system"
    )]
    pub(crate) cluster_id_namespace: Namespace,
    /// The namespaces to serve, separated by commas [default: all]
    #[arg(long, env = "GARENNE_NAMESPACES", value_delimiter = ',')]
    pub(crate) namespaces: Vec<Namespace>,
    /// How to write logs
    #[arg(
        long,
        env = "GARENNE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub(crate) log_format: LogFormat,
    /// The namespace of the Lease [default: the operator's own, or that of the kubeconfig]
    #[arg(
        long,
        env = "GARENNE_LEADER_ELECTION_NAMESPACE",
        value_name = "NAMESPACE"
    )]
    pub(crate) leader_election_namespace: Option<Namespace>,
    /// The name of the Lease that replicas compete for
    #[arg(
        long,
        env = "GARENNE_LEASE_NAME",
        value_name = "NAME",
        default_value = "garenne-operator"
    )]
    pub(crate) lease_name: ObjectName,
    /// How long a deleted resource waits for its clean-up before it goes without. Retiring empty
    /// queues takes a minute
    #[arg(
        long,
        env = "GARENNE_DELETION_DEADLINE",
        value_name = "DURATION",
        default_value = "5m",
        value_parser = duration
    )]
    pub(crate) deletion_deadline: Duration,
    /// How long a type that a spec drops can still be published, by pods that have not heard of it
    #[arg(
        long,
        env = "GARENNE_PERMISSION_GRACE_PERIOD",
        value_name = "DURATION",
        default_value = "5m",
        value_parser = duration
    )]
    pub(crate) permission_grace_period: Duration,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Dots and slashes separate the parts of user names and owners, so a name with one could spell
/// another's.
fn label(text: &str) -> Result<String, &'static str> {
    let valid = text.parse::<Namespace>().map(|name| name.to_string());
    valid.map_err(|_| "it may have up to 63 lower-case letters, digits and inner '-'")
}

fn duration(text: &str) -> Result<Duration, Invalid> {
    text.parse().map(Delay::as_duration)
}
