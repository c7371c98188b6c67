//! Handlers: async functions of an event, as tower services with their payload and result types
//! erased.

mod assigned_id;
mod batch;
pub(crate) mod cause;
mod code;
mod dispatch;
mod event;
mod failure;
mod handled;
pub(crate) mod identity;
pub mod middleware;
mod routing;
mod state;
mod upcast;

use std::{any::TypeId, fmt, future::ready, sync::Arc};

pub use assigned_id::AssignedId;
pub use batch::{Batch, BatchOutcome};
use bytes::Bytes;
pub use code::ErrorCode;
pub(crate) use dispatch::Dispatcher;
pub(crate) use event::Internal;
pub use event::{Delivery, Event, EventType};
pub use failure::{Failure, IsOutcome, OrFail, Outcome};
pub(crate) use failure::{HANDLER_TIMEOUT, INVALID_PAYLOAD, Kind, LONGEST_WAIT};
use futures::FutureExt;
use garenne_amqp::format::{content_type, encoding, without_bom};
pub use handled::Keyed;
pub(crate) use handled::{EventResult, Handled, RECORDING_TIMEOUT};
pub(crate) use routing::{Router, RouterBuilder};
use serde::{Serialize, de::DeserializeOwned};
pub use state::WithState;
use tower::{Layer, Service, ServiceExt, service_fn, util::BoxCloneSyncService};
pub(crate) use upcast::Upcast;

use self::{
    failure::Cause,
    middleware::{EventService, Next},
};

pub(crate) type HandlerService = BoxCloneSyncService<Event<Bytes>, Handled, Failure>;

/// A handler with settings. For a plain one, [`Consumer::on`](crate::Consumer::on) takes the
/// function itself.
///
/// ```
/// use garenne::{Event, Handler, Outcome};
///
/// async fn note(event: Event<String>) -> Outcome {
///     println!("{}", event.payload);
///     Ok(())
/// }
///
/// let handler = Handler::text("legacy.note.written", note).at_most_once();
/// ```
#[derive(Clone)]
#[must_use = "a handler does nothing until it is given to a consumer"]
pub struct Handler {
    pub(crate) event_type: Arc<str>,
    /// The version that its payload type declares, if it has one.
    pub(crate) version: Option<u32>,
    pub(crate) at_most_once: bool,
    pub(crate) takes_claim: bool,
    pub(crate) returns_result: bool,
    /// Names the record by which it recognises a duplicate. Of two handlers with the same, the
    /// second would never run.
    pub(crate) deduplicates_by: Option<String>,
    pub(crate) service: HandlerService,
}

impl Handler {
    /// Handles the events of `T`'s type, whose payload is JSON.
    pub fn new<T, R, F, Fut>(handler: F) -> Self
    where
        T: EventType + DeserializeOwned,
        R: Serialize + 'static,
        F: FnOnce(Event<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Outcome<R>> + Send + 'static,
        Fut::Output: IsOutcome,
    {
        Self {
            version: Some(T::VERSION),
            ..Self::json(T::TYPE, handler)
        }
    }

    /// Handles a type that is named at run time, whose payload is JSON.
    ///
    /// Here and in [`Self::text`] and [`Self::bytes`], the type may be a wildcard such as
    /// `ordering.*` or `*`. It then takes the types that have no handler that fits more closely.
    pub fn json<T, R, F, Fut>(event_type: &str, handler: F) -> Self
    where
        T: DeserializeOwned,
        R: Serialize + 'static,
        F: FnOnce(Event<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Outcome<R>> + Send + 'static,
        Fut::Output: IsOutcome,
    {
        Self::decoding(event_type, |event| from_json(event), handler)
    }

    /// Handles a type whose payload is text: the body of a `Raw` message in UTF-8 or its labelled
    /// character set, or an envelope's payload as JSON text.
    pub fn text<R, F, Fut>(event_type: &str, handler: F) -> Self
    where
        R: Serialize + 'static,
        F: FnOnce(Event<String>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Outcome<R>> + Send + 'static,
        Fut::Output: IsOutcome,
    {
        Self::decoding(event_type, to_text, handler)
    }

    /// Handles a type whose payload is any bytes: the body of a `Raw` message, or an envelope's
    /// payload as JSON text.
    pub fn bytes<R, F, Fut>(event_type: &str, handler: F) -> Self
    where
        R: Serialize + 'static,
        F: FnOnce(Event<Vec<u8>>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Outcome<R>> + Send + 'static,
        Fut::Output: IsOutcome,
    {
        Self::decoding(event_type, |event| Ok(event.payload.to_vec()), handler)
    }

    /// Handles a type as middleware does: it gets the payload as it is, and decides for each event
    /// whether there is [a result](middleware::Handled::with_json).
    pub fn from_fn<F, Fut>(event_type: &str, handler: F) -> Self
    where
        F: FnOnce(Event<Bytes>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Outcome<Handled>> + Send + 'static,
    {
        let service = service_fn(move |event| handler.clone()(event));
        Self::from_service::<()>(event_type, HandlerService::new(service))
    }

    /// Insists on `delivery: AtMostOnce`. Under YAML that says otherwise the handler never runs:
    /// the consumer fails to start, or leaves the type's events in their queue if the YAML changes
    /// later.
    pub fn at_most_once(self) -> Self {
        Self {
            at_most_once: true,
            ..self
        }
    }

    /// Wraps it in a tower layer. The layer that is added last runs first. See [`middleware`].
    pub fn layer<L: Layer<Next, Service: EventService>>(self, layer: L) -> Self {
        Self {
            service: middleware::apply(layer, self.service),
            ..self
        }
    }

    pub(crate) fn from_service<R: 'static>(event_type: &str, service: HandlerService) -> Self {
        Self {
            event_type: event_type.into(),
            version: None,
            at_most_once: false,
            takes_claim: false,
            returns_result: is_result::<R>(),
            deduplicates_by: None,
            service,
        }
    }

    /// Unlike with `oneshot`, its future has no room for a whole event.
    pub(crate) async fn call(&self, event: Box<Event<Bytes>>) -> Outcome<Handled> {
        let mut service = self.service.clone();
        let call = service.ready().await?.call(*event);
        call.await
    }

    fn decoding<T, R, F, Fut>(
        event_type: &str,
        decode: impl Fn(&Event<Bytes>) -> Result<T, Cause> + Clone + Send + Sync + 'static,
        handler: F,
    ) -> Self
    where
        R: Serialize + 'static,
        F: FnOnce(Event<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Outcome<R>> + Send + 'static,
        Fut::Output: IsOutcome,
    {
        let call = move |event: Event<Bytes>| match decode(&event) {
            Ok(payload) => {
                let result_id = is_result::<R>().then(|| event.result_id());
                let outcome = handler.clone()(event.with_payload(payload));
                let handled = move |outcome: Outcome<R>| Handled::returning(outcome?, result_id);
                outcome.map(handled).left_future()
            }
            Err(error) => ready(Err(invalid_payload(&event, error))).right_future(),
        };
        Self::from_service::<R>(event_type, HandlerService::new(service_fn(call)))
    }
}

/// Whether a handler that returns `R` has a result to publish.
fn is_result<R: 'static>() -> bool {
    TypeId::of::<R>() != TypeId::of::<()>()
}

fn to_text(event: &Event<Bytes>) -> Result<String, Cause> {
    let text = content_type::to_utf8(event.content_type().unwrap_or_default(), &event.payload);
    Ok(String::from_utf8(text.map_err(String::from)?.into())?)
}

fn from_json<T: DeserializeOwned>(event: &Event<Bytes>) -> Result<T, Cause> {
    let json = match without_bom(&event.payload) {
        // In binary mode that is how it has no data.
        [] if event.is_cloud_event() => b"null",
        json => json,
    };
    Ok(match str::from_utf8(json) {
        // That is faster than checking each string by itself.
        Ok(json) => serde_json::from_str(json)?,
        // What is no UTF-8 may be in a field that the handler ignores.
        Err(_) => serde_json::from_slice(json)?,
    })
}

/// It is retried, in case newer code is rolling out.
fn invalid_payload(event: &Event<Bytes>, error: Cause) -> Failure {
    let failure = Failure::new(Kind::Retry, INVALID_PAYLOAD).because(error);
    match encoding::left_on(&event.internal.message.properties) {
        Some(why) => failure.with_detail(why),
        None => failure,
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler")
            .field("event_type", &self.event_type)
            .finish_non_exhaustive()
    }
}
