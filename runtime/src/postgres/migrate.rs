//! Making the tables, and bringing them up to date.

use sqlx::{AssertSqlSafe, Executor};

use super::{
    Store,
    calls::begin,
    store::{check_schema, quoted},
};
use crate::Error;

/// Version 1 comes first. A released file never changes. A new one only adds, since pods are
/// upgraded one by one.
const MIGRATIONS: [&str; 3] = [
    include_str!("../../migrations/0001_outbox_inbox_claims.sql"),
    include_str!("../../migrations/0002_schedules_and_keys.sql"),
    include_str!("../../migrations/0003_functions.sql"),
];

/// "garenne" in ASCII, as the key of an advisory lock.
const LOCK: i64 = 0x67_6172_656e_6e65;

impl Store {
    /// Makes the schema if it is missing, and runs the migrations that it lacks, all or none of
    /// them.
    ///
    /// Any number of processes may call it at once. Where nothing is lacking, it needs no privilege to
    /// create anything.
    ///
    /// # Errors
    ///
    /// If the database cannot be reached, or refuses.
    pub async fn migrate(&self) -> Result<(), Error> {
        let during =
            |error: Error| error.during(format_args!("migrating the schema {:?}", self.schema));
        let script = Self::migration_sql(&self.schema)?;
        let mut pooled = self.acquire().await.map_err(during)?;
        // In round trips of their own, so that a pooler that cannot keep a transaction shows now.
        for sql in [begin(self.timeout), script, "COMMIT".into()] {
            let call = pooled.connection.execute(AssertSqlSafe(sql));
            self.within(call).await.map_err(during)?;
        }
        pooled.finish();
        Ok(())
    }

    /// What [`Self::migrate`] runs, for another tool to run. It is one statement, which does only what
    /// the schema lacks, and leaves the session as it was.
    ///
    /// # Errors
    ///
    /// As [`Self::new`].
    pub fn migration_sql(schema: &str) -> Result<String, Error> {
        check_schema(schema)?;
        let mut tag = String::from("garenne");
        while schema.contains(&format!("${tag}")) {
            tag.push('_');
        }
        let name = format!("E'{}'", schema.replace('\\', r"\\").replace('\'', "''"));
        let schema = quoted(schema);
        let step = |(sql, version)| format!("IF applied < {version} THEN\n{sql}END IF;\n\n");
        let steps = String::from_iter(MIGRATIONS.into_iter().zip(1..).map(step));
        // `IF NOT EXISTS` demands the privilege to create even where there is nothing to do.
        Ok(format!(
            "DO ${tag}$
DECLARE
    applied integer := 0;
    callers_path text := current_setting('search_path');
BEGIN
PERFORM pg_advisory_xact_lock({LOCK});
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = {name}) THEN
    CREATE SCHEMA {schema};
END IF;
IF EXISTS (SELECT FROM pg_tables WHERE schemaname = {name} AND tablename = 'garenne_migrations') THEN
    applied := (SELECT coalesce(max(version), 0) FROM {schema}.garenne_migrations);
END IF;
SET LOCAL search_path = {schema};

{steps}PERFORM set_config('search_path', callers_path, true);
END ${tag}$;
"
        ))
    }
}
