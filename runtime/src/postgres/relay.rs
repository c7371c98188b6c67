//! The relay: its settings, its loop and its stop.

use std::time::Duration;

use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Outbox, monitor, notify, round::NextRound};
use crate::{Error, ErrorKind, tasks::termination_signal};

/// The wait for another relay that sends the same keys.
const BEHIND_ANOTHER: Duration = Duration::from_millis(50);
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

/// Takes the events of an [`Outbox`] to the broker. Any number of relays can share one outbox.
///
/// An event leaves the outbox only after the broker's confirm, so a crash between the two sends it
/// again, marked as a [resend](crate::Draft::resend).
#[derive(Clone, Debug)]
#[must_use = "a relay does nothing until it is run"]
pub struct Relay {
    pub(super) outbox: Outbox,
    pub(super) batch_size: u16,
    pub(super) max_attempts: u32,
    pub(super) first_delay: Duration,
    pub(super) longest_delay: Duration,
    poll_interval: Duration,
}

impl Outbox {
    /// A relay for this outbox, to be run.
    pub fn relay(&self) -> Relay {
        Relay::new(self.clone())
    }
}

impl Relay {
    fn new(outbox: Outbox) -> Self {
        Self {
            outbox,
            batch_size: 256,
            max_attempts: 20,
            first_delay: Duration::from_secs(1),
            longest_delay: Duration::from_secs(300),
            poll_interval: Duration::from_secs(1),
        }
    }

    /// Sets the most events in one round (256, and at least 1). A round also ends at 16 MiB.
    pub fn batch_size(self, events: u16) -> Self {
        Self {
            batch_size: events.max(1),
            ..self
        }
    }

    /// Sets after how many refusals an event is parked (20, and at least 1). An outage is no
    /// refusal.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self {
            max_attempts: attempts.max(1),
            ..self
        }
    }

    /// Sets the waits before a failed event is sent again: from `first` (1 s), doubling up to
    /// `longest` (5 min).
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        let first_delay = first.max(SHORTEST_WAIT);
        Self {
            first_delay,
            longest_delay: longest.max(first_delay),
            ..self
        }
    }

    /// Sets how often an idle relay looks for events that no commit has announced, such as failed
    /// ones (1 s).
    pub fn poll_interval(self, interval: Duration) -> Self {
        Self {
            poll_interval: interval.max(SHORTEST_WAIT),
            ..self
        }
    }

    /// Relays until SIGTERM or Ctrl-C, and then finishes its round.
    ///
    /// # Errors
    ///
    /// As [`Self::run_until`].
    pub async fn run(self) -> Result<(), Error> {
        self.run_until(termination_signal()?).await
    }

    /// Relays until `signal` completes or the bus is closed, and then finishes its round. If this
    /// future is dropped, the round is finished in the background.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::DatabaseRefused`] at the start, as when the migrations have not run. An outage
    /// does not end it, nor does any later failure: that goes to the log and to
    /// [`on_failure`](crate::BusBuilder::on_failure).
    pub async fn run_until(self, signal: impl Future) -> Result<(), Error> {
        let relays = self.outbox.publisher.relays.clone();
        if relays.stop.is_cancelled() {
            return Err(Error::closed());
        }
        let stop = relays.stop.child_token();
        let stopping = stop.clone().drop_guard();
        let task = relays.tasks.spawn(self.serve(stop.clone()));
        stop.run_until_cancelled(signal).await;
        drop(stopping);
        task.await.unwrap_or_else(|_| Err(Error::closed()))
    }

    async fn serve(self, stop: CancellationToken) -> Result<(), Error> {
        let _ended = stop.clone().drop_guard();
        match stop.run_until_cancelled(self.outbox.unsent()).await {
            Some(Err(error)) if error.kind() == ErrorKind::DatabaseRefused => return Err(error),
            _ => {}
        }
        let wake_up = Notify::new();
        tokio::select! {
            () = self.rounds(&wake_up, &stop) => Ok(()),
            never = notify::listen(&self.outbox, &wake_up) => match never {},
            never = self.outbox.release_scheduled(&wake_up) => match never {},
            never = monitor::run(&self.outbox) => match never {},
        }
    }

    async fn rounds(&self, wake_up: &Notify, stop: &CancellationToken) {
        let mut backoff = self.outbox.publisher.relay_backoff;
        let transport = &self.outbox.publisher.sender.transport;
        // A relay that cannot send must not lock events that another could.
        while stop
            .run_until_cancelled(transport.ready_to_publish())
            .await
            .is_some()
        {
            let round = self.round(stop).await;
            let pause = async {
                match round {
                    Ok(next) => {
                        backoff.reset();
                        match next {
                            NextRound::AtOnce => {}
                            NextRound::Soon => sleep(BEHIND_ANOTHER.min(self.poll_interval)).await,
                            NextRound::WhenWoken => {
                                let _ = timeout(self.poll_interval, wake_up.notified()).await;
                            }
                        }
                    }
                    Err(error) => {
                        self.outbox.report(&self.outbox.during("relaying", error));
                        backoff.wait().await;
                    }
                }
            };
            stop.run_until_cancelled(pause).await;
        }
    }
}
