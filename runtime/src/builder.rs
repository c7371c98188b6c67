//! Setting a bus up.

use std::{
    env, error::Error as StdError, ffi::OsString, fmt, path::PathBuf, sync::Arc, time::Duration,
};

use garenne_crds::OnUnroutable;
use tokio::sync::watch;

use crate::{
    backoff::Backoff,
    bus::{self, Bus},
    config::{
        LiveBinding, Overrides, Settings, bindings,
        manifests::{self, Source},
    },
    error::Error,
    health::is_refusal,
    hooks::{Hooks, Report},
    transport::rabbitmq::Target,
};

impl Bus {
    /// The bus that the environment describes.
    ///
    /// With `GARENNE_MANIFESTS`, a file or folder of the resources' YAML, it declares their queues
    /// at `AMQP_URL`. Otherwise it uses the binding Secrets that are mounted under
    /// `SERVICE_BINDING_ROOT` (`/bindings`).
    ///
    /// # Errors
    ///
    /// As [`BusBuilder::build`].
    pub async fn from_env() -> Result<Self, Error> {
        Self::builder().build().await
    }

    /// Sets options and hooks from code.
    pub fn builder() -> BusBuilder {
        BusBuilder::default()
    }
}

/// The options of a [`Bus`]. What is not set here comes from the environment, as in
/// [`Bus::from_env`].
///
/// ```no_run
/// # async fn run() -> Result<(), garenne::Error> {
/// let bus = garenne::Bus::builder()
///     .manifests("deploy/events.yaml")
///     .url("amqp://guest:guest@localhost")
///     .on_failure(|error| eprintln!("{error}"))
///     .build()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use = "a builder does nothing until it is built"]
pub struct BusBuilder {
    bindings: Option<PathBuf>,
    manifests: Vec<Source>,
    overrides: Overrides,
    settings: Settings,
    hooks: Hooks,
}

impl BusBuilder {
    /// Looks for binding Secrets under this folder, in place of `$SERVICE_BINDING_ROOT`.
    pub fn bindings(self, root: impl Into<PathBuf>) -> Self {
        Self {
            bindings: Some(root.into()),
            ..self
        }
    }

    /// Runs without Kubernetes from this file or folder, in place of `$GARENNE_MANIFESTS`. Calls
    /// add up.
    pub fn manifests(mut self, path: impl Into<PathBuf>) -> Self {
        self.manifests.push(Source::Path(path.into()));
        self
    }

    /// Like [`Self::manifests`], for YAML that the program holds, as with `include_str!`.
    pub fn manifests_yaml(mut self, yaml: impl Into<String>) -> Self {
        self.manifests.push(Source::Text(yaml.into()));
        self
    }

    /// Connects to `amqp[s]://user:password@host[:port][/vhost]`, in place of `$AMQP_URL` or of the
    /// bindings' `uri`.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.overrides.url = Some(url.into());
        self
    }

    /// Trusts these PEM certificates beside the system's, in place of the bindings' `ca.crt`.
    pub fn ca_certificate(mut self, pem: impl Into<String>) -> Self {
        self.overrides.ca = Some(pem.into());
        self
    }

    /// Shows the broker this PEM certificate, whose key is PKCS #8 PEM.
    pub fn client_certificate(
        mut self,
        certificate: impl Into<String>,
        key: impl Into<String>,
    ) -> Self {
        self.overrides.identity = Some((certificate.into(), key.into()));
        self
    }

    /// Starts the names under which the broker lists the connections. The default is the host name.
    pub fn connection_name(mut self, name: impl Into<String>) -> Self {
        self.settings.connection_name = Some(name.into());
        self
    }

    /// Sets the waits before a connection, a subscription or a copy is tried again: from `first`
    /// (200 ms), doubling up to `longest` (30 s). Each is at least a millisecond.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        let first = first.max(Duration::from_millis(1));
        self.settings.backoff = Backoff::new(first, longest.max(first));
        self
    }

    /// Sets how long connecting, each other call to the broker, and [`Bus::ready`] may take (10 s).
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connect_timeout = timeout;
        self
    }

    /// Sets how long a publish may wait for a connection and for its confirm (10 s).
    pub fn publish_timeout(mut self, timeout: Duration) -> Self {
        self.settings.publish_timeout = timeout;
        self
    }

    /// Sets how long running handlers get to finish at a stop (25 s, which fits a pod's default
    /// grace of 30 s). Those of an ordered consumer have until their `handlerTimeout`.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.settings.stop_timeout = timeout;
        self
    }

    /// Sets the most bytes of a published event. The default, 16 MiB, is that of RabbitMQ's
    /// `max_message_size`.
    pub fn max_event_size(mut self, bytes: usize) -> Self {
        self.settings.max_event_size = bytes;
        self
    }

    /// Sets how many bytes the events over 64 KiB may have that are handled at once, by consumers
    /// without `ordering`. Further ones wait in a nameless file in the temporary folder. By default
    /// only `prefetch` limits them.
    pub fn max_in_flight_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_in_flight_bytes = Some(bytes);
        self
    }

    /// Sets what becomes of an event that no queue takes, in place of the EventExchange's choice. In
    /// a pod, `Keep` works only where that is the EventExchange's choice too.
    pub fn on_unroutable(mut self, choice: OnUnroutable) -> Self {
        self.settings.on_unroutable = Some(choice);
        self
    }

    /// Calls `hook` when a delivery has ended: its handlers have run, and its copy or result is
    /// confirmed.
    ///
    /// Hooks run on the bus's own tasks, so they must not block.
    pub fn on_outcome(mut self, hook: impl Fn(&Report) + Send + Sync + 'static) -> Self {
        self.hooks.on_outcome.push(Box::new(hook));
        self
    }

    /// Calls `hook` at each failure of the bus itself: of a connection, a subscription, a publish
    /// or a copy.
    pub fn on_failure(mut self, hook: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        self.hooks.on_failure.push(Box::new(hook));
        self
    }

    /// Calls `hook` when an event has gone to the dead queue, with the handler's own error, or with
    /// the code where there is none. This is the only place to which that error goes, and its text
    /// may quote the payload.
    pub fn on_given_up(
        mut self,
        hook: impl Fn(&Report, &(dyn StdError + Send + Sync + 'static)) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.on_given_up.push(Box::new(hook));
        self
    }

    /// Reads the bindings or manifests, and starts to connect. A broker that is down is no error.
    ///
    /// # Errors
    ///
    /// If there are neither bindings nor manifests, or they cannot be used. With manifests, also if
    /// the broker refuses the login or a queue.
    pub async fn build(mut self) -> Result<Bus, Error> {
        if self.manifests.is_empty()
            && self.bindings.is_none()
            && let Some(path) = variable("GARENNE_MANIFESTS")
        {
            self.manifests.push(Source::Path(path.into()));
        }
        if self.manifests.is_empty() {
            self.build_from_bindings()
        } else if self.bindings.is_none() {
            self.build_from_manifests().await
        } else {
            Err(Error::configuration(
                "both bindings and manifests are set: choose one",
            ))
        }
    }

    fn build_from_bindings(self) -> Result<Bus, Error> {
        let root = self
            .bindings
            .or(variable("SERVICE_BINDING_ROOT").map(PathBuf::from));
        let root = root.unwrap_or_else(|| "/bindings".into());
        let mut bus = bus::Inner::new(self.settings, self.hooks);
        for mounted in bindings::discover(&root, &self.overrides)? {
            let health = bus.health.register_up();
            let (binding, endpoint) = mounted.watch(health, bus.publishing.stop.clone());
            let target = Target {
                endpoint,
                topology: None,
            };
            let transport = bus.connect(target, &binding.current().name);
            bus.add(binding, transport);
        }
        Ok(bus.into_bus())
    }

    async fn build_from_manifests(self) -> Result<Bus, Error> {
        let from_env = || Some(variable("AMQP_URL")?.to_string_lossy().into_owned());
        let Some(url) = self.overrides.url.clone().or_else(from_env) else {
            return Err(Error::configuration(
                "manifests need a broker: set AMQP_URL",
            ));
        };
        let endpoint = self.overrides.endpoint(&url, None, None)?;
        let mut loaded = manifests::load(&self.manifests, self.settings.on_unroutable)?;
        // Whatever fails here is reported by the bus's own connection.
        let _ = loaded
            .follow_changed_delays(&endpoint, self.settings.connect_timeout)
            .await;

        let mut bus = bus::Inner::new(self.settings, self.hooks);
        let target = Target {
            endpoint: watch::channel(endpoint).1,
            topology: Some(Arc::new(loaded.topology)),
        };
        let transport = bus.connect(target, "bus");
        for binding in loaded.bindings {
            bus.add(LiveBinding::fixed(binding), transport.clone());
        }
        match bus.health.started().await {
            Err(error) if is_refusal(&error) => Err(error),
            _ => Ok(bus.into_bus()),
        }
    }

    /// A bus of the manifests on a transport that the caller makes for their topology.
    #[cfg(feature = "testing")]
    pub(crate) fn build_on<T: crate::transport::Transport + 'static>(
        self,
        transport: impl FnOnce(garenne_crds::topology::DesiredState) -> T,
    ) -> Result<(Bus, Arc<T>), Error> {
        let loaded = manifests::load(&self.manifests, self.settings.on_unroutable)?;
        let transport = Arc::new(transport(loaded.topology));
        let mut bus = bus::Inner::new(self.settings, self.hooks);
        for binding in loaded.bindings {
            bus.add(LiveBinding::fixed(binding), transport.clone());
        }
        Ok((bus.into_bus(), transport))
    }
}

/// An environment variable, unless it is empty.
fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

impl fmt::Debug for BusBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BusBuilder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
