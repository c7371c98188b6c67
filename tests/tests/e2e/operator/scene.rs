//! An operator with a vhost and namespaces of its own, and ways to look at what it did.

use std::collections::BTreeSet;

use garenne_tests::{
    Finished, Namespace, Operator, Relay, Vhost, binary, encode, eventually_eq, eventually_some,
    run,
};
use k8s_openapi::api::events::v1::Event;
use serde_json::{Value, json};

pub use super::client::{App, declare_compatible};

pub const CONSUMER: &str = "EventConsumer";
pub const PUBLISHER: &str = "EventPublisher";
pub const EXCHANGE: &str = "EventExchange";

/// The EventExchange `events` is Ready in `home`.
pub struct Scene<const TENANTS: usize = 0> {
    pub operator: Operator,
    pub home: Namespace,
    pub tenants: [Namespace; TENANTS],
    pub vhost: Vhost,
}

impl Scene {
    pub async fn start() -> Self {
        Self::with_tenants([]).await
    }

    /// In a vhost that may be on a broker of the test's own.
    pub async fn on(vhost: Vhost) -> Self {
        Self::bare(vhost, [], &[]).await.with_exchange().await
    }
}

impl<const TENANTS: usize> Scene<TENANTS> {
    pub async fn with_tenants(tenants: [Namespace; TENANTS]) -> Self {
        let scene = Self::bare(Vhost::new().await, tenants, &[]).await;
        scene.with_exchange().await
    }

    async fn with_exchange(self) -> Self {
        self.home
            .apply_exchange("events", &self.vhost, json!({}))
            .await;
        self.home.ready(EXCHANGE, "events").await;
        self
    }

    /// With no resource yet.
    pub async fn bare(vhost: Vhost, tenants: [Namespace; TENANTS], flags: &[&str]) -> Self {
        let home = Namespace::new().await;
        let operator = Operator::start_with(
            &Vec::from_iter([&home].into_iter().chain(&tenants)),
            flags,
            None,
        )
        .await;
        Self {
            operator,
            home,
            tenants,
            vhost,
        }
    }

    /// Ends the operator wherever it stands, does something unseen, and starts another.
    pub async fn restart_operator(&mut self, meanwhile: impl AsyncFnOnce(&Self)) {
        self.restart_operator_with(&[], meanwhile).await;
    }

    /// The same, with flags for the next one.
    pub async fn restart_operator_with(
        &mut self,
        flags: &[&str],
        meanwhile: impl AsyncFnOnce(&Self),
    ) {
        self.operator.kill().await;
        meanwhile(self).await;
        // Spares the next one the wait for the Lease.
        let lease = [
            "delete",
            "lease",
            self.home.name(),
            "--namespace",
            Operator::NAMESPACE,
        ];
        self.home.cluster().kubectl(&lease).await.success();
        let namespaces = Vec::from_iter([&self.home].into_iter().chain(&self.tenants));
        self.operator = Operator::start_with(&namespaces, flags, None).await;
    }

    /// The spec of a consumer or publisher of these types, with the fields of `more`.
    pub fn spec(&self, types: &[&str], more: Value) -> Value {
        let events: Vec<_> = types.iter().map(|name| json!({"type": name})).collect();
        let exchange = json!({"name": "events", "namespace": self.home.name()});
        let mut spec = json!({"exchangeRef": exchange, "events": events});
        more.as_object()
            .into_iter()
            .flatten()
            .for_each(|(field, value)| spec[field] = value.clone());
        spec
    }

    /// Applies a consumer in `home`, and gives its status once it is Ready.
    pub async fn consumer(&self, name: &str, types: &[&str], more: Value) -> Value {
        self.home
            .apply_spec(CONSUMER, name, self.spec(types, more))
            .await;
        self.home.ready(CONSUMER, name).await["status"].take()
    }

    pub async fn publisher(&self, name: &str, types: &[&str]) {
        self.home
            .apply_spec(PUBLISHER, name, self.spec(types, json!({})))
            .await;
        self.home.ready(PUBLISHER, name).await;
    }

    /// Sets `spec.access`, and waits until the operator has seen it.
    pub async fn grant(&self, access: Value) {
        self.home
            .patch(EXCHANGE, "events", json!({"spec": {"access": access}}))
            .await;
        self.home.ready(EXCHANGE, "events").await;
    }

    /// Applies the exchange with its broker behind two relays: AMQP and the management API.
    pub async fn relayed(&self) -> [Relay; 2] {
        let relays = [
            Relay::to(self.vhost.port()).await,
            Relay::to(self.vhost.management().port()).await,
        ];
        let mut secret = self.vhost.broker_secret();
        secret.insert("port", relays[0].port().to_string());
        secret.insert(
            "managementUri",
            format!("http://127.0.0.1:{}", relays[1].port()),
        );
        self.home.put_secret("rabbitmq", secret).await;
        self.apply_exchange().await;
        relays
    }

    /// Applies the exchange, but not its Secret `rabbitmq`.
    pub async fn apply_exchange(&self) {
        let broker = json!({"secretRef": {"name": "rabbitmq"}, "vhost": self.vhost.name()});
        self.home
            .apply_spec(EXCHANGE, "events", json!({"broker": broker}))
            .await;
    }

    /// The consumers' queues.
    pub async fn queue_names(&self) -> Vec<String> {
        let names = self.vhost.queues().await.into_keys();
        names
            .filter(|name| !name.starts_with("garenne.@"))
            .collect()
    }

    /// Every binding of a consumer, as `exchange key destination`.
    pub async fn bindings(&self) -> BTreeSet<String> {
        let rows = self
            .vhost
            .management()
            .list(&format!("bindings/{}", encode(self.vhost.name())))
            .await;
        let line = |row: &Value| {
            ["source", "routing_key", "destination"]
                .map(|field| text(&row[field]))
                .join(" ")
        };
        rows.iter()
            .filter(|row| row["source"] != "" && row["source"] != "garenne.@keep.events")
            .map(line)
            .collect()
    }

    pub async fn bind(&self, exchange: &str, key: &str, queue: &str) {
        let channel = self.vhost.channel().await;
        channel
            .queue_bind(
                queue.into(),
                exchange.into(),
                key.into(),
                <_>::default(),
                <_>::default(),
            )
            .await
            .unwrap();
    }

    pub async fn owner(&self, consumer: &str) -> Option<String> {
        let exchange = self
            .vhost
            .management()
            .find(&self.vhost.path("exchanges", &format!("garenne.{consumer}")))
            .await;
        exchange.map(|exchange| text(&exchange["arguments"]["x-garenne-owner"]))
    }

    pub async fn has_user(&self, user: &str) -> bool {
        self.vhost
            .management()
            .find(&format!("users/{user}"))
            .await
            .is_some()
    }

    pub async fn publish(&self, exchange: &str, key: &str, body: &str) {
        self.vhost
            .publish(exchange, key, body, <_>::default())
            .await;
    }

    /// Empties a queue, and gives the bodies.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        self.vhost
            .drain(queue)
            .await
            .into_iter()
            .map(|message| String::from_utf8(message.data).unwrap())
            .collect()
    }

    /// Runs the plugin in `home`.
    pub async fn plugin(&self, line: &str) -> Finished {
        let mut plugin = self.home.cluster().configure(binary("kubectl-garenne"));
        run(plugin.args(line.split(' ')).args(["-n", self.home.name()])).await
    }

    /// Makes the exchange look as if an operator had served it that records nothing about it.
    pub async fn forget_the_claim(&self) {
        let record = self.vhost.path("exchanges", "garenne.@cluster.default");
        self.vhost.management().delete(&record).await;
        self.forget_the_broker("evx/events").await;
    }

    pub async fn forget_the_broker(&self, exchange: &str) {
        let patch = r#"--patch={"status": {"broker": null}}"#;
        let arguments = [
            "patch",
            exchange,
            "--subresource=status",
            "--type=merge",
            patch,
        ];
        self.home.kubectl(&arguments).await.success();
    }

    /// The lines of /metrics that start so.
    pub async fn metric(&self, start: &str) -> Vec<String> {
        let page = self
            .operator
            .get("/metrics")
            .await
            .unwrap()
            .replace(self.home.name(), "home");
        page.lines()
            .filter(|line| line.starts_with(start))
            .map(Into::into)
            .collect()
    }
}

pub fn text(value: &Value) -> String {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is no string"))
        .into()
}

pub fn user(namespace: &Namespace, kind: &str, name: &str) -> String {
    format!("garenne.default.{}.{kind}.{name}", namespace.name())
}

pub async fn status(namespace: &Namespace, kind: &str, name: &str) -> Value {
    namespace.get(kind, name).await["status"].take()
}

/// Waits until the resource is not Ready for this reason, with `state` as the one true condition.
/// Gives the message.
pub async fn unready(
    namespace: &Namespace,
    kind: &str,
    name: &str,
    state: &str,
    reason: &str,
) -> String {
    let condition = namespace
        .condition(
            kind,
            name,
            json!({"type": state, "status": "True", "reason": reason}),
        )
        .await;
    let status = status(namespace, kind, name).await;
    let holding = status["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|other| other["status"] == "True");
    assert_eq!(holding.count(), 1, "{status}");
    text(&condition["message"])
}

/// Waits for a warning with this reason, and gives its message.
pub async fn warning(namespace: &Namespace, kind: &str, name: &str, reason: &str) -> String {
    eventually_some(&format!("{name} has the warning {reason}"), async || {
        let status = status(namespace, kind, name).await;
        let mut warnings = status["warnings"].as_array()?.iter();
        Some(text(
            &warnings.find(|it| it["reason"] == reason)?["message"],
        ))
    })
    .await
}

pub async fn no_warnings(namespace: &Namespace, kind: &str, name: &str) {
    eventually_eq(&format!("{name} has no warning"), Value::Null, async || {
        status(namespace, kind, name).await["warnings"].take()
    })
    .await;
}

/// Runs the first kubectl command of a message as a person would, by pasting it into a shell.
pub async fn follow_advice(namespace: &Namespace, message: &str, verb: &str) {
    let command = &message[message.find(&format!("kubectl {verb}")).unwrap()..];
    let command = command.split(". ").next().unwrap();
    let mut shell = namespace
        .cluster()
        .configure(std::process::Command::new("/bin/sh"));
    shell.env("PATH", garenne_tests::root().join(".tools/bin"));
    run(shell.args(["-c", command])).await.success();
}

pub async fn gone(namespace: &Namespace, kind: &str, name: &str) {
    eventually_eq(&format!("{kind} {name} goes"), Value::Null, async || {
        namespace.get(kind, name).await
    })
    .await;
}

/// The notes of the Events with this reason about the resources of this name.
pub async fn notes(namespace: &Namespace, name: &str, reason: &str) -> Vec<String> {
    let events = namespace
        .api::<Event>()
        .list(&Default::default())
        .await
        .unwrap()
        .into_iter();
    let about = |event: &Event| {
        event
            .regarding
            .as_ref()
            .and_then(|object| object.name.as_deref())
            == Some(name)
    };
    events
        .filter(|event| about(event) && event.reason.as_deref() == Some(reason))
        .filter_map(|it| it.note)
        .collect()
}

/// Waits for an Event whose note holds `part`.
pub async fn event(namespace: &Namespace, name: &str, reason: &str, part: &str) {
    garenne_tests::within(
        garenne_tests::DEADLINE,
        &format!("a {reason} Event of {name} with {part:?}"),
        async || {
            let notes = notes(namespace, name, reason).await;
            notes
                .iter()
                .any(|note| note.contains(part))
                .then_some(())
                .ok_or(notes)
        },
    )
    .await;
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| message.contains(part)),
        "{message:?} should hold {parts:?}"
    );
}
