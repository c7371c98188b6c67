//! Replaying and purging, with a preview for the user to confirm.

use std::{collections::BTreeMap, ops::ControlFlow, time::Duration};

use anyhow::{Result, ensure};
use garenne_amqp::{
    letter::{DeadLetter, ReplayRisk},
    mover::{Disposition, Ending},
};
use garenne_crds::binding::EventBinding;
use jiff::Timestamp;

use super::{
    audit, blocks,
    chooser::Chooser,
    guard::{Guard, Skip},
    outcome::{Action, Outcome},
    pace::{self, Pace},
    picked::{Fingerprint, Picked},
    queues::DeadQueues,
    replayed::Replayed,
    search::{Extent, MissingIds, Monitor, search},
    selection::Selection,
};
use crate::cluster::Cluster;

/// How long after a replay it looks for letters that have died again.
const TIME_TO_DIE: Duration = Duration::from_secs(2);
/// How far the clock of a pod may be behind this machine's.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// A replay or a purge of the selected letters.
pub struct Operation<'a> {
    queues: &'a DeadQueues,
    action: Action,
    selection: &'a Selection,
    /// If set, no other letter is taken.
    picked: Option<Picked>,
    /// The gravest risk that the user takes for any of its letters.
    risk_taken: Option<ReplayRisk>,
    pace: Option<Pace>,
    /// What its Kubernetes Event says of how the letters were chosen.
    chosen_how: String,
    has_warned: bool,
}

impl<'a> Operation<'a> {
    /// One that has touched nothing yet.
    pub fn new(queues: &'a DeadQueues, action: Action, selection: &'a Selection) -> Result<Self> {
        ensure!(
            action == Action::Purge || !queues.is_orphaned(),
            "{} is deleted, so nothing would handle a replay: apply its EventConsumer again first",
            queues.resource_name()
        );
        Ok(Self {
            queues,
            action,
            selection,
            picked: None,
            risk_taken: None,
            pace: None,
            has_warned: false,
            chosen_how: audit::flags(selection),
        })
    }

    /// Limits it to letters that the user has seen.
    pub fn only(self, picked: Picked) -> Self {
        let picked = Some(picked);
        Self { picked, ..self }
    }

    /// Lets a replay take letters with this risk, or a lesser one. The user must have named them.
    pub fn taking(self, risk_taken: Option<ReplayRisk>) -> Self {
        Self { risk_taken, ..self }
    }

    /// Why it would leave this letter where it is, even with another body.
    pub fn check_edit(&self, event: &EventBinding, letter: &DeadLetter) -> Result<(), Skip> {
        Guard::new(self.queues).check(event, letter, true, self.risk_taken)
    }

    /// Slows a replay down, and has it watch for letters that die again.
    pub fn paced(self, pace: Option<Pace>) -> Self {
        Self { pace, ..self }
    }

    /// Has its Kubernetes Event name this place, and not the selection's flags.
    pub fn chosen_in(self, place: &str) -> Self {
        let chosen_how = format!(", selected in {place}");
        Self { chosen_how, ..self }
    }

    /// Counts what it would take, and limits [`Self::execute`] to those letters, so that one that
    /// dies while the user decides is not purged unseen.
    pub async fn preview(&mut self, monitor: &impl Monitor) -> Result<(Outcome, MissingIds)> {
        self.warn_of_order(monitor).await?;
        let mut chooser = self.chooser(None, String::new());
        let mut outcome = Outcome::default();
        let mut seen = Picked::default();
        let choose = |event: &EventBinding, letter: &DeadLetter| {
            seen.add(Fingerprint::of(event, letter));
            match chooser.choose(event, letter)? {
                Disposition::KeepInDoubt => None,
                _ => Some(Disposition::Keep),
            }
        };
        let count = |event: &EventBinding, letter: &DeadLetter, _| {
            outcome.add(self.action, event, letter);
            Ok(ControlFlow::Continue(()))
        };
        let (queues, selection) = (self.queues, self.selection);
        let missing = search(queues, selection, Extent::Some, monitor, choose, count).await?;
        outcome.skipped = chooser.skipped;
        self.picked = Some(seen);
        Ok((outcome, missing))
    }

    /// Moves the letters, and records that in a Kubernetes Event. The outcome holds what has
    /// moved, even after a failure.
    pub async fn execute(
        mut self,
        cluster: &Cluster,
        monitor: &impl Monitor,
    ) -> (Outcome, Result<MissingIds>) {
        let mut outcome = Outcome::default();
        let ended = self.run(cluster, monitor, &mut outcome).await;
        if let Some(warning) = outcome.doubt_warning(self.action) {
            monitor.notify(&warning);
        }
        let ended = ended.and_then(|missing| {
            outcome.check_alive(monitor)?;
            Ok(missing)
        });
        // Only a warning: the letters have moved, and a failure would invite moving others.
        if outcome.counts.total() > 0
            && let Err(error) = audit::record(
                cluster,
                self.queues,
                self.action,
                &outcome,
                &self.chosen_how,
            )
            .await
        {
            monitor.notify(&format!("warning: {error}"));
        }
        (outcome, ended)
    }

    async fn run(
        &mut self,
        cluster: &Cluster,
        monitor: &impl Monitor,
        outcome: &mut Outcome,
    ) -> Result<MissingIds> {
        self.warn_of_order(monitor).await?;
        let mut missing = MissingIds::default();
        // A slow replay takes several passes, and must not take up what has died again meanwhile.
        if self.pace.is_some() && self.picked.is_none() {
            missing = self.preview(monitor).await?.1;
        }
        let picked = self.picked.take();
        let planned = picked.as_ref().map(Picked::len);
        let is_everything = picked.is_none() && *self.selection == Selection::default();
        let extent = match self.action {
            Action::Purge if is_everything => Extent::All,
            _ => Extent::Some,
        };
        let mut edited = picked.as_ref().map(Picked::edited).unwrap_or_default();
        let editor = match edited.is_empty() {
            true => String::new(),
            false => audit::user_name(cluster).await,
        };
        let mut chooser = self.chooser(picked, editor);
        let mut count = |event: &EventBinding, letter: &DeadLetter, ending| match ending {
            Ending::Moved | Ending::Discarded => {
                // Of letters that are alike, only some may have a new body.
                if !edited.is_empty()
                    && let Some(left @ 1..) = edited.get_mut(&Fingerprint::of(event, letter))
                {
                    *left -= 1;
                    outcome.edited += 1;
                }
                monitor.settled(event, letter);
                outcome.add(self.action, event, letter);
            }
            Ending::Returned => outcome.skip(Skip::NoTaker),
            Ending::InDoubt => outcome.in_doubt += 1,
            Ending::Kept | Ending::Failed => {}
        };
        let ended = match self.pace {
            Some(pace) => {
                let replay = pace::replay(
                    self.queues,
                    self.selection,
                    pace,
                    &mut chooser,
                    monitor,
                    count,
                );
                replay.await.map(|()| missing)
            }
            None => {
                chooser.replayed.not_before = Some(Timestamp::now() - CLOCK_SKEW);
                let choose = |event: &EventBinding, letter: &DeadLetter| {
                    if self.action == Action::Replay {
                        chooser.replayed.add_old(event, letter);
                    }
                    chooser.choose(event, letter)
                };
                let visit = |event: &EventBinding, letter: &DeadLetter, ending| {
                    count(event, letter, ending);
                    Ok(ControlFlow::Continue(()))
                };
                search(self.queues, self.selection, extent, monitor, choose, visit).await
            }
        };
        outcome.skipped.extend(chooser.skipped);
        let (taken, in_doubt) = (outcome.counts.total(), outcome.in_doubt);
        if ended.is_err() {
            outcome.left = planned.map(|planned| planned.saturating_sub(taken + in_doubt));
        }
        let mut replayed = chooser.replayed;
        let can_come_back = self.action == Action::Replay && !self.queues.is_unrouted();
        if ended.is_ok() && can_come_back && taken > 0 {
            self.look_back(&mut replayed, monitor).await;
        }
        outcome.died_again = taken.min(replayed.died_again() as u64);
        outcome.last_code = replayed.last_code;
        ended
    }

    /// A failure is only a warning, since the letters have moved.
    async fn look_back(&self, replayed: &mut Replayed, monitor: &impl Monitor) {
        tokio::time::sleep(TIME_TO_DIE).await;
        let look = async {
            let events = self.selection.events(self.queues)?;
            replayed.look(self.queues, &events, monitor).await
        };
        if let Err(error) = look.await {
            monitor.notify(&format!(
                "warning: it is not known whether any has died again: {error}"
            ));
        }
    }

    /// Says once what it means for an ordered consumer.
    pub async fn warn_of_order(&mut self, monitor: &impl Monitor) -> Result<()> {
        if std::mem::replace(&mut self.has_warned, true) || !self.queues.is_ordered() {
            return Ok(());
        }
        if self.action == Action::Replay {
            monitor.notify(&format!(
                "warning: {} keeps an order, and a replayed letter comes out of it: after the later \
                 events of its key",
                self.queues.resource_name()
            ));
        }
        blocks::explain(self.queues, self.selection, monitor, |_, _| ()).await
    }

    fn chooser(&self, picked: Option<Picked>, editor: String) -> Chooser<'a> {
        Chooser {
            queues: self.queues,
            action: self.action,
            guard: Guard::new(self.queues),
            risk_taken: self.risk_taken,
            editor,
            picked,
            skipped: BTreeMap::new(),
            replayed: Replayed::default(),
        }
    }
}
