//! What marks and claims share: their key, and the result that they keep for a duplicate.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;

use super::store::{Statement, Store};
use crate::{
    DeadReason, Error, Event, Failure, Outcome,
    handler::{Handled, Kind, identity::is_storable},
};

/// The columns `result` and `result_key`.
pub(super) type StoredResult = (Option<String>, Option<String>);

pub(super) fn stored_result(handled: &Handled) -> StoredResult {
    match &handled.result {
        Some(result) => (Some(result.json.get().into()), result.key.clone()),
        None => (None, None),
    }
}

/// Which event of which queue. Two types may use one id, as when it is that of an order.
#[derive(Clone)]
pub(super) struct Key {
    pub consumer: Arc<str>,
    pub event_type: Arc<str>,
    pub event_id: String,
    /// What metrics go by: the consumer's present name, and the type or wildcard of its entry.
    labels: (Arc<str>, Arc<str>),
}

impl Key {
    /// It also has the event's result go by the name under which the store records the consumer.
    pub fn of(store: &Store, event: &mut Event<Bytes>) -> Outcome<Self> {
        // All events without an id would be duplicates of the first.
        if event.id.is_empty() {
            return Err(rejected("MISSING_EVENT_ID"));
        }
        let event_id = event.identity_in_run();
        let delivery = &event.delivery;
        if !is_storable(&event_id) || !is_storable(&delivery.routing_key) {
            return Err(rejected("INVALID_EVENT_ID"));
        }
        let consumer: Arc<str> = store.recorded_as(&delivery.consumer).into();
        event.internal.recorded_as = Some(consumer.clone());
        Ok(Self {
            consumer,
            event_type: delivery.routing_key.clone(),
            event_id,
            labels: (delivery.consumer.clone(), event.internal.entry.clone()),
        })
    }

    pub fn with_id(&self, event_id: String) -> Self {
        Self {
            event_id,
            ..self.clone()
        }
    }

    /// Binds `$1`, `$2` and `$3`.
    pub fn bind<'q>(&self, statement: Statement<'q>) -> Statement<'q> {
        statement
            .bind(&*self.consumer)
            .bind(&*self.event_type)
            .bind(&self.event_id)
    }

    /// Ends a duplicate as the first delivery ended, which may have died before its result was
    /// confirmed.
    pub fn repeat(&self, (result, key): StoredResult, event: &Event<Bytes>) -> Outcome<Handled> {
        let (consumer, entry) = &self.labels;
        super::metrics::duplicate(consumer, entry);
        tracing::debug!("a duplicate of finished work");
        match result.map(RawValue::from_string) {
            Some(Ok(json)) => {
                let handled = Handled::with_result(json, event.result_id()).repeating(true);
                Ok(key.into_iter().fold(handled, Handled::key))
            }
            Some(Err(error)) => Err(rejected("INVALID_STORED_RESULT").because(error)),
            None => Ok(Handled::default()),
        }
    }
}

fn rejected(code: &'static str) -> Failure {
    Failure::dead(DeadReason::Rejected, code)
}

/// Of a handler's failure only the code is logged. This text is ours, and tells what to fix.
pub(super) fn logged(error: Error, is_outage: bool) -> Failure {
    tracing::warn!(code = %error.code(), "{error}");
    let kind = match is_outage {
        true => Kind::Unavailable,
        false => Kind::Retry,
    };
    let mut failure = Failure::of(kind, error);
    failure.is_unreachable = is_outage;
    failure
}
