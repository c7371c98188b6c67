//! What an EventReplay sends, to whom, and how fast.

use std::time::Duration;

use garenne_tests::{consistently, eventually, eventually_eq};
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};

use super::*;

#[tokio::test]
async fn a_replay_sends_exactly_its_range_in_order_to_its_one_consumer() {
    let scene = Scene::start().await.with_history().await;
    let (home, vhost) = (&scene.home, &scene.vhost);
    scene.record(&["a"], 0..50).await;
    let range = scene.record(&["a", "b.x", "pay", "other"], 50..350).await;
    scene.record(&["a"], 350..400).await;
    let events = json!([{"type": "a"}, {"type": "b.*"}, {"type": "pay", "delivery": "AtMostOnce"}]);
    scene
        .consumer("billing", &[], json!({"events": events}))
        .await;
    scene.consumer("bystander", &["a"], json!({})).await;

    start_replay(home, "dry", "billing", range, json!({"dryRun": true})).await;
    let counts = json!([
        {"type": "a", "events": 300, "leftOut": 0},
        {"type": "b.x", "events": 300, "leftOut": 0},
        {"type": "pay", "events": 0, "leftOut": 300},
    ]);
    assert_eq!(complete(home, "dry").await["types"], counts);
    assert_eq!(vhost.ready("billing.a").await, Some(0));

    start_replay(home, "all", "billing", range, json!({})).await;
    let done = complete(home, "all").await;
    assert_eq!((&done["types"], &done["events"]), (&counts, &json!(600)));
    assert_eq!(numbers(vhost, "billing.a").await, Vec::from_iter(50..350));
    assert_eq!(numbers(vhost, "billing.b.*").await, Vec::from_iter(50..350));
    assert_eq!(vhost.ready("billing.pay").await, Some(0));
    assert_eq!(vhost.ready("bystander.a").await, Some(0));

    start_replay(
        home,
        "one-key",
        "billing",
        range,
        json!({"types": ["pay"], "key": "o-7"}),
    )
    .await;
    assert_eq!(complete(home, "one-key").await["events"], 30);
    let first = vhost.take("billing.pay").await;
    let headers = first.properties.headers().as_ref().unwrap().inner();
    assert_eq!(
        first.properties.message_id().as_ref().unwrap().as_str(),
        "pay-57"
    );
    assert_eq!(headers.get("x-resend"), Some(&AMQPValue::Boolean(true)));
    assert!(!headers.contains_key("x-stream-offset"));
    assert_eq!(vhost.ready("billing.a").await, Some(0));
}

#[tokio::test]
async fn a_range_that_cannot_be_sent_says_why_and_sends_nothing() {
    let scene = Scene::start().await;
    let (home, vhost) = (&scene.home, &scene.vhost);
    scene.consumer("early", &["z"], json!({})).await;
    let unrecorded = scene.record(&[], 0..0).await;
    start_replay(home, "none", "early", unrecorded, json!({})).await;
    assert_says(
        &failed(home, "none", "HistoryMissing").await,
        &["has no history"],
    );

    scene
        .set_history(json!({"retention": "1d", "maxSize": "1Mi"}))
        .await;
    let [since, _] = scene.record(&["a"], 0..10).await;
    scene.consumer("billing", &["a"], json!({})).await;
    let empty = scene.record(&[], 0..0).await;
    let tomorrow = since + Duration::from_secs(86_400);
    start_replay(home, "empty", "billing", empty, json!({})).await;
    start_replay(home, "future", "billing", [since, tomorrow], json!({})).await;
    start_replay(
        home,
        "before",
        "billing",
        [unrecorded[0], empty[0]],
        json!({}),
    )
    .await;
    start_replay(
        home,
        "unknown",
        "billing",
        [since, empty[0]],
        json!({"types": ["b"]}),
    )
    .await;
    assert_eq!(complete(home, "empty").await["events"], 0);
    assert_says(
        &failed(home, "future", "ReplayInvalid").await,
        &["in the future"],
    );
    assert_says(
        &failed(home, "before", "RangeNotInHistory").await,
        &["reaches back only to"],
    );
    assert_says(
        &failed(home, "unknown", "ReplayInvalid").await,
        &["does not take b"],
    );

    let bulk = Events {
        size: 4096,
        ..Events::of("bulk")
    };
    let mut tries = 0;
    // Retention runs beside the publishes, and the first tries may be in time.
    eventually("retention eats the range", async || {
        bulk.publish(vhost, 0..1000).await;
        tries += 1;
        let name = format!("try-{tries}");
        start_replay(
            home,
            &name,
            "billing",
            [since, empty[0]],
            json!({"dryRun": true}),
        )
        .await;
        eventually("it ends", async || {
            status(home, REPLAY, &name).await["finishedAt"].is_string()
        })
        .await;
        status(home, REPLAY, &name).await["events"] != 10
    })
    .await;
    start_replay(home, "eaten", "billing", [since, empty[0]], json!({})).await;
    assert_says(
        &failed(home, "eaten", "RangeNotInHistory").await,
        &["nothing was sent"],
    );
    assert_eq!(vhost.ready("billing.a").await, Some(0));
}

#[tokio::test]
async fn a_tenant_gets_and_counts_only_what_access_grants() {
    let scene = Scene::with_tenants([Namespace::new().await])
        .await
        .with_history()
        .await;
    let (vhost, [tenant]) = (&scene.vhost, &scene.tenants);
    let grant = |types| json!([{"namespace": tenant.name(), "consume": types}]);
    let range = scene.record(&["a", "b", "secret"], 0..20).await;
    // The broker checks a publisher's permission on the routing key alone.
    let mut claims = FieldTable::default();
    for name in [
        "x-routing-key",
        "x-event-type",
        "x-exchange",
        "x-stream-offset",
        "x-cc",
    ] {
        claims.insert(name.into(), AMQPValue::LongString("a".into()));
    }
    let properties = BasicProperties::default()
        .with_type("a".into())
        .with_headers(claims);
    vhost
        .publish("events", "secret", "mislabelled", properties)
        .await;
    let range = [range[0], next_second().await];
    scene.grant(grant(json!(["a", "b"]))).await;
    tenant
        .apply_spec(CONSUMER, "audit", scene.spec(&["a", "b"], json!({})))
        .await;
    tenant.ready(CONSUMER, "audit").await;
    scene.grant(grant(json!(["a"]))).await;

    start_replay(tenant, "all", "audit", range, json!({"types": ["*"]})).await;
    let done = complete(tenant, "all").await;
    assert_eq!(
        done["types"],
        json!([{"type": "a", "events": 20, "leftOut": 0}])
    );
    assert_eq!(done["warnings"][0]["reason"], "TypesDenied");
    start_replay(tenant, "revoked", "audit", range, json!({"types": ["b"]})).await;
    failed(tenant, "revoked", "AccessDenied").await;
    assert_eq!(numbers(vhost, "audit.a").await, Vec::from_iter(0..20));
    assert_eq!(vhost.ready("audit.b").await, Some(0));

    let everything = scene.spec(&["*"], json!({"startFrom": "1h"}));
    tenant.apply_spec(CONSUMER, "greedy", everything).await;
    unready(tenant, CONSUMER, "greedy", "Stalled", "AccessDenied").await;
    assert_eq!(vhost.ready("greedy.*").await, None);

    // The name's queues are another namespace's.
    scene
        .home
        .apply_spec(CONSUMER, "audit", scene.spec(&["a"], json!({})))
        .await;
    start_replay(&scene.home, "namesake", "audit", range, json!({})).await;
    unready(
        &scene.home,
        REPLAY,
        "namesake",
        "Reconciling",
        "ConsumerNotReady",
    )
    .await;
    assert_eq!(vhost.ready("audit.a").await, Some(0));

    let login = tenant.secret("garenne-consumer-audit").await.unwrap();
    let endpoint = garenne_amqp::client::Endpoint::from_url(&login["uri"]).unwrap();
    let deadline = Duration::from_secs(30);
    let connection = endpoint.connect("pod", deadline).await.unwrap();
    let opened = garenne_amqp::history::History::open(&connection, STREAM, deadline).await;
    assert_eq!(
        opened.err().unwrap().kind,
        garenne_amqp::ErrorKind::Refused(403)
    );
}

#[tokio::test]
async fn a_replay_keeps_its_rate_outlives_its_operator_and_stops_when_it_is_deleted() {
    let mut scene = Scene::start().await.with_history().await;
    let range = scene.record(&["a"], 0..1000).await;
    scene.consumer("billing", &["a"], json!({})).await;
    let began = std::time::Instant::now();
    start_replay(
        &scene.home,
        "paced",
        "billing",
        range,
        json!({"rate": "100/s"}),
    )
    .await;
    let sent =
        async |scene: &Scene, name| status(&scene.home, REPLAY, name).await["events"].as_u64();
    eventually("it is under way", async || {
        sent(&scene, "paced").await > Some(200)
    })
    .await;
    scene
        .restart_operator(async |scene| {
            let arrived = scene.vhost.ready("billing.a").await.unwrap();
            assert!(f64::from(arrived) <= 100.0 * began.elapsed().as_secs_f64());
            assert!(arrived < 1000, "the kill came too late to show anything");
        })
        .await;
    assert_eq!(complete(&scene.home, "paced").await["events"], 1000);
    let arrived = numbers(&scene.vhost, "billing.a").await;
    assert!(arrived.len() < 1200, "it began anew: {}", arrived.len());
    assert_eq!(firsts(arrived), Vec::from_iter(0..1000));

    start_replay(
        &scene.home,
        "slow",
        "billing",
        range,
        json!({"rate": "10/s"}),
    )
    .await;
    eventually("it is under way", async || {
        sent(&scene, "slow").await > Some(0)
    })
    .await;
    scene.home.delete(REPLAY, "slow").await;
    let depth = async || scene.vhost.ready("billing.a").await.unwrap();
    // The slice in hand lasts a second.
    let most = depth().await + 30;
    consistently(Duration::from_secs(6), "it has stopped", async || {
        depth().await <= most
    })
    .await;
}

#[tokio::test]
async fn with_no_rate_a_replay_stays_a_bounded_way_ahead_and_holds_up_no_other_resource() {
    let scene = Scene::start().await.with_history().await;
    let (home, vhost) = (&scene.home, &scene.vhost);
    let range = scene.record(&["a"], 0..12_000).await;
    scene.consumer("billing", &["a"], json!({})).await;
    start_replay(home, "all", "billing", range, json!({})).await;
    let waiting =
        json!({"type": "Reconciling", "message": "waiting for pods to work off billing.a"});
    home.condition(REPLAY, "all", waiting).await;
    scene.consumer("other", &["b"], json!({})).await;
    let sent = status(home, REPLAY, "all").await["events"]
        .as_u64()
        .unwrap();
    assert!((10_000..=11_000).contains(&sent), "{sent}");
    purge(vhost, "billing.a").await;
    assert_eq!(complete(home, "all").await["events"], 12_000);
    let rest = Some(12_000 - sent as u32);
    eventually_eq("the rest has come", rest, async || {
        vhost.ready("billing.a").await
    })
    .await;
}

#[tokio::test]
async fn a_replay_reads_across_the_files_of_its_stream() {
    let scene = Scene::start().await;
    // Each file then holds 1 MiB.
    let history = json!({"retention": "1d", "maxSize": "16Mi"});
    scene.set_history(history).await;
    let since = next_second().await;
    let large = Events {
        size: 16 << 10,
        ..Events::of("a")
    };
    large.publish(&scene.vhost, 0..300).await;
    let range = [since, next_second().await];
    scene.consumer("billing", &["a"], json!({})).await;
    start_replay(&scene.home, "all", "billing", range, json!({})).await;
    assert_eq!(complete(&scene.home, "all").await["events"], 300);
    assert_eq!(
        numbers(&scene.vhost, "billing.a").await,
        Vec::from_iter(0..300)
    );
}
