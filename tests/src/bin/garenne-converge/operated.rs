//! The operator's run: from its start, with the resources applied, until a watch has seen the last
//! one Ready.

use std::{
    fs,
    time::{Duration, Instant},
};

use futures::future::join_all;
use garenne_tests::{Chart, Operator, eventually};
use nix::unistd::{SysconfVar, sysconf};
use serde_json::json;

use crate::{name, site::Site};

pub struct Run {
    pub took: Duration,
    /// What the operator spent in that time.
    pub cpu: Duration,
    operator: Operator,
    pub site: Site,
}

impl Run {
    /// Brings one consumer to Ready to warm up, and times `count` more.
    pub async fn converge(count: u32) -> Self {
        let site = Site::start().await;
        let namespace = &*site.namespace;
        let chart = Chart::default();
        let first = Operator::of_chart(namespace.cluster(), &chart).await;
        namespace
            .apply_exchange("events", &site.vhost, json!({}))
            .await;
        site.apply(0..=0).await;
        namespace.ready("EventConsumer", &name(0)).await;
        first.terminate().await.success();

        site.apply(1..=count).await;
        let version = site.version().await;
        let (operator, ended) = tokio::join!(
            Operator::of_chart(namespace.cluster(), &chart),
            site.all_ready(version, count)
        );
        let first_line = operator.wait_for_line("started").await;
        let cpu = cpu(&operator);
        let began = first_line
            .split_whitespace()
            .next()
            .and_then(|time| time.parse().ok());
        let took = ended
            .duration_since(began.expect("a line of the log starts with its time"))
            .unsigned_abs();
        Self {
            took,
            cpu,
            operator,
            site,
        }
    }

    /// Prints what the operator costs while nothing changes.
    pub async fn idle(&self, span: Duration) {
        // Until the broker has sampled the new queues, and their counts are written.
        tokio::time::sleep(Duration::from_secs(45)).await;
        let spent = cpu(&self.operator);
        tokio::time::sleep(span).await;
        let share = (cpu(&self.operator) - spent).div_duration_f64(span) * 100.0;
        let [now, peak] = ["VmRSS:", "VmHWM:"].map(|field| megabytes(&self.operator, field));
        println!(
            "idle: {share:.2}% of a core, {now:.1} MB resident (at most {peak:.1} MB since its \
             start)"
        );
    }

    /// Prints how long news takes among that many consumers: the slowest of a few tries, spread
    /// over the operator's polling interval.
    pub async fn react(&self) {
        let namespace = &*self.site.namespace;
        let vhost = &*self.site.vhost;
        let dead_letter = async |consumer: String| {
            vhost
                .publish(
                    &format!("garenne.{consumer}"),
                    "dead.ordering.order.placed",
                    "",
                    Default::default(),
                )
                .await;
            eventually("it shows", async || {
                namespace.get("EventConsumer", &consumer).await["status"]["dead"] == 1
            })
            .await;
        };
        let repair = async |consumer: String| {
            let path = format!(
                "bindings/{}/e/events/q/{consumer}.ordering.order.placed",
                vhost.name()
            );
            vhost
                .management()
                .delete(&format!("{path}/ordering.order.placed"))
                .await;
            eventually("it is back", async || {
                !vhost.management().list(&path).await.is_empty()
            })
            .await;
        };
        let shown = slowest(dead_letter).await;
        let repaired = slowest(repair).await;
        println!(
            "a dead letter shows in status within {shown:.1?}, and a deleted binding is back \
             within {repaired:.1?}"
        );
    }
}

async fn slowest(attempt: impl AsyncFn(String)) -> Duration {
    let tries = (0..10).map(async |number| {
        tokio::time::sleep(Duration::from_millis(2300) * number).await;
        let began = Instant::now();
        attempt(name(number)).await;
        began.elapsed()
    });
    join_all(tries).await.into_iter().max().unwrap_or_default()
}

fn cpu(operator: &Operator) -> Duration {
    let stat =
        fs::read_to_string(format!("/proc/{}/stat", operator.id())).expect("the operator runs");
    let after_name = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace();
    let ticks: u64 = after_name
        .skip(11)
        .take(2)
        .map(|field| field.parse::<u64>().expect("it is a number"))
        .sum();
    let per_second = sysconf(SysconfVar::CLK_TCK)
        .ok()
        .flatten()
        .expect("the system has a clock");
    Duration::from_secs_f64(ticks as f64 / per_second as f64)
}

fn megabytes(operator: &Operator, field: &str) -> f64 {
    let status =
        fs::read_to_string(format!("/proc/{}/status", operator.id())).expect("the operator runs");
    let kilobytes = status.lines().find_map(|line| {
        line.strip_prefix(field)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    kilobytes
        .map(|kilobytes: f64| kilobytes * 1024.0 / 1e6)
        .expect("the kernel tells it")
}
