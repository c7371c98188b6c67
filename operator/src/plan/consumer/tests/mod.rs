mod deletion;
mod ordered;

use garenne_crds::binding::Kind;
use serde_json::{Value, json};

use super::{peers::Namesake, *};
use crate::plan::{
    exchange::deletion::Circumstances,
    model::{Model, exchange_spec, scope, spec},
    user::{AppLogin, password::Password},
};

const USER: &str = "garenne.default.shop.consumer.billing";

/// The EventConsumer `shop/billing` on a broker in memory.
struct Fixture {
    broker: Model,
    spec: EventConsumerSpec,
    status: EventConsumerStatus,
    /// The grant of its namespace.
    grant: Value,
    peers: Peers,
    timers: Timers,
}

impl Fixture {
    fn new(fields: Value, grant: Value) -> Self {
        Self {
            broker: Model::default(),
            spec: spec(fields),
            status: EventConsumerStatus::default(),
            grant,
            peers: Peers::default(),
            timers: Timers::default(),
        }
    }

    /// Ready with the types `a` and `b`, and the result `r`.
    fn ready() -> Self {
        let mut fixture = Self::new(
            json!({"events": [{"type": "a"}, {"type": "b"}], "resultType": "r"}),
            json!({"consume": ["*"], "publish": ["*"]}),
        );
        assert_eq!(fixture.reconcile().problem, None);
        fixture
    }

    fn reconcile(&mut self) -> ConsumerPlan {
        self.reconcile_with(|_| {})
    }

    fn plan<P>(&self, plan: impl FnOnce(&Consumer, &AppUser, &Snapshot) -> P) -> P {
        let mut grant = self.grant.clone();
        grant["namespace"] = json!("shop");
        let key = Key::new("shop", "billing");
        let consumer = Consumer {
            scope: &scope(),
            key: &key,
            created: None,
            name: &"billing".parse().unwrap(),
            spec: &self.spec,
            status: &self.status,
            exchange: &"events".parse().unwrap(),
            access: Access {
                exchange: &exchange_spec(json!([grant])),
                home: "platform",
                namespace: "shop",
            },
            timers: &self.timers,
            grace_period: Duration::from_secs(300),
            is_past_filled: false,
        };
        let user = AppUser {
            name: scope().user(Kind::Consumer, &key),
            login: Ok(AppLogin::Issued(Password("secret".into()))),
        };
        plan(&consumer, &user, &self.broker.snapshot())
    }

    /// `meanwhile` runs after each change.
    fn reconcile_with(&mut self, mut meanwhile: impl FnMut(&mut Model)) -> ConsumerPlan {
        let plan = self.plan(|it, user, snapshot| it.converge(user, &self.peers, snapshot));
        self.timers = plan.queues.timers.clone();
        for change in &plan.changes {
            assert!(self.broker.apply(change), "{change}");
            meanwhile(&mut self.broker);
        }
        if let Some(served) = &plan.served {
            self.status.owns_queues = true;
            self.status.events = served.events.clone();
        }
        plan
    }

    /// A new resource of the same name.
    fn anew(&self, fields: Value) -> Self {
        Self {
            broker: self.broker.clone(),
            ..Self::new(fields, self.grant.clone())
        }
    }

    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs(self.broker.now)
    }

    /// Runs its finalizer.
    fn delete(&mut self) {
        let changes = self.plan(|it, user, snapshot| it.clean_up(&user.name, snapshot, self.now()));
        assert!(changes.iter().all(|change| self.broker.apply(change)));
        self.timers = Timers::default();
    }

    /// What its EventExchange would do now. `None` if there is no record.
    fn plan_sweep(&self, is_gone: bool) -> Option<QueuePlan> {
        self.plan(|it, _, snapshot| {
            let circumstances = Circumstances {
                exchange: it.exchange,
                access: Some(it.access),
                is_gone,
                now: self.now(),
                timers: &self.timers,
            };
            Some(Record::of("billing", snapshot)?.sweep(&circumstances, snapshot))
        })
    }

    /// Lets these seconds pass after its deletion. Gives whether the sweep has ended.
    fn sweep(&mut self, seconds: u64) -> bool {
        for _ in 0..seconds / 5 {
            if let Some(plan) = self.plan_sweep(true) {
                let is_applied = plan.changes.iter().all(|it| self.broker.apply(it));
                self.timers = if is_applied {
                    plan.timers
                } else {
                    Timers::default()
                };
            }
            (0..5).for_each(|_| self.broker.tick());
        }
        self.plan_sweep(true).is_none()
    }

    fn read_permission(&self) -> &str {
        &self.broker.users[USER].permissions.as_ref().unwrap().read
    }
}

fn reason(plan: &ConsumerPlan) -> Option<Reason> {
    plan.problem.as_ref().map(|problem| problem.reason)
}

#[test]
fn a_second_reconcile_changes_nothing() {
    let changes = Fixture::ready().reconcile().changes;
    assert!(!changes.iter().any(Change::alters), "{changes:?}");
}

#[test]
fn a_new_consumer_that_asks_for_too_much_gets_nothing() {
    let fields = json!({"events": [{"type": "a"}, {"type": "b"}]});
    let plan = Fixture::new(fields, json!({"consume": ["a"]})).reconcile();
    assert_eq!(reason(&plan), Some(Reason::AccessDenied));
    assert_eq!(plan.changes, []);
    assert!(plan.served.is_none());
}

#[test]
fn without_access_it_does_not_learn_that_the_name_is_taken() {
    let mut fixture = Fixture::new(json!({"events": [{"type": "a"}]}), json!({}));
    fixture.broker = Model::with_queue("billing.a");
    assert_eq!(reason(&fixture.reconcile()), Some(Reason::AccessDenied));
    fixture.grant = json!({"consume": ["a"]});
    assert_eq!(reason(&fixture.reconcile()), Some(Reason::NameTaken));
}

#[test]
fn narrowed_access_unbinds_the_type_and_keeps_its_queues_and_the_rest() {
    let mut fixture = Fixture::ready();
    fixture.grant = json!({"consume": ["a"], "publish": ["r"]});
    let plan = fixture.reconcile();
    assert_eq!(reason(&plan), Some(Reason::AccessDenied));
    assert!(plan.revokes);
    assert_eq!(fixture.read_permission(), r"^(billing\.a)(\.dead)?$");
    assert_eq!(fixture.broker.publish("events", "a"), 1);
    assert_eq!(fixture.broker.publish("events", "b"), 0);
    assert!(fixture.broker.queues.contains_key("billing.b"));
}

#[test]
fn a_tenant_cannot_keep_a_permission_by_stalling_its_resource() {
    let mut fixture = Fixture::ready();
    fixture.spec = spec(json!({"events": [{"type": "b"}], "topology": "Compatible"}));
    fixture.grant = json!({});
    assert!(fixture.reconcile().revokes);
    assert_eq!(fixture.read_permission(), "^$");
    assert_eq!(fixture.broker.publish("events", "a"), 0);
    assert_eq!(fixture.broker.publish("events", "b"), 0);
}

#[test]
fn a_type_whose_result_is_denied_stays_bound_and_is_hidden_from_pods() {
    let mut fixture = Fixture::ready();
    fixture.grant = json!({"consume": ["*"]});
    let binding = fixture.reconcile().served.unwrap().binding;
    assert_eq!(binding.consumer.unwrap().events, []);
    assert_eq!(fixture.broker.publish("events", "a"), 1);
}

#[test]
fn a_name_is_adopted_only_with_a_grant_and_its_queues_stay_bound() {
    let mut fixture = Fixture::ready();
    let old_owner = "default/old/billing";
    let owners = &mut fixture.broker.owners;
    owners.insert("garenne.billing".into(), old_owner.into());
    let namesakes = &mut fixture.peers.namesakes;
    namesakes.insert(Key::new("old", "billing"), Namesake::default());

    let refused = fixture.reconcile();
    assert_eq!(reason(&refused), Some(Reason::NameTaken));
    assert_eq!(refused.changes, [Change::DeleteUser(USER.into())]);

    fixture.grant["adopt"] = json!(["billing"]);
    let adopted = fixture.reconcile();
    let expected = Ownership::Replace(Some(old_owner.into()));
    assert_eq!(adopted.ownership, expected);
    let unbinds = |change: &Change| matches!(change, Change::Unbind(_));
    assert!(!adopted.changes.iter().any(unbinds));
    assert_eq!(fixture.broker.publish("garenne.billing", "dead.a"), 1);
}

#[test]
fn a_binding_to_another_exchange_goes_when_that_exchange_denies_the_type() {
    let mut fixture = Fixture::ready();
    for event_type in ["a", "b"] {
        let queue = format!("billing.{event_type}");
        fixture
            .broker
            .apply(&Change::bind("old", event_type, &queue));
    }
    let denied = ["a".parse().unwrap()].into();
    fixture.peers.denied_elsewhere.insert("old".into(), denied);
    fixture.reconcile();
    assert_eq!(fixture.broker.publish("old", "a"), 0);
    assert_eq!(fixture.broker.publish("old", "b"), 1);
}

#[test]
fn a_widened_pattern_reaches_no_exchange_and_ends_with_its_grant() {
    let types = (0..100).map(|n| json!({"type": format!("a.b{}.happened-once-{n}", n % 2)}));
    let fields = json!({"events": Vec::from_iter(types)});
    let mut fixture = Fixture::new(fields, json!({"consume": ["a.*"]}));
    assert_eq!(fixture.reconcile().problem, None);
    let widened = r"^(billing\.a\.b0\..*|billing\.a\.b1\..*)(\.dead)?$";
    assert_eq!(fixture.read_permission(), widened);
    assert!(!fixture.reconcile().changes.iter().any(Change::alters));

    let exchanges = &mut fixture.broker.owners;
    exchanges.insert("billing.a.b1.log".into(), "somebody".into());
    assert!(fixture.reconcile().revokes);
    let around = r"^(billing\.a\.b0\..*|billing\.a\.b1\.h.*)(\.dead)?$";
    assert_eq!(fixture.read_permission(), around);

    fixture.grant = json!({"consume": ["a.b0.*"]});
    assert!(fixture.reconcile().revokes);
    assert!(!fixture.read_permission().contains("b1"));
}

fn entries(types: &[&str]) -> Value {
    json!({"events": Vec::from_iter(types.iter().map(|name| json!({"type": name})))})
}

fn ready_with(types: &[&str], consume: &[&str]) -> Fixture {
    let mut fixture = Fixture::new(entries(types), json!({"consume": consume}));
    assert_eq!(fixture.reconcile().problem, None);
    fixture
}

#[test]
fn a_wildcard_may_read_just_its_own_queues_and_is_not_revoked_for_them() {
    for (entry, read) in [
        ("a.*", r"^(billing\.a\.\*)(\.dead)?$"),
        ("*", r"^(billing\.\*)(\.dead)?$"),
    ] {
        let mut fixture = ready_with(&[entry], &[entry]);
        assert_eq!(fixture.read_permission(), read);
        let changes = fixture.reconcile().changes;
        assert!(!changes.iter().any(Change::alters), "{changes:?}");
    }
}

#[test]
fn an_entry_that_is_replaced_takes_events_until_its_successors_do() {
    let steps: [&[&str]; 5] = [
        &["a.*"],
        &["*"],
        &["a.b.*", "a.c"],
        &["a.*"],
        &["a.b.c", "a.c"],
    ];
    let mut fixture = ready_with(&["a.b.c", "a.c"], &["*"]);
    for types in steps {
        fixture.spec = spec(entries(types));
        fixture.reconcile_with(|broker| {
            assert_ne!(broker.publish("events", "a.b.c"), 0, "{types:?}");
            assert_ne!(broker.publish("events", "a.c"), 0, "{types:?}");
        });
        assert_eq!(fixture.broker.publish("events", "a.b.c"), 1, "{types:?}");
        assert_eq!(fixture.broker.publish("events", "a.c"), 1, "{types:?}");
    }
    assert_eq!(fixture.broker.publish("events", "a.d"), 0);
}

#[test]
fn a_successor_that_cannot_be_served_leaves_the_old_entry_bound_for_as_long_as_access_allows() {
    let denied = entries(&["a.*"]);
    let stalled = json!({"events": [{"type": "a.*"}, {"type": "c"}], "topology": "Compatible"});
    for (fields, grant, why) in [
        (denied, "a.b", Reason::AccessDenied),
        (stalled, "*", Reason::ArgumentsDiffer),
    ] {
        let mut fixture = ready_with(&["a.b", "c", "d"], &[grant, "c", "d"]);
        fixture.spec = spec(fields);
        assert_eq!(reason(&fixture.reconcile()), Some(why));
        assert_eq!(fixture.broker.publish("events", "a.b"), 1);
        assert_eq!(fixture.broker.publish("events", "a.other"), 0);
        assert_eq!(fixture.broker.publish("events", "d"), 0);

        fixture.grant = json!({"consume": ["c"]});
        fixture.reconcile();
        assert_eq!(fixture.broker.publish("events", "a.b"), 0);
    }
}

#[test]
fn a_retiring_entry_keeps_its_own_settings_and_retry_queues() {
    let own = json!({
        "type": "a.*",
        "format": "CloudEvents",
        "retry": {"maxAttempts": 2, "delays": ["7s", "1m"]},
        "prefetch": 50,
        "concurrency": 20,
        "rateLimit": "5/s",
        "suspend": true,
    });
    let fields = json!({"events": [{"type": "b"}, own]});
    let mut fixture = Fixture::new(fields, json!({"consume": ["*"]}));
    let told = |plan: ConsumerPlan| {
        plan.served
            .unwrap()
            .binding
            .consumer
            .unwrap()
            .events
            .remove(1)
    };
    let mut expected = told(fixture.reconcile());
    expected.retiring = true;
    fixture.broker.publish("events", "a.b");
    (0..5).for_each(|_| fixture.broker.tick());
    let queues = Vec::from_iter(fixture.broker.queues.keys().cloned());
    assert!(
        queues.contains(&"billing.a.*.retry.1m".into()),
        "{queues:?}"
    );

    fixture.spec = spec(entries(&["b"]));
    for _ in 0..2 {
        assert_eq!(told(fixture.reconcile()), expected);
        assert_eq!(
            Vec::from_iter(fixture.broker.queues.keys().cloned()),
            queues
        );
    }
}
