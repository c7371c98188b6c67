//! `dead import`: replays the lines of a changed export.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::{
    flags::{PaceFlags, RiskFlags, Target},
    settle::{Manner, confirm, details},
    terminal::Interrupt,
};
use crate::{
    cli::input,
    cluster::Cluster,
    dead::{Action, DeadQueues, Import, Operation, Outcome, Selection},
    text::count,
};

const MOST_MIB: u64 = 256;
const MOST_NAMED_LINES: usize = 10;

/// Replay the letters in a file from `dead export`, each with the body that it has there
///
/// A line whose letter is no longer dead sends nothing, so importing twice sends each once. Unless
/// named with --id, it skips undelivered results, AtMostOnce types and unchanged poison.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// The file, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE")]
    file: PathBuf,
    /// Only the line with this id, whatever its risk. May be repeated
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    risks: RiskFlags,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    pace: PaceFlags,
}

impl Arguments {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let can_go_on = self.manner.yes || self.manner.dry_run || !input::is_stdin(&self.file);
        ensure!(
            can_go_on,
            "standard input cannot also answer a question: pass --yes or --dry-run"
        );
        let mut import = Import::parse(&input::read_text(&self.file, MOST_MIB)?)?;
        if !self.ids.is_empty() {
            import = import.only(&self.ids)?;
        }
        let queues = self.target.connect(cluster).await?;
        let result = self.import(cluster, &queues, import).await;
        queues.close().await;
        result
    }

    async fn import(&self, cluster: &Cluster, queues: &DeadQueues, import: Import) -> Result<()> {
        let interrupt = Interrupt::listen();
        let everything = Selection::default();
        let mut operation = Operation::new(queues, Action::Replay, &everything)?;
        operation.warn_of_order(&interrupt.progress()).await?;
        let risk_taken = self.risks.taken(!self.ids.is_empty());
        let matched = import
            .find(queues, risk_taken, &interrupt.progress())
            .await?;
        let report = |outcome| {
            self.manner
                .report(outcome, Action::Replay, queues, &details(outcome))
        };
        let planned = matched.outcome;
        if self.manner.dry_run || planned.counts.total() == 0 {
            report(&planned)?;
            check_all_matched(&matched.unmatched)?;
            return self.manner.check(&planned, risk_taken);
        }
        if !self.manner.yes {
            confirm(&interrupt, &planned, Action::Replay, queues).await?;
        }
        let operation = operation
            .only(matched.picked)
            .taking(risk_taken)
            .paced(self.pace.pace());
        let (outcome, ended) = operation.execute(cluster, &interrupt.progress()).await;
        report(&outcome)?;
        ended?.into_result()?;
        self.manner.check(&outcome, risk_taken)?;
        let seen = |it: &Outcome| it.counts.total() + it.skipped.values().sum::<u64>();
        let gone = seen(&planned).saturating_sub(seen(&outcome));
        ensure!(
            gone == 0,
            "{} left the dead queue meanwhile",
            count(gone, "letter")
        );
        check_all_matched(&matched.unmatched)
    }
}

fn check_all_matched(unmatched: &[usize]) -> Result<()> {
    if unmatched.is_empty() {
        return Ok(());
    }
    let named = Vec::from_iter(
        unmatched
            .iter()
            .take(MOST_NAMED_LINES)
            .map(usize::to_string),
    );
    let more = if unmatched.len() > named.len() {
        ", ..."
    } else {
        ""
    };
    bail!(
        "nothing was sent for {} ({}{more}): the letter has left the dead queue since the export, \
         or the line's id, type, deadAt or digest was changed",
        count(unmatched.len(), "line"),
        named.join(", ")
    )
}
