//! Names that are valid by construction.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::grammar::{Grammar, Invalid, TextRule, schema_from};

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident: $grammar:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Invalid;
            fn try_from(text: String) -> Result<Self, Invalid> {
                $grammar.check(&text).map(|()| Self(text))
            }
        }

        impl FromStr for $name {
            type Err = Invalid;
            fn from_str(text: &str) -> Result<Self, Invalid> {
                text.to_owned().try_into()
            }
        }

        impl Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        schema_from!($name, $grammar);
    )*};
}
pub(crate) use names;

names! {
    /// The name of a consumer on the broker. It has no dots, so no two consumers derive the same
    /// queue name.
    ConsumerName: CONSUMER;
    /// The name of an event exchange on the broker.
    ExchangeName: EXCHANGE;
    /// An event type, such as `ordering.order.placed`. As the type of a consumer's entry it may be a
    /// wildcard, such as `ordering.*`.
    TypeName: TYPE;
    /// An event type, or the start of one followed by `*`.
    TypePattern: TYPE_PATTERN;
    /// A Kubernetes namespace.
    Namespace: NAMESPACE;
    /// A Kubernetes namespace, or `*` for all of them.
    NamespacePattern: NAMESPACE_PATTERN;
    /// The name of a Kubernetes object.
    ObjectName: OBJECT;
    /// A RabbitMQ virtual host.
    Vhost: VHOST;
    /// A JSON pointer of RFC 6901, such as `/payload/accountId`.
    JsonPointer: JSON_POINTER;
}

impl TypeName {
    /// Reads the type of a consumer's entry, which may be a wildcard.
    pub fn entry(text: &str) -> Result<Self, Invalid> {
        ENTRY.check(text).map(|()| Self(text.into()))
    }

    /// What precedes the `*` of a wildcard: nothing, or words and a dot.
    pub fn wildcard_prefix(&self) -> Option<&str> {
        self.0.strip_suffix('*')
    }

    /// Whether it is this type, or a wildcard that takes it. `other` may be a wildcard too.
    pub fn covers(&self, other: &str) -> bool {
        match self.wildcard_prefix() {
            Some(prefix) => other.starts_with(prefix),
            None => self.0 == other,
        }
    }

    /// Whether some event would reach both entries.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.covers(other) || other.covers(self)
    }
}

pub(crate) fn deserialize_entry<'de, D: Deserializer<'de>>(from: D) -> Result<TypeName, D::Error> {
    TypeName::entry(&String::deserialize(from)?).map_err(de::Error::custom)
}

#[cfg(feature = "kube")]
pub(crate) fn entry_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    crate::grammar::text_schema(&ENTRY)
}

impl TypePattern {
    /// Whether the pattern covers this type, or the whole of this wildcard.
    pub fn matches(&self, event_type: &str) -> bool {
        self.0
            .strip_suffix('*')
            .map_or(self.0 == event_type, |prefix| {
                event_type.starts_with(prefix)
            })
    }

    /// Whether the pattern covers every type that starts so.
    pub(crate) fn matches_all(&self, prefix: &str) -> bool {
        self.0.ends_with('*') && self.matches(prefix)
    }
}

impl NamespacePattern {
    /// Whether the pattern covers this namespace.
    pub fn matches(&self, namespace: &str) -> bool {
        self.0 == "*" || self.0 == namespace
    }
}

impl Default for Vhost {
    fn default() -> Self {
        Self("/".into())
    }
}

const JSON_POINTER: Grammar = Grammar {
    max_length: 255,
    rules: &[TextRule {
        cel: "self.matches('^/([^~]|~[01])*$')",
        holds: |text| {
            let mut after_tildes = text.split('~').skip(1);
            text.starts_with('/') && after_tildes.all(|rest| rest.starts_with(['0', '1']))
        },
        message: "a JSON pointer starts with /, as in /payload/accountId, and has ~ only as ~0 or ~1",
    }],
};

pub(crate) const CONSUMER: Grammar = Grammar {
    max_length: 63,
    rules: &[
        TextRule {
            cel: "self.matches('^[A-Za-z0-9_-]+$')",
            holds: |text| word(text, "_-"),
            message: "a consumer name has only letters, digits, '_' and '-', and no dots",
        },
        TextRule {
            cel: "self != 'amq' && self != 'garenne'",
            holds: |text| text != "amq" && text != "garenne",
            message: "the consumer names 'amq' and 'garenne' are reserved",
        },
    ],
};

pub(crate) const EXCHANGE: Grammar = Grammar {
    max_length: 63,
    rules: &[
        TextRule {
            cel: "self.matches('^[A-Za-z0-9_][A-Za-z0-9_.:-]*$')",
            holds: |text| word(text, "_.:-") && !text.starts_with(['.', ':', '-']),
            message: "an exchange name has only letters, digits, '_' and, after the first \
                      character, '.', ':' and '-'",
        },
        TextRule {
            cel: "!self.startsWith('amq.') && !self.startsWith('garenne.')",
            holds: |text| !text.starts_with("amq.") && !text.starts_with("garenne."),
            message: "exchange names that start with 'amq.' or 'garenne.' are reserved",
        },
    ],
};

// 63 for the consumer, a dot, 175 for the type and at most 16 for `.retry.<delay>` make AMQP's 255
// bytes.
const TYPE: Grammar = Grammar {
    max_length: 175,
    rules: &[
        TextRule {
            cel: "self.matches('^[A-Za-z0-9_:/-]+([.][A-Za-z0-9_:/-]+)*$')",
            holds: |text| text.split('.').all(|part| word(part, "_:/-")),
            message: "an event type is exact: words of letters, digits, '_', ':', '/' and '-' \
                      joined by dots, with no * or #",
        },
        NO_QUEUE_SUFFIX,
    ],
};

const NO_QUEUE_SUFFIX: TextRule = TextRule {
    cel: "!self.matches('[.](dead|retry|retry[.][0-9]+(ms|s|m|h))$')",
    holds: |text| crate::topology::split_role(text).1 == crate::topology::Role::Work,
    message: "an event type must not end in .dead, .retry or .retry.<delay>, which name \
              its queues",
};

// A topic exchange matches whole words, so a wildcard cannot end within one as in `access`.
const ENTRY: Grammar = Grammar {
    max_length: TYPE.max_length,
    rules: &[
        TextRule {
            cel: "self.matches('^([A-Za-z0-9_:/-]+[.])*([A-Za-z0-9_:/-]+|[*])$')",
            holds: |text| {
                let mut words = text.rsplit('.');
                let last = words.next().unwrap_or(text);
                (last == "*" || word(last, "_:/-")) && words.all(|part| word(part, "_:/-"))
            },
            message: "an event type is exact: words of letters, digits, '_', ':', '/' and '-' \
                      joined by dots; or a wildcard, whose whole last word is *",
        },
        NO_QUEUE_SUFFIX,
    ],
};

const TYPE_PATTERN: Grammar = Grammar {
    max_length: 176,
    rules: &[TextRule {
        cel: "self.matches('^([A-Za-z0-9_:/.-]+[*]?|[*])$')",
        holds: |text| text == "*" || word(text.strip_suffix('*').unwrap_or(text), "_:/.-"),
        message: "a pattern is an exact event type, or a prefix followed by one *",
    }],
};

const NAMESPACE: Grammar = Grammar {
    max_length: 63,
    rules: &[TextRule {
        cel: "self.matches('^[a-z0-9]([a-z0-9-]*[a-z0-9])?$')",
        holds: dns_label,
        message: "a namespace has only lower-case letters, digits and inner '-'",
    }],
};

const NAMESPACE_PATTERN: Grammar = Grammar {
    max_length: 63,
    rules: &[TextRule {
        cel: "self.matches('^([*]|[a-z0-9]([a-z0-9-]*[a-z0-9])?)$')",
        holds: |text| text == "*" || dns_label(text),
        message: "must be the exact name of a namespace, or * for all",
    }],
};

const OBJECT: Grammar = Grammar {
    max_length: 253,
    rules: &[TextRule {
        cel: "self.matches('^[a-z0-9]([a-z0-9-]*[a-z0-9])?([.][a-z0-9]([a-z0-9-]*[a-z0-9])?)*$')",
        holds: |text| text.split('.').all(dns_label),
        message: "a name is a lowercase RFC 1123 subdomain: lower-case letters, digits and inner \
                  '-' and '.'",
    }],
};

const VHOST: Grammar = Grammar {
    max_length: 63,
    rules: &[TextRule {
        // `.` and `..` cannot be spelt as a path segment of a management API URL.
        cel: r"self.matches('^[^\\x00-\\x1f\\x7f]+$') && self != '.' && self != '..'",
        holds: |text| {
            !matches!(text, "" | "." | "..") && !text.contains(|c: char| c.is_ascii_control())
        },
        message: "a vhost is not empty, '.' or '..', and has no control characters",
    }],
};

fn word(text: &str, punctuation: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn dns_label(text: &str) -> bool {
    word(text, "-")
        && !text.contains(|c: char| c.is_ascii_uppercase())
        && text.trim_matches('-') == text
}
