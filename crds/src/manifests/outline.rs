//! A first pass over a document, which finds Garenne's resources and builds nothing.
//!
//! What it skips is never expanded or checked, so other kinds may hold any valid YAML.

use std::fmt;

use serde::de::{
    self, DeserializeSeed, EnumAccess, IgnoredAny, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use crate::{
    API_VERSION, EventConsumerSpec, EventExchangeSpec, EventPublisherSpec, EventReplaySpec, Spec,
};

/// Lists within lists that are searched for resources. Deeper ones are read in full.
const MAX_LIST_DEPTH: u8 = 4;

/// What a document, or an item of a `List`, turns out to be.
pub(super) enum Outline {
    /// It is not meant for Garenne.
    Foreign,
    /// It may be a resource of Garenne's, and is to be read in full.
    Resource,
    /// A `List` with at least one item that is not foreign.
    List(Vec<Outline>),
    /// It has a mapping as a key or as its kind, which is how `{{ ... }}` parses.
    TemplateLike,
}

impl Outline {
    pub(super) fn is_skipped(&self) -> bool {
        matches!(self, Self::Foreign | Self::TemplateLike)
    }

    pub(super) fn read<'de, D: de::Deserializer<'de>>(document: D) -> Result<Self, D::Error> {
        Role::Document { depth: 0 }
            .deserialize(document)
            .map(Node::into_outline)
    }
}

/// Whether a document is surely not meant for Garenne. One of our kinds with our version, or with
/// no group, has a misspelt `apiVersion`, and skipping it would look like success.
pub(super) fn is_foreign(api_version: &str, kind: &str) -> bool {
    let kinds = [
        EventExchangeSpec::KIND,
        EventConsumerSpec::KIND,
        EventPublisherSpec::KIND,
        EventReplaySpec::KIND,
    ];
    let (group, version) = api_version.split_once('/').unzip();
    let (our_group, our_version) = API_VERSION.split_once('/').unzip();
    let misspelt = kinds.contains(&kind) && (group.is_none() || version == our_version);
    !(group == our_group || misspelt || kind.ends_with("List"))
}

/// What a node is read as.
#[derive(Clone, Copy)]
enum Role {
    Document {
        depth: u8,
    },
    Items {
        depth: u8,
    },
    /// A key, a kind or an API version.
    Name,
}

enum Node {
    Document(Outline),
    Items(Vec<Outline>),
    Name(String),
    Mapping,
    Other,
}

impl Node {
    fn into_outline(self) -> Outline {
        match self {
            Self::Document(outline) => outline,
            _ => Outline::Foreign,
        }
    }
}

/// The top-level fields that tell one kind of document from another.
#[derive(Default)]
struct Head {
    api_version: Option<String>,
    kind: Option<String>,
    items: Vec<Outline>,
    /// A merge key may bring the fields that are missing.
    has_merge: bool,
    /// A field is there twice, or its items are nested too deep.
    is_ambiguous: bool,
    is_template_like: bool,
}

impl Head {
    fn read<'de, A: MapAccess<'de>>(mut entries: A, depth: u8) -> Result<Self, A::Error> {
        let mut head = Self::default();
        while let Some(key) = entries.next_key_seed(Role::Name)? {
            match head.name(key).as_str() {
                "apiVersion" => {
                    let value = head.name(entries.next_value_seed(Role::Name)?);
                    head.is_ambiguous |= head.api_version.replace(value).is_some();
                }
                "kind" => {
                    let value = head.name(entries.next_value_seed(Role::Name)?);
                    head.is_ambiguous |= head.kind.replace(value).is_some();
                }
                "items" if depth < MAX_LIST_DEPTH => {
                    let role = Role::Items { depth: depth + 1 };
                    if let Node::Items(items) = entries.next_value_seed(role)? {
                        head.is_ambiguous |= !head.items.is_empty();
                        head.items = items;
                    }
                }
                other => {
                    head.has_merge |= other == "<<";
                    head.is_ambiguous |= other == "items";
                    entries.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(head)
    }

    fn name(&mut self, node: Node) -> String {
        self.is_template_like |= matches!(node, Node::Mapping);
        match node {
            Node::Name(name) => name,
            _ => String::new(),
        }
    }

    fn outline(self) -> Outline {
        let kind = self.kind.as_deref().unwrap_or_default();
        let api_version = self.api_version.as_deref().unwrap_or_default();
        let is_list = kind.ends_with("List");
        let is_incomplete = self.kind.is_none() || self.api_version.is_none();
        if self.is_ambiguous && self.kind.is_some() || self.has_merge && (is_incomplete || is_list)
        {
            Outline::Resource
        } else if is_list && !self.items.iter().all(Outline::is_skipped) {
            Outline::List(self.items)
        } else if !is_list && !is_foreign(api_version, kind) {
            Outline::Resource
        } else if self.is_template_like {
            Outline::TemplateLike
        } else {
            Outline::Foreign
        }
    }
}

impl<'de> DeserializeSeed<'de> for Role {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_other {
    ($($method:ident($($value:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<Node, E> {
            Ok(Node::Other)
        }
    )*};
}

impl<'de> Visitor<'de> for Role {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    visit_other!(visit_unit(), visit_none(), visit_bool(bool), visit_f64(f64));
    visit_other!(visit_i64(i64), visit_u64(u64));
    visit_other!(visit_i128(i128), visit_u128(u128));

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(match self {
            Self::Name => Node::Name(text.into()),
            _ => Node::Other,
        })
    }

    /// A node with a `!tag`.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Node, A::Error> {
        let (IgnoredAny, node) = tagged.variant()?;
        node.newtype_variant_seed(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let Self::Items { depth } = self else {
            return IgnoredAny.visit_seq(items).map(|_| Node::Other);
        };
        let mut outlines = Vec::new();
        while let Some(item) = items.next_element_seed(Self::Document { depth })? {
            outlines.push(item.into_outline());
        }
        Ok(Node::Items(outlines))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Node, A::Error> {
        match self {
            Self::Document { depth } => Ok(Node::Document(Head::read(entries, depth)?.outline())),
            _ => IgnoredAny.visit_map(entries).map(|_| Node::Mapping),
        }
    }
}
