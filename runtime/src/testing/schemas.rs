//! The schemas of manifests, in tests.

use std::path::Path;

use garenne_crds::{binding::Binding, manifests::Manifests, schema::Declared};
use serde_json::Value;

use crate::{Draft, Error, ErrorKind, EventType};

/// The schema with which the EventPublisher `name` writes `T`, or the EventConsumer `name` its result.
///
/// Compare it with the schema of `T` itself, and a test fails once the two drift apart.
///
/// # Errors
///
/// If the file or folder cannot be used, or has no such schema.
pub fn written_schema<T: EventType>(
    manifests: impl AsRef<Path>,
    name: &str,
) -> Result<Value, Error> {
    let manifests = read(manifests.as_ref())?;
    let publishers = manifests.publishers.iter().filter(|it| *it.name == *name);
    let consumers = manifests.consumers.iter().filter(|it| *it.name == *name);
    let events = publishers.flat_map(|it| it.spec.written_schemas());
    let results = consumers.flat_map(|it| it.spec.written_schemas());
    find::<T>(events.chain(results), name)
}

/// The schema with which the EventConsumer `name` reads `T`.
///
/// # Errors
///
/// As [`written_schema`].
pub fn read_schema<T: EventType>(manifests: impl AsRef<Path>, name: &str) -> Result<Value, Error> {
    let manifests = read(manifests.as_ref())?;
    let consumers = manifests.consumers.iter().filter(|it| *it.name == *name);
    find::<T>(consumers.flat_map(|it| it.spec.read_schemas()), name)
}

fn read(path: &Path) -> Result<Manifests, Error> {
    let mut manifests = Manifests::default();
    manifests.add_path(path);
    match manifests.problems.first() {
        Some(problem) => Err(Error::configuration(problem)),
        None => Ok(manifests),
    }
}

fn find<T: EventType>(mut all: impl Iterator<Item = Declared>, name: &str) -> Result<Value, Error> {
    let found = all.find(|it| it.event_type.covers(T::TYPE) && it.version == T::VERSION);
    found.map(|it| it.schema.as_json().clone()).ok_or_else(|| {
        let why = format!(
            "{name} has no schema for version {} of {}",
            T::VERSION,
            T::TYPE
        );
        Error::new(ErrorKind::NotDeclared, why)
    })
}

/// Passes if one of the type's writers could have published it, or there is none.
pub(super) fn check_as_any_writer(draft: &Draft, bindings: &[Binding]) -> Result<(), Error> {
    let event_type = draft.event_type.as_str();
    let writers = bindings
        .iter()
        .filter(|it| it.publishes.contains(event_type));
    let checks = writers.map(|writer| draft.check_schema(writer));
    checks.reduce(Result::or).unwrap_or(Ok(()))
}
