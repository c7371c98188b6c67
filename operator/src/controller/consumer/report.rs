//! What a consumer's status and Events say about its queues.

use std::mem::take;

use garenne_crds::{
    ConsumerName, DeliveryGuarantee, EventConsumer, EventConsumerSpec, status::EventConsumerStatus,
    topology::OrderedQueues,
};
use jiff::Timestamp;

use super::State;
use crate::{
    broker::VhostClient,
    controller::{
        cache::ExchangeState, catch_up, context::Context, kubernetes::client::EventReason,
        status::whole_seconds,
    },
    plan::{
        snapshot::Snapshot,
        status::{backlog::is_suspended, counts, warnings},
    },
};

pub fn count(
    client: &VhostClient,
    snapshot: &Snapshot,
    name: &ConsumerName,
    spec: &EventConsumerSpec,
    user: &str,
    status: &mut EventConsumerStatus,
    state: &mut State,
) {
    // Until it is served, the queues of that name may be anybody's.
    if status.events.is_empty() {
        return;
    }
    if let Some(layout) = OrderedQueues::new(name, spec) {
        let layout = layout.with_past(|queue| snapshot.queue(queue).is_some());
        (status.counts, status.blocked) = counts::count_shared(&layout, snapshot);
        return;
    }
    let mut events = status.events.iter();
    if events.any(|event| event.delivery == DeliveryGuarantee::AtMostOnce) {
        client.count_connections();
    }
    let connections = snapshot.consuming_connections(user);
    let shown = &mut state.dead_counts;
    status.counts = counts::count(name, &mut status.events, snapshot, connections, shown);
}

pub fn warn(
    resource: &EventConsumer,
    name: &str,
    exchange: &ExchangeState,
    snapshot: &Snapshot,
    status: &mut EventConsumerStatus,
    state: &mut State,
) {
    let earlier = take(&mut status.warnings);
    for broker in &exchange.former_brokers {
        if resource.metadata.creation_timestamp <= broker.left_at {
            let warning = warnings::left_behind(broker, &exchange.key, state.counts, &earlier);
            status.warnings.push(warning);
        }
    }
    if !status.owns_queues {
        return;
    }
    let spec = &resource.spec;
    let handler_timeout = spec.handler_timeout.as_duration();
    // Its partitions stand still until their past is drained.
    let has_past = catch_up::has_past(name, snapshot);
    let backlogs = &mut state.backlogs;
    backlogs.observe(
        name,
        |entry| has_past || is_suspended(spec, &status.events, entry),
        &earlier,
        snapshot,
    );
    status.backlog = backlogs.estimate(whole_seconds(Timestamp::now()));
    status
        .warnings
        .extend(backlogs.stuck(handler_timeout, spec.ordering.is_some()));
    status
        .warnings
        .extend(warnings::of_queues(name, handler_timeout, snapshot));
    let repeat = exchange.resource.spec.may_repeat(spec);
    let repeat = repeat.map(|message| warnings::warning("SourceMayRepeat", message));
    status.warnings.extend(repeat);
    if !resource.spec.result_types().is_empty() {
        status
            .warnings
            .extend(warnings::unroutable(&exchange.name, snapshot));
    }
}

pub async fn record_dead_letters(
    context: &Context<'_>,
    status: &EventConsumerStatus,
    state: &mut State,
) {
    let Some(dead) = status.counts.dead else {
        return;
    };
    if state.dead.replace(dead).unwrap_or(0) == 0 && dead > 0 {
        let note = format!("dead letters: {dead}. The plugin shows them: kubectl garenne dead");
        context.record(EventReason::DeadLetters, note).await;
    }
}

pub async fn record_block(context: &Context<'_>, status: &EventConsumerStatus, state: &mut State) {
    let Some(is_blocked) = status.blocked else {
        return;
    };
    if state.blocked.replace(is_blocked) != Some(true) && is_blocked {
        let note = "an event blocks its key. The plugin shows which: kubectl garenne dead list";
        context.record(EventReason::Blocked, note.into()).await;
    }
}
