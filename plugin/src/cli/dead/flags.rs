//! The flags that the `dead` commands share.

use anyhow::Result;
use garenne_amqp::letter::ReplayRisk;
use garenne_crds::RateLimit;
use jiff::Timestamp;

use crate::{
    cluster::Cluster,
    dead::{Access, DeadQueues, Pace, Selection, parse_time},
};

#[derive(clap::Args)]
pub struct Target {
    /// The EventConsumer. For a deleted one, its name, in the namespace of its EventExchange
    consumer: String,
    #[command(flatten)]
    broker: BrokerFlags,
}

impl Target {
    pub async fn connect(&self, cluster: &Cluster) -> Result<DeadQueues> {
        DeadQueues::connect(cluster, &self.consumer, &self.broker.access()).await
    }
}

#[derive(clap::Args)]
pub struct AnyTarget {
    /// The EventConsumer, the name of a deleted one, or eventexchange/NAME for unrouted events
    #[arg(value_name = "CONSUMER")]
    target: String,
    #[command(flatten)]
    broker: BrokerFlags,
}

impl AnyTarget {
    pub async fn connect(&self, cluster: &Cluster) -> Result<DeadQueues> {
        DeadQueues::connect_to_any(cluster, &self.target, &self.broker.access()).await
    }
}

#[derive(clap::Args, Default)]
pub struct RiskFlags {
    /// Send a named AtMostOnce letter even if an earlier replay may have sent it
    #[arg(long)]
    resend: bool,
}

impl RiskFlags {
    /// The gravest risk that the user takes, which is none unless they have named each letter.
    pub fn taken(&self, is_named: bool) -> Option<ReplayRisk> {
        is_named.then_some(match self.resend {
            true => ReplayRisk::InDoubt,
            false => ReplayRisk::AtMostOnce,
        })
    }
}

#[derive(clap::Args)]
pub struct BrokerFlags {
    /// Reach the broker here, as amqp[s]://[user:password@]host[:port][/vhost]. What it leaves out
    /// is the binding's
    #[arg(long)]
    url: Option<String>,
    /// Do not wait for another client that reads a dead queue. The letters that it holds are missed
    #[arg(long)]
    ignore_other_readers: bool,
}

impl BrokerFlags {
    pub fn access(&self) -> Access {
        Access {
            url: self.url.clone(),
            ignores_other_readers: self.ignore_other_readers,
        }
    }
}

#[derive(clap::Args)]
pub struct PaceFlags {
    /// Replay at most so many, such as 20/s or 600/m, and stop if they die again
    #[arg(long, value_name = "RATE")]
    rate: Option<RateLimit>,
    /// With --rate, stop once so many replayed letters have died again
    #[arg(long, value_name = "N", requires = "rate", default_value_t = Pace::DEFAULT_MAX_FAILURES)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_failures: u32,
}

impl PaceFlags {
    pub fn pace(&self) -> Option<Pace> {
        let max_failures = self.max_failures;
        self.rate.map(|rate| Pace { rate, max_failures })
    }
}

/// A letter must pass every flag that is given, by any of its values.
#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct Filters {
    /// Only this event type, or those of a wildcard such as ordering.*. May be repeated
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Only the message with this id. May be repeated
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// Only this error code, such as CARD_DECLINED. May be repeated
    #[arg(long = "code", value_name = "CODE")]
    codes: Vec<String>,
    /// Only this reason: max-attempts, rejected, unhandled, crashed, poison, redelivered,
    /// result-undelivered, retry-refused, claimed, delivery-limit, blocked, skipped, expired,
    /// maxlen, unrouted or unknown. May be repeated
    #[arg(long = "reason", value_name = "REASON")]
    reasons: Vec<String>,
    /// Only what failed at this file and line, or route, as `list` shows it. May be repeated
    #[arg(long = "location", value_name = "LOCATION")]
    locations: Vec<String>,
    /// Only this tenant. May be repeated
    #[arg(long = "tenant", value_name = "TENANT")]
    tenants: Vec<String>,
    /// Only this key. May be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// Only this correlation id. May be repeated
    #[arg(long = "correlation-id", value_name = "ID")]
    correlation_ids: Vec<String>,
    /// Only payloads that hold this text, exactly as it is written. May be repeated
    #[arg(long = "grep", value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    texts: Vec<String>,
    /// Only what died within this long (90m, 2d), or since this time (2026-03-01T09:00:00Z)
    #[arg(long, value_name = "WHEN", value_parser = time)]
    since: Option<Timestamp>,
    /// Only what died longer ago than this, or before this time
    #[arg(long, value_name = "WHEN", value_parser = time)]
    until: Option<Timestamp>,
    /// At most this many, type by type and oldest first
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

impl Filters {
    pub fn selection(&self) -> Selection {
        Selection {
            types: self.types.clone(),
            ids: self.ids.clone(),
            codes: self.codes.clone(),
            reasons: self.reasons.clone(),
            locations: self.locations.clone(),
            tenants: self.tenants.clone(),
            keys: self.keys.clone(),
            correlation_ids: self.correlation_ids.clone(),
            texts: self.texts.clone(),
            since: self.since,
            until: self.until,
            limit: self.limit,
        }
    }
}

pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    parse_time(text, Timestamp::now())
}
