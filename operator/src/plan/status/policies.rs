//! What the broker's policies do to our queues. `docs/reference/policies.md` goes through every key.

use std::{collections::BTreeSet, fmt, time::Duration};

use garenne_crds::topology::{MOST_NOTICES, OrderedRole, Role, TIMEOUT_MILLIS};
use serde_json::Value;

use crate::plan::snapshot::{ExchangeRow, QueueRow, Snapshot, table::Table};

/// A policy that applies to a queue or an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source<'a> {
    pub name: &'a str,
    pub is_operator_policy: bool,
    /// `None` if the broker does not list the policy.
    pub pattern: Option<&'a str>,
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_operator_policy {
            true => write!(f, "operator policy {:?}", self.name),
            false => write!(f, "policy {:?}", self.name),
        }
    }
}

impl Source<'_> {
    /// Its pattern, changed to leave out all queues of a consumer and nothing else.
    pub fn without_consumer(self, consumer: &str) -> String {
        self.without(consumer, r"\.")
    }

    /// Its pattern, changed to leave out one exchange and nothing else.
    pub fn without_exchange(self, exchange: &str) -> String {
        self.without(&exchange.replace('.', r"\."), "$")
    }

    /// A pattern that came from here gets one more name, so that it stays short.
    fn without(self, name: &str, end: &str) -> String {
        let old = self.pattern.unwrap_or("THE OLD PATTERN");
        let after_names = format!("){end}).*(?:");
        let earlier = old.strip_prefix("^(?!(?:");
        match earlier.and_then(|rest| rest.split_once(&after_names)) {
            Some((names, rest)) if !names.contains(')') => {
                format!("^(?!(?:{names}|{name}{after_names}{rest}")
            }
            _ => format!("^(?!(?:{name}{after_names}{old})"),
        }
    }
}

/// The policy that gives an exchange an alternate exchange, which keeps the broker from returning
/// what it cannot route. An argument overrides it.
pub fn diverting<'a>(row: &'a ExchangeRow, snapshot: &'a Snapshot) -> Option<Source<'a>> {
    let policy = snapshot.policies.regular.get(&row.policy)?;
    let diverts = row.alternate().is_none() && policy.definition.contains_key("alternate-exchange");
    diverts.then_some(Source {
        name: &row.policy,
        is_operator_policy: false,
        pattern: Some(&policy.pattern),
    })
}

/// A notice has up to 64 KiB of its event, and headers.
const LARGEST_NOTICE: u64 = 128 << 10;

/// What a queue is for, with `ordering` or without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Plain(Role),
    Partition,
    /// Crash notes of suspects.
    CrashNotes,
    /// Notices of blocks.
    Notices,
}

impl Purpose {
    /// `None` for a queue that holds nothing, or only warnings that a pod's health has too.
    pub fn of(role: OrderedRole) -> Option<Self> {
        match role {
            OrderedRole::Work(_) | OrderedRole::Past(_) => Some(Self::Partition),
            OrderedRole::Dead => Some(Self::Plain(Role::Dead)),
            OrderedRole::Suspects(_) => Some(Self::CrashNotes),
            OrderedRole::Blocked => Some(Self::Notices),
            _ => None,
        }
    }
}

/// One queue under its policies.
pub struct Covered<'a> {
    purpose: Purpose,
    row: &'a QueueRow,
    handler_timeout: Duration,
    /// Whether a policy's consumer timeout wins over that of a partition's pods, as on RabbitMQ 4.2.
    times_pods_out: bool,
    /// The operator policy first, as its `overflow` wins. Of two numbers the lower does, so each
    /// can be judged alone.
    policies: Vec<(Source<'a>, &'a Table)>,
}

impl<'a> Covered<'a> {
    pub fn new(
        purpose: Purpose,
        row: &'a QueueRow,
        handler_timeout: Duration,
        snapshot: &'a Snapshot,
    ) -> Self {
        let mut policies = Vec::new();
        for (is_operator_policy, name, all) in [
            (true, &row.operator_policy, &snapshot.policies.operator),
            (false, &row.policy, &snapshot.policies.regular),
        ] {
            let listed = all.get(name);
            let source = Source {
                name,
                is_operator_policy,
                pattern: listed.map(|policy| policy.pattern.as_str()),
            };
            let definition = listed.map_or(&row.effective_policy_definition, |it| &it.definition);
            if !name.is_empty() {
                policies.push((source, definition));
            }
        }
        Self {
            purpose,
            row,
            handler_timeout,
            times_pods_out: snapshot
                .version
                .as_ref()
                .is_none_or(|it| it.starts_with("4.2.")),
            policies,
        }
    }

    /// Each harmful key with what it does, and the policy that sets it.
    pub fn harms(&self) -> BTreeSet<(Source<'a>, String)> {
        let mut harms = BTreeSet::new();
        for (source, definition) in &self.policies {
            for (key, value) in definition.iter() {
                let harm = self.harm(key, value);
                harms.extend(harm.map(|harm| (*source, format!("{key} {harm}"))));
            }
        }
        harms
    }

    fn harm(&self, key: &str, value: &Value) -> Option<&'static str> {
        match self.purpose {
            Purpose::Plain(role) => self.harm_to_messages(role, key, value),
            Purpose::Partition if key == "consumer-timeout" => self.harm_to_order(key, value),
            Purpose::Partition => {
                let as_work_queue = self.harm_to_messages(Role::Work, key, value);
                as_work_queue.or_else(|| self.harm_to_order(key, value))
            }
            Purpose::CrashNotes | Purpose::Notices => self.harm_to_records(key, value),
        }
    }

    fn harm_to_order(&self, key: &str, value: &Value) -> Option<&'static str> {
        match key {
            "message-ttl" => Some("buries an event that has waited, and lets its key go on"),
            "delivery-limit" => {
                let limit = value.as_u64();
                limit.map(|_| "buries an event that came back often, and lets its key go on")
            }
            "delayed-retry-type" => self
                .delays_returns(value)
                .then_some("lets later events pass those that a pod gave back"),
            "consumer-timeout" => (self.times_pods_out
                && is_below(value, Some(TIMEOUT_MILLIS.unsigned_abs())))
            .then_some(
                "takes a partition from a pod whose event waits, so its attempts can start over",
            ),
            _ => None,
        }
    }

    /// Notices and crash notes are no events. But without them a block does not show, and an event that
    /// kills its process is never found.
    fn harm_to_records(&self, key: &str, value: &Value) -> Option<&'static str> {
        let is_of_crash_notes = self.purpose == Purpose::CrashNotes;
        let loses = match key {
            "expires" => true,
            "message-ttl" => is_below(value, self.number("x-message-ttl")),
            "max-length" => is_below(
                value,
                self.number("x-max-length").min(Some(MOST_NOTICES.into())),
            ),
            "max-length-bytes" => !is_of_crash_notes && is_below(value, Some(LARGEST_NOTICE)),
            "delivery-limit" => is_of_crash_notes && value.is_u64(),
            "delayed-retry-type" => is_of_crash_notes && self.delays_returns(value),
            _ => false,
        };
        loses.then_some(match is_of_crash_notes {
            true => "can hide which event kills its process, and undo the edit of one that blocks",
            false => "can hide that an event blocks its key",
        })
    }

    fn harm_to_messages(&self, role: Role, key: &str, value: &Value) -> Option<&'static str> {
        match (key, role) {
            ("expires", _) => Some("deletes an unused queue with its messages"),
            ("max-length" | "max-length-bytes", _) => self.when_full(role),
            ("message-ttl", Role::Dead) => Some("drops dead letters"),
            ("message-ttl", Role::Retry) => {
                is_below(value, self.number("x-message-ttl")).then_some("cuts the delay short")
            }
            ("overflow", Role::Work | Role::Retry) => {
                let is_safe = self.argument("x-dead-letter-strategy") == Some("at-least-once");
                (is_safe && value == self.overflow() && value != "reject-publish")
                    .then_some("lets the broker lose what it moves to the next queue")
            }
            ("delivery-limit", Role::Dead) => {
                let limit = value.as_u64();
                limit.map(|_| "drops dead letters that are looked at")
            }
            ("delayed-retry-type", Role::Dead) => self
                .delays_returns(value)
                .then_some("hides dead letters that were looked at"),
            ("consumer-timeout", Role::Work) => {
                is_below(value, self.handler_timeout.as_millis().try_into().ok())
                    .then_some("takes events from handlers before their handlerTimeout")
            }
            _ => None,
        }
    }

    /// A queue that refuses a message loses nothing if the sender keeps it: the runtime does, and
    /// so does a queue that dead-letters at least once.
    fn when_full(&self, role: Role) -> Option<&'static str> {
        let is_hardened = self.row.arguments.contains_key("x-delivery-limit");
        match (role, self.overflow()) {
            (Role::Dead, "reject-publish") if self.is_quorum() && !is_hardened => {
                Some("drops what the work queue gives up while this one is full")
            }
            (Role::Work, "reject-publish") if !self.is_quorum() => {
                Some("drops retries that come back while it is full")
            }
            (_, "reject-publish") => None,
            (Role::Dead, "reject-publish-dlx") if !self.is_quorum() => None,
            (Role::Dead, _) => Some("drops the oldest dead letters"),
            (Role::Work, _) => Some("pushes out unhandled events, and can lose them"),
            (Role::Retry, _) => Some("pushes out retries early, and can lose them"),
        }
    }

    /// Only retry queues and hardened work queues have the argument, and a policy overrides it.
    fn overflow(&self) -> &str {
        let policy = self.setting("overflow").and_then(Value::as_str);
        policy
            .or(self.argument("x-overflow"))
            .unwrap_or("drop-head")
    }

    fn setting(&self, key: &str) -> Option<&Value> {
        let mut definitions = self.policies.iter();
        definitions.find_map(|(_, definition)| definition.get(key))
    }

    fn argument(&self, name: &str) -> Option<&str> {
        self.row.arguments.get(name)?.as_str()
    }

    fn number(&self, argument: &str) -> Option<u64> {
        self.row.arguments.get(argument)?.as_u64()
    }

    fn delays_returns(&self, kind: &Value) -> bool {
        kind != "disabled" && self.setting("delayed-retry-min").is_some() && self.is_quorum()
    }

    fn is_quorum(&self) -> bool {
        self.row.kind == "quorum"
    }
}

fn is_below(value: &Value, limit: Option<u64>) -> bool {
    value.as_u64().is_some_and(|it| Some(it) < limit)
}

#[cfg(test)]
mod tests {
    use garenne_crds::topology::{EventQueues, OrderedQueues, parse_queue_name};
    use serde_json::json;

    use super::*;
    use crate::plan::{
        model::{Model, spec},
        snapshot::Policy,
    };

    /// The initials of the roles that these definitions harm, on `Hardened`, `Compatible` and
    /// `Classic` queues.
    fn harmed(policy: Value, operator_policy: Value) -> [String; 3] {
        let mut snapshot = Model::default().snapshot();
        let listed = |definition| {
            let policy: Policy = serde_json::from_value(json!({"definition": definition})).unwrap();
            [("p".into(), policy)].into()
        };
        snapshot.policies.regular = listed(policy);
        snapshot.policies.operator = listed(operator_policy);
        let kinds = [
            ("Hardened", "Quorum"),
            ("Compatible", "Quorum"),
            ("Hardened", "Classic"),
        ];
        kinds.map(|(topology, kind)| {
            let spec = spec(json!({"events": [], "topology": topology, "queueType": kind}));
            let layout = EventQueues::new(&"b".parse().unwrap(), &"a".parse().unwrap(), &spec);
            let mut initials = String::new();
            for queue in [&layout.work, &layout.retries[0].queue, &layout.dead] {
                let row = json!({
                    "type": kind.to_lowercase(),
                    "arguments": queue.arguments,
                    "policy": "p",
                    "operator_policy": "p",
                });
                let row = serde_json::from_value(row).unwrap();
                let (.., role) = parse_queue_name(&queue.name).unwrap();
                let covered = Covered::new(
                    Purpose::Plain(role),
                    &row,
                    Duration::from_secs(300),
                    &snapshot,
                );
                if !covered.harms().is_empty() {
                    initials += &format!("{role:?}")[..1];
                }
            }
            initials
        })
    }

    #[test]
    fn each_key_is_warned_of_just_where_it_does_harm() {
        let full = |overflow| json!({"max-length-bytes": 9, "overflow": overflow});
        let delayed = |kind| json!({"delayed-retry-type": kind, "delayed-retry-min": 9});
        for (policy, expected) in [
            (json!({"expires": 9}), ["WRD", "WRD", "WRD"]),
            (json!({"message-ttl": 5000}), ["D", "D", "D"]),
            (json!({"message-ttl": 4999}), ["RD", "RD", "RD"]),
            (json!({"max-length": 9}), ["D", "WD", "WRD"]),
            (full("reject-publish"), ["", "D", "W"]),
            (full("reject-publish-dlx"), ["WRD", "WRD", "WR"]),
            (full("drop-head"), ["WRD", "WRD", "WRD"]),
            (json!({"overflow": "drop-head"}), ["WR", "R", ""]),
            (json!({"overflow": "reject-publish"}), ["", "", ""]),
            (json!({"delivery-limit": -1}), ["", "", ""]),
            (json!({"consumer-timeout": 299_999}), ["W", "W", "W"]),
            (json!({"consumer-timeout": 600_000}), ["", "", ""]),
            (delayed("all"), ["D", "D", ""]),
            (delayed("disabled"), ["", "", ""]),
            (
                json!({"dead-letter-exchange": "x", "queue-version": 2}),
                ["", "", ""],
            ),
        ] {
            assert_eq!(harmed(policy.clone(), json!({})), expected, "{policy}");
        }
        assert_eq!(harmed(json!({"delivery-limit": 0}), json!({}))[0], "D");
        assert_eq!(harmed(full("drop-head"), full("reject-publish"))[0], "");
        assert_eq!(harmed(full("reject-publish"), full("drop-head"))[0], "WRD");
    }

    #[test]
    fn the_same_holds_for_the_queues_of_an_ordered_consumer() {
        let spec = spec(json!({"events": [], "ordering": {}}));
        let layout = OrderedQueues::new(&"b".parse().unwrap(), &spec).unwrap();
        let snapshot = Model::default().snapshot();
        let refusing = |key: &str, most: u32| json!({key: most, "overflow": "reject-publish"});
        // Blocked, Dead, Suspects, Work.
        for (policy, expected) in [
            (json!({"expires": 9}), "BDSW"),
            (json!({"message-ttl": 14_999}), "BDSW"),
            (json!({"message-ttl": 15_000}), "DSW"),
            (json!({"message-ttl": 86_400_000}), "DW"),
            (json!({"max-length": 1000}), "D"),
            (refusing("max-length", 100), ""),
            (refusing("max-length", 99), "BS"),
            (refusing("max-length-bytes", 1 << 20), ""),
            (refusing("max-length-bytes", 1000), "B"),
            (json!({"overflow": "drop-head"}), "W"),
            (json!({"delivery-limit": 1000}), "DSW"),
            (json!({"delivery-limit": -1}), ""),
            (json!({"consumer-timeout": 86_400_000}), "W"),
            (json!({"consumer-timeout": TIMEOUT_MILLIS}), ""),
            (
                json!({"delayed-retry-type": "all", "delayed-retry-min": 9}),
                "DSW",
            ),
        ] {
            let harmed = layout.roles().filter(|&(role, queue)| {
                let row = json!({
                    "type": "quorum",
                    "arguments": queue.arguments,
                    "policy": "p",
                    "effective_policy_definition": policy,
                });
                let row = serde_json::from_value(row).unwrap();
                let Some(purpose) = Purpose::of(role) else {
                    return false;
                };
                let covered = Covered::new(purpose, &row, Duration::from_secs(300), &snapshot);
                !covered.harms().is_empty()
            });
            let initials = harmed.map(|(role, _)| format!("{role:?}").remove(0));
            assert_eq!(String::from_iter(initials), expected, "{policy}");
        }
    }

    #[test]
    fn a_second_exemption_joins_the_first() {
        let source = |pattern| Source {
            name: "p",
            is_operator_policy: false,
            pattern: Some(pattern),
        };
        let first = source("^a|b").without_consumer("x");
        assert_eq!(
            source(&first).without_consumer("y"),
            r"^(?!(?:x|y)\.).*(?:^a|b)"
        );
        let both = format!(r"^(?!(?:e\.f)$).*(?:{first})");
        assert_eq!(source(&first).without_exchange("e.f"), both);
    }
}
