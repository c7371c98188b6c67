//! A result with another key than its event's.

use garenne::{Draft, Event, Handler, Keyed, Outcome};
use serde_json::json;

use super::scene::*;
use crate::runtime::rig::*;

#[tokio::test]
async fn a_result_has_the_key_that_its_handler_gave_also_when_a_duplicate_repeats_it() {
    for (kind, runs) in [("typed", 2), ("inbox", 1), ("claim", 1)] {
        let delivery = if kind == "claim" {
            "AtMostOnce"
        } else {
            "AtLeastOnce"
        };
        let events = json!([{"type": PLACED, "delivery": delivery}]);
        let scene = Scene::new(json!({"events": events, "resultType": SHIPPED})).await;
        let ledger = json!({"events": [{"type": SHIPPED}]});
        scene.apply("ledger", ledger).await;
        let seen = Seen::new();
        let noting = seen.clone();
        let credit = async move |event: Event<Placed>| -> Outcome<Keyed> {
            noting.push(());
            Ok(Keyed::new("payee", &[event.payload.0]))
        };
        let handler = match kind {
            "typed" => Handler::new(credit),
            "inbox" => (scene.store).inbox("credit", async move |event, _tx| credit(event).await),
            _ => scene.store.claim(Handler::new(credit)),
        };
        let bus = scene.run(handler).await;
        let ordering = bus.publisher("ordering").unwrap();
        for _ in 0..2 {
            let transfer = Draft::new(&Placed(7)).id("1").key("payer");
            ordering.publish(transfer).await.unwrap();
            let result = body(&scene.vhost.take(&format!("ledger.{SHIPPED}")).await);
            let found = json!([result["key"], result["payload"]]);
            assert_eq!(found, json!(["payee", [7]]), "{kind}");
        }
        assert_eq!(seen.len(), runs, "{kind}");
    }
}
