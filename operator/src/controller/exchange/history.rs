//! Keeps an exchange's stream bound, and reports what it holds.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use garenne_crds::{
    EventExchange, ExchangeName, TypeName,
    status::{EventExchangeStatus, HistoryStatus},
    topology::{SEGMENT_ARGUMENT, history_stream},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio_util::task::AbortOnDropHandle;

use super::ExchangeReconciler;
use crate::{
    broker::{Extent, POLL_INTERVAL, VhostClient},
    controller::{context::Context, kubernetes::client::EventReason, status::whole_seconds},
    key::Key,
    metrics::{self, Sample},
    plan::{
        change::Change,
        exchange::history,
        snapshot::{QueueRow, Snapshot},
    },
    problem::{Problem, Reason, Result},
};

const MEASURE_INTERVAL: Duration = Duration::from_secs(30);
const MOST_UNTAKEN: usize = 100;

#[derive(Default)]
pub struct State {
    /// Absent without `history`, and while the broker cannot be listed.
    pub is_up: Option<bool>,
    /// The id of the stream that the rest is about.
    stream: Option<String>,
    /// It runs beside the reconciles, since a stream that is down answers nothing.
    measuring: Option<AbortOnDropHandle<Result<Extent>>>,
    measured: Option<(Instant, Result<Extent>)>,
}

impl ExchangeReconciler {
    /// Gives why events are not being recorded. Nothing else waits for that.
    pub(super) async fn keep_history(
        &self,
        resource: &EventExchange,
        name: &ExchangeName,
        client: &Arc<VhostClient>,
        context: &mut Context<'_>,
        status: &mut EventExchangeStatus,
        state: &mut State,
    ) -> Option<Problem> {
        let bound = self
            .bind_history(resource, name, client, context, status)
            .await;
        let is_wanted = resource.spec.history.is_some();
        let snapshot = match client.snapshot(*context.applied_at).await {
            Ok(snapshot) => snapshot,
            Err(problem) => return Some(problem),
        };
        let mut problem = bound.err();
        match snapshot
            .queue(&history_stream(name))
            .filter(|row| row.kind == "stream")
        {
            Some(row) => {
                let shown = status.history.get_or_insert_default();
                let at = Timestamp::now() - snapshot.definitions.at.elapsed();
                history::observe(
                    shown,
                    history::binding(name, &snapshot).is_some(),
                    whole_seconds(at),
                );
                shown.untaken_types = self.untaken_types(context.key);
                let measured = state.measure(client, row, shown).await;
                problem = problem.or(measured.err().filter(|_| is_wanted));
            }
            None => status.history = None,
        }
        state.is_up = is_wanted.then_some(problem.is_none());
        problem
    }

    async fn bind_history(
        &self,
        resource: &EventExchange,
        name: &ExchangeName,
        client: &VhostClient,
        context: &mut Context<'_>,
        status: &mut EventExchangeStatus,
    ) -> Result<()> {
        let new_id = uuid::Uuid::new_v4().to_string();
        let plan = |snapshot: &Snapshot| match (
            &resource.spec.history,
            history::binding(name, snapshot),
        ) {
            (Some(wanted), _) => history::converge(name, wanted, &new_id, snapshot),
            (None, Some(row)) if !self.is_recorded_by_another(resource, name, status) => {
                Ok(vec![Change::Unbind(row.clone())])
            }
            (None, _) => Ok(Vec::new()),
        };
        let (snapshot, changes) = context.plan(client, plan, |changes| changes).await?;
        let binds = changes
            .iter()
            .any(|change| change.key_bound_on(name).is_some());
        let is_repair = binds && status.history.is_some() && !context.is_new_generation;
        if let Some(shown) = status.history.as_mut().filter(|_| binds) {
            history::observe(shown, false, Timestamp::now());
        }
        let applied = context.apply(client, name, &snapshot, &changes).await;
        applied.map_err(|problem| match problem.reason {
            Reason::BrokerError | Reason::BrokerForbidden => {
                Reason::HistoryRefused.because(format!(
                    "{}. If the host allows no streams, remove spec.history",
                    problem.message
                ))
            }
            _ => problem,
        })?;
        if changes
            .iter()
            .any(|change| change.declared_queue().is_some())
        {
            status.history = None;
        }
        if is_repair {
            let done = changes.iter().map(Change::to_string).collect();
            context
                .record_each(
                    EventReason::Repaired,
                    "the history lacks events. Had to",
                    done,
                )
                .await;
        }
        Ok(())
    }

    /// Two EventExchanges may mean one exchange.
    fn is_recorded_by_another(
        &self,
        own: &EventExchange,
        name: &ExchangeName,
        status: &EventExchangeStatus,
    ) -> bool {
        let broker_of =
            |status: &EventExchangeStatus| status.broker.as_ref().map(|it| it.id.clone());
        let mut found = false;
        self.cache.exchanges.each(|key, other, _| {
            let broker = other.status.as_ref().and_then(broker_of);
            found |= other.spec.history.is_some()
                && other.spec.broker.vhost == own.spec.broker.vhost
                && other.spec.exchange_name(&key.name).as_ref() == Ok(name)
                && (broker.is_none() || broker == broker_of(status));
        });
        found
    }

    fn untaken_types(&self, exchange: &Key) -> Vec<String> {
        let mut published = BTreeSet::<TypeName>::new();
        let mut taken = BTreeSet::<TypeName>::new();
        self.cache.publishers.each(|key, publisher, _| {
            if key.exchange(&publisher.spec.exchange_ref) == *exchange {
                published.extend(publisher.spec.types().cloned());
            }
        });
        self.cache.consumers.each(|key, consumer, _| {
            let is_served = consumer
                .status
                .as_ref()
                .is_some_and(|it| it.binding.is_some());
            if is_served && key.exchange(&consumer.spec.exchange_ref) == *exchange {
                published.extend(consumer.spec.result_types().into_iter().cloned());
                taken.extend(consumer.spec.types().cloned());
            }
        });
        let untaken = published.difference(&taken);
        let untaken = untaken.filter(|name| !taken.iter().any(|entry| entry.covers(name)));
        untaken
            .take(MOST_UNTAKEN)
            .map(ToString::to_string)
            .collect()
    }
}

impl State {
    async fn measure(
        &mut self,
        client: &Arc<VhostClient>,
        row: &QueueRow,
        shown: &mut HistoryStatus,
    ) -> Result<()> {
        let down = |why: &str| {
            Reason::HistoryDown.because(format!(
                "the stream {} {why}, and publishes hang until it is back. Start its nodes, or \
                 remove spec.history, which frees new publishes",
                row.name
            ))
        };
        let id = Some(history::id_of(row).unwrap_or_default().to_owned());
        if self.stream != id {
            *self = Self {
                stream: id,
                ..Self::default()
            };
        }
        let earlier = (
            shown.since.take(),
            shown.messages.take(),
            shown.bytes.take(),
        );
        if matches!(row.state.as_str(), "down" | "minority") {
            (self.measuring, self.measured) = (None, None);
            return Err(down("is down"));
        }
        let is_due = |(at, outcome): &(Instant, Result<Extent>)| {
            outcome.is_err() || at.elapsed() > MEASURE_INTERVAL
        };
        if self.measuring.is_none() && self.measured.as_ref().is_none_or(is_due) {
            let earlier = self.measured.as_ref().and_then(|(_, it)| it.clone().ok());
            let (client, stream) = (client.clone(), row.name.clone());
            let task = tokio::spawn(async move { client.measure_history(&stream, earlier).await });
            self.measuring = Some(AbortOnDropHandle::new(task));
        }
        // The first one writes the message at which a new history starts, so Ready waits for it.
        let patience = if self.measured.is_none() {
            POLL_INTERVAL
        } else {
            Duration::ZERO
        };
        if let Some(task) = &mut self.measuring
            && let Ok(joined) = tokio::time::timeout(patience, task).await
        {
            self.measuring = None;
            self.measured = joined.ok().map(|outcome| (Instant::now(), outcome));
        }
        let extent = match &self.measured {
            Some((_, Ok(extent))) => extent,
            Some((_, Err(problem))) => {
                return Err(down(&format!("cannot be read ({})", problem.message)));
            }
            // The search of a long history takes a new operator a while.
            None if earlier.0.is_some() => {
                (shown.since, shown.messages, shown.bytes) = earlier;
                return Ok(());
            }
            None => return Err(down("has yet to answer")),
        };
        let segment = row
            .arguments
            .get(SEGMENT_ARGUMENT)
            .and_then(|it| it.as_u64());
        shown.since = Some(Time(extent.since));
        shown.messages = Some(extent.messages);
        shown.bytes = segment
            .zip(extent.segments)
            .map(|(size, count)| size * count);
        shown.gaps.retain(|gap| {
            gap.until
                .as_ref()
                .is_none_or(|until| until.0 >= extent.since)
        });
        Ok(())
    }
}

pub fn samples(status: &EventExchangeStatus, state: &State) -> impl Iterator<Item = Sample> {
    let up = state
        .is_up
        .map(|is_up| metrics::HISTORY_UP.sample(&[], is_up.into()));
    let since = status.history.as_ref().and_then(|it| it.since.as_ref());
    let since =
        since.map(|time| metrics::HISTORY_SINCE.sample(&[], time.0.as_second().unsigned_abs()));
    up.into_iter().chain(since)
}
