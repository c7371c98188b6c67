//! An id for a `Raw` message that has none.
//!
//! Nothing tells such a message from another with an equal body, and taking two for one would lose
//! an event. So each delivery of the original gets a new id, which its copies then carry.

use std::sync::Arc;

use garenne_amqp::message::Incoming;
use uuid::Uuid;

/// The header of a copy. A producer gains nothing by it that `message_id` would not give.
const HEADER: &str = "x-garenne-id";
const REASSIGNED: &str = "reassigned-";

/// What stands in for the id of a `Raw` message that has none. It lasts through retries and
/// replays, and no other message has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssignedId(Arc<str>);

impl AssignedId {
    pub(crate) fn of(incoming: &Incoming) -> Self {
        let carried = incoming.message.properties.headers.text(HEADER);
        let new = || match incoming.may_have_run() || incoming.is_resend() {
            true => format!("{REASSIGNED}{}", Uuid::now_v7()),
            false => Uuid::now_v7().to_string(),
        };
        let carried = carried.filter(|id| (1..=255).contains(&id.len()));
        Self(carried.map_or_else(|| new().into(), Arc::from))
    }

    pub(crate) fn write_to(&self, headers: &mut crate::Headers) {
        headers.insert(HEADER, self.as_str());
    }

    /// The id.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether the message may have been handled under another id: the broker delivered it again
    /// before any copy had recorded the first.
    pub fn is_reassigned(&self) -> bool {
        self.0.starts_with(REASSIGNED)
    }
}
