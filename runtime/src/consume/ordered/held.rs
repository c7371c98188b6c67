//! An event that a window holds. Its body is in memory while there is room, and else in a file.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use garenne_amqp::{
    letter::{block::EventRef, id_of},
    message::{Incoming, Message},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{lanes::Lane, table::Entry, wait::Suspicion};
use crate::consume::{
    memory::{BodyFile, Stored, unpacked_size},
    settle::copies::Original,
};

/// The most that the bodies of a subscription's windows take in memory.
const BUDGET_BYTES: usize = 16 << 20;

/// Where the partitions of a subscription keep their bodies.
pub(crate) struct Bodies {
    free: Arc<Semaphore>,
    file: BodyFile,
}

pub(super) struct Held {
    pub event: Event,
    pub lane: Lane,
    pub suspicion: Suspicion,
    /// It has a task.
    pub is_running: bool,
    /// A command for it is being answered.
    pub is_commanded: bool,
    /// A command has given it up.
    pub is_skipped: bool,
    /// These two may take reading the body, so they are found when they are first needed.
    id: OnceLock<String>,
    reference: OnceLock<EventRef>,
    _room: Option<OwnedSemaphorePermit>,
}

/// What a task needs of it.
#[derive(Clone)]
pub(super) struct Event {
    /// It lacks a body that is stored. After a failure it has the headers that a copy for a retry
    /// would have.
    pub incoming: Arc<Incoming>,
    stored: Option<Arc<Stored>>,
    pub unpacked_size: usize,
}

impl Default for Bodies {
    fn default() -> Self {
        Self {
            free: Arc::new(Semaphore::new(BUDGET_BYTES)),
            file: BodyFile::default(),
        }
    }
}

impl Bodies {
    pub(super) fn hold(&self, mut incoming: Incoming, lane: Lane, suspicion: Suspicion) -> Held {
        let unpacked_size = unpacked_size(&incoming.message);
        let bytes = incoming.message.body.len().try_into().unwrap_or(u32::MAX);
        let room = self.free.clone().try_acquire_many_owned(bytes).ok();
        let stored = match room {
            Some(_) => None,
            None => self
                .file
                .take(&mut Arc::make_mut(&mut incoming.message).body),
        };
        let event = Event {
            incoming: Arc::new(incoming),
            stored: stored.map(Arc::new),
            unpacked_size,
        };
        Held {
            event,
            lane,
            suspicion,
            is_running: false,
            is_commanded: false,
            is_skipped: false,
            id: OnceLock::new(),
            reference: OnceLock::new(),
            _room: room,
        }
    }
}

impl Event {
    /// With its body.
    pub fn whole(&self) -> io::Result<Arc<Incoming>> {
        let Some(stored) = &self.stored else {
            return Ok(self.incoming.clone());
        };
        let properties = self.incoming.message.properties.clone();
        let body = stored.read()?;
        Ok(Arc::new(self.with(Message { properties, body })))
    }

    /// For naming it. If the file fails, its next attempt has the channel replaced.
    fn whole_if_readable(&self) -> Arc<Incoming> {
        self.whole().unwrap_or_else(|_| self.incoming.clone())
    }

    /// The same delivery with another message.
    pub fn with(&self, message: Message) -> Incoming {
        Incoming {
            message: message.into(),
            published_as: self.incoming.published_as.clone(),
            ..*self.incoming
        }
    }

    pub fn size(&self) -> usize {
        let in_memory = self.incoming.message.body.len();
        self.stored.as_deref().map_or(in_memory, Stored::len)
    }
}

impl Held {
    pub fn original<'a>(&'a self, entry: &'a Entry) -> Original<'a> {
        Original {
            config: &entry.config,
            incoming: &self.event.incoming,
        }
    }

    /// Makes it the copy that a consumer without `ordering` would get.
    pub fn replace(&mut self, copy: Message) {
        self.event.incoming = Arc::new(Incoming {
            redelivered: false,
            ..self.event.with(copy)
        });
    }

    /// What people name it by.
    pub fn id(&self) -> &str {
        self.id
            .get_or_init(|| id_of(&self.event.whole_if_readable().message))
    }

    pub fn reference(&self) -> &EventRef {
        let find = || EventRef::of(&self.event.whole_if_readable());
        self.reference.get_or_init(find)
    }

    pub fn is(&self, event: &EventRef) -> bool {
        let message_id = &self.event.incoming.message.properties.message_id;
        *message_id == event.message_id && self.reference() == event
    }
}
