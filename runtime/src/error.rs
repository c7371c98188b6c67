//! What can go wrong outside a handler.

use std::{borrow::Cow, error::Error as StdError, fmt, io, sync::Arc};

use garenne_amqp::ErrorKind as BrokerError;
use garenne_crds::schema::Mismatch;

/// A failure of the bus. Its text never holds a password or a payload.
///
/// Its [source](StdError::source) is the [`io::Error`] behind it, if there is one. The errors of the
/// database's client are no source, since they may quote a row.
///
/// ```
/// use garenne::{Error, ErrorKind};
///
/// fn advice(publish_error: &Error) -> &'static str {
///     match publish_error.kind() {
///         ErrorKind::PublishNotConfirmed if publish_error.is_nack() => "wait, then resend",
///         ErrorKind::PublishNotConfirmed => "resend",
///         _ => "it has not arrived",
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// The client's finer kind.
    of_broker: Option<BrokerError>,
    io: Option<Arc<io::Error>>,
    /// What a dead letter says of it: the SQLSTATE, or the rule of a schema.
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
    /// `SCHEMA_MISMATCH`: the payload does not fit the schema of its type and version. The text names
    /// the field and the rule.
    SchemaMismatch,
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
    /// `OUTBOX_BEHIND`: an event of a relay's outbox has been due for over 30 s.
    OutboxBehind,
    /// `OUTBOX_STUCK`: events of an outbox are parked, have failed, or have no relay.
    OutboxStuck,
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
    /// `PARTITION_FULL`: events that wait fill the window of a partition, and so hold up other keys.
    PartitionFull,
    /// `ORDER_AT_RISK`: events have come whose order the broker does not keep.
    OrderAtRisk,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            of_broker: None,
            io: None,
            detail: None,
        }
    }

    pub(crate) fn configuration(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidConfiguration, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::EventBusClosed, "the bus was closed")
    }

    /// Gives it a source.
    pub(crate) fn caused_by(self, io: io::Error) -> Self {
        let io = Some(Arc::new(io));
        Self { io, ..self }
    }

    /// Whether the broker has dropped the message behind one that it refused.
    pub(crate) fn is_discarded(&self) -> bool {
        self.of_broker == Some(BrokerError::Discarded)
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

    /// Whether a queue has refused the publish, as a full one does. Other queues may have taken it.
    ///
    /// Any other [`ErrorKind::PublishNotConfirmed`] means that no answer came.
    pub fn is_nack(&self) -> bool {
        self.of_broker == Some(BrokerError::Nacked)
    }

    /// Its stable code, such as `BROKER_UNAVAILABLE` or `AMQP_406`.
    pub fn code(&self) -> Cow<'static, str> {
        Cow::Borrowed(match self.kind {
            ErrorKind::PublishNotConfirmed => "PUBLISH_NOT_CONFIRMED",
            ErrorKind::BrokerUnavailable => "BROKER_UNAVAILABLE",
            ErrorKind::UnroutableEvent => "UNROUTABLE_EVENT",
            ErrorKind::EventBusClosed => "EVENT_BUS_CLOSED",
            ErrorKind::InvalidEvent => "INVALID_EVENT",
            ErrorKind::SchemaMismatch => "SCHEMA_MISMATCH",
            ErrorKind::InvalidConfiguration => "INVALID_CONFIGURATION",
            ErrorKind::NotDeclared => "NOT_DECLARED",
            ErrorKind::InvalidHandlers => "INVALID_HANDLERS",
            ErrorKind::StopTimeout => "STOP_TIMEOUT",
            ErrorKind::DatabaseUnavailable => "DATABASE_UNAVAILABLE",
            ErrorKind::DatabaseRefused => "DATABASE_REFUSED",
            ErrorKind::OutboxBehind => "OUTBOX_BEHIND",
            ErrorKind::OutboxStuck => "OUTBOX_STUCK",
            ErrorKind::Panic => "PANIC",
            ErrorKind::NoHandler => "NO_HANDLER",
            ErrorKind::Paused => "PAUSED",
            ErrorKind::KeyBlocked => "KEY_BLOCKED",
            ErrorKind::PartitionFull => "PARTITION_FULL",
            ErrorKind::OrderAtRisk => "ORDER_AT_RISK",
            ErrorKind::Amqp(code) => return format!("AMQP_{code}").into(),
        })
    }
}

impl From<garenne_amqp::Error> for Error {
    fn from(error: garenne_amqp::Error) -> Self {
        let kind = match error.kind {
            BrokerError::Nacked | BrokerError::Unconfirmed => ErrorKind::PublishNotConfirmed,
            BrokerError::Discarded | BrokerError::Unavailable => ErrorKind::BrokerUnavailable,
            BrokerError::Unroutable => ErrorKind::UnroutableEvent,
            BrokerError::Refused(code) => ErrorKind::Amqp(code),
            BrokerError::InvalidEvent => ErrorKind::InvalidEvent,
            BrokerError::InvalidConfiguration => ErrorKind::InvalidConfiguration,
        };
        Self {
            kind,
            message: error.message,
            of_broker: Some(error.kind),
            io: error.io,
            detail: None,
        }
    }
}

impl From<Mismatch> for Error {
    fn from(mismatch: Mismatch) -> Self {
        Self {
            detail: Some(mismatch.to_string().into()),
            ..Self::new(ErrorKind::SchemaMismatch, mismatch)
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code(), self.message)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.io.as_deref()?)
    }
}

/// Errors are equal if they read the same.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message) == (other.kind, &other.message)
    }
}

impl Eq for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_of_the_client_keeps_its_code_and_only_a_nack_is_one() {
        use BrokerError::*;
        let failed_publish = [Nacked, Unconfirmed, Discarded, Unroutable, Refused(403)];
        let others = [Unavailable, InvalidEvent, InvalidConfiguration];
        for kind in failed_publish.into_iter().chain(others) {
            let of_client = garenne_amqp::Error {
                kind,
                message: "why".into(),
                io: None,
            };
            let error = Error::from(of_client.clone());
            assert_eq!(error.to_string(), of_client.to_string());
            assert_eq!(error.may_have_arrived(), kind.may_have_arrived());
            assert_eq!(error.is_nack(), kind == Nacked);
        }
    }
}
