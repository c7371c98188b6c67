//! `ui`: serves the console, whose page is in `plugin/console/`.
//!
//! | Module | Does |
//! |---|---|
//! | `guard` | Lets only this run's own page in |
//! | `assets` | The page's files |
//! | `api` | Reads each request of the page, and answers it |
//! | `blocks` | Lists, skips and edits the events that block their keys |
//! | `console` | Keeps each consumer's snapshot and job, and runs the jobs |
//! | `job` | A scan, replay or purge, as the page sees it |

mod api;
mod assets;
mod blocks;
mod console;
mod guard;
mod history;
mod job;

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result};
use axum::{Router, extract::DefaultBodyLimit, middleware, routing::post};
use console::Console;
use guard::Guard;
use tokio::net::TcpListener;

use super::{
    dead::{flags::BrokerFlags, terminal::Interrupt},
    output,
};
use crate::cluster::Cluster;

/// An edited body of 1 MiB fits, however it is escaped.
const LARGEST_REQUEST: usize = 8 << 20;

/// Serve a console for your browser, on loopback and with your own permissions
#[derive(clap::Args)]
pub struct Arguments {
    /// Show every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The port on 127.0.0.1; by default, any that is free
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Leave out replay, edit, skip and purge
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    broker: BrokerFlags,
}

impl Arguments {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let settings = console::Settings {
            cluster: cluster.clone(),
            access: self.broker.access(),
            all_namespaces: self.all_namespaces,
            is_read_only: self.read_only,
        };
        let console = Arc::new(Console::new(settings));
        // A wrong context or a missing permission shows here, and not only in the browser.
        console.report().await?;

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {}", self.port))?;
        let guard = Arc::new(Guard::new(listener.local_addr()?.port())?);
        let router = Router::new()
            .route("/api/{verb}", post(api::answer))
            .route_layer(middleware::from_fn_with_state(
                guard.clone(),
                guard::only_own_page,
            ))
            .merge(assets::routes())
            .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
            .layer(middleware::from_fn_with_state(
                guard.clone(),
                guard::only_own_host,
            ))
            .with_state(console.clone());

        let interrupt = Interrupt::listen();
        output::eprint("Open the console at this address. Ctrl-C ends it.");
        output::print(&format!("{}\n", guard.url()))?;
        tokio::select! {
            served = axum::serve(listener, router) => served?,
            () = interrupt.wait() => {}
        }
        console.stop().await;
        Ok(())
    }
}
