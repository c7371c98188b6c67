//! Keeps what the runtime reports through `metrics`, for Prometheus.

use std::time::Duration;

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

/// A histogram keeps its samples until they are put into buckets.
const BUCKETING_INTERVAL: Duration = Duration::from_secs(1);

pub fn install() -> anyhow::Result<PrometheusHandle> {
    let from_1_ms =
        |factor: f64, count| Vec::from_iter((0..count).map(|step| 0.001 * factor.powi(step)));
    let to_9_minutes = from_1_ms(2.0, 20);
    let to_12_days = from_1_ms(4.0, 16);
    let age = Matcher::Full("garenne_event_age_seconds".into());
    let builder = PrometheusBuilder::new()
        .set_buckets(&to_9_minutes)?
        .set_buckets_for_metric(age, &to_12_days)?;
    let handle = builder.install_recorder()?;
    let samples = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(BUCKETING_INTERVAL).await;
            samples.run_upkeep();
        }
    });
    Ok(handle)
}
