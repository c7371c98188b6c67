//! Whether the connections and subscriptions of a bus work.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use tokio::sync::watch;

use crate::{
    error::{Error, ErrorKind},
    hooks::Hooks,
};

/// How long something may make no progress before it shows.
pub(crate) const STALLED_AFTER: Duration = Duration::from_secs(10);

/// The state of a bus at one moment.
///
/// ```
/// fn readiness_probe(bus: &garenne::Bus) -> (u16, String) {
///     let health = bus.health();
///     let problems: Vec<_> = health.problems.iter().map(ToString::to_string).collect();
///     (if health.is_up() { 200 } else { 503 }, problems.join("\n"))
/// }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// The worst state among its connections and subscriptions.
    pub status: Status,
    /// What is wrong, and what waits: a handler for its type to be declared, a type for a handler
    /// or for the end of a pause, a message for its copy to be taken, or the events of an outbox. A
    /// bus that is up may have such problems too.
    pub problems: Vec<Error>,
    /// The deliveries that are being handled or moved.
    pub in_flight: usize,
}

/// The states of a bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// Every connection is open, and every declared type with a handler is consumed or suspended.
    Up,
    /// The broker has a memory or disk alarm. Handling goes on, while publishes and copies wait.
    Blocked,
    /// A connection or a subscription is being made, or made again.
    Down,
    /// The bus was closed.
    Closed,
    /// It is connected, and something has made no progress for 10 s: the broker confirms no
    /// publish, a type finishes no delivery while a copy or a result of it is refused, or failing
    /// keys fill a partition's prefetch.
    Stalled,
}

impl Health {
    /// Whether the status is [`Status::Up`]: the answer for a readiness probe.
    pub fn is_up(&self) -> bool {
        self.status == Status::Up
    }
}

/// The state of one connection or subscription.
#[derive(Clone, PartialEq)]
enum Condition {
    Starting(Error),
    Up,
    /// The YAML has yet to declare it. Code and YAML may arrive in either order, so it is healthy.
    Waiting(Error),
    /// Something waits while the rest goes on.
    Notice(Error),
    Stalled(Error),
    Blocked(Error),
    Down(Error),
}

impl Condition {
    fn problem(&self) -> Option<&Error> {
        match self {
            Self::Up => None,
            Self::Starting(error)
            | Self::Waiting(error)
            | Self::Notice(error)
            | Self::Stalled(error)
            | Self::Blocked(error)
            | Self::Down(error) => Some(error),
        }
    }

    /// The problem, if it is one of connecting or subscribing.
    fn problem_of_starting(&self) -> Option<&Error> {
        match self {
            Self::Notice(_) | Self::Stalled(_) => None,
            _ => self.problem(),
        }
    }

    fn status(&self) -> Status {
        match self {
            Self::Up | Self::Waiting(_) | Self::Notice(_) => Status::Up,
            Self::Stalled(_) => Status::Stalled,
            Self::Blocked(_) => Status::Blocked,
            Self::Starting(_) | Self::Down(_) => Status::Down,
        }
    }
}

type Conditions = BTreeMap<usize, Condition>;

/// The conditions of all parts of a bus. Clones are the same registry.
#[derive(Clone)]
pub(crate) struct HealthRegistry {
    conditions: watch::Sender<Conditions>,
    hooks: Arc<Hooks>,
}

/// One part's entry in the registry, for as long as it lives.
pub(crate) struct HealthHandle {
    registry: HealthRegistry,
    key: usize,
}

impl HealthRegistry {
    pub fn new(hooks: Arc<Hooks>) -> Self {
        Self {
            conditions: watch::Sender::default(),
            hooks,
        }
    }

    /// Adds a part, which is down until it says otherwise.
    pub fn register(&self, part: impl fmt::Display) -> HealthHandle {
        self.insert(Condition::Starting(not_there_yet(part)))
    }

    /// Adds a part to a bus that runs. It leaves the bus up, but not ready until it says so.
    pub fn register_later(&self, part: impl fmt::Display) -> HealthHandle {
        self.insert(Condition::Waiting(not_there_yet(part)))
    }

    /// Adds a part that has nothing to start, and is up until it says otherwise.
    pub fn register_up(&self) -> HealthHandle {
        self.insert(Condition::Up)
    }

    /// Reports a failure that changes no part's condition.
    pub fn report(&self, error: &Error) {
        self.hooks.failure(error);
    }

    pub fn health(&self, in_flight: usize) -> Health {
        let conditions = self.conditions.borrow();
        let is_present = |&status: &Status| {
            conditions
                .values()
                .any(|condition| condition.status() == status)
        };
        let worst_first = [Status::Down, Status::Blocked, Status::Stalled];
        let mut problems = Vec::new();
        for problem in conditions.values().filter_map(Condition::problem) {
            // The messages that are held for one cause all say the same.
            if !problems.contains(problem) {
                problems.push(problem.clone());
            }
        }
        Health {
            status: worst_first
                .into_iter()
                .find(is_present)
                .unwrap_or(Status::Up),
            problems,
            in_flight,
        }
    }

    /// Waits until every part has made its first try, each of whose steps has a deadline.
    pub async fn started(&self) -> Result<(), Error> {
        let is_starting = |condition: &Condition| matches!(condition, Condition::Starting(_));
        let mut conditions = self.conditions.subscribe();
        let _ = conditions
            .wait_for(|all| !all.values().any(is_starting))
            .await;
        self.check()
    }

    /// Waits until all is up. A refusal ends the wait at once, and an outage at the deadline.
    pub async fn ready(&self, deadline: Duration) -> Result<(), Error> {
        let is_decided = |all: &Conditions| worst_problem(all).is_none_or(is_refusal);
        let mut conditions = self.conditions.subscribe();
        let _ = tokio::time::timeout(deadline, conditions.wait_for(is_decided)).await;
        self.check()
    }

    fn check(&self) -> Result<(), Error> {
        worst_problem(&self.conditions.borrow())
            .cloned()
            .map_or(Ok(()), Err)
    }

    fn insert(&self, condition: Condition) -> HealthHandle {
        let mut key = 0;
        self.conditions.send_modify(|conditions| {
            key = conditions.last_key_value().map_or(0, |(last, _)| last + 1);
            conditions.insert(key, condition);
        });
        HealthHandle {
            registry: self.clone(),
            key,
        }
    }
}

fn not_there_yet(part: impl fmt::Display) -> Error {
    Error::new(
        ErrorKind::BrokerUnavailable,
        format!("{part} is not there yet"),
    )
}

fn worst_problem(conditions: &Conditions) -> Option<&Error> {
    let mut problems = conditions
        .values()
        .filter_map(Condition::problem_of_starting);
    let refusal = problems.clone().find(|error| is_refusal(error));
    refusal.or_else(|| problems.next())
}

/// Whether it takes a person to fix it. 320 and 541 are what a broker says as it stops or starts.
pub(crate) fn is_refusal(error: &Error) -> bool {
    !matches!(
        error.kind(),
        ErrorKind::BrokerUnavailable | ErrorKind::Amqp(320 | 541)
    )
}

impl HealthHandle {
    pub fn up(&self) {
        self.set(Condition::Up);
    }

    /// Reports it once, however often it is said.
    pub fn waiting(&self, why: Error) {
        if self.set(Condition::Waiting(why.clone())) {
            self.report(&why);
        }
    }

    /// Lists a problem that leaves the bus up.
    pub fn notice(&self, why: Error) {
        self.set(Condition::Notice(why));
    }

    pub fn stalled(&self, why: Error) {
        self.set(Condition::Stalled(why));
    }

    pub fn blocked(&self, why: Error) {
        self.set(Condition::Blocked(why.clone()));
        self.report(&why);
    }

    pub fn down(&self, why: Error) {
        self.set(Condition::Down(why.clone()));
        self.report(&why);
    }

    /// As [`HealthRegistry::report`].
    pub fn report(&self, error: &Error) {
        self.registry.report(error);
    }

    /// Gives whether that changed anything.
    fn set(&self, condition: Condition) -> bool {
        self.registry
            .conditions
            .send_if_modified(|all| all.insert(self.key, condition.clone()) != Some(condition))
    }
}

impl Drop for HealthHandle {
    fn drop(&mut self) {
        self.registry
            .conditions
            .send_modify(|all| drop(all.remove(&self.key)));
    }
}
