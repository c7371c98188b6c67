//! What pods and people tell each other about an event that blocks its key.
//!
//! A pod repeats a notice: the event as a dead letter, with a [`Block`]. A person leaves a [`Command`]
//! for the pod that has the partition. That pod answers with a further notice.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::message::{Incoming, Message, headers};

/// Tells an event from others, in every process that gets it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EventRef {
    /// It rules most events out with no look at their bodies.
    pub message_id: Option<String>,
    /// A hash of its type, its id and its body. Crash notes in a queue depend on it.
    pub digest: Uuid,
}

/// The state of a block at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    /// The event that blocks.
    pub event: EventRef,
    /// The moment.
    pub at: Timestamp,
    /// What it holds back.
    #[serde(flatten)]
    pub extent: Extent,
    /// Whether the notice has the event's body.
    pub has_body: bool,
    /// The command that the pod has just taken on.
    pub answers: Option<Command>,
}

/// What a block holds back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Extent {
    /// Its partition, from 0.
    pub partition: usize,
    /// Absent if the event has none, or if that cannot be read.
    pub key: Option<String>,
    /// The events in the window that wait for it.
    pub waiting: usize,
    /// All events in the window.
    pub held: usize,
    /// The most that the window takes.
    pub window: u16,
}

/// What a person wants done to an event that blocks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// Tells it from other commands.
    pub id: Uuid,
    /// The event.
    pub event: EventRef,
    /// What is to be done.
    pub verb: Verb,
}

/// The kinds of [`Command`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    /// Move the event to the dead queue.
    Skip,
    /// Handle the command's message in the event's place.
    Edit,
    /// Answer with the event's body, however large it is.
    Show,
}

impl EventRef {
    /// That of a message with its body.
    pub fn of(incoming: &Incoming) -> Self {
        let message_id = incoming.message.properties.message_id.clone();
        let parts = [
            incoming.routing_key().unwrap_or_default().as_bytes(),
            message_id.as_deref().unwrap_or_default().as_bytes(),
            &incoming.message.body,
        ];
        let add = |hash, part| Uuid::new_v5(&hash, part);
        let digest = parts.into_iter().fold(Uuid::NAMESPACE_OID, add);
        Self { message_id, digest }
    }
}

impl Block {
    /// What a notice says.
    pub fn read(notice: &Message) -> Option<Self> {
        read(notice, headers::BLOCK)
    }

    /// Makes a dead letter a notice.
    pub fn write(&self, letter: Message) -> Message {
        write(self, letter, headers::BLOCK)
    }
}

impl Command {
    /// The command that a message is, if any.
    pub fn read(message: &Message) -> Option<Self> {
        read(message, headers::COMMAND)
    }

    /// The message that carries it. Only that of an edit has content.
    pub fn write(&self, content: Message) -> Message {
        write(self, content, headers::COMMAND)
    }
}

fn read<T: DeserializeOwned>(message: &Message, header: &str) -> Option<T> {
    serde_json::from_str(message.properties.headers.text(header)?).ok()
}

fn write(value: &impl Serialize, mut message: Message, header: &str) -> Message {
    let json = serde_json::to_string(value).expect("it holds only text, numbers and structs");
    message.properties.headers.insert(header, json.as_str());
    message
}
