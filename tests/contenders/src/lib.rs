//! What the benchmark and its contenders agree on. A contender gets a [`Job`] as its one argument,
//! and prints a [`Measurement`], both as JSON. `amqplib/contender.ts` does the same on Node.

mod meter;

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::Context;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use garenne::Publisher;
pub use meter::{Measurement, Meter};
use serde::{Deserialize, Serialize};

/// The exchange of every event.
pub const EXCHANGE: &str = "events";
/// The type of every event.
pub const TYPE: &str = "ordering.order.placed";
/// The name of the consumer and of the publisher.
pub const NAME: &str = "bench";
/// The work queue.
pub const QUEUE: &str = "bench.ordering.order.placed";

/// One run of one contender.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// What to do.
    pub task: Task,
    /// The broker and the vhost, where the queues exist already.
    pub url: String,
    /// The YAML that declares them.
    pub manifests: String,
    /// An event, as it lies in the queue.
    pub envelope: String,
    /// How many events.
    pub count: usize,
    /// The prefetch, and the most unconfirmed publishes.
    pub window: u16,
    /// How many keys the events take in turn, if they have any.
    pub keys: Option<NonZeroUsize>,
    /// Whether ruststream runs 64 workers, and not one.
    pub has_workers: bool,
    /// The sidecar's program.
    pub sidecar: PathBuf,
    /// The threads of a Rust program's runtime, if not those of `#[tokio::main]`.
    pub threads: Option<NonZeroUsize>,
}

/// What a contender does with each event.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    /// Publishes it as mandatory, and sees it confirmed and not returned.
    Publish,
    /// Takes it from a full queue, and acknowledges it.
    Consume,
    /// Takes it from a full queue, fails, and sees its copy confirmed in the retry queue.
    Retry,
    /// Publishes it when [`paced`] says so, and times its way to a handler in the same process.
    Latency,
    /// Stops the active pod of an ordered consumer, and times the way to the next one's handler.
    Handover,
}

/// The payload of every event.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "only its shape matters")]
pub struct Order {
    pub order_id: String,
    /// The publisher's [`Meter::now`], while latency is measured.
    pub sent_at: u64,
    pub lines: Vec<Line>,
    pub note: String,
}

/// One line of an [`Order`].
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "only its shape matters")]
pub struct Line {
    pub sku: String,
    pub title: String,
    pub quantity: u32,
    pub price_cents: u64,
}

impl garenne::EventType for Order {
    const TYPE: &str = TYPE;
}

/// Yields `count` times, 500 times a second.
pub fn paced(count: usize) -> impl Stream<Item = ()> {
    let mut pace = tokio::time::interval(Duration::from_millis(2));
    stream::poll_fn(move |cx| pace.poll_tick(cx).map(|_| Some(()))).take(count)
}

impl Job {
    /// The payload of its envelope.
    pub fn order(&self) -> serde_json::Result<Order> {
        #[derive(Deserialize)]
        struct Envelope {
            payload: Order,
        }
        serde_json::from_str(&self.envelope).map(|Envelope { payload }| payload)
    }
}

/// Publishes the events of [`Task::Latency`], each with the time.
pub async fn publish_paced(publisher: &Publisher, job: &Job, meter: &Meter) -> anyhow::Result<()> {
    let order = job.order()?;
    let publish = async |()| {
        let mut order = order.clone();
        order.sent_at = meter.now();
        publisher.publish(&order).await.map(drop)
    };
    let confirms = paced(job.count).map(publish).buffer_unordered(job.count);
    Ok(confirms.try_collect().await?)
}

/// The `main` of a contender.
pub fn contend<F>(work: impl FnOnce(Job, &'static Meter) -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let job: Job = serde_json::from_str(
        &std::env::args()
            .nth(1)
            .context("`make bench` runs this program")?,
    )?;
    let mut runtime = match job.threads.map(NonZeroUsize::get) {
        Some(1) => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    if let Some(threads) = job.threads {
        runtime.worker_threads(threads.get());
    }
    let runtime = runtime.enable_all().build()?;
    let meter = &*Box::leak(Box::new(Meter::new(job.count)));
    // On a worker, as a service's own work is. The main thread would have to be woken for each
    // step.
    runtime.block_on(runtime.spawn(work(job, meter)))??;
    println!("{}", serde_json::to_string(&meter.measurement()?)?);
    Ok(())
}
