//! Which rows of an outbox may have reached the broker, and so are sent again as resends.
//!
//! The column `error_code` says so. A relay commits that before it sends, since a crash takes back
//! all that it has not committed. The commit frees the rows for a moment, so the note has its time,
//! and other relays pass over a row whose note is new.

use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};

use super::Relay;

const IN_DOUBT: &str = "PUBLISH_NOT_CONFIRMED";

pub(super) fn is_in_doubt(code: Option<&str>) -> bool {
    code.is_some_and(|code| code.contains(IN_DOUBT))
}

/// What to store for a failure. Doubt stays, whatever comes later.
pub(super) fn code_after(earlier: Option<&str>, code: &str) -> String {
    match is_in_doubt(earlier) && code != IN_DOUBT {
        true => format!("{code} after {IN_DOUBT}"),
        false => code.into(),
    }
}

/// SQL for the note of so many seconds from now. Notes sort by their time.
fn note(seconds: i8) -> String {
    format!(
        "'{IN_DOUBT} at ' || to_char(
             (statement_timestamp() + interval '{seconds} s') AT TIME ZONE 'UTC',
             'YYYY-MM-DD HH24:MI:SS.US')"
    )
}

/// SQL that holds unless another relay is about to lock the row again.
pub(super) fn has_no_new_note() -> String {
    let (first, last) = (note(-2), note(2));
    format!("(error_code COLLATE \"C\" BETWEEN {first} AND {last}) IS NOT TRUE")
}

impl Relay {
    /// Commits that these locked rows are in doubt, and locks them in a new transaction. Gives those
    /// that no other relay has taken in between.
    pub(super) async fn note_doubt(
        &self,
        connection: &mut PgConnection,
        positions: &[i64],
    ) -> sqlx::Result<Vec<i64>> {
        let store = &self.outbox.store;
        let update = store.statement(&format!(
            "WITH noted AS (
                 UPDATE {{schema}}.garenne_outbox SET error_code = {} WHERE position = ANY ($1)
                 RETURNING error_code)
             SELECT min(error_code) FROM noted",
            note(0)
        ));
        let noted = connection.fetch_one(update.bind(positions)).await?;
        let note: String = noted.try_get(0)?;
        let next = format!("COMMIT; {}", self.begin());
        connection.execute(AssertSqlSafe(next)).await?;
        // It waits, as a relay that passes over a row which has just changed still locks it.
        let lock = store.statement(
            "SELECT position FROM {schema}.garenne_outbox
             WHERE position = ANY ($1) AND error_code = $2 FOR UPDATE",
        );
        let locked = connection
            .fetch_all(lock.bind(positions).bind(note))
            .await?;
        locked.iter().map(|row| row.try_get(0)).collect()
    }
}
