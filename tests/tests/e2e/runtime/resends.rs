//! What is sent again is marked, and work that must not run twice does not run for it.

use std::future::ready;

use futures::TryFutureExt;
use garenne::{Draft, Event, Failure, Handler, OrFail, Outcome};
use garenne_tests::{Relay, Vhost, eventually};
use lapin::types::AMQPValue;
use serde_json::{Value, json};

use super::rig::*;

const RESULTS: &str = "payouts.ordering.order.shipped";

fn once(event_type: &str) -> Value {
    json!({"events": [{"type": event_type, "delivery": "AtMostOnce"}]})
}

async fn echo(event: Event<Placed>) -> Outcome<u32> {
    Ok(event.payload.0)
}

#[tokio::test]
async fn a_result_that_a_full_queue_refuses_runs_once_where_it_did_arrive() {
    let rig = Rig::new(json!({"resultType": SHIPPED})).await;
    rig.apply("payouts", once(SHIPPED)).await;
    rig.bind_full_queue(SHIPPED).await;
    let bus = rig.run(Handler::new(echo)).await;
    let runs = Seen::new();
    let noted = runs.clone();
    let pay = async move |event: Event<Shipped>| -> Outcome {
        noted.push(event.payload.0);
        Ok(())
    };
    bus.consumer("payouts").unwrap().on(pay).start().unwrap();
    rig.place([8]).await;

    rig.reports.reaches(3).await;
    assert_eq!(runs.all(), [8]);
    let letter = rig.vhost.take(&format!("{RESULTS}.dead")).await;
    assert_eq!(death(&letter), ("redelivered", "RESENT", 1));

    rig.unbind("full", EXCHANGE, SHIPPED).await;
    eventually("the result is confirmed", async || {
        let reports = rig.reports.all();
        reports.iter().any(|it| &*it.delivery.consumer == "billing")
    })
    .await;
    assert_eq!(runs.all(), [8]);
}

#[tokio::test]
async fn a_result_whose_confirm_is_lost_is_unmarked_only_once() {
    let vhost = Vhost::new().await;
    let network = Relay::to(vhost.port()).await;
    let url = vhost.url_via(network.port());
    let rig = Rig::on(url, vhost, json!({"resultType": SHIPPED})).await;
    rig.apply("payouts", once(SHIPPED)).await;
    let seen = Seen::new();
    let gate = Gate::shut();
    let waiting = gate.clone();
    let handler = seen.handler(move |_| waiting.pass().map_ok(|()| 8));
    let _bus = rig.run(handler).await;
    rig.place([8]).await;
    seen.reaches(1).await;

    network.hold_replies();
    gate.open();
    rig.holds(RESULTS, 1).await;
    network.cut();
    network.restore();
    // One for the lost confirm, and one of the event, which the cut has given back.
    rig.reports.reaches(2).await;
    let results = rig.vhost.drain(RESULTS).await;
    let marks = results.iter().map(|it| headers::is_resend(&it.properties));
    assert_eq!(Vec::from_iter(marks), [false, true, true]);
}

#[tokio::test]
async fn only_the_result_of_an_event_that_came_again_is_marked_even_after_a_retry() {
    let rig = Rig::new(json!({"resultType": SHIPPED})).await;
    rig.apply("payouts", once(SHIPPED)).await;
    rig.place(0..2).await;
    rig.redeliver(WORK).await;
    rig.place(2..4).await;
    let odd_ones_fail_once = async |event: Event<Placed>| {
        let number = event.payload.0;
        let works = number.is_multiple_of(2) || event.delivery.attempt > 1;
        works.then_some(number).code("LATER")
    };
    let _bus = rig.run(Handler::new(odd_ones_fail_once)).await;

    rig.holds(RESULTS, 4).await;
    let mut results = rig.vhost.drain(RESULTS).await;
    results.sort_by_key(|result| body(result)["payload"].as_u64());
    let marks = results.iter().map(|it| headers::is_resend(&it.properties));
    assert_eq!(Vec::from_iter(marks), [true, true, false, false]);
}

#[tokio::test]
async fn retries_that_wait_when_their_entry_becomes_at_most_once_do_not_run_again() {
    let retry = json!({"retry": {"maxAttempts": 3, "delays": ["2s"]}});
    let rig = Rig::new(retry.clone()).await;
    let seen = Seen::new();
    let bus = rig.run(seen.handler(decline)).await;
    rig.place(0..20).await;
    rig.reports.reaches(20).await;
    bus.close().await;

    let mut changes = once(PLACED);
    changes["retry"] = retry["retry"].clone();
    rig.apply("billing", changes).await;
    let before = seen.len();
    let _bus = rig.run(seen.handler(succeed)).await;
    rig.reports.reaches(before + 20).await;
    assert_eq!(seen.len(), before);
    let letter = rig.vhost.take(DEAD).await;
    let (reason, code, _) = death(&letter);
    assert_eq!((reason, code), ("redelivered", "ATTEMPTED"));
}

#[tokio::test]
async fn a_postponed_event_has_run_and_those_that_only_waited_have_not() {
    let rig = Rig::new(json!({"concurrency": 1})).await;
    rig.place(0..5).await;
    let seen = Seen::new();
    let down = Failure::unavailable("DOWN").after(1800 * QUIET);
    let handler = seen.handler(move |_| ready(Err::<(), _>(down.clone())));
    let bus = rig.run(handler).await;
    rig.reports.reaches(1).await;
    bus.close().await;

    rig.apply("billing", once(PLACED)).await;
    let _bus = rig.run(seen.handler(succeed)).await;
    rig.reports.reaches(6).await;
    assert_eq!(seen.numbers(), [0, 1, 2, 3, 4]);
    let letter = rig.vhost.take(DEAD).await;
    assert_eq!(death(&letter), ("redelivered", "ATTEMPTED", 1));
}

#[tokio::test]
async fn any_producer_can_mark_a_resend() {
    let rig = Rig::new(once(PLACED)).await;
    let seen = Seen::new();
    let bus = rig.run(seen.handler(succeed)).await;
    let marks = [
        AMQPValue::Boolean(true),
        headers::string("true"),
        AMQPValue::Boolean(false),
    ];
    for (number, mark) in marks.into_iter().enumerate() {
        let event = envelope(&number.to_string(), json!(number)).to_string();
        let properties = with_headers([("x-resend", mark)]);
        rig.vhost.publish(EXCHANGE, PLACED, event, properties).await;
    }
    let ordering = bus.publisher("ordering").unwrap();
    let resend = Draft::new(&Placed(3)).resend();
    ordering.publish(resend).await.unwrap();
    rig.reports.reaches(4).await;
    assert_eq!(seen.numbers(), [2]);
    let letters = rig.vhost.drain(DEAD).await;
    let deaths = Vec::from_iter(letters.iter().map(death));
    assert_eq!(deaths, [("redelivered", "RESENT", 1); 3]);
}
