//! The application's database: migrating it, relaying its outbox, and cleaning up.

mod url;

use std::{convert::Infallible, future::pending, time::Duration};

use futures::future::try_join_all;
use garenne::{
    Bus, Error, ErrorKind,
    postgres::{Outbox, Store},
};
use sqlx::{PgPool, postgres::PgPoolOptions};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub use self::url::Url;

const UP: &str = "garenne_sidecar_database_up";
/// Beside those of the relays' rounds: for claims, schedules, counts and probes.
const SHARED_CONNECTIONS: u32 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Less than the command `check` waits, so that it gets a cause.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const CLEAN_UP_INTERVAL: Duration = Duration::from_secs(60);

pub struct Database {
    url: Url,
    pool: PgPool,
    pub store: Store,
    outboxes: Vec<Outbox>,
    /// Why the schema cannot be used yet.
    unprepared: watch::Sender<Option<Error>>,
}

/// The command `migrate`.
pub async fn migrate(url: &Url, schema: &str) -> anyhow::Result<()> {
    Store::new(pool(url, 1)?, schema)?.migrate().await?;
    tracing::info!(schema, "the schema is up to date");
    Ok(())
}

fn pool(url: &Url, connections: u32) -> anyhow::Result<PgPool> {
    let options = PgPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(CONNECT_TIMEOUT);
    Ok(options.connect_lazy_with(url.read()?))
}

impl Database {
    /// Migrates, so that an application which starts next finds the functions. A database that is down
    /// is no error.
    pub async fn open(bus: &Bus, url: Url, schema: &str) -> anyhow::Result<Self> {
        metrics::describe_gauge!(UP, "1 if the last try to reach the database succeeded.");
        let mut publishers = bus.topology();
        publishers.retain(|binding| binding.consumer.is_none());
        let pool = pool(&url, SHARED_CONNECTIONS + u32::try_from(publishers.len())?)?;
        let store = Store::new(pool.clone(), schema)?;
        let outboxes = (publishers.iter())
            .map(|binding| Ok(store.outbox(bus.publisher(&binding.name)?)))
            .collect::<Result<_, Error>>()?;
        let database = Self {
            url,
            pool,
            store,
            outboxes,
            unprepared: watch::Sender::default(),
        };
        match database.prepare().await {
            Err(error) if error.kind() != ErrorKind::DatabaseUnavailable => Err(error.into()),
            prepared => {
                database.note(prepared);
                Ok(database)
            }
        }
    }

    /// Runs until the bus is closed.
    pub async fn run(&self, max_attempts: u32) {
        tokio::select! {
            () = self.relay(max_attempts) => {}
            never = self.clean_up() => match never {},
            never = self.watch() => match never {},
        }
    }

    /// Waits until the schema has the functions.
    pub async fn prepared(&self) {
        let _ = self.unprepared.subscribe().wait_for(Option::is_none).await;
    }

    /// Whether it can be written to now.
    pub async fn check(&self) -> Result<(), String> {
        let unprepared = self.unprepared.borrow().clone();
        let answer = match unprepared {
            Some(error) => Err(error.to_string()),
            None => match timeout(CHECK_TIMEOUT, self.store.check()).await {
                Ok(answer) => answer.map_err(|error| error.to_string()),
                Err(_) => Err(format!("no answer within {CHECK_TIMEOUT:?}")),
            },
        };
        metrics::gauge!(UP).set(u8::from(answer.is_ok()));
        answer.map_err(|why| format!("the database cannot be used: {why}"))
    }

    async fn prepare(&self) -> Result<(), Error> {
        self.store.migrate().await?;
        // A user without privileges on the tables shows here.
        self.store.check().await?;
        try_join_all(self.outboxes.iter().map(Outbox::stats)).await?;
        Ok(())
    }

    fn note(&self, prepared: Result<(), Error>) {
        let problem = prepared.err();
        if self.unprepared.send_replace(problem.clone()) != problem {
            match problem {
                Some(error) => tracing::warn!(%error, "waiting for the database"),
                None => tracing::info!("the database is ready"),
            }
        }
    }

    async fn relay(&self, max_attempts: u32) {
        loop {
            while self.unprepared.borrow().is_some() {
                sleep(RETRY_INTERVAL).await;
                self.note(self.prepare().await);
            }
            if self.outboxes.is_empty() {
                return pending().await;
            }
            let relays = self.outboxes.iter().map(|outbox| {
                let relay = outbox.relay().max_attempts(max_attempts);
                relay.run_until(pending::<()>())
            });
            match try_join_all(relays).await {
                Err(error) if error.kind() != ErrorKind::EventBusClosed => self.note(Err(error)),
                _ => return,
            }
        }
    }

    /// A relay does this by itself, but the marks of an application that only consumes expire too.
    async fn clean_up(&self) -> Infallible {
        if !self.outboxes.is_empty() {
            return pending().await;
        }
        self.prepared().await;
        loop {
            if let Err(error) = self.store.clean_up().await {
                tracing::warn!(code = %error.code(), "{error}");
            }
            sleep(CLEAN_UP_INTERVAL).await;
        }
    }

    /// Keeps the gauge true, and follows a password that is rotated.
    async fn watch(&self) -> Infallible {
        loop {
            let _ = self.check().await;
            sleep(WATCH_INTERVAL).await;
            match self.url.read() {
                Ok(options) => self.pool.set_connect_options(options),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
}
