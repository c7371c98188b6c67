//! One [`VhostClient`] per vhost, which all its resources share.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use garenne_amqp::client::{Connection, TopologyChannel};
use garenne_crds::topology::{Role, role_of};
use tokio::sync::{self, Semaphore};

use super::{
    executor::Executor,
    login::Login,
    login_check::LoginCheck,
    management::{Management, UserTags},
};
use crate::{
    lock::locked,
    plan::{
        change::Change,
        snapshot::{Activity, Queues, Snapshot},
    },
    problem::{Reason, Result},
};

/// How often queues are listed. The broker samples their depths no more often.
pub const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// How often everything else is.
const DEFINITIONS_INTERVAL: Duration = Duration::from_secs(18);
/// How often the statistics are, while events wait.
const ACTIVITY_INTERVAL: Duration = Duration::from_secs(9);
/// On a slow broker they rest so many times as long as they took.
const ACTIVITY_REST: u32 = 20;
/// The plans that are applied at once on one broker.
const CONCURRENCY: usize = 8;
/// The client keeps a record of all that a channel has declared, for as long as it is open.
const PLANS_PER_CHANNEL: u32 = 50;
/// The longest rest between listings while plans queue for the broker.
const LONGEST_REST: Duration = Duration::from_secs(15);

/// The clients in use.
#[derive(Default)]
pub struct VhostClients(Mutex<Vec<Weak<VhostClient>>>);

impl VhostClients {
    pub fn open(&self, login: Login) -> Result<Arc<VhostClient>> {
        let mut clients = locked(&self.0);
        clients.retain(|client| client.strong_count() > 0);
        let live = || clients.iter().filter_map(Weak::upgrade);
        if let Some(client) = live().find(|client| client.login == login) {
            return Ok(client);
        }
        let same_broker = live().find(|client| client.login.is_same_broker(&login));
        let client = Arc::new(VhostClient {
            management: Management::new(&login)?,
            locks: same_broker.map_or_else(Arc::default, |client| client.locks.clone()),
            login,
            login_check: LoginCheck::default(),
            last: Default::default(),
            open: Mutex::default(),
            measuring: Mutex::default(),
            count_connections: AtomicBool::new(false),
        });
        clients.push(Arc::downgrade(&client));
        Ok(client)
    }
}

/// Limits who changes one broker at a time.
struct BrokerLocks {
    slots: Semaphore,
    /// By a hash of the consumer name, so that the old owner's plan and an adopter's never
    /// interleave.
    names: [sync::Mutex<()>; 256],
}

impl Default for BrokerLocks {
    fn default() -> Self {
        Self {
            slots: Semaphore::new(CONCURRENCY),
            names: std::array::from_fn(|_| Default::default()),
        }
    }
}

/// One vhost, reached with one login.
pub struct VhostClient {
    pub login: Login,
    login_check: LoginCheck,
    pub(super) management: Management,
    locks: Arc<BrokerLocks>,
    /// Held while listing, so that all who wait share one listing.
    last: sync::Mutex<LastListing>,
    open: Mutex<Option<Arc<OpenConnection>>>,
    /// The connection on which its histories are measured.
    pub(super) measuring: Mutex<Option<Connection>>,
    count_connections: AtomicBool,
}

#[derive(Default)]
struct LastListing {
    /// When the last attempt ended, and what came of it.
    attempt: Option<(Instant, Result<Arc<Snapshot>>)>,
    not_before: Option<Instant>,
    connection_id: u64,
    /// The last statistics, and when the next are due.
    activity: Option<(Arc<Activity>, Instant)>,
}

struct OpenConnection {
    connection: Connection,
    /// Those that have served without an error, each with the number of its plans.
    channels: Mutex<Vec<(TopologyChannel, u32)>>,
    tags: UserTags,
    version: Option<String>,
    connection_id: u64,
}

impl VhostClient {
    /// A snapshot that is all newer than `since`; without it, the latest.
    pub async fn snapshot(&self, since: Option<Instant>) -> Result<Arc<Snapshot>> {
        let mut last = self.last.lock().await;
        if let Some((at, outcome)) = &last.attempt
            && Some(
                outcome
                    .as_ref()
                    .map_or(*at, |snapshot| snapshot.definitions.at),
            ) >= since
        {
            return outcome.clone();
        }
        if let Some(not_before) = last.not_before {
            tokio::time::sleep_until(not_before.into()).await;
        }
        self.list(&mut last, None).await
    }

    /// A snapshot whose depths are at most [`POLL_INTERVAL`] old.
    pub async fn poll(&self) -> Result<Arc<Snapshot>> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        let earlier = match &last.attempt {
            Some((ended, outcome)) if *ended >= asked => return outcome.clone(),
            Some((_, Ok(snapshot))) if snapshot.at.elapsed() < POLL_INTERVAL => {
                return Ok(snapshot.clone());
            }
            Some((_, Ok(snapshot))) => Some(snapshot.clone())
                .filter(|snapshot| snapshot.definitions.at.elapsed() < DEFINITIONS_INTERVAL),
            _ => None,
        };
        self.list(&mut last, earlier.as_deref()).await
    }

    /// Has later snapshots count connections, which only AtMostOnce consumers need.
    pub fn count_connections(&self) {
        self.count_connections.store(true, Ordering::Relaxed);
    }

    /// Fails if the broker lets in none of the users that the operator makes, such as this one.
    pub async fn check_issued_login(&self, username: &str, password: &str) -> Result<()> {
        let mut endpoint = self.login.amqp.clone();
        endpoint.username = username.into();
        endpoint.password = password.into();
        self.login_check.run(&endpoint).await
    }

    pub fn is_same_vhost(&self, other: &Self) -> bool {
        self.login.is_same_broker(&other.login) && self.login.amqp.vhost == other.login.amqp.vhost
    }

    /// Makes the changes in order, up to the first that fails. `name` is the consumer or exchange
    /// that they are about.
    pub async fn apply(&self, name: &str, planned_on: &Snapshot, changes: &[Change]) -> Result<()> {
        let mut hasher = DefaultHasher::new();
        (&self.login.amqp.vhost, name).hash(&mut hasher);
        let _name = self.locks.names[usize::from(hasher.finish() as u8)]
            .lock()
            .await;
        let _slot = self.locks.slots.acquire().await;
        // Boxed, so that the many who wait for a slot do not carry this future.
        Box::pin(self.execute(planned_on, changes)).await
    }

    async fn execute(&self, planned_on: &Snapshot, changes: &[Change]) -> Result<()> {
        // This also lets the plans that queued for a broker that has gone fail at once, not by one
        // deadline after another.
        let open = locked(&self.open)
            .clone()
            .filter(|open| open.connection_id == planned_on.connection_id);
        let open = open.ok_or_else(|| {
            Reason::BrokerUnreachable.because("the connection to the broker was lost")
        })?;
        let management = &self.management;
        let vhost = self.login.amqp.vhost.as_str();
        let (channel, earlier_plans) = locked(&open.channels).pop().unzip();
        let mut executor = Executor {
            management,
            connection: &open.connection,
            vhost,
            planned_on,
            channel,
        };
        for change in changes {
            if let Err(problem) = executor.apply(change).await {
                if matches!(problem.reason, Reason::BrokerUnreachable) {
                    locked(&self.open)
                        .take_if(|current| current.connection_id == open.connection_id);
                }
                return Err(open.tags.explain(problem));
            }
            tracing::debug!(%change, "done");
        }
        let plans = earlier_plans.unwrap_or(0) + 1;
        let kept = executor.channel.filter(|_| plans < PLANS_PER_CHANNEL);
        locked(&open.channels).extend(kept.map(|channel| (channel, plans)));
        Ok(())
    }

    async fn list(
        &self,
        last: &mut LastListing,
        earlier: Option<&Snapshot>,
    ) -> Result<Arc<Snapshot>> {
        let at = Instant::now();
        // Boxed, so that the many who wait for a listing do not carry its future.
        let listing = Box::pin(self.try_list(at, last, earlier));
        let outcome = listing.await.map(Arc::new);
        if outcome.is_err() {
            *locked(&self.open) = None;
        }
        // However many resources ask, listing takes no more than a share of the broker's time.
        // While plans queue for the broker, a further one gains nothing from an early snapshot.
        let is_busy = self.locks.slots.available_permits() == 0;
        let pause = if is_busy && outcome.is_ok() {
            (at.elapsed() * 10).min(LONGEST_REST)
        } else {
            (at.elapsed() * 3).min(Duration::from_secs(2))
        };
        last.not_before = Some(Instant::now() + pause);
        last.attempt = Some((Instant::now(), outcome.clone()));
        outcome
    }

    async fn try_list(
        &self,
        at: Instant,
        last: &mut LastListing,
        earlier: Option<&Snapshot>,
    ) -> Result<Snapshot> {
        let open = self.connect(&mut last.connection_id).await?;
        let earlier = earlier.filter(|earlier| earlier.connection_id == open.connection_id);
        let known = match &last.attempt {
            Some((_, Ok(previous))) => Some(&**previous),
            _ => None,
        };
        let (definitions, mut queues) = match earlier.map(|earlier| earlier.definitions.clone()) {
            Some(definitions) => {
                let names = &definitions.queue_names;
                let queues = self.management.queues(names, known, open.tags).await?;
                (definitions, queues)
            }
            None => {
                let (definitions, queues) =
                    self.management.definitions(at, known, open.tags).await?;
                (Arc::new(definitions), queues)
            }
        };
        let policies = self.management.policies(&mut queues, &definitions).await?;
        let consuming = match open.tags.monitoring && self.count_connections.load(Ordering::Relaxed)
        {
            true => self.management.consuming().await?,
            false => None,
        };
        let activity = self.activity(&queues, last).await;
        // A broker that is booting lists no queues, with a 200. One that kept our connection all
        // along is not booting.
        if !open.connection.is_open() {
            return Err(Reason::BrokerUnreachable.because("the broker closed the connection"));
        }
        Ok(Snapshot {
            at,
            connection_id: open.connection_id,
            queues,
            consuming,
            activity,
            policies,
            version: open.version.clone(),
            definitions,
        })
    }

    /// The statistics, if an event waits in any work queue.
    async fn activity(&self, queues: &Queues, last: &mut LastListing) -> Option<Arc<Activity>> {
        let mut filled = queues.values().filter(|row| row.depth() > Some(0));
        if !filled.any(|row| matches!(role_of(&row.name), Some((.., Role::Work)))) {
            return None;
        }
        last.activity.take_if(|(_, due)| *due <= Instant::now());
        if last.activity.is_none() {
            let listed = self.management.activity().await;
            let rest = (listed.at.elapsed() * ACTIVITY_REST).max(ACTIVITY_INTERVAL);
            let due = listed.at + rest;
            last.activity = Some((listed.into(), due));
        }
        last.activity.as_ref().map(|(listed, _)| listed.clone())
    }

    async fn connect(&self, connection_id: &mut u64) -> Result<Arc<OpenConnection>> {
        if let Some(open) = locked(&self.open)
            .clone()
            .filter(|open| open.connection.is_open())
        {
            return Ok(open);
        }
        let tags = self.management.prepare().await?;
        let version = self.management.version().await?;
        let connected = self.login.connect().await;
        let connection = connected.map_err(|problem| tags.explain(problem))?;
        *connection_id += 1;
        let open = Arc::new(OpenConnection {
            connection,
            channels: Mutex::default(),
            tags,
            version,
            connection_id: *connection_id,
        });
        *locked(&self.open) = Some(open.clone());
        Ok(open)
    }
}
