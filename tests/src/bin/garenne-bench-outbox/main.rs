//! Measures what a relay spends on a row, in an empty outbox, in one through which a million rows
//! have passed, and beside a million that are scheduled. It also measures how late those are sent.
//! `sql` measures the SQL function, and the sidecar as its relay.

mod sql;

use std::{
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use futures::StreamExt;
use garenne::{
    Bus, Draft,
    postgres::{Outbox, Store},
};
use garenne_tests::{Broker, Postgres, Vhost};
use sqlx::{AssertSqlSafe, PgPool};
use tokio_util::task::AbortOnDropHandle;

const MANIFESTS: &str = "
apiVersion: garenne.dev/v1alpha1
kind: EventExchange
metadata: {name: events}
spec: {broker: {secretRef: {name: rabbitmq}}, onUnroutable: Drop}
---
apiVersion: garenne.dev/v1alpha1
kind: EventPublisher
metadata: {name: bench}
spec: {exchangeRef: {name: events}, events: [{type: measured}, {type: history}]}
---
apiVersion: garenne.dev/v1alpha1
kind: EventConsumer
metadata: {name: sink}
spec: {exchangeRef: {name: events}, events: [{type: measured}]}
";
const QUEUE: &str = "sink.measured";
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// Measures the outbox's relay beside a long history and scheduled events, on a database and a broker of its own.
#[derive(Parser)]
struct Settings {
    /// The rows that are published first
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..))]
    history: u32,
    /// The rows that are scheduled for next year
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..))]
    scheduled: u32,
    /// How many scheduled events are timed, one after the other
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    timed: u32,
    /// The rows of a run. A run with one row in each round takes a fiftieth of them
    #[arg(long, default_value_t = 50_000, value_parser = value_parser!(u32).range(50..))]
    events: u32,
    /// The size of a payload
    #[arg(long, default_value_t = 256)]
    bytes: u16,
    /// How many alternating runs to take the median of
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// The sidecar's program
    #[arg(long, default_value = "target/release/garenne-sidecar")]
    sidecar: PathBuf,
    /// Measure only the SQL function and the sidecar
    #[arg(long)]
    only_sql: bool,
}

struct Bench {
    pool: PgPool,
    bus: Bus,
    vhost: Vhost,
    payload: String,
}

impl Bench {
    async fn outbox(&self, schema: &str) -> Result<Outbox> {
        let store = Store::new(self.pool.clone(), schema)?;
        store.migrate().await?;
        Ok(store.outbox(self.bus.publisher("bench")?))
    }

    /// Commits rows, and gives the microseconds that one relay then takes for each.
    async fn relay(&self, schema: &str, event_type: &str, rows: u32, batch: u16) -> Result<f64> {
        let outbox = self.outbox(schema).await?;
        let mut tx = self.pool.begin().await?;
        outbox
            .publish_batch(
                &mut tx,
                (0..rows).map(|_| Draft::json(event_type, 1, &self.payload)),
            )
            .await?;
        tx.commit().await?;
        let last = async |table| {
            let sql = AssertSqlSafe(format!(
                "SELECT max(position) FROM {schema}.garenne_{table}"
            ));
            sqlx::query_scalar::<_, Option<i64>>(sql)
                .fetch_one(&self.pool)
                .await
                .expect("the database answers")
        };
        let goal = last("outbox").await;
        let start = Instant::now();
        let drained = async {
            while last("published").await != goal {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let timeout = Duration::from_secs(60) + rows * Duration::from_millis(5);
        outbox
            .relay()
            .batch_size(batch)
            .run_until(tokio::time::timeout(timeout, drained))
            .await?;
        let cost = start.elapsed().as_secs_f64() * 1e6 / f64::from(rows);
        let left = outbox.stats().await?;
        ensure!(left.pending + left.dead == 0, "rows are left in the outbox");
        Ok(cost)
    }

    async fn measure(&self, schema: &str, rows: u32, batch: u16) -> Result<f64> {
        sqlx::raw_sql("DROP SCHEMA IF EXISTS empty CASCADE")
            .execute(&self.pool)
            .await?;
        if schema == "waiting" {
            // Only its scheduled rows are to differ from empty tables.
            sqlx::raw_sql("TRUNCATE waiting.garenne_outbox, waiting.garenne_published")
                .execute(&self.pool)
                .await?;
        }
        let cost = self.relay(schema, "measured", rows, batch).await?;
        let purged = self
            .vhost
            .channel()
            .await
            .queue_purge(QUEUE.into(), Default::default())
            .await?;
        ensure!(purged == rows, "{purged} of {rows} events have arrived");
        Ok(cost)
    }

    /// Prints a row of the table: runs on empty tables and on those of `schema`, in turn.
    async fn compare(&self, schema: &str, run: Run, rounds: u32, remark: &str) -> Result<()> {
        let Run { rows, batch } = run;
        let mut costs = [("empty", Vec::new()), (schema, Vec::new())];
        for round in 0..rounds as usize {
            for turn in [round, round + 1] {
                let (schema, costs) = &mut costs[turn % 2];
                costs.push(self.measure(schema, rows, batch).await?);
            }
        }
        let [empty, filled] = costs.map(|(_, costs)| summary(costs));
        println!(
            "| {rows} rows, {batch} in a round{remark} | {} | {} | {:.2} |",
            empty.1,
            filled.1,
            filled.0 / empty.0
        );
        Ok(())
    }

    async fn schedule_for_next_year(&self, schema: &str, rows: u32) -> Result<()> {
        let outbox = self.outbox(schema).await?;
        let draft = |_| Draft::json("measured", 1, &self.payload).publish_after(YEAR);
        let mut tx = self.pool.begin().await?;
        outbox.publish_batch(&mut tx, (0..rows).map(draft)).await?;
        tx.commit().await?;
        // Otherwise autovacuum does this during some of the runs.
        let vacuum = format!("VACUUM ANALYZE {schema}.garenne_scheduled");
        sqlx::raw_sql(AssertSqlSafe(vacuum))
            .execute(&self.pool)
            .await?;
        let scheduled = outbox.stats().await?.scheduled;
        ensure!(
            scheduled == u64::from(rows),
            "{scheduled} of {rows} rows wait"
        );
        Ok(())
    }

    /// The milliseconds from the time of each event until a consumer has it, on an idle relay.
    /// Events that are due soon after their commit are the worst case, as nothing announces them.
    async fn lateness(&self, schema: &str, events: u32) -> Result<Vec<f64>> {
        let outbox = self.outbox(schema).await?;
        let channel = self.vhost.channel().await;
        let mut deliveries = channel
            .basic_consume(
                QUEUE.into(),
                "".into(),
                Default::default(),
                Default::default(),
            )
            .await?;
        let _relay = AbortOnDropHandle::new(tokio::spawn(
            outbox.relay().run_until(std::future::pending::<()>()),
        ));
        let mut lateness = Vec::new();
        for _ in 0..events {
            let due = SystemTime::now() + Duration::from_millis(fastrand::u64(..1_000));
            let draft = Draft::json("measured", 1, &self.payload).publish_at(due);
            let mut tx = self.pool.begin().await?;
            outbox.publish(&mut tx, draft).await?;
            tx.commit().await?;
            let arrival = tokio::time::timeout(Duration::from_secs(60), deliveries.next());
            let delivery = arrival.await?.context("the subscription has ended")??;
            let late = due.elapsed().context("an event came early")?;
            lateness.push(late.as_secs_f64() * 1e3);
            delivery.ack(Default::default()).await?;
        }
        Ok(lateness)
    }
}

/// How many rows a run takes, and how many of them a round.
#[derive(Clone, Copy)]
struct Run {
    rows: u32,
    batch: u16,
}

fn print_header(filled: &str) {
    println!("\n| µs a row: median (range) | Empty tables | {filled} | Ratio |\n|---|---|---|---|");
}

fn summary(mut costs: Vec<f64>) -> (f64, String) {
    costs.sort_by(f64::total_cmp);
    let median = costs[costs.len() / 2];
    (
        median,
        format!(
            "{median:.0} ({:.0} to {:.0})",
            costs[0],
            costs[costs.len() - 1]
        ),
    )
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Settings {
        history,
        scheduled,
        timed,
        events,
        bytes,
        rounds,
        sidecar,
        only_sql,
    } = Settings::parse();
    let (postgres, broker) = tokio::join!(Postgres::start(), Broker::start());
    let vhost = broker.vhost().await;
    let bench = Bench {
        pool: PgPool::connect(&postgres.url()).await?,
        bus: Bus::builder()
            .manifests_yaml(MANIFESTS)
            .url(vhost.url())
            .build()
            .await?,
        vhost,
        payload: std::iter::repeat_with(fastrand::alphanumeric)
            .take(bytes.into())
            .collect(),
    };
    sql::cost(&bench, events / 25, rounds).await?;
    sql::latency(&bench, &sidecar, &postgres.url(), 5 * timed).await?;
    if only_sql {
        return Ok(());
    }

    // The history goes through the relay, so that it leaves the dead rows that a real one leaves.
    // No queue takes it.
    let cost = bench
        .relay("aged", "history", history, 256)
        .await
        .context("making the history")?;
    println!("\nA backlog of {history} rows that no queue takes: {cost:.0} µs a row");

    let single = Run {
        rows: events / 50,
        batch: 1,
    };
    let batched = Run {
        rows: events,
        batch: 256,
    };
    print_header(&format!("After {history} rows"));
    // Until autovacuum comes, each round passes over the index entries of the backlog that has
    // just left.
    let remark = ", straight after the backlog";
    bench.compare("aged", single, rounds, remark).await?;
    for run in [batched, single] {
        sqlx::raw_sql("VACUUM aged.garenne_outbox, aged.garenne_published")
            .execute(&bench.pool)
            .await?;
        bench.compare("aged", run, rounds, "").await?;
    }

    bench.schedule_for_next_year("waiting", scheduled).await?;
    print_header(&format!("Beside {scheduled} scheduled rows"));
    for run in [batched, single] {
        bench.compare("waiting", run, rounds, "").await?;
    }
    let (_, late) = summary(bench.lateness("waiting", timed).await?);
    println!("\n{timed} scheduled events beside them, ms late: median (range) {late}");
    bench.bus.close().await;
    Ok(())
}
