//! What `garenne.publish` costs, and how soon a sidecar brings its event to a handler.

use std::{
    convert::Infallible,
    fs,
    net::Ipv4Addr,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use garenne_tests::Process;
use hyper::{Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use sqlx::{Connection, Executor, PgConnection};
use tokio::{
    net::TcpListener,
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Bench, MANIFESTS, summary};

const INSERT: &str = "INSERT INTO bare (payload) VALUES ($1::json)";
const PUBLISH: &str = "SELECT garenne.publish('bench', 'measured', $1)";
const EMPTY: &str = "TRUNCATE bare, garenne.garenne_outbox";

/// Prints the table of the function beside a bare INSERT. No relay runs meanwhile.
pub async fn cost(bench: &Bench, calls: u32, rounds: u32) -> Result<()> {
    bench.outbox("garenne").await?;
    let mut connection = bench.pool.acquire().await?;
    let table =
        "CREATE TABLE bare (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, payload json)";
    connection.execute(table).await?;
    let payload = serde_json::to_string(&bench.payload)?;
    println!(
        "| µs a call: median (range) | Bare INSERT | garenne.publish | Ratio |\n|---|---|---|---|"
    );
    for (label, connections, per_transaction) in [
        ("One in a transaction", 1, 1),
        ("The same on 8 connections", 8, 1),
        ("100 in a transaction", 1, 100),
    ] {
        let transactions = calls.div_ceil(connections * per_transaction);
        let write = async |sql| {
            let mut connection = bench.pool.acquire().await?;
            for _ in 0..transactions {
                commit(&mut connection, sql, &payload, per_transaction).await?;
            }
            anyhow::Ok(())
        };
        let mut costs = [(INSERT, Vec::new()), (PUBLISH, Vec::new())];
        for round in 0..rounds as usize {
            for turn in [round, round + 1] {
                let (sql, costs) = &mut costs[turn % 2];
                connection.execute(EMPTY).await?;
                let start = Instant::now();
                try_join_all((0..connections).map(|_| write(*sql))).await?;
                let microseconds = start.elapsed().as_secs_f64() * 1e6;
                costs.push(microseconds / f64::from(connections * transactions * per_transaction));
            }
        }
        let [bare, function] = costs.map(|(_, costs)| summary(costs));
        let ratio = function.0 / bare.0;
        println!("| {label} | {} | {} | {ratio:.2} |", bare.1, function.1);
    }
    connection.execute(EMPTY).await?;
    Ok(())
}

/// Gives the time at which it sent COMMIT.
async fn commit(
    connection: &mut PgConnection,
    sql: &'static str,
    payload: &str,
    calls: u32,
) -> Result<Instant> {
    let mut tx = connection.begin().await?;
    for _ in 0..calls {
        tx.execute(sqlx::query(sql).bind(payload)).await?;
    }
    let now = Instant::now();
    tx.commit().await?;
    Ok(now)
}

/// Prints the time from COMMIT until the application has the request, with one sidecar as relay and
/// consumer. It also prints that sidecar's memory, and what it has without a database.
pub async fn latency(bench: &Bench, program: &Path, url: &str, events: u32) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let target = format!("--target=http://{}/", listener.local_addr()?);
    let (arrived, mut arrivals) = mpsc::unbounded_channel();
    let _application = AbortOnDropHandle::new(tokio::spawn(serve(listener, arrived)));
    let mut next_arrival = async || {
        let arrival = timeout(Duration::from_secs(60), arrivals.recv()).await?;
        arrival.context("the application has ended")
    };
    let manifests = tempfile::NamedTempFile::new()?;
    fs::write(&manifests, MANIFESTS)?;
    let mut command = Command::new(program);
    command
        .env("AMQP_URL", bench.vhost.url())
        .env("GARENNE_MANIFESTS", manifests.path())
        .args([&target, "--listen=127.0.0.1:0"]);

    let sidecar = Process::spawn(&mut command);
    let publisher = bench.bus.publisher("bench")?;
    for _ in 0..events {
        publisher
            .publish(garenne::Draft::json("measured", 1, &bench.payload))
            .await?;
        next_arrival().await?;
    }
    let without = sidecar.peak_memory() as f64 / 1e6;
    sidecar.terminate().await.success();

    let sidecar = Process::spawn(command.env("GARENNE_DATABASE_URL", url));
    sidecar
        .wait_for_line("the application can be reached")
        .await;
    let mut connection = bench.pool.acquire().await?;
    let payload = serde_json::to_string(&bench.payload)?;
    let mut latencies = Vec::new();
    for _ in 0..events {
        // The relay is idle again by then.
        sleep(Duration::from_millis(fastrand::u64(20..40))).await;
        let committed = commit(&mut connection, PUBLISH, &payload, 1).await?;
        latencies.push((next_arrival().await? - committed).as_secs_f64() * 1e3);
    }
    let with = sidecar.peak_memory() as f64 / 1e6;
    sidecar.terminate().await.success();
    let (median, range) = summary(latencies);
    println!("\n{events} events from commit to handler: {median:.1} ms; median (range) {range}");
    println!("The sidecar's peak memory: {with:.1} MB, and {without:.1} MB without a database");
    Ok(())
}

async fn serve(listener: TcpListener, arrived: mpsc::UnboundedSender<Instant>) {
    while let Ok((stream, _)) = listener.accept().await {
        let arrived = arrived.clone();
        let handler = service_fn(move |_| {
            let _ = arrived.send(Instant::now());
            async { Ok::<_, Infallible>(Response::new(String::new())) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), handler));
    }
}
