//! The names of the headers, and how to read values that other programs wrote.

use std::collections::BTreeMap;

use super::time;

/// The envelope's version.
pub const VERSION: &str = "x-event-version";
/// The envelope's W3C trace context.
pub const TRACEPARENT: &str = "traceparent";
/// The vendors' part of that context.
pub const TRACESTATE: &str = "tracestate";
/// The W3C baggage.
pub const BAGGAGE: &str = "baggage";
/// What the event is about.
pub const KEY: &str = "x-key";
/// The bucket of that key, which picks a partition.
pub const BUCKET: &str = garenne_crds::topology::BUCKET_HEADER;
/// On a copy, the routing key that the original was published with.
pub const EVENT_TYPE: &str = "x-event-type";
/// The envelope's correlation id.
pub const CORRELATION_ID: &str = "x-correlation-id";
/// The envelope's tenant.
pub const TENANT_ID: &str = "x-tenant-id";
/// The attempt that a delivery is, or that a dead letter died on.
pub const ATTEMPT: &str = "x-attempt";
/// The code of the last failure.
pub const ERROR_CODE: &str = "x-error-code";
/// The file and line at which the handler failed.
pub const ERROR_LOCATION: &str = "x-error-location";
/// What can be said of the failure without quoting the payload.
pub const ERROR_DETAIL: &str = "x-error-detail";
/// The error's text, with `errorDetail: Message`.
pub const ERROR_MESSAGE: &str = "x-error-message";
/// The time before which a retry is not handled.
pub const NOT_BEFORE: &str = "x-not-before";
/// How often the original of a copy that went back to its work queue had been redelivered.
pub const REDELIVERIES: &str = "x-returns";
/// Why the runtime gave a message up.
pub const DEAD_REASON: &str = "x-dead-reason";
/// When it did.
pub const DEAD_AT: &str = "x-dead-at";
/// The host on which it did.
pub const DEAD_BY: &str = "x-dead-by";
/// Who changed the body of a dead letter before its replay.
pub const EDITED_BY: &str = "x-edited-by";
/// When they did.
pub const EDITED_AT: &str = "x-edited-at";
/// The id of that letter, and the digest of the body that it had.
pub const EDITED_FROM: &str = "x-edited-from";
/// Marks the copy of a redelivered message that went back to its work queue unseen.
pub const REDELIVERED: &str = "x-redelivered";
/// Marks a message that is sent again, after a publish that may have arrived.
pub const RESEND: &str = "x-resend";
/// On a copy from the history, the run under which inboxes and claims are to handle it once more.
pub const REPLAY_RUN: &str = "x-replay-run";
/// Beside that, `new` if its result is to have an id of that run.
pub const REPLAY_RESULTS: &str = "x-replay-results";
/// When a handler last said of the event that what it depends on is unavailable.
pub const POSTPONED_AT: &str = "x-postponed-at";
/// How often it has said so although other events had succeeded since.
pub const OWN_FAILURES: &str = "x-own-failures";
/// How many headers a copy had to leave behind to fit into a frame.
pub const DROPPED: &str = "x-dropped-headers";
/// How often a quorum queue has redelivered the message.
pub const DELIVERY_COUNT: &str = "x-delivery-count";
/// On a notice, what it says of the block, as JSON.
pub(crate) const BLOCK: &str = "x-garenne-block";
/// On a command, what is to be done to which event, as JSON.
pub(crate) const COMMAND: &str = "x-garenne-command";
/// Names the scan that made a copy, so that the scan knows it if it comes round again.
pub(crate) const SCAN_ID: &str = "x-garenne-walk";

/// What a copy says of the last failure and of the way on. None of it passes to the next copy.
pub const OF_FAILURE: [&str; 8] = [
    ERROR_CODE,
    ERROR_LOCATION,
    ERROR_DETAIL,
    ERROR_MESSAGE,
    NOT_BEFORE,
    DEAD_REASON,
    DEAD_AT,
    DEAD_BY,
];

/// Whether Garenne writes this header.
pub(crate) fn is_own(name: &str) -> bool {
    let of_event = [
        VERSION,
        TRACEPARENT,
        TRACESTATE,
        BAGGAGE,
        CORRELATION_ID,
        TENANT_ID,
        KEY,
        BUCKET,
        RESEND,
    ];
    let of_copy = [
        EVENT_TYPE,
        ATTEMPT,
        REDELIVERED,
        REDELIVERIES,
        POSTPONED_AT,
        OWN_FAILURES,
        REPLAY_RUN,
        REPLAY_RESULTS,
        DROPPED,
    ];
    let of_edit = [EDITED_BY, EDITED_AT, EDITED_FROM];
    of_event.contains(&name)
        || of_edit.contains(&name)
        || of_copy.contains(&name)
        || OF_FAILURE.contains(&name)
        || [BLOCK, COMMAND].contains(&name)
}

/// The AMQP headers of a message, by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers(BTreeMap<String, HeaderValue>);

/// A header's value. It has every type of AMQP 0-9-1, so that a copy keeps what a producer wrote.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variants are AMQP's field types")]
#[non_exhaustive]
pub enum HeaderValue {
    Void,
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal {
        scale: u8,
        value: u32,
    },
    /// Seconds since 1970.
    Timestamp(u64),
    /// A string, which need not be UTF-8.
    Text(Vec<u8>),
    Bytes(Vec<u8>),
    Array(Vec<HeaderValue>),
    Table(Headers),
}

impl Headers {
    /// A header of any type.
    pub fn get(&self, name: &str) -> Option<&HeaderValue> {
        self.0.get(name)
    }

    /// All headers, in the order of their names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &HeaderValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Sets a header.
    pub fn insert(&mut self, name: &str, value: impl Into<HeaderValue>) {
        self.0.insert(name.into(), value.into());
    }

    /// Removes a header.
    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// A header that is UTF-8 text.
    pub fn text(&self, name: &str) -> Option<&str> {
        match self.get(name)? {
            HeaderValue::Text(bytes) | HeaderValue::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// A header that is a whole number from 0 to `u32::MAX`, in whichever type the producer's
    /// library chose for it.
    pub fn number(&self, name: &str) -> Option<u32> {
        whole_number(match *self.get(name)? {
            HeaderValue::I8(number) => number.into(),
            HeaderValue::U8(number) => number.into(),
            HeaderValue::I16(number) => number.into(),
            HeaderValue::U16(number) => number.into(),
            HeaderValue::I32(number) => number.into(),
            HeaderValue::U32(number) => number.into(),
            HeaderValue::I64(number) => number as f64,
            HeaderValue::F32(number) => number.into(),
            HeaderValue::F64(number) => number,
            _ => self.text(name)?.parse().ok()?,
        })
    }

    /// A header that is text, an integer, a flag or a time, as text.
    pub fn scalar(&self, name: &str) -> Option<String> {
        Some(match *self.get(name)? {
            HeaderValue::Bool(flag) => flag.to_string(),
            HeaderValue::I8(number) => number.to_string(),
            HeaderValue::U8(number) => number.to_string(),
            HeaderValue::I16(number) => number.to_string(),
            HeaderValue::U16(number) => number.to_string(),
            HeaderValue::I32(number) => number.to_string(),
            HeaderValue::U32(number) => number.to_string(),
            HeaderValue::I64(number) => number.to_string(),
            HeaderValue::Timestamp(number) => time::format(time::from_number(number)?)?,
            _ => self.text(name)?.into(),
        })
    }

    /// The attempt, which is 1 where the header is absent or invalid.
    pub fn attempt(&self) -> u32 {
        self.number(ATTEMPT).unwrap_or(1).max(1)
    }

    /// Whether they mark a resend. Some producers can write only text.
    pub fn is_resend(&self) -> bool {
        self.get(RESEND) == Some(&HeaderValue::Bool(true)) || self.text(RESEND) == Some("true")
    }

    /// Marks the message as a resend.
    pub fn mark_resend(&mut self) {
        self.insert(RESEND, HeaderValue::Bool(true));
    }
}

impl FromIterator<(String, HeaderValue)> for Headers {
    fn from_iter<I: IntoIterator<Item = (String, HeaderValue)>>(entries: I) -> Self {
        // Inserting one by one is faster than `collect` for the few headers that a message has.
        let mut headers = BTreeMap::new();
        headers.extend(entries);
        Self(headers)
    }
}

impl IntoIterator for Headers {
    type Item = (String, HeaderValue);
    type IntoIter = std::collections::btree_map::IntoIter<String, HeaderValue>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl From<&str> for HeaderValue {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<u32> for HeaderValue {
    fn from(number: u32) -> Self {
        Self::I64(number.into())
    }
}

pub(crate) fn whole_number(number: f64) -> Option<u32> {
    Some(number as u32).filter(|&whole| f64::from(whole) == number)
}
