//! HTTP/1.1 to one address, over connections that are kept alive.
//!
//! A general client may send a request again by itself, and cannot say whether a connection is to be
//! had, or whether a server closed one unread. This one knows no proxy and no redirect either.

use std::{
    error::Error as _,
    io::{self, ErrorKind},
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::FutureExt;
use garenne::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Servers close idle connections after 2 s and more. A request that meets such a close would cost an
/// attempt.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The rest of a larger result is read only when there is memory for it.
const LARGE_BODY_BYTES: usize = 64 << 10;
const OPTIONAL_BODY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Client {
    /// A host and a port.
    address: String,
    /// The one that was used last is at the end.
    idle: Mutex<Vec<Connection>>,
}

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// Does the reading and writing, while it is polled.
    driver: Box<http1::Connection<TokioIo<TcpStream>, Full<Bytes>>>,
    idle_since: Instant,
}

/// The most bytes of an answer's body that are read.
#[derive(Clone, Copy)]
pub enum BodyLimit {
    /// A body that breaks off is an error.
    Needed(usize),
    /// The answer counts without it, so it gets little time.
    Optional(usize),
}

/// Why there is no answer.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("the connection closed before the request was written")]
    Unsent,
    /// That is what becomes of a connection which is closed with a request unread.
    #[error("the connection was reset")]
    Reset(#[source] hyper::Error),
    #[error("the connection broke, or the answer is malformed")]
    Broken(#[source] hyper::Error),
}

impl Client {
    pub fn new(address: String) -> Self {
        Self {
            address,
            idle: Mutex::default(),
        }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// An idle connection, or else a new one.
    pub async fn connection(&self) -> io::Result<Connection> {
        while let Some(mut connection) = self.pop_idle() {
            if connection.is_usable() {
                return Ok(connection);
            }
        }
        // Boxed, so that a request over an idle connection does not carry this future.
        Box::pin(self.connect()).await
    }

    pub async fn connect(&self) -> io::Result<Connection> {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(&self.address)).await??;
        // With no server, a port in the kernel's range for outgoing connections can reach itself.
        if stream.local_addr()? == stream.peer_addr()? {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        stream.set_nodelay(true)?;
        let (sender, driver) = http1::Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        Ok(Connection {
            sender,
            driver: Box::new(driver),
            idle_since: Instant::now(),
        })
    }

    pub fn put_back(&self, connection: Connection) {
        self.idle().push(connection);
    }

    /// Closes the connections that will not be used again.
    pub fn sweep(&self) {
        self.idle().retain_mut(Connection::is_usable);
    }

    /// Writes the request at most once. Dropping the future closes the connection.
    pub async fn send(
        &self,
        connection: Connection,
        request: Request<Full<Bytes>>,
        limit: impl FnOnce(StatusCode) -> BodyLimit,
    ) -> Result<Response<Vec<u8>>, SendError> {
        let Connection {
            mut sender,
            mut driver,
            ..
        } = connection;
        let answer = sender.try_send_request(request);
        let mut exchange = pin!(async {
            match answer.await {
                Ok(answer) => read(limit(answer.status()), answer).await,
                Err(error) if error.message().is_some() => Err(SendError::Unsent),
                Err(error) => Err(SendError::Broken(error.into_error())),
            }
        });
        let (answer, socket_was_reset) = tokio::select! {
            biased;
            _ = &mut driver => {
                let pending = driver.into_parts().io.inner().take_error();
                (exchange.await, matches!(pending, Ok(Some(error)) if is_reset(&error)))
            }
            answer = &mut exchange => {
                if matches!(answer, Ok((_, Body::Whole))) {
                    let idle_since = Instant::now();
                    self.put_back(Connection { sender, driver, idle_since });
                }
                (answer, false)
            }
        };
        match answer {
            Ok((answer, _)) => Ok(answer),
            Err(SendError::Broken(error)) if socket_was_reset || comes_of_reset(&error) => {
                Err(SendError::Reset(error))
            }
            Err(error) => Err(error),
        }
    }

    fn pop_idle(&self) -> Option<Connection> {
        self.idle().pop()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection {
    fn is_usable(&mut self) -> bool {
        self.idle_since.elapsed() < IDLE_TIMEOUT
            && tokio::task::coop::unconstrained(&mut self.driver)
                .now_or_never()
                .is_none()
            && self.sender.is_ready()
    }
}

/// How much of a body was read.
enum Body {
    Whole,
    Part,
}

async fn read(
    limit: BodyLimit,
    answer: Response<Incoming>,
) -> Result<(Response<Vec<u8>>, Body), SendError> {
    let (head, body) = answer.into_parts();
    let mut bytes = Vec::new();
    let extent = match limit {
        BodyLimit::Needed(limit) => {
            let extent = read_body(body, limit, &mut bytes).await;
            extent.map_err(SendError::Broken)?
        }
        BodyLimit::Optional(limit) => {
            match timeout(OPTIONAL_BODY_TIMEOUT, read_body(body, limit, &mut bytes)).await {
                Ok(Ok(extent)) => extent,
                Ok(Err(_)) | Err(_) => Body::Part,
            }
        }
    };
    Ok((Response::from_parts(head, bytes), extent))
}

async fn read_body(mut body: Incoming, limit: usize, bytes: &mut Vec<u8>) -> hyper::Result<Body> {
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if bytes.len() > limit {
            bytes.truncate(limit);
            return Ok(Body::Part);
        }
        if bytes.len() > LARGE_BODY_BYTES {
            let rest = hyper::body::Body::size_hint(&body).upper();
            let whole = rest.and_then(|rest| usize::try_from(rest).ok()?.checked_add(bytes.len()));
            garenne::reserve_for_result(whole.unwrap_or(limit).min(limit)).await;
        }
    }
    Ok(Body::Whole)
}

fn comes_of_reset(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    cause.is_some_and(is_reset)
}

fn is_reset(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}
