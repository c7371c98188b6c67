//! The manifests as an AsyncAPI 3 document: a channel for each type and for each work queue.

use std::collections::{BTreeMap, BTreeSet};

use garenne_crds::{
    Format, Spec, TypeName,
    binding::{ConsumerBinding, EventBinding},
    manifests::Manifests,
    resolve::{Client, ExchangeId, Target, resolve},
    schema::{Declared, Schema},
};
use serde_json::{Value, json};

use super::Id;

const BINDING_VERSION: &str = "0.3.0";
/// The newest draft that AsyncAPI's tools must support. It ignores the keywords of later ones.
const SCHEMA_FORMAT: &str = "application/schema+json;version=draft-07";

/// The catalogue of what is valid in the manifests.
pub fn catalogue(manifests: &Manifests) -> Value {
    let resolved = resolve(manifests, Target::Operator { installation: "" });
    let mut catalogue = Catalogue {
        document: json!({
            "asyncapi": "3.0.0",
            "info": {"title": "Events", "version": "1"},
            "channels": {},
            "operations": {},
        }),
        exchanges: BTreeMap::new(),
    };
    let publishers = resolved.publishers.iter().map(|it| &it.exchange);
    let consumers = resolved.consumers.iter().map(|(it, _)| &it.exchange);
    let exchanges = BTreeSet::from_iter(publishers.chain(consumers));
    for (index, exchange) in exchanges.iter().enumerate() {
        // Exchanges of several vhosts may share a name.
        let namesakes = exchanges
            .iter()
            .take(index)
            .filter(|it| it.name == exchange.name);
        let key = match namesakes.count() {
            0 => exchange.name.to_string(),
            earlier => format!("{}-{}", exchange.name, earlier + 1),
        };
        catalogue.exchanges.insert(exchange, key);
    }
    for publisher in &resolved.publishers {
        catalogue.add_sends(publisher, &publisher.manifest.spec.written_schemas());
    }
    for (client, _) in &resolved.consumers {
        let spec = &client.manifest.spec;
        catalogue.add_sends(client, &spec.written_schemas());
        let Some(consumer) = &client.binding.consumer else {
            continue;
        };
        for entry in &consumer.events {
            catalogue.add_receive(client, consumer, entry, &spec.read_schemas());
        }
    }
    catalogue.document
}

struct Catalogue<'a> {
    document: Value,
    exchanges: BTreeMap<&'a ExchangeId, String>,
}

/// What one resource does with one type or wildcard.
struct Operation<'a> {
    action: &'static str,
    id: Id,
    event_type: &'a TypeName,
    format: Format,
    schemas: &'a [Declared],
}

impl Catalogue<'_> {
    fn add_sends<S: Spec>(&mut self, client: &Client<S>, schemas: &[Declared]) {
        for event_type in &client.binding.publishes {
            let channel = key(&[&self.exchanges[&client.exchange], event_type]);
            let described = &mut self.document["channels"][&channel];
            described["address"] = json!(event_type);
            described["bindings"]["amqp"] = json!({
                "is": "routingKey",
                "exchange": {"name": client.exchange.name, "type": "topic", "durable": true},
                "bindingVersion": BINDING_VERSION,
            });
            let operation = Operation {
                action: "send",
                id: Id::of(client.manifest),
                event_type,
                format: client.binding.format_of(event_type),
                schemas,
            };
            self.add(&channel, &operation, json!({"deliveryMode": 2}));
        }
    }

    fn add_receive<S: Spec>(
        &mut self,
        client: &Client<S>,
        consumer: &ConsumerBinding,
        entry: &EventBinding,
        schemas: &[Declared],
    ) {
        let event_type = &entry.event_type;
        let exchange = &self.exchanges[&client.exchange];
        let channel = key(&[exchange, event_type, "to", &client.binding.name]);
        let queues = match &consumer.options.ordering {
            Some(ordering) => Vec::from_iter(ordering.partitions.iter().map(|it| &*it.work.queue)),
            None => vec![&*entry.work_queue],
        };
        let described = &mut self.document["channels"][&channel];
        described["address"] = json!(event_type);
        let (on, into) = (&client.exchange.name, queues.join(", "));
        described["description"] = format!("From the exchange `{on}` into `{into}`.").into();
        described["bindings"]["amqp"] = json!({
            "is": "queue",
            "queue": {"name": queues[0], "durable": true},
            "bindingVersion": BINDING_VERSION,
        });
        let operation = Operation {
            action: "receive",
            id: Id::of(client.manifest),
            event_type,
            format: entry.format,
            schemas,
        };
        self.add(&channel, &operation, json!({"ack": true}));
    }

    fn add(&mut self, channel: &str, operation: &Operation, mut binding: Value) {
        let Operation {
            action,
            id,
            event_type,
            ..
        } = operation;
        let name = key(&[id.kind, &id.path(), action, event_type]);
        let own = operation
            .schemas
            .iter()
            .filter(|it| it.event_type == **event_type);
        let mut versions = BTreeMap::from_iter(own.map(|it| (Some(it.version), Some(&it.schema))));
        if versions.is_empty() {
            versions.insert(None, None);
        }
        let mut references = Vec::new();
        for (version, schema) in versions {
            let message = version.map_or(name.clone(), |version| format!("{name}--v{version}"));
            let pointer = format!("/channels/{channel}/messages/{message}");
            self.document["channels"][channel]["messages"][&message] =
                operation.message(version, schema, &pointer);
            references.push(json!({"$ref": format!("#{pointer}")}));
        }
        binding["bindingVersion"] = BINDING_VERSION.into();
        self.document["operations"][&name] = json!({
            "action": action,
            "title": format!("{id} {action}s {event_type}"),
            "tags": [{"name": id.path()}],
            "channel": {"$ref": format!("#/channels/{channel}")},
            "messages": references,
            "bindings": {"amqp": binding},
        });
    }
}

impl Operation<'_> {
    /// Its `payload` is the whole body, so it has the envelope if there is one.
    fn message(&self, version: Option<u32>, schema: Option<&Schema>, pointer: &str) -> Value {
        let embedded = |within: &str| {
            let pointer = format!("{pointer}/payload/schema{within}");
            let embedded = schema.and_then(|schema| schema.embedded_at(&pointer).ok());
            embedded.unwrap_or(json!({}))
        };
        let text = json!({"type": "string"});
        let body = match self.format {
            Format::Envelope => json!({
                "type": "object",
                "required": ["id", "type", "version", "occurredAt", "payload"],
                "properties": {
                    "id": text,
                    "type": text,
                    "version": {"type": "integer"},
                    "occurredAt": {"type": "string", "format": "date-time"},
                    "payload": embedded("/properties/payload"),
                },
            }),
            Format::CloudEvents => json!({
                "type": "object",
                "required": ["specversion", "id", "source", "type"],
                "properties": {
                    "specversion": {"const": "1.0"},
                    "id": text,
                    "source": text,
                    "type": text,
                    "data": embedded("/properties/data"),
                },
            }),
            _ => embedded(""),
        };
        let event_type = self.event_type;
        let title = version.map_or(event_type.to_string(), |it| {
            format!("{event_type}, version {it}")
        });
        json!({
            "name": event_type,
            "title": title,
            "payload": {"schemaFormat": SCHEMA_FORMAT, "schema": body},
        })
    }
}

/// A key that needs no escape in a reference.
fn key(parts: &[&str]) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    parts.join("--").replace(|c| !is_plain(c), "_")
}
