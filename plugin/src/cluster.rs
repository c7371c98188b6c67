//! Where resources come from: an API server, reached as kubectl would, or else manifests.

use std::{fmt::Debug, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use garenne_crds::{
    EventConsumer, EventExchange, EventPublisher, EventReplay, Listed, Namespace, ObjectName,
};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
    core::DeserializeGuard,
};
use serde::de::DeserializeOwned;

use crate::{
    oidc, proxy,
    standalone::{self, Standalone},
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Which cluster and namespace to use. What is left out comes from the environment.
#[derive(Default)]
pub struct Options {
    /// Instead of the context's namespace.
    pub namespace: Option<Namespace>,
    /// Instead of the current context.
    pub context: Option<String>,
    /// Instead of `KUBECONFIG`.
    pub kubeconfig: Option<PathBuf>,
    /// Instead of any cluster.
    pub manifests: Option<PathBuf>,
}

/// A cluster and a namespace in it, with the user's own permissions. Manifests can stand in for it.
#[derive(Clone)]
pub struct Cluster {
    source: Source,
    pub(crate) namespace: String,
    context: String,
    /// Whether it has Services, and this program runs outside it.
    pub(crate) needs_port_forward: bool,
}

#[derive(Clone)]
enum Source {
    ApiServer(Client),
    Manifests(Arc<Standalone>),
}

impl Options {
    /// Reads the manifests if there are any, and otherwise prepares a client.
    pub async fn connect(&self) -> Result<Cluster> {
        let Some(path) = &self.manifests else {
            return self.connect_to_api_server().await;
        };
        ensure!(
            self.context.is_none() && self.kubeconfig.is_none(),
            "both a cluster and manifests are named: leave out --context and --kubeconfig, or \
             --manifests and GARENNE_MANIFESTS"
        );
        let standalone = Standalone::read(path)?;
        Ok(Cluster {
            context: standalone.endpoint.address(),
            source: Source::Manifests(standalone.into()),
            namespace: standalone::NAMESPACE.into(),
            needs_port_forward: false,
        })
    }

    /// Reads the kubeconfig or, in a pod that has none, the ServiceAccount's token.
    async fn connect_to_api_server(&self) -> Result<Cluster> {
        let chosen = KubeConfigOptions {
            context: self.context.clone(),
            ..Default::default()
        };
        let file = self.read_kubeconfig().await;
        let proxy_url = file
            .as_ref()
            .ok()
            .and_then(|file| proxy::of_context(file, self.context.as_deref()));
        let current = file.as_ref().ok().and_then(|it| it.current_context.clone());
        let context = self.context.clone().or(current);
        let is_explicit = self.kubeconfig.is_some() || self.context.is_some();
        let of_pod = Config::incluster()
            .ok()
            .filter(|_| file.is_err() && !is_explicit);
        let in_cluster = of_pod.is_some();
        let config = match (of_pod, file) {
            (Some(config), _) => Ok(config),
            (None, Ok(file)) => Config::from_custom_kubeconfig(file, &chosen).await,
            (None, Err(error)) => Err(error),
        };
        let mut config = config.map_err(explain)?;
        proxy::choose(&mut config, proxy_url)?;
        let namespace = self
            .namespace
            .as_deref()
            .unwrap_or(&config.default_namespace)
            .to_owned();
        Ok(Cluster {
            source: Source::ApiServer(
                Client::try_from(config).context("cannot use the kubeconfig")?,
            ),
            namespace,
            context: context.unwrap_or_else(|| "this pod's cluster".into()),
            needs_port_forward: !in_cluster,
        })
    }

    async fn read_kubeconfig(&self) -> Result<Kubeconfig, KubeconfigError> {
        let path = self.kubeconfig.as_ref();
        let read = || path.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let file = read()?;
        if !oidc::is_used(&file, self.context.as_deref()) {
            return Ok(file);
        }
        oidc::renew(self).await;
        read()
    }
}

/// Shows only the outermost message, as the parser's may quote a line that holds a token.
fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::ParseNoProxy(cause) => {
            anyhow!(
                "cannot use NO_PROXY ({cause}): give hosts and networks, with one comma between"
            )
        }
        KubeconfigError::ParseProxyUrl(_) => anyhow!(proxy::NO_URL),
        _ => anyhow!(
            "cannot use the kubeconfig ({error}): check --kubeconfig, --context and KUBECONFIG"
        ),
    }
}

/// One of Garenne's kinds of resource.
pub trait Kind:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + Debug
{
}

impl Kind for EventExchange {}
impl Kind for EventConsumer {}
impl Kind for EventPublisher {}
impl Kind for EventReplay {}

impl Cluster {
    /// For what only an API server can do.
    pub(crate) fn client(&self) -> Result<Client> {
        match &self.source {
            Source::ApiServer(client) => Ok(client.clone()),
            Source::Manifests(_) => {
                bail!("this needs Kubernetes, and does not work from manifests")
            }
        }
    }

    /// The manifests, if they stand in for it.
    pub(crate) fn standalone(&self) -> Option<&Standalone> {
        match &self.source {
            Source::ApiServer(_) => None,
            Source::Manifests(standalone) => Some(standalone),
        }
    }

    /// What is said to lack a resource.
    pub(crate) fn place(&self) -> String {
        match self.source {
            Source::ApiServer(_) => format!("namespace {}", self.namespace),
            Source::Manifests(_) => "the set of manifests".into(),
        }
    }

    /// The name of the kubeconfig's context, or with manifests the broker's address.
    pub fn context(&self) -> &str {
        &self.context
    }

    /// The namespace in use.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The same cluster, with another namespace in use.
    pub fn in_namespace(&self, namespace: &str) -> Result<Self> {
        Ok(Self {
            namespace: namespace.parse::<Namespace>()?.to_string(),
            ..self.clone()
        })
    }

    /// The resources of a kind, in the namespace in use or in all. One that this release cannot
    /// read hides no other.
    pub async fn list<K: Kind>(&self, all_namespaces: bool) -> Result<Vec<DeserializeGuard<K>>> {
        if let Some(standalone) = self.standalone() {
            let kind = K::kind(&());
            let read = |resource: &serde_json::Value| Ok(serde_json::from_value(resource.clone())?);
            return standalone.list(&kind).map(read).collect();
        }
        let client = self.client()?;
        let api = match all_namespaces {
            true => Api::<Listed<K>>::all(client),
            false => Api::namespaced(client, &self.namespace),
        };
        let what = format!("list {}s", K::kind(&()));
        let listed = request(&what, api.list(&Default::default())).await?;
        Ok(listed.into_iter().map(|it| it.0).collect())
    }

    /// Those of the namespace in use that it can read.
    pub async fn list_readable<K: Kind>(&self) -> Result<Vec<K>> {
        let listed = self.list(false).await?.into_iter();
        Ok(listed.filter_map(|stored| stored.0.ok()).collect())
    }

    /// The one of the namespace in use with this name.
    pub(crate) async fn get<K: Kind>(&self, name: &ObjectName) -> Result<Option<K>> {
        if self.standalone().is_some() {
            let mut all = self.list_readable::<K>().await?.into_iter();
            return Ok(all.find(|it| it.name_any() == **name));
        }
        let api = Api::<K>::namespaced(self.client()?, &self.namespace);
        request(&format!("get the {}", K::kind(&())), api.get_opt(name)).await
    }

    /// The EventConsumer with this `metadata.name` or, failing that, this consumer name. The inner
    /// error says that there is none.
    pub(crate) async fn find_consumer(&self, name: &str) -> Result<Result<EventConsumer>> {
        let place = self.place();
        // Other text would change the request's path.
        if let Ok(name) = name.parse()
            && let Some(found) = self.get(&name).await?
        {
            return Ok(Ok(found));
        }
        let all = self.list_readable::<EventConsumer>().await?;
        let named: Vec<_> = all
            .iter()
            .filter(|it| it.spec.name.as_deref() == Some(name))
            .collect();
        Ok(match named[..] {
            [only] => Ok(only.clone()),
            _ if all.is_empty() && self.standalone().is_none() => Err(anyhow!(
                "{place} has no EventConsumer: choose another with -n"
            )),
            _ => {
                let names: Vec<_> = all.iter().map(ResourceExt::name_any).collect();
                Err(anyhow!(
                    "{place} has no EventConsumer {name}; it has: {}",
                    names.join(", ")
                ))
            }
        })
    }
}

/// Awaits a request with a timeout, and explains its failure. `what` follows "cannot".
pub(crate) async fn request<T>(
    what: &str,
    response: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    let why = match tokio::time::timeout(TIMEOUT, response).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(refusal))) => match refusal.code {
            401 => "the API server does not accept your credentials: log in again".into(),
            403 => format!("{}: ask for that permission", refusal.message),
            404 if refusal
                .details
                .as_ref()
                .is_none_or(|details| details.name.is_empty()) =>
            {
                "the cluster does not know that kind: install Garenne's chart, or check --context"
                    .into()
            }
            _ => refusal.message,
        },
        Ok(Err(error)) => {
            let error = anyhow::Error::from(error);
            let is_proxy = |cause: &(dyn std::error::Error + 'static)| {
                let text = cause.to_string().to_lowercase();
                text.starts_with("tunnel error") || text.starts_with("socks error")
            };
            let advice = if error.chain().any(is_proxy) {
                "check the proxy of HTTPS_PROXY or proxy-url, or add the cluster to NO_PROXY"
            } else if error
                .chain()
                .any(|it| it.to_string().contains("failed OIDC"))
            {
                "your OIDC token cannot be used or renewed, so log in again"
            } else {
                "check that kubectl reaches the cluster"
            };
            format!("{}: {advice}", error.root_cause())
        }
        Err(_) => format!("the API server gave no answer within {TIMEOUT:?}"),
    };
    bail!("cannot {what}: {why}")
}
