//! Scans a consumer's dead queues for the selected letters.

use std::{collections::BTreeSet, fmt, ops::ControlFlow};

use anyhow::{Result, anyhow, bail};
use garenne_amqp::{
    ErrorKind,
    letter::DeadLetter,
    mover::{Disposition, Ending, Mover, OtherReaders},
};
use garenne_crds::binding::EventBinding;

use super::{
    owner::OwnerKind,
    queues::DeadQueues,
    selection::{BLOCKED, Selection, is_same},
};
use crate::broker::TIMEOUT;

/// The caller's view of a running scan.
pub trait Monitor {
    /// `done` of the `total` letters in this type's dead queue have been scanned.
    fn progress(&self, event_type: &str, done: u64, total: u64);

    /// This letter has been replayed or purged.
    fn settled(&self, _event: &EventBinding, _letter: &DeadLetter) {}

    /// A line for the user that is no part of the result. It starts with `note:` or `warning:`.
    fn notify(&self, line: &str);

    /// Whether to stop, once the letters in flight are settled and counted.
    fn is_cancelled(&self) -> bool;
}

/// The error of a scan that its monitor has cancelled.
#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// The selected ids that no letter had.
#[must_use]
#[derive(Default)]
pub struct MissingIds(BTreeSet<String>);

impl MissingIds {
    /// All that it selects.
    pub fn all(selection: &Selection) -> Self {
        Self(selection.ids.iter().cloned().collect())
    }

    /// Those that another consumer lacks too.
    pub fn and(self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub(super) fn remove(&mut self, id: &str) {
        self.0.retain(|wanted| !is_same(wanted, id));
    }

    /// Fails if there are any.
    pub fn into_result(self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let ids = Vec::from_iter(self.0).join(", ");
        bail!("no selected dead letter has the id {ids}: `dead list` shows those that there are")
    }
}

/// Shows `visit` the selected letters until it returns `Break`. They stay in their queues.
pub async fn for_each(
    queues: &DeadQueues,
    selection: &Selection,
    monitor: &impl Monitor,
    mut visit: impl FnMut(&EventBinding, &DeadLetter) -> Result<ControlFlow<()>>,
) -> Result<MissingIds> {
    search(
        queues,
        selection,
        Extent::Some,
        monitor,
        |_, _| Some(Disposition::Keep),
        |event, letter, _| visit(event, letter),
    )
    .await
}

/// How many of a queue's letters a scan removes without a copy.
#[derive(Clone, Copy)]
pub(super) enum Extent {
    Some,
    All,
}

/// Does with each selected letter what `choose` says, and then shows it to `visit`. A letter for
/// which `choose` returns `None`, or which it keeps in doubt, is skipped, and does not count towards
/// the selection's limit.
pub(super) async fn search(
    queues: &DeadQueues,
    selection: &Selection,
    extent: Extent,
    monitor: &impl Monitor,
    mut choose: impl FnMut(&EventBinding, &DeadLetter) -> Option<Disposition>,
    mut visit: impl FnMut(&EventBinding, &DeadLetter, Ending) -> Result<ControlFlow<()>>,
) -> Result<MissingIds> {
    // No letter has this reason. So blocks are found even while a dead queue is locked, as it is
    // after a node has died under a scan.
    if selection.reasons == [BLOCKED] {
        return Ok(MissingIds::all(selection));
    }
    let MissingIds(mut missing) = MissingIds::all(selection);
    let mut wanted = selection.limit.unwrap_or(u64::MAX);
    let mut found_any = false;
    if queues.ignores_other_readers {
        monitor.notify("warning: other readers are ignored, so letters may be missing");
    }
    for event in selection.events(queues)? {
        if wanted == 0 {
            break;
        }
        let mut mover = start_scan(queues, event, extent, monitor).await?;
        let mut visited = Ok(ControlFlow::Continue(()));
        // A scan that has begun is finished, so that the queue keeps its order.
        while (wanted > 0 || mover.reorders()) && !monitor.is_cancelled() {
            let decide = |letter: &DeadLetter| {
                let event = queues.entry_of(event, letter);
                if wanted == 0 || !selection.matches(event, letter) {
                    return (Disposition::Keep, false);
                }
                missing.retain(|id| !is_same(id, &letter.id));
                let choice = choose(event, letter);
                let is_chosen = !matches!(choice, None | Some(Disposition::KeepInDoubt));
                wanted -= u64::from(is_chosen);
                (choice.unwrap_or(Disposition::Keep), is_chosen)
            };
            let Some(batch) = mover.next(None, decide).await else {
                break;
            };
            let progress = mover.progress();
            let total = progress.settled + progress.remaining;
            monitor.progress(&event.event_type, progress.settled as u64, total as u64);
            for chosen in batch.iter().filter(|settled| settled.note) {
                let letter = &chosen.letter;
                visited = visit(queues.entry_of(event, letter), letter, chosen.ending);
                if !matches!(visited, Ok(ControlFlow::Continue(()))) {
                    wanted = 0;
                    break;
                }
            }
        }
        found_any |= mover.progress().settled > 0;
        finish_scan(queues, mover).await?;
        let _ = visited?;
        if monitor.is_cancelled() {
            bail!(Interrupted);
        }
    }
    let counted = queues.owner.dead;
    if !found_any && counted > 0 && selection.types.is_empty() {
        let why = "they left in the last few seconds, or another command or client holds them";
        monitor.notify(&format!(
            "note: the status says {}: {why}",
            status_count(queues)
        ));
    }
    if wanted == 0 {
        missing.clear();
    }
    Ok(MissingIds(missing))
}

pub(super) async fn start_scan<'a>(
    queues: &'a DeadQueues,
    event: &'a EventBinding,
    extent: Extent,
    monitor: &impl Monitor,
) -> Result<Mover<'a>> {
    let mut has_waited = false;
    let keep_waiting = || {
        if !std::mem::replace(&mut has_waited, true) {
            let queue = &event.dead_queue;
            monitor.notify(&format!(
                "note: waiting for another command or client that is reading {queue}"
            ));
        }
        !monitor.is_cancelled()
    };
    let others = if queues.ignores_other_readers {
        OtherReaders::Ignore
    } else {
        OtherReaders::Wait(keep_waiting)
    };
    let (connection, queue) = (&queues.connection, queues.queue(event).source());
    let started = match extent {
        Extent::Some => Mover::start(connection, queue, TIMEOUT, others).await,
        Extent::All => Mover::start_to_empty(connection, queue, TIMEOUT, others).await,
    };
    match started {
        Ok(mover) => Ok(mover),
        Err(_) if monitor.is_cancelled() => bail!(Interrupted),
        Err(error) if has_waited => bail!(
            "{error}\nMeanwhile the status says {}, and --ignore-other-readers reads those that \
             nobody holds.",
            status_count(queues)
        ),
        Err(error) if queues.is_unrouted() && error.kind == ErrorKind::Refused(404) => bail!(
            "{} has no queue of unrouted events: the operator makes one under `onUnroutable: Keep`",
            queues.resource_name()
        ),
        Err(error) => Err(error.into()),
    }
}

fn status_count(queues: &DeadQueues) -> String {
    let column = if queues.is_unrouted() {
        "UNROUTED"
    } else {
        "DEAD"
    };
    format!("{column} {}", queues.owner.dead)
}

pub(super) async fn finish_scan(queues: &DeadQueues, mover: Mover<'_>) -> Result<()> {
    let owner = &queues.owner;
    mover.finish().await.map_err(|error| {
        anyhow!(
            "{error}\nThe letters that did not move stay dead. \
             See `kubectl garenne status {}-n {}`.",
            match owner.kind {
                OwnerKind::Consumer => format!("{} ", owner.name),
                OwnerKind::DeletedConsumer | OwnerKind::Exchange(_) => String::new(),
            },
            owner.object.namespace.as_deref().unwrap_or_default()
        )
    })
}
