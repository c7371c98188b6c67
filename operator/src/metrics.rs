//! The operator's Prometheus metrics. A resource's series go when it does.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use garenne_crds::{
    status::{Orphan, Warning},
    topology::{Role, role_of},
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, text},
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::{key::Key, lock::locked, problem::Reason};

const BUCKETS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0];

/// The label `type` of the queues that all types of an ordered consumer share.
pub const SHARED_TYPE: &str = "@ordered";

type Labels = Vec<(&'static str, String)>;

/// A gauge that has series for each resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResourceGauge {
    name: &'static str,
    help: &'static str,
}

pub const QUEUE_MESSAGES: ResourceGauge = ResourceGauge {
    name: "garenne_queue_messages",
    help: "Messages in a consumer's work, retry or dead queues.",
};
pub const QUEUE_CONSUMERS: ResourceGauge = ResourceGauge {
    name: "garenne_queue_consumers",
    help: "Subscribers of a work queue.",
};
pub const SUSPENDED: ResourceGauge = ResourceGauge {
    name: "garenne_queue_suspended",
    help: "1 while pods are told to leave a work queue alone.",
};
pub const ORPHAN_MESSAGES: ResourceGauge = ResourceGauge {
    name: "garenne_orphan_messages",
    help: "Messages in the work, retry or dead queues that a deleted consumer has left.",
};
pub const UNROUTED: ResourceGauge = ResourceGauge {
    name: "garenne_unrouted_messages",
    help: "Kept events of an EventExchange that no queue took.",
};
pub const HISTORY_UP: ResourceGauge = ResourceGauge {
    name: "garenne_history_up",
    help: "Whether the stream of an EventExchange with history records its events.",
};
pub const HISTORY_SINCE: ResourceGauge = ResourceGauge {
    name: "garenne_history_start_time_seconds",
    help: "The earliest time that a replay can start from.",
};
pub const BLOCKED: ResourceGauge = ResourceGauge {
    name: "garenne_consumer_blocked",
    help: "Whether an event of an ordered consumer blocks its key.",
};
pub const BROKER_REACHABLE: ResourceGauge = ResourceGauge {
    name: "garenne_broker_reachable",
    help: "Whether the broker of an EventExchange can be listed.",
};
const READY: ResourceGauge = ResourceGauge {
    name: "garenne_resource_ready",
    help: "Whether a resource is Ready.",
};
const STALLED: ResourceGauge = ResourceGauge {
    name: "garenne_resource_stalled",
    help: "1 while a resource needs a person.",
};
const WARNING: ResourceGauge = ResourceGauge {
    name: "garenne_resource_warning",
    help: "1 while a resource's messages are at risk, or its backlog is stuck.",
};
const RESOURCE_GAUGES: &[ResourceGauge] = &[
    QUEUE_MESSAGES,
    QUEUE_CONSUMERS,
    SUSPENDED,
    ORPHAN_MESSAGES,
    UNROUTED,
    HISTORY_UP,
    HISTORY_SINCE,
    BLOCKED,
    READY,
    STALLED,
    WARNING,
    BROKER_REACHABLE,
];

impl ResourceGauge {
    /// `labels` follow `namespace` and `name`.
    pub fn sample(self, labels: &[(&'static str, &str)], value: u64) -> Sample {
        let labels = labels.iter().map(|&(name, value)| (name, value.into()));
        Sample {
            gauge: self,
            labels: labels.collect(),
            value,
        }
    }
}

/// One series for each reason, however many policies cause it.
pub fn warnings(kind: &str, warnings: &[Warning]) -> Vec<Sample> {
    let reasons: BTreeSet<_> = warnings.iter().map(|it| it.reason.as_str()).collect();
    let sample = |reason| WARNING.sample(&[("kind", kind), ("reason", reason)], 1);
    reasons.into_iter().map(sample).collect()
}

/// One series for each consumer, type and role, as while the consumer was there.
pub fn orphans(orphans: &[Orphan]) -> Vec<Sample> {
    let mut sums = BTreeMap::new();
    for orphan in orphans {
        if let Some(labels) = queue_labels(&orphan.queue) {
            let sum = sums.entry(labels).or_insert(Some(0));
            *sum = sum.zip(orphan.messages).map(|(sum, more)| sum + more);
        }
    }
    let samples = sums
        .into_iter()
        .filter_map(|((consumer, entry, role), sum)| {
            let labels = [("consumer", &*consumer), ("type", &entry), ("role", role)];
            Some(ORPHAN_MESSAGES.sample(&labels, sum?))
        });
    samples.collect()
}

/// `None` for a queue that holds no events.
fn queue_labels(queue: &str) -> Option<(String, String, &'static str)> {
    let (consumer, entry, role) = role_of(queue)?;
    let entry = entry.as_deref().unwrap_or(SHARED_TYPE).into();
    let role = match role {
        Role::Work => "work",
        Role::Retry => "retry",
        Role::Dead => "dead",
    };
    Some((consumer.to_string(), entry, role))
}

/// The value of one series of a resource.
#[derive(Debug)]
pub struct Sample {
    gauge: ResourceGauge,
    labels: Labels,
    value: u64,
}

pub struct Metrics {
    registry: Registry,
    leader: Gauge,
    resources: ResourceSamples,
    reconciles: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::default(),
            leader: Gauge::default(),
            resources: ResourceSamples::default(),
            reconciles: Family::default(),
            errors: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
        };
        let registry = &mut metrics.registry;
        registry.register(
            "garenne_operator_leader",
            "Whether this replica holds the Lease",
            metrics.leader.clone(),
        );
        registry.register(
            "garenne_reconciles",
            "Reconciles of a resource",
            metrics.reconciles.clone(),
        );
        registry.register(
            "garenne_reconcile_errors",
            "Reconciles that left a resource unready",
            metrics.errors.clone(),
        );
        registry.register(
            "garenne_reconcile_duration_seconds",
            "How long a reconcile takes, waits included",
            metrics.durations.clone(),
        );
        registry.register_collector(Box::new(metrics.resources.clone()));
        metrics
    }

    pub fn set_leader(&self) {
        self.leader.set(1);
    }

    /// Counts one reconcile, and replaces all series of the resource.
    pub fn observe(
        &self,
        kind: &str,
        key: &Key,
        took: Duration,
        failure: Option<Reason>,
        mut samples: Vec<Sample>,
    ) {
        let by_kind = vec![("kind", kind.to_owned())];
        self.reconciles.get_or_create(&by_kind).inc();
        let seconds = took.as_secs_f64();
        self.durations.get_or_create(&by_kind).observe(seconds);
        samples.push(READY.sample(&[("kind", kind)], failure.is_none().into()));
        if let Some(reason) = failure.filter(|reason| *reason != Reason::Deleting) {
            let name = reason.to_string();
            if reason.stalls() {
                samples.push(STALLED.sample(&[("kind", kind), ("reason", &name)], 1));
            }
            let by_reason = vec![("kind", kind.to_owned()), ("reason", name)];
            self.errors.get_or_create(&by_reason).inc();
        }
        locked(&self.resources.0).insert((kind.into(), key.clone()), samples);
    }

    pub fn forget(&self, kind: &str, key: &Key) {
        locked(&self.resources.0).remove(&(kind.into(), key.clone()));
    }

    /// The page for /metrics, as OpenMetrics text.
    pub fn encode(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry)?;
        Ok(page)
    }
}

/// The latest samples by kind and resource. A collector, unlike a `Family`, can replace all of a
/// resource's series at once, so that a count that is no longer known has none.
#[derive(Clone, Debug, Default)]
struct ResourceSamples(Arc<Mutex<BTreeMap<KindAndKey, Vec<Sample>>>>);

type KindAndKey = (String, Key);

impl Collector for ResourceSamples {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let resources = locked(&self.0);
        for gauge in RESOURCE_GAUGES {
            let mut family =
                encoder.encode_descriptor(gauge.name, gauge.help, None, MetricType::Gauge)?;
            for ((_, key), samples) in resources.iter() {
                for sample in samples.iter().filter(|sample| sample.gauge == *gauge) {
                    let mut labels = vec![("namespace", &*key.namespace), ("name", &*key.name)];
                    labels.extend(sample.labels.iter().map(|(name, value)| (*name, &**value)));
                    family.encode_family(&labels)?.encode_gauge(&sample.value)?;
                }
            }
        }
        Ok(())
    }
}
