//! The order that a consumer keeps among the events of each key.

use serde::{Deserialize, Serialize};

use crate::JsonPointer;

/// An event starts only when every earlier event of its key has been handled or given up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Ordering {
    /// A JSON pointer to the key in a message's body, such as /payload/accountId, for producers that
    /// set no key. Only with one partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<JsonPointer>,
    /// How many queues share the keys, and so how many pods can work at once. Immutable.
    #[serde(default = "one")]
    #[cfg_attr(feature = "kube", schemars(range(min = 1, max = 64)))]
    pub partitions: u32,
    /// How many events of a partition a pod holds. A key that is blocked, slow or hot holds up no
    /// other until so many wait. Immutable. By default it is what the queues were made with, and for
    /// new ones 2000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "kube", schemars(range(min = 1, max = 10000)))]
    pub window: Option<u32>,
    /// Block retries an event whose attempts are spent for ever, and holds back its key. DeadLetter
    /// moves it to the dead queue and goes on.
    #[serde(default)]
    pub on_failure: OnFailure,
    /// The ids of events to give up on. Each goes to the dead queue unhandled.
    #[serde(default)]
    #[cfg_attr(
        feature = "kube",
        schemars(length(max = 100), inner(length(min = 1, max = 255)))
    )]
    pub skip: Vec<String>,
}

impl Ordering {
    /// The window of partitions that are made for it.
    pub fn new_window(&self) -> u16 {
        let window = self.window.unwrap_or(2_000);
        window.try_into().unwrap_or(u16::MAX)
    }
}

fn one() -> u32 {
    1
}

/// What becomes of an ordered event that cannot be handled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum OnFailure {
    /// It is tried until it succeeds or is skipped, and its key waits.
    #[default]
    Block,
    /// It goes to the dead queue, and its key goes on.
    DeadLetter,
}
