//! What inboxes, claims and results make of a replay.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use garenne::{Bus, Event, Handler, Outcome, postgres::Store};
use garenne_tests::{BindingFolder, Database};

use super::*;

#[tokio::test]
async fn run_again_runs_once_more_and_results_keep_their_ids_unless_they_are_to_be_new() {
    let scene = Scene::start().await.with_history().await;
    let (home, vhost) = (&scene.home, &scene.vhost);
    let events = json!([{"type": "a"}, {"type": "pay", "delivery": "AtMostOnce"}]);
    scene.consumer("downstream", &["done"], json!({})).await;
    scene
        .consumer(
            "billing",
            &[],
            json!({"events": events, "resultType": "done"}),
        )
        .await;
    let database = Database::new().await;
    let store = Store::new(database.pool().await, "garenne").unwrap();
    store.migrate().await.unwrap();
    let folder = BindingFolder::empty();
    folder.mount(
        "billing",
        home.secret("garenne-consumer-billing").await.unwrap(),
    );
    let bus = Bus::builder()
        .bindings(folder.path())
        .build()
        .await
        .unwrap();
    let keys = Arc::new(Mutex::new(Vec::new()));
    let runs = || keys.lock().unwrap().len();
    let seen = keys.clone();
    let handle = async move |event: Event<u64>| -> Outcome<String> {
        seen.lock().unwrap().push(event.inbox_key());
        Ok(event.id)
    };
    let claimed = store.claim(Handler::json("pay", handle.clone()));
    let marked = store.inbox_json("book", "a", async move |event, _tx| handle(event).await);
    let _subscription = bus
        .consumer("billing")
        .unwrap()
        .with(marked)
        .with(claimed)
        .start()
        .unwrap();
    // The ids of the two results, and whether both are marked as resends.
    let results = async || {
        let mut both = [
            vhost.take("downstream.done").await,
            vhost.take("downstream.done").await,
        ];
        both.sort_by_key(|it| String::from_utf8_lossy(&it.data).contains("pay-0"));
        let is_resend = |it: &lapin::message::Delivery| {
            it.properties
                .headers()
                .as_ref()
                .unwrap()
                .contains_key("x-resend")
        };
        (
            both.each_ref().map(|it| it.properties.message_id().clone()),
            both.each_ref().map(is_resend),
        )
    };
    let range = scene.record(&["a", "pay"], 0..1).await;
    let (ids, marks) = results().await;
    assert_eq!((runs(), marks), (2, [false; 2]));

    let types = json!(["a", "pay"]);
    let again = json!({"types": types, "handled": "RunAgain"});
    for (name, spec, expected_runs) in [
        ("skip", json!({"types": types}), 2),
        ("again", again.clone(), 4),
        ("again", again, 4),
    ] {
        start_replay(home, name, "billing", range, spec).await;
        assert_eq!(results().await, (ids.clone(), [true; 2]), "{name}");
        assert_eq!(runs(), expected_runs, "{name}");
        home.delete(REPLAY, name).await;
    }

    let anew = json!({"types": types, "handled": "RunAgain", "results": "New"});
    start_replay(home, "anew", "billing", range, anew).await;
    let (new_ids, marks) = results().await;
    assert_eq!((runs(), marks), (6, [false; 2]));
    assert!(new_ids.iter().all(|id| !ids.contains(id)));
    // What the sidecar gives an application for `first_time`.
    assert_eq!(BTreeSet::from_iter(keys.lock().unwrap().iter()).len(), 6);
}
