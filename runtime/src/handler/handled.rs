//! What a handler that has succeeded gives back.

use std::{any::Any, fmt, time::Duration};

use garenne_amqp::{
    format::{Fingerprint, without_bom},
    message::is_short_string,
};
use serde::{Serialize, Serializer, ser::Error as _};
use serde_json::value::RawValue;
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::{Event, Failure, Outcome};
use crate::fate::DeadReason;

/// How long a delivery waits for its record to be stored, which then goes on in the background.
pub(crate) const RECORDING_TIMEOUT: Duration = Duration::from_secs(2);

/// The namespace of results' ids. Inboxes have stored such ids, so it never changes.
const RESULT_IDS: Uuid = Uuid::from_u128(0x6f1c_52a8_3d0b_4c77_9e54_8a2f_b7d3_10e6);

/// The success of the handlers behind a layer, with their result. Middleware passes it on, or makes
/// one with `default` for an event that it acknowledges unseen.
#[derive(Default)]
pub struct Handled {
    pub(crate) result: Option<EventResult>,
    /// Records that the work is done. It is waited for outside the handlers' deadline, which must
    /// not cost finished work its result.
    pub(crate) recording: Option<JoinHandle<()>>,
}

/// What a handler returned, other than `()`.
#[derive(Clone)]
pub(crate) struct EventResult {
    pub json: Box<RawValue>,
    pub id: Uuid,
    pub key: Option<String>,
    /// Whether an earlier delivery had it too, where an inbox or a claim knows that.
    pub is_repeat: Option<bool>,
}

/// A result with another key than its event's, for a handler to return.
///
/// ```
/// use garenne::{Event, Keyed, Outcome};
/// # struct Transfer { to_account: String, cents: u64 }
///
/// async fn debit(event: Event<Transfer>) -> Outcome<Keyed> {
///     Ok(Keyed::new(event.payload.to_account, &event.payload.cents))
/// }
/// ```
pub struct Keyed {
    key: String,
    json: serde_json::Result<Box<RawValue>>,
}

impl Keyed {
    /// The key has 1 to 255 bytes.
    pub fn new(key: impl Into<String>, result: &(impl Serialize + ?Sized)) -> Self {
        Self {
            key: key.into(),
            json: serde_json::value::to_raw_value(result),
        }
    }
}

impl Serialize for Keyed {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.json.as_ref().map_err(S::Error::custom)?.serialize(to)
    }
}

impl fmt::Debug for Keyed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").finish_non_exhaustive()
    }
}

impl EventResult {
    /// Takes its event's key, unless it has one. A key that no message can carry is hashed, which
    /// keeps the order.
    pub fn inherit_key(&mut self, key: &str) {
        self.key
            .get_or_insert_with(|| match !key.is_empty() && is_short_string(key) {
                true => key.into(),
                false => Fingerprint::of(None, key.as_bytes()).to_string(),
            });
    }
}

impl Handled {
    /// A success whose result for `event` is this JSON text.
    ///
    /// # Errors
    ///
    /// If it is no JSON. The work is done, so that failure makes the event dead, as
    /// `result-undelivered`.
    pub fn with_json<T>(event: &Event<T>, json: &[u8]) -> Outcome<Self> {
        let json = serde_json::from_slice(without_bom(json)).map_err(undelivered)?;
        Ok(Self::with_result(json, event.result_id()))
    }

    /// Gives its result, if it has one, another key than its event's: 1 to 255 bytes.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        if let Some(result) = &mut self.result {
            result.key = Some(key.into());
        }
        self
    }

    /// With no `result_id`, the value is no result.
    pub(crate) fn returning<R: Serialize + 'static>(
        value: R,
        result_id: Option<Uuid>,
    ) -> Outcome<Self> {
        let Some(id) = result_id else {
            return Ok(Self::default());
        };
        let json = serde_json::value::to_raw_value(&value).map_err(undelivered)?;
        let handled = Self::with_result(json, id);
        Ok(match (&value as &dyn Any).downcast_ref::<Keyed>() {
            Some(keyed) => handled.key(&keyed.key),
            None => handled,
        })
    }

    pub(crate) fn with_result(json: Box<RawValue>, id: Uuid) -> Self {
        Self {
            result: Some(EventResult {
                json,
                id,
                key: None,
                is_repeat: None,
            }),
            recording: None,
        }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn repeating(mut self, is_repeat: bool) -> Self {
        if let Some(result) = &mut self.result {
            result.is_repeat = Some(is_repeat);
        }
        self
    }
}

/// The work is done, so a retry would do it twice.
fn undelivered(error: serde_json::Error) -> Failure {
    Failure::dead(DeadReason::ResultUndelivered, "INVALID_EVENT").because(error)
}

impl fmt::Debug for Handled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handled").finish_non_exhaustive()
    }
}

impl<T> Event<T> {
    /// The same for every delivery of an event, so that an inbox drops a second result.
    pub(crate) fn result_id(&self) -> Uuid {
        if self.id.is_empty() {
            return Uuid::now_v7();
        }
        let consumer = self.internal.recorded_as.as_ref();
        let consumer = consumer.unwrap_or(&self.delivery.consumer);
        let mut name = format!(
            "{consumer}/{}/{}",
            self.delivery.routing_key,
            self.identity_of_result()
        );
        if let Some(fingerprint) = self.internal.fingerprint {
            name = format!("{name}#{fingerprint}");
        }
        Uuid::new_v5(&RESULT_IDS, name.as_bytes())
    }
}
