//! Reads resources from YAML or JSON as `kubectl apply` would take them, and refuses what the API
//! server would.
//!
//! Other kinds are skipped, and a `List` is opened. A file may have [`MAX_FILE_BYTES`]. Its
//! resources may nest 128 levels deep, and aliases may add 16 MiB to them.
//!
//! `serde-saphyr` has budgets, positions and the booleans of YAML 1.1, but does not fit. Its parser
//! refuses files that kubectl takes, as for `command: [kubectl, apply, -f, -]`, and its budgets count
//! the documents of other kinds too.

mod brackets;
mod dialect;
mod origin;
mod outline;
mod resource;

use std::{
    cmp::Ordering,
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_yaml::Value;

pub use origin::{Origin, Problem};
pub use resource::Manifest;

use self::outline::{Outline, is_foreign};
use crate::{
    API_VERSION, EventConsumerSpec, EventExchangeSpec, EventPublisherSpec, EventReplaySpec,
    ExchangeRef, Spec, Violation, text,
};

/// The largest file or stream that is read.
pub const MAX_FILE_BYTES: u64 = 64 << 20;

/// At most this many problems with resources are listed, since finding the line of each parses its
/// file again.
#[doc(hidden)]
pub const MAX_PROBLEMS: usize = 50;

/// The resources found in some files, and what is wrong with those that were refused.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Manifests {
    /// The valid EventExchanges, in the order read.
    pub exchanges: Vec<Manifest<EventExchangeSpec>>,
    /// The valid EventConsumers, in the order read.
    pub consumers: Vec<Manifest<EventConsumerSpec>>,
    /// The valid EventPublishers, in the order read.
    pub publishers: Vec<Manifest<EventPublisherSpec>>,
    /// The valid EventReplays, in the order read.
    pub replays: Vec<Manifest<EventReplaySpec>>,
    /// Why a file or a resource was refused.
    pub problems: Vec<Problem>,
}

impl Manifests {
    /// Adds a file, or the `.yaml`, `.yml` and `.json` files in and below a folder, by name.
    /// Entries that start with a dot are passed over, which also reads a mounted ConfigMap once and
    /// not thrice.
    pub fn add_path(&mut self, path: &Path) {
        self.walk(path, &mut Vec::new());
    }

    fn walk(&mut self, path: &Path, folders: &mut Vec<PathBuf>) {
        let name = path.display().to_string();
        if !path.is_dir() {
            return match fs::File::open(path) {
                Ok(file) => self.add_reader(&name, file),
                Err(error) => self.problems.push(Problem::in_file(&name, None, error)),
            };
        }
        let listed = path
            .canonicalize()
            .and_then(|real| Ok((real, fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?)));
        let (real, mut entries) = match listed {
            // A link to a folder that was read already.
            Ok((real, _)) if folders.contains(&real) => return,
            Ok(listed) => listed,
            Err(error) => return self.problems.push(Problem::in_file(&name, None, error)),
        };
        folders.push(real);
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries
            .iter()
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        {
            let path = entry.path();
            let extension = path.extension().unwrap_or_default();
            if path.is_dir()
                || ["yaml", "yml", "json"]
                    .iter()
                    .any(|known| extension.eq_ignore_ascii_case(known))
            {
                self.walk(&path, folders);
            }
        }
    }

    /// Adds a stream, such as standard input. `name` is how problems refer to it.
    pub fn add_reader(&mut self, name: &str, reader: impl Read) {
        let mut bytes = Vec::new();
        let text = match reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes) {
            Ok(length) if length as u64 > MAX_FILE_BYTES => {
                Err(format!("is larger than {} MiB", MAX_FILE_BYTES >> 20))
            }
            Ok(_) => text::decode(&bytes).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        match text {
            Ok(text) => self.add_text(name, &text),
            Err(message) => self.problems.push(Problem::in_file(name, None, message)),
        }
    }

    /// Adds text. `name` is how problems refer to it.
    pub fn add_text(&mut self, name: &str, text: &str) {
        let text: Arc<str> = text::without_marks(text).into();
        // YAML covers neither JSON's surrogate pairs nor one value after another, as jq writes
        // them.
        if let Ok(values) = serde_json::Deserializer::from_str(&text)
            .into_iter()
            .collect::<Result<Vec<Value>, _>>()
        {
            let values = values.into_iter().enumerate();
            return values
                .for_each(|(index, value)| self.add_value(value, Origin::new(name, &text, index)));
        }
        if let Err(problem) = self.add_yaml(name, &text) {
            self.problems.push(problem);
        }
    }

    /// Stops at the first syntax error, which the parser would repeat for ever.
    fn add_yaml(&mut self, name: &str, text: &Arc<str>) -> Result<(), Problem> {
        let brackets = brackets::scan(text);
        if brackets.too_deep.is_some() {
            let message = "has thousands of unclosed brackets";
            return Err(Problem::in_file(name, brackets.too_deep, message));
        }
        let template = || Problem::in_file(name, brackets.template, origin::TEMPLATE);
        let explain = |error: serde_yaml::Error| match brackets.template {
            Some(_) => template(),
            None => Problem::in_file(name, error.location().map(|at| at.line()), advised(&error)),
        };
        let source = dialect::Source::new(text);
        // Two parsers, as each document can be read only once.
        let outlines = serde_yaml::Deserializer::from_str(text).map(Outline::read);
        let documents = serde_yaml::Deserializer::from_str(text);
        for (index, (outline, document)) in outlines.zip(documents).enumerate() {
            match outline.map_err(explain)? {
                Outline::TemplateLike if brackets.template.is_some() => return Err(template()),
                Outline::TemplateLike | Outline::Foreign => {}
                outline => {
                    let value = source.read(document, &outline).and_then(merged);
                    self.add_value(value.map_err(explain)?, Origin::new(name, text, index));
                }
            }
        }
        Ok(())
    }

    fn add_value(&mut self, mut value: Value, origin: Origin) {
        let text = |key: &str| {
            value
                .get(key)
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned()
        };
        let api_version = text("apiVersion");
        let kind = text("kind");
        if is_foreign(&api_version, &kind) {
            return;
        }
        let read = match kind.as_str() {
            list if list.ends_with("List") => {
                let items = value
                    .get_mut("items")
                    .and_then(Value::as_sequence_mut)
                    .map(std::mem::take);
                let items = items.into_iter().flatten().enumerate();
                return items.for_each(|(index, item)| self.add_value(item, origin.item(index)));
            }
            _ if api_version != API_VERSION => Err(vec![Violation::new(
                "apiVersion",
                format_args!("must be {API_VERSION}"),
            )]),
            EventExchangeSpec::KIND => {
                Manifest::read(value, &origin).map(|found| self.exchanges.push(found))
            }
            EventConsumerSpec::KIND => {
                Manifest::read(value, &origin).map(|found| self.consumers.push(found))
            }
            EventPublisherSpec::KIND => {
                Manifest::read(value, &origin).map(|found| self.publishers.push(found))
            }
            EventReplaySpec::KIND => {
                Manifest::read(value, &origin).map(|found| self.replays.push(found))
            }
            _ => Err(vec![Violation::new(
                "kind",
                "must be EventExchange, EventConsumer, EventPublisher or EventReplay",
            )]),
        };
        for Violation { field, message } in read.err().unwrap_or_default() {
            match self.problems.len().cmp(&MAX_PROBLEMS) {
                Ordering::Less => self.problems.push(origin.violation(&field, message)),
                Ordering::Equal => {
                    self.problems.push(Problem::in_file(
                        origin.file(),
                        None,
                        "has more problems: fix these first",
                    ));
                }
                Ordering::Greater => break,
            }
        }
    }

    /// The exchange that a resource in `namespace` refers to, if it is among these. A namespace
    /// that a manifest leaves out is settled only when it is applied, so it matches any.
    pub fn exchange(
        &self,
        reference: &ExchangeRef,
        namespace: Option<&str>,
    ) -> Option<&Manifest<EventExchangeSpec>> {
        let wanted = reference.namespace.as_deref().or(namespace);
        let mut named = self
            .exchanges
            .iter()
            .filter(|exchange| exchange.name == reference.name);
        let exact = named
            .clone()
            .find(|exchange| exchange.namespace.as_deref() == wanted);
        exact.or_else(|| named.find(|exchange| exchange.namespace.is_none() || wanted.is_none()))
    }
}

/// Resolves `<<` keys. One pass leaves those that came in with a merged mapping.
fn merged(mut value: Value) -> Result<Value, serde_yaml::Error> {
    loop {
        let before = value.clone();
        value.apply_merge()?;
        if value == before {
            return Ok(value);
        }
    }
}

/// A bare `*` is the obvious way to write the widest wildcard, and to YAML it starts an alias.
fn advised(error: &serde_yaml::Error) -> String {
    let message = error.to_string();
    match message.contains("while scanning an alias") {
        true => format!("{message}: a * that is no alias needs quotes, as in \"*\""),
        false => message,
    }
}
