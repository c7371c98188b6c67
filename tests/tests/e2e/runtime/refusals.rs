//! Messages over which the broker closes the channel, and their neighbours on it.

use futures::future::join_all;
use garenne::{Draft, ErrorKind, Event, Handler, Outcome};
use serde_json::json;

use super::rig::*;

/// The default of the broker's `max_message_size`.
const BROKER_LIMIT: usize = 16 << 20;

#[tokio::test]
async fn a_result_that_the_broker_finds_too_large_is_dead_alone() {
    let rig = Rig::new(json!({"resultType": SHIPPED})).await;
    rig.apply("audit", json!({"events": [{"type": SHIPPED}]}))
        .await;
    rig.place(0..40).await;
    let answer = async |event: Event<Placed>| -> Outcome<String> {
        Ok(match event.payload.0 {
            15 => "x".repeat(BROKER_LIMIT),
            number => number.to_string(),
        })
    };
    let builder = rig.builder().max_event_size(2 * BROKER_LIMIT);
    let _bus = start(builder, Handler::new(answer)).await;

    rig.reports.reaches(40).await;
    let letters = rig.vhost.drain(DEAD).await;
    let deaths = Vec::from_iter(letters.iter().map(death));
    assert_eq!(deaths, [("result-undelivered", "AMQP_406", 1)]);
    assert_eq!(body(&letters[0])["payload"], 15);

    let results = rig.vhost.drain(&format!("audit.{SHIPPED}")).await;
    for number in (0..40).filter(|&number| number != 15) {
        let payload = number.to_string();
        let copies = results.iter().filter(|it| body(it)["payload"] == *payload);
        let unmarked = copies
            .clone()
            .filter(|it| !headers::is_resend(&it.properties));
        assert!(copies.count() >= 1 && unmarked.count() <= 1, "{number}");
    }
}

#[tokio::test]
async fn refused_publishes_name_their_cause_and_those_behind_them_arrive_once() {
    let rig = Rig::new(json!({})).await;
    rig.forbid_shipments().await;
    let builder = rig.builder().max_event_size(2 * BROKER_LIMIT);
    let ordering = builder.build().await.unwrap().publisher("ordering");
    let ordering = ordering.unwrap();
    let forbidden = vec![Draft::new(&Shipped(1)); 5];
    let too_large = vec![Draft::json(PLACED, 1, &"x".repeat(BROKER_LIMIT))];
    for (refused, code, cause) in [(forbidden, 403, SHIPPED), (too_large, 406, "message size")] {
        let count = refused.len();
        let innocent = (0..10).map(|number| Draft::new(&Placed(number)));
        let drafts = refused.into_iter().chain(innocent);
        let mut results = join_all(drafts.map(|draft| ordering.publish(draft))).await;
        for result in results.drain(..count) {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Amqp(code), "{error}");
            assert!(error.to_string().contains(cause), "{error}");
        }
        assert!(results.iter().all(Result::is_ok), "{results:?}");
        let arrived = rig.vhost.drain(WORK).await;
        assert_eq!(arrived.len(), 10);
        assert!(!arrived.iter().any(|it| headers::is_resend(&it.properties)));
    }
}
