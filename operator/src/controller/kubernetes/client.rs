//! The calls that the operator makes to the API server.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use garenne_amqp::management::root_cause;
use garenne_crds::Listed;
use k8s_openapi::{
    api::core::v1::{Namespace, ObjectReference},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    core::GroupVersionKind,
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{
    problem::{Problem, Reason, Result},
    settings::NAME,
};

pub const FINALIZER: &str = "garenne.dev/cleanup";
const DEADLINE: Duration = Duration::from_secs(15);

/// The reason of a Kubernetes Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventReason {
    Adopted,
    Retired,
    Repaired,
    Revoked,
    DeadLetters,
    Blocked,
    LeftBehind,
    OrphansDeleted,
    TookOver,
    BrokerChanged,
    Unrouted,
    CatchingUp,
    EventsMissed,
}

pub struct Kubernetes {
    pub client: Client,
    recorder: Recorder,
    /// Every call in flight takes a connection of its own.
    calls: Semaphore,
}

impl Kubernetes {
    pub fn new(client: Client, instance: String) -> Self {
        let reporter = Reporter {
            controller: NAME.into(),
            instance: Some(instance),
        };
        Self {
            recorder: Recorder::new(client.clone(), reporter),
            client,
            calls: Semaphore::new(8),
        }
    }

    /// Makes one call, within a deadline. Its large future is made only when its turn has come.
    pub async fn call<T, F>(&self, request: impl FnOnce() -> F) -> kube::Result<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let _permit = self.calls.acquire().await;
        tokio::time::timeout(DEADLINE, Box::pin(request()))
            .await
            .unwrap_or_else(|late| Err(kube::Error::Service(late.into())))
    }

    /// Replaces the fields of status that `patch` names.
    ///
    /// It is made when its turn has come: thousands may wait, and JSON takes much room.
    pub async fn patch_status(
        &self,
        object: &ObjectReference,
        patch: impl FnOnce() -> Value,
    ) -> Result<()> {
        let write = async || {
            // With the uid, a write that is late cannot land on a new resource of the same name.
            let patch = Patch::Merge(json!({"metadata": {"uid": object.uid}, "status": patch()}));
            let (api, name) = self.api(object);
            api.patch_status(name, &PatchParams::default(), &patch)
                .await
        };
        match self.call(write).await {
            Err(error) if code(&error) != Some(404) => Err(failed("write the status", &error)),
            _ => Ok(()),
        }
    }

    /// Adds or removes the operator's finalizer, given the metadata as last seen.
    pub async fn set_finalizer(
        &self,
        object: &ObjectReference,
        seen: &ObjectMeta,
        wanted: bool,
    ) -> Result<()> {
        let set = async || {
            let (api, name) = self.api(object);
            let mut meta = seen.clone();
            while meta.uid == object.uid && has_finalizer(&meta) != wanted {
                let others = meta
                    .finalizers
                    .iter()
                    .flatten()
                    .map(String::as_str)
                    .filter(|other| *other != FINALIZER);
                let all: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
                // The list is replaced whole, so the version guards those of other controllers.
                let patch = json!({
                    "metadata": {"resourceVersion": meta.resource_version, "finalizers": all},
                });
                meta = match api
                    .patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch))
                    .await
                {
                    Err(error) if code(&error) == Some(409) => {
                        api.get_metadata(name).await?.metadata
                    }
                    patched => return patched.map(drop),
                };
            }
            Ok(())
        };
        match self.call(set).await {
            Err(error) if wanted || code(&error) != Some(404) => {
                Err(failed("set the finalizer", &error))
            }
            _ => Ok(()),
        }
    }

    /// Removes an annotation, unless the object has changed since it was `seen`.
    pub async fn remove_annotation(
        &self,
        object: &ObjectReference,
        seen: &ObjectMeta,
        annotation: &str,
    ) -> Result<()> {
        let remove = async || {
            let (api, name) = self.api(object);
            let metadata = json!({"resourceVersion": seen.resource_version, "annotations": {annotation: null}});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            api.patch_metadata(name, &PatchParams::default(), &patch)
                .await
        };
        match self.call(remove).await {
            Err(error) if !matches!(code(&error), Some(404 | 409)) => {
                Err(failed("remove an annotation", &error))
            }
            _ => Ok(()),
        }
    }

    /// The uid of a namespace, which no restore into another cluster brings along.
    pub async fn cluster_id(&self, namespace: &str) -> Result<String> {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        let found = self.call(|| namespaces.get_metadata(namespace)).await;
        let what = format!("read the namespace {namespace}, whose uid stands in for --cluster-id");
        let found = found.map_err(|error| failed(&what, &error))?;
        Ok(found.metadata.uid.unwrap_or_default())
    }

    /// Records an Event, and logs it. Failing to record it stops nothing: a namespace that is going
    /// takes none.
    pub async fn record(&self, object: &ObjectReference, reason: EventReason, mut note: String) {
        tracing::info!(event = ?reason, "{note}");
        note.truncate(note.floor_char_boundary(1000));
        // The recorder merges Events of one reason and action into a series that keeps the first
        // note. With a digest of the note in the action, only true repeats are merged.
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(&note);
        let event = Event {
            type_: match reason {
                EventReason::Adopted | EventReason::Retired | EventReason::CatchingUp => {
                    EventType::Normal
                }
                _ => EventType::Warning,
            },
            reason: format!("{reason:?}"),
            action: format!("Reconcile-{digest:016x}"),
            note: Some(note),
            secondary: None,
        };
        if let Err(error) = self.call(|| self.recorder.publish(&event, object)).await {
            tracing::warn!("{}", failed("record an Event", &error).message);
        }
    }

    /// Untyped, so that it also serves an object whose spec cannot be read.
    fn api<'a>(&self, object: &'a ObjectReference) -> (Api<Listed<DynamicObject>>, &'a str) {
        let text = |field: &'a Option<String>| field.as_deref().unwrap_or_default();
        let (group, version) = text(&object.api_version)
            .split_once('/')
            .unwrap_or_default();
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text(&object.kind)));
        (
            Api::namespaced_with(self.client.clone(), text(&object.namespace), &resource),
            text(&object.name),
        )
    }
}

pub fn has_finalizer(meta: &ObjectMeta) -> bool {
    meta.finalizers
        .iter()
        .flatten()
        .any(|finalizer| finalizer == FINALIZER)
}

pub fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error {
        Some(status.code)
    } else {
        None
    }
}

/// Whether an object cannot be created since its namespace is being deleted.
pub fn is_namespace_terminating(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else {
        return false;
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "NamespaceTerminating")
}

pub fn failed(what: &str, error: &kube::Error) -> Problem {
    let cause = if let kube::Error::Api(status) = error {
        status.message.clone()
    } else {
        root_cause(error)
    };
    Reason::ApiServerError.because(format!("cannot {what}: {cause}"))
}
