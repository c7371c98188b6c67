//! Events that always say `unavailable`, beside healthy ones and beside real outages.

use std::{future::ready, time::Duration};

use garenne::{Draft, Event, Failure, Fate, Handler, Outcome, WithState};
use garenne_tests::{eventually, eventually_eq};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{rig::*, world::*};

const SECOND: Duration = Duration::from_secs(1);
/// Events from this number on always fail.
const BAD: u32 = 1_000_000;

contract!(
    ten_events_that_always_say_unavailable_die_and_hold_up_no_other,
    thirty_bad_events_among_three_hundred_die_although_they_can_trip_the_breaker,
);

struct Shop {
    world: World,
    /// Each healthy event's number, and when it was handled.
    handled: Seen<(u32, Instant)>,
    is_simulated: bool,
}

impl Shop {
    async fn new(queues: Queues, changes: Value) -> Self {
        Self {
            world: World::new(queues, changes).await,
            handled: Seen::new(),
            is_simulated: queues == Queues::Memory,
        }
    }

    fn start(&self, failure: Failure) {
        let handled = self.handled.clone();
        self.world
            .start([Handler::new(async move |event: Event<Placed>| {
                sleep(SECOND / 500).await;
                if event.payload.0 >= BAD {
                    return Err(failure);
                }
                handled.push((event.payload.0, Instant::now()));
                Ok(())
            })]);
    }

    async fn publish(&self, numbers: impl IntoIterator<Item = u32>) {
        let draft = |number: u32| Draft::new(&Placed(number)).key(number.to_string());
        let ordering = self.world.bus.publisher("ordering").unwrap();
        let drafts = numbers.into_iter().map(draft);
        ordering.publish_batch(drafts).await.unwrap();
    }

    /// Only the paused clock can show how long they wait.
    async fn serves_healthy_events(&self) {
        let (count, gap) = match self.is_simulated {
            true => (245, SECOND * 3 / 10),
            false => (40, SECOND / 10),
        };
        let mut published = Vec::new();
        for number in 0..count {
            published.push(Instant::now());
            self.publish([number]).await;
            sleep(gap).await;
        }
        let handled = self.handled.reaches(published.len()).await;
        let wait = |&(number, at): &(u32, Instant)| at - published[number as usize];
        let mut waits = Vec::from_iter(handled.iter().map(wait));
        waits.sort();
        let (median, longest) = (waits[waits.len() / 2], waits[waits.len() - 1]);
        println!("median wait {median:?}, longest {longest:?}");
        assert!(!self.is_simulated || (median < 2 * SECOND && longest <= 30 * SECOND));
    }

    /// Only beside healthy events can a bad one be told from an outage.
    async fn ends_under_traffic(&self, count: usize, fate: fn(Fate) -> bool) {
        let traffic = async {
            loop {
                self.publish([0]).await;
                sleep(SECOND / 10).await;
            }
        };
        tokio::select! {
            () = self.ends(count, fate) => {}
            () = traffic => {}
        }
    }

    async fn ends(&self, count: usize, fate: fn(Fate) -> bool) {
        eventually_eq("the bad events that have ended", count, async || {
            let reports = self.world.reports.all().into_iter();
            let ended = reports.filter(|it| fate(it.fate)).map(|it| it.id);
            std::collections::BTreeSet::from_iter(ended).len()
        })
        .await;
    }
}

fn is_dead(fate: Fate) -> bool {
    matches!(fate, Fate::Dead(_))
}

async fn ten_events_that_always_say_unavailable_die_and_hold_up_no_other(queues: Queues) {
    let shop = Shop::new(queues, json!({})).await;
    shop.start(Failure::unavailable("HTTP_503"));
    shop.publish(BAD..BAD + 10).await;
    shop.world.reports.reaches(1).await;
    shop.serves_healthy_events().await;
    shop.ends_under_traffic(10, is_dead).await;
    assert_eq!(shop.world.dead().await, ["3 max-attempts HTTP_503"; 10]);
}

#[tokio::test(start_paused = true)]
async fn any_number_of_them_holds_up_no_other_however_long_they_were_alone() {
    let down = Failure::unavailable("HTTP_503");
    for (bad, alone, failure) in [
        (1, 0, down.clone()),
        (10, 100, down.clone()),
        (10, 0, down.clone().after(5 * SECOND)),
        (200, 0, down.clone()),
        (2000, 0, down),
    ] {
        let retry = json!({"retry": {"maxAttempts": 3, "delays": ["5s"]}});
        let shop = Shop::new(Queues::Memory, retry).await;
        shop.start(failure);
        shop.publish(BAD..BAD + bad).await;
        sleep(alone * SECOND).await;
        shop.serves_healthy_events().await;
        shop.ends_under_traffic(bad as usize, is_dead).await;
    }
}

async fn with_ordering_they_block_their_keys(queues: Queues, bad: u32) {
    let retry = json!({"maxAttempts": 2, "delays": ["500ms"]});
    let changes = json!({"ordering": {}, "prefetch": 100, "concurrency": 10, "retry": retry});
    let shop = Shop::new(queues, changes).await;
    shop.start(Failure::unavailable("HTTP_503"));
    shop.publish(BAD..BAD + bad).await;
    shop.world.reports.reaches(1).await;
    shop.serves_healthy_events().await;
    shop.ends_under_traffic(bad as usize, |fate| fate == Fate::Blocked)
        .await;
}

#[tokio::test(start_paused = true)]
async fn with_ordering_they_block_their_keys_in_memory() {
    for bad in [1, 10, 50] {
        with_ordering_they_block_their_keys(Queues::Memory, bad).await;
    }
}

#[tokio::test]
async fn with_ordering_one_blocks_its_key_on_quorum_queues() {
    with_ordering_they_block_their_keys(Queues::Quorum, 1).await;
}

async fn thirty_bad_events_among_three_hundred_die_although_they_can_trip_the_breaker(
    queues: Queues,
) {
    let together: fn(u32) -> bool = |number| (100..130).contains(&number);
    for is_bad in [is_tenth, together] {
        let retry = json!({"maxAttempts": 3, "delays": ["1s"]});
        let changes = json!({"circuitBreaker": {"after": 20}, "retry": retry});
        let shop = Shop::new(queues, changes).await;
        shop.publish(backlog(is_bad)).await;
        shop.start(Failure::retry("HTTP_500"));
        shop.handled.reaches(270).await;
        shop.ends(30, is_dead).await;
    }
}

fn is_tenth(number: u32) -> bool {
    number % 10 == 3
}

fn backlog(is_bad: fn(u32) -> bool) -> impl Iterator<Item = u32> {
    (0..300).map(move |number| number + BAD * u32::from(is_bad(number)))
}

#[tokio::test(start_paused = true)]
async fn a_backlog_of_which_every_tenth_says_unavailable_waits_for_one_pause() {
    let shop = Shop::new(Queues::Memory, json!({})).await;
    shop.publish(backlog(is_tenth)).await;
    let start = Instant::now();
    shop.start(Failure::unavailable("HTTP_503"));
    let (_, last) = shop.handled.reaches(270).await[269];
    assert!(last - start < 2 * SECOND, "{:?}", last - start);
}

/// Takes so many calls in each period, and refuses the rest.
#[derive(Clone)]
struct Throttle {
    quota: usize,
    period: Duration,
    failure: Failure,
    taken: Seen<Instant>,
}

async fn call(_: Event<Placed>, throttle: Throttle) -> Outcome {
    let taken = throttle.taken.all();
    let oldest = taken.iter().rev().nth(throttle.quota - 1);
    if oldest.is_some_and(|at| at.elapsed() < throttle.period) {
        sleep(SECOND / 1000).await;
        return Err(throttle.failure);
    }
    throttle.taken.push(Instant::now());
    sleep(SECOND / 100).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_throttles_at_any_rate_costs_no_attempt() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let period = random.u32(1..40) * SECOND / 10;
        let failure = match random.bool() {
            true => Failure::unavailable("HTTP_429"),
            false => Failure::unavailable("HTTP_429").after(period),
        };
        let throttle = Throttle {
            quota: random.usize(1..30),
            period,
            failure,
            taken: Seen::new(),
        };
        let events = throttle.quota * random.usize(2..12);
        let mut changes = json!({"retry": {"maxAttempts": 1, "delays": ["5s"]}});
        if random.bool() {
            changes["ordering"] = json!({"onFailure": "DeadLetter"});
        }
        let shop = Shop::new(Queues::Memory, changes).await;
        shop.publish(0..events as u32).await;
        let world = &shop.world;
        world.start([Handler::new(call.with_state(throttle.clone()))]);
        eventually("all have ended", async || {
            let reports = world.reports.all();
            let ended = reports.iter().filter(|it| it.fate != Fate::Postponed);
            ended.count() == events
        })
        .await;
        assert_eq!(world.dead().await, [""; 0], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_throttles_a_long_backlog_is_not_hammered() {
    let throttle = Throttle {
        quota: 100,
        period: SECOND,
        failure: Failure::unavailable("HTTP_429"),
        taken: Seen::new(),
    };
    let shop = Shop::new(Queues::Memory, json!({})).await;
    shop.publish(0..5000).await;
    let handler = Handler::new(call.with_state(throttle.clone()));
    shop.world.start([handler]);
    throttle.taken.reaches(2000).await;
    let reports = shop.world.reports.all();
    let refused = reports.iter().filter(|it| it.fate != Fate::Handled).count();
    assert!(refused < 2000, "{refused}");
}

#[tokio::test(start_paused = true)]
async fn an_outage_under_traffic_gets_one_call_for_each_trial_and_costs_no_attempt() {
    let shop = Shop::new(Queues::Memory, json!({"retry": {"maxAttempts": 1}})).await;
    let start = Instant::now();
    let refused = Seen::new();
    let noted = refused.clone();
    shop.world.start([Handler::new(move |_: Event<Placed>| {
        let second = start.elapsed().as_secs();
        if !(10..110).contains(&second) {
            return ready(Ok(()));
        }
        noted.push(second);
        ready(Err(Failure::unavailable("DOWN")))
    })]);
    for number in 0..400 {
        shop.publish([number]).await;
        sleep(SECOND / 2).await;
    }
    assert_eq!(refused.all(), [10, 11, 13, 17, 25, 41, 71, 101]);
    shop.ends(400, |fate| fate == Fate::Handled).await;
}
