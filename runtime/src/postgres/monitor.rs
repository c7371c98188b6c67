//! What a relay reports of its outbox, in metrics and in the bus's health. It runs beside the rounds,
//! since that matters most while those are stuck.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use super::{Outbox, Stats, metrics, store::quoted};
use crate::{Error, ErrorKind, health::HealthHandle};

const INTERVAL: Duration = Duration::from_secs(5);
/// For the counts that read every scheduled event.
const SLOW_INTERVAL: Duration = Duration::from_secs(60);
const BEHIND_AFTER: Duration = Duration::from_secs(30);

pub(super) async fn run(outbox: &Outbox) -> Infallible {
    tokio::select! {
        never = watch_own(outbox) => never,
        never = watch_slowly(outbox) => never,
    }
}

async fn watch_own(outbox: &Outbox) -> Infallible {
    let progress = outbox.publisher.health.register_up();
    let failures = outbox.publisher.health.register_up();
    loop {
        outbox.store.clean_up_if_due();
        match outbox.unsent().await {
            Ok(stats) => {
                metrics::outbox(&outbox.name, &stats);
                list(&progress, behind(outbox, &stats));
                list(&failures, stuck(outbox, &stats));
            }
            Err(error) => {
                outbox.report(&error);
                progress.notice(error);
            }
        }
        sleep(INTERVAL).await;
    }
}

async fn watch_slowly(outbox: &Outbox) -> Infallible {
    let others = outbox.publisher.health.register_up();
    loop {
        let count = async {
            metrics::scheduled(&outbox.name, outbox.count_scheduled().await?);
            unattended(outbox).await
        };
        match count.await {
            Ok(problem) => {
                problem.iter().for_each(|error| outbox.report(error));
                list(&others, problem);
                sleep(SLOW_INTERVAL).await;
            }
            Err(error) => {
                outbox.report(&error);
                sleep(INTERVAL).await;
            }
        }
    }
}

fn list(health: &HealthHandle, problem: Option<Error>) {
    match problem {
        Some(problem) => health.notice(problem),
        None => health.up(),
    }
}

fn behind(outbox: &Outbox, stats: &Stats) -> Option<Error> {
    (stats.overdue > BEHIND_AFTER).then(|| {
        let why = format!(
            "the relay of {} is {} s behind, with {} events pending",
            outbox.name,
            stats.overdue.as_secs(),
            stats.pending
        );
        Error::new(ErrorKind::OutboxBehind, why)
    })
}

fn stuck(outbox: &Outbox, stats: &Stats) -> Option<Error> {
    let Stats { dead, failed, .. } = stats;
    let name = &outbox.name;
    (dead + failed > 0).then(|| {
        let what = format!("the outbox of {name} has {dead} parked and {failed} failed events");
        with_advice(outbox, &what)
    })
}

/// Finds the events of other publishers that no relay takes. SQL cannot know a misspelt name.
async fn unattended(outbox: &Outbox) -> Result<Option<Error>, Error> {
    let count = outbox.store.statement(
        "SELECT count(*), min(publisher) FROM (
             SELECT publisher, due_at FROM {schema}.garenne_outbox WHERE parked_at IS NULL
             UNION ALL SELECT publisher, greatest(due_at, created_at) FROM {schema}.garenne_scheduled
         ) AS unsent WHERE publisher <> $1 AND due_at < now() - interval '1 minute'",
    );
    let counted = outbox.store.fetch_one(count.bind(&outbox.name)).await;
    let (count, first): (i64, Option<String>) =
        counted.map_err(|error| outbox.during("looking beside", error))?;
    metrics::unattended(&outbox.name, count.unsigned_abs());
    Ok(first.map(|name| {
        let what = format!(
            "no relay has taken {count} events of other publishers for a minute, among them {name:?}"
        );
        with_advice(outbox, &what)
    }))
}

fn with_advice(outbox: &Outbox, what: &str) -> Error {
    let schema = quoted(&outbox.store.schema);
    let why = format!("{what}: see SELECT * FROM {schema}.stuck_events()");
    Error::new(ErrorKind::OutboxStuck, why)
}
