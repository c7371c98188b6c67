//! A running consumer, and how it stops.

use std::{fmt, sync::atomic::Ordering, time::Duration};

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    consume::receive::intake::Shutdown,
    error::{Error, ErrorKind},
    transport::Connection,
};

/// A consumer that runs in the background. Dropping this handle leaves it running until the bus is
/// closed.
///
/// ```no_run
/// # async fn run(billing: garenne::Consumer) -> Result<(), garenne::Error> {
/// let subscription = billing.start()?;
/// tokio::time::sleep(std::time::Duration::from_secs(60)).await;
/// subscription.stop().await
/// # }
/// ```
pub struct Subscription {
    pub(crate) stop: CancellationToken,
    pub(crate) task: JoinHandle<Result<(), Error>>,
}

/// Gives the deliveries `timeout` to finish, aborts the rest, and closes the connection.
pub(crate) async fn drain(
    consumer: &str,
    shutdown: &Shutdown,
    connection: &dyn Connection,
    timeout: Duration,
) -> Result<(), Error> {
    tracing::info!(consumer, "stopping");
    let _ = tokio::time::timeout(timeout, shutdown.group.stop_and_wait()).await;
    shutdown.abort.cancel();
    shutdown.group.stop_and_wait().await;
    connection.close().await;

    let aborted = shutdown.aborted.load(Ordering::Relaxed);
    if aborted == 0 {
        return Ok(());
    }
    let why = format!(
        "consumer {consumer} gave back what had not finished within {timeout:?}: {aborted} in all"
    );
    Err(Error::new(ErrorKind::StopTimeout, why))
}

impl Subscription {
    /// Takes no more messages, lets the running handlers finish, acknowledges, and closes its
    /// connection. The rest of the bus goes on.
    ///
    /// A handler of an ordered consumer is not dropped, and has until its `handlerTimeout`. What it
    /// has begun could otherwise take effect after the next process has handled later events.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::StopTimeout`] if handlers had to be dropped at
    /// [`BusBuilder::stop_timeout`](crate::BusBuilder::stop_timeout). Their events are delivered
    /// again at the same attempt, or with `AtMostOnce` go to the dead queue.
    pub async fn stop(self) -> Result<(), Error> {
        self.stop.cancel();
        self.task.await.unwrap_or_else(|_| Err(Error::closed()))
    }

    /// Runs until `signal` comes or the bus is closed, and stops. If this future is dropped, the
    /// subscription stops in the background.
    pub(crate) async fn stop_at(self, signal: impl Future) -> Result<(), Error> {
        let stop_on_drop = self.stop.clone().drop_guard();
        self.stop.run_until_cancelled(signal).await;
        drop(stop_on_drop);
        self.stop().await
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription")
            .field("stopping", &self.stop.is_cancelled())
            .finish_non_exhaustive()
    }
}
