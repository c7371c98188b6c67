//! The pause of one entry in this process: who waits for it, and where it shows.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::outage::{Blame, Outage, Pick, Run, Signal};
use crate::{
    error::{Error, ErrorKind},
    health::{HealthHandle, HealthRegistry},
    telemetry::metrics,
};

pub(crate) struct Pause {
    consumer: Arc<str>,
    entry: Arc<str>,
    outage: watch::Sender<Outage>,
    /// These two repeat `outage`, so that the common delivery takes no lock.
    is_active: AtomicBool,
    is_clear: AtomicBool,
    health: HealthHandle,
    gauge: ::metrics::Gauge,
}

impl Pause {
    pub fn new(consumer: &str, entry: &str, health: HealthRegistry) -> Self {
        let consumer = consumer.into();
        let entry = entry.into();
        let gauge = metrics::paused(&consumer, &entry);
        gauge.increment(0);
        Self {
            consumer,
            entry,
            outage: watch::Sender::default(),
            is_active: AtomicBool::new(false),
            is_clear: AtomicBool::new(true),
            health: health.register_up(),
            gauge,
        }
    }

    pub fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// Whether no handler has succeeded since it last began.
    pub fn is_unresolved(&self) -> bool {
        self.outage.borrow().is_unresolved()
    }

    pub fn is_overdue_by(&self, span: Duration) -> bool {
        let next_trial = self.outage.borrow().next_trial;
        next_trial.is_some_and(|due| due.elapsed() >= span)
    }

    /// As [`Outage::observe`]. `code` is that of the failure, if it is one.
    pub fn observe(&self, signal: Signal, run: Run, code: &str) -> Blame {
        if matches!(signal, Signal::Success) && self.is_clear.load(Relaxed) {
            return Blame::Event;
        }
        self.update(code, |outage| outage.observe(signal, run, Instant::now()))
    }

    pub fn is_patient(&self) -> bool {
        !self.is_clear.load(Relaxed) && self.outage.borrow().is_patient(Instant::now())
    }

    pub fn pick(&self) -> Pick {
        self.outage.borrow().pick()
    }

    /// Ends it, as there is no event to try. The back-off is kept for the next one.
    pub fn end(&self) {
        self.update("", |outage| outage.next_trial = None);
    }

    /// Waits until it begins.
    pub async fn begun(&self) {
        let mut outage = self.outage.subscribe();
        let _ = outage.wait_for(|outage| outage.next_trial.is_some()).await;
    }

    /// Waits until an event may start, and gives whether that is a trial.
    pub async fn next_turn(&self) -> bool {
        let mut outage = self.outage.subscribe();
        loop {
            let Some(due) = outage.borrow_and_update().next_trial else {
                return false;
            };
            if timeout_at(due, outage.changed()).await.is_err() {
                return true;
            }
        }
    }

    fn update<T: Default>(&self, code: &str, change: impl FnOnce(&mut Outage) -> T) -> T {
        let mut result = T::default();
        self.outage.send_if_modified(|outage| {
            let before = outage.next_trial;
            result = change(outage);
            self.is_clear.store(outage.is_clear(), Relaxed);
            let is_active = outage.next_trial.is_some();
            if self.is_active.swap(is_active, Relaxed) != is_active {
                self.announce(is_active, code);
            }
            outage.next_trial != before
        });
        result
    }

    fn announce(&self, is_active: bool, code: &str) {
        let consumer = &*self.consumer;
        let event_type = &*self.entry;
        if is_active {
            let why = format!(
                "consumer {consumer} has paused {event_type} after {code}, and tries one event at a \
                 time until one succeeds"
            );
            tracing::warn!(
                consumer,
                event_type,
                code,
                "paused until a dependency is back"
            );
            self.health.notice(Error::new(ErrorKind::Paused, why));
            self.gauge.increment(1);
        } else {
            tracing::info!(consumer, event_type, "resumed");
            self.health.up();
            self.gauge.decrement(1);
        }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if self.is_active() {
            self.gauge.decrement(1);
        }
    }
}
