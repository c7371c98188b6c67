//! Keeping one entry subscribed, through lost connections and changes to the binding.

use std::{
    convert::Infallible,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use garenne_crds::TypeName;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{deliveries::Deliveries, receiver::Receiver};
use crate::{
    backoff::Backoff,
    config::LiveBinding,
    consume::{
        admit::quarantine::Quarantine, memory::Memory, pipeline::Pipeline,
        queue_config::QueueConfig,
    },
    error::{Error, ErrorKind},
    health::{HealthHandle, is_refusal},
    tasks::TaskGroup,
    transport::Connection,
};

/// A channel that has lasted this long starts the waits over, whatever ends it.
const PROVEN_AFTER: Duration = Duration::from_secs(10);

/// How the intakes of one subscription are stopped.
#[derive(Default)]
pub(crate) struct Shutdown {
    /// The intakes and their deliveries. A stop means: take no more messages.
    pub group: TaskGroup,
    /// The time for handlers is up.
    pub abort: CancellationToken,
    /// The deliveries that `abort` cut short.
    pub aborted: AtomicUsize,
}

pub(crate) struct Intake {
    pub entry: TypeName,
    pub binding: LiveBinding,
    pub connection: Arc<dyn Connection>,
    pub pipeline: Arc<Pipeline>,
    pub memory: Option<Arc<Memory>>,
    pub quarantine: Arc<Quarantine>,
    pub health: HealthHandle,
    pub backoff: Backoff,
    pub shutdown: Arc<Shutdown>,
}

impl Intake {
    /// Runs until the subscription is told to stop. Its last deliveries may still be running then.
    pub async fn run(self) {
        let mut binding = self.binding.clone();
        let mut backoff = self.backoff;
        let stop = &self.shutdown.group.stop;
        let mut was_cut = false;
        while !stop.is_cancelled() {
            binding.mark_seen();
            let (config, replaced) = tokio::select! {
                ready = self.ready_to_consume() => ready,
                () = binding.changed() => continue,
                () = stop.cancelled() => return,
            };
            if was_cut {
                self.quarantine.reconnected();
            }
            let consumed = self.consume(&config, &replaced, &mut backoff).await;
            // A message that panics each time must be left to reach its limit.
            was_cut = replaced.is_cancelled()
                || consumed
                    .as_ref()
                    .is_err_and(|error| error.kind() != ErrorKind::Panic);
            let Err(error) = consumed else {
                continue;
            };
            self.health
                .down(error.during(format_args!("consuming {}", config.queue)));
            tokio::select! {
                () = backoff.wait() => {}
                () = replaced.cancelled() => {}
                () = binding.changed() => {}
                () = stop.cancelled() => {}
            }
        }
    }

    fn config(&self) -> Option<Result<QueueConfig, Error>> {
        let router = &self.pipeline.dispatcher.router;
        let config = QueueConfig::new(&self.binding.current(), &self.entry, router);
        // The consumer was deleted, and applied anew with `ordering`.
        config.filter(|config| !config.as_ref().is_ok_and(QueueConfig::is_ordered))
    }

    /// Waits for a connection, and for ever if the binding as it is allows no consuming.
    async fn ready_to_consume(&self) -> (Arc<QueueConfig>, CancellationToken) {
        match self.config() {
            Some(Ok(config)) if !config.suspend => {
                return (Arc::new(config), self.connection.opened().await);
            }
            Some(Ok(config)) => {
                tracing::info!(queue = &*config.queue, "suspended");
                self.health.up();
            }
            Some(Err(why)) => self.health.waiting(why),
            None => self.health.up(),
        }
        self.pipeline.gate.pause.end();
        pending().await
    }

    /// Takes messages on one channel until something changes. Its deliveries finish in the
    /// background, beside those of the next channel.
    async fn consume(
        &self,
        config: &Arc<QueueConfig>,
        replaced: &CancellationToken,
        backoff: &mut Backoff,
    ) -> Result<(), Error> {
        let group = &self.shutdown.group;
        let open = self.connection.open_channel(&config.queue, config.prefetch);
        let Some(channel) = group.stop.run_until_cancelled(open).await.transpose()? else {
            return Ok(());
        };
        let opened_at = Instant::now();
        let stop = group.stop.child_token();
        self.pipeline.gate.configure(config);
        let mut deliveries = Deliveries::new(
            channel.clone(),
            self.pipeline.clone(),
            config.clone(),
            stop.clone(),
        );
        deliveries.memory = self.memory.clone();
        let mut receiver = Receiver {
            channel: &*channel,
            deliveries: &mut deliveries,
            config,
            gate: &self.pipeline.gate,
            quarantine: &self.quarantine,
            health: &self.health,
            probe_interval: self.connection.probe_interval(),
            stop: &stop,
            consuming: false,
        };
        let received = tokio::select! {
            biased;
            received = receiver.run() => received,
            never = self.stop_when_outdated(config, replaced, &stop) => match never {},
            () = self.shutdown.abort.cancelled() => Ok(()),
        };
        // A refusal may come just after consuming has begun, and again each time.
        let is_refused_at_once =
            received.as_ref().is_err_and(is_refusal) && opened_at.elapsed() < PROVEN_AFTER;
        if receiver.consuming && !is_refused_at_once {
            backoff.reset();
        }

        let shutdown = self.shutdown.clone();
        group.tasks.spawn(async move {
            let aborted = deliveries.finish(&shutdown.abort).await;
            shutdown.aborted.fetch_add(aborted, Ordering::Relaxed);
        });
        received
    }

    async fn stop_when_outdated(
        &self,
        config: &QueueConfig,
        replaced: &CancellationToken,
        stop: &CancellationToken,
    ) -> Infallible {
        let mut binding = self.binding.clone();
        let config_changed = async {
            while matches!(self.config(), Some(Ok(current)) if current == *config) {
                binding.changed().await;
            }
        };
        replaced.run_until_cancelled(config_changed).await;
        stop.cancel();
        pending().await
    }
}
