//! The commands by which a person skips or edits an event that blocks its key.
//!
//! A command stays among the notes until its event has ended, so that the next process applies it too.
//! The person may withdraw it until it is answered. A process therefore answers while it holds the
//! command, and applies it only after that.

use std::{
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use garenne_amqp::{letter::block::Command, message::Message};
use garenne_crds::binding::RoutedQueue;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{
    held::Held,
    notes::{Note, Notes},
    table::Entry,
};
use crate::error::{Error, ErrorKind};

/// How often the commands are read while an event blocks.
pub(super) const READ_INTERVAL: Duration = Duration::from_secs(1);
/// By then the broker has the ack of a command's event.
const KEPT_AFTER_END: Duration = Duration::from_secs(3);
/// How long a command stays whose event is not there. Its sender gives up before that.
const KEPT_WITHOUT_EVENT: Duration = Duration::from_secs(60);

/// Those of one partition, as one channel knows them.
pub(super) struct Commands {
    notes: Arc<Notes>,
    known: Vec<(Command, State)>,
    reading: Option<BoxFuture<'static, Result<Listing, Error>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// With the last time that its event was held, or that it came.
    Waiting(Instant),
    /// To the event with this tag.
    Applied(u64),
    Spent(Instant),
}

struct Listing {
    found: Vec<Command>,
    removed: Vec<Uuid>,
}

impl Commands {
    pub fn new(notes: Arc<Notes>) -> Self {
        Self {
            notes,
            known: Vec::new(),
            reading: None,
        }
    }

    /// Reads them after a delay, unless that is under way.
    pub fn read_after(&mut self, delay: Duration) {
        if self.reading.is_some() {
            return;
        }
        let is_over = |state| match state {
            State::Waiting(since) => since.elapsed() >= KEPT_WITHOUT_EVENT,
            State::Applied(_) => false,
            State::Spent(since) => since.elapsed() >= KEPT_AFTER_END,
        };
        let over = self.known.iter().filter(|(_, state)| is_over(*state));
        let removed = over.map(|(command, _)| command.id).collect();
        self.reading = Some(list(self.notes.clone(), removed, delay).boxed());
    }

    /// Whether any is yet to be applied or removed.
    pub fn any_open(&self) -> bool {
        let mut states = self.known.iter().map(|(_, state)| state);
        states.any(|state| !matches!(state, State::Applied(_)))
    }

    /// Whether any is left whose event has ended.
    pub fn any_spent(&self) -> bool {
        let mut states = self.known.iter().map(|(_, state)| state);
        states.any(|state| matches!(state, State::Spent(_)))
    }

    /// Ready at the end of a reading, with whether it found a new command.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        is_held: impl Fn(&Command) -> bool,
    ) -> Poll<Result<bool, Error>> {
        let Some(reading) = &mut self.reading else {
            return Poll::Pending;
        };
        let listed = ready!(reading.poll_unpin(cx));
        self.reading = None;
        let Listing { found, removed } = listed?;
        self.known.retain(|(command, state)| match state {
            State::Waiting(_) => found.contains(command),
            _ => !removed.contains(&command.id),
        });
        let now = State::Waiting(Instant::now());
        for (command, state) in &mut self.known {
            if matches!(state, State::Waiting(_)) && is_held(command) {
                *state = now;
            }
        }
        let before = self.known.len();
        for command in found {
            if self.known.iter().all(|(known, _)| *known != command) {
                self.known.push((command, now));
            }
        }
        Poll::Ready(Ok(self.known.len() > before))
    }

    /// Those that are yet to be applied to this event, in their order.
    pub fn waiting_for(&self, held: &Held) -> impl Iterator<Item = &Command> {
        let known = self.known.iter();
        let waiting = known.filter(|(_, state)| matches!(state, State::Waiting(_)));
        waiting
            .map(|(command, _)| command)
            .filter(|command| held.is(&command.event))
    }

    pub fn applied(&mut self, command: &Command, tag: u64) {
        self.forget(command);
        self.known.push((command.clone(), State::Applied(tag)));
    }

    pub fn spent(&mut self, command: &Command) {
        self.forget(command);
        let state = State::Spent(Instant::now());
        self.known.push((command.clone(), state));
    }

    pub fn forget(&mut self, command: &Command) {
        self.known.retain(|(known, _)| known != command);
    }

    /// Says that the event with this tag has ended.
    pub fn ended(&mut self, tag: u64) {
        for (_, state) in &mut self.known {
            if *state == State::Applied(tag) {
                *state = State::Spent(Instant::now());
            }
        }
    }
}

async fn list(notes: Arc<Notes>, removed: Vec<Uuid>, delay: Duration) -> Result<Listing, Error> {
    sleep(delay).await;
    let mut found = Vec::new();
    let read = notes.read(|note| match Command::read(note) {
        Some(command) if removed.contains(&command.id) => Note::Goes,
        command => {
            found.extend(command);
            Note::Stays
        }
    });
    match read.await {
        // A queue that is missing has none.
        Err(error) if error.kind() != ErrorKind::Amqp(404) => Err(error),
        _ => Ok(Listing { found, removed }),
    }
}

/// Answers a command, and gives its message. Gives nothing if it has been withdrawn.
pub(super) async fn take_on(
    notes: &Notes,
    command: &Command,
    (entry, notices): (&Entry, &RoutedQueue),
    answer: Message,
) -> Result<Option<Message>, Error> {
    let found = OnceLock::new();
    let find = |note: &Arc<Message>| {
        if Command::read(note).as_ref() == Some(command) {
            found.get_or_init(|| note.clone());
        }
        Note::Stays
    };
    let answer = async {
        let Some(note) = found.get() else {
            return Ok(None);
        };
        entry.send(notices, answer).await?;
        Ok(Some(Message {
            properties: note.properties.for_copy(),
            body: note.body.clone(),
        }))
    };
    notes.hold(find, answer).await?
}
