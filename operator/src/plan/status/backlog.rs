//! Whether the events that wait in a consumer's work queues are moving.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use garenne_crds::{
    EventConsumerSpec,
    status::{BACKLOG_STUCK, Backlog, EventStatus, Warning},
    topology::{Role, role_of},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::warnings::warning;
use crate::{
    plan::snapshot::{QueueActivity, Snapshot},
    problem::some_of,
};

/// A backlog is stuck after this, or after a longer `handlerTimeout`.
const PATIENCE: Duration = Duration::from_secs(120);
/// Rates are taken over about this long.
const RATE_SPAN: Duration = Duration::from_secs(60);
/// The broker's figures are up to 5 seconds old, which spoils a rate over less than this.
const SHORTEST_SPAN: Duration = Duration::from_secs(17);
/// What a consumer settles in this many seconds is no backlog, but its work in hand.
const IN_HAND_SECONDS: f64 = 5.0;

/// The recent statistics of each work queue in which events wait.
#[derive(Default)]
pub struct Backlogs {
    connection_id: u64,
    queues: BTreeMap<String, History>,
}

struct History {
    /// The oldest first, and never empty.
    samples: VecDeque<(Instant, QueueActivity)>,
    /// The first sample since which nothing was settled.
    quiet_since: Instant,
    /// Whether it may have been quiet before it was first seen, as after a restart of the operator.
    was_stuck: bool,
}

/// Of one queue, in a second.
struct Rates {
    messages: f64,
    settled: f64,
    growth: f64,
}

impl Backlogs {
    /// Takes in a snapshot. `earlier` are the warnings that the status has so far.
    pub fn observe(
        &mut self,
        consumer: &str,
        is_suspended: impl Fn(Option<&str>) -> bool,
        earlier: &[Warning],
        snapshot: &Snapshot,
    ) {
        let mut known = std::mem::take(&mut self.queues);
        // The broker may have been away, and then no consumer could settle anything.
        if std::mem::replace(&mut self.connection_id, snapshot.connection_id)
            != snapshot.connection_id
        {
            known.clear();
        }
        let Some(activity) = &snapshot.activity else {
            return;
        };
        let stuck = earlier.iter().find(|it| it.reason == BACKLOG_STUCK);
        for row in snapshot
            .all_queues(consumer)
            .filter(|row| row.depth() > Some(0))
        {
            let Some((_, entry, Role::Work)) = role_of(&row.name) else {
                continue;
            };
            let sample = activity.queues.get(&row.name);
            let Some(&sample) = sample.filter(|_| !is_suspended(entry.as_deref())) else {
                continue;
            };
            let mut history = known.remove(&row.name).unwrap_or_else(|| History {
                samples: [(activity.at, sample)].into(),
                quiet_since: activity.at,
                was_stuck: stuck.is_some_and(|it| names_queue(it, &row.name)),
            });
            history.add(activity.at, sample);
            self.queues.insert(row.name.clone(), history);
        }
    }

    /// How those queues move that are behind, once that can be told.
    pub fn estimate(&self, now: Timestamp) -> Option<Backlog> {
        let rates = self.queues.values().filter_map(History::rates);
        let behind = Vec::from_iter(rates.filter(|it| it.messages > it.settled * IN_HAND_SECONDS));
        behind.first()?;
        let per_minute = |rate: fn(&Rates) -> f64| behind.iter().map(rate).sum::<f64>() * 60.0;
        let gone_at = behind.iter().map(|queue| {
            let seconds = (queue.growth < 0.0).then(|| queue.messages / -queue.growth)?;
            now.checked_add(SignedDuration::from_secs(seconds as i64))
                .ok()
        });
        let gone_at: Option<Vec<_>> = gone_at.collect();
        let mut backlog = Backlog::default();
        backlog.settled_per_minute = per_minute(|it| it.settled).ceil() as u64;
        backlog.growth_per_minute = per_minute(|it| it.growth).round() as i64;
        backlog.gone_at = gone_at.into_iter().flatten().max().map(Time);
        Some(backlog)
    }

    /// The warning of the queues in which nothing has been settled for too long.
    pub fn stuck(&self, handler_timeout: Duration, is_ordered: bool) -> Option<Warning> {
        let patience = handler_timeout.max(PATIENCE);
        let stuck = self.queues.iter().filter(|(_, it)| it.is_stuck(patience));
        let names = Vec::from_iter(stuck.map(|(name, _)| name));
        names.first()?;
        let further = match is_ordered {
            true => ", or every key that has events is blocked or waits for a retry",
            false => "",
        };
        let message = format!(
            "events wait in {} and none has been settled for over {:#}. Its pods are down, hang or \
             are paused{further}",
            some_of(&names, ", "),
            SignedDuration::try_from(patience).unwrap_or(SignedDuration::MAX),
        );
        Some(warning(BACKLOG_STUCK, message))
    }
}

/// Whether pods are told to leave the queue of this entry alone. With `ordering` it has none.
pub fn is_suspended(spec: &EventConsumerSpec, events: &[EventStatus], entry: Option<&str>) -> bool {
    let event = events.iter().find(|it| Some(&*it.event_type) == entry);
    event
        .and_then(|it| it.settings.suspend)
        .unwrap_or(spec.suspend)
}

fn names_queue(warning: &Warning, queue: &str) -> bool {
    warning.message.split([' ', ',']).any(|word| word == queue)
}

impl History {
    fn last(&self) -> (Instant, QueueActivity) {
        self.samples[self.samples.len() - 1]
    }

    fn add(&mut self, at: Instant, sample: QueueActivity) {
        let (last_at, last) = self.last();
        if at <= last_at {
            return;
        }
        // A rejection is no ack, and shows only in the depth.
        if sample.acks != last.acks || sample.messages < last.messages {
            self.quiet_since = at;
            self.was_stuck = false;
        }
        if sample.acks < last.acks {
            self.samples.clear();
        }
        self.samples.push_back((at, sample));
        while self
            .samples
            .get(1)
            .is_some_and(|(next, _)| at - *next >= RATE_SPAN)
        {
            self.samples.pop_front();
        }
    }

    fn is_stuck(&self, patience: Duration) -> bool {
        self.was_stuck || self.last().0 - self.quiet_since > patience
    }

    fn rates(&self) -> Option<Rates> {
        let (first_at, first) = self.samples[0];
        let (last_at, last) = self.last();
        let span = Some(last_at - first_at).filter(|span| *span >= SHORTEST_SPAN)?;
        let seconds = span.as_secs_f64();
        Some(Rates {
            messages: last.messages as f64,
            settled: (last.acks - first.acks) as f64 / seconds,
            growth: (last.messages as f64 - first.messages as f64) / seconds,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::plan::{model::Model, snapshot::Activity};

    const QUEUE: &str = "billing.a";

    /// One queue, whose statistics are listed every 10 seconds.
    struct Watched {
        broker: Model,
        backlogs: Backlogs,
        warnings: Vec<Warning>,
        handler_timeout: Duration,
        is_suspended: bool,
    }

    impl Watched {
        fn new() -> Self {
            Self {
                broker: Model::with_queue(QUEUE),
                backlogs: Backlogs::default(),
                warnings: Vec::new(),
                handler_timeout: Duration::from_secs(30),
                is_suspended: false,
            }
        }

        /// Gives whether it is stuck after these samples of messages and acks.
        fn sees(&mut self, samples: impl IntoIterator<Item = (u64, u64)>) -> bool {
            for (messages, acks) in samples {
                self.broker.now += 10;
                self.broker.queues.get_mut(QUEUE).unwrap().sample = Some(messages);
                let mut snapshot = self.broker.snapshot();
                let queues = [(QUEUE.into(), QueueActivity { messages, acks })].into();
                snapshot.activity = Some(Arc::new(Activity {
                    at: snapshot.at,
                    queues,
                }));
                self.backlogs
                    .observe("billing", |_| self.is_suspended, &self.warnings, &snapshot);
                self.warnings = Vec::from_iter(self.backlogs.stuck(self.handler_timeout, false));
            }
            !self.warnings.is_empty()
        }

        /// Settled and growth in a minute, and the seconds that are left.
        fn estimate(&self) -> Option<(u64, i64, Option<i64>)> {
            let it = self.backlogs.estimate(Timestamp::UNIX_EPOCH)?;
            let left = it.gone_at.map(|time| time.0.as_second());
            Some((it.settled_per_minute, it.growth_per_minute, left))
        }
    }

    #[test]
    fn a_backlog_is_stuck_after_both_two_minutes_and_the_handler_timeout() {
        for (handler_timeout, quiet_samples) in [(30, 13), (300, 31)] {
            let mut queue = Watched::new();
            queue.handler_timeout = Duration::from_secs(handler_timeout);
            assert!(!queue.sees([(0, 7); 50]), "an idle queue");
            assert!(!queue.sees((1..=quiet_samples).map(|messages| (messages, 7))));
            assert!(queue.sees([(99, 7)]));
            assert!(!queue.sees([(99, 8)]), "one ack ends it");
        }
    }

    #[test]
    fn a_suspended_queue_is_never_stuck_and_has_its_time_again_when_resumed() {
        let mut queue = Watched::new();
        assert!(queue.sees([(5, 0); 20]));
        queue.is_suspended = true;
        assert!(!queue.sees([(5, 0)]));
        assert!(!queue.sees([(5, 0); 50]));
        assert_eq!(queue.estimate(), None);
        queue.is_suspended = false;
        assert!(!queue.sees([(5, 0); 13]));
    }

    #[test]
    fn the_warning_outlasts_a_restart_of_the_operator_and_an_outage_of_the_broker_causes_none() {
        let mut queue = Watched::new();
        assert!(!queue.sees([(5, 0)]));
        queue.broker.now += 600;
        queue.broker.connection_id += 1;
        assert!(!queue.sees([(5, 0); 13]));
        assert!(queue.sees([(5, 0)]));
        queue.backlogs = Backlogs::default();
        assert!(queue.sees([(5, 0)]));
        assert!(!queue.sees([(4, 1)]));
    }

    #[test]
    fn only_a_backlog_that_shrinks_has_an_end() {
        for (samples, expected) in [
            (&[(900, 0), (800, 150)][..], None),
            (
                &[(900, 0), (800, 150), (700, 300)],
                Some((900, -600, Some(70))),
            ),
            (&[(700, 0), (800, 10), (900, 20)], Some((60, 600, None))),
            (&[(1, 0), (1, 0), (1, 0)], Some((0, 0, None))),
            (&[(9, 0), (7, 500), (10, 1_000)], None),
            (&[(900, 500), (800, 600), (700, 0)], None),
        ] {
            let mut queue = Watched::new();
            queue.sees(samples.iter().copied());
            assert_eq!(queue.estimate(), expected, "{samples:?}");
        }
    }

    #[test]
    fn an_estimate_forgets_what_is_older_than_a_minute() {
        let mut queue = Watched::new();
        queue.sees([(1_000, 0); 30]);
        queue.sees((1..=6).map(|step| (1_000 - step * 100, step * 100)));
        assert_eq!(queue.estimate(), Some((600, -600, Some(40))));
    }
}
