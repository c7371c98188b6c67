//! Watches the resources, and runs one worker for each.
//!
//! This is not `kube::runtime::Controller`, for three reasons:
//!
//! - Most reconciles are caused by the broker, not by Kubernetes. An EventExchange polls its vhost
//!   and wakes only the consumers whose queues changed. A worker that has just written to the
//!   broker must ignore those wake-ups for a while but not a change of its spec, and kube's
//!   scheduler keeps only the earliest request for an object, whatever its cause.
//! - A resource has state between reconciles: the timers of retiring queues, its Secrets, the
//!   status as last written, its back-off. Here that is owned by its task and ends with it.
//! - A reconcile reads the stores of all kinds across all served namespaces, and takes
//!   absence for deletion. So none may start before every watch has listed, where a `Controller`
//!   waits for its own store alone.

mod cache;
mod catch_up;
mod consumer;
mod context;
mod contracts;
mod credentials;
mod exchange;
mod kubernetes;
mod publisher;
mod replay;
mod status;
mod worker;

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use tokio::sync::{OnceCell, oneshot};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::kubernetes::{client::Kubernetes, leader::Election};
use self::{
    cache::Cache,
    consumer::ConsumerReconciler,
    exchange::ExchangeReconciler,
    kubernetes::watch,
    publisher::PublisherReconciler,
    replay::ReplayReconciler,
    worker::{Reconciler, Runner},
};
use crate::{broker::VhostClients, metrics::Metrics, plan::scope::Scope, settings::Settings};

pub struct Controller {
    cache: Arc<Cache>,
    runner: Arc<Runner>,
    exchanges: Arc<ExchangeReconciler>,
    /// Cancelled once every watch has listed its objects. Until then, what is not in a store may
    /// still exist.
    synced: CancellationToken,
    stopping: CancellationToken,
    workers: TaskTracker,
}

impl Controller {
    pub fn new(
        settings: &Settings,
        kubernetes: Kubernetes,
        metrics: Arc<Metrics>,
        lease: String,
    ) -> Self {
        let scope = Scope {
            installation: settings.installation.clone(),
            namespaces: Vec::from_iter(settings.namespaces.iter().map(ToString::to_string)),
        };
        let runner = Runner {
            kubernetes,
            secret_versions: Default::default(),
            metrics,
            lease,
            deletion_deadline: settings.deletion_deadline,
        };
        let cache = Arc::new(Cache::new(scope, settings.permission_grace_period));
        let exchanges = ExchangeReconciler {
            cache: cache.clone(),
            clients: VhostClients::default(),
            cluster_id: OnceCell::new_with(settings.cluster_id.clone()),
            cluster_id_namespace: settings.cluster_id_namespace.to_string(),
        };
        Self {
            cache,
            runner: Arc::new(runner),
            exchanges: Arc::new(exchanges),
            synced: CancellationToken::new(),
            stopping: CancellationToken::new(),
            workers: TaskTracker::new(),
        }
    }

    /// Starts the watches, which start the workers. Returns once all have listed their objects.
    pub async fn start(&self) {
        let consumers = Arc::new(ConsumerReconciler {
            cache: self.cache.clone(),
        });
        let publishers = Arc::new(PublisherReconciler {
            cache: self.cache.clone(),
        });
        let replays = Arc::new(ReplayReconciler::new(self.cache.clone()));
        let served = self.cache.scope.namespaces.iter();
        let mut namespaces: BTreeSet<_> = served.cloned().map(Some).collect();
        if namespaces.is_empty() {
            namespaces.insert(None);
        }
        let mut listings = Vec::new();
        for namespace in &namespaces {
            listings.push(self.watch(self.exchanges.clone(), namespace));
            listings.push(self.watch(consumers.clone(), namespace));
            listings.push(self.watch(publishers.clone(), namespace));
            listings.push(self.watch(replays.clone(), namespace));
            listings.push(self.watch_secrets(namespace));
        }
        if join_all(listings).await.iter().any(Result::is_err) {
            // A watch has panicked, so no store can be trusted and the replica never gets ready.
            return std::future::pending().await;
        }
        self.synced.cancel();
        let review = contracts::keep_reviewing(self.cache.clone());
        let stopping = self.stopping.clone();
        self.workers
            .spawn(stopping.run_until_cancelled_owned(review));
    }

    /// Ends every worker, in the middle of a reconcile if need be.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.workers.close();
        self.workers.wait().await;
    }

    fn watch<R: Reconciler>(
        &self,
        reconciler: Arc<R>,
        namespace: &Option<String>,
    ) -> oneshot::Receiver<()> {
        let runner = self.runner.clone();
        let synced = self.synced.clone();
        let stopping = self.stopping.clone();
        let workers = self.workers.clone();
        let watched = namespace.clone();
        let mut listed = BTreeSet::new();
        let client = &self.runner.kubernetes.client;
        watch::spawn(client, namespace.as_deref(), move |event| {
            let store = reconciler.store();
            let event = watch::guarded(event);
            let Some((key, trigger)) = store.handle(watched.as_deref(), &mut listed, event) else {
                return;
            };
            let (runner, reconciler) = (runner.clone(), reconciler.clone());
            let (synced, stopping) = (synced.clone(), stopping.clone());
            workers.spawn(async move {
                // Made in place, since each wrapper would keep a copy of a future that it is given.
                tokio::select! {
                    biased;
                    () = stopping.cancelled() => {}
                    () = async {
                        synced.cancelled().await;
                        runner.run(reconciler, key, trigger).await;
                    } => {}
                }
            });
        })
    }

    fn watch_secrets(&self, namespace: &Option<String>) -> oneshot::Receiver<()> {
        let runner = self.runner.clone();
        let watched = namespace.clone();
        let mut listed = BTreeSet::new();
        let client = &self.runner.kubernetes.client;
        watch::spawn(client, namespace.as_deref(), move |event| {
            let versions = &runner.secret_versions;
            versions.handle(watched.as_deref(), &mut listed, event);
        })
    }
}
