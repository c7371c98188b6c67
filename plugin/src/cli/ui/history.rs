//! The console's calls about a history: one search at a time, and replays, which the operator runs.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use garenne_crds::{EventReplaySpec, ObjectName};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use uuid::Uuid;

use super::{
    console::Console,
    job::{Job, Kind, lock},
};
use crate::{
    dead::parse_time,
    history::{
        Archive, find_exchange,
        replay::{self, Request},
        trace::{Query, Trace},
    },
};

pub struct Search {
    id: Uuid,
    job: Job,
    found: Mutex<Option<Trace>>,
}

#[derive(Deserialize)]
pub struct Sought {
    namespace: String,
    exchange: String,
    text: String,
    since: Option<String>,
}

#[derive(Deserialize)]
pub struct Started {
    id: Uuid,
}

#[derive(Deserialize)]
pub struct ReplayCall {
    namespace: String,
    #[serde(flatten)]
    step: Step,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Step {
    Draft(Request),
    Start(EventReplaySpec),
    Follow(ObjectName),
    Stop(ObjectName),
}

/// Starts a search, in place of the last.
pub fn trace(console: Arc<Console>, sought: Sought) -> Result<Value> {
    let cluster = console.cluster(&sought.namespace)?;
    let since = sought
        .since
        .map(|text| parse_time(&text, Timestamp::now()))
        .transpose();
    let query = Query {
        text: sought.text,
        since: since.map_err(|advice| anyhow!("since: {advice}"))?,
        until: None,
    };
    let search = Arc::new(Search {
        id: Uuid::new_v4(),
        job: Job::new(Kind::Scan, 0, console.stopping.child_token()),
        found: Mutex::default(),
    });
    if let Some(earlier) = lock(&console.search).replace(search.clone()) {
        earlier.job.cancel();
    }
    let started = json!({"id": search.id});
    let access = console.settings.access.clone();
    console.jobs.spawn_blocking(move || {
        search.job.end(Handle::current().block_on(async {
            let exchange = find_exchange(&cluster, Some(&sought.exchange)).await?;
            let archive = Archive::open(&cluster, exchange, access.url.as_deref()).await?;
            let traced = archive.trace(&cluster, &access, &query, &search.job).await;
            archive.close().await;
            *lock(&search.found) = Some(traced?);
            Ok(())
        }));
    });
    Ok(started)
}

pub fn traced(console: &Console, Started { id }: Started) -> Result<Value> {
    let search = lock(&console.search).clone().filter(|it| it.id == id);
    let search = search.context("another search has taken its place")?;
    Ok(json!({"job": search.job.state(), "found": *lock(&search.found)}))
}

pub fn replay(console: &Console, call: ReplayCall) -> Result<Value> {
    let cluster = console.cluster(&call.namespace)?;
    Handle::current().block_on(async {
        Ok(match call.step {
            Step::Draft(request) => json!({"draft": request.draft(&cluster).await?}),
            Step::Start(spec) => json!({"name": replay::start(&cluster, spec, None).await?.0}),
            Step::Follow(name) => json!({"standing": replay::standing(&cluster, &name).await?}),
            Step::Stop(name) => replay::stop(&cluster, &name).await.map(|()| json!({}))?,
        })
    })
}
