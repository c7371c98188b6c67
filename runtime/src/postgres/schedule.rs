//! Scheduled events. Each waits in a row that only one can delete: the relay that finds it due, or a
//! cancel.

use std::{
    convert::Infallible,
    time::{Duration, UNIX_EPOCH},
};

use sqlx::PgConnection;
use tokio::{sync::Notify, time::sleep};

use super::{Outbox, store::seconds};
use crate::{Error, publish::Schedule};

/// Nothing announces a scheduled event, so this is how late it can be noticed.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// Events that fall due close together are moved together.
const SHORTEST_SLEEP: Duration = Duration::from_millis(20);
/// Rows in one transaction.
const CHUNK: i64 = 1000;

/// The columns `at` and `after` from which the database works out when an event is due.
pub(super) fn due_columns(schedule: Schedule) -> (Option<f64>, Option<f64>) {
    match schedule {
        Schedule::At(time) => {
            // A timestamp has whole microseconds, and must not be early. It ends in the year 294,276.
            let since_1970 = time.duration_since(UNIX_EPOCH).unwrap_or_default();
            (Some((since_1970.as_secs_f64() + 1e-6).min(9e12)), None)
        }
        Schedule::After(delay) => (None, Some(seconds(delay))),
    }
}

impl Outbox {
    /// Cancels the scheduled event with this id, if and only if the transaction commits. Gives whether
    /// that came in time: after `true` the event is never published. After `false` a relay has taken
    /// it, or there was none.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use garenne::{Draft, postgres::Outbox};
    /// # #[derive(serde::Serialize)] struct OrderExpired;
    /// # impl garenne::EventType for OrderExpired { const TYPE: &str = "ordering.order.expired"; }
    /// # async fn run(outbox: Outbox, placing: &mut sqlx::PgConnection, paying: &mut sqlx::PgConnection) -> Result<(), garenne::Error> {
    /// let expiry = Draft::new(&OrderExpired).id("expire-o-17");
    /// outbox.publish(placing, expiry.publish_after(Duration::from_secs(15 * 60))).await?;
    /// // ...
    /// let in_time = outbox.cancel(paying, "expire-o-17").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails. Roll back then.
    pub async fn cancel(&self, tx: &mut PgConnection, event_id: &str) -> Result<bool, Error> {
        // No id has one, and PostgreSQL would abort the transaction for it.
        if event_id.contains('\0') {
            return Ok(false);
        }
        let delete = self.store.statement(
            "DELETE FROM {schema}.garenne_scheduled WHERE (publisher, event_id) = ($1, $2)",
        );
        // The caller's connection may pass through a pooler, even if the store's do not.
        let delete = delete.bind(&self.name).bind(event_id).persistent(false);
        let deleted = self.store.within(delete.execute(tx)).await;
        let deleted = deleted.map_err(|error| self.during("cancelling an event of", error))?;
        Ok(deleted.rows_affected() > 0)
    }

    /// The events whose time has not come.
    pub(super) async fn count_scheduled(&self) -> Result<u64, Error> {
        let count = self.store.statement(
            "SELECT count(*) FROM {schema}.garenne_scheduled WHERE publisher = $1 AND due_at > now()",
        );
        let (count,) = self
            .store
            .fetch_one::<(i64,)>(count.bind(&self.name))
            .await?;
        Ok(count.unsigned_abs())
    }

    /// Moves events to the outbox as they fall due, and wakes the relay for them.
    pub(super) async fn release_scheduled(&self, wake_up: &Notify) -> Infallible {
        let mut backoff = self.publisher.relay_backoff;
        loop {
            match self.release_due().await {
                Ok((moved, until_next)) => {
                    backoff.reset();
                    if moved > 0 {
                        wake_up.notify_one();
                    }
                    if moved < CHUNK {
                        sleep(until_next.clamp(SHORTEST_SLEEP, LONGEST_SLEEP)).await;
                    }
                }
                Err(error) => {
                    self.report(&self.during("releasing scheduled events of", error));
                    backoff.wait().await;
                }
            }
        }
    }

    /// Gives how many were moved, and the time until the next of those that are left.
    async fn release_due(&self) -> Result<(i64, Duration), Error> {
        // An event's age in the outbox counts from when it was due.
        let shift = self.store.statement(
            "WITH due AS (
                 DELETE FROM {schema}.garenne_scheduled WHERE position = ANY (ARRAY (
                     SELECT position FROM {schema}.garenne_scheduled
                     WHERE publisher = $1 AND due_at <= statement_timestamp()
                     ORDER BY due_at LIMIT $2 FOR UPDATE SKIP LOCKED))
                 RETURNING *),
             moved AS (
                 INSERT INTO {schema}.garenne_outbox
                     (publisher, event_type, event_id, event_key, envelope, created_at)
                 SELECT publisher, event_type, event_id, event_key, envelope,
                        greatest(due_at, created_at)
                 FROM due ORDER BY due_at, position
                 RETURNING 1)
             SELECT (SELECT count(*) FROM moved),
                    (SELECT date_part('epoch', due_at - statement_timestamp())
                     FROM {schema}.garenne_scheduled
                     WHERE publisher = $1 AND due_at > statement_timestamp()
                     ORDER BY due_at LIMIT 1)",
        );
        let shift = shift.bind(&self.name).bind(CHUNK);
        let (moved, until_next) = self.store.fetch_one::<(i64, Option<f64>)>(shift).await?;
        let until_next = until_next.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok((moved, until_next.unwrap_or(Duration::MAX)))
    }
}
