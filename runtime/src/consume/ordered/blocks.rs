//! Showing what holds a partition's events up: in health, in metrics, and by notices on the broker,
//! which is all that a pod can reach.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use garenne_amqp::{
    letter::block::{Block, Command, Extent, Verb},
    message::{Message, headers},
};
use garenne_crds::topology::{MOST_NOTICES, NOTICE_MILLIS};
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    held::Held,
    lanes::Lanes,
    table::{BlockReason, Entry, Table},
    wait::WaitState,
};
use crate::{
    error::{Error, ErrorKind},
    handler::Failure,
    health::{HealthHandle, HealthRegistry, STALLED_AFTER},
    telemetry::metrics::{self, Level},
    transport::{Channel, PartitionBlocks},
};

const NOTICE_INTERVAL: Duration = Duration::from_millis(NOTICE_MILLIS as u64 / 3);
/// A notice of a larger event has no body.
const LARGEST_BODY: usize = 64 << 10;
/// A key that a pointer finds may have any length.
const LONGEST_KEY: usize = 255;

/// The events of a partition at one moment.
pub(super) struct Holding<'a> {
    pub held: &'a BTreeMap<u64, Held>,
    pub lanes: &'a Lanes,
    pub waits: &'a BTreeMap<u64, WaitState>,
    pub window: u16,
}

pub(super) struct Blocks {
    partition: usize,
    blocked: HealthHandle,
    full: HealthHandle,
    blocked_gauge: Level,
    full_gauge: Level,
    full_since: Option<Instant>,
    stuck_since: Option<Instant>,
    /// An event blocks its key.
    pub any: bool,
    /// Nothing is shown.
    is_clear: bool,
    next_notices: Instant,
    sending: Option<AbortOnDropHandle<()>>,
}

/// Says that this event blocks its key, as its dead letter would say why it died.
pub(super) fn notice(
    entry: &Entry,
    held: &Held,
    failure: &Failure,
    earlier: Option<&Message>,
) -> Message {
    let host = &entry.pipeline.settler.host;
    let mut notice = held.original(entry).for_notice(failure, host);
    notice.properties.message_id = Some(held.id().into());
    if let Some(since) = earlier.and_then(|it| it.properties.headers.text(headers::DEAD_AT)) {
        notice.properties.headers.insert(headers::DEAD_AT, since);
    }
    notice
}

impl Holding<'_> {
    /// Whether the window has no room, and no event in it can go on.
    fn is_stuck(&self) -> bool {
        self.held.len() >= self.window.into() && self.waits.len() >= self.lanes.started()
    }

    /// Whether a few keys fill the window, so that handlers stand idle. Their events end and come
    /// all the time, so it is seldom full to the last place.
    fn is_crowded(&self, handlers: u16) -> bool {
        let started = self.lanes.started();
        let behind = self.held.len() - started;
        10 * behind >= 9 * usize::from(self.window)
            && started.saturating_sub(self.waits.len()) < handlers.into()
    }
}

impl Blocks {
    pub fn new(consumer: &Arc<str>, partition: usize, health: &HealthRegistry) -> Self {
        Self {
            partition,
            blocked: health.register_up(),
            full: health.register_up(),
            blocked_gauge: metrics::blocked_events(consumer, partition),
            full_gauge: metrics::partition_full(consumer, partition),
            full_since: None,
            stuck_since: None,
            any: false,
            is_clear: true,
            next_notices: Instant::now(),
            sending: None,
        }
    }

    /// Call it at every change, and each second.
    pub fn show(&mut self, holding: &Holding, table: &Table, channel: &dyn Channel) {
        let is_crowded = holding.is_crowded(table.unlisted.config.prefetch);
        let is_clear = holding.waits.is_empty() && !is_crowded;
        if std::mem::replace(&mut self.is_clear, is_clear) && is_clear {
            return;
        }
        let waits = holding.waits.values();
        let notices: Vec<_> = waits.clone().filter_map(|it| it.notice.as_ref()).collect();
        self.show_blocked(&notices, table);
        if !notices.is_empty() && Instant::now() >= self.next_notices {
            self.send_notices(holding, table);
        }
        self.show_full(holding, is_crowded, table);

        let waits_for_a_person = |it: &&WaitState| it.notice.is_some() || it.block_reason.is_some();
        let is_still = waits.filter(waits_for_a_person).count() >= holding.lanes.started();
        channel.report_blocks(PartitionBlocks {
            held: is_still.then_some(holding.held.len()),
            notices: &notices,
        });
    }

    /// The notice of an event as it goes to the broker now, perhaps as the answer to a command.
    pub fn announcement(&self, holding: &Holding, tag: u64, answers: Option<Command>) -> Message {
        let held = &holding.held[&tag];
        let notice = holding.waits.get(&tag).and_then(|it| it.notice.clone());
        let mut letter = notice.unwrap_or_default();
        letter.properties.priority = None;
        let wants_body = match &answers {
            Some(command) => command.verb == Verb::Show,
            None => held.event.size() <= LARGEST_BODY,
        };
        let whole = wants_body.then(|| held.event.whole().ok()).flatten();
        let has_body = whole.is_some();
        letter.body = whole.map(|it| it.message.body.clone()).unwrap_or_default();
        letter.properties.content_encoding.take_if(|_| !has_body);
        let shorten = |key: &str| key[..key.floor_char_boundary(LONGEST_KEY)].into();
        let extent = Extent {
            partition: self.partition,
            key: held.lane.key().map(shorten),
            waiting: holding.lanes.waiting(&held.lane),
            held: holding.held.len(),
            window: holding.window,
        };
        let block = Block {
            event: held.reference().clone(),
            at: Timestamp::now(),
            extent,
            has_body,
            answers,
        };
        block.write(letter)
    }

    fn show_blocked(&mut self, notices: &[&Message], table: &Table) {
        self.any = !notices.is_empty();
        self.blocked_gauge.set(notices.len());
        let Some(Message { properties, .. }) = notices.first() else {
            return self.blocked.up();
        };
        let id = properties.message_id.as_deref().unwrap_or_default();
        let code = properties
            .headers
            .text(headers::ERROR_CODE)
            .unwrap_or_default();
        let why = format!(
            "event {id:?} blocks its key in {} with {code} ({} in all): fix the cause, or use \
             `kubectl garenne dead skip` or `dead edit`",
            table.layout.queues.work.queue,
            notices.len(),
        );
        self.blocked.notice(Error::new(ErrorKind::KeyBlocked, why));
    }

    fn send_notices(&mut self, holding: &Holding, table: &Table) {
        self.next_notices = Instant::now() + NOTICE_INTERVAL;
        let blocking = holding.waits.iter().filter(|(_, it)| it.notice.is_some());
        // A notice that follows an answer would say that the block has come back.
        let is_settling = |held: &Held| held.is_commanded || held.is_skipped;
        let blocking = blocking.filter(|(tag, _)| !is_settling(&holding.held[tag]));
        let first = blocking.take(MOST_NOTICES as usize);
        let notices = Vec::from_iter(first.map(|(&tag, _)| self.announcement(holding, tag, None)));
        let (entry, queue) = (table.unlisted.clone(), table.notices.clone());
        let send = async move {
            let sent = join_all(notices.into_iter().map(|it| entry.send(&queue, it))).await;
            if let Some(error) = sent.into_iter().find_map(Result::err) {
                entry.report(error, "announcing a block");
            }
        };
        self.sending = Some(AbortOnDropHandle::new(tokio::spawn(send)));
    }

    fn show_full(&mut self, holding: &Holding, is_crowded: bool, table: &Table) {
        let is_stuck = holding.is_stuck();
        let now = Instant::now();
        self.full_since = (is_stuck || is_crowded).then(|| self.full_since.unwrap_or(now));
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(now));
        let has_lasted = |since: Option<Instant>| since.is_some_and(|it| now - it >= STALLED_AFTER);
        // A backlog of a few keys crowds it too, and is soon gone.
        let is_full = is_stuck || has_lasted(self.full_since);
        self.full_gauge.set(is_full.into());
        if !is_full {
            return self.full.up();
        }
        let why = format!(
            "other keys wait in {}: events that are slow or cannot be handled now, and the later \
             ones of their keys, fill the window of {}",
            table.layout.queues.work.queue, holding.window
        );
        let why = Error::new(ErrorKind::PartitionFull, why);
        let mut reasons = holding
            .waits
            .values()
            .map(|wait_state| wait_state.block_reason);
        let is_meant = table.is_paused() || reasons.any(|it| it == Some(BlockReason::Suspended));
        if has_lasted(self.stuck_since) && !is_meant {
            self.full.stalled(why);
        } else {
            self.full.notice(why);
        }
    }
}
