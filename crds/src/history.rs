//! What an exchange keeps of its events, and the times by which specs refer to them.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    grammar::{Grammar, Invalid, TextRule, schema_from},
    names::names,
};

/// How much of the past an exchange keeps. Whichever limit is reached first drops the oldest events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "kube", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct History {
    /// For how long an event is kept at least, such as 36h or 7d, unless maxSize is reached.
    pub retention: Retention,
    /// About the most that it takes on each node's disk, such as 500Mi or 20Gi.
    pub max_size: Size,
}

macro_rules! is_age {
    () => {
        "self.matches('^[1-9][0-9]{0,3}[smhd]$')"
    };
}

macro_rules! is_time {
    () => {
        "(self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9](Z|[+-][0-9]{2}:[0-9]{2})$') \
         && timestamp(self) >= timestamp('1970-01-01T00:00:00Z'))"
    };
}

const AGE_UNITS: [(&str, u64); 4] = [("s", 1), ("m", 60), ("h", 3_600), ("d", 86_400)];
const SIZE_UNITS: [(&str, u64); 3] = [("Mi", 1 << 20), ("Gi", 1 << 30), ("Ti", 1 << 40)];

const RETENTION: Grammar = Grammar {
    max_length: 21,
    rules: &[TextRule {
        cel: is_age!(),
        holds: |text| quantity(text, &AGE_UNITS).is_some(),
        message: "a retention is 1 to 9999 with one unit of s, m, h or d, such as 36h or 7d",
    }],
};

const SIZE: Grammar = Grammar {
    max_length: 21,
    rules: &[TextRule {
        cel: "self.matches('^[1-9][0-9]{0,3}[MGT]i$')",
        holds: |text| quantity(text, &SIZE_UNITS).is_some(),
        message: "a size is 1 to 9999 with one unit of Mi, Gi or Ti, such as 500Mi or 20Gi",
    }],
};

const TIME: Grammar = Grammar {
    max_length: 40,
    rules: &[TextRule {
        cel: is_time!(),
        holds: |text| timestamp(text).is_some(),
        message: "a time has whole seconds and a zone, such as 2026-03-01T09:00:00Z",
    }],
};

const START: Grammar = Grammar {
    max_length: 40,
    rules: &[TextRule {
        cel: concat!(is_age!(), " || ", is_time!()),
        holds: |text| quantity(text, &AGE_UNITS).is_some() || timestamp(text).is_some(),
        message: "a start is an age such as 36h or 7d, or a time such as 2026-03-01T09:00:00Z",
    }],
};

names! {
    /// For how long a history keeps an event.
    Retention: RETENTION;
    /// A number of bytes.
    Size: SIZE;
    /// A time in whole seconds, which is as exact as the broker finds one.
    Moment: TIME;
    /// An age or a time.
    StartFrom: START;
}

impl Retention {
    /// The length.
    pub fn as_duration(&self) -> Duration {
        Duration::from_secs(quantity(self, &AGE_UNITS).unwrap_or_default())
    }
}

impl Size {
    /// The number.
    pub fn bytes(&self) -> u64 {
        quantity(self, &SIZE_UNITS).unwrap_or_default()
    }
}

impl Moment {
    /// The second in which a time lies.
    pub fn of(time: Timestamp) -> Self {
        Self(format!("{:.0}", time.max(Timestamp::UNIX_EPOCH)))
    }

    /// The time.
    pub fn timestamp(&self) -> Timestamp {
        timestamp(self).unwrap_or_default()
    }
}

impl StartFrom {
    /// The time that it means to a consumer whose queues are made `now`.
    pub fn at(&self, now: Timestamp) -> Timestamp {
        let age = quantity(self, &AGE_UNITS).map(Duration::from_secs);
        let time = age.map_or_else(|| timestamp(self), |age| now.checked_sub(age).ok());
        time.unwrap_or_default()
    }
}

fn quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = &text[..text.len() - unit.len()];
    let (_, size) = units.iter().find(|(name, _)| *name == unit)?;
    let number: u64 = digits.parse().ok()?;
    (digits.len() <= 4 && !digits.starts_with('0')).then(|| number * size)
}

fn timestamp(text: &str) -> Option<Timestamp> {
    let shape = text.replace(|c: char| c.is_ascii_digit(), "0");
    let zone = shape.strip_prefix("0000-00-00T00:00:00")?;
    let is_plain = matches!(zone, "Z" | "+00:00" | "-00:00") && &text[17..19] < "60";
    let time: Timestamp = text.parse().ok()?;
    (is_plain && time >= Timestamp::UNIX_EPOCH).then_some(time)
}
