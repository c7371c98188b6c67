//! An HTTP/1.1 server with limits. `axum::serve` has none on connections or on a request's head.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::{
    Router,
    http::{HeaderValue, header::CONNECTION},
    serve::Listener,
};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore, watch},
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// A further one takes the place of one that is idle.
const MAX_CONNECTIONS: usize = 512;
/// The time that a connection has for the head of a request before it counts as idle.
const IDLE_AFTER: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// It ends idle connections too. Clients' pools give theirs up sooner, and so never write to one that
/// is being closed.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let mut addresses = vec![address];
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        addresses.push((Ipv4Addr::UNSPECIFIED, address.port()).into());
    }
    TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("cannot listen on {address}: choose another {flag}"))
}

/// The places for connections.
struct Slots {
    free: Arc<Semaphore>,
    /// Wakes the connection that has been idle longest, to give its place up.
    wanted: Notify,
}

impl Slots {
    async fn take(&self) -> Option<OwnedSemaphorePermit> {
        if self.are_full() {
            self.wanted.notify_one();
        }
        self.free.clone().acquire_owned().await.ok()
    }

    fn are_full(&self) -> bool {
        self.free.available_permits() == 0
    }

    /// Waits until a connection is idle, and another wants its place.
    async fn wanted_from(&self, mut is_busy: watch::Receiver<bool>) {
        loop {
            let may_go = !*is_busy.borrow_and_update();
            let wanted = async {
                sleep(IDLE_AFTER).await;
                self.wanted.notified().await;
            };
            tokio::select! {
                biased;
                Ok(()) = is_busy.changed() => {}
                () = wanted, if may_go => return,
                else => return,
            }
        }
    }
}

/// Serves until `stop`, and then until the requests in progress are answered.
pub async fn serve(mut listener: TcpListener, router: Router, stop: CancellationToken) {
    let slots = Arc::new(Slots {
        free: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        wanted: Notify::new(),
    });
    let connections = TaskTracker::new();
    let accept = async {
        loop {
            let (stream, _) = Listener::accept(&mut listener).await;
            let slot = slots.take().await;
            let serve = serve_connection(stream, router.clone(), slots.clone(), stop.clone());
            connections.spawn(async move {
                serve.await;
                drop(slot);
            });
        }
    };
    stop.run_until_cancelled(accept).await;
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve_connection(
    stream: TcpStream,
    router: Router,
    slots: Arc<Slots>,
    stop: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let router = TowerToHyperService::new(router);
    let (busy, is_busy) = watch::channel(false);
    let service = service_fn(|request| {
        busy.send_replace(true);
        let answer = router.call(request);
        async {
            let mut answer = answer.await;
            busy.send_replace(false);
            // Connections that are never idle would otherwise keep all others out.
            if let Ok(answer) = &mut answer
                && slots.are_full()
            {
                answer
                    .headers_mut()
                    .insert(CONNECTION, HeaderValue::from_static("close"));
            }
            answer
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => {}
        () = slots.wanted_from(is_busy) => {}
        () = stop.cancelled() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
