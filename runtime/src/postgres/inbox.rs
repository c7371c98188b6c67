//! The inbox: a handler's work and the mark that it is done, in one transaction.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Executor, PgConnection, PgTransaction};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tower::service_fn;

use super::{
    Store,
    errors::{NOT_SERIALIZABLE, READ_ONLY, failure, is_outage, state},
    mark::{Duplicate, Mark, TransactionId},
    record::{Key, logged, stored_result},
};
use crate::{
    DeadReason, Error, Event, EventType, Failure, Handler, Outcome,
    backoff::Backoff,
    handler::{Handled, HandlerService, IsOutcome, Kind, cause},
};

/// How often one attempt starts over after a serialization failure.
const MAX_RERUNS: u32 = 10;
const RERUN_BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(250));

type SharedTx = Arc<Mutex<PgTransaction<'static>>>;

/// The transaction of a handler of an [inbox](Store::inbox). It commits when the handler returns
/// `Ok`.
///
/// Use it like sqlx's own: `query.execute(&mut *tx)`, and `tx.begin()` for a savepoint.
pub struct Tx(OwnedMutexGuard<PgTransaction<'static>>);

/// Gives a handler of an inbox its third argument, as [`WithState`](crate::WithState) gives a plain
/// one its second.
///
/// ```
/// use garenne::{Event, Outcome, postgres::{InboxWithState, Outbox, Store, Tx}};
/// # #[derive(serde::Deserialize)] struct OrderPlaced;
/// # impl garenne::EventType for OrderPlaced { const TYPE: &str = "ordering.order.placed"; }
///
/// async fn invoice(event: Event<OrderPlaced>, tx: Tx, outbox: Outbox) -> Outcome {
///     Ok(())
/// }
///
/// # fn wire(store: Store, outbox: Outbox) {
/// let handler = store.inbox("invoice", invoice.with_state(outbox));
/// # }
/// ```
pub trait InboxWithState<E, S, Fut>:
    FnOnce(E, Tx, S) -> Fut + Clone + Send + Sync + 'static
{
    /// The handler with its state filled in.
    fn with_state(self, state: S) -> impl FnOnce(E, Tx) -> Fut + Clone + Send + Sync + 'static;
}

impl<F, E, S, Fut> InboxWithState<E, S, Fut> for F
where
    F: FnOnce(E, Tx, S) -> Fut + Clone + Send + Sync + 'static,
    S: Clone + Send + Sync + 'static,
{
    fn with_state(self, state: S) -> impl FnOnce(E, Tx) -> Fut + Clone + Send + Sync + 'static {
        move |event, tx| self(event, tx, state)
    }
}

impl Store {
    /// A handler whose changes to the database take effect exactly once for each event.
    ///
    /// They commit together with a mark, and the event is acknowledged after that. For an event
    /// that has its mark, the handler is skipped, and the result that it returned then is published
    /// again, with the same id.
    ///
    /// `name` is stored in the mark, and tells the handlers of one type apart. Under a new name, a
    /// handler knows none of its earlier events.
    ///
    /// While the database is unavailable the type pauses, and no attempt is spent. After a
    /// serialization failure, the handler runs again within its attempt, up to 10 times.
    pub fn inbox<T, R, F, Fut>(&self, name: &'static str, handler: F) -> Handler
    where
        T: EventType + DeserializeOwned + Send + 'static,
        R: Serialize + 'static,
        F: FnOnce(Event<T>, Tx) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Outcome<R>> + Send + 'static,
        Fut::Output: IsOutcome,
    {
        Handler {
            version: Some(T::VERSION),
            ..self.inbox_json(name, T::TYPE, handler)
        }
    }

    /// As [`Self::inbox`], for a type or a wildcard that is named at run time. Marks go by each event's
    /// own type.
    pub fn inbox_json<T, R, F, Fut>(
        &self,
        name: &'static str,
        event_type: &str,
        handler: F,
    ) -> Handler
    where
        T: DeserializeOwned + Send + 'static,
        R: Serialize + 'static,
        F: FnOnce(Event<T>, Tx) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Outcome<R>> + Send + 'static,
        Fut::Output: IsOutcome,
    {
        let store = self.clone();
        let call = move |event| {
            let store = store.clone();
            let handler = handler.clone();
            let with_tx = move |tx: SharedTx| {
                let handler = handler.clone();
                Handler::json("*", move |event| {
                    tx.lock_owned().then(move |tx| handler(event, Tx(tx)))
                })
            };
            async move { store.process(name, event, with_tx).await }
        };
        Handler {
            deduplicates_by: Some(format!("the inbox name {name:?}")),
            ..Handler::from_service::<R>(event_type, HandlerService::new(service_fn(call)))
        }
    }

    /// The consumer's `handlerTimeout` is the deadline. Whatever ends this early drops the
    /// transaction.
    async fn process(
        &self,
        name: &str,
        mut event: Event<Bytes>,
        with_tx: impl Fn(SharedTx) -> Handler,
    ) -> Outcome<Handled> {
        let mark = Mark {
            store: self,
            key: Key::of(self, &mut event)?,
            handler: name,
            fingerprint: event.internal.fingerprint,
        };
        self.clean_up_if_due();
        if let Some(duplicate) = mark.find_for_every_body().await.map_err(unread)? {
            return repeat(&mark, duplicate, event);
        }
        let mut backoff = RERUN_BACKOFF;
        let mut reruns = 0;
        loop {
            let (failure, may_rerun) = match self.begin(&mark).await {
                Ok(None) => return repeat(&mark, mark.read().await.map_err(unread)?, event),
                Ok(Some((tx, id))) => match self.run(&mark, tx, id, &event, &with_tx).await {
                    Ok(handled) => return Ok(handled),
                    Err(failure) => (failure, !event.is_at_most_once()),
                },
                Err(failure) => (failure, true),
            };
            // Such a failure says nothing about the event, and an outbox's `cancel` can cause one.
            let is_conflict = failure.kind == Kind::Retry && has_detail(&failure, NOT_SERIALIZABLE);
            if !is_conflict || !may_rerun || reruns == MAX_RERUNS {
                return Err(failure);
            }
            reruns += 1;
            backoff.wait().await;
        }
    }

    /// Gives a transaction that has made the mark, or none for a duplicate.
    async fn begin(
        &self,
        mark: &Mark<'_>,
    ) -> Outcome<Option<(PgTransaction<'static>, TransactionId)>> {
        let begun = self.pool.begin().await;
        let mut tx = begun.map_err(failed("beginning the inbox's transaction"))?;
        let insert = async {
            self.reset_statements(&mut tx).await?;
            mark.insert(&mut tx).await
        };
        match insert
            .await
            .map_err(failed("marking the event in the inbox"))
        {
            Ok(id) => Ok(id.map(|id| (tx, id))),
            Err(failure) => Err(self.roll_back(Some(tx), failure).await),
        }
    }

    /// Runs the handler, and commits.
    async fn run(
        &self,
        mark: &Mark<'_>,
        tx: PgTransaction<'static>,
        id: TransactionId,
        event: &Event<Bytes>,
        with_tx: impl Fn(SharedTx) -> Handler,
    ) -> Outcome<Handled> {
        let shared = Arc::new(Mutex::new(tx));
        let outcome = with_tx(shared.clone()).call(Box::new(event.clone())).await;
        let tx = Arc::into_inner(shared).map(Mutex::into_inner);
        let handled = match outcome {
            Ok(handled) => handled,
            Err(failure) => return Err(self.roll_back(tx, failure).await),
        };
        let mut tx = tx.ok_or_else(|| Failure::new(Kind::Retry, "TRANSACTION_IN_USE"))?;

        let finished = mark.finish(&mut tx, id, stored_result(&handled)).await;
        if !finished.map_err(failed("ending the inbox's transaction"))? {
            return Err(Failure::new(Kind::Retry, "TRANSACTION_ROLLED_BACK"));
        }
        tx.commit()
            .await
            .map_err(failed("committing the inbox's transaction"))?;
        Ok(handled.repeating(false))
    }

    /// Gives the failure, as an outage if the database was its cause.
    async fn roll_back(&self, tx: Option<PgTransaction<'static>>, mut failure: Failure) -> Failure {
        let met_outage = causes(&failure).any(|error| is_outage(&error));
        let is_lost = match tx {
            Some(tx) if has_detail(&failure, READ_ONLY) => {
                self.close_idle();
                end_session(tx).await;
                true
            }
            // The handler may have wrapped the error beyond recognition. A lost connection still
            // shows here.
            Some(tx) => {
                let rolled_back = tx.rollback().await;
                rolled_back.is_err_and(|error| is_outage(&self::failure(&error)))
            }
            None => false,
        };
        failure.kind = match failure.kind {
            // A result that cannot be written takes the work with it here, so the dead letter must
            // not say that it is done.
            Kind::Dead(_) if !met_outage => Kind::Dead(DeadReason::Rejected),
            Kind::Retry if !met_outage && !is_lost => Kind::Retry,
            _ => Kind::Unavailable,
        };
        failure
    }
}

fn repeat(mark: &Mark<'_>, duplicate: Duplicate, mut event: Event<Bytes>) -> Outcome<Handled> {
    event.internal.fingerprint = duplicate.fingerprint;
    mark.key.repeat(duplicate.result, &event)
}

/// Keeps a connection to a former primary from being used again. sqlx cannot close the connection
/// of a transaction, so the server does. A pooler then drops its own connection too.
async fn end_session(mut tx: PgTransaction<'static>) {
    let sql = "ROLLBACK; BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL ROLE NONE;
               SELECT pg_terminate_backend(pg_backend_pid())";
    // Its success is an error too.
    let _ = tx.execute(sql).await;
}

/// The database's errors behind a failure, be they of the handler's statements or of an outbox's.
fn causes(failure: &Failure) -> impl Iterator<Item = Error> {
    let chain = failure
        .cause
        .iter()
        .flat_map(|cause| cause::chain(&**cause));
    chain.filter_map(|cause| {
        let ours = cause.downcast_ref().filter(|error| state(error).is_some());
        ours.cloned()
            .or_else(|| cause.downcast_ref().map(self::failure))
    })
}

fn has_detail(failure: &Failure, detail: &str) -> bool {
    causes(failure).any(|error| error.detail.as_deref() == Some(detail))
}

/// The server's own text goes where a handler's error goes, and nowhere else.
fn failed(step: &'static str) -> impl FnOnce(sqlx::Error) -> Failure {
    move |cause| {
        let error = failure(&cause).during(step);
        let is_outage = is_outage(&error);
        let failure = match error.detail.as_deref() {
            // These are routine, and mostly end in a rerun.
            Some(NOT_SERIALIZABLE) => Failure::of(Kind::Retry, error),
            _ => logged(error, is_outage),
        };
        failure.because(cause)
    }
}

fn unread(error: Error) -> Failure {
    let is_outage = is_outage(&error);
    logged(error.during("reading the event's mark"), is_outage)
}

impl Deref for Tx {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.0
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.0
    }
}

impl fmt::Debug for Tx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").finish_non_exhaustive()
    }
}
