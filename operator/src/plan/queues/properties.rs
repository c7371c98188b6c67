//! Seeded histories: specs change under traffic, while the operator, the pods and the broker fail
//! at any step.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use fastrand::Rng;
use garenne_crds::{ConsumedEvent, EventConsumerSpec, TypeName, topology::Hop};
use serde_json::json;

use super::{
    QueueInput, QueuePlan,
    retire::{Step, Timers},
};
use crate::plan::{
    change::Change,
    model::{Model, spec},
    queues,
};

const SEEDS: RangeInclusive<u64> = 1..=60;
const TYPES: [&str; 2] = ["a", "a.b"];
const OWN: &str = "garenne.billing";

struct Simulation {
    rng: Rng,
    broker: Model,
    spec: EventConsumerSpec,
    deleted_at: Option<u64>,
    released: bool,
    /// Whether the status describes the spec.
    observed: bool,
    in_status: BTreeSet<TypeName>,
    timers: Timers,
    /// The types in the binding Secret, and in the copy of it that the pods have.
    offered: BTreeSet<TypeName>,
    mounted: BTreeSet<TypeName>,
    /// The retry steps of each type that have taken a copy since its queues were made.
    used_steps: BTreeSet<(&'static str, u8)>,
    /// Of a hundred: seconds with a new event, handlers that fail, and reconciles that are cut
    /// short.
    traffic: u8,
    failures: u8,
    crashes: u8,
}

impl Simulation {
    fn new(seed: u64, spec: EventConsumerSpec) -> Self {
        let mut simulation = Self {
            rng: Rng::with_seed(seed),
            broker: Model::default(),
            spec,
            deleted_at: None,
            released: false,
            observed: false,
            in_status: BTreeSet::new(),
            timers: Timers::default(),
            offered: BTreeSet::new(),
            mounted: BTreeSet::new(),
            used_steps: BTreeSet::new(),
            traffic: 0,
            failures: 0,
            crashes: 0,
        };
        simulation.broker.apply(&Change::DeclareOwnExchange {
            consumer: "billing".parse().unwrap(),
            owner: "us".into(),
        });
        simulation.reconcile();
        simulation.mounted = simulation.offered.clone();
        simulation
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn plan(&self) -> QueuePlan {
        let name = "billing".parse().unwrap();
        let snapshot = self.broker.snapshot();
        let denied = BTreeSet::new();
        let entry =
            |name: &TypeName| ConsumedEvent::new(name.clone(), <_>::default(), <_>::default());
        let in_status = self
            .in_status
            .iter()
            .map(|name| (name.clone(), entry(name)))
            .collect();
        let input = QueueInput {
            name: &name,
            spec: &self.spec,
            exchange: &"events".parse().unwrap(),
            denied,
            in_status,
            exchange_is_new: false,
            past: queues::ordered::Past::Filling,
        };
        match self.deleted_at {
            Some(at) => queues::clean_up(
                &input,
                &snapshot,
                &self.timers,
                Duration::from_secs(self.broker.now - at),
            ),
            None => queues::converge(&input, &snapshot, &self.timers),
        }
    }

    fn reconcile(&mut self) {
        let plan = self.plan();
        assert_eq!(plan.differences, [""; 0]);
        self.timers = Timers::default();
        let changes = [plan.revocations, plan.changes].concat();
        let cut = self
            .chance(self.crashes)
            .then(|| self.rng.usize(..=changes.len()));
        for change in &changes[..cut.unwrap_or(changes.len())] {
            // Pods do not wait for the operator.
            self.handle();
            if !self.broker.apply(change) {
                return;
            }
        }
        if cut.is_none() {
            self.timers = plan.timers;
            self.observed = true;
            self.released = self.deleted_at.is_some() && !plan.unfinished;
            if self.deleted_at.is_none() {
                let draining = plan
                    .retiring
                    .iter()
                    .filter(|(_, step)| **step == Step::Drain)
                    .map(|(name, _)| name);
                self.offered = self.spec.types().chain(draining).cloned().collect();
                self.in_status = self
                    .spec
                    .types()
                    .chain(plan.retiring.keys())
                    .cloned()
                    .collect();
            }
        }
    }

    /// The pods take and settle messages as the runtime does: a copy that is returned leaves the
    /// original held.
    fn handle(&mut self) {
        for event_type in TYPES {
            let work = format!("billing.{event_type}");
            let subscribed = self.mounted.contains(event_type);
            let Some(queue) = self.broker.queues.get_mut(&work) else {
                self.used_steps.retain(|(other, _)| *other != event_type);
                continue;
            };
            queue.subscribed = subscribed;
            if subscribed {
                queue.unacknowledged += std::mem::take(&mut queue.ready).len();
            }
            for _ in 0..queue.unacknowledged {
                let step = self.rng.u8(1..=3);
                let settled = !self.chance(self.failures)
                    || [step, 1].into_iter().any(|step| {
                        let copies = self.broker.publish(OWN, &Hop::Retry(step).key(event_type));
                        assert!(copies <= 1, "a copy was duplicated");
                        let route = (event_type, step);
                        self.used_steps.extend((copies == 1).then_some(route));
                        assert_eq!(
                            copies == 1,
                            self.used_steps.contains(&route),
                            "{route:?} is unbound"
                        );
                        copies == 1
                    });
                self.broker.queues.get_mut(&work).unwrap().unacknowledged -= usize::from(settled);
            }
        }
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.broker.tick();
            for event_type in TYPES {
                if self.chance(self.traffic) {
                    let wanted = self.observed
                        && self.deleted_at.is_none()
                        && self.spec.types().any(|t| t.as_str() == event_type);
                    let taken = self.broker.publish("events", event_type);
                    assert!(
                        taken == 1 || (taken == 0 && !wanted),
                        "{taken} queues took an event of {event_type}"
                    );
                }
            }
            // The kubelet brings a new binding when it pleases.
            if self.chance(4) {
                self.mounted = self.offered.clone();
            }
            self.handle();
            if self.chance(self.crashes / 10) {
                self.broker.connection_id += 1;
                self.broker
                    .queues
                    .values_mut()
                    .for_each(|queue| queue.sample = Some(0));
            }
            if self.broker.now.is_multiple_of(5) && !self.released {
                self.reconcile();
            }
            assert_eq!(self.broker.lost, 0, "lost at second {}", self.broker.now);
        }
    }

    fn change(&mut self, spec: EventConsumerSpec) {
        while !self.observed {
            self.run(5);
        }
        self.spec = spec;
        self.observed = false;
    }

    fn messages(&self) -> usize {
        self.broker
            .queues
            .values()
            .map(|queue| queue.ready.len() + queue.unacknowledged)
            .sum()
    }
}

fn with(types: &[&str], delays: &[&str]) -> EventConsumerSpec {
    let events: Vec<_> = types.iter().map(|name| json!({"type": name})).collect();
    spec(json!({"events": events, "retry": {"delays": delays}}))
}

fn any_spec(rng: &mut Rng) -> EventConsumerSpec {
    let delays: Vec<_> = (0..rng.usize(1..=3))
        .map(|_| rng.choice(["1s", "5s", "7s", "40s"]).unwrap())
        .collect();
    with(
        rng.choice([&TYPES[..], &TYPES[..1], &TYPES[1..]]).unwrap(),
        &delays,
    )
}

fn after_random_history(seed: u64) -> Simulation {
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let mut simulation = Simulation::new(seed, any_spec(&mut rng));
    for _ in 0..4 {
        simulation.traffic = rng.u8(..20);
        simulation.failures = rng.choice([30, 90, 100]).unwrap();
        simulation.crashes = rng.u8(..30);
        simulation.broker.absent = (rng.u8(..4) == 0).then(|| "node".into());
        simulation.run(rng.u64(..150));
        simulation.change(any_spec(&mut rng));
    }
    simulation.broker.absent = None;
    simulation
}

#[test]
fn any_history_loses_nothing_and_ends_as_a_fresh_install_would() {
    for seed in SEEDS {
        let mut simulation = after_random_history(seed);
        simulation.failures = 0;
        simulation.crashes = 0;
        simulation.run(400);
        // Steps that the spec has dropped stay, with the last delay.
        let mut spec = simulation.spec.clone();
        let delays = &mut spec.retry.delays;
        let listed = delays.len();
        delays.resize(3, delays[listed - 1]);
        let fresh = Simulation::new(0, spec);
        let (queues, routes) = simulation.broker.shape();
        let (fresh_queues, mut fresh_routes) = fresh.broker.shape();
        fresh_routes.retain(|route, _| {
            let is_dropped = (listed + 1..=3).any(|step| route.contains(&format!("retry.{step}")));
            !is_dropped || routes.contains_key(route)
        });
        assert_eq!((queues, routes), (fresh_queues, fresh_routes));
        let plan = simulation.plan();
        assert!(
            plan.changes.is_empty() && plan.revocations.is_empty() && !plan.timers.are_running(),
            "{plan:?}"
        );
    }
}

#[test]
fn a_deletion_ends_loses_nothing_and_leaves_nothing_bound() {
    let mut kept = 0;
    for seed in SEEDS {
        let mut simulation = after_random_history(seed);
        simulation.change(simulation.spec.clone());
        simulation.deleted_at = Some(simulation.broker.now);
        simulation.crashes = 0;
        simulation.offered = BTreeSet::new();
        simulation.run(300);
        assert!(simulation.released);
        assert!(
            simulation
                .broker
                .bindings
                .iter()
                .all(|row| row.source == OWN)
        );
        assert_eq!(
            simulation.broker.owners.is_empty(),
            simulation.broker.queues.is_empty(),
            "the exchange goes with the last queue"
        );
        kept += usize::from(simulation.messages() > 0);
    }
    assert!(
        (1..SEEDS.count()).contains(&kept),
        "the seeds should cover both ends: {kept}"
    );
}

#[test]
fn the_deletion_of_empty_queues_outwaits_a_node_that_is_away() {
    let mut simulation = Simulation::new(0, with(&TYPES, &["5s"]));
    simulation.offered.clear();
    simulation.mounted.clear();
    simulation.broker.absent = Some("node".into());
    simulation.deleted_at = Some(simulation.broker.now);
    simulation.run(200);
    assert!(!simulation.released);
    assert_eq!(simulation.broker.queues.len(), 6);

    simulation.broker.absent = None;
    simulation.run(90);
    assert!(simulation.released);
    assert!(simulation.broker.queues.is_empty());
}

#[test]
fn a_message_that_circles_unseen_keeps_its_queues() {
    for seed in SEEDS {
        let mut simulation = Simulation::new(seed, with(&TYPES, &["1s"]));
        simulation.failures = 100;
        simulation.broker.publish("events", "a");
        simulation.change(with(&TYPES[1..], &["1s"]));
        for _ in 0..300 {
            simulation.run(1);
            // While it moves, every sample may miss it.
            if simulation.mounted.contains("a")
                && simulation
                    .broker
                    .bindings
                    .iter()
                    .any(|row| row.destination == "billing.a.retry")
            {
                simulation
                    .broker
                    .queues
                    .values_mut()
                    .for_each(|queue| queue.sample = Some(0));
            }
        }
        assert_eq!(simulation.messages(), 1);
    }
}

#[test]
fn a_queue_whose_count_is_unknown_is_never_deleted() {
    let mut simulation = Simulation::new(0, with(&TYPES, &["5s"]));
    simulation.change(with(&TYPES[1..], &["7s"]));
    simulation.mounted.clear();
    for _ in 0..100 {
        simulation.broker.now += 5;
        simulation
            .broker
            .queues
            .values_mut()
            .for_each(|queue| queue.sample = None);
        simulation.reconcile();
    }
    assert!(
        ["billing.a", "billing.a.retry", "billing.a.b.retry"]
            .iter()
            .all(|name| simulation.broker.queues.contains_key(*name))
    );
}

#[test]
fn a_restart_of_the_broker_starts_the_wait_over() {
    let mut simulation = Simulation::new(0, with(&TYPES[..1], &["5s"]));
    simulation.change(with(&TYPES[..1], &["7s"]));
    for _ in 0..10 {
        simulation.run(10);
        simulation.broker.connection_id += 1;
    }
    assert_eq!(
        json!(simulation.broker.queues["billing.a.retry"].arguments["x-message-ttl"]),
        5000
    );
    simulation.run(30);
    assert!(!simulation.broker.queues.contains_key("billing.a.retry"));
}

#[test]
fn the_name_of_the_first_retry_queue_is_never_used_again() {
    let mut simulation = Simulation::new(0, with(&TYPES[..1], &["5s"]));
    for delay in ["7s", "5s"] {
        simulation.change(with(&TYPES[..1], &[delay]));
        simulation.run(100);
        assert_eq!(
            Vec::from_iter(simulation.broker.queues.keys()),
            [
                "billing.a",
                "billing.a.dead",
                &format!("billing.a.retry.{delay}")
            ]
        );
    }
}

#[test]
fn under_compatible_the_first_retry_queue_stays_for_other_clients() {
    let compatible = |delay| {
        let retry = json!({"delays": [delay]});
        spec(json!({"events": [{"type": "a"}], "retry": retry, "topology": "Compatible"}))
    };
    let mut simulation = Simulation::new(0, compatible("5s"));
    simulation.change(compatible("7s"));
    simulation.run(200);
    assert_eq!(
        Vec::from_iter(simulation.broker.queues.keys()),
        [
            "billing.a",
            "billing.a.dead",
            "billing.a.retry",
            "billing.a.retry.7s"
        ]
    );
}

#[test]
fn queues_of_a_type_that_it_never_had_are_left_alone() {
    let mut simulation = Simulation::new(0, with(&TYPES[..1], &["5s"]));
    simulation
        .broker
        .queues
        .append(&mut Model::with_queue("billing.other").queues);
    simulation.broker.apply(&Change::Bind {
        exchange: "events".into(),
        key: "other".into(),
        queue: "billing.other".into(),
    });
    simulation.run(100);
    simulation.deleted_at = Some(simulation.broker.now);
    simulation.offered = BTreeSet::new();
    simulation.mounted = BTreeSet::new();
    simulation.run(100);
    assert_eq!(
        Vec::from_iter(simulation.broker.queues.keys()),
        ["billing.other"]
    );
    assert_eq!(simulation.broker.publish("events", "other"), 1);
}
