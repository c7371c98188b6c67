//! Generated pairs of schemas. The oracle is a model of the rules, and shares no code with them.

use std::collections::BTreeMap;

use fastrand::Rng;
use garenne_crds::schema::{Schema, Verdict};
use serde_json::{Map, Value, json};

const NAMES: [&str; 3] = ["a", "b", "c"];
const WORDS: [&str; 4] = ["", "x", "yy", "zzz"];

#[derive(Clone, Debug)]
enum Shape {
    Integer(i64, i64),
    Number,
    Text(usize),
    Words(Vec<&'static str>),
    Nullable(Box<Shape>),
    Either(Box<Shape>, Box<Shape>),
    List(Box<Shape>, usize),
    /// Each field with whether it is required, and `additionalProperties`.
    Object(BTreeMap<&'static str, (Shape, bool)>, Option<bool>),
}

use Shape::*;

impl Shape {
    fn any(random: &mut Rng, depth: u8) -> Self {
        let inner = |random: &mut Rng| Self::any(random, depth.saturating_sub(1));
        match random.u8(..if depth == 0 { 4 } else { 11 }) {
            0 => Integer(random.i64(-2..=0), random.i64(0..=3)),
            1 => Number,
            2 => Text(random.usize(..4)),
            3 => Words(WORDS[..random.usize(1..=4)].into()),
            4 => Nullable(inner(random).into()),
            5 => Either(inner(random).into(), inner(random).into()),
            6 => List(inner(random).into(), random.usize(1..3)),
            _ => {
                let names = NAMES[..random.usize(..=3)].iter();
                let fields = names
                    .map(|&name| (name, (inner(random), random.bool())))
                    .collect();
                let others = [None, None, None, Some(true), Some(false)];
                Object(fields, others[random.usize(..5)])
            }
        }
    }

    /// The same with a few edits, as the other side of a contract is.
    fn edited(&self, random: &mut Rng) -> Self {
        match self {
            _ if random.u8(..12) == 0 => Self::any(random, 1),
            _ if random.u8(..12) == 0 => Nullable(self.clone().into()),
            Integer(least, most) => Integer(
                least - random.i64(..).rem_euclid(2),
                (most + random.i64(-1..=2)).max(0),
            ),
            Nullable(inner) => Nullable(inner.edited(random).into()),
            Either(one, other) => Either(other.edited(random).into(), one.edited(random).into()),
            List(item, most) => List(item.edited(random).into(), most + random.usize(..2)),
            Object(fields, others) => {
                let mut edited = BTreeMap::new();
                for name in NAMES {
                    let field = match (fields.get(name), random.u8(..6)) {
                        (Some(_), 0) | (None, 2..) => continue,
                        (Some((shape, required)), edit) => {
                            (shape.edited(random), *required != (edit == 1))
                        }
                        (None, edit) => (Self::any(random, 0), edit == 0),
                    };
                    edited.insert(name, field);
                }
                Object(edited, *others)
            }
            _ => self.clone(),
        }
    }

    fn schema(&self, random: &mut Rng) -> Schema {
        let mut definitions = Map::new();
        let mut root = self.json(random, &mut definitions);
        root["$defs"] = definitions.into();
        root.into()
    }

    fn json(&self, random: &mut Rng, definitions: &mut Map<String, Value>) -> Value {
        let mut of = |shape: &Self| shape.json(random, definitions);
        let json = match self {
            Integer(least, most) => json!({"type": "integer", "minimum": least, "maximum": most}),
            Number => json!({"type": "number"}),
            Text(most) => json!({"type": "string", "maxLength": most}),
            Words(words) => json!({"enum": words}),
            Nullable(inner) => json!({"anyOf": [of(inner), {"type": "null"}]}),
            Either(one, other) => json!({"anyOf": [of(one), of(other)]}),
            List(item, most) => json!({"type": "array", "items": of(item), "maxItems": most}),
            Object(fields, others) => {
                let required = Vec::from_iter(fields.keys().filter(|name| fields[*name].1));
                let properties =
                    BTreeMap::from_iter(fields.iter().map(|(name, it)| (name, of(&it.0))));
                let mut json =
                    json!({"type": "object", "properties": properties, "required": required});
                if let Some(others) = others {
                    json["additionalProperties"] = json!(others);
                }
                json
            }
        };
        if random.u8(..4) > 0 {
            return json;
        }
        let name = format!("D{}", definitions.len());
        definitions.insert(name.clone(), json);
        json!({"$ref": format!("#/$defs/{name}")})
    }

    fn payload(&self, random: &mut Rng) -> Value {
        match self {
            Integer(least, most) => random.i64(*least..=*most).into(),
            Number => (f64::from(random.i8(-9..9)) / 2.0).into(),
            Text(most) => WORDS[random.usize(..=*most)].into(),
            Words(words) => words[random.usize(..words.len())].into(),
            Nullable(_) if random.u8(..3) == 0 => Value::Null,
            Nullable(inner) => inner.payload(random),
            Either(one, other) => [one, other][random.usize(..2)].payload(random),
            List(item, most) => (0..random.usize(..=*most))
                .map(|_| item.payload(random))
                .collect(),
            Object(fields, others) => {
                let mut payload = Map::new();
                for name in NAMES.into_iter().chain(["d"]) {
                    let value = match fields.get(name) {
                        Some((shape, required)) if *required || random.bool() => {
                            shape.payload(random)
                        }
                        None if *others == Some(true) && random.bool() => {
                            Self::any(random, 0).payload(random)
                        }
                        _ => continue,
                    };
                    payload.insert(name.into(), value);
                }
                payload.into()
            }
        }
    }

    fn takes(&self, value: &Value, is_reader: bool) -> bool {
        match (self, value) {
            (Integer(least, most), Value::Number(number)) => {
                let number = number.as_f64().unwrap();
                number.fract() == 0.0 && (*least as f64..=*most as f64).contains(&number)
            }
            (Number, Value::Number(_)) | (Nullable(_), Value::Null) => true,
            (Text(most), Value::String(text)) => text.len() <= *most,
            (Words(words), Value::String(text)) => words.contains(&text.as_str()),
            (Nullable(inner), _) => inner.takes(value, is_reader),
            (Either(one, other), _) => one.takes(value, is_reader) || other.takes(value, is_reader),
            (List(item, most), Value::Array(items)) => {
                items.len() <= *most && items.iter().all(|it| item.takes(it, is_reader))
            }
            (Object(fields, others), Value::Object(given)) => {
                let mut required = fields.iter().filter(|(_, (_, required))| *required);
                required.all(|(name, _)| given.contains_key(*name))
                    && given
                        .iter()
                        .all(|(name, value)| match fields.get(name.as_str()) {
                            Some((shape, _)) => shape.takes(value, is_reader),
                            None => others.unwrap_or(is_reader),
                        })
            }
            _ => false,
        }
    }
}

#[test]
fn a_yes_holds_for_every_payload_and_a_no_has_a_true_example() {
    const PAIRS: u64 = 1000;
    let (mut yes, mut no, mut unknown) = (0, 0, Vec::new());
    for seed in 0..PAIRS {
        let random = &mut Rng::with_seed(seed);
        let writer = Shape::any(random, 3);
        let reader = writer.edited(random);
        let (written, read) = (writer.schema(random), reader.schema(random));
        let pair = format!("seed {seed}: {written:?} to {read:?}");
        let verdict = written.fits(&read);
        for _ in 0..40 {
            let own = writer.payload(random);
            assert!(
                verdict != Verdict::Yes || reader.takes(&own, true),
                "{pair}: {own}"
            );
            for payload in [own, reader.payload(random)] {
                let is_published = written.check(payload.to_string().as_bytes()).is_ok();
                assert_eq!(
                    is_published,
                    writer.takes(&payload, false),
                    "{pair}: {payload}"
                );
            }
        }
        match verdict {
            Verdict::Yes => yes += 1,
            Verdict::No { example, .. } => {
                assert!(writer.takes(&example, false), "{pair}: {example}");
                assert!(!reader.takes(&example, true), "{pair}: {example}");
                no += 1;
            }
            Verdict::Unknown(why) => unknown.push(format!("{why}: {pair}")),
        }
    }
    println!("{yes} yes, {no} no, unknown: {unknown:#?}");
    assert!(yes > PAIRS / 4 && no > PAIRS / 5, "{yes} yes, {no} no");
    assert!(unknown.len() as u64 <= PAIRS / 100);
}
