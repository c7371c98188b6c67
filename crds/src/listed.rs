//! A resource from the API server, which puts no limit on how deeply a schema nests.

use std::{borrow::Cow, collections::BTreeMap};

use kube::{
    Resource,
    core::{DeserializeGuard, ObjectMeta},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned, de::Error};
use serde_json::{Value, value::RawValue};

/// Less than the parser's limit of 128, and more than a valid schema in a resource has.
const KEPT_LEVELS: usize = 100;

/// One resource of a list or a watch. No resource can keep the others from being read.
///
/// What nests too deeply for the parser is cut off. The rest of that schema is refused for its depth.
#[derive(Clone, Debug)]
pub struct Listed<K>(pub DeserializeGuard<K>);

impl<'de, K: DeserializeOwned + Resource> Deserialize<'de> for Listed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let whole = serde_json::from_str(raw.get());
        let read = whole.or_else(|_| serde_json::from_value(cut(&raw, KEPT_LEVELS)?));
        read.map(Self).map_err(D::Error::custom)
    }
}

fn cut(raw: &RawValue, levels: usize) -> serde_json::Result<Value> {
    let text = raw.get();
    if levels == 0 {
        Ok(Value::Null)
    } else if text.starts_with('{') {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
        let field = |(name, value)| Ok((name, cut(value, levels - 1)?));
        fields.into_iter().map(field).collect()
    } else if text.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(text)?;
        items.into_iter().map(|it| cut(it, levels - 1)).collect()
    } else {
        serde_json::from_str(text)
    }
}

impl<K: Resource> Resource for Listed<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}
