//! The event of every run, and the YAML that declares its queues.

use garenne_contenders::{EXCHANGE, Line, NAME, Order, TYPE};
use serde_json::json;

/// An envelope of exactly `bytes`, with as many lines as fit: a payload that is one long string
/// would spare the parsers.
pub fn envelope(bytes: usize) -> String {
    let write = |order: &Order| {
        let id = "0199c82c-c000-7000-8000-000000000000";
        let at = "2025-10-09T08:53:20.000Z";
        let payload = serde_json::to_string(order).expect("an order is JSON");
        format!(
            r#"{{"id":"{id}","type":"{TYPE}","version":1,"occurredAt":"{at}","payload":{payload}}}"#
        )
    };
    let mut order = Order {
        order_id: "order-20417".into(),
        sent_at: 0,
        lines: Vec::new(),
        note: String::new(),
    };
    while write(&order).len() <= bytes {
        let sku = format!("SKU-{:06}", order.lines.len());
        let title = "Stainless steel bottle, 750 ml, blue".into();
        order.lines.push(Line {
            sku,
            title,
            quantity: 2,
            price_cents: 1995,
        });
    }
    order.lines.pop();
    order.note = "x".repeat(bytes - write(&order).len());
    write(&order)
}

/// The retry delay outlasts the run, so that each event is copied once.
pub fn manifests(prefetch: u16, is_ordered: bool, has_schema: bool) -> String {
    let schemas = match has_schema {
        true => json!([{"version": 1, "schema": schemars::schema_for!(Order)}]),
        false => json!([]),
    };
    let ordering = if is_ordered { ", ordering: {}" } else { "" };
    format!(
        "
apiVersion: garenne.dev/v1alpha1
kind: EventExchange
metadata: {{name: {EXCHANGE}}}
spec: {{broker: {{secretRef: {{name: rabbitmq}}}}, onUnroutable: Fail}}
---
apiVersion: garenne.dev/v1alpha1
kind: EventConsumer
metadata: {{name: {NAME}}}
spec: {{exchangeRef: {{name: {EXCHANGE}}}, events: [{{type: {TYPE}}}], prefetch: {prefetch}, retry: {{delays: [1h]}}{ordering}}}
---
apiVersion: garenne.dev/v1alpha1
kind: EventPublisher
metadata: {{name: {NAME}}}
spec: {{exchangeRef: {{name: {EXCHANGE}}}, events: [{{type: {TYPE}, schemas: {schemas}}}]}}
"
    )
}
