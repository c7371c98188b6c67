//! What the console keeps for each consumer: its last snapshot, and its one job.

use std::{
    cmp::Reverse,
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    history::Search,
    job::{self, Job, Kind, lock},
};
use crate::{
    cluster::Cluster,
    dead::{Access, Action, DeadQueues, Monitor, Operation, Pace, Plan, Skip, Snapshot},
    status::{Report, Scope},
    text::count,
};

const MOST_SNAPSHOTS: usize = 16;

pub struct Settings {
    pub cluster: Cluster,
    pub access: Access,
    pub all_namespaces: bool,
    pub is_read_only: bool,
}

pub struct Console {
    pub settings: Settings,
    consumers: Mutex<HashMap<Name, Arc<Consumer>>>,
    pub search: Mutex<Option<Arc<Search>>>,
    pub jobs: TaskTracker,
    pub stopping: CancellationToken,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct Name {
    namespace: String,
    /// Or `eventexchange/NAME`, for unrouted events.
    consumer: String,
}

pub struct Consumer {
    name: String,
    /// With its namespace in use.
    cluster: Cluster,
    pub snapshot: Mutex<Option<Snapshot>>,
    job: Mutex<Option<Arc<Job>>>,
    /// Held for a call, since one look at the notices hides them from another.
    calling: Mutex<()>,
}

/// A replay, edit or purge that the user has confirmed.
pub struct Order {
    pub kind: Kind,
    pub plan: Plan,
    pub pace: Option<Pace>,
}

impl Console {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            consumers: Mutex::default(),
            search: Mutex::default(),
            jobs: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }
    }

    pub async fn report(&self) -> Result<Report> {
        let scope = match self.settings.all_namespaces {
            true => Scope::AllNamespaces,
            false => Scope::Namespace,
        };
        Report::read(&self.settings.cluster, scope).await
    }

    /// The cluster with this namespace in use, if the console shows it.
    pub fn cluster(&self, namespace: &str) -> Result<Cluster> {
        let home = self.settings.cluster.namespace();
        ensure!(
            self.settings.all_namespaces || namespace == home,
            "this console shows only the namespace {home}: start it with -A or -n"
        );
        self.settings.cluster.in_namespace(namespace)
    }

    pub fn consumer(&self, name: Name) -> Result<Arc<Consumer>> {
        let new = Consumer {
            name: name.consumer.clone(),
            cluster: self.cluster(&name.namespace)?,
            snapshot: Mutex::default(),
            job: Mutex::default(),
            calling: Mutex::default(),
        };
        let mut consumers = lock(&self.consumers);
        Ok(consumers.entry(name).or_insert(Arc::new(new)).clone())
    }

    pub fn scan(self: Arc<Self>, consumer: Arc<Consumer>) -> Result<job::State> {
        let console = self.clone();
        self.start(consumer, Kind::Scan, 0, async move |own, queues, job| {
            let snapshot = Snapshot::take(queues, job).await?;
            *lock(&own.snapshot) = Some(snapshot);
            console.drop_old_snapshots();
            Ok(())
        })
    }

    pub fn settle(&self, consumer: Arc<Consumer>, order: Order) -> Result<job::State> {
        let planned = order.plan.counts.total();
        self.start(
            consumer,
            order.kind,
            planned,
            async move |own, queues, job| own.settle(queues, order, job).await,
        )
    }

    /// Does short work on the caller's thread, beside the consumer's job.
    pub fn call<T>(
        &self,
        consumer: &Consumer,
        work: impl AsyncFnOnce(&Cluster, &DeadQueues, &Job) -> Result<T>,
    ) -> Result<T> {
        // Ctrl-C waits until a command has been withdrawn.
        let _running = self.jobs.token();
        let _alone = lock(&consumer.calling);
        let job = Job::new(Kind::Blocks, 0, self.stopping.child_token());
        consumer.with_queues(&self.settings.access, async |queues| {
            work(&consumer.cluster, queues, &job).await
        })
    }

    /// Cancels the jobs, and waits until they have settled the letters in hand.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.jobs.close();
        self.jobs.wait().await;
    }

    /// Runs a job on a thread of its own, since a snapshot waits for its file.
    fn start(
        &self,
        consumer: Arc<Consumer>,
        kind: Kind,
        planned: u64,
        work: impl AsyncFnOnce(&Consumer, &DeadQueues, &Job) -> Result<()> + Send + 'static,
    ) -> Result<job::State> {
        let job = Arc::new(Job::new(kind, planned, self.stopping.child_token()));
        {
            let mut current = lock(&consumer.job);
            let is_busy = current.as_ref().is_some_and(|job| job.is_running());
            ensure!(!is_busy, "another job of {} is running", consumer.name);
            *current = Some(job.clone());
        }
        let state = job.state();
        let access = self.settings.access.clone();
        self.jobs.spawn_blocking(move || {
            let run = || {
                consumer.with_queues(&access, async |queues| work(&consumer, queues, &job).await)
            };
            let ended = catch_unwind(AssertUnwindSafe(run));
            job.end(ended.unwrap_or_else(|_| Err(anyhow!("it crashed: see the terminal"))));
        });
        Ok(state)
    }

    /// Keeps the newest, which together hold no more letters than one may.
    fn drop_old_snapshots(&self) {
        let consumers = Vec::from_iter(lock(&self.consumers).values().cloned());
        let held = consumers.iter().filter_map(|consumer| {
            let snapshot = lock(&consumer.snapshot);
            let snapshot = snapshot.as_ref()?;
            Some((snapshot.taken_at(), snapshot.scanned(), consumer))
        });
        let mut held = Vec::from_iter(held);
        held.sort_by_key(|&(taken_at, ..)| Reverse(taken_at));
        let mut letters = 0;
        for (index, (_, scanned, consumer)) in held.into_iter().enumerate() {
            letters += scanned;
            let is_too_much = index >= MOST_SNAPSHOTS || letters > Snapshot::MAX_LETTERS;
            if is_too_much && !consumer.job().is_some_and(|job| job.is_running()) {
                *lock(&consumer.snapshot) = None;
            }
        }
    }
}

impl Consumer {
    /// The one that runs, or else the last.
    pub fn job(&self) -> Option<Arc<Job>> {
        lock(&self.job).clone()
    }

    /// Connects for the time of this work, and blocks until it is done.
    fn with_queues<T>(
        &self,
        access: &Access,
        work: impl AsyncFnOnce(&DeadQueues) -> Result<T>,
    ) -> Result<T> {
        Handle::current().block_on(async {
            let queues = DeadQueues::connect_to_any(&self.cluster, &self.name, access).await?;
            let result = work(&queues).await;
            queues.close().await;
            result
        })
    }

    /// Uses the snapshot that the page has seen, since another one numbers its letters differently.
    pub fn with_snapshot<T>(
        &self,
        taken_at: Timestamp,
        read: impl FnOnce(&mut Snapshot) -> Result<T>,
    ) -> Result<T> {
        let mut snapshot = lock(&self.snapshot);
        let seen = snapshot.as_mut().filter(|it| it.taken_at() == taken_at);
        read(
            seen.context(
                "a newer scan has replaced the letters that you chose from: choose again",
            )?,
        )
    }

    async fn settle(&self, queues: &DeadQueues, order: Order, job: &Job) -> Result<()> {
        let action = match order.kind {
            Kind::Purge => Action::Purge,
            _ => Action::Replay,
        };
        let plan = order.plan;
        let operation = Operation::new(queues, action, &plan.selection)?
            .only(plan.picked)
            .paced(order.pace)
            .chosen_in("the console");
        let (outcome, ended) = operation.execute(&self.cluster, job).await;
        if let Some(snapshot) = &mut *lock(&self.snapshot) {
            snapshot.remove(job.take_settled());
        }
        job.account_for(&outcome);
        // They are other letters now, which the snapshot lacks.
        if outcome.died_again > 0
            && let Ok(snapshot) = Snapshot::take(queues, job).await
        {
            *lock(&self.snapshot) = Some(snapshot);
        }
        let mut seen = outcome.counts.total();
        for (skip, letters) in &outcome.skipped {
            if let Skip::BadEdit(rule) = skip {
                bail!("that is no valid event: {rule}");
            }
            ensure!(
                order.kind != Kind::Edit,
                "it was not sent, as it is a letter {skip}: scan again"
            );
            job.notify(&format!("note: skipped {letters} {skip}"));
            seen += letters;
        }
        if let Some(warning) = outcome.resend_warning() {
            job.notify(&warning);
        }
        ended?.into_result()?;
        outcome.check_any_taken()?;
        let gone = plan.counts.total().saturating_sub(seen);
        job.missed(gone);
        ensure!(
            gone == 0,
            "{} had left the dead queue since the scan: scan again",
            count(gone, "letter")
        );
        Ok(())
    }
}
