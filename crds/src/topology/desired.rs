//! The exchanges, queues and bindings that should exist.

use super::{
    ALTERNATE_ARGUMENT, Argument, Arguments, EventRoute, ExchangeBinding, OWNER_ARGUMENT, Queue,
    QueueBinding, Topology, consumer_exchange, fallback_exchange,
};
use crate::{ConsumerName, ExchangeName};

/// Objects on the broker, in an order in which they can be declared. All of them are durable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DesiredState {
    /// The exchanges, each once.
    pub exchanges: Vec<Exchange>,
    /// The queues, each after the one that it dead-letters to.
    pub queues: Vec<Queue>,
    /// The bindings. A type's copies have their routes before its events arrive.
    pub bindings: Vec<QueueBinding>,
    /// The bindings between exchanges. They come last, so that no event arrives before its partition.
    pub exchange_bindings: Vec<ExchangeBinding>,
    /// The queues of suspects whose spec names no window. One that exists may have another length.
    pub with_any_window: Vec<String>,
}

impl DesiredState {
    /// What a publisher needs: the event exchange.
    pub fn publisher(exchange: &ExchangeName) -> Self {
        Self {
            exchanges: vec![Exchange::events(exchange)],
            ..Self::default()
        }
    }

    /// What a consumer needs.
    ///
    /// With an `owner`, an operator manages it, and copies go through the consumer's own exchange.
    /// With none, they go by queue name through the default exchange, which needs no bindings.
    pub fn consumer(topology: &Topology, exchange: &ExchangeName, owner: Option<&str>) -> Self {
        let mut state = Self::publisher(exchange);
        let own_exchange = owner.map(|owner| Exchange::copies(&topology.consumer, owner));
        state.exchanges.extend(own_exchange);
        state.queues.extend(topology.queues().cloned());
        for event in &topology.events {
            if owner.is_some() {
                let copy_bindings = event.copy_bindings(&topology.consumer);
                state.bindings.extend(copy_bindings);
            }
            state.bindings.push(event.event_binding(exchange));
        }
        if let Some(ordered) = &topology.ordered {
            state.exchanges.extend(ordered.exchanges());
            if ordered.takes_any_window {
                let suspects = ordered.partitions.iter().map(|it| it.suspects.name.clone());
                state.with_any_window.extend(suspects);
            }
            if owner.is_some() {
                state.bindings.extend(ordered.copy_bindings());
            }
            state.bindings.extend(ordered.bucket_bindings());
            for entry in &ordered.types {
                match ordered.event_route(exchange, entry) {
                    EventRoute::Queue(binding) => state.bindings.push(binding),
                    EventRoute::Exchange(binding) => state.exchange_bindings.push(binding),
                }
            }
        }
        state
    }

    /// Adds what another resource of the same vhost needs.
    pub fn merge(&mut self, other: Self) {
        for exchange in other.exchanges {
            if !self.exchanges.contains(&exchange) {
                self.exchanges.push(exchange);
            }
        }
        self.queues.extend(other.queues);
        self.bindings.extend(other.bindings);
        self.exchange_bindings.extend(other.exchange_bindings);
        self.with_any_window.extend(other.with_any_window);
    }
}

/// A durable exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exchange {
    /// Its name.
    pub name: String,
    /// Its type.
    pub kind: ExchangeType,
    /// The arguments that it is declared with.
    pub arguments: Arguments,
}

impl Exchange {
    /// The exchange that events are published to.
    pub fn events(name: &ExchangeName) -> Self {
        Self {
            name: name.to_string(),
            kind: ExchangeType::Topic,
            arguments: Arguments::new(),
        }
    }

    /// A consumer's own exchange, which routes its copies and records its [`owner`](super::owner).
    /// With an alternate exchange of its own, no policy can divert a copy.
    pub fn copies(consumer: &ConsumerName, owner: &str) -> Self {
        Self {
            name: consumer_exchange(consumer),
            kind: ExchangeType::Direct,
            arguments: Arguments::from([
                (OWNER_ARGUMENT, Argument::from(owner)),
                (
                    ALTERNATE_ARGUMENT,
                    Argument::Text(fallback_exchange(consumer)),
                ),
            ]),
        }
    }

    /// A consumer's [`fallback_exchange`]. It is its own alternate, which the broker takes as none.
    pub fn fallback(consumer: &ConsumerName) -> Self {
        let name = fallback_exchange(consumer);
        Self {
            kind: ExchangeType::Direct,
            arguments: [(ALTERNATE_ARGUMENT, Argument::from(name.as_str()))].into(),
            name,
        }
    }

    /// An exchange that routes nothing, and is there to store these arguments.
    pub fn record(name: String, arguments: Arguments) -> Self {
        Self {
            name,
            kind: ExchangeType::Direct,
            arguments,
        }
    }
}

/// How an exchange routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExchangeType {
    /// By a pattern of the routing key.
    Topic,
    /// By the exact routing key.
    Direct,
    /// By headers.
    Headers,
    /// To every binding.
    Fanout,
}

impl ExchangeType {
    /// The broker's name for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::Direct => "direct",
            Self::Headers => "headers",
            Self::Fanout => "fanout",
        }
    }
}
