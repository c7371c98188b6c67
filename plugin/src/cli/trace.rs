//! `trace`: what became of an order.

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::{
    dead::{
        flags::{BrokerFlags, time},
        terminal::Interrupt,
    },
    output::{self, Format},
};
use crate::{
    cluster::Cluster,
    history::{
        Archive, find_exchange,
        trace::{Query, Trace},
    },
    text::{count, escape},
};

/// Find events in the history, and say what is known of them in each consumer
///
/// It takes the EventExchange's Secret, and each consumer's binding to read its dead letters.
#[derive(clap::Args)]
pub struct Arguments {
    /// An event's id, key or correlation id
    text: String,
    /// The EventExchange, if the namespace has several with history
    #[arg(long, value_name = "NAME")]
    exchange: Option<String>,
    /// Only what came within this long (90m, 2d), or since this time (2026-03-01T09:00:00Z)
    #[arg(long, value_name = "WHEN", value_parser = time)]
    since: Option<Timestamp>,
    /// Only what came longer ago than this, or before this time
    #[arg(long, value_name = "WHEN", value_parser = time)]
    until: Option<Timestamp>,
    #[command(flatten)]
    broker: BrokerFlags,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Arguments {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let access = self.broker.access();
        let exchange = find_exchange(cluster, self.exchange.as_deref()).await?;
        let archive = Archive::open(cluster, exchange, access.url.as_deref()).await?;
        let query = Query {
            text: self.text,
            since: self.since,
            until: self.until,
        };
        let traced = archive
            .trace(cluster, &access, &query, &Interrupt::listen().progress())
            .await;
        archive.close().await;
        let trace = traced?;
        output::print(&match self.output {
            Format::Text => text(&trace),
            Format::Json => output::json(&trace)?,
            Format::Yaml => output::yaml(&trace)?,
        })?;
        ensure!(
            !trace.events.is_empty(),
            "no event in the history has the id, key or correlation id {}",
            query.text
        );
        Ok(())
    }
}

fn text(trace: &Trace) -> String {
    let mut lines = Vec::new();
    if trace.older > 0 {
        lines.push(format!(
            "({} not shown: see --until)",
            count(trace.older, "older event")
        ));
    }
    for event in &trace.events {
        let it = &event.summary;
        let labels = [("key", &it.key), ("correlation id", &it.correlation_id)];
        let labels = labels
            .iter()
            .filter_map(|(name, value)| Some(format!(", {name} {}", value.as_ref()?)));
        let at = it
            .occurred_at
            .map_or_else(String::new, |at| format!("{at:.0} "));
        lines.push(format!(
            "{at}{} {}{}",
            it.r#type,
            it.id,
            String::from_iter(labels)
        ));
        let fates = event.consumers.iter();
        lines.extend(
            fates.map(|fate| format!("  {}/{}: {}", fate.namespace, fate.name, fate.detail)),
        );
        if event.consumers.is_empty() {
            lines.push("  no consumer takes it".into());
        }
    }
    lines.iter().map(|line| escape(line) + "\n").collect()
}
