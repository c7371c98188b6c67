//! Keys and buckets, from Garenne's publishers and from others.

use std::time::Duration;

use garenne::{ErrorKind, Event, Failure, Handler};
use garenne_tests::{Process, Vhost, eventually_eq, example, root, run};
use lapin::{BasicProperties, types::AMQPValue};
use serde_json::json;

use super::*;
use crate::runtime::rig::*;

#[tokio::test]
async fn a_pointer_orders_the_events_of_a_producer_that_knows_nothing_of_keys() {
    let raw = json!({"events": [{"type": PLACED, "format": "Raw"}, {"type": SHIPPED, "format": "Raw"}], "prefetch": 50});
    let rig = Rig::new(ordered(json!({"key": "/account/id"}), raw)).await;
    for number in 0..200_usize {
        let event = json!({"account": {"id": number % 4}, "number": number});
        let event_type = [PLACED, SHIPPED, PLACED][number % 3];
        rig.vhost
            .publish(
                EXCHANGE,
                event_type,
                event.to_string(),
                BasicProperties::default(),
            )
            .await;
    }
    let handled = Seen::new();
    let noted = handled.clone();
    let _bus = rig
        .run(Handler::json("*", async move |event: Event<Value>| {
            let number = event.payload["number"].as_u64().unwrap();
            tokio::time::sleep(Duration::from_millis(number * 7 % 11)).await;
            if number.is_multiple_of(13) && event.delivery.attempt == 1 {
                return Err(Failure::retry("ONCE"));
            }
            noted.push(number);
            Ok(())
        }))
        .await;
    let mut all = handled.reaches(200).await;
    assert!(!all.is_sorted(), "accounts pass each other");
    all.sort_by_key(|number| number % 4);
    assert!(
        all.is_sorted_by_key(|number| (number % 4, *number)),
        "{all:?}"
    );
}

#[tokio::test]
async fn a_plain_client_that_stamps_the_bucket_reaches_the_partition_of_that_key() {
    let rig = Rig::new(ordered(json!({"partitions": 5}), json!({}))).await;
    let publisher = rig.bus().await.publisher("ordering").unwrap();
    // The CRC-32s are CBF43926 and 0E048D3E.
    for (key, bucket, partition) in [("123456789", "38", 3), ("é", "62", 2)] {
        publisher.publish(event(1, key)).await.unwrap();
        let stamped = with_headers([("x-bucket", headers::string(bucket))]);
        rig.vhost.publish(EXCHANGE, SHIPPED, "{}", stamped).await;
        let arrived = drain_partition(&rig.vhost, &format!("billing.@ordered.{partition}")).await;
        let buckets = arrived
            .iter()
            .map(|it| headers::text(&it.properties, "x-bucket"));
        assert_eq!(Vec::from_iter(buckets), [Some(bucket); 2]);
    }

    publisher.publish(&Placed(2)).await.unwrap();
    for unusable in [
        AMQPValue::LongInt(38),
        headers::string("64"),
        headers::string("07"),
    ] {
        rig.vhost
            .publish(
                EXCHANGE,
                PLACED,
                "{}",
                with_headers([("x-bucket", unusable)]),
            )
            .await;
    }
    assert_eq!(drain_partition(&rig.vhost, FIRST).await.len(), 4);
}

#[tokio::test]
async fn a_batch_sends_nothing_of_a_key_after_its_first_failure() {
    let rig = Rig::new(ordered(json!({}), json!({"events": [{"type": PLACED}]}))).await;
    let bus = rig
        .builder()
        .on_unroutable(garenne::OnUnroutable::Fail)
        .build()
        .await
        .unwrap();
    let publisher = bus.publisher("ordering").unwrap();
    let error = publisher
        .publish_batch((1..6).map(|number| event(number, "a")))
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("event 3 of the batch"),
        "{error}"
    );
    publisher.publish(event(7, "b")).await.unwrap();
    let arrived = drain_partition(&rig.vhost, FIRST).await;
    assert_eq!(
        Vec::from_iter(arrived.iter().map(|it| body(it)["payload"].clone())),
        [1, 2, 7]
    );
}

#[tokio::test]
async fn with_manifests_other_partitions_or_another_window_are_refused() {
    let vhost = Vhost::new().await;
    let build = async |partitions: u32, window: u32| {
        let changes = ordered(
            json!({"partitions": partitions, "window": window}),
            json!({}),
        );
        let yaml = manifest("EventConsumer", "billing", spec(changes));
        patient()
            .manifests_yaml(yaml)
            .url(vhost.url())
            .build()
            .await
    };
    build(4, 10).await.unwrap().close().await;
    for (partitions, window) in [(1, 10), (8, 10), (4, 20)] {
        let error = build(partitions, window).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Amqp(406));
        assert!(
            error
                .to_string()
                .contains("of an ordered consumer cannot change"),
            "{error}"
        );
    }
    assert_eq!(vhost.ready("billing.@ordered.4").await, None);
    build(4, 10).await.unwrap();
}

#[tokio::test]
async fn with_manifests_the_queues_of_release_aae8bdc_carry_on_with_their_window() {
    let vhost = Vhost::new().await;
    declare_as_released(&vhost, "billing", PLACED).await;
    for number in 0..30 {
        let body = envelope(&number.to_string(), json!(number)).to_string();
        let keyed = with_headers([("x-key", headers::string("a"))]);
        vhost.publish(EXCHANGE, PLACED, body, keyed).await;
    }
    let changes = ordered(json!({}), json!({"prefetch": 20}));
    let builder = patient().manifests_yaml(manifest("EventConsumer", "billing", spec(changes)));
    let (gate, handled) = (Gate::shut(), Seen::new());
    let state = (gate.clone(), handled.clone());
    let handler = Handler::json("*", async move |event: Event<u32>| {
        state.1.push(event.payload);
        state.0.pass().await
    });
    let _bus = start(builder.url(vhost.url()), handler).await;
    handled.reaches(1).await;
    eventually_eq("it holds 10", Some(20), async || vhost.ready(FIRST).await).await;
    gate.open();
    assert_eq!(handled.reaches(30).await, Vec::from_iter(0..30));
}

#[tokio::test]
async fn health_names_a_key_without_its_bucket_and_priorities_that_differ() {
    let further = json!({"events": [{"type": PLACED, "format": "Raw"}], "resultType": SHIPPED});
    let rig = Rig::new(ordered(json!({"partitions": 4}), further)).await;
    rig.apply("audit", json!({"events": [{"type": SHIPPED}]}))
        .await;
    let handler = Handler::json(PLACED, async |_: Event<Value>| -> garenne::Outcome<u32> {
        Ok(1)
    });
    let bus = rig.run(handler).await;
    let problems_after = async |id: &str, bucket: Option<&str>, priority: u8| {
        let all = [("x-key", Some("123456789")), ("x-bucket", bucket)].into_iter();
        let properties =
            with_headers(all.filter_map(|(name, it)| Some((name, headers::string(it?)))));
        let properties = properties
            .with_message_id(id.into())
            .with_priority(priority);
        rig.vhost.publish(EXCHANGE, PLACED, "{}", properties).await;
        let result = rig.vhost.take("audit.ordering.order.shipped").await;
        assert_eq!(*result.properties.priority(), None);
        let health = bus.health();
        assert!(
            health.is_up()
                && health
                    .problems
                    .iter()
                    .all(|it| it.kind() == ErrorKind::OrderAtRisk)
        );
        Vec::from_iter(health.problems.iter().map(ToString::to_string))
    };
    // As Spring sets it.
    for id in ["first", "second"] {
        assert_eq!(problems_after(id, Some("38"), 0).await, [""; 0]);
    }
    let problems = problems_after("urgent", Some("38"), 9).await;
    let said =
        r#"event "urgent" in billing.@ordered.2 has the AMQP priority 9, and the one before it 0"#;
    assert!(
        problems.len() == 1 && problems[0].contains(said),
        "{problems:?}"
    );
    let problems = problems_after("stray", None, 0).await;
    assert!(
        problems[1].contains(r#""stray" in billing.@ordered.0"#),
        "{problems:?}"
    );
    assert!(
        problems[1].contains(r#"x-bucket must be the text "38""#),
        "{problems:?}"
    );
    rig.holds("billing.@ordered.warnings", 2).await;
}

#[tokio::test]
async fn the_accounts_example_books_in_order_and_an_overdraft_blocks_its_account_alone() {
    let vhost = Vhost::new().await;
    let accounts = |arguments: &str| {
        let mut command = example("accounts");
        command
            .args(arguments.split_whitespace())
            .env("AMQP_URL", vhost.url());
        command.env(
            "GARENNE_MANIFESTS",
            root().join("runtime/examples/accounts.yaml"),
        );
        command
    };
    run(&mut accounts("a-1 100 -500 7")).await.success();
    run(&mut accounts("a-2 100 -100 30 -10")).await.success();
    let consumer = Process::spawn(&mut accounts(""));
    consumer.wait_for_line("a-2 has 20").await;
    assert!(
        consumer
            .wait_for_line("blocks its key")
            .await
            .contains("OVERDRAWN")
    );
    assert_eq!(
        consumer.lines_with("a-2 has"),
        ["a-2 has 100", "a-2 has 0", "a-2 has 30", "a-2 has 20"]
    );
    assert_eq!(consumer.lines_with("a-1 has"), ["a-1 has 100"]);
    consumer.terminate().await.success();
}

#[tokio::test]
async fn a_result_has_the_key_that_its_event_was_ordered_by() {
    let spec = json!({"events": [{"type": PLACED, "format": "Raw"}], "resultType": SHIPPED});
    let rig = Rig::new(ordered(json!({"key": "/account"}), spec)).await;
    rig.apply("audit", json!({"events": [{"type": SHIPPED}]}))
        .await;
    let handler = Handler::json(PLACED, async |_: Event<Value>| -> garenne::Outcome<u32> {
        Ok(1)
    });
    let _bus = rig.run(handler).await;
    let key_of_result = async |account: &str| {
        let event = json!({"account": account}).to_string();
        rig.vhost
            .publish(EXCHANGE, PLACED, event, BasicProperties::default())
            .await;
        let result = rig.vhost.take("audit.ordering.order.shipped").await;
        body(&result)["key"].as_str().unwrap().to_owned()
    };
    assert_eq!(key_of_result("a-7").await, "a-7");

    // No header could hold these.
    let [one, other] = ["a", "b"].map(|letter| letter.repeat(300));
    assert_eq!(key_of_result(&one).await, key_of_result(&one).await);
    assert_ne!(key_of_result(&one).await, key_of_result(&other).await);
}
