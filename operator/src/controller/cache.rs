//! The resources as last seen, and what each EventExchange's worker last found.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use garenne_crds::{
    EventConsumer, EventExchange, EventPublisher, ExchangeName, ExchangeRef, OnUnroutable,
    TypeName,
    binding::Kind,
    status::{BrokerStatus, EventStatus},
    topology::keep_exchange,
};
use kube::{Resource, api::ObjectMeta, core::DeserializeGuard};

use super::{
    contracts::Breaches,
    kubernetes::{
        client::has_finalizer,
        watch::{Namespaced, Store, Trigger},
    },
    status::{is_stalled, is_unserved},
};
use crate::{
    broker::VhostClient,
    key::Key,
    lock::locked,
    plan::{
        access::Access, consumer::peers::Namesake, exchange::vhost, scope::Scope,
        snapshot::Snapshot, user::publishing::Subscriber,
    },
    problem::{Problem, Reason, Result},
};

/// What the consumers and publishers of an EventExchange need to know of it.
pub struct ExchangeState {
    pub key: Key,
    pub resource: EventExchange,
    pub name: ExchangeName,
    /// The last client that its Secret led to. Deletions still use it when the Secret went with its
    /// namespace.
    pub client: Option<Arc<VhostClient>>,
    pub problem: Option<Problem>,
    pub installation: String,
    /// `None` until it could be read.
    pub cluster_id: Option<String>,
    pub former_brokers: Vec<BrokerStatus>,
}

impl ExchangeState {
    pub fn ready_client(&self) -> Result<&Arc<VhostClient>> {
        match (&self.client, &self.problem) {
            (_, Some(problem)) => Err(self.not_ready(&problem.to_string())),
            (None, None) => Err(self.not_ready("")),
            (Some(client), None) => Ok(client),
        }
    }

    /// Whether the vhost is this cluster's, or another's. Fails while that is still open.
    pub fn owns_vhost(&self, snapshot: &Snapshot) -> Result<bool> {
        let is_refused = self
            .problem
            .as_ref()
            .is_some_and(|it| it.reason == Reason::VhostTaken);
        let cluster = self.cluster_id.as_ref();
        match cluster.and_then(|id| vhost::is_owned_by(id, &self.installation, snapshot)) {
            Some(is_own) => Ok(is_own),
            _ if is_refused => Ok(false),
            _ => Err(self.not_ready("it has yet to claim its vhost")),
        }
    }

    /// Fails while the exchange is missing on the broker, which its own worker repairs.
    pub fn check_declared(&self, snapshot: &Snapshot) -> Result<()> {
        if !self.owns_vhost(snapshot)? {
            return Err(self.not_ready("another cluster has taken its vhost"));
        }
        let keeps = self.resource.spec.on_unroutable == OnUnroutable::Keep;
        let lacks_keep = keeps && snapshot.exchange(&keep_exchange(&self.name)).is_none();
        match snapshot.exchange(&self.name).is_none() || lacks_keep {
            true => Err(self.not_ready("it is being declared again")),
            false => Ok(()),
        }
    }

    pub fn access<'a>(&'a self, namespace: &'a str) -> Access<'a> {
        Access {
            exchange: &self.resource.spec,
            home: &self.key.namespace,
            namespace,
        }
    }

    fn not_ready(&self, why: &str) -> Problem {
        let message = format!("the EventExchange {} is not ready. {why}", self.key);
        Reason::ExchangeNotReady.because(message)
    }

    fn is_equivalent(&self, other: &Self) -> bool {
        let client = |state: &Self| state.client.as_ref().map(Arc::as_ptr);
        self.describes(&other.resource)
            && client(self) == client(other)
            && self.problem == other.problem
            && self.cluster_id == other.cluster_id
            && self.former_brokers == other.former_brokers
    }

    fn describes(&self, exchange: &EventExchange) -> bool {
        self.resource.metadata.uid == exchange.metadata.uid
            && self.resource.metadata.generation == exchange.metadata.generation
    }
}

/// A consumer or publisher of some exchange.
pub struct Attached {
    pub key: Key,
    pub was_served: bool,
    pub is_deleting: bool,
}

pub struct Cache {
    pub scope: Scope,
    /// How long a type that a spec has dropped may still be published.
    pub grace_period: Duration,
    pub exchanges: Store<EventExchange>,
    pub consumers: Store<EventConsumer>,
    pub publishers: Store<EventPublisher>,
    pub breaches: Breaches,
    exchange_states: Mutex<HashMap<Key, Arc<ExchangeState>>>,
}

impl Cache {
    pub fn new(scope: Scope, grace_period: Duration) -> Self {
        Self {
            scope,
            grace_period,
            exchanges: Store::default(),
            consumers: Store::new(consumer_name),
            publishers: Store::default(),
            breaches: Breaches::default(),
            exchange_states: Mutex::default(),
        }
    }

    /// `None` until the exchange's worker has reconciled its current spec. It then wakes those that
    /// are attached.
    pub fn exchange_state(&self, key: &Key) -> Result<Option<Arc<ExchangeState>>> {
        match self.exchanges.get(key).as_deref() {
            Some(DeserializeGuard(Ok(exchange))) => {
                let state = self.last_state(key);
                Ok(state.filter(|state| state.describes(exchange)))
            }
            Some(_) => Err(Reason::ExchangeNotReady
                .because(format!("the EventExchange {key} has an invalid spec"))),
            None if self.scope.serves(&key.namespace) => Err(Reason::ExchangeMissing.because(
                format!("there is no EventExchange {key}: create it, or correct spec.exchangeRef"),
            )),
            None => Err(Reason::ExchangeMissing.because(format!(
                "the operator does not serve the namespace of {key}: add it to --namespaces"
            ))),
        }
    }

    /// For a deletion: the broker that the resource was last known to be on, even if its exchange
    /// or the Secret is gone. `None` until the exchange's worker has reconciled.
    pub async fn last_known_broker(
        &self,
        exchange: &Key,
        known: &mut Option<Arc<ExchangeState>>,
    ) -> Result<Option<(Arc<ExchangeState>, Arc<VhostClient>)>> {
        let state = match (self.exchange_state(exchange), known.clone()) {
            (Ok(Some(state)), _) if state.client.is_some() => state,
            (_, Some(known)) => known,
            (Ok(Some(state)), None) => state,
            (Ok(None), None) => return Ok(None),
            (Err(problem), None) => return Err(problem),
        };
        let client = match &state.client {
            Some(client) => client.clone(),
            None => state.ready_client()?.clone(),
        };
        *known = Some(state.clone());
        // The exchange's worker may no longer be polling it.
        client.poll().await?;
        Ok(Some((state, client)))
    }

    pub fn set_exchange_state(&self, key: &Key, state: Option<ExchangeState>) {
        let earlier = self.last_state(key);
        match state {
            Some(state) if earlier.is_some_and(|earlier| earlier.is_equivalent(&state)) => return,
            Some(state) => locked(&self.exchange_states).insert(key.clone(), Arc::new(state)),
            None => locked(&self.exchange_states).remove(key),
        };
        self.each_attached(key, |_, _, trigger| trigger.spec_changed.notify_one());
    }

    /// Visits the consumers, with their names, and the publishers of an exchange.
    pub fn each_attached(
        &self,
        exchange: &Key,
        mut visit: impl FnMut(&Key, Option<&str>, &Trigger),
    ) {
        self.consumers.each(|key, consumer, trigger| {
            if key.exchange(&consumer.spec.exchange_ref) == *exchange {
                visit(key, Some(consumer_name(key, consumer)), trigger);
            }
        });
        self.publishers.each(|key, publisher, trigger| {
            if key.exchange(&publisher.spec.exchange_ref) == *exchange {
                visit(key, None, trigger);
            }
        });
    }

    /// The consumers and publishers of an exchange.
    pub fn attached(&self, exchange: &Key) -> Vec<Attached> {
        let mut found = Vec::new();
        let mut add = |key: &Key, to: &ExchangeRef, meta: &ObjectMeta, was_served| {
            if key.exchange(to) == *exchange && !is_released(meta) {
                found.push(Attached {
                    key: key.clone(),
                    was_served,
                    is_deleting: meta.deletion_timestamp.is_some(),
                });
            }
        };
        self.consumers.each(|key, it, _| {
            let was_served = it.status.as_ref().is_some_and(|it| it.binding.is_some());
            add(key, &it.spec.exchange_ref, it.meta(), was_served);
        });
        self.publishers.each(|key, it, _| {
            let was_served = it.status.as_ref().is_some_and(|it| it.binding.is_some());
            add(key, &it.spec.exchange_ref, it.meta(), was_served);
        });
        found
    }

    /// The EventConsumers that may want this consumer name in this vhost.
    pub fn namesakes(&self, name: &str, client: &VhostClient) -> BTreeMap<Key, Namesake> {
        let namesake = |meta: &ObjectMeta, owns_queues| Namesake {
            created: meta.creation_timestamp.as_ref().map(|time| time.0),
            is_deleting: meta.deletion_timestamp.is_some(),
            owns_queues,
        };
        let mut found = BTreeMap::new();
        for (key, stored) in self.consumers.claimants(name) {
            let Ok(consumer) = &stored.0 else {
                found.insert(key, namesake(stored.meta(), false));
                continue;
            };
            let is_here = self.is_in_vhost(&key, consumer, client);
            if is_here != Some(false) {
                let owns_queues = consumer.status.as_ref().is_some_and(|it| it.owns_queues);
                let owns_here = owns_queues && is_here == Some(true);
                found.insert(key, namesake(consumer.meta(), owns_here));
            }
        }
        found
    }

    /// Whether the resource at `key` is surely not there to use this consumer name in this vhost.
    pub fn is_gone(&self, key: &Key, name: &str, client: &VhostClient) -> bool {
        match self.consumers.get(key).as_deref() {
            Some(DeserializeGuard(Ok(consumer))) => {
                is_released(consumer.meta())
                    || consumer_name(key, consumer) != name
                    || self.is_in_vhost(key, consumer, client) == Some(false)
            }
            Some(_) => false,
            None => self.scope.serves(&key.namespace),
        }
    }

    /// Whether an EventExchange is at `key` that may be of this vhost.
    pub fn is_serving(&self, key: &Key, client: &VhostClient) -> bool {
        self.exchanges.get(key).is_some_and(|stored| {
            let vhost = stored.0.as_ref().map(|it| it.spec.broker.vhost.as_str());
            vhost
                .ok()
                .is_none_or(|vhost| vhost == client.login.amqp.vhost)
        })
    }

    /// Whether the EventConsumer at `key` has been stalled from its start. Its status then counts none
    /// of the queues that its predecessor left.
    pub fn was_never_served(&self, key: &Key) -> bool {
        let stored = self.consumers.get(key);
        let consumer = stored.as_ref().and_then(|stored| stored.0.as_ref().ok());
        let status = consumer.and_then(|consumer| consumer.status.as_ref());
        status.is_some_and(|status| status.events.is_empty() && is_stalled(&status.progress))
    }

    /// The event exchanges of this vhost other than `own`, each with those of `types` that none of
    /// its EventExchanges lets the namespace consume.
    pub fn denied_elsewhere<'a>(
        &self,
        client: &VhostClient,
        own: &ExchangeName,
        namespace: &str,
        types: impl Iterator<Item = &'a TypeName>,
    ) -> BTreeMap<String, BTreeSet<TypeName>> {
        let types: Vec<_> = types.collect();
        let mut denied: BTreeMap<String, BTreeSet<TypeName>> = BTreeMap::new();
        for state in locked(&self.exchange_states).values() {
            let other = state.client.as_ref();
            if state.name != *own && other.is_some_and(|other| other.is_same_vhost(client)) {
                denied
                    .entry(state.name.to_string())
                    .or_insert_with(|| types.iter().copied().cloned().collect())
                    .retain(|name| !state.access(namespace).may_consume(name));
            }
        }
        denied
    }

    /// The EventConsumers that have been receiving any of `types` from this exchange on the broker,
    /// and that the operator will bind again without a person's help.
    pub fn subscribers(
        &self,
        exchange: &ExchangeState,
        types: &BTreeSet<&TypeName>,
    ) -> Vec<Subscriber> {
        let mut found = Vec::new();
        let Some(client) = exchange.client.as_ref().filter(|_| !types.is_empty()) else {
            return found;
        };
        let is_same = |other: &Arc<ExchangeState>| {
            let theirs = other.client.as_ref();
            other.name == exchange.name && theirs.is_some_and(|it| it.is_same_vhost(client))
        };
        self.consumers.each(|key, consumer, _| {
            let is_staying = consumer.metadata.deletion_timestamp.is_none();
            let status = consumer.status.as_ref();
            let Some(status) = status.filter(|it| is_staying && !is_unserved(&it.progress)) else {
                return;
            };
            for &event_type in types {
                let Some(entry) = consumer.spec.types().find(|it| it.covers(event_type)) else {
                    continue;
                };
                let theirs = self.last_state(&key.exchange(&consumer.spec.exchange_ref));
                let theirs = theirs.filter(is_same);
                let served = status.events.iter().filter(|event| !event.retiring);
                let mut served = served.filter_map(EventStatus::entry);
                if served.any(|it| it.event_type.covers(event_type))
                    && theirs.is_some_and(|it| it.access(&key.namespace).may_consume(entry))
                {
                    found.push(Subscriber {
                        key: key.clone(),
                        consumer: consumer_name(key, consumer).into(),
                        event_type: event_type.clone(),
                        entry: entry.clone(),
                    });
                }
            }
        });
        found
    }

    /// Whether the resource at `key` surely has no claim to a user in this vhost.
    pub fn has_left(&self, kind: Kind, key: &Key, vhost: &str) -> bool {
        match kind {
            Kind::Consumer => has_left(&self.consumers, key, |it| {
                let was_served = it.status.as_ref().is_some_and(|it| it.binding.is_some());
                self.is_elsewhere(key, &it.spec.exchange_ref, was_served, vhost)
            }),
            Kind::Publisher => has_left(&self.publishers, key, |it| {
                let was_served = it.status.as_ref().is_some_and(|it| it.binding.is_some());
                self.is_elsewhere(key, &it.spec.exchange_ref, was_served, vhost)
            }),
        }
    }

    /// A new resource of the same name must not shield the old one's user. One that was served
    /// keeps its user when its EventExchange goes.
    fn is_elsewhere(&self, key: &Key, to: &ExchangeRef, was_served: bool, vhost: &str) -> bool {
        match self.exchanges.get(&key.exchange(to)).as_deref() {
            Some(DeserializeGuard(Ok(exchange))) => exchange.spec.broker.vhost.as_str() != vhost,
            Some(_) => false,
            None => !was_served,
        }
    }

    pub fn last_state(&self, key: &Key) -> Option<Arc<ExchangeState>> {
        locked(&self.exchange_states).get(key).cloned()
    }

    /// Two addresses may lead to one broker, so only another vhost is surely elsewhere.
    fn is_in_vhost(
        &self,
        key: &Key,
        consumer: &EventConsumer,
        client: &VhostClient,
    ) -> Option<bool> {
        let state = self.last_state(&key.exchange(&consumer.spec.exchange_ref))?;
        let other = state.client.as_ref()?;
        if other.is_same_vhost(client) {
            Some(true)
        } else {
            (other.login.amqp.vhost != client.login.amqp.vhost).then_some(false)
        }
    }
}

fn has_left<K: Namespaced>(store: &Store<K>, key: &Key, is_elsewhere: impl Fn(&K) -> bool) -> bool {
    store.get(key).is_none_or(|stored| {
        is_released(stored.meta()) || stored.0.as_ref().is_ok_and(is_elsewhere)
    })
}

/// Whether it is deleted and cleaned up. Somebody else's finalizer may keep it for ever.
fn is_released(meta: &ObjectMeta) -> bool {
    meta.deletion_timestamp.is_some() && !has_finalizer(meta)
}

fn consumer_name<'a>(key: &'a Key, consumer: &'a EventConsumer) -> &'a str {
    consumer.spec.name.as_deref().unwrap_or(&key.name)
}
