//! Sharing the partitions evenly between processes.
//!
//! The broker gives a partition to the process that has waited longest, so the first would keep them
//! all. One that has more than its share therefore leaves those that it got last, and lines up again.
//! Each goes down the line until it reaches a process that has room.
//!
//! The broker does not count those that stand by, so each process also subscribes to an empty queue.
//! One that is sick does not, and has no share while any other is counted.

mod pacing;
mod sickness;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Waker},
    time::Duration,
};

use garenne_amqp::client::Hold;
use garenne_crds::binding::OrderingBinding;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::{pacing::Pacing, sickness::Sickness};
use super::table::Tables;
use crate::{
    config::LiveBinding,
    consume::admit::pause::Pause,
    error::Error,
    telemetry::metrics::{self, Level},
    transport::{Channel, Connection},
};

const INTERVAL: Duration = Duration::from_secs(1);

/// The partitions that deliver to this process, in the order in which they began, each with what
/// tells it to leave.
#[derive(Default)]
pub(crate) struct ActivePartitions(Mutex<Vec<(usize, CancellationToken)>>);

/// One of them, for as long as it lives.
pub(crate) struct Active<'a> {
    all: &'a ActivePartitions,
    number: usize,
    _gauge: Level,
}

impl ActivePartitions {
    pub(crate) fn add(
        &self,
        consumer: &Arc<str>,
        number: usize,
        leave: CancellationToken,
    ) -> Active<'_> {
        tracing::info!(consumer = &**consumer, partition = number, "active");
        self.list().push((number, leave));
        let mut gauge = metrics::partition_active(consumer, number);
        gauge.set(1);
        Active {
            all: self,
            number,
            _gauge: gauge,
        }
    }

    /// Gives whether it had more.
    fn keep(&self, share: usize) -> bool {
        let list = self.list();
        let staying = list.iter().filter(|(_, leave)| !leave.is_cancelled());
        let surplus = Vec::from_iter(staying.skip(share));
        for (partition, leave) in &surplus {
            tracing::info!(partition, share, "giving a partition to another process");
            leave.cancel();
        }
        !surplus.is_empty()
    }

    fn list(&self) -> MutexGuard<'_, Vec<(usize, CancellationToken)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Active<'_> {
    fn drop(&mut self) {
        self.all.list().retain(|(number, _)| *number != self.number);
    }
}

pub(crate) struct Rebalancer {
    pub binding: LiveBinding,
    pub tables: Arc<Tables>,
    pub active: Arc<ActivePartitions>,
    pub connection: Arc<dyn Connection>,
}

impl Rebalancer {
    /// Runs until it is dropped.
    pub async fn run(self) {
        let mut channel = None;
        let mut pacing = Pacing::default();
        let mut sickness = Sickness::default();
        let mut was_sick = false;
        loop {
            self.tables.end_untried_pauses();
            let is_paused = self.tables.any_pause(Pause::is_active);
            let is_unresolved = self.tables.any_pause(Pause::is_unresolved);
            let is_sick = sickness.observe(is_paused, is_unresolved, Instant::now());
            if std::mem::replace(&mut was_sick, is_sick) == is_sick {
                // Each partition reports an outage itself.
                let _ = self
                    .give_up_surplus(&mut channel, &mut pacing, is_sick)
                    .await;
            } else if let Some(channel) = channel.take() {
                // The interval lets the broker stop counting this process.
                channel.close().await;
            }
            sleep(INTERVAL).await;
        }
    }

    async fn give_up_surplus(
        &self,
        kept: &mut Option<Arc<dyn Channel>>,
        pacing: &mut Pacing,
        is_sick: bool,
    ) -> Result<(), Error> {
        let channel = kept.take().filter(|channel| is_open(&**channel));
        // A process that lines up for no partition must not be counted.
        let is_in_line = self.tables.of(&self.binding.current(), 0).is_some();
        let Some(OrderingBinding {
            pods: Some(queue),
            partitions,
            ..
        }) = self.binding.ordering().filter(|_| is_in_line)
        else {
            return Ok(());
        };
        let channel = match channel {
            Some(channel) => channel,
            None => {
                let channel = self.connection.open_channel(&queue, 1).await?;
                if !is_sick {
                    channel.subscribe(Hold::Limited).await?;
                }
                channel
            }
        };
        let channel = kept.insert(channel);
        let least_share = usize::from(!is_sick);
        if self.active.list().len() <= least_share {
            return Ok(());
        }
        // A queue that is slow to answer is said to have none.
        let processes = channel.subscribers().await?;
        if processes > 0 && pacing.may_give_up(processes) {
            let share = match is_sick {
                true => 0,
                false => partitions.len().div_ceil(processes),
            };
            pacing.note(self.active.keep(share));
        }
        Ok(())
    }
}

/// A subscription that the broker has ended shows only once it is polled.
fn is_open(channel: &dyn Channel) -> bool {
    let cx = &mut Context::from_waker(Waker::noop());
    channel.poll_delivery(cx).is_pending() && channel.poll_closed(cx).is_pending()
}
