//! Replays of the history, and a gap for the operator to heal from it.

use std::time::Duration;

use garenne_crds::EventReplay;
use garenne_tests::{next_second, within};
use kube::ResourceExt;
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    RECOVERY_TIMEOUT,
    environment::{Environment, VHOST},
    manifests::{AUDIT, BILLING, EXCHANGE, ORDER},
};

/// It goes on through the faults that follow.
pub(super) async fn replay(
    environment: &Environment<'_>,
    length: Duration,
    killed_after: Option<Duration>,
) {
    let since = next_second().await;
    sleep(length / 3).await;
    let until = next_second().await;
    let spec =
        json!({"consumerRef": {"name": AUDIT}, "since": since, "until": until, "rate": "100/s"});
    let name = format!("since-{}", since.as_second());
    environment
        .tenant
        .apply_spec("EventReplay", &name, spec)
        .await;
    let [start, end] = [since, until].map(|time| time.as_microsecond().unsigned_abs());
    environment.replayed.borrow_mut().push(start..end);
    if let Some(moment) = killed_after {
        sleep(moment).await;
        if let Some(operator) = &*environment.operator.lock().await {
            operator.kill().await;
        }
        environment.ensure_operator().await;
    }
}

pub(super) async fn lose_binding(environment: &Environment<'_>) {
    let bindings = format!("bindings/{VHOST}/e/{EXCHANGE}/q/{BILLING}.{ORDER}");
    environment
        .request(Method::DELETE, &format!("{bindings}/{ORDER}"), None)
        .await;
    within(
        RECOVERY_TIMEOUT,
        "the operator binds it again",
        async || {
            environment.ensure_operator().await;
            environment
                .list(&bindings)
                .await
                .pop()
                .ok_or("it is unbound")
        },
    )
    .await;
}

pub async fn unfinished_replays(environment: &Environment<'_>) -> Vec<String> {
    let listed = environment
        .tenant
        .api::<EventReplay>()
        .list(&Default::default())
        .await;
    let unfinished = listed
        .expect("the API server answers")
        .into_iter()
        .filter_map(|replay| {
            let name = replay.name_any();
            let conditions = replay.status.unwrap_or_default().progress.conditions;
            let complete = conditions.iter().find(|it| it.type_ == "Complete");
            let why = complete.map_or("", |it| &it.message);
            complete
                .is_none_or(|it| it.status != "True")
                .then(|| format!("the replay {name} does not end: {why}"))
        });
    unfinished.collect()
}
