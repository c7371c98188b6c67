//! Wildcards, formats and a renamed consumer, through the outbox, the inbox and claims.

use garenne::{
    Draft, Event, Handler, OnUnroutable, Outcome,
    postgres::{InboxWithState, Tx},
};
use garenne_crds::binding::Binding;
use serde_json::json;

use super::scene::*;
use crate::runtime::rig::*;

async fn add(event: Event<u32>, mut tx: Tx, offset: u32) -> Outcome {
    effect(&mut tx, event.payload + offset).await
}

#[tokio::test]
async fn an_inbox_under_a_wildcard_marks_each_event_by_its_own_type() {
    let scene = Scene::new(json!({"events": [{"type": PLACED}]})).await;
    let _bus = scene
        .run(scene.store.inbox_json("add", "*", add.with_state(100)))
        .await;
    scene.place([1]).await;
    scene.endings(1).await;
    scene.unbind(WORK, EXCHANGE, PLACED).await;
    scene
        .apply("billing", json!({"events": [{"type": "ordering.*"}]}))
        .await;

    scene.place([1]).await;
    let ordering = scene.bus().await.publisher("ordering").unwrap();
    ordering
        .publish(Draft::new(&Shipped(2)).id("1"))
        .await
        .unwrap();
    assert_eq!(scene.endings(3).await, vec![handled(); 3]);
    assert_eq!(scene.effects().await, [101, 102]);
}

#[tokio::test]
async fn a_cloud_event_is_a_duplicate_only_with_the_same_source_and_id() {
    let scene = Scene::new(json!({"events": [{"type": PLACED, "format": "CloudEvents"}]})).await;
    let _bus = scene.run(scene.store.inbox("apply", apply)).await;
    for (number, source) in [(1, "/a"), (2, "/b"), (3, "/a")] {
        let event =
            json!({"specversion": "1.0", "id": "1", "source": source, "type": "t", "data": number});
        scene
            .vhost
            .publish(EXCHANGE, PLACED, event.to_string(), Default::default())
            .await;
        scene.endings(number).await;
    }
    assert_eq!(scene.effects().await, [1, 2]);
}

#[tokio::test]
async fn the_outbox_sends_each_format_as_a_publisher_does() {
    for (format, draft) in [
        ("Envelope", order(1).key("k").header("region", "eu\0")),
        ("CloudEvents", order(1).attribute("subject", "s")),
        ("Raw", order(1).property("reply_to", "replies")),
        (
            "Raw",
            Draft::bytes(PLACED, 1, "image/png", vec![0xff, 0]).id("1"),
        ),
    ] {
        let scene = Scene::new(json!({})).await;
        let spec = json!({"exchangeRef": {"name": EXCHANGE}, "events": [{"type": PLACED, "format": format}]});
        let spec = serde_json::from_value(spec).unwrap();
        scene.mount(&Binding::publisher(
            "ordering",
            &spec,
            &EXCHANGE.parse().unwrap(),
            OnUnroutable::Fail,
        ));
        let bus = scene.bus().await;
        let draft = draft.occurred_at(std::time::SystemTime::now());
        bus.publisher("ordering")
            .unwrap()
            .publish(draft.clone())
            .await
            .unwrap();
        let direct = scene.vhost.take(WORK).await;

        let outbox = scene.outbox(&bus);
        scene.commit_drafts(&outbox, [draft]).await;
        // The start of such a row is stored data.
        assert_eq!(
            scene
                .count(r#"garenne.garenne_outbox WHERE envelope LIKE '{"message":%'"#)
                .await,
            1
        );
        spawn(eager(&outbox));
        let relayed = scene.vhost.take(WORK).await;
        assert_eq!(
            (relayed.properties, relayed.data),
            (direct.properties, direct.data),
            "{format}"
        );
        bus.close().await;
    }
}

#[tokio::test]
async fn a_renamed_consumer_books_each_event_once_beside_its_old_name_and_its_results_keep_their_ids()
 {
    for delivery in ["AtLeastOnce", "AtMostOnce"] {
        let spec =
            json!({"events": [{"type": PLACED, "delivery": delivery}], "resultType": SHIPPED});
        let scene = Scene::new(spec.clone()).await;
        scene.apply("invoicing", spec).await;
        scene
            .apply("ledger", json!({"events": [{"type": SHIPPED}]}))
            .await;
        let runs = Seen::new();
        let handler = |store: &garenne::postgres::Store| {
            let runs = runs.clone();
            let book = async move |event: Event<Placed>| -> Outcome<u32> {
                runs.push(event.payload.0);
                Ok(event.payload.0)
            };
            match delivery {
                "AtMostOnce" => store.claim(Handler::new(book)),
                _ => store.inbox("book", async move |event, _tx| book(event).await),
            }
        };
        let bus = scene.run(handler(&scene.store)).await;
        scene.place(0..5).await;
        scene.endings(5).await;

        let renamed = scene
            .store
            .clone()
            .renamed("between", "invoicing")
            .renamed("billing", "between");
        bus.consumer("invoicing")
            .unwrap()
            .with(handler(&renamed))
            .start()
            .unwrap();
        assert_eq!(scene.endings(10).await, vec![handled(); 10]);
        assert_eq!(runs.len(), 5, "{delivery}");
        let results = scene.vhost.drain(&format!("ledger.{SHIPPED}")).await;
        let ids = std::collections::BTreeSet::from_iter(
            results.iter().map(|it| body(it)["id"].to_string()),
        );
        assert_eq!((results.len(), ids.len()), (10, 5));
    }
}
