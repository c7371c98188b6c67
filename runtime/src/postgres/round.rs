//! One round of a relay: lock the events that are due, send them, and record what became of each.
//!
//! The locks are those of a transaction. Other relays pass over them, and a crash frees them.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use garenne_amqp::{format::EncodedEvent, message::headers};
use sqlx::{AssertSqlSafe, Executor, FromRow, PgConnection, postgres::PgRow};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{Relay, calls, doubt, order::by_key, row, store::seconds};
use crate::{Error, ErrorKind, telemetry::spans::loggable};

const ROUND_BYTES: i64 = 16 << 20;
/// More than a draft has beside its payload.
const DRAFT_FIELD_BYTES: usize = 128 << 10;

/// For how long a round goes on sending the events of one key, each after the confirm of the last.
const LONGEST_CHAIN: Duration = Duration::from_secs(1);

/// When the next round is worthwhile.
pub(super) enum NextRound {
    AtOnce,
    /// What is due waits for events that another relay is sending.
    Soon,
    WhenWoken,
}

type Sent = Result<(), Error>;

/// A row of the outbox that is due.
struct LockedRow {
    position: i64,
    event: Result<EncodedEvent, Error>,
    key: Option<String>,
    /// Its `error_code` before this round.
    code: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
enum Verdict {
    Confirmed,
    /// It never left, and stays as it is.
    Unsent,
    /// It waits, so that others get their turn, but is never parked for this.
    Failed(String),
    /// The fault is the event's own.
    Refused(String),
}

fn verdict_of(sent: &Sent) -> Verdict {
    let Err(error) = sent else {
        return Verdict::Confirmed;
    };
    match error.kind() {
        ErrorKind::BrokerUnavailable | ErrorKind::EventBusClosed => Verdict::Unsent,
        ErrorKind::UnroutableEvent
        | ErrorKind::InvalidEvent
        | ErrorKind::SchemaMismatch
        | ErrorKind::NotDeclared
        | ErrorKind::Amqp(403 | 406) => Verdict::Refused(error.code().into()),
        _ => Verdict::Failed(error.code().into()),
    }
}

impl Relay {
    /// Once it has sent anything, `stop` does not cut it short.
    pub(super) async fn round(&self, stop: &CancellationToken) -> Result<NextRound, Error> {
        let store = &self.outbox.store;
        let begin = async {
            let mut pooled = store.acquire().await?;
            let due = store.within(self.lock(&mut pooled.connection)).await?;
            let keyed = due
                .iter()
                .filter_map(|row| Some((row.position, row.key.as_deref()?)));
            let held = self.hold_back(&mut pooled.connection, keyed.collect());
            let held = store.within(held).await?;
            Ok::<_, Error>((pooled, due, held))
        };
        let Some((mut pooled, mut due, held)) =
            stop.run_until_cancelled(begin).await.transpose()?
        else {
            return Ok(NextRound::WhenWoken);
        };
        due.retain(|row| !held.positions.contains(&row.position));
        due.sort_by_key(|row| row.position);
        let positions = Vec::from_iter(due.iter().map(|row| row.position));
        if !positions.is_empty() {
            let noted = self.note_doubt(&mut pooled.connection, &positions);
            let kept = BTreeSet::from_iter(store.within(noted).await?);
            due.retain(|row| kept.contains(&row.position));
        }
        let verdicts = match due.len() == positions.len() {
            true => self.send_all(&due).await,
            // One that is gone may be an earlier event of a key.
            false => vec![Verdict::Unsent; due.len()],
        };
        store
            .within(self.record(&mut pooled.connection, &due, &verdicts))
            .await?;
        pooled.finish();
        let any_sent = verdicts.iter().any(|verdict| *verdict != Verdict::Unsent);
        Ok(match () {
            () if any_sent || held.any_delayed => NextRound::AtOnce,
            () if !held.positions.is_empty() => NextRound::Soon,
            () => NextRound::WhenWoken,
        })
    }

    /// The SQL that begins a transaction of a round.
    pub(super) fn begin(&self) -> String {
        // No round could last so long.
        let publish_timeout = self.outbox.publisher.timeout;
        let idle_timeout = publish_timeout
            .saturating_mul(3)
            .saturating_add(Duration::from_secs(5));
        // The table is mostly empty when it is analysed, and a plan made for that would read a
        // whole backlog each round.
        format!(
            "{};
             SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
             SET LOCAL enable_sort = off",
            calls::begin(idle_timeout)
        )
    }

    async fn lock(&self, connection: &mut PgConnection) -> sqlx::Result<Vec<LockedRow>> {
        connection.execute(AssertSqlSafe(self.begin())).await?;
        // SQL can write a draft of a gigabyte. One that cannot be sent is not even read.
        let select = self.outbox.store.statement(&format!(
            "SELECT position, event_key, error_code,
                    CASE WHEN octet_length(envelope) <= $4 THEN envelope
                         WHEN substr(envelope, 1, length($5)) <> $5 THEN envelope END
             FROM (
                 SELECT *, sum(octet_length(envelope)) OVER (ROWS UNBOUNDED PRECEDING)
                           - octet_length(envelope) AS ahead
                 FROM (SELECT position, event_key, envelope, error_code
                       FROM {{schema}}.garenne_outbox
                       WHERE publisher = $1 AND parked_at IS NULL
                           AND due_at <= statement_timestamp() AND {}
                       ORDER BY due_at, position LIMIT $2 FOR UPDATE SKIP LOCKED
                 ) AS locked) AS weighed
             WHERE ahead < $3",
            doubt::has_no_new_note()
        ));
        let publisher = &self.outbox.publisher;
        let limit = publisher.sender.max_event_size;
        let select = select
            .bind(&self.outbox.name)
            .bind(i64::from(self.batch_size))
            .bind(ROUND_BYTES)
            .bind(i64::try_from(limit.saturating_add(DRAFT_FIELD_BYTES)).unwrap_or(i64::MAX))
            .bind(row::DRAFT);
        let binding = publisher.binding.current();
        let read = |row: PgRow| {
            let (position, key, code, stored): (_, _, Option<String>, Option<String>) =
                FromRow::from_row(&row)?;
            let mut event = match stored {
                Some(stored) => row::read(&stored.into(), &binding),
                None => Err(Error::new(
                    ErrorKind::InvalidEvent,
                    format_args!("the event has more bytes than `max_event_size`, {limit}"),
                )),
            };
            if let Ok(event) = &mut event
                && doubt::is_in_doubt(code.as_deref())
            {
                event.headers.insert(headers::RESEND.into(), "true".into());
            }
            Ok(LockedRow {
                position,
                event,
                key,
                code,
            })
        };
        connection
            .fetch_all(select)
            .await?
            .into_iter()
            .map(read)
            .collect()
    }

    /// Sends the keys side by side. It takes at most a publish timeout and a second.
    async fn send_all(&self, due: &[LockedRow]) -> Vec<Verdict> {
        let groups = by_key(due.iter().map(|row| row.key.as_deref()));
        let answers = join_all(groups.iter().map(|group| self.send_in_turn(due, group))).await;
        let mut verdicts = vec![Verdict::Unsent; due.len()];
        for (index, sent) in answers.into_iter().flatten() {
            verdicts[index] = verdict_of(&sent);
        }
        verdicts
    }

    /// Sends the events of one key until one is not confirmed. A queue may refuse one event and take
    /// the next, so none is sent ahead.
    async fn send_in_turn(&self, due: &[LockedRow], group: &[usize]) -> Vec<(usize, Sent)> {
        let start = Instant::now();
        let mut answers = Vec::new();
        for &index in group {
            let answer = self.send(&due[index]).await;
            let goes_on = answer.is_ok() && start.elapsed() < LONGEST_CHAIN;
            answers.push((index, answer));
            if !goes_on {
                break;
            }
        }
        answers
    }

    async fn send(&self, row: &LockedRow) -> Sent {
        let publisher = &self.outbox.publisher;
        let event = row.event.as_ref().map_err(Error::clone);
        let event = event.and_then(|event| publisher.check_declared(event).map(|()| event));
        let event = event.inspect_err(|error| {
            self.outbox
                .report(&self.outbox.during("relaying", error.clone()))
        })?;
        // The event's span is that of the transaction which wrote it.
        publisher.send(event, &Span::none()).await
    }

    async fn record(
        &self,
        connection: &mut PgConnection,
        due: &[LockedRow],
        verdicts: &[Verdict],
    ) -> sqlx::Result<()> {
        let store = &self.outbox.store;
        let mut confirmed = vec![];
        let mut unsent = vec![];
        let mut failed = vec![];
        let mut codes = vec![];
        let mut refusals = vec![];
        for (row, verdict) in due.iter().zip(verdicts) {
            match verdict {
                Verdict::Confirmed => confirmed.push(row.position),
                Verdict::Unsent => unsent.push((row.position, row.code.as_deref())),
                Verdict::Failed(code) | Verdict::Refused(code) => {
                    failed.push(row.position);
                    codes.push(doubt::code_after(row.code.as_deref(), code));
                    refusals.push(matches!(verdict, Verdict::Refused(_)));
                }
            }
        }
        if !confirmed.is_empty() {
            // A position comes twice only if somebody has reset the sequence, which must not stop
            // the relay.
            let shift = store.statement(
                "WITH sent AS (
                     DELETE FROM {schema}.garenne_outbox WHERE position = ANY ($1) RETURNING *)
                 INSERT INTO {schema}.garenne_published
                     (position, publisher, event_type, event_id, envelope, created_at, expires_at)
                 SELECT position, publisher, event_type, event_id, envelope, created_at,
                        statement_timestamp() + make_interval(secs => $2)
                 FROM sent ON CONFLICT DO NOTHING",
            );
            connection
                .execute(shift.bind(confirmed).bind(seconds(store.keep_published)))
                .await?;
        }
        if !unsent.is_empty() {
            let (positions, codes): (Vec<_>, Vec<_>) = unsent.into_iter().unzip();
            let restore = store.statement(
                "UPDATE {schema}.garenne_outbox SET error_code = code
                 FROM unnest($1::bigint[], $2::text[]) AS unsent (place, code)
                 WHERE position = ANY ($1) AND position = place",
            );
            connection
                .execute(restore.bind(positions).bind(codes))
                .await?;
        }
        let mut delayed = Vec::new();
        if !failed.is_empty() {
            let delay = store.statement(
                "UPDATE {schema}.garenne_outbox SET
                     failures = failures + 1, refusals = refusals + refused::int, error_code = code,
                     due_at = statement_timestamp()
                         + make_interval(secs => least($4 * 2 ^ least(failures, 60), $5)),
                     parked_at = CASE WHEN refused AND refusals + 1 >= $6
                         THEN statement_timestamp() END
                 FROM unnest($1::bigint[], $2::text[], $3::boolean[])
                     AS failed (place, code, refused)
                 WHERE position = ANY ($1) AND position = place
                 RETURNING event_id, code, parked_at IS NOT NULL",
            );
            let delay = delay.bind(failed).bind(codes).bind(refusals);
            let delay = delay
                .bind(seconds(self.first_delay))
                .bind(seconds(self.longest_delay));
            delayed = connection
                .fetch_all(delay.bind(i64::from(self.max_attempts)))
                .await?;
        }
        connection.execute("COMMIT").await?;
        for row in &delayed {
            if let (id, code, true) = <(&str, &str, bool)>::from_row(row)? {
                tracing::error!(
                    publisher = self.outbox.name,
                    id = loggable(id),
                    code,
                    "parked in the outbox"
                );
            }
        }
        Ok(())
    }
}
