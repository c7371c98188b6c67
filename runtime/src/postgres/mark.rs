//! The row by which an inbox knows an event again.
//!
//! It goes by its handler's name or, for an event whose id others may share, by
//! `<name>#<fingerprint>`.
//!
//! The handler's transaction writes the mark, and never reads the table. At `SERIALIZABLE`, a read
//! locks a page of the index, and so conflicts with the marks of unrelated events.

use garenne_amqp::format::Fingerprint;
use sqlx::{AssertSqlSafe, Executor, FromRow, PgConnection, Row};

use super::{
    Store,
    errors::failure,
    record::{Key, StoredResult},
    store::{Statement, seconds},
};
use crate::Error;

/// The mark of one event and one handler.
pub(super) struct Mark<'a> {
    pub store: &'a Store,
    pub key: Key,
    pub handler: &'a str,
    pub fingerprint: Option<Fingerprint>,
}

/// What an earlier delivery has left.
pub(super) struct Duplicate {
    pub result: StoredResult,
    /// What the id of that result was made with.
    pub fingerprint: Option<Fingerprint>,
}

/// The id of the transaction that has made a mark.
pub(super) struct TransactionId(i64);

impl Mark<'_> {
    /// Makes the mark, unless it exists. If another transaction is making it, this waits for that to
    /// end. Above `READ COMMITTED`, that one's commit is a serialization failure here.
    pub async fn insert(&self, tx: &mut PgConnection) -> sqlx::Result<Option<TransactionId>> {
        let insert = self.statement(
            "INSERT INTO {schema}.garenne_inbox
                 (consumer, event_type, event_id, handler, expires_at)
             VALUES ($1, $2, $3, $4, now() + make_interval(secs => $5))
             ON CONFLICT DO NOTHING RETURNING txid_current()",
        );
        let insert = insert.bind(seconds(self.store.keep_marks));
        let row = insert.fetch_optional(tx).await?;
        row.map(|row| row.try_get(0).map(TransactionId)).transpose()
    }

    /// Stores the result, and gives whether the mark is still there.
    ///
    /// After an error that the handler swallowed, COMMIT would roll back and report success. This
    /// fails.
    pub async fn finish(
        &self,
        tx: &mut PgConnection,
        TransactionId(id): TransactionId,
        (result, key): StoredResult,
    ) -> sqlx::Result<bool> {
        let ask = AssertSqlSafe(format!("SELECT txid_status({id}) <> 'aborted'"));
        let is_there: bool = tx.fetch_one(ask).await?.try_get(0)?;
        if is_there && result.is_some() {
            // It always updates. Unlike UPDATE, it finds the row with no read.
            let update = self.statement(
                "INSERT INTO {schema}.garenne_inbox
                     (consumer, event_type, event_id, handler, expires_at)
                 VALUES ($1, $2, $3, $4, now())
                 ON CONFLICT (consumer, event_type, event_id, handler)
                 DO UPDATE SET result = $5, result_key = $6",
            );
            update.bind(result).bind(key).execute(tx).await?;
        }
        Ok(is_there)
    }

    /// Reads the mark that [`Self::insert`] has met.
    pub async fn read(&self) -> Result<Duplicate, Error> {
        let read = self.statement(
            "SELECT result, result_key FROM {schema}.garenne_inbox
             WHERE (consumer, event_type, event_id, handler) = ($1, $2, $3, $4)",
        );
        // A clean-up may have taken the row since. The event is a duplicate all the same.
        Ok(Duplicate {
            result: self.result(read).await?.unwrap_or_default(),
            fingerprint: self.fingerprint,
        })
    }

    /// A stored mark with no fingerprint stands for every body, unless some with one lie beside it.
    pub async fn find_for_every_body(&self) -> Result<Option<Duplicate>, Error> {
        if self.fingerprint.is_none() {
            return Ok(None);
        }
        let find = self.store.statement(
            "SELECT result, result_key FROM {schema}.garenne_inbox
             WHERE (consumer, event_type, event_id, handler) = ($1, $2, $3, $4) AND NOT EXISTS (
                 SELECT FROM {schema}.garenne_inbox
                 WHERE (consumer, event_type, event_id) = ($1, $2, $3)
                   AND starts_with(handler, $4 || '#'))",
        );
        let found = self.result(self.key.bind(find).bind(self.handler)).await?;
        Ok(found.map(|result| Duplicate {
            result,
            fingerprint: None,
        }))
    }

    /// The result, if there is a row.
    async fn result(&self, select: Statement<'_>) -> Result<Option<StoredResult>, Error> {
        let rows = self.store.fetch(select).await?;
        let result = rows.first().map(FromRow::from_row).transpose();
        result.map_err(|error| failure(&error))
    }

    /// Binds `$1` to `$4`.
    fn statement(&self, sql: &str) -> Statement<'static> {
        self.key.bind(self.store.statement(sql)).bind(self.name())
    }

    /// The column `handler`.
    fn name(&self) -> String {
        match self.fingerprint {
            Some(fingerprint) => format!("{}#{fingerprint}", self.handler),
            None => self.handler.into(),
        }
    }
}
