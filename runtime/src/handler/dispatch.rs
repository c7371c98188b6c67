//! Running the middleware and the handlers of one event.

use std::{any::Any, panic::AssertUnwindSafe, pin::pin, sync::Arc};

use bytes::Bytes;
use futures::FutureExt;
use tokio::time::{Instant, timeout, timeout_at};
use tower::{ServiceExt, service_fn};

use super::{
    Event, EventResult, Failure, HANDLER_TIMEOUT, Handled, HandlerService, Kind, Outcome,
    RECORDING_TIMEOUT, Router, middleware::BoxedLayer,
};

/// The router of a subscription, inside the consumer's layers.
#[derive(Clone)]
pub(crate) struct Dispatcher {
    pub router: Arc<Router>,
    layered: Option<HandlerService>,
}

impl Dispatcher {
    /// The first layer is the innermost.
    pub fn new(router: Router, layers: Vec<BoxedLayer>) -> Self {
        let router = Arc::new(router);
        let layered = (!layers.is_empty()).then(|| {
            let router = router.clone();
            let call = move |event| {
                let router = router.clone();
                async move { run_handlers(&router, Box::new(event)).await }
            };
            let handlers = HandlerService::new(service_fn(call));
            layers.into_iter().fold(handlers, |inner, wrap| wrap(inner))
        });
        Self { router, layered }
    }

    /// The event is boxed, as each future on its way would hold a copy.
    pub async fn dispatch(
        &self,
        mut event: Box<Event<Bytes>>,
        deadline: Instant,
    ) -> Outcome<Option<EventResult>> {
        event.internal.deadline = Some(deadline);
        let assigned_id = event.assigned_id().cloned();
        let outcome = match &self.layered {
            // Boxed, so that a delivery without layers does not carry this future too.
            Some(layered) => {
                Box::pin(guarded(Some(deadline), async {
                    layered.clone().oneshot(*event).await
                }))
                .await
            }
            None => run_handlers(&self.router, event).await,
        };
        let handled = outcome.map_err(|mut failure| {
            failure.assigned_id = assigned_id;
            failure
        })?;
        if let Some(recording) = handled.recording {
            let _ = timeout(RECORDING_TIMEOUT, recording).await;
        }
        Ok(handled.result)
    }
}

/// Runs them in turn. One that fails does not keep the event from the others.
async fn run_handlers(router: &Router, mut event: Box<Event<Bytes>>) -> Outcome<Handled> {
    let deadline = event.internal.deadline;
    // An upcast is the application's code.
    let mut handlers = catch_panic(|| router.route(&mut event))?.peekable();

    let mut failure = None;
    let mut all = Handled::default();
    let mut next_event = Some(event);
    while let Some((handler, event)) = handlers.next().zip(next_event.take()) {
        next_event = handlers.peek().map(|_| event.clone());
        // The call is inside the guard too: decoding the payload runs the application's code.
        match guarded(deadline, async { handler.call(event).await }).await {
            Ok(handled) => {
                all.result = all.result.or(handled.result);
                all.recording = all.recording.or(handled.recording);
            }
            Err(later) => {
                failure = Some(Failure::or_later(failure, later));
                if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                    break;
                }
            }
        }
    }
    failure.map_or(Ok(all), Err)
}

/// Turns a panic and a missed deadline into failures.
pub(super) async fn guarded<T>(
    deadline: Option<Instant>,
    call: impl Future<Output = Outcome<T>>,
) -> Outcome<T> {
    let call = pin!(call);
    let call = AssertUnwindSafe(call).catch_unwind();
    let finished = match deadline {
        Some(deadline) => timeout_at(deadline, call).await,
        None => Ok(call.await),
    };
    finished
        .map_err(|_| Failure::new(Kind::Retry, HANDLER_TIMEOUT))?
        .map_err(panicked)?
}

pub(super) fn catch_panic<T>(call: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    std::panic::catch_unwind(AssertUnwindSafe(call)).map_err(panicked)?
}

fn panicked(panic: Box<dyn Any + Send>) -> Failure {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let literal = panic.downcast_ref::<&str>().copied();
    let text = formatted.or(literal).unwrap_or("no message");
    Failure::new(Kind::Retry, "PANIC").because(format!("the handler panicked: {text}"))
}
