//! The bus: an application's consumers and publishers. It hands each the parts that it needs.

use std::{fmt, sync::Arc};

use garenne_crds::binding::{Binding, Kind};

use crate::{
    config::{LiveBinding, Settings},
    consume::{Consumer, Coverage, InFlight, Launcher, Memory, Quarantine, find_event},
    error::{Error, ErrorKind},
    health::{Health, HealthRegistry, Status},
    hooks::Hooks,
    publish::{EventSender, Publisher},
    tasks::TaskGroup,
    telemetry::metrics,
    transport::{
        Replay, Transport,
        rabbitmq::{ConnectionOptions, RabbitMq, Target},
    },
};

/// An application's consumers and publishers, found by their names in the YAML. Clones are the same
/// bus.
///
/// ```no_run
/// # async fn run() -> Result<(), garenne::Error> {
/// let bus = garenne::Bus::from_env().await?;
/// let ordering = bus.publisher("ordering")?;
/// let billing = bus.consumer("billing")?;
/// // ...
/// bus.close().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Bus(Arc<Inner>);

pub(crate) struct Inner {
    resources: Vec<Resource>,
    settings: Settings,
    pub hooks: Arc<Hooks>,
    pub health: HealthRegistry,
    quarantine: Arc<Quarantine>,
    in_flight: InFlight,
    memory: Option<Arc<Memory>>,
    /// This machine's name, which in a pod is the pod's.
    host: Arc<str>,
    /// Subscriptions and outbox relays. They stop first, and can publish until they have.
    workers: TaskGroup,
    /// The connections for publishing, and the watching of files.
    pub publishing: TaskGroup,
}

/// A consumer or a publisher of the YAML, and its broker.
struct Resource {
    binding: LiveBinding,
    transport: Arc<dyn Transport>,
    coverage: Coverage,
}

impl Inner {
    /// A bus with no consumer or publisher yet.
    pub fn new(settings: Settings, hooks: Hooks) -> Self {
        metrics::describe();
        let hooks = Arc::new(hooks);
        Self {
            resources: Vec::new(),
            memory: settings.max_in_flight_bytes.map(Memory::new).map(Arc::new),
            settings,
            health: HealthRegistry::new(hooks.clone()),
            hooks,
            quarantine: Arc::default(),
            in_flight: InFlight::default(),
            host: gethostname::gethostname().to_string_lossy().into(),
            workers: TaskGroup::default(),
            publishing: TaskGroup::default(),
        }
    }

    /// Starts to connect to RabbitMQ. `purpose` goes into the connection's name.
    pub fn connect(&self, target: Target, purpose: &str) -> Arc<dyn Transport> {
        let name_prefix = self
            .settings
            .connection_name
            .as_deref()
            .unwrap_or(&self.host);
        let options = ConnectionOptions {
            name_prefix: name_prefix.into(),
            timeout: self.settings.connect_timeout,
            backoff: self.settings.backoff,
        };
        let health = self.health.clone();
        Arc::new(RabbitMq::start(
            target,
            purpose,
            options,
            health,
            &self.publishing,
        ))
    }

    pub fn add(&mut self, binding: LiveBinding, transport: Arc<dyn Transport>) {
        self.resources.push(Resource {
            binding,
            transport,
            coverage: Coverage::default(),
        });
    }

    pub fn into_bus(self) -> Bus {
        Bus(Arc::new(self))
    }

    fn resource(&self, kind: Kind, name: &str) -> Result<&Resource, Error> {
        let mut known = Vec::new();
        for resource in &self.resources {
            let binding = resource.binding.current();
            if binding.kind() == kind {
                if binding.name == name {
                    return Ok(resource);
                }
                known.push(binding.name.clone());
            }
        }
        let known = if known.is_empty() {
            "none".into()
        } else {
            known.join(", ")
        };
        let why =
            format!("no {kind} {name:?} in the bindings or manifests, which have these: {known}");
        Err(Error::new(ErrorKind::NotDeclared, why))
    }

    fn sender(&self, resource: &Resource) -> EventSender {
        EventSender {
            transport: resource.transport.clone(),
            max_event_size: self.settings.max_event_size,
            closed: self.publishing.stop.clone(),
        }
    }
}

impl Bus {
    /// The `EventPublisher` whose `metadata.name` this is.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotDeclared`], with the names that there are.
    pub fn publisher(&self, name: &str) -> Result<Publisher, Error> {
        let bus = &*self.0;
        let resource = bus.resource(Kind::Publisher, name)?;
        Ok(Publisher {
            binding: resource.binding.clone(),
            sender: bus.sender(resource),
            timeout: bus.settings.publish_timeout,
            on_unroutable: bus.settings.on_unroutable,
            hooks: bus.hooks.clone(),
            #[cfg(feature = "postgres")]
            relay_backoff: bus.settings.backoff,
            #[cfg(feature = "postgres")]
            relays: bus.workers.clone(),
            #[cfg(feature = "postgres")]
            health: bus.health.clone(),
        })
    }

    /// The `EventConsumer` with this consumer name, to be given handlers.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotDeclared`], with the names that there are.
    pub fn consumer(&self, name: &str) -> Result<Consumer, Error> {
        let bus = &*self.0;
        let resource = bus.resource(Kind::Consumer, name)?;
        Ok(Consumer::new(Launcher {
            binding: resource.binding.clone(),
            transport: resource.transport.clone(),
            sender: bus.sender(resource),
            host: bus.host.clone(),
            quarantine: bus.quarantine.clone(),
            coverage: resource.coverage.clone(),
            in_flight: bus.in_flight.clone(),
            memory: bus.memory.clone(),
            health: bus.health.clone(),
            hooks: bus.hooks.clone(),
            backoff: bus.settings.backoff,
            stop_timeout: bus.settings.stop_timeout,
            precondition: None,
            subscriptions: bus.workers.clone(),
        }))
    }

    /// Waits until every binding has connected, and every started handler is subscribed or
    /// suspended.
    ///
    /// # Errors
    ///
    /// At once for a handler whose type is not declared and for a refusal by the broker, and after
    /// [`BusBuilder::connect_timeout`](crate::BusBuilder::connect_timeout) for an outage. The bus
    /// goes on trying either way.
    pub async fn ready(&self) -> Result<(), Error> {
        let ready = self.0.health.ready(self.0.settings.connect_timeout);
        let outcome = self.0.workers.stop.run_until_cancelled(ready).await;
        outcome.unwrap_or_else(|| Err(Error::closed()))
    }

    /// The state of the bus, for probes. It asks the broker nothing.
    pub fn health(&self) -> Health {
        let mut health = self.0.health.health(self.in_flight());
        for resource in &self.0.resources {
            health
                .problems
                .extend(resource.coverage.gaps(&resource.binding.current()));
        }
        if self.0.workers.stop.is_cancelled() {
            health.status = Status::Closed;
        }
        health
    }

    /// How many deliveries are being handled or moved.
    pub fn in_flight(&self) -> usize {
        self.0.in_flight.count()
    }

    /// Each consumer and publisher as it is now, with its types, queues and settings.
    ///
    /// ```
    /// # fn show(bus: garenne::Bus) {
    /// for consumer in bus.topology().into_iter().filter_map(|binding| binding.consumer) {
    ///     for event in consumer.events {
    ///         println!("{} waits in {}", event.event_type, event.work_queue);
    ///     }
    /// }
    /// # }
    /// ```
    pub fn topology(&self) -> Vec<Binding> {
        let resources = self.0.resources.iter();
        resources
            .map(|resource| Binding::clone(&resource.binding.current()))
            .collect()
    }

    /// Moves up to `limit` dead letters of a type or a wildcard, as the YAML spells it, back to the consumer's work queue, oldest first,
    /// where each starts at attempt 1. Gives their number. Each copy is confirmed before its dead
    /// letter is removed.
    ///
    /// What a person has to judge stays: poison, undelivered results, and all of an `AtMostOnce`
    /// type. `kubectl garenne dead replay --id` moves those.
    ///
    /// ```no_run
    /// # async fn run(bus: garenne::Bus) -> Result<(), garenne::Error> {
    /// let replayed = bus.replay_dead("billing", "ordering.order.placed", 100).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the type is not the consumer's, or the broker fails. What was not moved stays in the dead
    /// queue.
    pub async fn replay_dead(
        &self,
        consumer: &str,
        event_type: &str,
        limit: usize,
    ) -> Result<usize, Error> {
        let resource = self.0.resource(Kind::Consumer, consumer)?;
        let binding = resource.binding.current();
        let (consumer_binding, event) = find_event(&binding, event_type)?;
        if self.0.publishing.stop.is_cancelled() {
            return Err(Error::closed());
        }
        let replay = Replay {
            consumer_name: consumer,
            consumer: consumer_binding,
            event,
            limit,
        };
        resource.transport.replay_dead(replay).await
    }

    /// Stops every subscription as [`Subscription::stop`](crate::Subscription::stop) does, and then
    /// closes the connections. From then on, publishing fails with [`ErrorKind::EventBusClosed`].
    pub async fn close(&self) {
        self.0.workers.stop_and_wait().await;
        self.0.publishing.stop_and_wait().await;
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bus")
            .field("health", &self.health())
            .finish_non_exhaustive()
    }
}
