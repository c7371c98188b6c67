//! Copying a range of a history to queues, in order.
//!
//! It paces and confirms as the [mover](crate::mover) does, with the same parts. The mover's lock,
//! acks and rotation have nothing to do here, since reading changes nothing in a stream.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use super::{History, Reader, Stored};
use crate::{
    client::{Copier, TopologyChannel},
    error::Error,
    message::Outgoing,
    mover::Pacer,
};

/// It sends nothing to a queue in which so many messages wait.
const MOST_AHEAD: usize = 10_000;

/// After so many copies a queue is counted again.
const COUNT_EVERY: usize = 1_000;

/// A copy of a range that is under way.
pub struct Replay {
    history: History,
    reader: Reader,
    /// Read, and not yet decided on.
    waiting: VecDeque<Stored>,
    /// For each queue, how many copies it may get before it is counted again.
    room: BTreeMap<String, usize>,
    counter: Option<TopologyChannel>,
}

/// Some events that a replay is done with.
pub struct Batch<T> {
    /// What the caller noted of each.
    pub notes: Vec<T>,
    /// Where a later replay would go on.
    pub position: u64,
    /// The queue that is too full for the next event.
    pub full_queue: Option<String>,
}

impl Replay {
    /// One of the events from `start` up to, and without, `end`.
    pub fn new(history: &History, start: u64, end: u64) -> Self {
        Self {
            history: history.clone(),
            reader: history.read(start, end),
            waiting: VecDeque::new(),
            room: BTreeMap::new(),
            counter: None,
        }
    }

    /// Goes on for about `span`, or until the range ends or a queue is full. For each event `decide`
    /// gives nothing, or a note and perhaps a copy with the name of its queue. `done` gets each batch
    /// once all its copies are confirmed. After an error this replay is of no more use.
    pub async fn run_for<'a, T>(
        &mut self,
        span: Duration,
        mut pacer: Option<&mut Pacer>,
        mut decide: impl FnMut(&Stored) -> Option<(T, Option<(&'a str, Outgoing)>)>,
        mut done: impl FnMut(Batch<T>),
    ) -> Result<(), Error> {
        let began = Instant::now();
        let connection = self.history.connection.clone();
        let mut copier = Copier::new(&connection, self.history.deadline);
        let mut is_full = false;
        while began.elapsed() < span && !is_full {
            if self.waiting.is_empty() {
                match self.reader.next().await? {
                    Some(events) => self.waiting = events.into(),
                    None => break,
                }
            }
            let due = match &mut pacer {
                Some(pacer) => pacer.due().await,
                None => usize::MAX,
            };
            let (mut notes, mut copies, mut full_queue) = (Vec::new(), Vec::new(), None);
            while let Some(event) = self.waiting.front() {
                let (note, copy) = decide(event).unzip();
                if let Some((queue, copy)) = copy.flatten() {
                    if copies.len() >= due {
                        break;
                    }
                    if !self.take_room(queue).await? {
                        full_queue = Some(queue.to_owned());
                        break;
                    }
                    copies.push(copy);
                }
                notes.extend(note);
                self.waiting.pop_front();
            }
            if let Some(pacer) = &mut pacer {
                pacer.spend(copies.len());
            }
            let results = copier.send(copies).await?;
            let sent: Result<(), Error> = results.into_iter().collect();
            sent.map_err(|error| error.during("sending a copy"))?;
            is_full = full_queue.is_some();
            let next = self.waiting.front().map(|event| event.offset);
            let position = next.unwrap_or(self.reader.position());
            done(Batch {
                notes,
                position,
                full_queue,
            });
        }
        Ok(())
    }

    async fn take_room(&mut self, queue: &str) -> Result<bool, Error> {
        if let Some(room @ 1..) = self.room.get_mut(queue) {
            *room -= 1;
            return Ok(true);
        }
        let counter = match self.counter.take() {
            Some(counter) => counter,
            None => TopologyChannel::open(&self.history.connection, self.history.deadline).await?,
        };
        let has_room = self.counter.insert(counter).count(queue).await?.ready < MOST_AHEAD;
        if has_room {
            self.room.insert(queue.into(), COUNT_EVERY - 1);
        }
        Ok(has_room)
    }
}
