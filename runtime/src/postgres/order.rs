//! The order of each key in an outbox.
//!
//! A relay sends an event only if it has also locked every earlier one of its key. So any number of
//! relays need no lock but those on the rows.

use std::collections::{BTreeMap, BTreeSet};

use sqlx::{Executor, FromRow, PgConnection};

use super::{Relay, store::seconds};

/// The locked events that must wait for an earlier one.
#[derive(Default)]
pub(super) struct HeldBack {
    pub positions: BTreeSet<i64>,
    /// Some are no longer due, so that the next round reaches others.
    pub any_delayed: bool,
}

impl Relay {
    /// `keyed` are the position and the key of each locked event that has one. One that waits for a
    /// failed or a parked event is delayed with it.
    pub(super) async fn hold_back(
        &self,
        connection: &mut PgConnection,
        keyed: Vec<(i64, &str)>,
    ) -> sqlx::Result<HeldBack> {
        let mut held = HeldBack::default();
        if keyed.is_empty() {
            return Ok(held);
        }
        let (positions, keys): (Vec<_>, Vec<_>) = keyed.into_iter().unzip();
        let distinct = Vec::from_iter(BTreeSet::from_iter(keys.iter().copied()));
        let find = self.outbox.store.statement(
            "WITH other AS MATERIALIZED (
                 SELECT key, first.* FROM unnest($2::text[]) AS key, LATERAL (
                     SELECT position AS place,
                            CASE WHEN parked_at IS NULL THEN due_at
                                ELSE statement_timestamp() + make_interval(secs => $5) END AS until
                     FROM {schema}.garenne_outbox
                     WHERE publisher = $1 AND event_key = key AND position <> ALL ($3)
                     ORDER BY position + 0 LIMIT 1) AS first),
             held AS (
                 SELECT own.place, until FROM unnest($3::bigint[], $4::text[]) AS own (place, key)
                 JOIN other USING (key) WHERE other.place < own.place),
             delayed AS (
                 UPDATE {schema}.garenne_outbox SET due_at = until FROM held
                 WHERE position = ANY ($3) AND position = place AND due_at < until
                 RETURNING 1)
             SELECT place, EXISTS (SELECT FROM delayed) FROM held",
        );
        let find = find
            .bind(&self.outbox.name)
            .bind(distinct)
            .bind(positions)
            .bind(keys);
        for row in connection
            .fetch_all(find.bind(seconds(self.longest_delay)))
            .await?
        {
            let (position, any_delayed) = FromRow::from_row(&row)?;
            held.positions.insert(position);
            held.any_delayed = any_delayed;
        }
        Ok(held)
    }
}

/// Groups the indexes of events by their keys. One with no key is a group of its own.
pub(super) fn by_key<'a>(keys: impl Iterator<Item = Option<&'a str>>) -> Vec<Vec<usize>> {
    let mut groups = Vec::new();
    let mut keyed = BTreeMap::<_, Vec<_>>::new();
    for (index, key) in keys.enumerate() {
        match key {
            Some(key) => keyed.entry(key).or_default().push(index),
            None => groups.push(vec![index]),
        }
    }
    groups.extend(keyed.into_values());
    groups
}
