//! `status`: the counts of each event type, and why anything is not Ready.

use anyhow::Result;
use garenne_crds::status::{Counts, EventStatus};
use jiff::Timestamp;

use super::{
    output::{self, Format, paint},
    table::{Table, cell},
};
use crate::{
    cluster::Cluster,
    status::{Entry, Finding, Freshness, Report, Scope, Severity},
    text::{Style, escape},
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
        match cluster.standalone() {
            Some(_) => output::eprint(
                "note: with no operator, PENDING leaves out the events that a process holds",
            ),
            None => age_warning(&report).into_iter().for_each(output::eprint),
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

fn age_warning(report: &Report) -> Option<String> {
    let times = report
        .resources
        .iter()
        .filter_map(|entry| match entry.freshness {
            Freshness::Stale { counted_at } => counted_at,
            Freshness::Current | Freshness::Unknown => None,
        });
    let age = times
        .min()
        .map_or("may be old".into(), |at| format!("are as of {at:.0}"));
    match report.operator_running {
        Some(true) => None,
        Some(false) => Some(format!(
            "warning: no operator is running, so these counts and conditions {age}"
        )),
        None => Some(format!(
            "warning: the operator's Lease cannot be read, so these counts and conditions {age}"
        )),
    }
}

/// The lines below the table: what needs attention.
fn remarks(entry: &Entry) -> Vec<String> {
    let resource = format!("{} {}/{}", entry.kind, entry.namespace, entry.name);
    let deleted = entry.deleted_consumers.iter();
    let of_deleted = deleted.flat_map(|it| it.findings(&entry.namespace));
    let findings = entry
        .findings(Timestamp::now())
        .into_iter()
        .chain(of_deleted);
    let line = |finding: Finding| {
        let predicate = escape(&finding.predicate);
        let mut line = match finding.severity {
            Severity::Bad => paint(Style::Error, &predicate),
            Severity::Warn | Severity::Unknown => paint(Style::Warning, &predicate),
            Severity::Info => predicate,
        };
        for more in [finding.detail, finding.command].into_iter().flatten() {
            line += &format!(": {}", escape(&more));
        }
        format!("{resource} {line}")
    };
    findings.map(line).collect()
}
