//! The calls of the page: `POST /api/<verb>` with JSON. `console/types.d.ts` has the answers' types.
//! A failure is plain text.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::{
    body::Bytes,
    extract::{Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use garenne_crds::RateLimit;
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{runtime::Handle, task::spawn_blocking};

use super::{
    blocks,
    console::{Console, Consumer, Order},
    history,
    job::{Kind, lock},
};
use crate::dead::{Action, Choice, Filter, Pace, Plan};

/// The verbs that `--read-only` leaves. Of `block` it leaves only the showing.
const READING: [&str; 11] = [
    "trace", "traced", "blocks", "block", "ping", "overview", "scan", "job", "cancel", "letters",
    "letter",
];

const READ_ONLY: &str = "this console is read-only";

#[derive(Deserialize)]
struct Paging {
    filter: Filter,
    page: usize,
}

#[derive(Deserialize)]
struct Opening {
    key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chosen {
    taken_at: Timestamp,
    action: Action,
    choice: Choice,
    takes_risks: bool,
}

#[derive(Deserialize)]
struct Confirmed {
    /// The number of letters that the user has agreed to.
    count: u64,
    rate: Option<RateLimit>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Edited {
    key: String,
    body: String,
    risk_taken: Option<String>,
}

pub async fn answer(
    State(console): State<Arc<Console>>,
    Path(verb): Path<String>,
    request: Bytes,
) -> Response {
    if console.settings.is_read_only && !READING.contains(&&*verb) {
        return (StatusCode::FORBIDDEN, READ_ONLY).into_response();
    }
    let answered = spawn_blocking(move || dispatch(console, &verb, &request)).await;
    match answered {
        Ok(Ok(value)) => ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response(),
        Ok(Err(error)) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")).into_response(),
        Err(crash) => (StatusCode::INTERNAL_SERVER_ERROR, crash.to_string()).into_response(),
    }
}

fn dispatch(console: Arc<Console>, verb: &str, request: &[u8]) -> Result<Value> {
    match verb {
        "ping" => return Ok(Value::Null),
        "overview" => return overview(&console),
        "trace" => return history::trace(console, parse(request)?),
        "traced" => return history::traced(&console, parse(request)?),
        "replay" => return history::replay(&console, parse(request)?),
        _ => {}
    }
    let consumer = console.consumer(parse(request)?)?;
    Ok(match verb {
        "scan" => json!(console.scan(consumer)?),
        "job" => json!(consumer.job().map(|job| job.state())),
        "cancel" => {
            let job = consumer.job().inspect(|job| job.cancel());
            json!(job.map(|job| job.state()))
        }
        "letters" => {
            let Paging { filter, page } = parse(request)?;
            let mut snapshot = lock(&consumer.snapshot);
            let page = snapshot.as_mut().map(|it| it.page(&filter, page));
            json!(page.transpose()?)
        }
        "letter" => {
            let Opening { key } = parse(request)?;
            let mut snapshot = lock(&consumer.snapshot);
            json!(snapshot.as_mut().map(|it| it.letter(&key)).transpose()?)
        }
        "blocks" => console.call(&consumer, async |_, queues, _| blocks::list(queues).await)?,
        "block" => {
            let request: blocks::Request = parse(request)?;
            let is_allowed = !(console.settings.is_read_only && request.changes_anything());
            ensure!(is_allowed, READ_ONLY);
            console.call(&consumer, async |cluster, queues, job| {
                request.run(cluster, queues, job).await
            })?
        }
        "preview" => preview(&parse::<Chosen>(request)?.plan(&consumer)?),
        "settle" => {
            let order = parse::<Chosen>(request)?.order(&consumer, parse(request)?)?;
            json!(console.settle(consumer, order)?)
        }
        "edit" => {
            let order = parse::<Edited>(request)?.order(&consumer)?;
            json!(console.settle(consumer, order)?)
        }
        _ => bail!("the console has no such call"),
    })
}

fn parse<T: DeserializeOwned>(request: &[u8]) -> Result<T> {
    serde_json::from_slice(request).context("the request is invalid")
}

fn overview(console: &Console) -> Result<Value> {
    let report = Handle::current().block_on(console.report())?;
    let settings = &console.settings;
    let resources = report.resources.iter().map(|entry| {
        let mut resource = json!(entry);
        resource["wiring"] = json!(entry.wiring);
        resource["findings"] = json!(entry.findings(Timestamp::now()));
        for (index, deleted) in entry.deleted_consumers.iter().enumerate() {
            resource["deletedConsumers"][index]["findings"] =
                json!(deleted.findings(&entry.namespace));
        }
        resource
    });
    let unreadable = report.unreadable.iter().map(ToString::to_string);
    Ok(json!({
        "context": settings.cluster.context(),
        "namespace": (!settings.all_namespaces).then(|| settings.cluster.namespace()),
        "isStandalone": settings.cluster.standalone().is_some(),
        "isReadOnly": settings.is_read_only,
        "resources": Vec::from_iter(resources),
        "unreadable": Vec::from_iter(unreadable),
    }))
}

fn preview(plan: &Plan) -> Value {
    let risks = plan.risks.iter();
    let risks = risks.map(|(risk, count)| json!({"count": count, "why": risk.to_string()}));
    json!({
        "count": plan.counts.total(),
        "causes": plan.counts,
        "risks": Vec::from_iter(risks),
    })
}

impl Chosen {
    fn plan(&self, consumer: &Consumer) -> Result<Plan> {
        consumer.with_snapshot(self.taken_at, |snapshot| {
            snapshot.plan(&self.choice, self.action, self.takes_risks)
        })
    }

    fn order(self, consumer: &Consumer, confirmed: Confirmed) -> Result<Order> {
        let plan = self.plan(consumer)?;
        let planned = plan.counts.total();
        ensure!(planned > 0, "no letter is selected");
        ensure!(
            planned == confirmed.count,
            "nothing was changed: you confirmed {}, but the selection now has {planned}",
            confirmed.count
        );
        let (kind, rate) = match self.action {
            Action::Replay => (Kind::Replay, confirmed.rate),
            Action::Purge => (Kind::Purge, None),
        };
        let max_failures = Pace::DEFAULT_MAX_FAILURES;
        Ok(Order {
            kind,
            plan,
            pace: rate.map(|rate| Pace { rate, max_failures }),
        })
    }
}

impl Edited {
    fn order(self, consumer: &Consumer) -> Result<Order> {
        let snapshot = lock(&consumer.snapshot);
        let snapshot = snapshot
            .as_ref()
            .context("the letters must be scanned again")?;
        let plan = snapshot.plan_edit(&self.key, self.body.into(), self.risk_taken.as_deref())?;
        Ok(Order {
            kind: Kind::Edit,
            plan,
            pace: None,
        })
    }
}
