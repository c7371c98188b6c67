//! `status`: the counts of each event type, and why anything is not Ready.

use anyhow::Result;
use garenne_crds::status::{Counts, EventStatus};

use super::{
    output::{self, Format, paint},
    table::{Table, cell},
};
use crate::{
    cluster::Cluster,
    status::{Entry, Report, Scope},
    text::{Style, count, escape},
};

/// Show each event type's pending, retrying and dead messages, why anything is not Ready, and warnings
#[derive(clap::Args)]
pub struct Arguments {
    /// One EventConsumer; by default, every resource of the namespace
    #[arg(conflicts_with = "all_namespaces")]
    consumer: Option<String>,
    /// Show every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Arguments {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let scope = match &self.consumer {
            Some(name) => Scope::Consumer(name),
            None if self.all_namespaces => Scope::AllNamespaces,
            None => Scope::Namespace,
        };
        let report = Report::read(cluster, scope).await?;
        for error in &report.unreadable {
            output::eprint(format_args!("warning: {error}"));
        }
        match report.operator_running {
            Some(true) => {}
            Some(false) => output::eprint(
                "warning: no operator is running, so these counts and conditions may be old",
            ),
            None => output::eprint(
                "note: without permission to list Leases, it is unknown whether an \
                 operator is running",
            ),
        }
        match self.output {
            Format::Text if report.resources.is_empty() => {
                let place = if self.all_namespaces {
                    "any"
                } else {
                    cluster.namespace()
                };
                output::eprint(format_args!("No resources found in {place} namespace."));
                Ok(())
            }
            Format::Text => {
                output::print(&self.text(&report.resources))?;
                output::print(&super::blocks::of_status(cluster, &report.resources).await)
            }
            Format::Json => output::print(&output::json(&report)?),
            Format::Yaml => output::print(&output::yaml(&report)?),
        }
    }

    fn text(&self, resources: &[Entry]) -> String {
        let first = usize::from(!self.all_namespaces);
        let header = [
            "NAMESPACE",
            "CONSUMER",
            "READY",
            "TYPE",
            "CONSUMERS",
            "PENDING",
            "RETRYING",
            "DEAD",
        ];
        let mut rows = Vec::new();
        for entry in resources {
            let totals = entry
                .ordered
                .then(|| row(entry, "(all, ordered)".into(), entry.counts));
            let of_types = entry
                .events
                .iter()
                .map(|event| row(entry, label(event), event.counts));
            let all_columns = totals.into_iter().chain(of_types);
            rows.extend(all_columns.map(|row| row[first..].to_vec()));
        }
        let table = if rows.is_empty() {
            String::new()
        } else {
            Table::of(&header[first..], &rows)
        };
        let remarks: String = resources
            .iter()
            .flat_map(remarks)
            .map(|remark| remark + "\n")
            .collect();
        let parts: Vec<_> = [table, remarks]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect();
        if parts.is_empty() {
            "All is Ready, and there is no EventConsumer.\n".into()
        } else {
            parts.join("\n")
        }
    }
}

fn label(event: &EventStatus) -> String {
    let suffix = if event.retiring { " (retiring)" } else { "" };
    format!("{}{suffix}", event.event_type)
}

fn row(entry: &Entry, types: String, counts: Counts) -> [String; 8] {
    let ready = if entry.ready { "True" } else { "False" };
    [
        entry.namespace.clone(),
        entry.name.clone(),
        ready.into(),
        types,
        cell(counts.consumers),
        cell(counts.pending),
        cell(counts.retrying),
        cell(counts.dead),
    ]
}

/// The lines below the table: what needs attention.
fn remarks(entry: &Entry) -> Vec<String> {
    let resource = format!("{} {}/{}", entry.kind, entry.namespace, entry.name);
    let mut lines = Vec::new();
    if !entry.ready {
        let state = paint(Style::Error, "not Ready");
        let why = escape(&format!("{}: {}", entry.reason, entry.message));
        lines.push(format!("{resource} is {state}: {why}"));
    }
    for warning in &entry.warnings {
        let label = paint(Style::Warning, "warning");
        let text = escape(&format!("{}: {}", warning.reason, warning.message));
        lines.push(format!("{resource} has a {label}: {text}"));
    }
    if entry.suspended {
        lines.push(format!(
            "{resource} is suspended: its pods take no messages"
        ));
    }
    if entry.blocked == Some(true) {
        let state = paint(Style::Error, "blocked");
        lines.push(format!(
            "{resource} is {state}: an event holds back its key: kubectl garenne dead list {} -n {}",
            entry.name, entry.namespace
        ));
    }
    if let Some(dead @ 1..) = entry.counts.dead {
        lines.push(format!(
            "{resource} has {}: kubectl garenne dead list {} -n {}",
            count(dead, "dead letter"),
            entry.name,
            entry.namespace
        ));
    }
    if let Some(unrouted @ 1..) = entry.unrouted {
        lines.push(format!(
            "{resource} keeps {} that no queue took: kubectl garenne dead list eventexchange/{} -n {}",
            count(unrouted, "event"),
            entry.name,
            entry.namespace
        ));
    }
    for deleted in &entry.deleted_consumers {
        let name = &deleted.name;
        if let Some(until) = deleted.bound_until {
            lines.push(format!(
                "{resource} keeps the queues of the deleted consumer {name} bound until {until}: \
                 applied again by then, it misses nothing"
            ));
        }
        if let Some(waiting @ 1..) = deleted.waiting {
            lines.push(format!(
                "{resource} keeps {} of the deleted consumer {name}: apply it again, or destroy \
                 them: kubectl garenne orphans delete {name} -n {}",
                count(waiting, "unhandled event"),
                entry.namespace
            ));
        }
        if let Some(dead @ 1..) = deleted.dead {
            lines.push(format!(
                "{resource} keeps {} of the deleted consumer {name}: kubectl garenne dead list {name} -n {}",
                count(dead, "dead letter"),
                entry.namespace
            ));
        }
    }
    lines
}
