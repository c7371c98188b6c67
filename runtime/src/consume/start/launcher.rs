//! Starting a consumer: an intake for each entry, or with `ordering` for each partition.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use garenne_crds::TypeName;
use tokio::task::coop::unconstrained;

use super::{
    coverage::Coverage,
    entries::Entries,
    subscription::{Subscription, drain},
};
use crate::{
    backoff::Backoff,
    config::LiveBinding,
    consume::{
        admit::{
            gate::{Gate, Precondition},
            pause::Pause,
            quarantine::Quarantine,
        },
        memory::Memory,
        ordered::{ActivePartitions, Bodies, Partition, Rebalancer, Tables, keep_probing},
        pipeline::{InFlight, Pipeline},
        queue_config::partitions,
        receive::intake::{Intake, Shutdown},
        settle::{Settler, progress::Progress, refusals::Refusals},
    },
    handler::Dispatcher,
    health::{HealthHandle, HealthRegistry},
    hooks::Hooks,
    publish::EventSender,
    tasks::TaskGroup,
    transport::{Connection, Transport},
};

/// Puts the parts of one consumer together, and starts them.
pub(crate) struct Launcher {
    pub binding: LiveBinding,
    pub transport: Arc<dyn Transport>,
    pub sender: EventSender,
    /// This machine's name, which in a pod is the pod's.
    pub host: Arc<str>,
    pub quarantine: Arc<Quarantine>,
    pub coverage: Coverage,
    pub in_flight: InFlight,
    pub memory: Option<Arc<Memory>>,
    pub health: HealthRegistry,
    pub hooks: Arc<Hooks>,
    pub backoff: Backoff,
    pub stop_timeout: Duration,
    pub precondition: Option<Precondition>,
    /// All subscriptions of the bus.
    pub subscriptions: TaskGroup,
}

/// What the intakes of one subscription share.
struct Running {
    launcher: Arc<Launcher>,
    dispatcher: Dispatcher,
    connection: Arc<dyn Connection>,
    shutdown: Arc<Shutdown>,
    tables: Arc<Tables>,
    active: Arc<ActivePartitions>,
    bodies: Arc<Bodies>,
    /// How many have been started. As an intake, one outlives its place in the binding.
    partitions: usize,
    /// What starts from then on leaves the bus up meanwhile.
    is_launched: bool,
}

impl Launcher {
    pub(crate) fn launch(self, dispatcher: Dispatcher) -> Subscription {
        let mut binding = self.binding.clone();
        binding.mark_seen();
        let name = binding.current().name.clone();
        let router = dispatcher.router.clone();
        let covered = self.coverage.add(router.clone());
        let mut entries = Entries::new(router, self.health.clone(), self.coverage.clone());
        let tasks = self.subscriptions.tasks.clone();
        let mut running = Running::new(self.into(), dispatcher);
        running.update(&mut entries);

        let stop = running.shutdown.group.stop.clone();
        let stopped = stop.clone();
        let task = tasks.spawn(async move {
            while stopped
                .run_until_cancelled(binding.changed())
                .await
                .is_some()
            {
                running.update(&mut entries);
            }
            drop((entries, covered));
            let launcher = &running.launcher;
            let drained = drain(
                &name,
                &running.shutdown,
                &*running.connection,
                launcher.stop_timeout,
            );
            drained
                .await
                .inspect_err(|error| launcher.hooks.failure(error))
        });
        Subscription { stop, task }
    }

    fn pipeline(&self, dispatcher: &Dispatcher, entry: &TypeName) -> Pipeline {
        let pause = Pause::new(&self.binding.current().name, entry, self.health.clone());
        Pipeline {
            dispatcher: dispatcher.clone(),
            gate: Gate::new(pause, self.precondition.clone()),
            settler: Settler {
                binding: self.binding.clone(),
                sender: self.sender.clone(),
                hooks: self.hooks.clone(),
                backoff: self.backoff,
                host: self.host.clone(),
                progress: Progress::new(self.health.clone()),
                refusals: Refusals::default(),
            },
            hooks: self.hooks.clone(),
            in_flight: self.in_flight.clone(),
        }
    }
}

impl Running {
    fn new(launcher: Arc<Launcher>, dispatcher: Dispatcher) -> Self {
        let mut shutdown = Shutdown::default();
        shutdown.group.stop = launcher.subscriptions.stop.child_token();
        let new_pipeline = {
            let launcher = launcher.clone();
            let dispatcher = dispatcher.clone();
            move |entry: &TypeName| launcher.pipeline(&dispatcher, entry)
        };
        Self {
            connection: launcher.transport.connect(&launcher.binding.current().name),
            shutdown: shutdown.into(),
            tables: Tables::new(dispatcher.router.clone(), Box::new(new_pipeline)).into(),
            active: Arc::default(),
            bodies: Arc::default(),
            partitions: 0,
            is_launched: false,
            launcher,
            dispatcher,
        }
    }

    /// Starts what the binding has gained.
    fn update(&mut self, entries: &mut Entries) {
        let binding = self.launcher.binding.current();
        entries.update(&binding, |entry| self.start_intake(entry));
        while self.partitions < partitions(&binding) {
            if self.partitions == 0 {
                self.start_rebalancer_and_probe();
            }
            self.start_partition(self.partitions);
            self.partitions += 1;
        }
        self.is_launched = true;
    }

    fn start_intake(&self, entry: &TypeName) {
        let launcher = &*self.launcher;
        let intake = Intake {
            entry: entry.clone(),
            binding: launcher.binding.clone(),
            connection: self.connection.clone(),
            pipeline: launcher.pipeline(&self.dispatcher, entry).into(),
            memory: launcher.memory.clone(),
            quarantine: launcher.quarantine.clone(),
            health: self.register(entry),
            backoff: launcher.backoff,
            shutdown: self.shutdown.clone(),
        };
        self.spawn(intake.run());
    }

    fn start_partition(&self, number: usize) {
        let launcher = &*self.launcher;
        let partition = Partition {
            number,
            binding: launcher.binding.clone(),
            tables: self.tables.clone(),
            active: self.active.clone(),
            connection: self.connection.clone(),
            bodies: self.bodies.clone(),
            memory: launcher.memory.clone(),
            quarantine: launcher.quarantine.clone(),
            registry: launcher.health.clone(),
            health: self.register(&format!("partition {number}")),
            backoff: launcher.backoff,
            shutdown: self.shutdown.clone(),
        };
        self.spawn(partition.run());
    }

    /// In memory there is no other process or node, and nothing to do.
    fn start_rebalancer_and_probe(&self) {
        let Some(interval) = self.connection.probe_interval() else {
            return;
        };
        let (binding, connection) = (self.launcher.binding.clone(), self.connection.clone());
        let rebalancer = Rebalancer {
            binding: binding.clone(),
            tables: self.tables.clone(),
            active: self.active.clone(),
            connection: connection.clone(),
        };
        let health = self.launcher.health.register_up();
        let both = async move {
            let probe = keep_probing(&binding, &*connection, &health, interval);
            tokio::join!(rebalancer.run(), probe);
        };
        let stop = self.shutdown.group.stop.clone();
        self.spawn(stop.run_until_cancelled_owned(both).map(drop));
    }

    fn register(&self, what: &str) -> HealthHandle {
        let consumer = &self.launcher.binding.current().name;
        let part = format!("the subscription of {consumer} to {what}");
        match self.is_launched {
            false => self.launcher.health.register(part),
            true => self.launcher.health.register_later(part),
        }
    }

    /// Its first step runs here. In memory that subscribes, so that a test never finds the bus
    /// settled while the task has yet to start.
    fn spawn(&self, run: impl Future<Output = ()> + Send + 'static) {
        let mut run = Box::pin(run);
        if unconstrained(&mut run).now_or_never().is_none() {
            self.shutdown.group.tasks.spawn(run);
        }
    }
}
