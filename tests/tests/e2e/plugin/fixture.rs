//! A consumer with dead letters, and the plugin configured for it.

use std::{path::Path, process::Command};

use garenne::Bus;
use garenne_tests::{
    BindingFolder, Cluster, Finished, Namespace, Operator, Vhost, binary, eventually_eq, run,
};
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

pub const PLACED: &str = "order.placed";
pub const WORK: &str = "billing.order.placed";
pub const DEAD: &str = "billing.order.placed.dead";

/// The EventConsumer `billing`, made Ready by an operator.
pub struct Fixture {
    pub operator: Operator,
    pub namespace: Namespace,
    pub vhost: Vhost,
}

/// A dead letter as the runtime writes it.
#[derive(Clone)]
pub struct Letter {
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

impl Letter {
    pub fn new(id: impl ToString) -> Self {
        let id = id.to_string();
        let body =
            json!({"id": id, "type": PLACED, "version": 1, "payload": {"card": "4111-secret"}});
        let properties = BasicProperties::default()
            .with_message_id(id.into())
            .with_delivery_mode(2);
        Self {
            properties,
            body: body.to_string().into(),
        }
        .with("x-dead-reason", "max-attempts")
        .with("x-error-code", "CARD_DECLINED")
        .with("x-attempt", "5")
        .with("x-dead-at", "2020-03-01T09:00:00Z")
        .with("x-dead-by", "billing-0")
    }

    /// One whose body is a valid envelope, with these further fields.
    pub fn event(id: impl ToString, more: Value) -> Self {
        let mut body = json!({"id": id.to_string(), "type": PLACED, "version": 1,
                              "occurredAt": "2020-03-01T08:00:00Z"});
        body.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        Self {
            body: body.to_string().into(),
            ..Self::new(id)
        }
    }

    pub fn with(self, header: &str, value: &str) -> Self {
        let mut headers: FieldTable = self.properties.headers().clone().unwrap_or_default();
        headers.insert(header.into(), AMQPValue::LongString(value.into()));
        Self {
            properties: self.properties.with_headers(headers),
            ..self
        }
    }
}

pub fn numbered(count: usize) -> impl Iterator<Item = Letter> {
    (0..count).map(Letter::new)
}

pub fn header(message: &lapin::message::Delivery, name: &str) -> Option<String> {
    let value = message.properties.headers().as_ref()?.inner().get(name)?;
    Some(value.as_long_string()?.to_string())
}

pub fn is_resend(message: &lapin::message::Delivery) -> bool {
    let headers = message.properties.headers().as_ref();
    headers.is_some_and(|all| all.contains_key("x-resend"))
}

pub fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split_whitespace()
}

/// Text with each run of spaces as one, so that a table can be compared.
pub fn squeezed(text: &str) -> Vec<String> {
    text.lines()
        .map(|line| words(line).collect::<Vec<_>>().join(" "))
        .collect()
}

pub fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// The plugin with this kubeconfig.
pub fn plugin(kubeconfig: &Path, line: &str) -> Command {
    let mut command = Cluster::shared().configure(binary("kubectl-garenne"));
    command.env("KUBECONFIG", kubeconfig).args(words(line));
    command
}

impl Fixture {
    /// `more` is merged into the consumer's spec.
    pub async fn new(more: Value) -> Self {
        Self::on(Vhost::new().await, more).await
    }

    pub async fn on(vhost: Vhost, more: Value) -> Self {
        let namespace = Namespace::new().await;
        namespace.apply_exchange("events", &vhost, json!({})).await;
        let fixture = Self {
            operator: Operator::start(&[&namespace]).await,
            namespace,
            vhost,
        };
        fixture.add_consumer("billing", more).await;
        fixture
    }

    pub async fn add_consumer(&self, name: &str, more: Value) {
        let mut spec = json!({"exchangeRef": {"name": "events"}, "events": [{"type": PLACED}]});
        spec.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        self.namespace.apply_spec("EventConsumer", name, spec).await;
        self.namespace.ready("EventConsumer", name).await;
    }

    /// Puts letters into a queue.
    pub async fn fill(&self, queue: &str, letters: impl IntoIterator<Item = Letter>) {
        self.send("", queue, letters).await;
    }

    pub async fn send(&self, exchange: &str, key: &str, letters: impl IntoIterator<Item = Letter>) {
        let channel = self.vhost.channel().await;
        let mut confirms = Vec::new();
        let mut letters = letters.into_iter().peekable();
        while let Some(Letter { properties, body }) = letters.next() {
            let sent = channel
                .basic_publish(
                    exchange.into(),
                    key.into(),
                    Default::default(),
                    &body,
                    properties,
                )
                .await;
            confirms.push(sent.unwrap());
            if confirms.len() == 1_000 || letters.peek().is_none() {
                for confirm in confirms.drain(..) {
                    assert!(confirm.await.unwrap().is_ack());
                }
            }
        }
    }

    /// Sets a policy on the dead queue, and waits until the broker has applied it.
    pub async fn set_policy(&self, definition: Value) {
        self.set_policy_on(DEAD, definition).await;
    }

    /// The same for any dead queue, or for that of unrouted events.
    pub async fn set_policy_on(&self, queue: &str, definition: Value) {
        let management = self.vhost.management();
        let policy = json!({"pattern": r"\.dead$|@unrouted", "apply-to": "queues", "definition": definition});
        management
            .put(&self.vhost.path("policies", "limits"), policy)
            .await;
        eventually_eq("the dead queue's policy", definition, async || {
            let mut queue = management.get(&self.vhost.path("queues", queue)).await;
            queue["effective_policy_definition"].take()
        })
        .await;
    }

    /// Binds a queue that refuses every message, which the others still get. Gives its path.
    pub async fn bind_full_queue(&self, exchange: &str, key: &str) -> String {
        let management = self.vhost.management();
        let path = self.vhost.path("queues", "full");
        let arguments = json!({"x-max-length": 0, "x-overflow": "reject-publish"});
        management
            .put(&path, json!({"durable": true, "arguments": arguments}))
            .await;
        let channel = self.vhost.channel().await;
        let (options, none) = Default::default();
        let bind = channel.queue_bind("full".into(), exchange.into(), key.into(), options, none);
        bind.await.unwrap();
        path
    }

    /// A bus on the consumer's binding as it is now.
    pub async fn bus(&self) -> (Bus, BindingFolder) {
        let folder = BindingFolder::empty();
        let keys = self.namespace.secret("garenne-consumer-billing").await;
        folder.mount("billing", keys.unwrap());
        let bus = Bus::builder().bindings(folder.path()).build().await;
        (bus.unwrap(), folder)
    }

    pub fn command(&self, line: &str) -> Command {
        plugin(
            self.namespace.cluster().kubeconfig(),
            &format!("{line} -n {}", self.namespace.name()),
        )
    }

    pub async fn run(&self, line: &str) -> Finished {
        run(&mut self.command(line)).await
    }

    pub async fn json(&self, line: &str) -> Value {
        parsed(&self.run(&format!("{line} -o json")).await.success())
    }

    /// The report of a replay that must fail, as it is in vain for this reason.
    pub async fn in_vain(&self, line: &str, why: &str) -> Value {
        let ended = self.run(&format!("{line} -o json")).await;
        let report = parsed(&ended.stdout);
        let said = ended.failure();
        assert!(
            said.contains("the replay was in vain") && said.contains(why),
            "{said}"
        );
        report
    }

    /// The ids that `dead list billing` shows with these flags.
    pub async fn listed(&self, flags: &str) -> Vec<String> {
        let listing = self.json(&format!("dead list billing {flags}")).await;
        listing["messages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].as_str().unwrap().into())
            .collect()
    }

    pub async fn holds(&self, queue: &str, messages: usize) {
        eventually_eq(
            &format!("the depth of {queue}"),
            Some(messages as u32),
            async || self.vhost.ready(queue).await,
        )
        .await;
    }

    /// Empties a queue, and gives the ids that it held.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        let messages = self.vhost.drain(queue).await;
        messages
            .iter()
            .map(|it| it.properties.message_id().as_ref().unwrap().to_string())
            .collect()
    }

    /// The reason and the note of each Event that the plugin left.
    pub async fn events(&self) -> Vec<(String, String)> {
        let events = parsed(
            &self
                .namespace
                .kubectl(&["get", "events", "-o", "json"])
                .await
                .success(),
        );
        let ours = events["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["reportingComponent"] == "kubectl-garenne");
        let ours = ours.inspect(|it| assert_eq!(it["involvedObject"]["name"], "billing"));
        ours.map(|it| {
            (
                it["reason"].as_str().unwrap().into(),
                it["message"].as_str().unwrap().into(),
            )
        })
        .collect()
    }

    /// The kubeconfig of a ServiceAccount that has these RBAC rules in the namespace, and no
    /// others. As with the chart, it may read the Lease of the fixture's operator.
    pub async fn account(&self, name: &str, rules: Value) -> NamedTempFile {
        let rbac = "rbac.authorization.k8s.io/v1";
        let namespace = self.namespace.name();
        let grant = |metadata: Value, rules: Value| {
            let role_ref = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": metadata["name"]});
            let subject = json!({"kind": "ServiceAccount", "name": name, "namespace": namespace});
            [
                json!({"apiVersion": rbac, "kind": "Role", "metadata": metadata, "rules": rules}),
                json!({"apiVersion": rbac, "kind": "RoleBinding", "metadata": metadata,
                       "roleRef": role_ref, "subjects": [subject]}),
            ]
        };
        let here = json!({"name": name, "namespace": namespace});
        let there =
            json!({"name": format!("{namespace}-{name}"), "namespace": Operator::NAMESPACE});
        let lease = json!([{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
                            "resourceNames": [namespace], "verbs": ["get"]}]);
        let mut items =
            vec![json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": here})];
        items.extend(grant(here, rules));
        items.extend(grant(there, lease));
        let cluster = self.namespace.cluster();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        cluster.apply(&list.to_string()).await.success();
        let file = NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            cluster.kubeconfig_of(namespace, name, cluster.port()).await,
        )
        .unwrap();
        file
    }
}
