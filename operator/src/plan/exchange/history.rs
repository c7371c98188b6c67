//! The stream of `history`, its limits, and the times in which it recorded nothing.

use garenne_crds::{
    ExchangeName, History,
    status::{Gap, HistoryStatus, Warning},
    topology::{Argument, HISTORY_ID_ARGUMENT, history_stream},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use crate::{
    plan::{
        change::Change,
        snapshot::{BindingRow, QueueRow, Snapshot},
        status::warnings::warning,
    },
    problem::{Reason, Result},
};

const LIMITS: [&str; 2] = ["max-age", "max-length-bytes"];
const MOST_GAPS: usize = 10;

/// The binding through which the stream gets every event.
pub fn binding<'a>(exchange: &ExchangeName, snapshot: &'a Snapshot) -> Option<&'a BindingRow> {
    let stream = history_stream(exchange);
    let mut rows = snapshot.bindings_of("garenne").iter();
    rows.find(|row| {
        row.source == **exchange && row.routing_key == "#" && row.queue() == Some(&stream)
    })
}

/// What tells a stream from an earlier one of its name. One that the runtime has declared has none.
pub fn id_of(row: &QueueRow) -> Option<&str> {
    row.arguments.get(HISTORY_ID_ARGUMENT)?.as_str()
}

/// `new_id` is for a stream that must be made. Nothing here deletes one.
pub fn converge(
    exchange: &ExchangeName,
    history: &History,
    new_id: &str,
    snapshot: &Snapshot,
) -> Result<Vec<Change>> {
    let mut stream = history.stream(exchange);
    let name = stream.name.clone();
    let row = snapshot.queue(&name);
    if row.is_some_and(|row| row.kind != "stream") {
        let message = format!("the queue {name} is no stream: empty and delete it");
        return Err(Reason::ArgumentsDiffer.because(message));
    }
    let mut changes = Vec::new();
    if row.is_none() {
        stream
            .arguments
            .insert(HISTORY_ID_ARGUMENT, Argument::from(new_id));
        changes.push(Change::DeclareQueue(stream));
    }
    if binding(exchange, snapshot).is_none() {
        changes.push(Change::bind(exchange, "#", &name));
    }
    let is_unclaimed = |row: &&QueueRow| row.policy.is_empty() || row.policy == name;
    if row
        .filter(is_unclaimed)
        .is_some_and(|row| limits(row, snapshot) != wanted(history))
    {
        changes.push(Change::SetStreamPolicy {
            definition: LIMITS.into_iter().zip(wanted(history)).collect(),
            stream: name,
        });
    }
    Ok(changes)
}

fn wanted(history: &History) -> [Value; 2] {
    [json!(history.max_age()), json!(history.max_size.bytes())]
}

/// Those of its policy, or else of its arguments.
fn limits(row: &QueueRow, snapshot: &Snapshot) -> [Value; 2] {
    let policy = snapshot.policies.regular.get(&row.policy);
    LIMITS.map(|limit| {
        let of_policy = policy.and_then(|policy| policy.definition.get(limit));
        let found = of_policy.or(row.arguments.get(&format!("x-{limit}")));
        found.cloned().unwrap_or_default()
    })
}

/// How the stream keeps less, or more, than the spec says.
pub fn warnings(exchange: &ExchangeName, history: &History, snapshot: &Snapshot) -> Vec<Warning> {
    let Some(row) = snapshot.queue(&history_stream(exchange)) else {
        return Vec::new();
    };
    let name = &row.name;
    let mut found = Vec::new();
    let [age, bytes] = limits(row, snapshot);
    let is_foreign = !row.policy.is_empty() && row.policy != *name;
    if is_foreign && limits(row, snapshot) != wanted(history) {
        let message = format!(
            "under the policy {}, {name} has max-age {age} and max-length-bytes {bytes}, which is \
             not spec.history: exempt the stream from that policy",
            row.policy
        );
        found.push(warning("HistoryOverridden", message));
    }
    let of_operator = snapshot.policies.operator.get(&row.operator_policy);
    if of_operator.is_some_and(|policy| LIMITS.iter().any(|it| policy.definition.contains_key(it)))
    {
        let policy = &row.operator_policy;
        let message =
            format!("the operator policy {policy} limits {name}: exempt the stream from it");
        found.push(warning("HistoryOverridden", message));
    }
    let nodes = &snapshot.definitions.nodes;
    let replicas = row.online.len();
    if nodes.iter().all(|node| node.running) && (1..nodes.len().min(3)).contains(&replicas) {
        let message = format!(
            "{name} runs on {replicas} of {} nodes, and publishes hang while it is down: add \
             replicas with rabbitmq-streams add_replica",
            nodes.len()
        );
        found.push(warning("FewReplicas", message));
    }
    found
}

/// Notes whether the stream was bound at a time. A gap starts when it last was.
pub fn observe(status: &mut HistoryStatus, is_bound: bool, at: Timestamp) {
    let open = status.gaps.last_mut().filter(|gap| gap.until.is_none());
    match (is_bound, open, &status.recorded_at) {
        (true, Some(gap), _) => gap.until = Some(Time(at)),
        (false, None, Some(since)) => status.gaps.push(Gap {
            since: since.clone(),
            until: None,
        }),
        _ => {}
    }
    if is_bound {
        status.recorded_at = Some(Time(at));
    }
    let surplus = status.gaps.len().saturating_sub(MOST_GAPS);
    status.gaps.drain(..surplus);
}
