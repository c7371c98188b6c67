//! What one vhost holds, as the management API lists it.

mod activity;
pub mod table;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use garenne_crds::{
    TypeName,
    topology::{ALTERNATE_ARGUMENT, OWNER_ARGUMENT, OrderedRole, Role, parse_queue_name},
};
use k8s_openapi::ByteString;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

pub use self::activity::{Activity, QueueActivity};
use self::table::Table;

/// By name. Snapshots share the rows that have not changed.
pub type Queues = BTreeMap<String, Arc<QueueRow>>;

pub const SINGLE_ACTIVE_CONSUMER: &str = "x-single-active-consumer";

/// The state of a vhost at one time.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// When the listing of the queues began.
    pub at: Instant,
    /// Rises with every new connection, so after every error and every restart of the broker.
    pub connection_id: u64,
    pub queues: Queues,
    /// The consuming connections of each user, where somebody asked and the broker tells.
    pub consuming: Option<HashMap<String, u64>>,
    /// Listed only while events wait, and less often than the queues.
    pub activity: Option<Arc<Activity>>,
    /// Listed only if a queue or an exchange names one.
    pub policies: Policies,
    /// RabbitMQ's, on the node that answered.
    pub version: Option<String>,
    pub definitions: Arc<Definitions>,
}

/// By name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    pub regular: HashMap<String, Policy>,
    pub operator: HashMap<String, Policy>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub name: String,
    pub pattern: String,
    #[serde(deserialize_with = "or_default")]
    pub definition: Table,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub running: bool,
}

/// All but the queues. It changes seldom, and is listed less often.
#[derive(Clone, Debug)]
pub struct Definitions {
    /// When its listing began.
    pub at: Instant,
    /// Of every queue, whichever node it is on.
    pub queue_names: Vec<String>,
    pub exchanges: HashMap<String, ExchangeRow>,
    /// By the consumer name of either end.
    pub bindings: HashMap<String, Arc<Vec<BindingRow>>>,
    /// Garenne's users. `None` if the operator is no administrator.
    pub users: Option<HashMap<String, User>>,
    /// Empty if the operator may not list them.
    pub nodes: Vec<Node>,
}

impl Snapshot {
    pub fn queue(&self, name: &str) -> Option<&QueueRow> {
        self.queues.get(name).map(Arc::as_ref)
    }

    pub fn exchange(&self, name: &str) -> Option<&ExchangeRow> {
        self.definitions.exchanges.get(name)
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.definitions.users.as_ref()?.get(name)
    }

    /// Garenne's users that have permissions in this vhost.
    pub fn users_here(&self) -> impl Iterator<Item = (&str, &VhostPermissions)> {
        let users = self.definitions.users.iter().flatten();
        users.filter_map(|(name, user)| Some((name.as_str(), user.permissions.as_ref()?)))
    }

    /// How many consuming connections of the runtime this user has, if that is known.
    pub fn consuming_connections(&self, user: &str) -> Option<u64> {
        let counts = self.consuming.as_ref()?;
        Some(counts.get(user).copied().unwrap_or(0))
    }

    /// The queues whose names a consumer of this name could derive, with `ordering` or without.
    pub fn all_queues(&self, consumer: &str) -> impl Iterator<Item = &QueueRow> {
        let of_types = self.queues_of(consumer).map(|(.., row)| row);
        of_types.chain(self.ordered_queues(consumer).map(|(_, row)| row))
    }

    /// Those that it could derive with `ordering`.
    pub fn ordered_queues(&self, consumer: &str) -> impl Iterator<Item = (OrderedRole, &QueueRow)> {
        let rows = self.starting_with(consumer);
        rows.filter_map(|row| Some((OrderedRole::parse(&row.name)?.1, row)))
    }

    /// Those that it could derive without, each with its event type and role.
    pub fn queues_of(&self, consumer: &str) -> impl Iterator<Item = (TypeName, Role, &QueueRow)> {
        self.starting_with(consumer).filter_map(QueueRow::parse)
    }

    /// The same for the queues whose names start so.
    pub fn queues_from(&self, prefix: &str) -> impl Iterator<Item = (TypeName, Role, &QueueRow)> {
        let rows = self
            .queues
            .range(prefix.to_owned()..)
            .map(|(_, row)| &**row);
        rows.take_while(move |row| row.name.starts_with(prefix))
            .filter_map(QueueRow::parse)
    }

    /// The nodes that are down, and those on which a member of this consumer's queues is.
    pub fn absent_nodes(&self, consumer: &str) -> BTreeSet<&str> {
        let down = self.definitions.nodes.iter().filter(|node| !node.running);
        let members = self.starting_with(consumer).flat_map(|row| {
            let members = row.members.iter();
            members.filter(|member| !row.online.contains(member))
        });
        let names = down.map(|node| &node.name).chain(members);
        names.map(String::as_str).collect()
    }

    /// Whether anything about this consumer's queues is other than it was.
    pub fn differs_from(&self, earlier: &Self, consumer: &str) -> bool {
        !self
            .starting_with(consumer)
            .eq(earlier.starting_with(consumer))
    }

    /// This consumer's queues, with those that were declared since. They are empty, which saves a
    /// second write of status.
    pub fn with_new<'a>(&self, consumer: &str, declared: impl Iterator<Item = &'a str>) -> Self {
        let empty = QueueRow {
            messages: Some(0),
            consumers: Some(0),
            state: "running".into(),
            ..Default::default()
        };
        let new = declared.map(|name| QueueRow {
            name: name.into(),
            ..empty.clone()
        });
        let queues = self
            .starting_with(consumer)
            .cloned()
            .chain(new)
            .map(|row| (row.name.clone(), row.into()))
            .collect();
        Self {
            queues,
            consuming: self.consuming.clone(),
            activity: self.activity.clone(),
            policies: self.policies.clone(),
            version: self.version.clone(),
            definitions: self.definitions.clone(),
            ..*self
        }
    }

    fn starting_with(&self, consumer: &str) -> impl Iterator<Item = &QueueRow> {
        // '/' follows '.' in ASCII.
        self.queues
            .range(format!("{consumer}.")..format!("{consumer}/"))
            .map(|(_, row)| &**row)
    }

    pub fn bindings_of(&self, consumer: &str) -> &[BindingRow] {
        self.definitions
            .bindings
            .get(consumer)
            .map_or(&[], |rows| rows)
    }
}

impl Definitions {
    pub fn new(at: Instant) -> Self {
        Self {
            at,
            queue_names: Vec::new(),
            exchanges: HashMap::new(),
            bindings: HashMap::new(),
            users: None,
            nodes: Vec::new(),
        }
    }

    pub fn add_binding(&mut self, row: BindingRow) {
        // Every queue is bound to the default exchange, and cannot be unbound from it.
        if row.source.is_empty() {
            return self.queue_names.push(row.destination);
        }
        let from = consumer_of_exchange(&row.source);
        let to = match row.destination_type {
            Destination::Queue => row
                .destination
                .split_once('.')
                .map(|(consumer, _)| consumer),
            Destination::Exchange => consumer_of_exchange(&row.destination),
        };
        for consumer in from.into_iter().chain(to.filter(|_| to != from)) {
            let rows = self.bindings.entry(consumer.into()).or_default();
            Arc::make_mut(rows).push(row.clone());
        }
    }

    /// A binding between two consumers comes twice.
    pub fn all_bindings(&self) -> impl Iterator<Item = &BindingRow> {
        self.bindings.values().flat_map(|rows| rows.iter())
    }

    /// Keeps one copy of the bindings that have not changed, which are the largest part.
    pub fn share_bindings(&mut self, earlier: Option<&Self>) {
        for (consumer, rows) in &mut self.bindings {
            match earlier.and_then(|earlier| earlier.bindings.get(consumer)) {
                Some(same) if same == rows => *rows = same.clone(),
                _ => Arc::make_mut(rows).shrink_to_fit(),
            }
        }
    }
}

/// A consumer's exchanges are `garenne.<name>` and `garenne.<name>.<purpose>`.
fn consumer_of_exchange(exchange: &str) -> Option<&str> {
    exchange.strip_prefix("garenne.")?.split('.').next()
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct QueueRow {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub durable: bool,
    #[serde(deserialize_with = "or_default")]
    pub arguments: Table,
    /// Ready, unacknowledged and held for dead-lettering. A sample some seconds old, which can read
    /// 0 falsely.
    #[serde(deserialize_with = "or_default")]
    pub messages: Option<u64>,
    #[serde(skip)]
    pub consumers: Option<u64>,
    #[serde(deserialize_with = "or_default")]
    pub state: String,
    /// Where its leader runs.
    #[serde(deserialize_with = "or_default")]
    pub node: String,
    #[serde(deserialize_with = "or_default")]
    pub members: Vec<String>,
    /// The members that run.
    #[serde(deserialize_with = "or_default")]
    pub online: Vec<String>,
    /// Empty for none.
    #[serde(deserialize_with = "or_default")]
    pub policy: String,
    /// Empty for none.
    #[serde(deserialize_with = "or_default")]
    pub operator_policy: String,
    /// Listed for quorum queues only.
    #[serde(deserialize_with = "or_default")]
    pub effective_policy_definition: Table,
}

impl QueueRow {
    fn parse(&self) -> Option<(TypeName, Role, &Self)> {
        let (_, event_type, role) = parse_queue_name(&self.name)?;
        Some((event_type, role, self))
    }

    /// Its messages, if the count means anything: a queue that is down or in a minority reads 0.
    pub fn depth(&self) -> Option<u64> {
        self.messages
            .filter(|_| matches!(self.state.as_str(), "running" | "idle" | "flow"))
    }

    /// The delivery limit that its policies set. Any limit wins over an `x-delivery-limit` of -1.
    pub fn policy_delivery_limit(&self) -> Option<u32> {
        let limit = self.effective_policy_definition.get("delivery-limit")?;
        Some(limit.as_u64()?.try_into().unwrap_or(u32::MAX))
    }
}

/// The broker writes "nothing" as `null`, `""` or `[]`, whatever the type. One such row must not
/// spoil the listing.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(T::deserialize(Value::deserialize(input)?).unwrap_or_default())
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ExchangeRow {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    #[serde(deserialize_with = "or_default")]
    pub arguments: Table,
    /// Empty for none.
    #[serde(deserialize_with = "or_default")]
    pub policy: String,
}

impl ExchangeRow {
    /// The alternate exchange that it was declared with.
    pub fn alternate(&self) -> Option<&str> {
        self.text(ALTERNATE_ARGUMENT)
    }

    pub fn owner(&self) -> Option<&str> {
        self.text(OWNER_ARGUMENT)
    }

    pub fn text(&self, argument: &str) -> Option<&str> {
        self.arguments.get(argument)?.as_str()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct BindingRow {
    pub source: String,
    pub destination: String,
    pub destination_type: Destination,
    pub routing_key: String,
    /// The broker's name for the routing key and arguments together.
    pub properties_key: String,
    /// As [`spelled`] gives them.
    #[serde(default, deserialize_with = "spelled_table")]
    pub arguments: BTreeMap<String, String>,
}

/// Each value as JSON text, which can be sorted and still tells 6 from "6".
pub fn spelled(arguments: BTreeMap<impl Into<String>, impl Serialize>) -> BTreeMap<String, String> {
    let all = arguments.into_iter();
    all.map(|(name, value)| (name.into(), json!(value).to_string()))
        .collect()
}

fn spelled_table<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    or_default::<D, BTreeMap<String, Value>>(input).map(spelled)
}

impl BindingRow {
    pub fn queue(&self) -> Option<&str> {
        (self.destination_type == Destination::Queue).then_some(&self.destination)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Destination {
    Queue,
    Exchange,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub name: String,
    #[serde(deserialize_with = "or_default")]
    pub tags: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub password_hash: ByteString,
    /// In the listed vhost.
    #[serde(skip)]
    pub permissions: Option<VhostPermissions>,
    /// In the listed vhost.
    #[serde(skip)]
    pub topics: Vec<TopicPermissions>,
    #[serde(skip)]
    pub in_other_vhosts: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostPermissions {
    pub configure: String,
    pub write: String,
    pub read: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPermissions {
    pub exchange: String,
    pub write: String,
    pub read: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(json: &str) -> QueueRow {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn a_count_that_is_missing_or_from_a_queue_that_is_down_is_unknown() {
        assert_eq!(
            row(r#"{"name":"a.b","state":"running","messages":0}"#).depth(),
            Some(0)
        );
        assert_eq!(row(r#"{"name":"a.b","state":"running"}"#).depth(), None);
        assert_eq!(
            row(r#"{"name":"a.b","state":"running","messages":""}"#).depth(),
            None
        );
        assert_eq!(
            row(r#"{"name":"a.b","state":"minority","messages":0}"#).depth(),
            None
        );
    }

    #[test]
    fn only_the_bindings_that_have_not_changed_are_shared() {
        let listed = |mail_key: &str| {
            let mut definitions = Definitions::new(Instant::now());
            for (queue, key) in [("billing.a.b", "a.b"), ("mail.a.b", mail_key)] {
                let row = json!({"source": "events", "destination": queue,
                    "destination_type": "queue", "routing_key": key, "properties_key": key});
                definitions.add_binding(serde_json::from_value(row).unwrap());
            }
            definitions
        };
        let (earlier, mut later) = (listed("a.b"), listed("a.c"));
        later.share_bindings(Some(&earlier));
        assert!(Arc::ptr_eq(
            &later.bindings["billing"],
            &earlier.bindings["billing"]
        ));
        assert_eq!(later.bindings["mail"][0].routing_key, "a.c");
    }

    #[test]
    fn the_brokers_spellings_of_nothing_are_read() {
        let row = row(
            r#"{"name":"a.b","arguments":[],"effective_policy_definition":[],"members":null,"policy":null}"#,
        );
        assert_eq!(
            row,
            QueueRow {
                name: "a.b".into(),
                ..Default::default()
            }
        );
    }
}
