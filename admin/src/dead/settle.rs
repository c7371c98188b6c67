//! Replaying and purging, with a preview for the user to confirm.

use std::{collections::BTreeMap, ops::ControlFlow};

use anyhow::{Result, ensure};
use garenne::internal::{DeadLetter, Disposition, ReplayRisk};
use garenne_crds::{Delivery, binding::EventBinding};

use super::{
    audit::{self, Action},
    blocks,
    guard::{Guard, Skip},
    pace::{self, Pace},
    picked::{Fingerprint, Picked},
    queues::DeadQueues,
    record::{Cause, Counts},
    search::{Extent, MissingIds, Monitor, search},
    selection::Selection,
};
use crate::cluster::Cluster;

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

/// What an operation did, or would do.
#[derive(Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The letters that it took.
    pub counts: Counts,
    /// How many of them had a new body.
    pub edited: u64,
    /// How many of them an earlier replay may have sent, so that they went marked as resends.
    pub resent: u64,
    /// The selected letters that it left, by reason.
    pub skipped: BTreeMap<Skip, u64>,
}

/// Decides on each selected letter of one run.
pub(super) struct Chooser {
    action: Action,
    guard: Guard,
    risk_taken: Option<ReplayRisk>,
    editor: String,
    pub picked: Option<Picked>,
    skipped: BTreeMap<Skip, u64>,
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
        let count = |event: &EventBinding, letter: &DeadLetter| {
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
        let is_everything = picked.is_none() && *self.selection == Selection::default();
        let extent = match self.action {
            Action::Purge if is_everything => Extent::All,
            _ => Extent::Some,
        };
        let edited = picked.as_ref().map(Picked::edited).unwrap_or_default();
        let editor = match edited.is_empty() {
            true => String::new(),
            false => audit::user_name(cluster).await,
        };
        let mut chooser = self.chooser(picked, editor);
        let mut count = |event: &EventBinding, letter: &DeadLetter| {
            let is_edited = !edited.is_empty() && edited.contains(&Fingerprint::of(event, letter));
            outcome.edited += u64::from(is_edited);
            monitor.settled(event, letter);
            outcome.add(self.action, event, letter);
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
                let choose =
                    |event: &EventBinding, letter: &DeadLetter| chooser.choose(event, letter);
                let visit = |event: &EventBinding, letter: &DeadLetter| {
                    count(event, letter);
                    Ok(ControlFlow::Continue(()))
                };
                search(self.queues, self.selection, extent, monitor, choose, visit).await
            }
        };
        outcome.skipped.extend(chooser.skipped);
        ended
    }

    async fn warn_of_order(&mut self, monitor: &impl Monitor) -> Result<()> {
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

    fn chooser(&self, picked: Option<Picked>, editor: String) -> Chooser {
        Chooser {
            action: self.action,
            guard: Guard::new(self.queues),
            risk_taken: self.risk_taken,
            editor,
            picked,
            skipped: BTreeMap::new(),
        }
    }
}

impl Outcome {
    /// What to tell the user if some of the letters are resends.
    pub fn resend_warning(&self) -> Option<String> {
        (self.resent > 0).then(|| {
            format!(
                "warning: an earlier command broke off, and may have sent {} of them. Those go \
                 marked as resends, which AtMostOnce consumers put into their dead queues unseen",
                self.resent
            )
        })
    }

    pub(super) fn add(&mut self, action: Action, event: &EventBinding, letter: &DeadLetter) {
        if letter.is_returned {
            return self.skip(Skip::NoTaker);
        }
        self.counts.add(Cause::new(event, letter));
        let is_resend = letter.is_in_doubt() && event.delivery != Delivery::AtMostOnce;
        self.resent += u64::from(action == Action::Replay && is_resend);
    }

    pub(super) fn skip(&mut self, skip: Skip) {
        *self.skipped.entry(skip).or_default() += 1;
    }
}

impl Chooser {
    /// `None` leaves the letter where it is.
    pub fn choose(&mut self, event: &EventBinding, letter: &DeadLetter) -> Option<Disposition> {
        let mut taken = self.risk_taken;
        let mut body = None;
        if let Some(picked) = &mut self.picked {
            let fingerprint = Fingerprint::of(event, letter);
            body = picked.take(fingerprint)?;
            taken = taken.max(picked.risk_taken(fingerprint));
        }
        if self.action == Action::Purge {
            return Some(Disposition::Discard);
        }
        let checked = self.guard.check(event, letter, body.is_some(), taken);
        let choice = checked.and_then(|()| match body {
            None => Ok(Disposition::Replay),
            Some(body) => match letter.edited(event, body, &self.editor) {
                Ok(edited) => Ok(Disposition::ReplayAs(Box::new(edited))),
                Err(rule) => Err(Skip::BadEdit(rule.into())),
            },
        });
        choice.map(Some).unwrap_or_else(|skip| {
            // Otherwise the same command would send its event a second time.
            let is_twin = skip == Skip::Duplicate;
            *self.skipped.entry(skip).or_default() += 1;
            is_twin.then_some(Disposition::KeepInDoubt)
        })
    }
}
