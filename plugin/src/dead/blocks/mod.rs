//! The events that block their keys. Their notices read like dead letters with the reason `blocked`,
//! but the events are still in their partitions.

mod command;

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use anyhow::Result;
use garenne_amqp::{
    client::QueueChannel,
    letter::{
        DeadLetter,
        block::{Block, Extent, Verb},
    },
    message::{Message, headers},
};
use garenne_crds::binding::EventBinding;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::command::Settling;
use super::{
    queues::DeadQueues,
    search::{MissingIds, Monitor, for_each},
    selection::{BLOCKED, Selection},
};
use crate::{broker::TIMEOUT, text::count};

const ADVICE: &str = "fix the cause, or use `dead skip` or `dead edit`";

/// An event that blocks its key.
pub struct Blocking {
    /// Its entry.
    pub event: EventBinding,
    /// The event as a letter. One of over 64 KiB has no body until [`Settling::fetch_body`].
    pub notice: DeadLetter,
}

/// What a block holds back, and since when.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BlockSummary {
    /// When it began to block in the pod that has it now.
    pub since: Option<Timestamp>,
    /// Its key, and the state of its window.
    #[serde(flatten)]
    pub extent: Extent,
}

impl BlockSummary {
    /// Gives nothing for a dead letter, and for the notice of a pod that says no more than that.
    pub fn of(notice: &DeadLetter) -> Option<Self> {
        let block = Block::read(&notice.message).filter(|_| notice.reason() == BLOCKED)?;
        Some(Self {
            since: notice.at(),
            extent: block.extent,
        })
    }
}

/// The selected events that block their keys, with the longest block first.
pub async fn list(queues: &DeadQueues, selection: &Selection) -> Result<Vec<Blocking>> {
    let (Some(ordering), Some(shared)) = (&queues.binding.options.ordering, &queues.shared) else {
        return Ok(Vec::new());
    };
    // Notices outlast their block for a while, so only the latest word on an event counts.
    let mut latest = BTreeMap::new();
    let note = |message| {
        let block = Block::read(&message);
        let verb = block
            .as_ref()
            .and_then(|it| Some(it.answers.as_ref()?.verb));
        if verb == Some(Verb::Show) {
            return;
        }
        let notice = DeadLetter::new(message);
        let at = block.as_ref().map(|block| block.at);
        let name = || (notice.routing_key().map(String::from), notice.id.clone());
        let identity = block.map(|block| block.event).ok_or_else(name);
        if latest
            .get(&identity)
            .is_none_or(|(earlier, _)| *earlier <= at)
        {
            latest.insert(identity, (at, verb.is_none().then_some(notice)));
        }
    };
    look(queues, &ordering.blocked.queue, note).await?;

    let notices = latest.into_values().filter_map(|(_, notice)| notice);
    let mut all = Vec::from_iter(notices.map(|notice| Blocking {
        event: queues.entry_of(shared, &notice).clone(),
        notice,
    }));
    all.retain(|it| selection.matches(&it.event, &it.notice));
    all.sort_by_key(|it| it.notice.at());
    Ok(all)
}

/// What pods have last said of each kind of event whose order the broker does not keep.
pub async fn order_warnings(queues: &DeadQueues) -> Result<Vec<String>> {
    let ordering = queues.binding.options.ordering.as_ref();
    let Some(warnings) = ordering.and_then(|it| it.warnings.as_ref()) else {
        return Ok(Vec::new());
    };
    let mut latest = BTreeMap::new();
    let note = |warning: Message| {
        let text = |name| warning.properties.headers.scalar(name);
        latest.insert(text(headers::ERROR_CODE), text(headers::ERROR_DETAIL));
    };
    look(queues, &warnings.queue, note).await?;
    Ok(latest.into_values().flatten().collect())
}

/// As [`for_each`], with the selected blocks after the letters.
pub async fn for_each_with_blocks(
    queues: &DeadQueues,
    selection: &Selection,
    monitor: &impl Monitor,
    mut visit: impl FnMut(&EventBinding, &DeadLetter) -> Result<ControlFlow<()>>,
) -> Result<MissingIds> {
    let mut wanted = selection.limit.unwrap_or(u64::MAX);
    let mut visit = |event: &EventBinding, letter: &DeadLetter| {
        if wanted == 0 {
            return Ok(ControlFlow::Break(()));
        }
        let flow = visit(event, letter)?;
        wanted = if flow.is_break() { 0 } else { wanted - 1 };
        Ok(flow)
    };
    let mut missing = for_each(queues, selection, monitor, &mut visit).await?;
    let mut visited = Ok(());
    let note = |event: &EventBinding, notice: &DeadLetter| {
        missing.remove(&notice.id);
        if visited.is_ok() {
            visited = visit(event, notice).map(drop);
        }
    };
    explain(queues, selection, monitor, note).await?;
    visited.map(|()| missing)
}

/// Shows `visit` the selected blocks, and tells the user what to do about them.
pub(super) async fn explain(
    queues: &DeadQueues,
    selection: &Selection,
    monitor: &impl Monitor,
    mut visit: impl FnMut(&EventBinding, &DeadLetter),
) -> Result<()> {
    let blocks = list(queues, selection).await?;
    blocks.iter().for_each(|it| visit(&it.event, &it.notice));
    if !blocks.is_empty() {
        monitor.notify(&format!(
            "note: {} has {}. Such an event is not dead, and cannot be replayed or purged: {ADVICE}",
            queues.resource_name(),
            count(blocks.len(), "blocking event"),
        ));
    }
    Ok(())
}

/// Shows `visit` the messages of a queue that pods write to, and puts all back.
async fn look(queues: &DeadQueues, queue: &str, mut visit: impl FnMut(Message)) -> Result<()> {
    let read = async {
        let channel = QueueChannel::open(&queues.connection, queue, 1, TIMEOUT).await?;
        channel.wait_for_other_readers().await?;
        // Pods go on adding to it, so it stops at the number that there was at first.
        let mut left = usize::MAX;
        while left > 0
            && let Some(incoming) = channel.get().await?
        {
            left = (left - 1).min(channel.left_by_get());
            visit(Arc::unwrap_or_clone(incoming.message));
        }
        channel.close().await
    };
    Ok(read
        .await
        .map_err(|error| error.during(format_args!("reading {queue}")))?)
}
