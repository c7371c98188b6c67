//! Garenne's reading of a schema, written out as plain JSON Schema.
//!
//! Validating and comparing both start from here, so a verdict holds for what is really published.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{MAX_BYTES, MAX_DEPTH, MAX_SUBSCHEMAS, Schema, shortened};

const DRAFTS: [&str; 3] = ["/draft/2020-12/", "/draft/2019-09/", "/draft-07/"];

/// How a subschema treats the fields that it does not name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// It ignores them.
    Reader,
    /// It refuses them.
    Writer,
    /// It is one of a writer's several schemas for one value. Their parent refuses what none names.
    Part,
}

/// The schema in draft 2020-12, with references only to its own `$defs`.
pub(super) fn rules(schema: &Schema, role: Role) -> Result<Value, String> {
    rules_at(schema, role, "")
}

pub(super) fn rules_at(schema: &Schema, role: Role, pointer: &str) -> Result<Value, String> {
    let root = schema.as_json();
    let size = schema.as_str().len();
    if size > MAX_BYTES {
        return Err(format!("has {size} bytes, and the limit is {MAX_BYTES}"));
    }
    if levels(root) > MAX_DEPTH {
        return Err(too_deep());
    }
    let draft = root["$schema"].as_str();
    if draft.is_some_and(|url| !DRAFTS.iter().any(|known| url.contains(known))) {
        return Err("has a $schema other than draft 2020-12, 2019-09 or 7".into());
    }
    if let Err(error) = jsonschema::draft202012::meta::validate(root) {
        let at = error.instance_path();
        return Err(shortened(format_args!("is invalid at #{at}: {error}")));
    }
    let mut rewriter = Rewriter {
        root,
        pointer,
        definitions: Map::new(),
        targets: BTreeMap::new(),
        deepest: 0,
        subschemas: 0,
    };
    let mut rules = rewriter.rewrite(root, role, 1)?;
    if !rewriter.definitions.is_empty() {
        rules["$defs"] = rewriter.definitions.into();
    }
    Ok(rules)
}

fn levels(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(levels).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(levels).max().unwrap_or(0),
        _ => 0,
    }
}

fn too_deep() -> String {
    format!("nests more than {MAX_DEPTH} levels deep")
}

struct Rewriter<'a> {
    root: &'a Value,
    pointer: &'a str,
    definitions: Map<String, Value>,
    targets: BTreeMap<(&'a str, Role), Target>,
    deepest: usize,
    subschemas: usize,
}

/// What a reference leads to. A recursive one counts as empty within itself.
#[derive(Clone, Default)]
struct Target {
    name: String,
    levels: usize,
    subschemas: usize,
}

impl<'a> Rewriter<'a> {
    fn rewrite(&mut self, node: &'a Value, role: Role, depth: usize) -> Result<Value, String> {
        self.count(depth, 1)?;
        let Value::Object(keywords) = node else {
            return Ok(node.clone());
        };
        let is_open = ["additionalProperties", "unevaluatedProperties"]
            .iter()
            .any(|keyword| keywords.contains_key(*keyword));
        let closes = role == Role::Writer && !is_open;
        let is_composed = is_composed(node);
        let (of_same_value, of_child) = match role {
            Role::Reader => (Role::Reader, Role::Reader),
            _ if closes && !is_composed => (Role::Writer, Role::Writer),
            _ => (Role::Part, Role::Writer),
        };
        let mut rules = Map::new();
        for (keyword, value) in keywords {
            let rewritten = match keyword.as_str() {
                "$schema" | "$defs" | "definitions" | "$anchor" | "$ref" => continue,
                "$id" if std::ptr::eq(node, self.root) => continue,
                "$id" | "$dynamicRef" | "$recursiveRef" | "dependencies" => {
                    return Err(format!("uses {keyword}, which is not supported there"));
                }
                "properties" | "patternProperties" => self.by_name(value, of_child, depth)?,
                "dependentSchemas" => self.by_name(value, of_same_value, depth)?,
                "additionalProperties"
                | "unevaluatedProperties"
                | "items"
                | "prefixItems"
                | "unevaluatedItems" => self.one_or_list(value, of_child, depth)?,
                "allOf" | "anyOf" | "oneOf" | "then" | "else" => {
                    self.one_or_list(value, of_same_value, depth)?
                }
                // These test a value, and do not describe all of it.
                "not" | "if" | "contains" | "propertyNames" | "contentSchema" => {
                    self.one_or_list(value, Role::Reader, depth)?
                }
                _ => value.clone(),
            };
            rules.insert(keyword.clone(), rewritten);
        }
        let mut rules = Value::Object(rules);
        if let Some(reference) = node["$ref"].as_str() {
            let target = self.follow(reference, of_same_value, depth)?;
            // Tools of draft 7 ignore what stands beside a reference.
            if keywords.len() == 1 && depth > 1 {
                return Ok(target);
            }
            add_part(&mut rules, target);
        }
        bound_integer(&mut rules);
        if role != Role::Reader && !is_open {
            name_required_fields(&mut rules);
        }
        if closes && is_composed {
            rules["unevaluatedProperties"] = false.into();
        } else if closes && describes_object(node) {
            rules["additionalProperties"] = false.into();
        }
        Ok(rules)
    }

    fn one_or_list(&mut self, value: &'a Value, role: Role, depth: usize) -> Result<Value, String> {
        let mut rewrite = |node| self.rewrite(node, role, depth + 1);
        match value {
            Value::Array(nodes) => nodes.iter().map(rewrite).collect(),
            node => rewrite(node),
        }
    }

    fn by_name(&mut self, value: &'a Value, role: Role, depth: usize) -> Result<Value, String> {
        let mut rewritten = Map::new();
        for (name, node) in value.as_object().into_iter().flatten() {
            rewritten.insert(name.clone(), self.rewrite(node, role, depth + 1)?);
        }
        Ok(rewritten.into())
    }

    /// One definition may be used in several roles, and is rewritten for each.
    fn follow(&mut self, reference: &'a str, role: Role, depth: usize) -> Result<Value, String> {
        let key = (reference, role);
        let target = match self.targets.get(&key).cloned() {
            Some(known) => {
                self.count(depth + known.levels, known.subschemas)?;
                known
            }
            None => {
                let node = self.find(reference)?;
                let last = reference.rsplit('/').next().unwrap_or_default();
                let word = last.replace(|c: char| !c.is_ascii_alphanumeric(), "");
                let mut target = Target {
                    name: format!("{word}_{}", self.targets.len()),
                    ..Target::default()
                };
                self.targets.insert(key, target.clone());
                let deepest = std::mem::take(&mut self.deepest);
                let before = self.subschemas;
                let rules = self.rewrite(node, role, depth + 1)?;
                target.levels = self.deepest - depth;
                target.subschemas = self.subschemas - before;
                self.deepest = self.deepest.max(deepest);
                self.definitions.insert(target.name.clone(), rules);
                self.targets.insert(key, target.clone());
                target
            }
        };
        Ok(json!({"$ref": format!("#{}/$defs/{}", self.pointer, target.name)}))
    }

    fn find(&self, reference: &str) -> Result<&'a Value, String> {
        let shown = shortened(reference);
        let Some(fragment) = reference.strip_prefix('#') else {
            return Err(format!(
                "has the remote $ref {shown}, and nothing is fetched: put its target into $defs"
            ));
        };
        let pointer = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
        let found = self.root.pointer(&pointer);
        let found = found.filter(|node| node.is_object() || node.is_boolean());
        found
            .ok_or_else(|| format!("has the $ref {shown}, which is no JSON pointer to a subschema"))
    }

    fn count(&mut self, depth: usize, subschemas: usize) -> Result<(), String> {
        self.deepest = self.deepest.max(depth);
        self.subschemas += subschemas;
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        if self.subschemas > MAX_SUBSCHEMAS {
            return Err(format!(
                "has over {MAX_SUBSCHEMAS} subschemas once its references are followed"
            ));
        }
        Ok(())
    }
}

fn describes_object(node: &Value) -> bool {
    let mut types = node["type"].as_array().into_iter().flatten();
    let names_fields = ["properties", "patternProperties", "required"]
        .iter()
        .any(|keyword| node.get(keyword).is_some());
    names_fields || node["type"] == "object" || types.any(|it| it == "object")
}

/// Whether several subschemas together may name the fields of one object.
fn is_composed(node: &Value) -> bool {
    let has = |keyword: &&str| node.get(keyword).is_some();
    let parts = usize::from(describes_object(node))
        + node["allOf"].as_array().map_or(0, Vec::len)
        + ["$ref", "anyOf", "oneOf"].into_iter().filter(has).count();
    parts > 1 || ["then", "else", "dependentSchemas"].iter().any(has)
}

fn add_part(rules: &mut Value, part: Value) {
    match &mut rules["allOf"] {
        Value::Array(parts) => parts.push(part),
        absent => *absent = json!([part]),
    }
}

/// A field that is only in `required` is named too.
fn name_required_fields(rules: &mut Value) {
    let required = rules["required"].as_array().cloned().unwrap_or_default();
    for name in required.iter().filter_map(Value::as_str) {
        if rules["properties"].get(name).is_none() {
            rules["properties"][name] = true.into();
        }
    }
}

/// To JSON Schema these formats mean nothing, so `int64` would fit `int32`.
fn bound_integer(rules: &mut Value) {
    let (least, most): (i64, u64) = match rules.get("format").and_then(Value::as_str) {
        Some("int8") => (i8::MIN.into(), i8::MAX as u64),
        Some("int16") => (i16::MIN.into(), i16::MAX as u64),
        Some("int32") => (i32::MIN.into(), i32::MAX as u64),
        Some("int64" | "int") => (i64::MIN, i64::MAX as u64),
        Some("uint8") => (0, u8::MAX.into()),
        Some("uint16") => (0, u16::MAX.into()),
        Some("uint32") => (0, u32::MAX.into()),
        Some("uint64" | "uint") => (0, u64::MAX),
        _ => return,
    };
    let own = |keyword| rules.get(keyword).and_then(Value::as_f64);
    let (own_least, own_most) = (own("minimum"), own("maximum"));
    if own_least.is_none_or(|own| own <= least as f64) {
        rules["minimum"] = least.into();
    }
    if own_most.is_none_or(|own| own >= most as f64) {
        rules["maximum"] = most.into();
    }
}
