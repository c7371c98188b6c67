//! What the crate promises, through its public interface. The verdicts on specs are in
//! `tests/tests/e2e/schema.rs`, where the API server gives them too.

mod access;
mod binding;
mod docs;
mod manifests;
mod permissions;
mod resolve;
mod schemas;
mod topology;

use garenne_crds::{
    ConsumerName, EventConsumerSpec, OnUnroutable,
    binding::{Binding, Routing},
};

const PLACED: &str = "events: [{type: ordering.order.placed}]";

/// A consumer's spec from its fields other than `exchangeRef`, in YAML's flow style.
fn consumer(fields: &str) -> EventConsumerSpec {
    serde_yaml::from_str(&format!("{{exchangeRef: {{name: events}}, {fields}}}")).unwrap()
}

fn billing() -> ConsumerName {
    "billing".parse().unwrap()
}

fn binding_of(spec: &EventConsumerSpec, routing: Routing) -> Binding {
    Binding::consumer(
        &billing(),
        spec,
        &[],
        &"integration-events".parse().unwrap(),
        OnUnroutable::Drop,
        routing,
    )
}
