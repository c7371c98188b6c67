//! A connection that is made again whenever it is lost.
//!
//! Each new one reads the binding's credentials anew.

use std::{sync::Arc, time::Duration};

use garenne_amqp::client::{Connection, ConnectionEvent, Endpoint, Windows, declare};
use garenne_crds::topology::DesiredState;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    backoff::Backoff,
    error::{Error, ErrorKind},
    health::{HealthHandle, HealthRegistry, is_refusal},
    tasks::{TaskGroup, changed},
    telemetry::metrics,
};

/// A login proves little: the broker may close the connection at its first channel, as it does at a
/// channel limit. One that has lasted this long has got past that.
const PROVEN_AFTER: Duration = Duration::from_secs(2);
/// A refusal that ends a connection any sooner may come again, so the wait goes on growing.
const REFUSAL_FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

/// What a connection is for. During an alarm the broker blocks one that publishes, and acks must go
/// on then.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Publish,
    Consume,
}

impl Role {
    fn as_str(self) -> &'static str {
        match self {
            Self::Publish => "publish",
            Self::Consume => "consume",
        }
    }
}

/// Where to connect, as of now, and what to declare there.
#[derive(Clone)]
pub(crate) struct Target {
    pub endpoint: watch::Receiver<Endpoint>,
    /// Only without Kubernetes, where no operator declares it.
    pub topology: Option<Arc<DesiredState>>,
}

/// How to connect.
#[derive(Clone)]
pub(crate) struct ConnectionOptions {
    /// The start of the name under which the broker lists a connection.
    pub name_prefix: String,
    /// The deadline of connecting, and of each call.
    pub timeout: Duration,
    pub backoff: Backoff,
}

impl ConnectionOptions {
    pub(super) fn connection_name(&self, purpose: &str, role: Role) -> String {
        format!("{} {purpose} {}", self.name_prefix, role.as_str())
    }
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub open: Option<OpenConnection>,
    pub blocked: bool,
    /// Why there is no connection, or why it is blocked.
    pub problem: Option<Error>,
}

#[derive(Clone)]
pub(super) struct OpenConnection {
    pub connection: Connection,
    /// Cancelled when it is lost, or another takes its place. Cancelling it has it replaced.
    pub replaced: CancellationToken,
    /// If the last connection was refused, the time by which this one has got past that.
    pub proven_at: Option<Instant>,
    pub windows: Arc<Windows>,
}

impl OpenConnection {
    fn is_current(&self) -> bool {
        self.connection.is_open() && !self.replaced.is_cancelled()
    }
}

/// A handle to the task that keeps a connection open. The task ends with the last clone.
#[derive(Clone)]
pub(super) struct SupervisedConnection {
    state: watch::Receiver<State>,
    declare_again: Arc<Notify>,
    supervisor: TaskGroup,
    _stop_on_drop: Arc<DropGuard>,
}

impl SupervisedConnection {
    /// Starts to connect. `purpose` is the consumer's or publisher's name.
    pub fn start(
        target: Target,
        role: Role,
        purpose: &str,
        options: &ConnectionOptions,
        health: &HealthRegistry,
    ) -> Self {
        let group = TaskGroup::default();
        let (state_sender, state) = watch::channel(State::default());
        let declare_again = Arc::new(Notify::new());
        let part = format!(
            "the connection of {purpose} to {}",
            *target.endpoint.borrow()
        );
        let supervisor = Supervisor {
            target,
            role,
            name: options.connection_name(purpose, role),
            options: options.clone(),
            state: state_sender,
            declare_again: declare_again.clone(),
            health: health.register(part),
        };
        group.tasks.spawn(supervisor.run(group.stop.clone()));
        Self {
            state,
            declare_again,
            _stop_on_drop: Arc::new(group.stop.clone().drop_guard()),
            supervisor: group,
        }
    }

    pub fn state(&self) -> watch::Receiver<State> {
        self.state.clone()
    }

    /// Waits for an open connection.
    pub async fn opened(&self) -> OpenConnection {
        let mut state = self.state();
        loop {
            let open = state.borrow_and_update().open.clone();
            match open {
                Some(open) if open.is_current() => return open,
                _ => changed(&mut state).await,
            }
        }
    }

    /// Says that a queue or an exchange may be missing. Without Kubernetes, nobody else would
    /// declare it again.
    pub fn declare_again(&self) {
        self.declare_again.notify_one();
    }

    pub async fn close(&self) {
        self.supervisor.stop_and_wait().await;
    }
}

struct Supervisor {
    target: Target,
    role: Role,
    name: String,
    options: ConnectionOptions,
    state: watch::Sender<State>,
    declare_again: Arc<Notify>,
    health: HealthHandle,
}

impl Supervisor {
    async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(self.keep_connected()).await;
        if let Some(open) = self.replace_state(State::default()) {
            open.connection.close().await;
        }
    }

    async fn keep_connected(&mut self) {
        let mut backoff = self.options.backoff;
        let mut connected_before = false;
        let mut was_refused = false;
        loop {
            let endpoint = self.target.endpoint.borrow_and_update().clone();
            let error = match self.connect(&endpoint).await {
                Ok((connection, windows)) => {
                    tracing::info!(broker = %endpoint, role = self.role.as_str(), "connected");
                    if connected_before {
                        metrics::reconnected(self.role.as_str());
                    }
                    connected_before = true;
                    let opened_at = Instant::now();
                    let ended = self
                        .monitor(connection, windows, &endpoint, was_refused)
                        .await;
                    was_refused = ended.as_ref().is_err_and(is_refusal);
                    let Err(error) = ended else {
                        backoff.reset();
                        continue;
                    };
                    let long_enough = match was_refused {
                        true => REFUSAL_FORGOTTEN_AFTER,
                        false => PROVEN_AFTER,
                    };
                    if opened_at.elapsed() > long_enough {
                        backoff.reset();
                    }
                    error.during(format_args!("lost the connection to {endpoint}"))
                }
                Err(error) => error,
            };
            self.health.down(error.clone());
            self.replace_state(State {
                problem: Some(error),
                ..State::default()
            });
            tokio::select! {
                () = backoff.wait() => {}
                () = changed(&mut self.target.endpoint) => {}
            }
        }
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<(Connection, Windows), Error> {
        let connect = endpoint.connect_as(&self.name, self.role.as_str(), self.options.timeout);
        let connection = connect.await?;
        let windows = self.declare(&connection).await?;
        Ok((connection, windows))
    }

    async fn declare(&self, connection: &Connection) -> Result<Windows, Error> {
        match &self.target.topology {
            Some(topology) => Ok(declare(topology, connection, self.options.timeout).await?),
            None => Ok(Windows::new()),
        }
    }

    /// Fails when the connection is lost. `Ok` means that the binding names another broker or user.
    /// If the last connection `was_refused`, health goes on saying so until this one has lasted.
    async fn monitor(
        &mut self,
        connection: Connection,
        windows: Windows,
        endpoint: &Endpoint,
        mut was_refused: bool,
    ) -> Result<(), Error> {
        let mut events = connection.events();
        let proven_at = Instant::now() + PROVEN_AFTER;
        if !was_refused {
            self.health.up();
        }
        let replaced = CancellationToken::new();
        let open = OpenConnection {
            connection: connection.clone(),
            replaced: replaced.clone(),
            proven_at: was_refused.then_some(proven_at),
            windows: windows.into(),
        };
        self.replace_state(State {
            open: Some(open),
            ..State::default()
        });

        loop {
            tokio::select! {
                event = events.next() => match event {
                    ConnectionEvent::Blocked(reason) => {
                        let why = format!("{endpoint} blocks publishing: {reason}");
                        self.set_blocked(Some(Error::new(ErrorKind::BrokerUnavailable, why)));
                    }
                    ConnectionEvent::Unblocked => self.set_blocked(None),
                    ConnectionEvent::Lost(error) => return Err(error.into()),
                },
                () = replaced.cancelled() => {
                    return Err(Error::new(ErrorKind::BrokerUnavailable, "it no longer answers"));
                }
                () = self.declare_again.notified(), if !self.state.borrow().blocked => {
                    if let Err(error) = self.declare(&connection).await {
                        self.health.report(&error);
                    }
                }
                () = changed(&mut self.target.endpoint) => {
                    // This text has no password: a new one leaves open connections alone.
                    if self.target.endpoint.borrow().to_string() != endpoint.to_string() {
                        return Ok(());
                    }
                }
                () = tokio::time::sleep_until(proven_at), if was_refused => {
                    was_refused = false;
                    if !self.state.borrow().blocked {
                        self.health.up();
                    }
                }
            }
        }
    }

    fn set_blocked(&self, problem: Option<Error>) {
        match &problem {
            Some(problem) => self.health.blocked(problem.clone()),
            None => self.health.up(),
        }
        let open = self.state.borrow().open.clone();
        self.announce(State {
            open,
            blocked: problem.is_some(),
            problem,
        });
    }

    /// Moves on from the current connection, and gives it.
    fn replace_state(&self, state: State) -> Option<OpenConnection> {
        let previous = self.state.borrow().open.clone();
        // First, so that whoever is woken by the new state finds the token cancelled.
        if let Some(previous) = &previous {
            previous.replaced.cancel();
        }
        self.announce(state);
        previous
    }

    fn announce(&self, state: State) {
        let blocked = state.blocked;
        let previous = self.state.send_replace(state);
        metrics::blocked(
            self.role.as_str(),
            i8::from(blocked) - i8::from(previous.blocked),
        );
    }
}
