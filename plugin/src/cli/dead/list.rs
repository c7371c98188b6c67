//! `dead list`: counts by cause, then a line for each letter.

use std::{
    io::{self, IsTerminal},
    ops::ControlFlow,
};

use anyhow::{Result, ensure};

use super::{
    flags::{BrokerFlags, Filters},
    listing::{Listing, Place},
    terminal::{Interrupt, Progress},
};
use crate::{
    cli::output::{self, Format},
    cluster::Cluster,
    dead::{self, DeadQueues, MissingIds, Monitor, Selection, Summary, blocks::BlockSummary},
    status::{Report, Scope},
    text::count,
};

/// The letters that a terminal gets unasked.
const ON_A_TERMINAL: u64 = 10;

/// Count dead letters by type, reason, error code and location, and list them without their payloads
#[derive(clap::Args)]
pub struct Arguments {
    /// The EventConsumer, the name of a deleted one, or eventexchange/NAME for unrouted events; by
    /// default, all consumers of the namespace
    #[arg(conflicts_with = "all_namespaces")]
    consumer: Option<String>,
    /// List those of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Give only the counts
    #[arg(long, conflicts_with = "all")]
    summary: bool,
    /// List every letter on a terminal too, and not only the first
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    broker: BrokerFlags,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    filters: Filters,
}

impl Arguments {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let selection = self.filters.selection();
        let is_abridged = self.output == Format::Text
            && io::stdout().is_terminal()
            && !self.all
            && selection.limit.is_none();
        let most_rows = match (self.summary, is_abridged) {
            (true, _) => 0,
            (false, true) => ON_A_TERMINAL,
            (false, false) => u64::MAX,
        };
        let mut listing = Listing::new(most_rows, self.consumer.is_none());
        let progress = Interrupt::listen().progress();
        let ended = match &self.consumer {
            Some(consumer) => {
                let queues =
                    DeadQueues::connect_to_any(cluster, consumer, &self.broker.access()).await?;
                let missing = read(queues, &selection, None, &mut listing, &progress).await?;
                missing.into_result()
            }
            None => {
                self.read_all(cluster, selection, &mut listing, &progress)
                    .await?
            }
        };
        drop(progress);
        let total = listing.total();
        if self.output == Format::Text && total == 0 {
            output::eprint("No dead letters found.");
            if self.consumer.is_none() {
                output::eprint(
                    "Consumers whose status says DEAD 0 were not read, and status is some seconds \
                     old. Name one to read its queues.",
                );
            }
        } else {
            output::unless_closed(listing.print(self.output))?;
        }
        if is_abridged && !self.summary && total > most_rows {
            output::eprint(format_args!(
                "... and {} more. --all lists them, --code, --since or --grep narrow them, and \
                 `kubectl garenne ui` shows them in a browser.",
                total - most_rows
            ));
        }
        ended
    }

    /// Reads each consumer that may have letters. The inner error says what the listing lacks.
    async fn read_all(
        &self,
        cluster: &Cluster,
        mut selection: Selection,
        listing: &mut Listing,
        progress: &Progress,
    ) -> Result<Result<()>> {
        let scope = match self.all_namespaces {
            true => Scope::AllNamespaces,
            false => Scope::Namespace,
        };
        let report = Report::read(cluster, scope).await?;
        for error in &report.unreadable {
            progress.notify(&format!("warning: {error}"));
        }
        for exchange in report.resources.iter().filter(|it| it.unrouted > Some(0)) {
            progress.notify(&format!(
                "note: events that no queue took are not listed here: kubectl garenne dead list \
                 eventexchange/{} -n {}",
                exchange.name, exchange.namespace
            ));
        }
        let access = self.broker.access();
        let limit = selection.limit;
        let mut missing = MissingIds::all(&selection);
        let mut unread = 0_u64;
        for (namespace, consumer) in report.with_dead_letters() {
            selection.limit = limit.map(|limit| limit - listing.total());
            let read_one = async {
                let queues =
                    DeadQueues::connect(&cluster.in_namespace(namespace)?, consumer, &access)
                        .await?;
                let Some(narrowed) = selection.among(&queues) else {
                    queues.close().await;
                    return Ok(MissingIds::all(&selection));
                };
                let place = Place {
                    namespace: namespace.into(),
                    consumer: consumer.into(),
                };
                read(queues, &narrowed, Some(place), listing, progress).await
            };
            match read_one.await {
                Ok(here) => missing = missing.and(&here),
                Err(error) if progress.is_cancelled() => return Err(error),
                Err(error) => {
                    progress.notify(&format!("warning: {namespace}/{consumer}: {error:#}"));
                    unread += 1;
                }
            }
        }
        Ok(check_all_read(unread).and_then(|()| missing.into_result()))
    }
}

fn check_all_read(unread: u64) -> Result<()> {
    ensure!(
        unread == 0,
        "the letters of {} could not be read",
        count(unread, "consumer")
    );
    Ok(())
}

async fn read(
    queues: DeadQueues,
    selection: &Selection,
    place: Option<Place>,
    listing: &mut Listing,
    progress: &Progress,
) -> Result<MissingIds> {
    let missing = dead::for_each_with_blocks(&queues, selection, progress, |event, letter| {
        listing.add(
            &place,
            Summary::new(event, letter),
            BlockSummary::of(letter),
        )?;
        Ok(ControlFlow::Continue(()))
    })
    .await;
    queues.close().await;
    missing
}
