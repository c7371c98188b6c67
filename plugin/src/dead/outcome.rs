//! The ways out of a dead queue, and the count of what took one.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use garenne_amqp::letter::DeadLetter;
use garenne_crds::{DeliveryGuarantee, binding::EventBinding};

use super::{
    guard::Skip,
    record::{Cause, Counts},
    search::Monitor,
};
use crate::text::count;

/// A way out of a dead queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Back to the work queue, at attempt 1.
    Replay,
    /// Deletion.
    Purge,
}

impl Action {
    /// `replay` or `purge`.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Replay => "replay",
            Self::Purge => "purge",
        }
    }

    /// `replayed` or `purged`.
    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Replay => "replayed",
            Self::Purge => "purged",
        }
    }
}

/// What an operation did, or would do.
#[derive(Default)]
pub struct Outcome {
    /// The letters that it took.
    pub counts: Counts,
    /// How many of them had a new body.
    pub edited: u64,
    /// How many of them an earlier replay may have sent, so that they went marked as resends.
    pub resent: u64,
    /// How many further ones got no confirm, so that they may have been taken too.
    pub in_doubt: u64,
    /// If it broke off, how many of the letters that were counted beforehand surely stay.
    pub left: Option<u64>,
    /// How many of the replayed ones were found dead again by its end.
    pub died_again: u64,
    /// The code of the last of those.
    pub(super) last_code: String,
    /// The selected letters that it left, by reason.
    pub skipped: BTreeMap<Skip, u64>,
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

    /// What to tell the user if it broke off with letters on their way.
    pub fn doubt_warning(&self, action: Action) -> Option<String> {
        (self.in_doubt > 0).then(|| {
            format!(
                "warning: {} more got no confirm, and may have been {} too",
                self.in_doubt,
                action.past_tense()
            )
        })
    }

    /// Fails if letters were selected, and all were skipped.
    pub fn check_any_taken(&self) -> Result<()> {
        if self.counts.total() == 0 && !self.skipped.is_empty() {
            bail!("the replay was in vain: every selected letter was skipped");
        }
        Ok(())
    }

    /// Fails if all replayed letters are dead again, and warns if some are.
    pub(super) fn check_alive(&self, monitor: &impl Monitor) -> Result<()> {
        let letters = count(self.died_again, "replayed letter");
        let died = format!("{letters} died again, the last with {}", self.last_code);
        match self.died_again {
            0 => {}
            all if all == self.counts.total() => bail!("the replay was in vain: {died}"),
            _ => monitor.notify(&format!("warning: {died}")),
        }
        Ok(())
    }

    /// Counts a letter that was taken.
    pub(super) fn add(&mut self, action: Action, event: &EventBinding, letter: &DeadLetter) {
        self.counts.add(Cause::new(event, letter));
        let is_resend = letter.is_in_doubt() && event.delivery != DeliveryGuarantee::AtMostOnce;
        self.resent += u64::from(action == Action::Replay && is_resend);
    }

    pub(super) fn skip(&mut self, skip: Skip) {
        *self.skipped.entry(skip).or_default() += 1;
    }
}
