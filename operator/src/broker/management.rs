//! The management API: listings, users and permissions.

use std::{collections::HashMap, sync::Arc, time::Instant};

use garenne_amqp::management::{self, Client, ErrorKind};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;

use super::{DEADLINE, login::Login};
use crate::{
    plan::snapshot::{
        Activity, Definitions, ExchangeRow, Policies, Policy, QueueActivity, QueueRow, Queues,
        Snapshot, TopicPermissions, User, VhostPermissions,
    },
    problem::{Problem, Reason, Result},
};

/// Without statistics, the listing of 1,500 queues is a matter of 0.1 s.
const QUEUE_QUERY: &str = "disable_stats=true&columns=name,type,durable,arguments,messages,state,\
                           node,members,online,policy,operator_policy,effective_policy_definition";

/// How many subscribers each queue has, where the broker tells.
struct Subscribers {
    counts: HashMap<String, u64>,
    of_others: Option<u64>,
}

impl Subscribers {
    fn of(&self, queue: &str) -> Option<u64> {
        self.counts.get(queue).copied().or(self.of_others)
    }
}

pub struct Management {
    pub api: Client,
    user: String,
    vhost: String,
}

/// What the tags of the operator's user let it see.
#[derive(Clone, Copy, Debug)]
pub struct UserTags {
    pub administrator: bool,
    pub monitoring: bool,
    /// Its permissions come from LDAP, OAuth or the like, and the management API cannot set them.
    pub external: bool,
}

impl UserTags {
    /// Adds to a refusal where the user's permissions come from.
    pub fn explain(self, mut problem: Problem) -> Problem {
        if self.external && problem.reason == Reason::BrokerForbidden {
            problem.message +=
                ". It is no internal user, so grant that in LDAP, OAuth or wherever it comes from";
        }
        problem
    }
}

impl Management {
    pub fn new(login: &Login) -> Result<Self> {
        Ok(Self {
            api: Client::new(&login.management, &login.amqp, None, DEADLINE)?,
            user: login.amqp.username.clone(),
            vhost: login.amqp.vhost.clone(),
        })
    }

    /// Logs in and, as an administrator, makes the vhost and an internal user's own permissions in
    /// it if they are missing.
    pub async fn prepare(&self) -> Result<UserTags> {
        #[derive(Deserialize)]
        struct Me {
            tags: Vec<String>,
            is_internal_user: Option<bool>,
        }
        let me: Me = self.api.list(&["whoami"], "").await?;
        let external = me.is_internal_user == Some(false);
        let administrator = me.tags.iter().any(|tag| tag == "administrator");
        if administrator {
            // A PUT on an existing vhost would wipe its settings.
            if self
                .api
                .get::<IgnoredAny>(&["vhosts", &self.vhost], "disable_stats=true")
                .await?
                .is_none()
            {
                self.api.put(&["vhosts", &self.vhost], &json!({})).await?;
            }
            // The tag alone gives no permissions in a vhost that somebody else made.
            let permissions = ["permissions", &self.vhost, &self.user];
            if !external
                && self
                    .api
                    .get::<IgnoredAny>(&permissions, "")
                    .await?
                    .is_none()
            {
                self.api
                    .put(
                        &permissions,
                        &json!({"configure": ".*", "write": ".*", "read": ".*"}),
                    )
                    .await?;
            }
        }
        Ok(UserTags {
            administrator,
            monitoring: administrator || me.tags.iter().any(|tag| tag == "monitoring"),
            external,
        })
    }

    /// Every queue by name, with its counts where they are known. `expected` were listed earlier.
    ///
    /// A row that has not changed is that of `earlier`. A reconcile that waits keeps its snapshot, so
    /// several may be alive.
    pub async fn queues(
        &self,
        expected: &[String],
        earlier: Option<&Snapshot>,
        tags: UserTags,
    ) -> Result<Queues> {
        let subscribers = self.subscribers(tags).await?;
        let add = |queues: &mut Queues, mut row: QueueRow| {
            row.consumers = subscribers.of(&row.name);
            let same = earlier.and_then(|earlier| earlier.queues.get(&row.name));
            let same = same.filter(|it| ***it == row);
            queues
                .entry(row.name.clone())
                .or_insert_with(|| same.cloned().unwrap_or_else(|| row.into()));
        };
        let path = ["queues", &self.vhost];
        let mut queues = Queues::new();
        let with_counts = format!("{QUEUE_QUERY}&enable_queue_totals=true");
        self.api
            .each_row(&path, &with_counts, |row| add(&mut queues, row))
            .await?;
        // For counts, each node reports the queues that it leads. So those are left out whose leader
        // is moving, or is on a node that has gone.
        if expected.iter().any(|name| !queues.contains_key(name)) {
            self.api
                .each_row(&path, QUEUE_QUERY, |row| add(&mut queues, row))
                .await?;
        }
        Ok(queues)
    }

    async fn subscribers(&self, tags: UserTags) -> Result<Subscribers> {
        #[derive(Deserialize)]
        struct Subscriber {
            queue: Named,
        }
        #[derive(Deserialize)]
        struct Named {
            name: String,
            consumers: Option<u64>,
        }
        if tags.monitoring {
            let all = self
                .if_offered::<Subscriber>(&["consumers", &self.vhost], "columns=queue.name")
                .await?;
            return Ok(Subscribers {
                of_others: all.is_some().then_some(0),
                counts: count_each(all.into_iter().flatten().map(|it| it.queue.name)),
            });
        }
        // To such a user the broker lists only its own subscribers. The queues' statistics cost
        // more, but count all.
        let all = self
            .if_offered::<Named>(&["queues", &self.vhost], "columns=name,consumers")
            .await?;
        let counted = |queue: Named| Some((queue.name, queue.consumers?));
        Ok(Subscribers {
            counts: all.into_iter().flatten().filter_map(counted).collect(),
            of_others: None,
        })
    }

    /// The statistics cost the broker far more than the counts do. Nothing depends on them, so
    /// after a failure they are only unknown.
    pub async fn activity(&self) -> Activity {
        let at = Instant::now();
        let query = "columns=name,messages,message_stats.ack,message_stats.publish";
        let mut queues = HashMap::new();
        let add = |row: serde_json::Value| {
            let name = row["name"].as_str().map(String::from);
            queues.extend(name.zip(QueueActivity::read(&row)));
        };
        let path = ["queues", &self.vhost];
        let _ = self.api.each_row(&path, query, add).await;
        Activity { at, queues }
    }

    /// How many consuming connections of the runtime each user has.
    pub async fn consuming(&self) -> Result<Option<HashMap<String, u64>>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Connection {
            user: String,
            client_properties: serde_json::Value,
        }
        let path = ["vhosts", &self.vhost, "connections"];
        let all = self
            .if_offered::<Connection>(&path, "columns=user,client_properties")
            .await?;
        let consumes =
            |connection: &Connection| connection.client_properties["garenne.role"] == "consume";
        Ok(all.map(|all| {
            count_each(
                all.into_iter()
                    .filter(consumes)
                    .map(|connection| connection.user),
            )
        }))
    }

    /// All that the vhost holds, and its queues as [`Self::queues`] gives them.
    pub async fn definitions(
        &self,
        at: Instant,
        earlier: Option<&Snapshot>,
        tags: UserTags,
    ) -> Result<(Definitions, Queues)> {
        let mut definitions = Definitions::new(at);
        let add = |row| definitions.add_binding(row);
        self.api
            .each_row(&["bindings", &self.vhost], "", add)
            .await?;
        definitions.share_bindings(earlier.map(|earlier| &*earlier.definitions));
        // Queues are listed before exchanges. They are declared the other way round, so a queue
        // that has an owner never looks ownerless.
        let queues = self.queues(&definitions.queue_names, earlier, tags).await?;
        let add = |row: ExchangeRow| _ = definitions.exchanges.insert(row.name.clone(), row);
        self.api
            .each_row(&["exchanges", &self.vhost], "disable_stats=true", add)
            .await?;
        if tags.administrator {
            definitions.users = Some(self.users().await?);
        }
        if tags.monitoring {
            let nodes = self.if_offered(&["nodes"], "disable_stats=true&columns=name,running");
            definitions.nodes = nodes.await?.unwrap_or_default();
        }
        Ok((definitions, queues))
    }

    /// Lists each kind of policy only if one may apply, and fills in what `queues` lack of them.
    pub async fn policies(
        &self,
        queues: &mut Queues,
        definitions: &Definitions,
    ) -> Result<Policies> {
        let list = async |kind: &str| {
            let listed = self.if_offered::<Policy>(&[kind, &self.vhost], "").await?;
            let by_name = listed.into_iter().flatten().map(|it| (it.name.clone(), it));
            Result::<_>::Ok(by_name.collect())
        };
        let mut policies = Policies::default();
        let mut exchanges = definitions.exchanges.values();
        if queues.values().any(|row| !row.policy.is_empty())
            || exchanges.any(|row| !row.policy.is_empty())
        {
            policies.regular = list("policies").await?;
        }
        // The listing with counts does not name the operator policy of a classic queue.
        let has_classic = queues.values().any(|row| row.kind == "classic");
        if has_classic || queues.values().any(|row| !row.operator_policy.is_empty()) {
            policies.operator = list("operator-policies").await?;
        }
        if has_classic && !policies.operator.is_empty() {
            let query = "disable_stats=true&columns=name,operator_policy";
            let mut named = HashMap::new();
            let add = |row: QueueRow| _ = named.insert(row.name, row.operator_policy);
            self.api
                .each_row(&["queues", &self.vhost], query, add)
                .await?;
            for row in queues.values_mut() {
                let policy = named.remove(&row.name).unwrap_or_default();
                if row.operator_policy != policy {
                    Arc::make_mut(row).operator_policy = policy;
                }
            }
        }
        Ok(policies)
    }

    pub async fn version(&self) -> Result<Option<String>> {
        let query = "disable_stats=true&columns=rabbitmq_version";
        let overview: serde_json::Value = self.api.list(&["overview"], query).await?;
        Ok(overview["rabbitmq_version"].as_str().map(Into::into))
    }

    /// The nodes whose member of a quorum queue does not answer now. A listing can take a minute to
    /// notice a node that hangs.
    pub async fn absent_members(&self, queue: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Member {
            #[serde(rename = "Node Name")]
            node: String,
            #[serde(rename = "Raft State")]
            state: serde_json::Value,
        }
        let path = ["queues", "quorum", &self.vhost, queue, "status"];
        let mut members: Vec<Member> = self.api.get(&path, "").await?.unwrap_or_default();
        members.retain(|member| member.state != "leader" && member.state != "follower");
        Ok(members.into_iter().map(|member| member.node).collect())
    }

    /// How many files a stream has, if the broker keeps statistics.
    pub async fn segments(&self, stream: &str) -> Option<u64> {
        let row = self
            .api
            .get::<serde_json::Value>(&["queues", &self.vhost, stream], "columns=segments")
            .await;
        row.ok()??["segments"].as_u64()
    }

    async fn users(&self) -> Result<HashMap<String, User>> {
        #[derive(Deserialize)]
        struct Granted<T> {
            user: String,
            vhost: String,
            #[serde(flatten)]
            permissions: T,
        }
        let mut users = HashMap::new();
        let add = |user: User| {
            if user.name.starts_with("garenne.") {
                users.insert(user.name.clone(), user);
            }
        };
        self.api.each_row(&["users"], "", add).await?;

        let add = |granted: Granted<VhostPermissions>| match users.get_mut(&granted.user) {
            Some(user) if granted.vhost == self.vhost => {
                user.permissions = Some(granted.permissions)
            }
            Some(user) => user.in_other_vhosts = true,
            None => {}
        };
        self.api.each_row(&["permissions"], "", add).await?;

        let add = |granted: Granted<TopicPermissions>| {
            if let Some(user) = users.get_mut(&granted.user) {
                user.topics.push(granted.permissions);
            }
        };
        let path = ["vhosts", &self.vhost, "topic-permissions"];
        self.api.each_row(&path, "", add).await?;
        Ok(users)
    }

    pub async fn exchange(&self, name: &str) -> Result<Option<ExchangeRow>> {
        let path = ["exchanges", &self.vhost, name];
        Ok(self.api.get(&path, "disable_stats=true").await?)
    }

    /// A listing that the broker may withhold, from this user or because its statistics are off.
    async fn if_offered<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &str,
    ) -> Result<Option<Vec<T>>> {
        use ErrorKind::{Forbidden, NotUnderstood, Refused};
        match self.api.get(path, query).await {
            Err(error) if matches!(error.kind, Forbidden | NotUnderstood | Refused) => Ok(None),
            other => Ok(other?),
        }
    }
}

impl From<management::Error> for Problem {
    fn from(error: management::Error) -> Self {
        let (reason, advice) = match error.kind {
            ErrorKind::Certificates => (Reason::SecretInvalid, "correct the broker's Secret"),
            ErrorKind::Unreachable => (
                Reason::BrokerUnreachable,
                "check that the broker runs with the management plugin, and the addresses and CA \
                 in its Secret",
            ),
            ErrorKind::LoginRefused => (
                Reason::LoginRefused,
                "correct the username and password in the broker's Secret",
            ),
            ErrorKind::NotFound => (
                Reason::BrokerError,
                "check that the vhost exists, and managementUri in the broker's Secret",
            ),
            ErrorKind::NotUnderstood => (
                Reason::BrokerError,
                "check managementUri in the broker's Secret",
            ),
            ErrorKind::Forbidden => return Reason::BrokerForbidden.because(error.message),
            ErrorKind::Refused => return Reason::BrokerError.because(error.message),
        };
        reason.because(format!("{error}: {advice}"))
    }
}

fn count_each(names: impl Iterator<Item = String>) -> HashMap<String, u64> {
    let mut counts = HashMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}
