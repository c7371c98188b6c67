//! A namespace for one test.

use std::collections::BTreeMap;

use garenne_crds::API_VERSION;
use k8s_openapi::{NamespaceResourceScope, api::core::v1};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{Cluster, DEADLINE, Finished, Vhost, run_with_input, tool, within};

const KINDS: [&str; 4] = [
    "EventConsumer",
    "EventPublisher",
    "EventExchange",
    "EventReplay",
];

/// A namespace. It goes with its cluster: deleting it would cost the API server more than most tests.
pub struct Namespace {
    name: String,
    cluster: Cluster,
    client: Client,
}

impl Namespace {
    /// A new one in the shared cluster.
    pub async fn new() -> Self {
        Cluster::shared().namespace().await
    }

    /// A new one with this name.
    pub async fn create(cluster: &Cluster, name: &str) -> Self {
        let client = cluster.client();
        let mut namespace = v1::Namespace::default();
        namespace.metadata.name = Some(name.into());
        Api::all(client.clone())
            .create(&Default::default(), &namespace)
            .await
            .expect("a namespace can be made");
        Self {
            name: name.into(),
            cluster: cluster.clone(),
            client,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its cluster.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// A typed client for one kind in it.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    /// Runs kubectl in it.
    pub async fn kubectl(&self, arguments: &[&str]) -> Finished {
        self.cluster
            .kubectl(&[&["--namespace", &self.name], arguments].concat())
            .await
    }

    /// Runs `kubectl apply` in it, which must succeed.
    pub async fn apply(&self, yaml: &str) {
        self.try_apply(yaml).await.success();
    }

    /// Runs `kubectl apply` in it.
    pub async fn try_apply(&self, yaml: &str) -> Finished {
        let arguments = [
            "apply",
            "--server-side",
            "--force-conflicts",
            "--filename=-",
            "--namespace",
            &self.name,
        ];
        run_with_input(
            self.cluster.configure(tool("kubectl")).args(arguments),
            yaml,
        )
        .await
    }

    /// Makes a Secret with exactly these keys, or changes it to them.
    pub async fn put_secret(
        &self,
        name: &str,
        keys: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<u8>>)>,
    ) {
        let data = keys
            .into_iter()
            .map(|(key, value)| (key.into(), k8s_openapi::ByteString(value.into())));
        let metadata = ObjectMeta {
            name: Some(name.into()),
            ..Default::default()
        };
        let secret = Patch::Apply(v1::Secret {
            metadata,
            data: Some(data.collect()),
            ..Default::default()
        });
        let written = self
            .api::<v1::Secret>()
            .patch(name, &PatchParams::apply("tests").force(), &secret)
            .await;
        written.expect("a Secret can be written");
    }

    /// The keys of a Secret, if it exists.
    pub async fn secret(&self, name: &str) -> Option<BTreeMap<String, String>> {
        let secret = self
            .api::<v1::Secret>()
            .get_opt(name)
            .await
            .expect("Secrets can be read")?;
        let keys = secret.data.into_iter().flatten();
        Some(
            keys.map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into()))
                .collect(),
        )
    }

    /// Applies the Secret `rabbitmq` and an EventExchange on this vhost. `more` is merged into its
    /// spec.
    pub async fn apply_exchange(&self, name: &str, vhost: &Vhost, more: Value) {
        self.put_secret("rabbitmq", vhost.broker_secret()).await;
        let mut spec =
            json!({"broker": {"secretRef": {"name": "rabbitmq"}, "vhost": vhost.name()}});
        for (field, value) in more.as_object().into_iter().flatten() {
            spec[field] = value.clone();
        }
        self.apply_spec("EventExchange", name, spec).await;
    }

    /// Applies one of Garenne's resources, much faster than kubectl would.
    pub async fn apply_spec(&self, kind: &str, name: &str, spec: Value) {
        let resource = Patch::Apply(json!({"apiVersion": API_VERSION, "kind": kind,
                   "metadata": {"name": name}, "spec": spec}));
        let api = resources(&self.client, &self.name, kind);
        let parameters = PatchParams::apply("tests").force();
        let applied = api
            .patch(name, &parameters.validation_strict(), &resource)
            .await;
        applied.unwrap_or_else(|error| panic!("cannot apply {kind} {name}: {error}"));
    }

    /// Merges `patch` into one of Garenne's resources.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) {
        let api = resources(&self.client, &self.name, kind);
        let patched = api
            .patch(name, &Default::default(), &Patch::Merge(patch))
            .await;
        patched.unwrap_or_else(|error| panic!("cannot patch {kind} {name}: {error}"));
    }

    /// Asks for the deletion of one of Garenne's resources, and does not wait for it.
    pub async fn delete(&self, kind: &str, name: &str) {
        let deleted = resources(&self.client, &self.name, kind)
            .delete(name, &Default::default())
            .await;
        deleted.unwrap_or_else(|error| panic!("cannot delete {kind} {name}: {error}"));
    }

    /// One of Garenne's resources, or `Null` if it does not exist.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        json!(
            resources(&self.client, &self.name, kind)
                .get_opt(name)
                .await
                .expect("resources can be read")
        )
    }

    /// Waits until a resource is Ready at its current generation, and gives it.
    pub async fn ready(&self, kind: &str, name: &str) -> Value {
        self.condition(kind, name, json!({"type": "Ready", "status": "True"}))
            .await;
        self.get(kind, name).await
    }

    /// Waits until a resource has, at its current generation, a condition with these fields, and
    /// gives the condition.
    pub async fn condition(&self, kind: &str, name: &str, fields: Value) -> Value {
        let matches = |seen: &&Value| {
            fields
                .as_object()
                .into_iter()
                .flatten()
                .all(|(key, value)| seen[key] == *value)
        };
        within(
            DEADLINE,
            &format!("{kind} {name} has the condition {fields}"),
            async || {
                let resource = self.get(kind, name).await;
                let status = &resource["status"];
                let found = status["conditions"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .find(matches);
                let current = status["observedGeneration"] == resource["metadata"]["generation"];
                found
                    .filter(|_| current)
                    .cloned()
                    .ok_or_else(|| status.to_string())
            },
        )
        .await
    }
}

fn resources(client: &Client, namespace: &str, kind: &str) -> Api<DynamicObject> {
    assert!(KINDS.contains(&kind), "{kind} is none of {KINDS:?}");
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("garenne.dev", "v1alpha1", kind));
    Api::namespaced_with(client.clone(), namespace, &kind)
}
