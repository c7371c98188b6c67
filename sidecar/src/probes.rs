//! What `--probe-listen` serves. Nothing here changes anything, as the whole cluster can reach it.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::State, http::StatusCode, response::IntoResponse, routing::get};
use garenne::{Bus, ErrorKind};
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::time::timeout;

use crate::{database::Database, deliver::Deliveries, drain::Drain};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// The kubelet starts the hooks of a pod together, but an `exec` takes longer than a request.
const DRAIN_START_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Probes {
    pub bus: Bus,
    pub database: Option<Arc<Database>>,
    pub deliveries: Option<Arc<Deliveries>>,
    pub drain: Drain,
    pub recorder: PrometheusHandle,
}

impl Probes {
    pub fn router(self) -> Router {
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(scrape))
            .route("/drained", get(drained))
            .with_state(self)
    }
}

async fn readiness(State(probes): State<Probes>) -> (StatusCode, String) {
    let why_not = match &probes.deliveries {
        _ if probes.drain.begun.is_cancelled() => Some("it is draining".into()),
        Some(deliveries) => deliveries.why_not_ready().await,
        None => None,
    };
    let mut why_not = Vec::from_iter(why_not);
    if let Some(database) = &probes.database {
        why_not.extend(database.check().await.err());
    }
    let health = probes.bus.health();
    let is_behind = (health.problems.iter()).any(|it| it.kind() == ErrorKind::OutboxBehind);
    let (status, mut page) = match health.is_up() && why_not.is_empty() && !is_behind {
        true => (StatusCode::OK, String::from("ok\n")),
        false => (StatusCode::SERVICE_UNAVAILABLE, String::from("not ready\n")),
    };
    let problems = health.problems.iter().map(ToString::to_string);
    page.extend(why_not.into_iter().chain(problems).map(|line| line + "\n"));
    (status, page)
}

async fn scrape(State(probes): State<Probes>) -> impl IntoResponse {
    (
        [("content-type", PROMETHEUS_TEXT)],
        probes.recorder.render(),
    )
}

/// The application's `preStop` hook.
async fn drained(State(probes): State<Probes>) -> (StatusCode, String) {
    let begun = timeout(DRAIN_START_TIMEOUT, probes.drain.begun.cancelled()).await;
    if begun.is_err() {
        return (StatusCode::CONFLICT, "no drain has begun\n".into());
    }
    match probes.drain.finished().await {
        Ok(()) => (StatusCode::OK, "drained\n".into()),
        Err(error) => (StatusCode::GATEWAY_TIMEOUT, format!("{error}\n")),
    }
}
