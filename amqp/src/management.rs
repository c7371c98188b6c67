//! Requests to RabbitMQ's management API, and what its refusals mean.

use std::{net::SocketAddr, time::Duration};

use reqwest::{Certificate, Identity, Method, RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use url::Url;

use crate::client::Endpoint;

/// The most memory that is taken for an answer before it has come.
const MAX_RESERVED_BYTES: u64 = 64 << 20;

/// A client that is logged in as one user. Each part of a path is escaped.
pub struct Client {
    http: reqwest::Client,
    /// What messages show.
    base: Url,
    /// Where requests go.
    target: Url,
    user: String,
    password: String,
}

/// A failed request. Its text holds no password, and nothing of an answer but a refusal's reason.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What kind of failure it is.
    pub kind: ErrorKind,
    /// What went wrong. The caller knows where to correct it.
    pub message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A certificate or a key cannot be used.
    Certificates,
    /// There is no connection, or no answer.
    Unreachable,
    /// The user or its password is wrong.
    LoginRefused,
    /// The user lacks a tag or a permission.
    Forbidden,
    /// There is nothing at the path.
    NotFound,
    /// What answers is no management API.
    NotUnderstood,
    /// The broker refuses for another reason.
    Refused,
}

impl ErrorKind {
    fn because(self, message: String) -> Error {
        Error {
            kind: self,
            message,
        }
    }
}

/// The address on the broker's host and on the plugin's default port.
pub fn default_address(broker: &Endpoint) -> String {
    let (scheme, port) = match broker.tls {
        true => ("https", 15671),
        false => ("http", 15672),
    };
    let mut endpoint = broker.clone();
    endpoint.port = port;
    format!("{scheme}://{}", endpoint.address())
}

/// Reads `http[s]://host[:port][/prefix]`. People paste the address of the UI or of the API, at
/// times with credentials in it, which are left out.
pub fn base_url(address: &str) -> Option<Url> {
    let url = Url::parse(address).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let prefix = url.path().trim_end_matches('/');
    let prefix = prefix.strip_suffix("/api").unwrap_or(prefix);
    let origin = url.origin().ascii_serialization();
    format!("{origin}{prefix}").parse().ok()
}

impl Client {
    /// Takes the user and the certificates of `login`. With a `tunnel`, requests go there, and the
    /// server must still be that of `base`.
    pub fn new(
        base: &Url,
        login: &Endpoint,
        tunnel: Option<SocketAddr>,
        deadline: Duration,
    ) -> Result<Self, Error> {
        let invalid = |what: &str, error: reqwest::Error| {
            let cause = root_cause(&error);
            ErrorKind::Certificates.because(format!("{what} cannot be used: {cause}"))
        };
        #[expect(deprecated, reason = "ring is the workspace's one TLS provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A redirect could send a request, or its body, to an address that nobody has named.
        let mut http = reqwest::Client::builder()
            .timeout(deadline)
            .redirect(reqwest::redirect::Policy::none());
        // The broker closes a connection that has been idle for 5 s, which is just when the
        // operator's next listing would use it.
        http = http.pool_idle_timeout(Duration::from_secs(2));
        if let Some(ca) = &login.ca {
            let all = Certificate::from_pem_bundle(ca.as_bytes());
            http = http.tls_certs_only(all.map_err(|error| invalid("ca.crt", error))?);
        } else if base.scheme() == "http" {
            // Spares loading the system's roots, of which there may be none.
            http = http.tls_certs_only([]);
        }
        if let Some((certificate, key)) = &login.identity {
            let identity = Identity::from_pem(format!("{certificate}\n{key}").as_bytes());
            http = http.identity(identity.map_err(|error| invalid("tls.crt and tls.key", error))?);
        }
        let mut target = base.clone();
        if let Some((host, tunnel)) = base.host_str().zip(tunnel) {
            http = http.resolve(host, tunnel);
            let _ = target.set_port(Some(tunnel.port()));
        }
        // AMQP cannot go through a proxy, so the broker is in direct reach.
        let http = http.no_proxy().build();
        Ok(Self {
            http: http.map_err(|error| invalid("the certificates", error))?,
            base: base.clone(),
            target,
            user: login.username.clone(),
            password: login.password.clone(),
        })
    }

    /// Makes or replaces an object.
    pub async fn put(&self, path: &[&str], body: &impl Serialize) -> Result<(), Error> {
        let request = self.request(Method::PUT, path, "").json(body);
        let answer = self.send(request, path).await?;
        answer.map(drop).ok_or_else(|| self.not_found(path))
    }

    /// Succeeds too if it is gone already.
    pub async fn delete(&self, path: &[&str]) -> Result<(), Error> {
        let request = self.request(Method::DELETE, path, "");
        self.send(request, path).await.map(drop)
    }

    /// Reads what must be there.
    pub async fn list<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<T, Error> {
        let found = self.get(path, query).await?;
        found.ok_or_else(|| self.not_found(path))
    }

    /// Reads a listing a row at a time, so that only what `take` keeps stays in memory.
    pub async fn each_row<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &str,
        mut take: impl FnMut(T),
    ) -> Result<(), Error> {
        let body = self.body(path, query).await?;
        let body = body.ok_or_else(|| self.not_found(path))?;
        for row in self.parse::<Vec<&RawValue>>(&body, path)? {
            take(self.parse(row.get().as_bytes(), path)?);
        }
        Ok(())
    }

    /// Reads what may be missing.
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &str,
    ) -> Result<Option<T>, Error> {
        let body = self.body(path, query).await?;
        body.map(|body| self.parse(&body, path)).transpose()
    }

    /// `Response::bytes` would hold a listing of megabytes twice: in pieces, and joined.
    async fn body(&self, path: &[&str], query: &str) -> Result<Option<Vec<u8>>, Error> {
        let request = self.request(Method::GET, path, query);
        let Some(mut answer) = self.send(request, path).await? else {
            return Ok(None);
        };
        let announced = answer.content_length().unwrap_or(0);
        let mut body = Vec::with_capacity(announced.min(MAX_RESERVED_BYTES) as usize);
        let unreachable = |error| self.unreachable(&error);
        while let Some(piece) = answer.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&piece);
        }
        Ok(Some(body))
    }

    /// serde's own message would quote the answer, which is not ours to publish in a status.
    fn parse<'a, T: Deserialize<'a>>(&self, json: &'a [u8], path: &[&str]) -> Result<T, Error> {
        serde_json::from_slice(json).map_err(|_| {
            ErrorKind::NotUnderstood.because(format!(
                "{} does not answer /api/{} as RabbitMQ's management API does",
                self.base,
                path.join("/")
            ))
        })
    }

    fn request(&self, method: Method, path: &[&str], query: &str) -> RequestBuilder {
        let mut url = self.target.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("api").extend(path);
        }
        url.set_query(Some(query).filter(|query| !query.is_empty()));
        tracing::debug!(%method, path = url.path(), "asking the broker");
        let request = self.http.request(method, url);
        request.basic_auth(&self.user, Some(&self.password))
    }

    async fn send(
        &self,
        request: RequestBuilder,
        path: &[&str],
    ) -> Result<Option<Response>, Error> {
        #[derive(Default, Deserialize)]
        struct Refusal {
            reason: String,
        }
        let answer = request.send().await;
        let answer = answer.map_err(|error| self.unreachable(&error))?;
        let status = answer.status();
        if status.is_success() || status == StatusCode::NOT_FOUND {
            return Ok(status.is_success().then_some(answer));
        }
        let Refusal { reason } = answer.json().await.unwrap_or_default();
        let Self { user, base, .. } = self;
        let path = path.join("/");
        Err(match status {
            // A user that lacks a tag gets a 401 too, but with a sentence.
            StatusCode::UNAUTHORIZED if !reason.contains(' ') || reason == "Login failed" => {
                ErrorKind::LoginRefused.because(format!("{base} refuses the user {user}"))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                ErrorKind::Forbidden.because(format!(
                    "{base} refuses /api/{path} to the user {user} ({reason}): give it the tag \
                     administrator, or the tag management and permissions in the vhost"
                ))
            }
            _ => ErrorKind::Refused
                .because(format!("{base} answers /api/{path} with {status} {reason}")),
        })
    }

    fn not_found(&self, path: &[&str]) -> Error {
        ErrorKind::NotFound.because(format!("{} has no /api/{}", self.base, path.join("/")))
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        ErrorKind::Unreachable.because(format!(
            "cannot reach the management API at {} ({})",
            self.base,
            root_cause(error)
        ))
    }
}

/// The innermost cause, which for a network error is the only part that says what happened.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().unwrap_or(error).to_string()
}
