//! Waking a relay when a transaction has committed events.

use std::{convert::Infallible, time::Duration};

use sqlx::{
    Executor, Row,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::sync::Notify;

use super::{Outbox, errors::failure, outbox::NOTIFY_CHANNEL};
use crate::{Error, backoff::Backoff};

/// After this much silence the connection is tested, as a dead one is silent too.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// How often a relay is woken behind a pooler, where it cannot listen.
const POOLER_INTERVAL: Duration = Duration::from_millis(100);
/// Where the SQL function's events are announced. One transaction speaks for all that commit beside it.
const DRAFTS_CHANNEL: &str = "garenne_drafts";
/// The waits after which a relay looks again for those others.
const LOOKS_AGAIN: [Duration; 3] = [
    Duration::from_millis(10),
    Duration::from_millis(30),
    Duration::from_millis(100),
];

/// Notifies `wake_up` at each commit of events, and whenever one may have been missed.
pub(super) async fn listen(outbox: &Outbox, wake_up: &Notify) -> Infallible {
    if !outbox.notify {
        return std::future::pending().await;
    }
    let drafts_came = Notify::new();
    let mut backoff = outbox.publisher.relay_backoff;
    let listen = async {
        loop {
            if let Err(error) = listen_once(outbox, wake_up, &drafts_came, &mut backoff).await {
                outbox.report(&outbox.during("listening for commits to", error));
            }
            backoff.wait().await;
        }
    };
    tokio::select! {
        never = listen => never,
        never = look_again(&drafts_came, wake_up) => never,
    }
}

async fn look_again(drafts_came: &Notify, wake_up: &Notify) -> Infallible {
    loop {
        drafts_came.notified().await;
        for wait in LOOKS_AGAIN {
            tokio::time::sleep(wait).await;
            wake_up.notify_one();
        }
    }
}

/// Returns when its connection is lost, or leads to a former primary.
async fn listen_once(
    outbox: &Outbox,
    wake_up: &Notify,
    drafts_came: &Notify,
    backoff: &mut Backoff,
) -> Result<(), Error> {
    let store = &outbox.store;
    let mut pooled = store.acquire().await?;
    let is_direct = store
        .within(store.is_direct(&mut pooled.connection))
        .await?;
    pooled.finish();
    if !is_direct {
        loop {
            wake_up.notify_one();
            tokio::time::sleep(POOLER_INTERVAL).await;
        }
    }
    let topic = outbox.notify_payload();
    // A connection of the application's pool would be missing there for good.
    let own = PgPoolOptions::new()
        .max_connections(1)
        .connect_lazy_with((*store.pool.connect_options()).clone());
    let mut listener = store.within(PgListener::connect_with(&own)).await?;
    listener.eager_reconnect(false);
    let channels = [NOTIFY_CHANNEL, DRAFTS_CHANNEL];
    store.within(listener.listen_all(channels)).await?;
    backoff.reset();
    wake_up.notify_one();
    loop {
        match tokio::time::timeout(KEEPALIVE, listener.try_recv()).await {
            Ok(Ok(Some(notification))) if notification.payload() == topic => {
                wake_up.notify_one();
                if notification.channel() == DRAFTS_CHANNEL {
                    drafts_came.notify_one();
                }
            }
            Ok(Ok(Some(_))) => {}
            Ok(Ok(None)) => return Ok(()),
            Ok(Err(error)) => return Err(failure(&error)),
            Err(_) => {
                let answer = store
                    .within(listener.fetch_one("SHOW transaction_read_only"))
                    .await?;
                if answer.try_get(0).is_ok_and(|value: &str| value == "on") {
                    return Ok(());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn after_drafts_a_relay_looks_again_three_times_and_then_rests() {
        let (drafts_came, wake_up) = (Notify::new(), Notify::new());
        drafts_came.notify_one();
        let start = Instant::now();
        let mut looks = Vec::new();
        let note = async {
            while timeout(KEEPALIVE, wake_up.notified()).await.is_ok() {
                looks.push(start.elapsed().as_millis());
            }
        };
        tokio::select! {
            () = note => assert_eq!(looks, [10, 40, 140]),
            never = look_again(&drafts_came, &wake_up) => match never {},
        }
    }
}
