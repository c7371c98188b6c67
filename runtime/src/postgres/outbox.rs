//! The outbox: events that are written in the caller's transaction.

use std::{fmt, time::Duration};

use garenne_amqp::format::EncodedEvent;
use sqlx::PgConnection;

use super::{Store, row, schedule::due_columns, store::Statement};
use crate::{Draft, Error, Publisher, publish::Schedule};

/// Writers and relays of different releases meet on it.
pub(super) const NOTIFY_CHANNEL: &str = "garenne_outbox";

/// One statement writes no more of a batch than this.
const CHUNK_EVENTS: usize = 1000;
const CHUNK_BYTES: usize = 8 << 20;

/// Publishes the event types of one `EventPublisher` through the database. A [`Relay`](super::Relay) takes them
/// to the broker.
#[derive(Clone)]
pub struct Outbox {
    pub(super) store: Store,
    pub(super) publisher: Publisher,
    /// The publisher's name, under which its rows are stored.
    pub(super) name: String,
    pub(super) notify: bool,
}

/// What an [`Outbox`] holds at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The events that are yet to be sent, and are not parked.
    pub pending: u64,
    /// Those of the pending events that have failed at least once.
    pub failed: u64,
    /// The parked events, which wait for [`Outbox::revive`].
    pub dead: u64,
    /// How long ago the oldest pending event was written, or fell due.
    pub oldest: Option<Duration>,
    /// For how long an event has waited for a relay. The wait after a failure does not count.
    pub overdue: Duration,
    /// The scheduled events whose time has not come. They are not pending.
    pub scheduled: u64,
}

/// An event to write.
struct NewRow {
    event: EncodedEvent,
    schedule: Option<Schedule>,
}

impl Store {
    /// The outbox of a publisher. Those of several publishers can share a schema, each with its own
    /// relays.
    pub fn outbox(&self, publisher: Publisher) -> Outbox {
        Outbox {
            store: self.clone(),
            name: publisher.binding.current().name.clone(),
            publisher,
            notify: true,
        }
    }
}

impl Outbox {
    /// Writes a payload or a [`Draft`] in a transaction, and gives the event's id. The event exists
    /// if and only if that transaction commits. It keeps the correlation id, the tenant and the
    /// trace of this moment.
    ///
    /// `tx` is a `&mut` of sqlx's `Transaction` or of an inbox's [`Tx`](super::Tx). The broker is
    /// not asked. A draft may be [scheduled](Draft::publish_after).
    ///
    /// # Errors
    ///
    /// If the event is invalid, its type is not the publisher's, or the database fails. Roll back
    /// then.
    pub async fn publish(
        &self,
        tx: &mut PgConnection,
        event: impl Into<Draft>,
    ) -> Result<String, Error> {
        let row = self.encode(event.into())?;
        self.write(tx, std::slice::from_ref(&row)).await?;
        Ok(row.event.metadata.id)
    }

    /// Writes any number of events, with one statement for each thousand.
    ///
    /// # Errors
    ///
    /// As [`Self::publish`]. The transaction may then hold a part of the batch.
    pub async fn publish_batch<E: Into<Draft>>(
        &self,
        tx: &mut PgConnection,
        events: impl IntoIterator<Item = E>,
    ) -> Result<(), Error> {
        let mut chunk = Vec::new();
        let mut bytes = 0;
        for (index, event) in events.into_iter().enumerate() {
            let row = self
                .encode(event.into())
                .map_err(|error| error.during(format_args!("event {} of the batch", index + 1)))?;
            bytes += row.event.body.len();
            chunk.push(row);
            if chunk.len() == CHUNK_EVENTS || bytes >= CHUNK_BYTES {
                self.write(tx, &std::mem::take(&mut chunk)).await?;
                bytes = 0;
            }
        }
        if chunk.is_empty() {
            Ok(())
        } else {
            self.write(tx, &chunk).await
        }
    }

    /// Leaves relays to find events by polling. PostgreSQL commits transactions that `NOTIFY` one
    /// at a time, which a very busy database feels.
    #[must_use]
    pub fn without_notify(self) -> Self {
        Self {
            notify: false,
            ..self
        }
    }

    /// Counts what is yet to be sent.
    ///
    /// # Errors
    ///
    /// If the database cannot be reached, or refuses.
    pub async fn stats(&self) -> Result<Stats, Error> {
        let mut stats = self.unsent().await?;
        let scheduled = self.count_scheduled().await;
        stats.scheduled = scheduled.map_err(|error| self.during("counting", error))?;
        Ok(stats)
    }

    /// All of [`Self::stats`] but `scheduled`, which may take long to count.
    pub(super) async fn unsent(&self) -> Result<Stats, Error> {
        let counting = |error| self.during("counting", error);
        // Scheduled events that no relay has moved in time are pending too.
        let count = self.store.statement(
            "SELECT count(*) FILTER (WHERE parked_at IS NULL),
                    count(*) FILTER (WHERE parked_at IS NULL AND failures > 0),
                    count(parked_at),
                    date_part('epoch', now() - min(created_at) FILTER (WHERE parked_at IS NULL)),
                    date_part('epoch', now() - min(due_at) FILTER (WHERE parked_at IS NULL))
             FROM (SELECT parked_at, failures, created_at, due_at
                   FROM {schema}.garenne_outbox WHERE publisher = $1
                   UNION ALL SELECT NULL, 0, greatest(due_at, created_at), greatest(due_at, created_at)
                   FROM {schema}.garenne_scheduled WHERE publisher = $1 AND due_at <= now()
             ) AS unsent",
        );
        let counted = self
            .store
            .fetch_one::<(i64, i64, i64, Option<f64>, Option<f64>)>(count.bind(&self.name));
        let (pending, failed, dead, age, overdue) = counted.await.map_err(counting)?;
        let span = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        Ok(Stats {
            pending: pending.unsigned_abs(),
            failed: failed.unsigned_abs(),
            dead: dead.unsigned_abs(),
            oldest: age.map(span),
            overdue: overdue.map(span).unwrap_or_default(),
            scheduled: 0,
        })
    }

    /// Makes the parked event with this id pending again, with all its attempts. Gives whether
    /// there was one.
    ///
    /// # Errors
    ///
    /// If the database cannot be reached, or refuses.
    pub async fn revive(&self, event_id: &str) -> Result<bool, Error> {
        Ok(self.unpark(Some(event_id)).await? > 0)
    }

    /// Revives every parked event, and gives their number.
    ///
    /// # Errors
    ///
    /// As [`Self::revive`].
    pub async fn revive_all(&self) -> Result<u64, Error> {
        self.unpark(None).await
    }

    async fn unpark(&self, event_id: Option<&str>) -> Result<u64, Error> {
        let call = self.store.statement("SELECT {schema}.revive($1, $2)");
        let call = call.bind(&self.name).bind(event_id);
        let revived = self.store.fetch_one::<(i64,)>(call).await;
        let (count,) = revived.map_err(|error| self.during("reviving events of", error))?;
        Ok(count.unsigned_abs())
    }

    fn encode(&self, mut draft: Draft) -> Result<NewRow, Error> {
        let schedule = draft.schedule.take();
        let (event, _span) = self.publisher.encode(draft)?;
        Ok(NewRow { event, schedule })
    }

    async fn write(&self, tx: &mut PgConnection, rows: &[NewRow]) -> Result<(), Error> {
        let (later, now): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.schedule.is_some());
        let mut inserts = Vec::new();
        if !now.is_empty() {
            let sql = "WITH written AS (
                           INSERT INTO {schema}.garenne_outbox
                               (publisher, event_type, event_id, envelope, event_key)
                           SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[]))
                       SELECT pg_notify($6, $7) WHERE $8";
            let insert = self.insert(sql, &now)?.bind(NOTIFY_CHANNEL);
            inserts.push(insert.bind(self.notify_payload()).bind(self.notify));
        }
        if !later.is_empty() {
            let sql = "INSERT INTO {schema}.garenne_scheduled
                           (publisher, event_type, event_id, envelope, event_key, due_at)
                       SELECT $1, event_type, event_id, envelope, event_key, coalesce(
                           to_timestamp(at), statement_timestamp() + make_interval(secs => after))
                       FROM unnest($2::text[], $3::text[], $4::text[], $5::text[],
                                   $6::float8[], $7::float8[])
                           AS new (event_type, event_id, envelope, event_key, at, after)";
            let schedules = later.iter().filter_map(|row| row.schedule);
            let (at, after): (Vec<_>, Vec<_>) = schedules.map(due_columns).unzip();
            inserts.push(self.insert(sql, &later)?.bind(at).bind(after));
        }
        for insert in inserts {
            // The caller's connection may pass through a pooler, even if the store's do not.
            let insert = insert.persistent(false);
            let written = self.store.within(insert.execute(&mut *tx)).await;
            written.map_err(|error| self.during("writing to", error))?;
        }
        Ok(())
    }

    /// Binds `$1` to `$5`.
    fn insert(&self, sql: &str, rows: &[&NewRow]) -> Result<Statement<'static>, Error> {
        let events = rows.iter().map(|row| &row.event);
        let types: Vec<_> = events
            .clone()
            .map(|event| &*event.metadata.event_type)
            .collect();
        let ids: Vec<_> = events.clone().map(|event| &*event.metadata.id).collect();
        let keys: Vec<_> = events
            .clone()
            .map(|event| event.metadata.key.as_deref())
            .collect();
        let envelopes = events.map(row::write).collect::<Result<Vec<_>, _>>()?;
        Ok(self
            .store
            .statement(sql)
            .bind(&self.name)
            .bind(types)
            .bind(ids)
            .bind(envelopes)
            .bind(keys))
    }

    /// What a notification says: which outbox has new events.
    pub(super) fn notify_payload(&self) -> String {
        format!("{}/{}", self.store.schema, self.name)
    }

    pub(super) fn during(&self, step: &str, error: Error) -> Error {
        error.during(format_args!(
            "{step} the outbox of {} in the schema {:?}",
            self.name, self.store.schema
        ))
    }

    /// Logs a failure of a task in the background, and tells the bus's hooks.
    pub(super) fn report(&self, error: &Error) {
        self.publisher.hooks.failure(error);
    }
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox")
            .field("publisher", &self.name)
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}
