//! The letters that a replay has sent, and those of them that are dead again.

use std::collections::HashSet;

use anyhow::Result;
use garenne_amqp::{letter::DeadLetter, mover::Disposition};
use garenne_crds::binding::EventBinding;
use jiff::Timestamp;

use super::{
    picked::Fingerprint,
    queues::DeadQueues,
    search::{Extent, Monitor, finish_scan, start_scan},
};

#[derive(Default)]
pub(super) struct Replayed {
    /// The content of each letter that was sent.
    sent: HashSet<u64>,
    /// Letters that were dead before the replay.
    old: HashSet<Fingerprint>,
    /// Where `old` does not have them all, what died before this is old too.
    pub not_before: Option<Timestamp>,
    died_again: HashSet<Fingerprint>,
    /// The code, or else the reason, of the last that was found.
    pub last_code: String,
}

impl Replayed {
    pub fn add_old(&mut self, event: &EventBinding, letter: &DeadLetter) {
        self.old.insert(Fingerprint::of(event, letter));
    }

    pub fn add_sent(&mut self, event: &EventBinding, letter: &DeadLetter) {
        self.sent.insert(Fingerprint::of(event, letter).content);
    }

    pub fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    /// How many the looks so far have found.
    pub fn died_again(&self) -> usize {
        self.died_again.len()
    }

    /// Reads the dead queues of these entries for letters that have come back.
    pub async fn look(
        &mut self,
        queues: &DeadQueues,
        events: &[&EventBinding],
        monitor: &impl Monitor,
    ) -> Result<()> {
        for event in events {
            let mut mover = start_scan(queues, event, Extent::Some, monitor).await?;
            while !monitor.is_cancelled()
                && let Some(batch) = mover.next(None, |_| (Disposition::Keep, ())).await
            {
                for settled in &batch {
                    self.check(queues.entry_of(event, &settled.letter), &settled.letter);
                }
            }
            finish_scan(queues, mover).await?;
        }
        Ok(())
    }

    fn check(&mut self, event: &EventBinding, letter: &DeadLetter) {
        let fingerprint = Fingerprint::of(event, letter);
        let is_new = !self.old.contains(&fingerprint) && letter.at() >= self.not_before;
        if is_new && self.sent.contains(&fingerprint.content) {
            self.died_again.insert(fingerprint);
            self.last_code = letter
                .code()
                .map_or(letter.reason(), Into::into)
                .into_owned();
        }
    }
}
