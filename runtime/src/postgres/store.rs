//! Where the tables are, and how long their rows are kept.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use sqlx::{AssertSqlSafe, PgPool, Postgres, postgres::PgArguments, query::Query};
use tokio::{task::JoinHandle, time::Instant};

use crate::Error;

pub(super) type Statement<'q> = Query<'q, Postgres, PgArguments>;

/// When a clean-up in the background began, and its task.
type CleanUp = (Instant, JoinHandle<()>);

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Garenne's tables in one schema of a database. Clones share the pool.
///
/// What is made from a store keeps the settings that it had then.
#[derive(Clone)]
pub struct Store {
    pub(super) pool: PgPool,
    pub(super) schema: Arc<str>,
    pub(super) timeout: Duration,
    pub(super) keep_published: Duration,
    pub(super) keep_marks: Duration,
    pub(super) keep_claims: Duration,
    /// The earlier name of each consumer that was renamed.
    renamed: Arc<BTreeMap<String, String>>,
    pub(super) last_clean_up: Arc<Mutex<Option<CleanUp>>>,
    /// Whether no pooler stands between the pool and the server, once that is known.
    pub(super) direct: Arc<OnceLock<bool>>,
}

impl Store {
    /// The tables in `schema`, whose name is taken as it is, capitals included. It asks the
    /// database nothing.
    ///
    /// # Errors
    ///
    /// If the name does not have 1 to 63 bytes, or holds a NUL.
    pub fn new(pool: PgPool, schema: &str) -> Result<Self, Error> {
        check_schema(schema)?;
        super::metrics::describe();
        Ok(Self {
            pool,
            schema: schema.into(),
            timeout: Duration::from_secs(30),
            keep_published: 7 * DAY,
            keep_marks: 30 * DAY,
            keep_claims: 365 * DAY,
            renamed: Arc::default(),
            last_clean_up: Arc::default(),
            direct: Arc::default(),
        })
    }

    /// Sets how long one of Garenne's own calls to the database may take (30 s). The transaction of
    /// an inbox has the consumer's `handlerTimeout` instead.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how long an event of an outbox is kept after the broker has confirmed it (7 days).
    #[must_use]
    pub fn keep_published(self, span: Duration) -> Self {
        Self {
            keep_published: span,
            ..self
        }
    }

    /// Sets how long an inbox knows an event (30 days). A duplicate that comes later is handled
    /// again.
    #[must_use]
    pub fn keep_marks(self, span: Duration) -> Self {
        Self {
            keep_marks: span,
            ..self
        }
    }

    /// Sets how long a finished claim is kept (365 days). A duplicate that comes later is handled
    /// again.
    #[must_use]
    pub fn keep_claims(self, span: Duration) -> Self {
        Self {
            keep_claims: span,
            ..self
        }
    }

    /// Has consumer `new` use the marks and claims of `old`, and go on recording under that name. Its
    /// results keep their ids too. So both names can run side by side, and each event takes effect
    /// once. Keep the call for as long as the consumer exists.
    ///
    /// ```
    /// # fn wire(store: garenne::postgres::Store) {
    /// let store = store.renamed("billing", "invoicing");
    /// # }
    /// ```
    #[must_use]
    pub fn renamed(mut self, old: &str, new: &str) -> Self {
        let first = self.recorded_as(old).to_owned();
        let all = Arc::make_mut(&mut self.renamed);
        for earlier in all.values_mut().filter(|earlier| *earlier == new) {
            earlier.clone_from(&first);
        }
        all.insert(new.into(), first);
        self
    }

    pub(super) fn recorded_as<'a>(&'a self, consumer: &'a str) -> &'a str {
        self.renamed.get(consumer).map_or(consumer, String::as_str)
    }

    /// A statement in which `{schema}` stands for the schema. It is prepared by name only where
    /// that is known to be safe.
    pub(super) fn statement(&self, sql: &str) -> Statement<'static> {
        let sql = sql.replace("{schema}", &quoted(&self.schema));
        sqlx::query(AssertSqlSafe(sql)).persistent(self.direct.get() == Some(&true))
    }
}

pub(super) fn check_schema(schema: &str) -> Result<(), Error> {
    // PostgreSQL would cut a longer name short, and so take two schemas for one.
    if !(1..=63).contains(&schema.len()) || schema.contains('\0') {
        return Err(Error::configuration(format_args!(
            "the schema {schema:?} must have 1 to 63 bytes, and no NUL"
        )));
    }
    Ok(())
}

/// A name as an identifier of SQL.
pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// For `make_interval`. A span that would overflow a timestamp, such as `Duration::MAX`, becomes a
/// thousand years.
pub(super) fn seconds(span: Duration) -> f64 {
    span.min(365_000 * DAY).as_secs_f64()
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("schema", &self.schema)
            .finish_non_exhaustive()
    }
}
