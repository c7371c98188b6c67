//! `history`: lists and exports the events that an exchange has kept.

use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

use super::{
    dead::{flags::Filters, terminal::Interrupt},
    output,
    table::{Table, cell},
};
use crate::{
    cluster::Cluster,
    dead::Content,
    history::{Archive, Event, Summary, find_exchange},
    text::count,
};

/// The columns are as wide as so many rows need. Later rows are printed as they come.
const MEASURED_ROWS: usize = 200;

/// Look at the events that an exchange has kept. It takes the EventExchange's Secret
#[derive(clap::Subcommand)]
pub enum Verb {
    /// List events in the order of their arrival, without payloads
    List {
        #[command(flatten)]
        source: Source,
        /// The output format. json is one object a line
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// Write events in full to standard output, one JSON object a line
    Export(Source),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(
    mut_arg("codes", |flag| flag.hide(true)),
    mut_arg("reasons", |flag| flag.hide(true)),
    mut_arg("locations", |flag| flag.hide(true)),
    mut_arg("since", |flag| flag.help("Only what came within this long (90m, 2d), or since this time (2026-03-01T09:00:00Z)")),
    mut_arg("until", |flag| flag.help("Only what came longer ago than this, or before this time")),
    mut_arg("limit", |flag| flag.help("At most this many, oldest first"))
)]
pub struct Source {
    /// The EventExchange
    exchange: String,
    /// Reach the broker here, as amqp[s]://[user:password@]host[:port][/vhost]
    #[arg(long)]
    url: Option<String>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Serialize)]
struct Exported<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(flatten)]
    content: Content<'a>,
}

impl Verb {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        match self {
            Self::List {
                source,
                output: Format::Text,
            } => {
                let mut listing = Listing::default();
                let listed = source
                    .print(cluster, |event| Ok(listing.add(&event.summary)))
                    .await;
                output::print(&listing.flush())?;
                listed
            }
            Self::List { source, .. } => source.print(cluster, |event| line(&event.summary)).await,
            Self::Export(source) => {
                let export = |event: &Event| {
                    line(&Exported {
                        summary: &event.summary,
                        content: Content::new(&event.letter),
                    })
                };
                source.print(cluster, export).await
            }
        }
    }
}

impl Source {
    async fn print(
        self,
        cluster: &Cluster,
        mut text: impl FnMut(&Event) -> Result<String>,
    ) -> Result<()> {
        let exchange = find_exchange(cluster, Some(&self.exchange)).await?;
        let archive = Archive::open(cluster, exchange, self.url.as_deref()).await?;
        let progress = Interrupt::listen().progress();
        let mut found = 0_u64;
        let print = |event: &Event| {
            found += 1;
            Ok(
                match output::unless_closed(progress.print(&text(event)?))? {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                },
            )
        };
        let read = archive
            .for_each(&self.filters.selection(), &progress, print)
            .await;
        drop(progress);
        archive.close().await;
        read.map(|()| output::eprint(format_args!("{}.", count(found, "event"))))
    }
}

fn line(value: &impl Serialize) -> Result<String> {
    Ok(output::json_line(value)? + "\n")
}

struct Listing {
    table: Table,
    /// `None` once the header is printed.
    held: Option<Vec<Vec<String>>>,
}

impl Default for Listing {
    fn default() -> Self {
        Self {
            table: Table::new(&["OCCURRED", "TYPE", "ID", "KEY", "CORRELATION ID"]),
            held: Some(Vec::new()),
        }
    }
}

impl Listing {
    /// Gives the text that is due.
    fn add(&mut self, event: &Summary) -> String {
        let row = vec![
            cell(event.occurred_at.map(|at| format!("{at:.0}"))),
            event.r#type.clone(),
            event.id.clone(),
            cell(event.key.as_ref()),
            cell(event.correlation_id.as_ref()),
        ];
        let Some(held) = &mut self.held else {
            return self.table.line(&row);
        };
        self.table.measure(&row);
        held.push(row);
        match held.len() < MEASURED_ROWS {
            true => String::new(),
            false => self.flush(),
        }
    }

    fn flush(&mut self) -> String {
        let held = self.held.take().filter(|rows| !rows.is_empty());
        held.map_or_else(String::new, |rows| {
            rows.iter().fold(self.table.header(), |text, row| {
                text + &self.table.line(row)
            })
        })
    }
}
