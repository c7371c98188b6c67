//! The arguments of a queue or an exchange, or the definition of a policy.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// Values by name, in the order of their names. A snapshot has thousands with a few entries each, for
/// which a map would take three times the room.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "BTreeMap<Box<str>, Value>")]
pub struct Table(Box<[(Box<str>, Value)]>);

impl Table {
    pub fn get(&self, name: &str) -> Option<&Value> {
        let mut entries = self.iter();
        entries.find_map(|(own, value)| (own == name).then_some(value))
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }
}

impl From<BTreeMap<Box<str>, Value>> for Table {
    fn from(entries: BTreeMap<Box<str>, Value>) -> Self {
        let mut exact = Vec::with_capacity(entries.len());
        exact.extend(entries);
        Self(exact.into())
    }
}

impl<N: Into<Box<str>>> FromIterator<(N, Value)> for Table {
    fn from_iter<I: IntoIterator<Item = (N, Value)>>(entries: I) -> Self {
        let entries = entries.into_iter().map(|(name, it)| (name.into(), it));
        BTreeMap::from_iter(entries).into()
    }
}
