//! A replay at a rate, which stops when its letters die again.
//!
//! A scan cannot see the end of its queue, only that the queue grows. So when it has grown, the pass
//! ends, a look tells whether the new letters are ours, and if too few are the next pass goes on.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail, ensure};
use garenne::internal::{DeadLetter, Disposition, Scan};
use garenne_crds::{RateLimit, binding::EventBinding};
use tokio::time::{Instant, sleep};

use super::{
    picked::{Fingerprint, Picked},
    queues::DeadQueues,
    search::{Extent, Interrupted, Monitor, finish_scan, start_scan},
    selection::Selection,
    settle::Chooser,
};
use crate::text::count;

/// The broker takes back letters that are held for 30 minutes.
const LONGEST_PASS: Duration = Duration::from_secs(600);
const SHORTEST_PASS: Duration = Duration::from_millis(500);
/// While other events keep dying, a pass lasts at least so many times as long as the last look.
const PASS_TO_LOOK: u32 = 4;
/// The longest wait between two checks, and the most that a late replay catches up.
const TICK: Duration = Duration::from_millis(100);

/// How fast to replay, and when to stop.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The most letters to send.
    pub rate: RateLimit,
    /// It stops once so many of them have died again.
    pub max_failures: u32,
}

impl Pace {
    /// A few failures may be the letters' own, and say nothing of the rest.
    pub const DEFAULT_MAX_FAILURES: u32 = 5;
}

struct Replay<'a, M, F> {
    queues: &'a DeadQueues,
    pace: Pace,
    chooser: &'a mut Chooser,
    monitor: &'a M,
    on_replayed: F,
    total: u64,
    next_due: Instant,
    shortest_pass: Duration,
    /// The content of each letter that it has replayed.
    replayed: HashSet<u64>,
    /// The letters that lay in a queue at its first pass.
    old: HashSet<Fingerprint>,
    died_again: HashSet<Fingerprint>,
}

/// Replays the letters that the chooser has picked, and shows each to `on_replayed`.
pub(super) async fn replay(
    queues: &DeadQueues,
    selection: &Selection,
    pace: Pace,
    chooser: &mut Chooser,
    monitor: &impl Monitor,
    on_replayed: impl FnMut(&EventBinding, &DeadLetter),
) -> Result<()> {
    let mut replay = Replay {
        queues,
        pace,
        total: chooser.picked.as_ref().map_or(0, Picked::len),
        chooser,
        monitor,
        on_replayed,
        next_due: Instant::now(),
        shortest_pass: SHORTEST_PASS,
        replayed: HashSet::new(),
        old: HashSet::new(),
        died_again: HashSet::new(),
    };
    let events = selection.events(queues)?;
    for (index, event) in events.iter().enumerate() {
        let mut is_first = true;
        while replay.left() > 0 {
            let was_cut = replay.pass(event, is_first).await?;
            is_first = false;
            ensure!(!monitor.is_cancelled(), Interrupted);
            replay.check(&events[..=index]).await?;
            if !was_cut {
                break;
            }
        }
    }
    Ok(())
}

impl<M: Monitor, F: FnMut(&EventBinding, &DeadLetter)> Replay<'_, M, F> {
    fn left(&self) -> u64 {
        self.chooser.picked.as_ref().map_or(0, Picked::len)
    }

    /// Reads the whole queue, and replays until there is a reason to look. Gives whether there was.
    async fn pass(&mut self, event: &EventBinding, is_first: bool) -> Result<bool> {
        let mut scan = start_scan(self.queues, event, Extent::Some, self.monitor).await?;
        let began = Instant::now();
        let mut is_cut = false;
        while !self.monitor.is_cancelled() {
            let mut allowed = self.allowance();
            let mut must_wait = false;
            let decide = |letter: &DeadLetter| {
                let event = self.queues.entry_of(event, letter);
                let fingerprint = Fingerprint::of(event, letter);
                if is_first {
                    self.old.insert(fingerprint);
                }
                let picked = self.chooser.picked.as_ref();
                if is_cut || !picked.is_some_and(|picked| picked.contains(fingerprint)) {
                    return (Disposition::Keep, None);
                }
                if allowed == 0 {
                    must_wait = true;
                    return (Disposition::Postpone, None);
                }
                let choice = match self.chooser.choose(event, letter) {
                    None => return (Disposition::Keep, None),
                    Some(Disposition::KeepInDoubt) => return (Disposition::KeepInDoubt, None),
                    Some(choice) => choice,
                };
                allowed -= 1;
                let sent = match &choice {
                    Disposition::ReplayAs(edited) => Fingerprint::of(event, edited),
                    _ => fingerprint,
                };
                (choice, Some(sent))
            };
            let Some(batch) = scan.next(decide).await else {
                break;
            };
            for (letter, fingerprint) in &batch {
                if let Some(fingerprint) = fingerprint {
                    if !letter.is_returned {
                        self.replayed.insert(fingerprint.content);
                    }
                    self.next_due += self.pace.rate.interval();
                    (self.on_replayed)(event, letter);
                }
            }
            self.monitor
                .progress("replayed", self.total - self.left(), self.total);
            if must_wait {
                sleep(self.next_due.duration_since(Instant::now()).min(TICK)).await;
            }
            is_cut = is_cut || self.is_time_to_look(&scan, began.elapsed()).await;
        }
        finish_scan(self.queues, scan).await?;
        Ok(is_cut)
    }

    /// How many letters are due.
    fn allowance(&mut self) -> u128 {
        let now = Instant::now();
        self.next_due = self.next_due.max(now.checked_sub(TICK).unwrap_or(now));
        let overdue = now.checked_duration_since(self.next_due);
        overdue.map_or(0, |late| {
            1 + late.as_nanos() / self.pace.rate.interval().as_nanos()
        })
    }

    async fn is_time_to_look(&self, scan: &Scan<'_>, elapsed: Duration) -> bool {
        let tolerated = (self.pace.max_failures as usize).saturating_sub(self.died_again.len());
        elapsed > LONGEST_PASS
            || (elapsed > self.shortest_pass
                && scan.arrivals().await.is_none_or(|new| new >= tolerated))
    }

    /// Fails if letters are left, and too many of the replayed ones are back in these queues.
    async fn check(&mut self, events: &[&EventBinding]) -> Result<()> {
        if self.left() == 0 || self.replayed.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        let mut last_code = None;
        for event in events {
            let mut scan = start_scan(self.queues, event, Extent::Some, self.monitor).await?;
            while let Some(batch) = scan.next(|_| (Disposition::Keep, ())).await {
                for (letter, ()) in batch {
                    let fingerprint = Fingerprint::of(event, &letter);
                    if self.replayed.contains(&fingerprint.content)
                        && !self.old.contains(&fingerprint)
                    {
                        self.died_again.insert(fingerprint);
                        last_code = Some(
                            letter
                                .code()
                                .map_or(letter.reason(), Into::into)
                                .into_owned(),
                        );
                    }
                }
            }
            finish_scan(self.queues, scan).await?;
        }
        self.shortest_pass = SHORTEST_PASS.max(began.elapsed() * PASS_TO_LOOK);
        if self.died_again.len() >= self.pace.max_failures as usize {
            bail!(
                "stopped, as {} died again, the last with {}. The other {} were not replayed: fix \
                 the cause first",
                count(self.died_again.len(), "replayed letter"),
                last_code.unwrap_or_default(),
                self.left()
            );
        }
        Ok(())
    }
}
