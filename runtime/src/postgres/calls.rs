//! Calls to the database, each with a deadline.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Executor, Postgres, pool::PoolConnection, postgres::PgRow};

use super::{
    errors::{READ_ONLY, failure},
    store::{Statement, Store, quoted},
};
use crate::{Error, ErrorKind};

/// The SQL that begins a transaction of Garenne's own.
///
/// At a stricter level, whoever waited for a lock would fail or miss what its holder made, and a
/// read could fail the transactions of others. After `idle_timeout`, the server frees the locks of a
/// process that froze or whose node vanished.
pub(super) fn begin(idle_timeout: Duration) -> String {
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED;
         SET LOCAL idle_in_transaction_session_timeout = {}",
        idle_timeout.as_millis().min(i32::MAX as u128)
    )
}

/// A connection of the pool, which goes back only if its work was finished. The pool would wait
/// without a deadline for the answer to a call that was given up, and be a connection short until
/// then.
pub(super) struct PooledConnection {
    pub connection: PoolConnection<Postgres>,
    finished: bool,
}

impl PooledConnection {
    pub fn finish(mut self) {
        self.finished = true;
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        if !self.finished {
            self.connection.close_on_drop();
        }
    }
}

impl Store {
    /// Asks whether the database can be written to, as for a readiness probe.
    ///
    /// # Errors
    ///
    /// If it cannot be reached, refuses, or is read-only.
    pub async fn check(&self) -> Result<(), Error> {
        let mut pooled = self.acquire().await?;
        // It locks no row and writes nothing, but a read-only server refuses it.
        let probe = format!(
            "DELETE FROM {}.garenne_claims WHERE false",
            quoted(&self.schema)
        );
        self.within(pooled.connection.execute(AssertSqlSafe(probe)))
            .await?;
        pooled.finish();
        Ok(())
    }

    pub(super) async fn acquire(&self) -> Result<PooledConnection, Error> {
        let mut pooled = PooledConnection {
            connection: self.within(self.pool.acquire()).await?,
            finished: false,
        };
        self.within(self.is_direct(&mut pooled.connection)).await?;
        Ok(pooled)
    }

    /// Runs one statement, as a transaction of its own.
    pub(super) async fn fetch(&self, statement: Statement<'_>) -> Result<Vec<PgRow>, Error> {
        let mut pooled = self.acquire().await?;
        let transaction = async {
            pooled
                .connection
                .execute(AssertSqlSafe(begin(self.timeout)))
                .await?;
            let rows = pooled.connection.fetch_all(statement).await?;
            pooled.connection.execute("COMMIT").await?;
            Ok(rows)
        };
        let rows = self.within(transaction).await?;
        pooled.finish();
        Ok(rows)
    }

    /// Runs one statement that gives one row, and reads that.
    pub(super) async fn fetch_one<T>(&self, statement: Statement<'_>) -> Result<T, Error>
    where
        T: for<'r> sqlx::FromRow<'r, PgRow>,
    {
        let rows = self.fetch(statement).await?;
        rows.first()
            .ok_or(sqlx::Error::RowNotFound)
            .and_then(T::from_row)
            .map_err(|error| failure(&error))
    }

    /// Awaits a call of sqlx, whose statements have no deadlines of their own.
    pub(super) async fn within<T>(
        &self,
        call: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, Error> {
        let answer = tokio::time::timeout(self.timeout, call)
            .await
            .map_err(|_| self.late())?;
        let answer = answer.map_err(|error| failure(&error));
        if let Err(error) = &answer
            && error.detail.as_deref() == Some(READ_ONLY)
        {
            self.close_idle();
        }
        answer
    }

    /// A failover may move the address and cut no connection. When one connection turns out to be
    /// read-only the others are too, and finding that out would take a failure for each.
    pub(super) fn close_idle(&self) {
        let idle = std::iter::from_fn(|| self.pool.try_acquire());
        for mut connection in idle.take(self.pool.num_idle()) {
            connection.close_on_drop();
        }
    }

    pub(super) fn late(&self) -> Error {
        Error::new(
            ErrorKind::DatabaseUnavailable,
            format_args!("no answer within {:?}", self.timeout),
        )
    }
}
