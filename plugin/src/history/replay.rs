//! EventReplays: making one, and reading how far it is. The operator does the rest, so none of this
//! needs a login to the broker. A preview is one with `dryRun`.

use anyhow::{Context, Result, bail, ensure};
use garenne_crds::{
    EventConsumer, EventReplay, EventReplaySpec, Moment, ObjectName, OnHandled, RateLimit,
    ResultIds, Spec, TypePattern, status::TypeCount,
};
use jiff::{SignedDuration, Timestamp};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::{
    cluster::{Cluster, request},
    dead::parse_time,
};

/// An `until` that is no further ahead is waited for.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

/// What a person asks for.
#[derive(clap::Args, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// The EventConsumer that gets the events
    pub consumer: String,
    /// From this long ago (90m, 2d), or from this time (2026-03-01T09:00:00Z), by arrival at the broker
    #[arg(long, value_name = "WHEN")]
    pub since: String,
    /// Up to this long ago, or up to this time [default: now]
    #[arg(long, value_name = "WHEN")]
    pub until: Option<String>,
    /// Only this event type, or those of a wildcard. An AtMostOnce type must be named. May be repeated
    #[arg(long = "type", value_name = "TYPE")]
    pub types: Vec<TypePattern>,
    /// Only the events with this key
    #[arg(long)]
    pub key: Option<String>,
    /// Send at most so many, such as 200/s
    #[arg(long)]
    pub rate: Option<RateLimit>,
    /// Have inboxes and claims run again, once, what they have handled
    #[arg(long)]
    pub run_again: bool,
    /// Give results new ids, so that consumers downstream handle them again too
    #[arg(long, requires = "run_again")]
    pub new_results: bool,
}

/// A replay that may be started.
#[derive(Serialize)]
pub struct Draft {
    pub spec: EventReplaySpec,
    /// What will and will not run again.
    pub notes: Vec<String>,
}

/// How far a replay is.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub events: u64,
    pub types: Vec<TypeCount>,
    pub is_complete: bool,
    /// Why it has ended unfinished.
    pub failure: Option<String>,
    /// Why it does not advance now.
    pub hold_up: Option<String>,
    /// Whether an operator is at work on it, if only by waiting for pods.
    pub is_running: bool,
    pub warnings: Vec<String>,
}

impl Request {
    pub async fn draft(self, cluster: &Cluster) -> Result<Draft> {
        cluster.client()?;
        let consumer = cluster.find_consumer(&self.consumer).await??;
        let now = Timestamp::now();
        let time = |flag, text: &str| {
            parse_time(text, now).map_err(|advice| anyhow::anyhow!("{flag}: {advice}"))
        };
        let since = time("since", &self.since)?;
        let until = self
            .until
            .as_deref()
            .map(|text| time("until", text))
            .transpose()?;
        ensure!(
            since <= now && until.is_none_or(|until| until <= now + CLOCK_SKEW),
            "the range lies in the future: it is {now:.0} now"
        );
        // The second that has begun belongs to the range.
        let until = until.unwrap_or(now + SignedDuration::from_secs(1));
        let spec = EventReplaySpec {
            types: self.types,
            key: self.key,
            rate: self.rate,
            handled: if self.run_again {
                OnHandled::RunAgain
            } else {
                OnHandled::Skip
            },
            results: if self.new_results {
                ResultIds::New
            } else {
                ResultIds::Same
            },
            ..EventReplaySpec::new(
                consumer.name_any().parse()?,
                Moment::of(since),
                Moment::of(until),
            )
        };
        if let Some(broken) = spec.violations("").first() {
            bail!(
                "{} {}",
                broken.field.trim_start_matches("spec."),
                broken.message
            );
        }
        Ok(Draft {
            notes: notes(&spec, &consumer),
            spec,
        })
    }
}

fn notes(spec: &EventReplaySpec, consumer: &EventConsumer) -> Vec<String> {
    let mut notes = vec![match spec.handled {
        OnHandled::Skip => "Inboxes and claims drop the events that they still know. A handler that has neither runs again.",
        OnHandled::RunAgain => "Every handler runs again, also behind an inbox or a claim.",
    }.to_owned()];
    let entries = || spec.entries(&consumer.spec);
    if entries().any(|entry| consumer.spec.result_type_of(entry).is_some()) {
        notes.push(
            match spec.results {
                ResultIds::Same => "Results keep their ids, so inboxes downstream drop them.",
                ResultIds::New => "Results get new ids, so consumers downstream handle them again.",
            }
            .into(),
        );
    }
    for entry in entries().filter(|it| it.delivery == garenne_crds::DeliveryGuarantee::AtMostOnce) {
        let name = &entry.event_type;
        let is_named = spec
            .types
            .iter()
            .any(|it| name.covers(it) && !spec.leaves_out(entry, it));
        notes.push(match is_named {
            true => format!(
                "{name} is AtMostOnce: without a claim, its events go to the dead queue unseen."
            ),
            false => format!("{name} is AtMostOnce, and is left out unless it is named."),
        });
    }
    if consumer.spec.ordering.is_some() {
        notes.push(
            "The consumer keeps an order, and gets these events after later ones of their keys."
                .into(),
        );
    }
    notes
}

/// Makes the EventReplay, and gives its name and whether it is new. The same spec has the same name,
/// so asking twice runs it once.
pub async fn start(
    cluster: &Cluster,
    spec: EventReplaySpec,
    name: Option<ObjectName>,
) -> Result<(ObjectName, bool)> {
    let (infix, hash) = match spec.dry_run {
        true => ("preview-", Uuid::new_v4()),
        false => (
            "",
            Uuid::new_v5(&Uuid::NAMESPACE_OID, json!(spec).to_string().as_bytes()),
        ),
    };
    let consumer = &spec.consumer_ref.name;
    let stem = consumer[..consumer.len().min(45)].trim_end_matches(['.', '-']);
    let name = name.map_or_else(
        || format!("{stem}-{infix}{:08x}", hash.as_fields().0).parse(),
        Ok,
    )?;
    if let Some(existing) = cluster.get::<EventReplay>(&name).await? {
        ensure!(
            existing.spec == spec,
            "the EventReplay {name} exists with another spec: choose another name"
        );
        return Ok((name, false));
    }
    let replay = EventReplay::new(&name, spec);
    request(
        "create an EventReplay",
        api(cluster)?.create(&Default::default(), &replay),
    )
    .await?;
    Ok((name, true))
}

pub async fn standing(cluster: &Cluster, name: &ObjectName) -> Result<Standing> {
    let replay = cluster.get::<EventReplay>(name).await?;
    let replay = replay
        .with_context(|| format!("the EventReplay {name} was deleted, which has stopped it"))?;
    let status = replay.status.unwrap_or_default();
    let conditions = &status.progress.conditions;
    let holds = |kind| {
        conditions
            .iter()
            .any(|it| it.type_ == kind && it.status == "True")
    };
    let ready = conditions.iter().find(|it| it.type_ == "Ready");
    let message = ready.map_or("no operator has seen it yet", |it| &it.message);
    let is_running = ready.is_some_and(|it| it.reason == "Replaying");
    let is_waiting =
        status.finished_at.is_none() && (!is_running || message.starts_with("waiting"));
    Ok(Standing {
        events: status.events.unwrap_or(0),
        is_complete: holds("Complete"),
        failure: holds("Failed").then(|| message.into()),
        hold_up: is_waiting.then(|| message.into()),
        is_running,
        warnings: status.warnings.into_iter().map(|it| it.message).collect(),
        types: status.types,
    })
}

/// Deletes the EventReplay. What it has sent stays sent.
pub async fn stop(cluster: &Cluster, name: &ObjectName) -> Result<()> {
    let api = api(cluster)?;
    request(
        "delete the EventReplay",
        api.delete(name, &Default::default()),
    )
    .await
    .map(drop)
}

fn api(cluster: &Cluster) -> Result<Api<EventReplay>> {
    Ok(Api::namespaced(cluster.client()?, cluster.namespace()))
}
