//! Small payloads of a schema, among which to look for one that a reader refuses.
//!
//! The first is the least that the schema demands. Each further one differs from it in one place.
//! They are guesses, which the caller validates.

use std::{collections::BTreeSet, iter, ops::ControlFlow, time::Instant};

use jsonschema::json::JsonText;
use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Map, Value, json};

use super::{MAX_DEPTH, compile};

/// The most values in an example, and the most items or characters in one of them.
const MAX_SIZE: usize = 5_000;
const BOUNDS: [&str; 4] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
const LENGTHS: [&str; 4] = ["minLength", "maxLength", "minItems", "maxItems"];
/// A text in each common format.
const TEXTS: [&str; 13] = [
    "a",
    "",
    "?",
    "2026-03-01T09:00:00Z",
    "2026-03-01T09:00:00+01:00",
    "2026-03-01",
    "09:00:00Z",
    "P1D",
    "a@example.com",
    "https://example.com/",
    "00000000-0000-4000-8000-000000000000",
    "192.0.2.1",
    "2001:db8::1",
];

/// Takes each example, and breaks to end the search.
type Visit<'a> = &'a mut dyn FnMut(Value) -> ControlFlow<()>;

pub(super) struct Examples<'a> {
    root: &'a Value,
    /// Those at and beside the reader's limits.
    numbers: Vec<Value>,
    lengths: BTreeSet<usize>,
    deadline: Instant,
}

/// The references that lead to a subschema, and how deep it lies.
#[derive(Clone, Default)]
struct Trail<'a> {
    references: Vec<&'a str>,
    depth: usize,
}

impl<'a> Examples<'a> {
    pub fn new(root: &'a Value, reader: &Value, deadline: Instant) -> Self {
        let mut examples = Self {
            root,
            numbers: Vec::new(),
            lengths: BTreeSet::new(),
            deadline,
        };
        examples.note_limits(reader);
        examples
    }

    pub fn find<T>(&self, test: impl Fn(Value) -> Option<T>) -> Option<T> {
        let mut found = None;
        let _ = self.each(self.root, &Trail::default(), &mut |example| {
            found = test(example);
            stop_if(found.is_some())
        });
        found
    }

    fn note_limits(&mut self, reader: &Value) {
        for number in numbers_near(reader) {
            if !self.numbers.contains(&number) {
                self.numbers.push(number);
            }
        }
        self.lengths.extend(lengths_near(reader));
        let keywords = reader.as_object().into_iter().flat_map(Map::values);
        for part in keywords.chain(list(reader)) {
            self.note_limits(part);
        }
    }

    fn each(&self, node: &'a Value, trail: &Trail<'a>, visit: Visit) -> ControlFlow<()> {
        stop_if(Instant::now() > self.deadline)?;
        let mut trail = trail.clone();
        trail.depth += 1;
        if *node == false || trail.depth > MAX_DEPTH {
            return ControlFlow::Continue(());
        }
        let visit: Visit = &mut |example| match size(&example) <= MAX_SIZE {
            true => visit(example),
            false => ControlFlow::Continue(()),
        };
        if let Some(reference) = node["$ref"].as_str() {
            let rounds = trail.references.iter().filter(|it| **it == reference);
            let target = self.root.pointer(reference.trim_start_matches('#'));
            let Some(target) = target.filter(|_| rounds.count() < 2) else {
                return ControlFlow::Continue(());
            };
            trail.references.push(reference);
            return self.each(target, &trail, visit);
        }
        if let Some(only) = node.get("const") {
            return visit(only.clone());
        }
        if node["enum"].is_array() {
            return list(&node["enum"]).iter().cloned().try_for_each(visit);
        }
        let parts = ["anyOf", "oneOf", "allOf"].map(|keyword| list(&node[keyword]));
        let parts = parts.into_iter().flatten();
        let mut parts = parts.filter(|it| it.get("not").is_none() || it.get("type").is_some());
        if node.get("type").is_none() && parts.clone().next().is_some() {
            return parts.try_for_each(|part| self.each(part, &trail, visit));
        }
        self.scalars(node).into_iter().try_for_each(&mut *visit)?;
        // What nothing describes may be anything, and a level or two of that is enough.
        let trail = match node.is_object() {
            true => trail,
            false => Trail {
                depth: trail.depth.max(MAX_DEPTH - 1),
                ..trail
            },
        };
        if allows(node, "object") {
            self.objects(node, &trail, visit)?;
        }
        if allows(node, "array") {
            self.arrays(node, &trail, visit)?;
        }
        ControlFlow::Continue(())
    }

    fn first(&self, count: usize, node: &'a Value, trail: &Trail<'a>) -> Vec<Value> {
        let mut found = Vec::new();
        let _ = self.each(node, trail, &mut |example| {
            found.push(example);
            stop_if(found.len() >= count.min(100))
        });
        found
    }

    fn scalars(&self, node: &Value) -> Vec<Value> {
        let mut found = Vec::new();
        if allows(node, "string") {
            let parts = iter::once(node).chain(list(&node["allOf"]));
            let patterns = parts.filter_map(|part| part["pattern"].as_str());
            let patterns = patterns.filter_map(|it| regex_syntax::parse(it).ok());
            let matches = Vec::from_iter(patterns.flat_map(|it| [1, 8].map(|n| matching(&it, n))));
            let lengths = lengths_near(node).chain(self.lengths.iter().copied());
            found.extend(TEXTS.map(Value::from));
            found.extend(matches.into_iter().map(Value::from));
            found.extend(lengths.map(|length| "a".repeat(length).into()));
        }
        if allows(node, "integer") || allows(node, "number") {
            found.extend([json!(1), json!(0), json!(-1), json!(0.5)]);
            found.extend(node.get("multipleOf").cloned());
            found.extend(self.numbers.iter().cloned().chain(numbers_near(node)));
        }
        if allows(node, "boolean") {
            found.extend([json!(true), json!(false)]);
        }
        if allows(node, "null") {
            found.push(Value::Null);
        }
        // One that refers to the rest of the document cannot be compiled alone.
        if let Some(Ok(validator)) = (!found.is_empty()).then(|| compile(node)) {
            found.retain(|value| {
                let text = value.to_string();
                JsonText::parse(text.as_bytes()).is_ok_and(|it| validator.is_valid(it.root()))
            });
        }
        found
    }

    fn objects(&self, node: &'a Value, trail: &Trail<'a>, visit: Visit) -> ControlFlow<()> {
        let of = |name: &str| {
            let own = node["properties"].get(name);
            own.or(node.get("additionalProperties")).unwrap_or(ANY)
        };
        let mut least = Map::new();
        for name in list(&node["required"]).iter().filter_map(Value::as_str) {
            let Some(value) = self.first(1, of(name), trail).pop() else {
                return ControlFlow::Continue(());
            };
            least.insert(name.into(), value);
        }
        visit(least.clone().into())?;

        let named = node["properties"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys);
        let mut names = BTreeSet::from_iter(named.chain(least.keys()).cloned());
        // Any other key must pass `propertyNames`, by which the normal form also closes an object.
        let others = match node.get("propertyNames") {
            Some(rule) => self.first(100, rule, trail),
            None => vec!["other".into()],
        };
        names.extend(others.iter().filter_map(Value::as_str).map(String::from));
        for name in names {
            self.each(of(&name), trail, &mut |value| {
                let mut fields = least.clone();
                fields.insert(name.clone(), value);
                visit(fields.into())
            })?;
        }
        ControlFlow::Continue(())
    }

    fn arrays(&self, node: &'a Value, trail: &Trail<'a>, visit: Visit) -> ControlFlow<()> {
        let tuple = list(&node["prefixItems"]);
        let rest = node.get("items").unwrap_or(ANY);
        let of_length = |length: usize| {
            let head = tuple.iter().map(|it| self.first(1, it, trail).pop());
            let mut items = Vec::from_iter(head.take(length).map_while(|it| it));
            if items.len() < length {
                let kinds = if node["uniqueItems"] == true {
                    length
                } else {
                    1
                };
                let fill = self.first(kinds, rest, trail);
                let room = MAX_SIZE / fill.iter().map(size).max().unwrap_or(1);
                items.extend(
                    fill.into_iter()
                        .cycle()
                        .take(room.min(length - items.len())),
                );
            }
            items
        };
        let shortest = node["minItems"].as_u64().unwrap_or(0) as usize;
        visit(of_length(shortest).into())?;
        for (index, item) in tuple.iter().chain([rest]).enumerate() {
            let mut items = of_length(shortest.max(index + 1));
            let mut vary = |value| match items.get_mut(index) {
                Some(place) => {
                    *place = value;
                    visit(items.clone().into())
                }
                None => ControlFlow::Continue(()),
            };
            self.each(item, trail, &mut vary)?;
            if let Some(wanted) = node.get("contains") {
                self.each(wanted, trail, &mut vary)?;
            }
        }
        let mut lengths = iter::once(2).chain(self.lengths.iter().copied());
        lengths.try_for_each(|length| visit(of_length(length).into()))
    }
}

const ANY: &Value = &Value::Bool(true);

fn stop_if(is_over: bool) -> ControlFlow<()> {
    match is_over {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn allows(node: &Value, kind: &str) -> bool {
    let types = &node["type"];
    types.is_null() || types == kind || list(types).iter().any(|it| it == kind)
}

fn size(value: &Value) -> usize {
    let fields = value.as_object().into_iter().flat_map(Map::values);
    let text = value.as_str().map_or(0, |it| it.len() / 32);
    1 + text + fields.chain(list(value)).map(size).sum::<usize>()
}

fn numbers_near(node: &Value) -> impl Iterator<Item = Value> {
    let bounds = BOUNDS.iter().filter_map(|it| node.get(it)?.as_number());
    bounds.flat_map(|bound| {
        let float = bound.as_f64().unwrap_or_default();
        let whole = bound.as_i128().unwrap_or(float as i128);
        let integers = [whole, whole.saturating_add(1), whole.saturating_sub(1)];
        let integers = integers
            .into_iter()
            .filter_map(serde_json::Number::from_i128);
        // Past 64 bits, a number that differs by 1 cannot be told apart.
        let floats = [float + 0.5, float - 0.5, float * 2.0].map(Value::from);
        integers.map(Value::from).chain(floats)
    })
}

fn lengths_near(node: &Value) -> impl Iterator<Item = usize> {
    let lengths = LENGTHS.iter().filter_map(|it| node.get(it)?.as_u64());
    let lengths = lengths.filter(|&it| it < MAX_SIZE as u64);
    lengths.flat_map(|it| [it as usize, it as usize + 1])
}

/// A text that matches, with each repetition taken `times` if it may be.
fn matching(pattern: &Hir, times: u32) -> String {
    match pattern.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into(),
        HirKind::Class(Class::Unicode(class)) => {
            let ranges = class.ranges();
            let has = |c: &char| ranges.iter().any(|it| (it.start()..=it.end()).contains(c));
            let plain = ['1', 'a', 'A'].into_iter().find(has);
            String::from_iter(plain.or(ranges.first().map(|it| it.start())))
        }
        HirKind::Repetition(it) => {
            let once = matching(&it.sub, times);
            let times = times.min(it.max.unwrap_or(times)).max(it.min) as usize;
            once.repeat(times.min(MAX_SIZE / once.len().max(1)))
        }
        HirKind::Capture(group) => matching(&group.sub, times),
        HirKind::Concat(parts) => parts.iter().map(|it| matching(it, times)).collect(),
        HirKind::Alternation(choices) => matching(&choices[0], times),
        _ => String::new(),
    }
}
