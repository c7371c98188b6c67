//! What tells an event from others, and a duplicate from a new event.

use base64::{Engine, engine::general_purpose::STANDARD};
use garenne_amqp::{
    format::{Fingerprint, cloud_events},
    message::headers,
};

use super::{AssignedId, Event};

/// The whole key of a mark must fit an entry of an index, which has some 2,700 bytes.
const LONGEST_ID: usize = 1024;

impl<T> Event<T> {
    /// What stands in for its [id](Self::id), if that is empty.
    pub fn assigned_id(&self) -> Option<&AssignedId> {
        self.internal.assigned_id.as_ref()
    }

    /// An opaque text for the SQL function `first_time`. It is the same for every delivery of this
    /// event to this consumer, unless its id [is reassigned](AssignedId::is_reassigned). A replay
    /// with `handled: RunAgain` has keys of its own.
    pub fn inbox_key(&self) -> String {
        let storable = |text: &str| match is_storable(text) {
            true => text.to_owned(),
            false => format!("#{}", Fingerprint::of(None, text.as_bytes())),
        };
        let id = match self.assigned_id() {
            Some(id) => storable(id.as_str()),
            None => storable(&self.identity_in_run()),
        };
        let fingerprint = self.internal.fingerprint;
        let parts = (
            &*self.delivery.consumer,
            storable(&self.delivery.routing_key),
            id,
            fingerprint.map_or_else(String::new, |it| format!("#{it}")),
        );
        STANDARD.encode(serde_json::to_vec(&parts).expect("they are strings"))
    }

    /// What tells it from other events of its type: the id, after a CloudEvent's source and a space.
    pub(crate) fn identity(&self) -> String {
        match self.attributes.get(cloud_events::SOURCE) {
            Some(source) => format!("{} {}", source.replace(' ', "%20"), self.id),
            None => self.id.clone(),
        }
    }

    /// What marks and claims go by. A replay that is to run again has its own.
    pub(crate) fn identity_in_run(&self) -> String {
        match self
            .internal
            .message
            .properties
            .headers
            .text(headers::REPLAY_RUN)
        {
            Some(run) => format!("{} replay {run}", self.identity()),
            None => self.identity(),
        }
    }

    /// What the id of its result is made from.
    pub(crate) fn identity_of_result(&self) -> String {
        match self
            .internal
            .message
            .properties
            .headers
            .get(headers::REPLAY_RESULTS)
        {
            Some(_) => self.identity_in_run(),
            None => self.identity(),
        }
    }

    /// A short text that differs between events, also between those that share an id or have none.
    pub(crate) fn distinct_id(&self) -> String {
        let is_unique = !self.id.is_empty() && self.internal.fingerprint.is_none();
        let payload = if is_unique {
            &[]
        } else {
            &*self.internal.payload
        };
        Fingerprint::of(Some(&self.identity()), payload).to_string()
    }
}

/// Whether a mark or a claim can have it in its key.
pub(crate) fn is_storable(text: &str) -> bool {
    text.len() <= LONGEST_ID && !text.contains('\0')
}
