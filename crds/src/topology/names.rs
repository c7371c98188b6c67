//! The names of a consumer's exchange and its owner, and what the name of a queue says.

use super::OrderedRole;
use crate::{ConsumerName, TypeName};

/// The argument of a consumer's exchange that says whose it is.
pub const OWNER_ARGUMENT: &str = "x-garenne-owner";

/// The value of [`OWNER_ARGUMENT`] for the EventConsumer `resource_name`.
pub fn owner(installation: &str, namespace: &str, resource_name: &str) -> String {
    format!("{installation}/{namespace}/{resource_name}")
}

/// The consumer's own direct exchange, through which every copy of a message goes.
pub fn consumer_exchange(consumer: &ConsumerName) -> String {
    format!("garenne.{consumer}")
}

/// The argument that names where an exchange sends what it cannot route. It overrides a policy.
pub const ALTERNATE_ARGUMENT: &str = "alternate-exchange";

/// The alternate exchange of a consumer's own. It exists only while routes change, and carries
/// their copies meanwhile.
pub fn fallback_exchange(consumer: &ConsumerName) -> String {
    format!("garenne.{consumer}.fallback")
}

/// What a queue is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Events wait here for a handler.
    Work,
    /// Failed events wait here for their next attempt.
    Retry,
    /// Events that were given up lie here.
    Dead,
}

/// Reads a queue's name back into consumer, type and role, if some spec could have derived it.
pub fn parse_queue_name(queue: &str) -> Option<(ConsumerName, TypeName, Role)> {
    let (consumer, rest) = queue.split_once('.')?;
    let (event_type, role) = split_role(rest);
    Some((
        consumer.parse().ok()?,
        TypeName::entry(event_type).ok()?,
        role,
    ))
}

/// The same for any queue that holds events. Those that the types of an ordered consumer share have
/// no type.
pub fn role_of(queue: &str) -> Option<(ConsumerName, Option<TypeName>, Role)> {
    match OrderedRole::parse(queue) {
        Some((consumer, OrderedRole::Work(_) | OrderedRole::Past(_))) => {
            Some((consumer, None, Role::Work))
        }
        Some((consumer, OrderedRole::Dead)) => Some((consumer, None, Role::Dead)),
        _ => parse_queue_name(queue).map(|(consumer, entry, role)| (consumer, Some(entry), role)),
    }
}

/// Splits `.dead`, `.retry` or `.retry.<delay>` off a name.
pub(crate) fn split_role(name: &str) -> (&str, Role) {
    let is_delay = |text: &str| {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
        unit.len() < text.len() && matches!(unit, "ms" | "s" | "m" | "h")
    };
    match name.rsplit_once('.') {
        Some((work, "dead")) => (work, Role::Dead),
        Some((work, "retry")) => (work, Role::Retry),
        Some((rest, last)) if is_delay(last) => rest
            .strip_suffix(".retry")
            .map_or((name, Role::Work), |work| (work, Role::Retry)),
        _ => (name, Role::Work),
    }
}
