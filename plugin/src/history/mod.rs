//! An exchange's history: reading it with the exchange's own login, and asking the operator to replay
//! a part of it.

pub mod replay;
pub mod trace;

use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result, anyhow, bail, ensure};
use garenne_amqp::{
    ErrorKind,
    history::{History, Stored},
    letter::DeadLetter,
};
use garenne_crds::{
    EventConsumerSpec, EventExchange, OnUnroutable,
    binding::{Binding, EventBinding, Routing},
    topology::history_stream,
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use crate::{
    broker::{self, TIMEOUT},
    cluster::Cluster,
    dead::{self, Interrupted, Monitor, Selection},
};

/// The history of one EventExchange, as far as it went when it was opened.
pub struct Archive {
    exchange: EventExchange,
    history: History,
    /// An entry for all types, as the filters of dead letters need one.
    entry: EventBinding,
}

/// What a listing shows of a stored event. It holds nothing of the payload.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub offset: u64,
    pub id: String,
    pub r#type: String,
    /// The event's own time. A stream does not tell when a message came.
    pub occurred_at: Option<Timestamp>,
    pub key: Option<String>,
    pub correlation_id: Option<String>,
    pub tenant_id: Option<String>,
}

/// A stored event, read as far as its format allows.
pub struct Event {
    pub summary: Summary,
    pub letter: DeadLetter,
    entry: EventBinding,
}

/// The EventExchange of this name or, with none, the namespace's one with history.
pub async fn find_exchange(cluster: &Cluster, name: Option<&str>) -> Result<EventExchange> {
    let place = cluster.place();
    if let Some(name) = name {
        let name = name.rsplit('/').next().unwrap_or(name);
        let parsed = name
            .parse()
            .context("that is no name of an EventExchange")?;
        let found = cluster.get(&parsed).await?;
        return found.with_context(|| format!("{place} has no EventExchange {name}"));
    }
    let mut all = cluster.list_readable::<EventExchange>().await?;
    all.retain(|it| {
        it.spec.history.is_some() || it.status.as_ref().is_some_and(|it| it.history.is_some())
    });
    let names = Vec::from_iter(all.iter().map(ResourceExt::name_any)).join(", ");
    ensure!(
        all.len() <= 1,
        "several exchanges have a history, so pass --exchange: {names}"
    );
    all.pop().with_context(|| {
        format!("{place} has no EventExchange with history: choose another with -n")
    })
}

impl Archive {
    /// `url` overrides the parts of the broker's address that it names.
    pub async fn open(
        cluster: &Cluster,
        exchange: EventExchange,
        url: Option<&str>,
    ) -> Result<Self> {
        let resource = exchange.name_any();
        let name = exchange.spec.exchange_name(&resource)?;
        let login = dead::login(cluster, &exchange).await;
        let endpoint = login.with_context(|| {
            format!("a history takes the login of the EventExchange {resource}")
        })?;
        let connection = broker::connect(cluster, endpoint, url).await?;
        let opened = History::open(&connection, &history_stream(&name), TIMEOUT).await;
        let history = opened.map_err(|error| match error.kind {
            ErrorKind::Refused(404) => anyhow!("{resource} has no history: give it spec.history"),
            _ => error.into(),
        })?;
        let spec =
            json!({"exchangeRef": {"name": resource}, "events": [{"type": "*", "format": "Raw"}]});
        let spec: EventConsumerSpec = serde_json::from_value(spec)?;
        let all = Binding::consumer(
            &"history".parse()?,
            &spec,
            &[],
            &name,
            OnUnroutable::Keep,
            Routing::OwnExchange,
        );
        let entry = all
            .consumer
            .and_then(|mut it| it.events.pop())
            .context("it has an entry")?;
        Ok(Self {
            exchange,
            history,
            entry,
        })
    }

    /// Shows `visit` the selected events in their order. The times are those of arrival.
    pub async fn for_each(
        &self,
        selection: &Selection,
        monitor: &impl Monitor,
        mut visit: impl FnMut(&Event) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        ensure!(
            selection.codes.is_empty()
                && selection.reasons.is_empty()
                && selection.locations.is_empty(),
            "--code, --reason and --location are about failures, which a history does not have: \
             see `dead list`"
        );
        let range = self
            .range(selection.since, selection.until, monitor)
            .await?;
        let timeless = Selection {
            since: None,
            until: None,
            ..selection.clone()
        };
        let mut wanted = selection.limit.unwrap_or(u64::MAX);
        let mut reader = self.history.read(range.start, range.end);
        while let Some(batch) = reader.next().await? {
            for event in batch.into_iter().map(|stored| self.read(stored)) {
                if timeless.matches(&event.entry, &event.letter) {
                    wanted -= 1;
                    if visit(&event)?.is_break() || wanted == 0 {
                        return Ok(());
                    }
                }
            }
            report(monitor, reader.position() - range.start, &range)?;
        }
        Ok(())
    }

    pub async fn close(self) {
        self.history.close().await;
    }

    async fn range(
        &self,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
        monitor: &impl Monitor,
    ) -> Result<Range<u64>> {
        let now = Timestamp::now();
        match (since, until) {
            (Some(since), Some(until)) if since >= until => {
                bail!("--until must be later than --since")
            }
            (Some(since), _) if since > now => bail!("--since lies in the future"),
            _ => {}
        }
        let history = &self.history;
        let first = history.first().await?;
        let mut range = first..history.end();
        if let Some(since) = since {
            range.start = history.offset_at(since).await?;
            if range.start <= first {
                let reach = history.reach().await?;
                if since < reach {
                    monitor.notify(&format!(
                        "warning: the history reaches back only to {reach}"
                    ));
                }
            }
        }
        if let Some(until) = until.filter(|until| *until < now) {
            range.end = history.offset_at(until).await?;
        }
        let shown = self.exchange.status.iter().flat_map(|it| &it.history);
        for gap in shown.flat_map(|it| &it.gaps) {
            let end = gap.until.as_ref().map_or(now, |time| time.0);
            if since.is_none_or(|since| since <= end)
                && until.is_none_or(|until| gap.since.0 < until)
            {
                monitor.notify(&format!(
                    "warning: the history may lack the events from {} to {end:.0}",
                    gap.since.0
                ));
            }
        }
        Ok(range)
    }

    fn read(&self, stored: Stored) -> Event {
        let (offset, event_type) = (stored.offset, stored.event_type.clone());
        let began = std::time::SystemTime::now();
        let (format, decoded) = stored.decode().unzip();
        let mut entry = self.entry.clone();
        entry.format = format.unwrap_or(entry.format);
        let letter = stored.into_letter();
        let labels = letter.labels(&entry);
        // An event with no time is given that of its reading.
        let occurred_at = decoded.map(|it| it.occurred_at).filter(|at| *at < began);
        let summary = Summary {
            offset,
            id: letter.id.clone(),
            r#type: event_type,
            occurred_at: occurred_at.and_then(|at| at.try_into().ok()),
            key: labels.key,
            correlation_id: labels.correlation_id,
            tenant_id: labels.tenant_id,
        };
        Event {
            summary,
            letter,
            entry,
        }
    }
}

/// Fails once the user has cancelled.
fn report(monitor: &impl Monitor, done: u64, range: &Range<u64>) -> Result<()> {
    monitor.progress("history", done, range.end.saturating_sub(range.start));
    ensure!(!monitor.is_cancelled(), Interrupted);
    Ok(())
}
