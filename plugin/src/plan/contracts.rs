//! Whether each writer's schemas fit those of its readers.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use garenne_crds::{
    EventConsumer, EventExchange, EventPublisher, ExchangeRef, Spec, Verb,
    manifests::{Manifest, Manifests, Origin, Problem},
    resolve::{Client, ExchangeId, Target, resolve},
    schema::{Contract, Declared, Schema},
};
use kube::{
    Api, Resource, ResourceExt,
    core::{ApiResource, DynamicObject, ObjectMeta},
};
use serde::Serialize;

use super::Id;
use crate::cluster::{Cluster, Kind, request};

/// What stands for the file of a resource that comes from the cluster.
const CLUSTER: &str = "<cluster>";

/// The schemas with which one resource writes, or those with which it reads.
struct Party<'a> {
    id: Id,
    origin: &'a Origin,
    exchange: &'a ExchangeId,
    schemas: Vec<Declared>,
}

/// A problem for each version that does not fit a reader, or is not known to.
///
/// Of the `live` resources, those count that `manifests` lack. Pairs of two such are not compared.
pub fn breaches(manifests: &Manifests, live: &Manifests) -> Vec<Problem> {
    let mut all = manifests.clone();
    all.exchanges
        .extend(without(&live.exchanges, &manifests.exchanges));
    all.publishers
        .extend(without(&live.publishers, &manifests.publishers));
    all.consumers
        .extend(without(&live.consumers, &manifests.consumers));
    let resolved = resolve(&all, Target::Operator { installation: "" });
    let mut writers = Vec::new();
    let mut readers = Vec::new();
    for client in &resolved.publishers {
        let spec = &client.manifest.spec;
        let written = spec.written_schemas();
        writers.push(Party::of(
            client,
            &all,
            &spec.exchange_ref,
            Verb::Publish,
            written,
        ));
    }
    for (client, _) in &resolved.consumers {
        let spec = &client.manifest.spec;
        let party = |verb, schemas| Party::of(client, &all, &spec.exchange_ref, verb, schemas);
        writers.push(party(Verb::Publish, spec.written_schemas()));
        readers.push(party(Verb::Consume, spec.read_schemas()));
    }

    let mut verdicts = HashMap::new();
    let mut compare = |written: &Schema, read: &Schema| {
        let verdict = verdicts.entry((written.clone(), read.clone()));
        verdict.or_insert_with(|| written.fits(read)).clone()
    };
    let mut problems = Vec::new();
    for writer in &writers {
        let is_concerned = |reader: &&Party| {
            reader.exchange == writer.exchange && !(reader.is_live() && writer.is_live())
        };
        for reader in readers.iter().filter(is_concerned) {
            let contracts = writer.schemas.iter();
            for contract in contracts.filter_map(|it| Contract::between(it, &reader.schemas)) {
                // Finding a line parses its file again, so that waits until it is needed.
                if contract.breach("", "", &mut compare).is_none() {
                    continue;
                }
                let (written, read) = (&contract.written.field, &contract.read.field);
                let message =
                    contract.breach(&writer.title(written), &reader.title(read), &mut compare);
                let (party, field) = match writer.is_live() {
                    true => (reader, read),
                    false => (writer, written),
                };
                problems.extend(message.map(|it| party.origin.problem(field, it)));
            }
        }
    }
    problems.sort();
    problems
}

/// The resources of every namespace, but for those that the change from `before` may delete.
pub async fn read_live(cluster: &Cluster, before: &Manifests) -> Result<Manifests> {
    // Manifests that stand in for a cluster have no other team's resources.
    cluster.client()?;
    let mut live = Manifests::default();
    add::<EventExchange>(cluster, &mut live).await?;
    add::<EventPublisher>(cluster, &mut live).await?;
    add::<EventConsumer>(cluster, &mut live).await?;
    live.publishers = without(&live.publishers, &before.publishers);
    live.consumers = without(&live.consumers, &before.consumers);
    Ok(live)
}

async fn add<K: Kind + Serialize>(cluster: &Cluster, live: &mut Manifests) -> Result<()> {
    for stored in cluster.list::<K>(true).await? {
        let path = format!(
            "{}/{}",
            stored.namespace().unwrap_or_default(),
            stored.name_any()
        );
        let name = format!("{CLUSTER} {} {path}", K::kind(&()));
        match &stored.0 {
            Ok(resource) if resource.meta().deletion_timestamp.is_some() => {}
            Ok(resource) => live.add_text(&name, &serde_json::to_string(&resource)?),
            // Another team's broken resource must not fail every pull request.
            Err(unreadable) => anyhow::ensure!(
                !may_have_schemas::<K>(cluster, stored.meta()).await?,
                "cannot read {name} ({unreadable}): upgrade this plugin"
            ),
        }
    }
    Ok(())
}

async fn may_have_schemas<K: Kind>(cluster: &Cluster, meta: &ObjectMeta) -> Result<bool> {
    let [namespace, name] =
        [&meta.namespace, &meta.name].map(|it| it.as_deref().unwrap_or_default());
    let kind = ApiResource::erase::<K>(&());
    let api = Api::<DynamicObject>::namespaced_with(cluster.client()?.clone(), namespace, &kind);
    let resource = request("read a resource", api.get_opt(name)).await?;
    let spec = resource
        .map(|it| it.data["spec"].to_string())
        .unwrap_or_default();
    Ok(spec.contains(r#""schemas":"#) || spec.contains(r#""resultSchemas":"#))
}

fn without<S: Spec + Clone>(all: &[Manifest<S>], others: &[Manifest<S>]) -> Vec<Manifest<S>> {
    let others = BTreeSet::from_iter(others.iter().map(Id::of));
    let rest = all.iter().filter(|it| !others.contains(&Id::of(it)));
    rest.cloned().collect()
}

impl<'a> Party<'a> {
    /// It has none of the schemas whose events `access` keeps from it.
    fn of<S: Spec>(
        client: &'a Client<S>,
        all: &Manifests,
        reference: &ExchangeRef,
        verb: Verb,
        mut schemas: Vec<Declared>,
    ) -> Self {
        let manifest = client.manifest;
        let namespace = manifest.namespace.as_deref();
        if let Some(exchange) = all.exchange(reference, namespace)
            && let Some((home, namespace)) = reference.namespace.as_deref().zip(namespace)
        {
            schemas.retain(|it| exchange.spec.allows(home, namespace, verb, &it.event_type));
        }
        Self {
            id: Id::of(manifest),
            origin: &manifest.origin,
            exchange: &client.exchange,
            schemas,
        }
    }

    fn is_live(&self) -> bool {
        self.origin.file().starts_with(CLUSTER)
    }

    fn title(&self, field: &str) -> String {
        let (id, file) = (&self.id, self.origin.file());
        match self.origin.line(field) {
            _ if self.is_live() => format!("{id} (in the cluster)"),
            Some(line) => format!("{id} ({file}:{line})"),
            None => format!("{id} ({file})"),
        }
    }
}
