use fastrand::Rng;

use super::*;

const DEAD: &str = "billing.@ordered.dead";
const NOTICES: &str = "billing.@ordered.blocked";

fn fields(types: &[&str], partitions: u8) -> Value {
    let mut fields = entries(types);
    fields["ordering"] = json!({"partitions": partitions});
    fields
}

fn ready(fields: Value) -> Fixture {
    let mut fixture = Fixture::new(fields, json!({"consume": ["*"]}));
    assert_eq!(fixture.reconcile().problem, None);
    fixture
}

fn partition(number: u8) -> String {
    format!("billing.@ordered.{number}")
}

impl Fixture {
    fn route(&self, event_type: &str, bucket: u8) -> Vec<String> {
        Vec::from_iter(self.broker.route("events", event_type, Some(bucket)))
    }

    fn fill(&mut self, queue: &str, messages: usize) {
        self.broker.queues.get_mut(queue).unwrap().ready = vec![self.broker.now; messages];
    }

    /// Reconciles every 5 seconds, and gives the types that pods are then told of.
    fn run(&mut self, seconds: u64) -> Vec<String> {
        for _ in 0..seconds / 5 {
            (0..5).for_each(|_| self.broker.tick());
            self.reconcile();
        }
        let consumer = self.reconcile().served.unwrap().binding.consumer.unwrap();
        Vec::from_iter(consumer.events.iter().map(|it| it.event_type.to_string()))
    }
}

#[test]
fn no_event_is_taken_before_every_bucket_has_its_partition() {
    for partitions in [1, 3, 64] {
        let mut fixture = Fixture::new(fields(&["a"], partitions), json!({"consume": ["a"]}));
        fixture.reconcile_with(|broker| {
            if broker.bindings.iter().any(|row| row.source == "events") {
                for bucket in 0..64 {
                    let queues = Vec::from_iter(broker.route("events", "a", Some(bucket)));
                    assert_eq!(queues, [partition(bucket % partitions)]);
                }
            }
        });
        assert_eq!(fixture.broker.publish("events", "a"), 1);
        let changes = fixture.reconcile().changes;
        assert!(!changes.iter().any(Change::alters), "{changes:?}");
    }
}

#[test]
fn any_history_of_entries_drift_and_crashes_misses_no_event_and_ends_as_a_fresh_install() {
    let specs: [&[&str]; 4] = [&["a.b"], &["a.b", "c"], &["a.*"], &["*"]];
    for seed in 1..=30 {
        let mut rng = Rng::with_seed(seed);
        let partitions = rng.u8(1..5);
        let mut fixture = ready(fields(specs[0], partitions));
        let mut types = specs[0];
        for _ in 0..6 {
            types = rng.choice(specs).unwrap();
            fixture.spec = spec(fields(types, partitions));
            let bindings = &mut fixture.broker.bindings;
            bindings.retain(|row| row.arguments.is_empty() || rng.u8(..10) > 0);
            let plan = fixture.plan(|it, user, now| it.converge(user, &fixture.peers, now));
            for change in &plan.changes[..rng.usize(..=plan.changes.len())] {
                fixture.broker.apply(change);
                assert_eq!(fixture.route("a.b", rng.u8(..64)).len(), 1, "seed {seed}");
            }
        }
        assert_eq!(fixture.run(60), types, "seed {seed}");
        let fresh = ready(fields(types, partitions));
        assert_eq!(
            fixture.broker.bindings, fresh.broker.bindings,
            "seed {seed}"
        );
    }
}

#[test]
fn a_removed_type_retires_once_each_partition_was_empty_and_no_letter_can_be_replayed() {
    let mut fixture = ready(fields(&["a", "b"], 2));
    fixture.run(10);
    // Its sample is still 0.
    fixture.fill(&partition(1), 1);
    fixture.spec = spec(fields(&["a"], 2));
    assert_eq!(fixture.run(0), ["a", "b"]);
    assert_eq!(fixture.route("b", 1), [""; 0]);
    assert_eq!(fixture.run(300), ["a", "b"]);

    fixture.fill(&partition(1), 0);
    fixture.fill(DEAD, 1);
    assert_eq!(fixture.run(300), ["a", "b"]);
    fixture.fill(DEAD, 0);
    fixture.broker.absent = Some("node".into());
    assert_eq!(fixture.run(300), ["a", "b"]);
    fixture.broker.absent = None;

    // Other types keep them from ever being empty together.
    fixture.fill(&partition(1), 1);
    assert_eq!(fixture.run(60), ["a", "b"]);
    fixture.fill(&partition(0), 1);
    fixture.run(10);
    fixture.fill(&partition(1), 0);
    assert_eq!(fixture.run(25), ["a"]);
    assert_eq!(fixture.status.events.len(), 1);
}

#[test]
fn narrowed_access_unbinds_a_type_and_the_last_one_takes_the_permission_along() {
    let mut fixture = ready(fields(&["a", "b"], 2));
    fixture.grant = json!({"consume": ["a"]});
    let plan = fixture.reconcile();
    assert_eq!(
        (reason(&plan), plan.revokes),
        (Some(Reason::AccessDenied), false)
    );
    assert_eq!(fixture.run(0), ["a"]);
    assert_eq!(
        [fixture.route("a", 1), fixture.route("b", 1)].concat(),
        [partition(1)]
    );

    fixture.grant = json!({});
    assert!(fixture.reconcile().revokes);
    assert_eq!(fixture.read_permission(), "^$");
    assert_eq!(fixture.route("a", 1), [""; 0]);
}

#[test]
fn a_binding_to_another_exchange_goes_when_that_exchange_denies_the_type() {
    let mut fixture = ready(fields(&["a.*", "b"], 1));
    for key in ["a.*.#", "b"] {
        fixture
            .broker
            .apply(&Change::bind("old", key, &partition(0)));
    }
    let denied = [TypeName::entry("a.*").unwrap()].into();
    fixture.peers.denied_elsewhere.insert("old".into(), denied);
    fixture.reconcile();
    assert_eq!(
        ["a.b", "b"].map(|key| fixture.broker.publish("old", key)),
        [0, 1]
    );
}

#[test]
fn a_partition_that_went_while_a_node_is_away_waits_and_the_first_takes_its_events() {
    let mut fixture = ready(fields(&["a"], 2));
    fixture.broker.apply(&Change::DeleteQueue(partition(1)));
    fixture.broker.absent = Some("node".into());
    assert_eq!(reason(&fixture.reconcile()), Some(Reason::NodeDown));
    assert_eq!(fixture.route("a", 1), [partition(0)]);
    fixture.broker.absent = None;
    assert_eq!(fixture.reconcile().problem, None);
    assert_eq!(fixture.route("a", 1), [partition(1)]);
}

#[test]
fn a_deletion_takes_all_queues_or_none_and_none_while_a_node_is_away() {
    for (policy, filled, goes) in [
        ("DeleteIfEmpty", "billing.@ordered.1.suspects", true),
        ("DeleteIfEmpty", NOTICES, true),
        ("DeleteIfEmpty", "billing.@ordered.1", false),
        ("DeleteIfEmpty", DEAD, false),
        ("Delete", DEAD, true),
    ] {
        let mut fields = fields(&["a"], 2);
        fields["deletionPolicy"] = json!(policy);
        fields["deletionGracePeriod"] = json!("0s");
        let mut fixture = ready(fields);
        fixture.fill(filled, 1);
        fixture.broker.absent = Some("node".into());
        fixture.delete();
        assert_eq!(fixture.sweep(100), !goes, "{filled}");
        assert_eq!(fixture.route("a", 1), [""; 0]);
        fixture.broker.absent = None;
        assert!(fixture.sweep(60));
        let broker = &fixture.broker;
        let left = [
            broker.queues.len(),
            broker.exchanges.len(),
            broker.owners.len(),
        ];
        assert_eq!(left, if goes { [0; 3] } else { [8, 2, 1] }, "{filled}");
    }
}

#[test]
fn queues_that_were_made_for_another_order_stall_a_new_resource_which_leaves_them_alone() {
    let mut wider = fields(&["a"], 2);
    wider["ordering"]["window"] = json!(20);
    for (old, mut new, said) in [
        (
            entries(&["b"]),
            fields(&["a"], 1),
            "billing.b was made without ordering",
        ),
        (
            fields(&["a"], 2),
            entries(&["a"]),
            "billing.@ordered.0 was made for ordering",
        ),
        (
            fields(&["a"], 2),
            fields(&["b"], 4),
            "for partitions: 2, and the spec has 4",
        ),
        (
            fields(&["a"], 2),
            fields(&["a"], 1),
            "for partitions: 2, and the spec has 1",
        ),
        (
            fields(&["a"], 2),
            wider,
            "for window: 2000, and the spec has 20",
        ),
    ] {
        let before = ready(old);
        new["deletionPolicy"] = json!("Delete");
        let mut fixture = before.anew(new);
        let problem = fixture.reconcile().problem.unwrap();
        assert_eq!(problem.reason, Reason::ArgumentsDiffer);
        assert!(problem.message.contains(said), "{problem}");
        fixture.delete();
        assert!(fixture.sweep(5));
        assert_eq!(fixture.broker.bindings, before.broker.bindings, "{said}");
        assert!(fixture.broker.queues.keys().eq(before.broker.queues.keys()));

        fixture.grant = json!({});
        fixture.reconcile();
        assert!(
            fixture
                .broker
                .bindings
                .iter()
                .all(|row| row.source != "events")
        );
    }
}

#[test]
fn a_new_resource_retires_the_types_that_its_predecessor_left_bound() {
    let mut fixture = ready(fields(&["a", "b.*"], 2)).anew(fields(&["a"], 2));
    fixture.fill(&partition(1), 1);
    assert_eq!(fixture.run(100), ["a", "b.*"]);
    assert_eq!(
        fixture.status.events[1].delivery,
        DeliveryGuarantee::AtLeastOnce
    );
    assert_eq!(fixture.route("b.c", 1), [""; 0]);
}

#[test]
fn an_exchange_that_its_read_permission_would_match_takes_that_permission() {
    let mut fixture = ready(fields(&["a"], 1));
    let exchanges = &mut fixture.broker.owners;
    exchanges.insert("billing.@ordered.log".into(), "somebody".into());
    let plan = fixture.reconcile();
    assert_eq!(
        (reason(&plan), plan.revokes),
        (Some(Reason::NameTaken), true)
    );
    assert_eq!(fixture.read_permission(), "^$");
}

#[test]
fn partitions_keep_their_window_and_the_binding_has_the_lowest_version_that_says_it() {
    let served = |fixture: &mut Fixture, prefetch: u16| {
        fixture.spec.prefetch = prefetch.into();
        let plan = fixture.reconcile();
        assert_eq!(plan.problem, None);
        let binding = plan.served.unwrap().binding;
        (binding.version, binding.consumer.unwrap().window())
    };
    assert_eq!(served(&mut ready(fields(&["a"], 2)), 10), (2, 2000));

    let mut narrow = fields(&["a"], 2);
    narrow["ordering"]["window"] = json!(10);
    let mut successor = ready(narrow.clone()).anew(fields(&["a"], 2));
    for number in 0..2 {
        let notes = format!("{}.suspects", partition(number));
        successor.broker.apply(&Change::DeleteQueue(notes));
    }
    assert_eq!(served(&mut successor, 50), (2, 10));

    // As release aae8bdc made them for a prefetch of 10.
    let mut stored = ready(narrow).anew(fields(&["a"], 2));
    for queue in stored.broker.queues.values_mut() {
        queue.arguments.remove("x-garenne-window");
        queue.arguments.remove("x-consumer-timeout");
    }
    assert_eq!(served(&mut stored, 10), (1, 10));
    assert_eq!(served(&mut stored, 50), (2, 10));
    assert_eq!(served(&mut stored, 10), (1, 10));
}
