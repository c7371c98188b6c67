//! Garenne's runtime for any language. It posts events to an application, and publishes what the
//! application posts to it.
//!
//! - `deliver` turns events into requests, and their answers into outcomes.
//! - `publish` turns requests into events.
//! - `database` migrates, relays and cleans up.
//! - `check`, `drain` and `probes` are what Kubernetes talks to.
//! - `traces` exports spans.
//! - `run` starts and stops them.
//!
//! It is a library only for its program and its fuzzer, and has no stable API.

mod amqp_fields;
mod ask;
mod check;
mod client;
mod cloud_events;
mod database;
mod deliver;
mod drain;
pub mod fuzz;
mod probes;
mod publish;
mod recorder;
mod run;
mod server;
mod settings;
mod traces;

use std::io::{IsTerminal, Write};

use anyhow::Context;
use clap::{CommandFactory, Parser};
use garenne::postgres::Store;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{
    settings::{Command, LogFormat, Settings},
    traces::Traces,
};

/// The definition of its commands and flags.
pub fn command() -> clap::Command {
    Settings::command()
}

/// Does what the command line says.
pub async fn main() -> anyhow::Result<()> {
    let settings = Settings::parse();
    // A hook has the container's variables too, and makes no span.
    let traces = match settings.command {
        Some(_) => Ok(None),
        None => Traces::from_env(),
    };
    start_logging(settings.log_format, traces.iter().flatten().next())?;
    // A platform may set these variables in every container, for other exporters than ours.
    let traces = traces.unwrap_or_else(|error| {
        tracing::error!("no span is exported: {error:#}");
        None
    });
    match settings.command {
        Some(Command::Check { ready }) => check::request(settings.probe_listen, ready).await,
        Some(Command::Drain) => drain::request(settings.listen).await,
        Some(Command::Migrate { print: true }) => {
            let sql = Store::migration_sql(&settings.database_schema)?;
            Ok(std::io::stdout().write_all(sql.as_bytes())?)
        }
        Some(Command::Migrate { print: false }) => {
            let url = settings.database();
            let url = url.context("set GARENNE_DATABASE_URL or --database-url-file")?;
            database::migrate(&url, &settings.database_schema).await
        }
        None => {
            let ran = run::run(settings).await;
            if let Some(traces) = traces {
                traces.stop().await;
            }
            ran
        }
    }
}

fn start_logging(format: LogFormat, traces: Option<&Traces>) -> anyhow::Result<()> {
    let wanted = std::env::var("RUST_LOG").ok().filter(|it| !it.is_empty());
    // What lapin and sqlx log reaches our own log anyway. `EnvFilter` would bring a regex engine.
    let filter = wanted.as_deref().unwrap_or("info,lapin=off,sqlx=off");
    let filter: Targets = filter.parse().context("RUST_LOG is invalid")?;
    let logs = tracing_subscriber::fmt::layer().with_target(false);
    let logs = match format {
        LogFormat::Text => logs.with_ansi(std::io::stdout().is_terminal()).boxed(),
        LogFormat::Json => logs
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    let registry = tracing_subscriber::registry();
    match traces {
        // The log's level does not decide what is traced.
        Some(traces) => registry
            .with(logs.with_filter(filter))
            .with(traces.layer())
            .init(),
        None => registry.with(logs).with(filter).init(),
    }
    Ok(())
}
