//! The database's errors as ours, with a text that quotes no data.

use sqlx::{error::DatabaseError, postgres::PgDatabaseError};

use crate::{
    Error,
    ErrorKind::{self, DatabaseRefused, DatabaseUnavailable},
};

/// The `detail` of an error of a former primary after a failover.
pub(super) const READ_ONLY: &str = "SQLSTATE 25006";
/// The `detail` of an error that asks for the transaction to be run again.
pub(super) const NOT_SERIALIZABLE: &str = "SQLSTATE 40001";

/// PgBouncer gives its own errors this one state, so that only their texts tell them apart.
const OF_POOLER: &str = "08P01";
const POOLER_REFUSALS: [(&str, &str); 4] = [
    (
        "extra_float_digits",
        "PgBouncer needs `ignore_startup_parameters = extra_float_digits`, or the pool needs \
         `extra_float_digits(None)`",
    ),
    (
        "statement pooling",
        "PgBouncer needs `pool_mode = transaction` or `session`",
    ),
    ("no such database", "PgBouncer does not know the database"),
    ("authentication failed", "the login was refused"),
];

/// One of sqlx's errors as ours. The server's own text is left out, as it may quote a row.
pub(super) fn failure(error: &sqlx::Error) -> Error {
    match error {
        sqlx::Error::Database(refusal) => {
            let state = state_of(&**refusal);
            let (kind, meaning) = meaning(&state, refusal.message());
            let mut error = Error::new(kind, format_args!("SQLSTATE {state}: {meaning}"));
            error.detail = Some(format!("SQLSTATE {state}").into());
            error
        }
        sqlx::Error::Io(io) => {
            let source = std::io::Error::new(io.kind(), io.to_string());
            Error::new(DatabaseUnavailable, error).caused_by(source)
        }
        sqlx::Error::PoolTimedOut => Error::new(DatabaseUnavailable, error),
        sqlx::Error::Tls(_) | sqlx::Error::PoolClosed => Error::new(DatabaseRefused, error),
        sqlx::Error::Protocol(_) => {
            Error::new(DatabaseUnavailable, "the server's answer cannot be read")
        }
        _ => Error::new(
            DatabaseRefused,
            "the answer is not what Garenne's tables would give",
        ),
    }
}

/// A standby refuses a serializable transaction as unsupported, before it could refuse the write.
fn state_of(refusal: &dyn DatabaseError) -> String {
    let details = refusal.try_downcast_ref::<PgDatabaseError>();
    let routine = details.and_then(PgDatabaseError::routine);
    match (&*refusal.code().unwrap_or_default(), routine) {
        ("0A000", Some("GetSerializableTransactionSnapshot")) => "25006".into(),
        (state, _) => state.into(),
    }
}

fn meaning(state: &str, text: &str) -> (ErrorKind, &'static str) {
    if state == OF_POOLER
        && let Some((_, meaning)) = POOLER_REFUSALS.iter().find(|(part, _)| text.contains(part))
    {
        return (DatabaseRefused, meaning);
    }
    match (state, state.get(..2).unwrap_or_default()) {
        ("42P01" | "42703" | "3F000", _) => (
            DatabaseRefused,
            "a table or column is missing: run the migrations in this schema",
        ),
        ("42883", _) => (
            DatabaseRefused,
            "a function is missing: run the migrations in this schema",
        ),
        ("42501", _) => (DatabaseRefused, "the user lacks a privilege"),
        ("25P02", _) => (
            DatabaseRefused,
            "an earlier statement has failed, which aborted the transaction",
        ),
        ("3D000", _) => (DatabaseRefused, "the database does not exist"),
        (_, "28") => (DatabaseRefused, "the login was refused"),
        (_, "23") => (DatabaseRefused, "a constraint is violated"),
        ("25006", _) => (
            DatabaseUnavailable,
            "the server or the transaction is read-only",
        ),
        ("25P03" | "25P04", _) | (_, "08" | "57") => (
            DatabaseUnavailable,
            "the server ended the statement or the connection",
        ),
        ("55P03", _) | (_, "40") => (DatabaseUnavailable, "another transaction was in the way"),
        (_, "53" | "58") => (
            DatabaseUnavailable,
            "the server is short of disk, memory or connections",
        ),
        _ => (DatabaseRefused, "the server's log has the cause"),
    }
}

/// The SQLSTATE, if the error is an answer of the server.
pub(super) fn state(error: &Error) -> Option<&str> {
    error.detail.as_deref()?.strip_prefix("SQLSTATE ")
}

/// Whether every other event would fail so too. A deadlock or a timeout of the server may be this
/// event's own.
pub(super) fn is_outage(error: &Error) -> bool {
    match state(error) {
        Some(OF_POOLER) => true,
        Some("55P03" | "57014" | "25P03" | "25P04") => false,
        Some(state) if state.starts_with("40") => false,
        _ => error.kind() == DatabaseUnavailable,
    }
}
