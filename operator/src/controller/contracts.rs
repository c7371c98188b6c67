//! Finds the live writers whose schemas do not fit a reader's.
//!
//! A comparison may take seconds, so it is no part of any reconcile. Workers only read the result.

use std::{
    collections::{BTreeMap, HashMap},
    mem::take,
    sync::{Arc, Mutex},
    time::Duration,
};

use garenne_crds::{
    ExchangeRef,
    binding::Kind,
    schema::{Contract, Declared, Schema, Verdict},
    status::Warning,
};

use super::cache::{Cache, ExchangeState};
use crate::{key::Key, lock::locked, plan::status::warnings::warning};

const REASON: &str = "SchemaMismatch";
const INTERVAL: Duration = Duration::from_secs(2);
/// Of one resource, whose status must stay small.
const MAX_WARNINGS: usize = 10;
const MAX_MESSAGE_BYTES: usize = 2000;

type Warnings = BTreeMap<(Kind, Key), Vec<Warning>>;
type Verdicts = HashMap<(Schema, Schema), Verdict>;

/// The warnings of each resource, once there has been a review.
#[derive(Default)]
pub struct Breaches(Mutex<Option<Warnings>>);

impl Breaches {
    /// Until the first review, those among `earlier` stand.
    pub fn of(&self, kind: Kind, key: &Key, earlier: &[Warning]) -> Vec<Warning> {
        match &*locked(&self.0) {
            Some(all) => all.get(&(kind, key.clone())).cloned().unwrap_or_default(),
            None => Vec::from_iter(earlier.iter().filter(|it| it.reason == REASON).cloned()),
        }
    }
}

/// The schemas with which one resource writes, or those with which it reads.
#[derive(PartialEq)]
struct Party {
    kind: Kind,
    key: Key,
    exchange: Exchange,
    schemas: Vec<Declared>,
}

/// Equal for as long as its worker has found nothing new.
struct Exchange(Arc<ExchangeState>);

impl PartialEq for Exchange {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Default, PartialEq)]
struct Parties {
    writers: Vec<Party>,
    readers: Vec<Party>,
}

/// Reviews the schemas whenever one has changed, and wakes those whose warnings change with it.
pub async fn keep_reviewing(cache: Arc<Cache>) {
    let mut verdicts = Verdicts::new();
    let mut reviewed = None;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let parties = Arc::new(Parties::of(&cache));
        if reviewed.as_ref() == Some(&parties) {
            continue;
        }
        reviewed = Some(parties.clone());
        let known = take(&mut verdicts);
        let review = tokio::task::spawn_blocking(move || parties.review(&known));
        if let Ok((warnings, used)) = review.await {
            verdicts = used;
            publish(&cache, warnings);
        }
    }
}

fn publish(cache: &Cache, warnings: Warnings) {
    let earlier = locked(&cache.breaches.0).replace(warnings.clone());
    let has_changed = |kind, key: &Key, shown: Option<&Vec<Warning>>| {
        let resource = (kind, key.clone());
        let shows_any = shown.is_some_and(|all| all.iter().any(|it| it.reason == REASON));
        match &earlier {
            Some(earlier) => earlier.get(&resource) != warnings.get(&resource),
            None => shows_any || warnings.contains_key(&resource),
        }
    };
    cache.consumers.each(|key, it, trigger| {
        if has_changed(
            Kind::Consumer,
            key,
            it.status.as_ref().map(|it| &it.warnings),
        ) {
            trigger.dependency_changed.notify_one();
        }
    });
    cache.publishers.each(|key, it, trigger| {
        if has_changed(
            Kind::Publisher,
            key,
            it.status.as_ref().map(|it| &it.warnings),
        ) {
            trigger.dependency_changed.notify_one();
        }
    });
}

impl Parties {
    fn of(cache: &Cache) -> Self {
        let party = |kind, key: &Key, to: &ExchangeRef, schemas: Vec<Declared>| {
            let exchange = (!schemas.is_empty()).then(|| key.exchange(to))?;
            Some(Party {
                kind,
                key: key.clone(),
                exchange: Exchange(cache.last_state(&exchange)?),
                schemas,
            })
        };
        let mut all = Self::default();
        cache.publishers.each(|key, it, _| {
            let (to, written) = (&it.spec.exchange_ref, it.spec.written_schemas());
            all.writers.extend(party(Kind::Publisher, key, to, written));
        });
        cache.consumers.each(|key, it, _| {
            let of = |schemas| party(Kind::Consumer, key, &it.spec.exchange_ref, schemas);
            all.writers.extend(of(it.spec.written_schemas()));
            all.readers.extend(of(it.spec.read_schemas()));
        });
        all
    }

    /// Gives the warnings, and the verdicts that the next review may need again.
    fn review(&self, known: &Verdicts) -> (Warnings, Verdicts) {
        let mut used = Verdicts::new();
        let mut compare = |written: &Schema, read: &Schema| {
            let verdict = used.entry((written.clone(), read.clone()));
            let find = |pair: &_| {
                known
                    .get(pair)
                    .cloned()
                    .unwrap_or_else(|| written.fits(read))
            };
            verdict.or_insert_with_key(find).clone()
        };
        let mut warnings = Warnings::new();
        for writer in &self.writers {
            for reader in &self.readers {
                for contract in writer.contracts_with(reader) {
                    let breach = contract.breach(&writer.title(), &reader.title(), &mut compare);
                    let Some(mut message) = breach else { continue };
                    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
                    for party in [writer, reader] {
                        let own = warnings.entry((party.kind, party.key.clone())).or_default();
                        let warning = warning(REASON, message.clone());
                        if own.len() < MAX_WARNINGS && !own.contains(&warning) {
                            own.push(warning);
                        }
                    }
                }
            }
        }
        (warnings, used)
    }
}

impl Party {
    /// Only where `access` lets events flow. Others could learn a schema from the warnings.
    fn contracts_with(&self, reader: &Self) -> Vec<Contract> {
        let (ours, theirs) = (&self.exchange.0, &reader.exchange.0);
        let clients = ours.client.as_ref().zip(theirs.client.as_ref());
        let is_same_vhost = clients.is_some_and(|(ours, theirs)| ours.is_same_vhost(theirs));
        if ours.key != theirs.key && !(ours.name == theirs.name && is_same_vhost) {
            return Vec::new();
        }
        let (writing, reading) = (
            ours.access(&self.key.namespace),
            theirs.access(&reader.key.namespace),
        );
        let contracts = self.schemas.iter();
        contracts
            .filter_map(|written| Contract::between(written, &reader.schemas))
            .filter(|it| writing.may_publish(&it.written.event_type))
            .filter(|it| reading.may_consume(&it.read.event_type))
            .collect()
    }

    fn title(&self) -> String {
        match self.kind {
            Kind::Consumer => format!("EventConsumer {}", self.key),
            Kind::Publisher => format!("EventPublisher {}", self.key),
        }
    }
}
