//! Claims: a record, committed before work outside the database begins, that keeps it from
//! beginning again.

use std::{future::ready, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use garenne_amqp::format::Fingerprint;
use tower::{ServiceExt, service_fn};
use tracing::Instrument;
use uuid::Uuid;

use super::{
    Store,
    errors::is_outage,
    record::{Key, StoredResult, logged, stored_result},
    store::{Statement, seconds},
};
use crate::{
    DeadReason, Error, ErrorKind, Event, Failure, Handler, Outcome,
    backoff::Backoff,
    handler::{Handled, HandlerService, RECORDING_TIMEOUT},
};

/// Joins an id that several events share to the fingerprint of one. Stored claims depend on it.
const BY_BODY: &str = "#body-";

/// One delivery's attempt to claim an event.
struct Claim {
    store: Store,
    key: Key,
    fingerprint: String,
    token: String,
}

/// The claim that stands, which may be another delivery's.
struct StoredClaim {
    token: String,
    fingerprint: String,
    finished: bool,
    result: StoredResult,
}

impl Store {
    /// A handler that runs at most once for each event id, even if the producer sends the event
    /// twice. It insists on `delivery: AtMostOnce`, and a type can have one such handler.
    ///
    /// A claim on the id is committed before the handler runs, and finished when it has returned
    /// `Ok`. If it is the type's only handler, the claim also decides on an event that is redelivered
    /// or marked as a resend, which would otherwise be dead unseen.
    ///
    /// | The id's claim is | The event |
    /// |---|---|
    /// | finished | is acknowledged, and the stored result is published again, with the same id |
    /// | unfinished | goes to the dead queue as `CLAIM_UNFINISHED`; see [`Self::release`] |
    /// | for another payload or tenant | goes to the dead queue as `EVENT_ID_REUSED` |
    pub fn claim(&self, handler: Handler) -> Handler {
        let store = self.clone();
        let work = handler.clone();
        let call = move |event| run(store.clone(), work.clone(), event);
        Handler {
            at_most_once: true,
            takes_claim: true,
            deduplicates_by: Some("a claim".into()),
            service: HandlerService::new(service_fn(call)),
            ..handler
        }
    }

    /// As [`Self::claim`], for a handler of several types: only the events of an `AtMostOnce` entry
    /// take claims. A `Raw` message with no id can take none, so it is dead if it may have run.
    pub fn claim_where_declared(&self, handler: Handler) -> Handler {
        let claiming = self.claim(handler.clone());
        let (plain, claimed) = (handler.service, claiming.service.clone());
        let call = move |event: Event<Bytes>| {
            let service = match () {
                () if !event.is_at_most_once() => Ok(plain.clone()),
                () if !event.id.is_empty() => Ok(claimed.clone()),
                () if event.delivery.redelivered => Err("REDELIVERED"),
                () if event.headers().is_resend() => Err("RESENT"),
                () => Ok(plain.clone()),
            };
            match service {
                Ok(service) => service.oneshot(event).left_future(),
                Err(code) => {
                    ready(Err(Failure::dead(DeadReason::Redelivered, code))).right_future()
                }
            }
        };
        Handler {
            at_most_once: handler.at_most_once,
            service: HandlerService::new(service_fn(call)),
            ..claiming
        }
    }

    /// Deletes an unfinished claim, so that a replay of the event runs the handler. Gives whether
    /// there was one. A finished claim stays. Where `Raw` messages share the id as their
    /// `correlation_id`, the unfinished claims of them all go.
    ///
    /// For a CloudEvent, `event_type` is the routing key, and `event_id` is its source, a space and
    /// its id.
    ///
    /// Make sure first that the work was not done, and that its handler runs no more.
    ///
    /// # Errors
    ///
    /// If the database cannot be reached, or refuses.
    pub async fn release(
        &self,
        consumer: &str,
        event_type: &str,
        event_id: &str,
    ) -> Result<bool, Error> {
        let delete = self.statement(
            "DELETE FROM {schema}.garenne_claims
             WHERE (consumer, event_type) = ($1, $2) AND finished_at IS NULL
               AND (event_id = $3 OR starts_with(event_id, $3 || $4))
             RETURNING 1",
        );
        let delete = delete
            .bind(self.recorded_as(consumer))
            .bind(event_type)
            .bind(event_id);
        let released = self.fetch(delete.bind(BY_BODY)).await;
        Ok(!released
            .map_err(|error| error.during("releasing a claim"))?
            .is_empty())
    }
}

async fn run(store: Store, work: Handler, mut event: Event<Bytes>) -> Outcome<Handled> {
    store.clean_up_if_due();
    let fingerprint = Fingerprint::of(event.tenant_id.as_deref(), &event.internal.payload);
    let mut claim = Claim {
        key: Key::of(&store, &mut event)?,
        store,
        fingerprint: fingerprint.to_string(),
        token: Uuid::new_v4().into(),
    };
    let taken = match event.internal.fingerprint {
        Some(_) => claim.take_shared_id().await,
        None => claim.take().await,
    };
    let stored = taken.map_err(|error| {
        let is_outage = error.kind() == ErrorKind::DatabaseUnavailable || is_outage(&error);
        logged(error.during("claiming the event"), is_outage)
    })?;
    if claim.key.event_id == event.id {
        // The claim has made the id this event's alone.
        event.internal.fingerprint = None;
    }
    if stored.token != claim.token {
        return if stored.fingerprint != claim.fingerprint {
            Err(Failure::dead(DeadReason::Claimed, "EVENT_ID_REUSED"))
        } else if stored.finished {
            claim.key.repeat(stored.result, &event)
        } else {
            Err(Failure::dead(DeadReason::Claimed, "CLAIM_UNFINISHED"))
        };
    }

    // Once the work is done, the database may not cost its result. A claim that stays unfinished is
    // safe: it sends duplicates to a person.
    let outcome = work.call(Box::new(event)).await;
    let ending = match &outcome {
        Ok(handled) => Ok(stored_result(handled)),
        Err(failure) => Err(failure.code().to_owned()),
    };
    let recording = tokio::spawn(claim.end(ending).in_current_span());
    match outcome {
        Ok(handled) => Ok(Handled {
            recording: Some(recording),
            ..handled.repeating(false)
        }),
        Err(failure) => {
            let _ = tokio::time::timeout(RECORDING_TIMEOUT, recording).await;
            Err(failure)
        }
    }
}

impl Claim {
    /// Claims an id that other events may have too. The first of them claims the id itself, from
    /// which its result has its id. The others claim the id and their fingerprint, and `key` becomes
    /// that.
    async fn take_shared_id(&mut self) -> Result<StoredClaim, Error> {
        let by_body = self.key.with_id(format!(
            "{}{BY_BODY}{}",
            self.key.event_id, self.fingerprint
        ));
        // Looked for first, since the claim on the id itself may have expired or been released.
        let sql = "SELECT 1 FROM {schema}.garenne_claims
                   WHERE (consumer, event_type, event_id) = ($1, $2, $3)";
        let find = || self.store.fetch(by_body.bind(self.store.statement(sql)));
        if self.retry_outage(find).await?.is_empty() {
            let stored = self.take().await?;
            if stored.fingerprint == self.fingerprint {
                return Ok(stored);
            }
        }
        self.key = by_body;
        self.take().await
    }

    async fn take(&self) -> Result<StoredClaim, Error> {
        // The update changes nothing. It makes the statement return a claim that was committed
        // while it waited.
        let sql = "INSERT INTO {schema}.garenne_claims AS claim
                       (consumer, event_type, event_id, fingerprint, token, claimed_by)
                   VALUES ($1, $2, $3, $4, $5, $6)
                   ON CONFLICT (consumer, event_type, event_id) DO UPDATE SET token = claim.token
                   RETURNING token, fingerprint, finished_at IS NOT NULL, result, result_key";
        let insert = || self.store.fetch_one(self.statement(sql));
        let (token, fingerprint, finished, result, key) = self.retry_outage(insert).await?;
        Ok(StoredClaim {
            token,
            fingerprint,
            finished,
            result: (result, key),
        })
    }

    /// Records the handler's result, or the code of its failure. A failure does not say that
    /// nothing was done, so it leaves the claim unfinished. A claim that was released too early is
    /// made again.
    async fn end(self, ending: Result<StoredResult, String>) {
        let sql = "INSERT INTO {schema}.garenne_claims AS claim
                       (consumer, event_type, event_id, fingerprint, token, claimed_by,
                        result, result_key, error_code, finished_at, expires_at)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $10, $8,
                       CASE WHEN $8 IS NULL THEN now() END,
                       CASE WHEN $8 IS NULL THEN now() + make_interval(secs => $9) END)
                   ON CONFLICT (consumer, event_type, event_id) DO UPDATE
                   SET (result, result_key, error_code, finished_at, expires_at) =
                       (excluded.result, excluded.result_key, excluded.error_code,
                        excluded.finished_at, excluded.expires_at)
                   WHERE claim.token = excluded.token";
        let (result, key) = ending.clone().unwrap_or_default();
        let code = ending.as_ref().err();
        let keep = seconds(self.store.keep_claims);
        let record = || {
            let upsert = self.statement(sql).bind(&result).bind(code);
            self.store.fetch(upsert.bind(keep).bind(&key))
        };
        if let Err(error) = self.retry_outage(record).await {
            logged(
                error.during("the handler has run, and its claim stays unfinished"),
                false,
            );
        }
    }

    /// Binds `$1` to `$6`.
    fn statement(&self, sql: &str) -> Statement<'static> {
        let host = gethostname::gethostname();
        self.key
            .bind(self.store.statement(sql))
            .bind(&self.fingerprint)
            .bind(&self.token)
            .bind(host.to_string_lossy())
    }

    /// The event has one attempt, so a short outage is waited out, for as long as the store's
    /// timeout.
    async fn retry_outage<T, Fut: Future<Output = Result<T, Error>>>(
        &self,
        call: impl Fn() -> Fut,
    ) -> Result<T, Error> {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        let mut last = None;
        let tries = async {
            loop {
                match call().await {
                    Err(error) if error.kind() == ErrorKind::DatabaseUnavailable => {
                        last = Some(error)
                    }
                    answer => return answer,
                }
                backoff.wait().await;
            }
        };
        let answer = tokio::time::timeout(self.store.timeout, tries).await;
        answer.unwrap_or_else(|_| Err(last.unwrap_or_else(|| self.store.late())))
    }
}
