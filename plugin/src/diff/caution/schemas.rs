//! Changes of schemas that break no contract, and still deserve a look.

use std::collections::BTreeSet;

use garenne_crds::{EventConsumerSpec, EventPublisherSpec, TypeName, schema::Declared};

pub fn publisher(
    _: &str,
    old: Option<&EventPublisherSpec>,
    new: Option<&EventPublisherSpec>,
) -> Vec<String> {
    let Some((old, new)) = old.zip(new) else {
        return Vec::new();
    };
    let (before, after) = (old.written_schemas(), new.written_schemas());
    let mut messages = unchecked(new.types(), &before, &after);
    for was in &before {
        let mut kept = after
            .iter()
            .filter(|it| it.event_type == was.event_type)
            .peekable();
        if kept.peek().is_some() && kept.all(|it| it.version != was.version) {
            messages.push(format!(
                "retires version {} of `{}`: pods that still publish it will fail, and outboxes park it",
                was.version, was.event_type
            ));
        }
    }
    messages
}

pub fn consumer(
    _: &str,
    old: Option<&EventConsumerSpec>,
    new: Option<&EventConsumerSpec>,
) -> Vec<String> {
    let Some((old, new)) = old.zip(new) else {
        return Vec::new();
    };
    [
        unchecked(new.types(), &old.read_schemas(), &new.read_schemas()),
        unchecked(
            new.result_types(),
            &old.written_schemas(),
            &new.written_schemas(),
        ),
    ]
    .concat()
}

/// Removing its schemas is the easy way to make a broken contract pass.
fn unchecked<'a>(
    types: impl IntoIterator<Item = &'a TypeName>,
    before: &[Declared],
    after: &[Declared],
) -> Vec<String> {
    let has = |all: &[Declared], name: &TypeName| all.iter().any(|it| it.event_type.overlaps(name));
    let types = BTreeSet::from_iter(types).into_iter();
    types
        .filter(|name| has(before, name) && !has(after, name))
        .map(|name| {
            format!("drops the schemas of `{name}`, so nothing checks that contract any more")
        })
        .collect()
}
