//! One pass over a dead queue, which loses nothing wherever it is cut off.
//!
//! AMQP cannot peek. Letters are taken in batches, and each is then replayed, discarded or kept. A
//! kept letter is either rotated, or stays unacknowledged until the scan ends, which puts it back.

use std::time::Duration;

use lapin::Connection;

use super::{
    copier::Copier,
    lock::{self, OtherReaders},
    queue::DeadQueue,
    reader::{Reader, Receipt},
    rotation::Rotation,
};
use crate::{
    error::{Error, ErrorKind},
    message::{Message, dead_letter::DeadLetter, is_short_string},
};

/// A letter that was put back more often may be the reason why scans break off. It is taken alone,
/// so that its neighbours do not reach the delivery limit with it.
const SUSPECT_AFTER: u32 = 2;

/// What becomes of a dead letter.
pub enum Disposition {
    /// It stays in the dead queue.
    Keep,
    /// It stays, as one that a replay may have sent.
    KeepInDoubt,
    /// It goes to the work queue of this consumer, at attempt 1. An unrouted event goes to its event
    /// exchange, and stays if no queue takes it.
    Replay,
    /// This letter goes there in its place.
    ReplayAs(Box<DeadLetter>),
    /// It is destroyed.
    Discard,
    /// Nothing yet: the batch ends before it, and the next one starts with it.
    Postpone,
}

/// A pass over the letters that lay in one dead queue when it began.
pub struct Scan<'a> {
    queue: DeadQueue<'a>,
    ignores_other_readers: bool,
    /// Marks this scan's copies.
    id: String,
    reader: Reader<'a>,
    copier: Copier<'a>,
    replayer: Copier<'a>,
    rotation: Rotation<'a>,
    /// Counting down, rather than waiting for an empty queue, ends a replay whose letters die again
    /// at once.
    remaining: usize,
    /// How many copies it has put at the end of the queue.
    rotated: usize,
    last_was_suspect: bool,
    failure: Option<Error>,
}

/// A letter and what was decided for it.
struct Decided<T> {
    receipt: Receipt,
    letter: DeadLetter,
    disposition: Disposition,
    note: T,
}

impl<'a> Scan<'a> {
    /// Locks the queue and counts its letters. `deadline` is for each answer of the broker, and for
    /// the lock. Follow it with [`Self::finish`].
    pub async fn start(
        connection: &'a Connection,
        queue: DeadQueue<'a>,
        deadline: Duration,
        others: OtherReaders<impl FnMut() -> bool>,
    ) -> Result<Self, Error> {
        let rotation = Rotation::new(queue).map_err(|error| in_queue(queue, error))?;
        if rotation.is_required() {
            // The exchange of unrouted events leads every key to their queue, that of a probe too.
            let exchange = match queue.unrouted_of {
                Some(_) => "",
                None => &queue.consumer.copy_exchange,
            };
            let probed = Copier::new(connection, exchange, deadline).probe().await;
            let step = "nothing was touched, as the broker takes no copies";
            probed.map_err(|error| in_queue(queue, error.during(step)))?;
        }
        Self::start_to_empty(connection, queue, deadline, others).await
    }

    /// As [`Self::start`], for a scan that discards every letter. It needs no copy, and so works
    /// under an alarm.
    pub async fn start_to_empty(
        connection: &'a Connection,
        queue: DeadQueue<'a>,
        deadline: Duration,
        others: OtherReaders<impl FnMut() -> bool>,
    ) -> Result<Self, Error> {
        let start = async {
            let rotation = Rotation::new(queue)?;
            let ignores_other_readers = matches!(others, OtherReaders::Ignore);
            let lock = match others {
                OtherReaders::Wait(keep_waiting) => {
                    let name = &queue.event.dead_queue;
                    lock::acquire(connection, name, deadline, keep_waiting).await?
                }
                OtherReaders::Ignore => None,
            };
            let (reader, remaining) = Reader::start(connection, queue, deadline, lock).await?;
            Ok(Self {
                queue,
                ignores_other_readers,
                id: uuid::Uuid::new_v4().simple().to_string(),
                reader,
                copier: Copier::new(connection, &queue.consumer.copy_exchange, deadline),
                replayer: Copier::new(connection, queue.replay_exchange(), deadline),
                rotation,
                remaining,
                rotated: 0,
                last_was_suspect: false,
                failure: None,
            })
        };
        start.await.map_err(|error| in_queue(queue, error))
    }

    /// Whether kept letters go behind those not yet seen, so that only a whole pass leaves them in
    /// their order.
    pub fn reorders(&self) -> bool {
        self.queue.is_quorum()
    }

    /// How many letters are still to come.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// About how many letters have died since it began, if the broker tells.
    pub async fn arrivals(&self) -> Option<usize> {
        let untaken = self.remaining.saturating_sub(self.reader.arrived());
        let in_queue = self.reader.in_queue().await?;
        Some(in_queue.saturating_sub(untaken + self.rotated))
    }

    /// Takes some letters, does with each what `decide` says, and gives those for which that
    /// succeeded or that were returned, each with the note that `decide` made. The caller may be
    /// slow between calls, or stop. It gives `None` at the end and after a failure, which [`Self::finish`] reports.
    pub async fn next<T>(
        &mut self,
        decide: impl FnMut(&DeadLetter) -> (Disposition, T),
    ) -> Option<Vec<(DeadLetter, T)>> {
        if self.failure.is_some() || self.remaining == 0 {
            return None;
        }
        let settled = match self.take(decide).await {
            Ok(batch) => self.settle(batch).await,
            Err(error) => Err(error),
        };
        settled.map_err(|error| self.fail(error)).ok()
    }

    /// Puts the kept letters back, and unlocks the queue. Dropping the scan or its connection does
    /// that too, but rotates nothing more.
    pub async fn finish(mut self) -> Result<(), Error> {
        loop {
            let needed = match (self.rotation.is_pending(), self.rotation.is_required()) {
                // Copies that wait need the room that the rest of the queue takes up.
                (true, _) => self.remaining,
                // A letter that went back unrotated would be in doubt.
                (false, true) => self.reader.taken(),
                (false, false) => self.reader.arrived(),
            };
            let left_alone = self.remaining.saturating_sub(needed);
            self.remaining -= left_alone;
            if self.next(|_| (Disposition::Keep, ())).await.is_none() {
                break;
            }
            self.remaining += left_alone;
        }
        if self.failure.is_none()
            && self.rotation.is_pending()
            && let Err(error) = self.rotate_into_full_queue().await
        {
            self.fail(error);
        }
        let closed = self.reader.close(self.queue.is_quorum()).await;
        match self.failure {
            Some(error) => Err(self.rotation.with_warning(error)),
            None => closed,
        }
        .map_err(|error| in_queue(self.queue, error))
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    async fn take<T>(
        &mut self,
        mut decide: impl FnMut(&DeadLetter) -> (Disposition, T),
    ) -> Result<Vec<Decided<T>>, Error> {
        let most = if self.last_was_suspect {
            1
        } else {
            self.remaining
        };
        let messages = self.reader.next_batch(most).await?;
        if messages.is_empty() {
            let missing = std::mem::take(&mut self.remaining);
            if !self.ignores_other_readers {
                let why = format!(
                    "{missing} of its letters were not seen: they expired, or another command or \
                     client took them"
                );
                return Err(Error::new(ErrorKind::BrokerUnavailable, why));
            }
        }

        let mut batch = Vec::new();
        let mut messages = messages.into_iter();
        while let Some((receipt, message)) = messages.next() {
            let mut letter = DeadLetter::new(message);
            if receipt.is_redelivered && self.rotation.is_required() {
                letter.put_in_doubt();
            }
            // A copy overtakes the other letters if it has a priority, or if they are gone.
            if letter.is_copy_by(&self.id) {
                self.reader.hold(receipt);
                continue;
            }
            let (disposition, note) = decide(&letter);
            if matches!(disposition, Disposition::Postpone) {
                let undecided = std::iter::once((receipt, letter.message)).chain(messages);
                self.reader.give_back(undecided);
                break;
            }
            self.remaining = self.remaining.saturating_sub(1);
            self.last_was_suspect =
                self.rotation.has_limit() && letter.delivery_count() > SUSPECT_AFTER;
            batch.push(Decided {
                receipt,
                letter,
                disposition,
                note,
            });
        }
        if self.queue.is_quorum() && self.remaining <= self.reader.arrived() {
            self.reader.cancel_lock().await?;
        }
        Ok(batch)
    }

    /// Copies first and acknowledges second, so that a crash between the two doubles a letter and
    /// never loses it.
    async fn settle<T>(&mut self, batch: Vec<Decided<T>>) -> Result<Vec<(DeadLetter, T)>, Error> {
        let replays = batch.iter().filter_map(|decided| self.replay_of(decided));
        let replays = replays.collect();
        let mut replayed = self.replayer.send(replays).await?.into_iter();

        let mut removed = Vec::new();
        let mut rotating = Vec::new();
        let mut settled = Vec::new();
        for mut decided in batch {
            let letter = &mut decided.letter;
            let (has_left, has_failed) = match decided.disposition {
                Disposition::Keep | Disposition::Postpone => (false, false),
                Disposition::KeepInDoubt => {
                    letter.put_in_doubt();
                    (false, false)
                }
                Disposition::Discard => (true, false),
                Disposition::Replay | Disposition::ReplayAs(_) => {
                    let sent = self.can_send(letter).then(|| replayed.next()).flatten();
                    let sent =
                        sent.map_or(Err(Error::unroutable()), |it| it.map_err(|it| it.error));
                    let has_left = sent
                        .map_err(|error| self.not_replayed(letter, error))
                        .is_ok();
                    (has_left, !has_left && !letter.is_returned)
                }
            };
            if has_left {
                removed.push(decided.receipt);
            } else if self
                .rotation
                .add(decided.receipt, &decided.letter, &self.id)
            {
                rotating.push(decided.receipt);
            } else {
                self.reader.hold(decided.receipt);
            }
            if !has_failed {
                settled.push((decided.letter, decided.note));
            }
        }

        let have_left = removed.len();
        let sent = self.rotation.send(&mut self.copier, &mut removed).await;
        self.rotated += removed.len() - have_left;
        if sent.is_err() || self.rotation.is_pending() {
            for receipt in rotating {
                self.reader.hold(receipt);
            }
        }
        if let Err(error) = sent {
            self.fail(error);
        }
        self.reader.ack(removed).await?;
        Ok(settled)
    }

    fn replay_of<T>(&self, decided: &Decided<T>) -> Option<(String, Message)> {
        let letter = match &decided.disposition {
            Disposition::Replay => &decided.letter,
            Disposition::ReplayAs(edited) => edited,
            _ => return None,
        };
        let can_send = self.can_send(&decided.letter);
        can_send.then(|| self.queue.replay(letter, &self.id))
    }

    /// A foreign publisher's routing key may be one that lapin cannot send, and that is no type.
    fn can_send(&self, letter: &DeadLetter) -> bool {
        self.queue.unrouted_of.is_none() || letter.routing_key().is_some_and(is_short_string)
    }

    /// Only a return proves that no queue has the copy: one may take what another refuses.
    fn not_replayed(&mut self, letter: &mut DeadLetter, error: Error) {
        if error.kind() != ErrorKind::UnroutableEvent {
            letter.put_in_doubt();
        } else if self.queue.unrouted_of.is_some() {
            letter.is_returned = true;
            return;
        }
        self.fail(error);
    }

    /// Sends the copies for which a queue over its length limit had no room.
    async fn rotate_into_full_queue(&mut self) -> Result<(), Error> {
        let mut rotated = Vec::new();
        let send = self.rotation.send(&mut self.copier, &mut rotated);
        let sent = self.reader.holding_all(send).await;
        self.reader.ack(rotated).await?;
        sent??;
        self.rotation.check_none_refused()
    }
}

fn in_queue(queue: DeadQueue, error: Error) -> Error {
    error.during(format_args!("reading {}", queue.event.dead_queue))
}
