//! Schemas: in a pull request, in the cluster, at each publish, and from a service's own types.

mod cluster;
mod publishing;
mod review;
mod tools;

use std::path::Path;

use garenne_tests::{Finished, run_with_input};
use serde_json::{Value, json};

use crate::plugin::fixture::plugin;

/// An object with one required integer.
fn with_field(name: &str) -> Value {
    json!({"type": "object", "required": [name], "properties": {name: {"type": "integer"}}})
}

/// The `events` of a spec: one type, with a schema for version 1.
fn events(event_type: &str, schema: Value) -> Value {
    json!([{"type": event_type, "schemas": [{"version": 1, "schema": schema}]}])
}

fn spec_of(event_type: &str, schema: Value) -> Value {
    json!({"exchangeRef": {"name": "events"}, "events": events(event_type, schema)})
}

/// The plugin with no cluster, in this folder.
async fn offline(folder: &Path, line: &str) -> Finished {
    let mut command = plugin(Path::new("/no/kubeconfig"), line);
    run_with_input(command.current_dir(folder), "").await
}
