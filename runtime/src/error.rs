//! What can go wrong outside a handler.

use std::{borrow::Cow, fmt};

/// A failure of the bus. Its text never holds a password or a payload.
///
/// ```
/// use garenne::{Error, ErrorKind};
///
/// fn may_have_arrived(publish_error: &Error) -> bool {
///     publish_error.kind() == ErrorKind::PublishNotConfirmed
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", self.code())]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// A queue answered the publish with a nack, as one does that is full.
    pub(crate) nacked: bool,
    /// What a dead letter says of it: the SQLSTATE.
    pub(crate) detail: Option<Box<str>>,
}

/// The kinds of [`Error`], each with a stable [code](Error::code).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// `PUBLISH_NOT_CONFIRMED`: the event was sent and the broker did not confirm it. It may still
    /// arrive.
    PublishNotConfirmed,
    /// `BROKER_UNAVAILABLE`: the broker could not be reached, or took nothing. The event was not
    /// sent.
    BrokerUnavailable,
    /// `UNROUTABLE_EVENT`: no queue takes the event, and `onUnroutable` is `Fail` or it cannot be
    /// kept.
    UnroutableEvent,
    /// `EVENT_BUS_CLOSED`: the bus was closed.
    EventBusClosed,
    /// `INVALID_EVENT`: the event cannot be put on the wire, now or later.
    InvalidEvent,
    /// `INVALID_CONFIGURATION`: a binding, a manifest, an address or an option cannot be used.
    InvalidConfiguration,
    /// `NOT_DECLARED`: the YAML does not have this consumer, publisher or event type.
    NotDeclared,
    /// `INVALID_HANDLERS`: the handlers contradict each other or the YAML.
    InvalidHandlers,
    /// `STOP_TIMEOUT`: deliveries were unfinished at the deadline of a stop, and went back to their
    /// queue.
    StopTimeout,
    /// `DATABASE_UNAVAILABLE`: PostgreSQL could not be reached, did not answer in time, or asks for
    /// another try.
    DatabaseUnavailable,
    /// `DATABASE_REFUSED`: PostgreSQL refused a login or a statement. The text gives the SQLSTATE.
    DatabaseRefused,
    /// `AMQP_403`, `AMQP_406` and so on: the broker refused, with this reply code. An event that is
    /// refused so has reached no queue.
    Amqp(u16),
    /// `PANIC`: a delivery panicked outside its handler. Its message is delivered again.
    Panic,
    /// `NO_HANDLER`: the YAML declares a type for which no handler runs, so its queue fills.
    NoHandler,
    /// `PAUSED`: a type is paused, since what its handler depends on is unavailable.
    Paused,
    /// `KEY_BLOCKED`: an ordered event cannot be handled, and holds back the later ones of its key.
    KeyBlocked,
    /// `PARTITION_FULL`: events that wait fill the prefetch of a partition, so that no key goes on.
    PartitionFull,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            nacked: false,
            detail: None,
        }
    }

    pub(crate) fn configuration(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidConfiguration, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::EventBusClosed, "the bus was closed")
    }

    pub(crate) fn unroutable() -> Self {
        Self::new(ErrorKind::UnroutableEvent, "no queue takes it")
    }

    /// Whether the publish that has failed so may have reached a queue.
    pub(crate) fn may_have_arrived(&self) -> bool {
        self.kind == ErrorKind::PublishNotConfirmed
    }

    /// Says what was being done.
    pub(crate) fn during(self, step: impl fmt::Display) -> Self {
        Self {
            message: format!("{step}: {}", self.message),
            ..self
        }
    }

    /// Its kind, for matching.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Its stable code, such as `BROKER_UNAVAILABLE` or `AMQP_406`.
    pub fn code(&self) -> Cow<'static, str> {
        Cow::Borrowed(match self.kind {
            ErrorKind::PublishNotConfirmed => "PUBLISH_NOT_CONFIRMED",
            ErrorKind::BrokerUnavailable => "BROKER_UNAVAILABLE",
            ErrorKind::UnroutableEvent => "UNROUTABLE_EVENT",
            ErrorKind::EventBusClosed => "EVENT_BUS_CLOSED",
            ErrorKind::InvalidEvent => "INVALID_EVENT",
            ErrorKind::InvalidConfiguration => "INVALID_CONFIGURATION",
            ErrorKind::NotDeclared => "NOT_DECLARED",
            ErrorKind::InvalidHandlers => "INVALID_HANDLERS",
            ErrorKind::StopTimeout => "STOP_TIMEOUT",
            ErrorKind::DatabaseUnavailable => "DATABASE_UNAVAILABLE",
            ErrorKind::DatabaseRefused => "DATABASE_REFUSED",
            ErrorKind::Panic => "PANIC",
            ErrorKind::NoHandler => "NO_HANDLER",
            ErrorKind::Paused => "PAUSED",
            ErrorKind::KeyBlocked => "KEY_BLOCKED",
            ErrorKind::PartitionFull => "PARTITION_FULL",
            ErrorKind::Amqp(code) => return format!("AMQP_{code}").into(),
        })
    }
}
