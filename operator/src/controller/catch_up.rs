//! The events that a consumer is owed, for its `startFrom` or for a binding that was missing.
//!
//! The debt goes into its status before it is bound, and becomes an EventReplay afterwards. So an
//! operator that is killed in between forgets nothing, and the range ends after the binding.

use std::time::Duration;

use garenne_crds::{
    DeletionPolicy, EventConsumerSpec, EventReplay, EventReplaySpec, Moment,
    annotations::{CATCH_UP, START},
    status::{CatchUp, EventConsumerStatus, EventStatus, Warning},
    topology::{OrderedRole, binding_key},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use uuid::Uuid;

use super::{
    cache::ExchangeState,
    context::Context,
    kubernetes::client::{EventReason, code, failed, is_namespace_terminating},
    status::{holds, whole_seconds},
};
use crate::{
    broker::VhostClient,
    plan::{change::Change, exchange::history, snapshot::Snapshot, status::warnings::warning},
    problem::{Reason, Result},
};

/// The label that names the consumer of a replay for `startFrom`.
const START_OF: &str = "garenne.dev/start-of";

/// By how much a range is widened, since the broker's clock may differ.
const MARGIN: Duration = Duration::from_secs(3);

/// How much too much a gap's replay may cover, if the gap began while no operator ran.
const BOUND_AT_INTERVAL: Duration = Duration::from_secs(600);

/// The replay that fills the past of an ordered consumer.
#[derive(Default)]
pub struct Past {
    pub is_filled: bool,
    pub failure: Option<Warning>,
}

pub fn has_past(consumer: &str, snapshot: &Snapshot) -> bool {
    let mut queues = snapshot.ordered_queues(consumer);
    queues.any(|(role, _)| matches!(role, OrderedRole::Past(_)))
}

/// It asks the API server, since a watch may not have seen a replay that was just made.
pub async fn past(context: &Context<'_>, client: &VhostClient, consumer: &str) -> Result<Past> {
    if !has_past(consumer, &*client.snapshot(None).await?) {
        return Ok(Past::default());
    }
    let api = replays(context);
    let own = ListParams::default().labels(&format!("{START_OF}={}", context.key.name));
    let listed = context.kubernetes.call(|| api.list(&own)).await;
    // Nothing else may wait for the API server, and pods are safe where they are.
    let Ok(listed) = listed else {
        return Ok(Past::default());
    };
    let has = |replay: &EventReplay, condition| {
        let status = replay.status.as_ref();
        status.is_some_and(|status| holds(&status.progress, condition))
    };
    let failure = listed.iter().find(|it| has(it, "Failed")).map(|replay| {
        let message = format!(
            "the EventReplay {} has failed, so pods get no new events. Delete it to go on without \
             the rest of the past",
            replay.name_any()
        );
        warning("PastIncomplete", message)
    });
    Ok(Past {
        is_filled: listed.iter().all(|replay| has(replay, "Complete")),
        failure,
    })
}

/// Fails unless the exchange records its events, as `startFrom` needs.
pub fn check_history(exchange: &ExchangeState, snapshot: &Snapshot) -> Result<()> {
    let key = &exchange.key;
    if exchange.resource.spec.history.is_none() {
        return Err(Reason::HistoryMissing.because(format!(
            "the EventExchange {key} keeps no history: give it spec.history, or remove spec.startFrom"
        )));
    }
    let unbound =
        || Reason::ExchangeNotReady.because(format!("the history of {key} records nothing yet"));
    history::binding(&exchange.name, snapshot)
        .map(drop)
        .ok_or_else(unbound)
}

pub async fn owe_start(
    context: &Context<'_>,
    spec: &EventConsumerSpec,
    status: &mut EventConsumerStatus,
) -> Result<()> {
    let now = whole_seconds(Timestamp::now());
    status.catch_up = spec.start_from.as_ref().map(|start| CatchUp {
        since: Time(start.at(now)),
        types: spec.types().map(ToString::to_string).collect(),
        is_start: true,
    });
    write(context, status).await
}

/// `missing` are the changes that bind it again. They go ahead even if the status cannot be written.
pub async fn owe_gap(
    context: &Context<'_>,
    bound_at: Option<Timestamp>,
    exchange: &str,
    missing: &[&Change],
    status: &mut EventConsumerStatus,
) {
    let is_missing = |key: &str| {
        missing
            .iter()
            .any(|it| it.key_bound_on(exchange) == Some(key))
    };
    let entries = status.events.iter().filter_map(EventStatus::entry);
    let lacking = entries.filter(|entry| is_missing(&binding_key(&entry.event_type)));
    let types = Vec::from_iter(lacking.map(|entry| entry.event_type.to_string()));
    if types.is_empty() {
        return;
    }
    let owed = status.catch_up.get_or_insert_with(|| CatchUp {
        since: Time(start_of_gap(context, bound_at)),
        types: Vec::new(),
        is_start: false,
    });
    owed.types.extend(types);
    owed.types.sort();
    owed.types.dedup();
    if let Err(problem) = write(context, status).await {
        tracing::warn!("{problem}");
    }
}

/// For an ordered consumer, to which a replay would come after later events.
pub async fn advise_replay(
    context: &Context<'_>,
    exchange: &ExchangeState,
    bound_at: Option<Timestamp>,
) {
    // A range that starts before the history does would be refused.
    let reach = || {
        exchange
            .resource
            .status
            .as_ref()?
            .history
            .as_ref()?
            .since
            .as_ref()
    };
    let start = start_of_gap(context, bound_at);
    let note = format!(
        "nothing is replayed by itself, since it would come out of order. If that does no harm, \
         run: kubectl garenne replay {} -n {} --since {} --until {}",
        context.key.name,
        context.key.namespace,
        reach().map_or(start, |reach| start.max(reach.0)),
        whole_seconds(Timestamp::now() + MARGIN),
    );
    context.record(EventReason::EventsMissed, note).await;
}

/// Lets a later operator know about when a gap began.
pub fn note_bound(at: Option<Timestamp>, status: &mut EventConsumerStatus) {
    let noted = status.bound_at.as_ref().zip(at);
    if noted.is_none_or(|(noted, at)| noted.0 + BOUND_AT_INTERVAL < at) {
        status.bound_at = at.map(|at| Time(whole_seconds(at)));
    }
}

/// Makes the EventReplay of what the consumer is owed, now that it is bound.
pub async fn start_replay(
    context: &Context<'_>,
    spec: &EventConsumerSpec,
    status: &mut EventConsumerStatus,
) -> Result<()> {
    let Some(owed) = &status.catch_up else {
        return Ok(());
    };
    let until = whole_seconds(Timestamp::now() + MARGIN);
    if owed.since.0 < until {
        let mut replay = replay_of(context, owed, until)?;
        // The events are owed to the queues, so a replay outlives a prune if those do.
        if spec.deletion_policy == DeletionPolicy::Delete {
            replay.owner_references_mut().push(owner(context));
        }
        let (api, parameters) = (replays(context), Default::default());
        match context
            .kubernetes
            .call(|| api.create(&parameters, &replay))
            .await
        {
            Err(error) if is_namespace_terminating(&error) => {
                let note = format!(
                    "its namespace is being deleted, so the events since {} take a replay of your own",
                    replay.spec.since
                );
                context.record(EventReason::EventsMissed, note).await;
                return Ok(());
            }
            Err(error) if code(&error) != Some(409) => {
                let what = format!(
                    "create the EventReplay of the events since {}",
                    replay.spec.since
                );
                return Err(failed(&what, &error));
            }
            _ => {}
        }
        let note = format!(
            "the EventReplay {} sends the events since {}",
            replay.name_any(),
            replay.spec.since
        );
        context.record(EventReason::CatchingUp, note).await;
    }
    status.catch_up = None;
    write(context, status).await
}

fn replay_of(context: &Context<'_>, owed: &CatchUp, until: Timestamp) -> Result<EventReplay> {
    let consumer = &context.key.name;
    let invalid = |rule: garenne_crds::Invalid| Reason::InvalidSpec.because(rule.to_string());
    let mut spec = EventReplaySpec::new(
        consumer.parse().map_err(invalid)?,
        Moment::of(owed.since.0),
        Moment::of(until),
    );
    spec.types = owed
        .types
        .iter()
        .flat_map(|entry| entry.parse())
        .take(100)
        .collect();
    // A second try at a start finds the first. One at a gap may have more to cover.
    let (cause, end) = match owed.is_start {
        true => (START, None),
        false => ("gap", Some(until)),
    };
    let uid = context.object.uid.clone().unwrap_or_default();
    let hash = Uuid::new_v5(
        &Uuid::NAMESPACE_OID,
        json!([uid, owed.since, end]).to_string().as_bytes(),
    );
    let stem = consumer[..consumer.len().min(48)].trim_end_matches(['.', '-']);
    let mut replay = EventReplay::new(&format!("{stem}-{cause}-{:08x}", hash.as_fields().0), spec);
    replay
        .annotations_mut()
        .insert(CATCH_UP.into(), cause.into());
    replay
        .labels_mut()
        .extend(owed.is_start.then(|| (START_OF.into(), consumer.clone())));
    Ok(replay)
}

fn owner(context: &Context<'_>) -> OwnerReference {
    OwnerReference {
        api_version: garenne_crds::API_VERSION.into(),
        kind: "EventConsumer".into(),
        name: context.key.name.clone(),
        uid: context.object.uid.clone().unwrap_or_default(),
        ..Default::default()
    }
}

fn start_of_gap(context: &Context<'_>, bound_at: Option<Timestamp>) -> Timestamp {
    let created = context.meta.creation_timestamp.as_ref().map(|time| time.0);
    whole_seconds(bound_at.or(created).unwrap_or_default() - MARGIN)
}

async fn write(context: &Context<'_>, status: &EventConsumerStatus) -> Result<()> {
    let patch = || json!({"catchUp": status.catch_up});
    context.kubernetes.patch_status(context.object, patch).await
}

fn replays(context: &Context<'_>) -> Api<EventReplay> {
    Api::namespaced(context.kubernetes.client.clone(), &context.key.namespace)
}
