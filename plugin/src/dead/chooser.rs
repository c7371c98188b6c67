//! What becomes of each selected letter of one replay or purge.

use std::collections::BTreeMap;

use bytes::Bytes;
use garenne_amqp::{
    letter::{DeadLetter, ReplayRisk},
    mover::Disposition,
};
use garenne_crds::binding::EventBinding;

use super::{
    guard::{Guard, Skip},
    outcome::Action,
    picked::{Fingerprint, Picked},
    queues::DeadQueues,
    replayed::Replayed,
};

pub(super) struct Chooser<'a> {
    pub queues: &'a DeadQueues,
    pub action: Action,
    pub guard: Guard,
    /// The gravest risk that the user takes for any letter.
    pub risk_taken: Option<ReplayRisk>,
    /// Whom an edited letter names as its editor.
    pub editor: String,
    /// If set, no other letter is taken.
    pub picked: Option<Picked>,
    pub skipped: BTreeMap<Skip, u64>,
    pub replayed: Replayed,
}

impl Chooser<'_> {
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
        let choice = checked.and_then(|()| self.replay(event, letter, body));
        choice.map(Some).unwrap_or_else(|skip| {
            // Otherwise the same command would send its event a second time.
            let is_twin = skip == Skip::Duplicate;
            *self.skipped.entry(skip).or_default() += 1;
            is_twin.then_some(Disposition::KeepInDoubt)
        })
    }

    fn replay(
        &mut self,
        event: &EventBinding,
        letter: &DeadLetter,
        new_body: Option<Bytes>,
    ) -> Result<Disposition, Skip> {
        let queue = self.queues.queue(event);
        let Some(body) = new_body else {
            self.replayed.add_sent(event, letter);
            return Ok(queue.replay(letter));
        };
        let edited = letter.edited(event, body, &self.editor);
        let edited = edited.map_err(|rule| Skip::BadEdit(rule.into()))?;
        self.replayed.add_sent(event, &edited);
        Ok(queue.replay(&edited))
    }
}
