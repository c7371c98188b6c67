//! What a case is made of.

use std::collections::BTreeMap;

pub const CONSUMER: &str = "EventConsumer";
pub const EXCHANGE: &str = "EventExchange";
pub const PUBLISHER: &str = "EventPublisher";
pub const REPLAY: &str = "EventReplay";

/// A resource, and the words that both refusals hold; none if it is accepted.
pub struct Case {
    pub yaml: String,
    pub refusal: Vec<&'static str>,
}

/// A valid resource, but for `fields` of its spec: one a line, each replacing that of its name.
pub fn resource(kind: &str, metadata: &str, fields: &str) -> String {
    let valid = match kind {
        EXCHANGE => "broker: {secretRef: {name: rabbitmq}}",
        REPLAY => {
            "consumerRef: {name: billing}\nsince: 2026-03-01T09:00:00Z\nuntil: 2026-03-01T11:00:00Z"
        }
        _ => "exchangeRef: {name: events}\nevents: [{type: a.b}]",
    };
    let spec: BTreeMap<_, _> = valid
        .lines()
        .chain(fields.lines())
        .filter_map(|line| line.split_once(':'))
        .collect();
    let spec: String = spec
        .iter()
        .map(|(name, value)| format!("  {name}:{value}\n"))
        .collect();
    format!(
        "apiVersion: garenne.dev/v1alpha1\nkind: {kind}\nmetadata: {{{metadata}}}\nspec:\n{spec}"
    )
}

pub fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    format!("[{}]", (0..count).map(item).collect::<Vec<_>>().join(", "))
}
