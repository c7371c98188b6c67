//! A company for the large playground: one exchange, and five teams whose consumers are in every
//! state that the console knows.

use std::time::Duration;

use futures::future::join_all;
use garenne::{Bus, Draft, Event, Failure, Handler, Outcome};
use garenne_tests::{BindingFolder, Namespace};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::State::*;
use crate::sandbox::Sandbox;

const PLATFORM: &str = "platform";
const EXCHANGE: &str = "company-events";
const FIRST_EVENTS: u32 = 12;
const BACKLOG: u32 = 900;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Healthy,
    Suspended,
    NoPod,
    Dying,
    Retrying,
    /// Slower than its events arrive.
    Slow,
    /// Faster, and behind.
    CatchingUp,
    /// It holds its subscription, and takes nothing.
    Stuck,
    Blocked,
    /// It asks for a type that `access` does not grant.
    Denied,
    /// With dead letters and events left.
    Deleted,
}

struct Team {
    namespace: &'static str,
    publishes: &'static [&'static str],
    /// Each with its one entry.
    consumers: &'static [(&'static str, &'static str, State)],
}

const TEAMS: [Team; 5] = [
    Team {
        namespace: "orders",
        publishes: &[
            "orders.order.placed",
            "orders.order.cancelled",
            "orders.cart.abandoned",
        ],
        consumers: &[
            ("order-history", "orders.order.*", Healthy),
            ("order-status", "logistics.parcel.*", Healthy),
            ("payment-watcher", "payments.charge.*", Healthy),
            ("refund-closer", "payments.refund.issued", Dying),
            ("stock-reservations", "orders.order.placed", Healthy),
            ("address-cache", "customers.address.changed", Healthy),
            ("returns", "logistics.parcel.returned", NoPod),
            ("legacy-export", "orders.order.cancelled", Deleted),
        ],
    },
    Team {
        namespace: "payments",
        publishes: &[
            "payments.charge.captured",
            "payments.charge.failed",
            "payments.refund.issued",
        ],
        consumers: &[
            ("charger", "orders.order.placed", Healthy),
            ("refunder", "orders.order.cancelled", Retrying),
            ("ledger", "payments.charge.captured", Blocked),
            ("fraud-scoring", "orders.order.placed", Slow),
            ("dunning", "payments.charge.failed", Healthy),
            (
                "cross-border-value-added-tax-reconciliation",
                "payments.charge.*",
                Healthy,
            ),
            ("payroll-audit", "hr.salary.paid", Denied),
            ("chargebacks", "payments.refund.issued", Healthy),
        ],
    },
    Team {
        namespace: "logistics",
        publishes: &[
            "logistics.parcel.shipped",
            "logistics.parcel.delivered",
            "logistics.parcel.returned",
        ],
        consumers: &[
            ("picking", "payments.charge.captured", Healthy),
            ("labels", "orders.order.placed", Stuck),
            ("carrier-booking", "orders.order.placed", Healthy),
            ("customs", "logistics.parcel.shipped", Dying),
            ("route-planner", "customers.address.changed", Healthy),
            ("restocking", "logistics.parcel.returned", Healthy),
            ("cancellations", "orders.order.cancelled", Healthy),
            ("proof-of-delivery", "logistics.parcel.delivered", Suspended),
        ],
    },
    Team {
        namespace: "customers",
        // Nobody takes the last.
        publishes: &[
            "customers.account.opened",
            "customers.address.changed",
            "customers.consent.withdrawn",
        ],
        consumers: &[
            ("welcome-mail", "customers.account.opened", Healthy),
            ("confirmation-mail", "orders.order.placed", Healthy),
            ("tracking-mail", "logistics.parcel.shipped", Retrying),
            ("cart-reminder", "orders.cart.abandoned", Suspended),
            ("loyalty", "payments.charge.captured", Healthy),
            ("reviews", "logistics.parcel.delivered", Healthy),
            ("support-timeline", "orders.order.*", Healthy),
            ("crm-sync", "customers.account.*", NoPod),
        ],
    },
    Team {
        namespace: "analytics",
        publishes: &["analytics.page.viewed"],
        consumers: &[
            ("warehouse-loader", "analytics.page.viewed", CatchingUp),
            ("revenue", "payments.*", Healthy),
            ("funnels", "orders.*", Healthy),
            ("delivery-times", "logistics.*", Healthy),
            ("cohorts", "customers.account.opened", Healthy),
            ("search-ranking", "analytics.page.viewed", Healthy),
            ("forecasts", "orders.order.placed", Healthy),
            ("price-alerts", "catalog.price.changed", Healthy),
        ],
    },
];

/// Sets it up, and gives what keeps its handlers and its traffic running.
pub async fn seed(sandbox: &Sandbox) -> impl Sized {
    let platform = Namespace::create(sandbox.cluster(), PLATFORM).await;
    let vhost = sandbox.broker.vhost().await;
    let mut granted = Vec::from_iter(TEAMS.iter().map(|team| format!("{}.*", team.namespace)));
    granted.push("catalog.*".into());
    let access = json!({"access": [{"namespace": "*", "consume": granted, "publish": granted}]});
    platform.apply_exchange(EXCHANGE, &vhost, access).await;
    let bindings = BindingFolder::empty();
    let namespaces = join_all(TEAMS.iter().map(|team| team.apply(sandbox, &bindings))).await;

    let bus = Bus::builder().bindings(bindings.path()).build().await;
    let bus = bus.expect("the bindings are valid");
    let mut running = Vec::new();
    let mut hung = Vec::new();
    for &(name, entry, state) in TEAMS.iter().flat_map(|team| team.consumers) {
        match state {
            NoPod | Denied | Deleted => {}
            Stuck => {
                let channel = vhost.channel().await;
                let (queue, (options, none)) = (format!("{name}.{entry}"), Default::default());
                let deliveries = channel.basic_consume(queue.into(), "".into(), options, none);
                hung.push((deliveries.await.expect("its queue is there"), channel));
            }
            _ => {
                let handler = Handler::json(entry, move |event| handle(state, event));
                let consumer = bus.consumer(name).expect("it has a binding");
                running.push(consumer.with(handler).start().expect("its handler fits"));
            }
        }
    }
    for (team, namespace) in TEAMS.iter().zip(&namespaces) {
        for &event_type in team.publishes {
            let count = if team.namespace == "analytics" {
                BACKLOG
            } else {
                FIRST_EVENTS
            };
            publish(&bus, event_type, 0..count).await;
        }
        for (name, entry, _) in team.consumers.iter().filter(|it| it.2 == Deleted) {
            let dead = format!("{name}.{entry}.dead");
            vhost.publish("", &dead, "{}", Default::default()).await;
            namespace.delete("EventConsumer", name).await;
        }
    }
    let publishing = bus.clone();
    let traffic = tokio::spawn(async move {
        for number in FIRST_EVENTS.. {
            publish(&publishing, "orders.order.placed", number..number + 1).await;
            sleep(Duration::from_secs(2)).await;
        }
    });
    (
        AbortOnDropHandle::new(traffic),
        running,
        hung,
        bus,
        bindings,
        vhost,
    )
}

impl Team {
    async fn apply(&self, sandbox: &Sandbox, bindings: &BindingFolder) -> Namespace {
        let namespace = Namespace::create(sandbox.cluster(), self.namespace).await;
        let spec = |entries: &[&str], mut more: Value| {
            more["exchangeRef"] = json!({"name": EXCHANGE, "namespace": PLATFORM});
            more["events"] = entries.iter().map(|entry| json!({"type": entry})).collect();
            more
        };
        let publisher = spec(self.publishes, json!({}));
        namespace
            .apply_spec("EventPublisher", self.namespace, publisher)
            .await;
        let mut served = vec![("Publisher", self.namespace)];
        for &(name, entry, state) in self.consumers {
            namespace
                .apply_spec("EventConsumer", name, spec(&[entry], state.spec()))
                .await;
            served.extend((state != Denied).then_some(("Consumer", name)));
        }
        for (role, name) in served {
            namespace.ready(&format!("Event{role}"), name).await;
            let secret = format!("garenne-{}-{name}", role.to_lowercase());
            let files = namespace.secret(&secret).await;
            bindings.mount(name, files.expect("a Ready resource has a binding"));
        }
        namespace
    }
}

impl State {
    fn spec(self) -> Value {
        match self {
            Suspended => json!({"suspend": true}),
            Retrying => json!({"retry": {"delays": ["1h"]}}),
            Slow | CatchingUp => json!({"prefetch": 1}),
            Blocked => json!({"ordering": {}}),
            Deleted => json!({"deletionPolicy": "Retain"}),
            _ => json!({"retry": {"delays": ["1m"]}}),
        }
    }
}

async fn handle(state: State, event: Event<Value>) -> Outcome {
    let is_odd_one = event.payload["amount"] == "-1";
    match state {
        Dying | Blocked if is_odd_one => return Err(Failure::reject("NEGATIVE_AMOUNT")),
        Retrying if is_odd_one => return Err(Failure::retry("PARTNER_TIMEOUT")),
        Slow => sleep(Duration::from_secs(5)).await,
        CatchingUp => sleep(Duration::from_secs(1)).await,
        _ => {}
    }
    Ok(())
}

async fn publish(bus: &Bus, event_type: &'static str, numbers: std::ops::Range<u32>) {
    let drafts = numbers.map(|number| {
        let amount = if number == 1 { "-1" } else { "42.50" };
        let draft = Draft::json(event_type, 1, &json!({"number": number, "amount": amount}));
        draft.key(format!("account-{}", number % 4))
    });
    let team = event_type.split('.').next().unwrap_or_default();
    let publisher = bus.publisher(team).expect("it has a binding");
    let published = publisher.publish_batch(Vec::from_iter(drafts)).await;
    published.expect("the broker confirms");
}
