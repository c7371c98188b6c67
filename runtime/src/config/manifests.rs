//! The resources' own YAML, where there is no Kubernetes.

use std::path::PathBuf;

use garenne_crds::{
    OnUnroutable,
    binding::{Binding, Kind},
    manifests::Manifests,
    resolve::{Target, resolve},
    topology::DesiredState,
};

use crate::error::Error;

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Path(PathBuf),
    Text(String),
}

/// What the operator would make of the manifests.
pub(crate) struct Loaded {
    pub bindings: Vec<Binding>,
    pub topology: DesiredState,
}

/// `on_unroutable` wins over the manifests'.
pub(crate) fn load(
    sources: &[Source],
    on_unroutable: Option<OnUnroutable>,
) -> Result<Loaded, Error> {
    let mut manifests = Manifests::default();
    for source in sources {
        match source {
            Source::Path(path) => manifests.add_path(path),
            Source::Text(text) => manifests.add_text("the manifests", text),
        }
    }
    let resolved = resolve(&manifests, Target::Standalone);
    if !resolved.problems.is_empty() {
        let problems: Vec<_> = resolved.problems.iter().map(ToString::to_string).collect();
        return Err(Error::configuration(problems.join("\n")));
    }
    let bindings: Vec<_> = resolved.bindings().cloned().collect();
    if bindings.is_empty() {
        return Err(Error::configuration(
            "the manifests have no EventConsumer and no EventPublisher",
        ));
    }
    let mut topology = resolved.desired_state();
    for binding in &bindings {
        let keeps = on_unroutable.unwrap_or(binding.on_unroutable) == OnUnroutable::Keep;
        if keeps && binding.kind() == Kind::Publisher {
            topology.merge(DesiredState::unrouted(&binding.exchange));
        }
    }
    Ok(Loaded { bindings, topology })
}
