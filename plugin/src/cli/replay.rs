//! `replay`: previews a range of the history, creates an EventReplay and follows it.

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use garenne_crds::{EventReplaySpec, ObjectName};
use jiff::SignedDuration;

use super::{dead::terminal::Interrupt, output, table::Table};
use crate::{
    cluster::Cluster,
    dead::{Interrupted, Monitor},
    history::replay::{self, Draft, Request, Standing},
    text::{count, escape},
};

const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// How long a preview waits for an operator that does not work on it.
const PATIENCE: Duration = Duration::from_secs(45);

/// How often progress is printed where there is no terminal for a bar.
const LINE_INTERVAL: Duration = Duration::from_secs(3);

/// Send a time range of the history to one consumer again
///
/// It previews the range, creates an EventReplay and follows it. The replay goes on without this
/// command, and deleting it stops it.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    request: Request,
    /// The name of the EventReplay [default: the consumer's, and a hash of the request]
    #[arg(long)]
    name: Option<ObjectName>,
    /// Only preview it
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl Arguments {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let draft = self.request.draft(cluster).await?;
        let interrupt = Interrupt::listen();
        let preview = preview(cluster, &draft.spec, &interrupt).await?;
        output::print(&describe(&draft, &preview))?;
        if self.dry_run {
            return Ok(());
        }
        ensure!(preview.events > 0, "the range has no event to send");
        let (consumer, namespace) = (draft.spec.consumer_ref.name.clone(), cluster.namespace());
        if !self.yes {
            let question = format!(
                "Send {} to {namespace}/{consumer} in {}?",
                count(preview.events, "event"),
                cluster.context()
            );
            interrupt.confirm(&escape(&question)).await?;
        }
        let (name, is_new) = replay::start(cluster, draft.spec, self.name).await?;
        let news = if is_new {
            "created"
        } else {
            "exists already, and does not run twice"
        };
        output::eprint(format_args!(
            "eventreplay/{name} {news}. To stop it: kubectl delete eventreplay {name} -n {namespace}"
        ));
        let ended = follow(cluster, &name, Some(preview.events), &interrupt).await;
        let ended = ended.map_err(|error| match error.is::<Interrupted>() {
            true => error.context("the replay goes on"),
            false => error,
        })?;
        output::print(&format!(
            "Sent {} to {consumer}.\n",
            count(ended.events, "event")
        ))
    }
}

async fn preview(
    cluster: &Cluster,
    spec: &EventReplaySpec,
    interrupt: &Interrupt,
) -> Result<Standing> {
    let dry = EventReplaySpec {
        dry_run: true,
        ..spec.clone()
    };
    let (name, _) = replay::start(cluster, dry, None).await?;
    let counted = follow(cluster, &name, None, interrupt).await;
    let removed = replay::stop(cluster, &name).await;
    counted.and_then(|counted| removed.map(|()| counted))
}

/// Waits for its end. A preview has no `total`.
async fn follow(
    cluster: &Cluster,
    name: &ObjectName,
    total: Option<u64>,
    interrupt: &Interrupt,
) -> Result<Standing> {
    let progress = interrupt.progress();
    let (mut running_at, mut printed_at) = (Instant::now(), Instant::now());
    let mut first = None;
    loop {
        let now = replay::standing(cluster, name).await?;
        if let Some(why) = &now.failure {
            bail!(match total {
                Some(_) => format!(
                    "the replay failed after {}: {why}",
                    count(now.events, "event")
                ),
                None => why.clone(),
            });
        }
        if now.is_complete {
            return Ok(now);
        }
        if now.is_running || total.is_some() {
            running_at = Instant::now();
        }
        let hold_up = now.hold_up.as_deref();
        ensure!(
            running_at.elapsed() < PATIENCE,
            "no preview: {}",
            hold_up.unwrap_or_default()
        );
        let (began, before) = *first.get_or_insert((Instant::now(), now.events));
        let rest = total.and_then(|total| {
            estimate(
                now.events.saturating_sub(before),
                began.elapsed(),
                total.saturating_sub(now.events),
            )
        });
        let doing = if total.is_some() {
            "sending"
        } else {
            "counting"
        };
        let outlook = hold_up.map(escape).or(rest).unwrap_or(doing.into());
        progress.progress(&outlook, now.events, total.unwrap_or(now.events));
        if let Some(total) =
            total.filter(|_| !io::stderr().is_terminal() && printed_at.elapsed() > LINE_INTERVAL)
        {
            progress.notify(&format!("{} of {total} sent, {outlook}", now.events));
            printed_at = Instant::now();
        }
        ensure!(!progress.is_cancelled(), Interrupted);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn estimate(sent: u64, took: Duration, left: u64) -> Option<String> {
    let seconds = (took.as_secs_f64() * left as f64 / sent as f64).ceil();
    (sent > 0).then(|| format!("about {:#} left", SignedDuration::from_secs(seconds as i64)))
}

fn describe(draft: &Draft, preview: &Standing) -> String {
    let spec = &draft.spec;
    let heading = format!(
        "{} from {} until {}.\n",
        count(preview.events, "event"),
        spec.since,
        spec.until
    );
    let rows = preview.types.iter();
    let rows = Vec::from_iter(rows.map(|it| {
        vec![
            it.event_type.clone(),
            it.events.to_string(),
            it.left_out.to_string(),
        ]
    }));
    let table = (!rows.is_empty()).then(|| Table::of(&["TYPE", "TO SEND", "LEFT OUT"], &rows));
    let warnings = preview.warnings.iter().map(|it| format!("warning: {it}"));
    let notes = draft
        .notes
        .iter()
        .cloned()
        .chain(warnings)
        .map(|line| escape(&line) + "\n");
    [heading].into_iter().chain(table).chain(notes).collect()
}
