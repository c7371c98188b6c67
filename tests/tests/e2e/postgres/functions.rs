//! The SQL functions, as an application in any language calls them.

use futures::future::join_all;
use garenne::{Context, Draft, ErrorKind, Event, OnUnroutable};
use garenne_crds::{TypeName, binding::Binding};
use garenne_tests::{PgBouncer, eventually, unique};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Executor, PgPool, Row, postgres::PgListener};

use super::scene::*;
use crate::runtime::rig::*;

/// The text of the error of a call, which is about an argument.
async fn refusal(scene: &Scene, call: &str) -> String {
    let select = AssertSqlSafe(format!("SELECT garenne.{call}"));
    let error = scene.pool.execute(select).await.expect_err(call);
    let error = error.as_database_error().unwrap();
    assert_eq!(error.code().unwrap(), "22023", "{error}");
    error.message().into()
}

async fn value(scene: &Scene, expression: &str) -> String {
    let select = AssertSqlSafe(format!("SELECT ({expression})::text"));
    scene.pool.fetch_one(select).await.unwrap().get(0)
}

#[tokio::test]
async fn a_published_row_leaves_as_the_message_that_rust_sends_in_each_format() {
    let scene = Scene::new(json!({})).await;
    let text = r#"{"b": "nul \u0000, quote ', \\ and 🐇",  "a": 18446744073709551616.0}"#;
    for format in ["Envelope", "CloudEvents", "Raw"] {
        let spec = json!({"exchangeRef": {"name": EXCHANGE}, "events": [{"type": PLACED, "format": format}]});
        let spec = serde_json::from_value(spec).unwrap();
        let exchange = EXCHANGE.parse().unwrap();
        scene.mount(&Binding::publisher(
            "ordering",
            &spec,
            &exchange,
            OnUnroutable::Fail,
        ));
        let bus = scene.bus().await;
        // So slow that only the function's notification can wake it.
        spawn(scene.outbox(&bus).relay().poll_interval(HOUR));
        let publish =
            "SELECT garenne.publish('ordering', $1, $2, id => 'it''s', key => 'k', version => 7,
                           correlation_id => 'c', tenant_id => 'acme', traceparent => 't'),
                       (extract(epoch FROM statement_timestamp()) * 1e6)::bigint";
        let mut written_at = 0;
        for commits in [false, true] {
            let mut tx = scene.pool.begin().await.unwrap();
            tx.execute("SET LOCAL TimeZone = 'Asia/Kolkata'; SET LOCAL DateStyle = German")
                .await
                .unwrap();
            let call = sqlx::query(publish).bind(PLACED).bind(text);
            let row = tx.fetch_one(call).await.unwrap();
            assert_eq!(row.get::<&str, _>(0), "it's");
            written_at = row.get(1);
            if commits {
                tx.commit().await.unwrap();
            }
        }
        let relayed = scene.vhost.take(WORK).await;

        let mut context = Context::default();
        context.traceparent = Some("t".into());
        let payload: &serde_json::value::RawValue = serde_json::from_str(text).unwrap();
        let draft = Draft::json(PLACED, 7, payload).id("it's").key("k");
        let draft = draft.correlation_id("c").tenant_id("acme").context(context);
        let time = jiff::Timestamp::from_microsecond(written_at).unwrap();
        let ordering = bus.publisher("ordering").unwrap();
        ordering
            .publish(draft.occurred_at(time.into()))
            .await
            .unwrap();
        let direct = scene.vhost.take(WORK).await;
        assert_eq!(
            (relayed.properties, relayed.data),
            (direct.properties, direct.data),
            "{format}"
        );
        bus.close().await;
    }
    assert_eq!(scene.count("garenne.garenne_published").await, 3);
}

#[tokio::test]
async fn a_payload_may_be_of_any_type_that_holds_json_and_of_any_json() {
    let scene = Scene::new(json!({})).await;
    spawn(scene.outbox(&scene.bus().await).relay());
    for (payload, expected) in [
        ("'[1]'", json!([1])),
        ("E' \\n[2]\\r\\n'::varchar", json!([2])),
        ("json_build_array(3)", json!([3])),
        ("jsonb_build_object('a', 4)", json!({"a": 4})),
        ("'null'", Value::Null),
    ] {
        let id = value(
            &scene,
            &format!("garenne.publish('ordering', '{PLACED}', {payload})"),
        )
        .await;
        let event = body(&scene.vhost.take(WORK).await);
        let found = json!([event["id"], event["version"], event["payload"]]);
        assert_eq!(found, json!([id, 1, expected]));
    }
    let odd = r#"repeat('[', 2000) || '"\ud800"' || repeat(']', 2000)"#;
    value(
        &scene,
        &format!("garenne.publish('ordering', '{PLACED}', {odd})"),
    )
    .await;
    scene.holds(WORK, 1).await;
}

#[tokio::test]
async fn of_the_transactions_that_commit_together_one_notifies_and_the_relay_finds_them_all() {
    let scene = Scene::new(json!({})).await;
    let mut listener = PgListener::connect(&scene.database.url()).await.unwrap();
    listener.listen("garenne_drafts").await.unwrap();
    let publish = format!("SELECT garenne.publish('ordering', '{PLACED}', '1')");
    let begin = async |more| {
        let sql = AssertSqlSafe(format!("BEGIN; {publish}; {more}"));
        scene.pool.begin_with(sql).await.unwrap()
    };
    // One that is merely open silences nobody. The other has run its triggers, as at a commit.
    let open = begin("").await;
    scene.sql(&publish).await;
    let committing = begin("SET CONSTRAINTS ALL IMMEDIATE").await;
    scene.sql(&publish).await;
    committing.commit().await.unwrap();
    begin("SET LOCAL garenne.notify = off")
        .await
        .commit()
        .await
        .unwrap();
    scene.sql("NOTIFY garenne_drafts, 'end'").await;
    for expected in ["garenne/ordering", "garenne/ordering", "end"] {
        assert_eq!(listener.recv().await.unwrap().payload(), expected);
    }
    open.rollback().await.unwrap();

    spawn(scene.outbox(&scene.bus().await).relay());
    scene.counts("garenne.garenne_published", 4).await;
    for burst in 1..=5 {
        join_all((0..8).map(|_| scene.sql(&publish))).await;
        scene
            .counts("garenne.garenne_published", 4 + 8 * burst)
            .await;
    }
}

#[tokio::test]
async fn what_can_be_known_at_the_call_fails_it_and_names_the_argument() {
    let scene = Scene::new(json!({})).await;
    for (arguments, named) in [
        ("NULL, 'a', '1'", "publisher"),
        ("'Secret', 'a', '1'", "publisher"),
        ("'p', NULL, '1'", "type"),
        ("'p', 'secret.*', '1'", "type"),
        ("'p', repeat('a', 176), '1'", "type"),
        ("'p', 'a', NULL", "payload"),
        ("'p', 'a', '{secret'", "payload"),
        ("'p', 'a', '1],\"x\":[2'", "payload"),
        ("'p', 'a', repeat('[', 1000000)", "payload"),
        ("'p', 'a', '1', id => ''", "id"),
        ("'p', 'a', '1', key => repeat('é', 128)", "key"),
        ("'p', 'a', '1', version => -1", "version"),
        ("'p', 'a', '1', version => 4294967296", "version"),
        (
            "'p', 'a', '1', correlation_id => repeat('c', 8193)",
            "correlation_id",
        ),
        ("'p', 'a', '1', tenant_id => 'secret!'", "tenant_id"),
        ("'p', 'a', '1', publish_at => 'infinity'", "publish_at"),
    ] {
        let text = refusal(&scene, &format!("publish({arguments})")).await;
        let is_named = text.starts_with(&format!("publish: {named} "));
        assert!(is_named && !text.contains("secret"), "{arguments}: {text}");
    }
    assert!(
        refusal(&scene, "cancel('p', NULL)")
            .await
            .starts_with("cancel: id ")
    );
    for key in [
        "NULL",
        "''",
        "'o-17'",
        "'abcd'",
        "'MQ=='",
        "gen_random_uuid()::text",
    ] {
        let text = refusal(&scene, &format!("first_time({key})")).await;
        assert!(text.starts_with("first_time: key "), "{key}: {text}");
    }
}

#[tokio::test]
async fn the_function_refuses_the_same_types_ids_keys_and_tenants_as_rust() {
    let scene = Scene::new(json!({})).await;
    let outbox = scene.outbox(&scene.bus().await);
    let mut connection = scene.pool.acquire().await.unwrap();
    let mut refused = 0;
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let length = random
            .choice([0, 1, 2, 3, 63, 64, 175, 176, 255, 256])
            .unwrap();
        let mut text = "a".repeat(length);
        if length > 0 && random.bool() {
            let at = random.usize(..length);
            text.replace_range(
                at..=at,
                random
                    .choice([".", "..", "-", "_", ":", "/", "*", "\n", "é", "Z"])
                    .unwrap(),
            );
        }
        let (arguments, draft) = match seed % 4 {
            0 => ("'p', $1, '1'", None),
            1 => ("'p', 'a', '1', id => $1", Some(order(1).id(&text))),
            2 => ("'p', 'a', '1', key => $1", Some(order(1).key(&text))),
            _ => (
                "'p', 'a', '1', tenant_id => $1",
                Some(order(1).tenant_id(&text)),
            ),
        };
        let in_rust = match draft {
            Some(draft) => outbox.publish(&mut connection, draft).await.is_ok(),
            None => text.parse::<TypeName>().is_ok(),
        };
        let call = sqlx::query(AssertSqlSafe(format!(
            "SELECT garenne.publish({arguments})"
        )));
        let in_sql = connection.execute(call.bind(&text)).await.is_ok();
        assert_eq!(in_sql, in_rust, "{arguments} with {text:?}");
        refused += u32::from(!in_sql);
    }
    assert!((100..300).contains(&refused), "{refused}");
}

#[tokio::test]
async fn execute_is_enough_at_every_isolation_level_under_any_search_path_and_behind_pgbouncer() {
    let scene = Scene::new(json!({})).await;
    let role = unique("app").replace('-', "_");
    scene
        .sql(&format!(
            "CREATE ROLE {role}; GRANT USAGE ON SCHEMA garenne TO {role};
             CREATE SCHEMA own AUTHORIZATION {role};
             CREATE FUNCTION own.octet_length(text) RETURNS int LANGUAGE sql AS 'SELECT 0';
             CREATE TABLE own.garenne_inbox (LIKE garenne.garenne_inbox INCLUDING ALL)"
        ))
        .await;
    let settings = "ignore_startup_parameters = extra_float_digits";
    let bouncer = PgBouncer::before(&scene.database, settings).await;
    let pool = PgPool::connect_lazy(&scene.database.url_via(bouncer.port())).unwrap();
    let run = async |level: &str, sql: &str| {
        let begin = format!(
            "BEGIN ISOLATION LEVEL {level}; SET LOCAL ROLE {role};
             SET LOCAL search_path = own, pg_temp, pg_catalog;
             CREATE TEMP TABLE garenne_outbox () ON COMMIT DROP"
        );
        let mut tx = pool.begin_with(AssertSqlSafe(begin)).await.unwrap();
        let row = tx
            .fetch_one(AssertSqlSafe(format!("SELECT ({sql})::text")))
            .await;
        let row = row.map_err(|error| error.to_string())?;
        tx.commit().await.unwrap();
        Ok::<String, String>(row.get(0))
    };
    let is_denied = async |sql| {
        run("READ COMMITTED", sql)
            .await
            .unwrap_err()
            .contains("permission denied")
    };
    assert!(is_denied("garenne.publish('ordering', 'a', '1')").await);
    assert!(is_denied("garenne.cancel('ordering', 'a')").await);
    assert!(is_denied("garenne.first_time('a')").await);
    let grant = format!("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA garenne TO {role}");
    scene.sql(&grant).await;
    assert!(is_denied("SELECT count(*) FROM garenne.garenne_outbox").await);
    assert!(is_denied("SELECT count(*) FROM garenne.stuck_events()").await);
    assert!(is_denied("garenne.discard('ordering', 'a')").await);

    spawn(scene.outbox(&scene.bus().await).relay());
    for (number, level) in (0..).zip(["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]) {
        let publish = |id: u32, at| {
            format!(
                "garenne.publish('ordering', '{PLACED}', '1', id => '{id}', publish_at => {at})"
            )
        };
        let first_time = format!(
            "garenne.first_time('{}')",
            Event::new(Placed(1)).inbox_key()
        );
        for (sql, expected) in [
            (publish(number, "NULL"), number.to_string()),
            (
                publish(number + 3, "now() + '50 ms'"),
                (number + 3).to_string(),
            ),
            (publish(9, "now() + '1 hour'"), "9".into()),
            ("garenne.cancel('other', '9')".into(), "false".into()),
            ("garenne.cancel('ordering', '9')".into(), "true".into()),
            ("garenne.cancel('ordering', '9')".into(), "false".into()),
            (first_time.clone(), "true".into()),
            (first_time, "false".into()),
        ] {
            assert_eq!(run(level, &sql).await, Ok(expected), "{level}: {sql}");
        }
    }
    scene.holds(WORK, 6).await;
    assert_eq!(scene.ids(WORK).await, Vec::from_iter(0..6));
    assert_eq!(scene.count("garenne.garenne_scheduled").await, 0);
    assert_eq!(scene.count("garenne.garenne_inbox").await, 3);
    scene
        .sql(&format!("DROP OWNED BY {role} CASCADE; DROP ROLE {role}"))
        .await;
}

#[tokio::test]
async fn first_time_waits_for_a_rival_and_shares_its_marks_with_an_inbox_of_that_name() {
    let scene = Scene::new(json!({})).await;
    let seen = Seen::new();
    let bus = scene.run(seen.handler(succeed)).await;
    scene.place([1]).await;
    let key = seen.reaches(1).await[0].inbox_key();
    bus.close().await;

    let call = format!("garenne.first_time('{key}', handler => 'apply')");
    for (commits, expected) in [(false, "true"), (true, "false")] {
        scene.sql("DELETE FROM garenne.garenne_inbox").await;
        let mut rival = scene.pool.begin().await.unwrap();
        rival
            .execute(AssertSqlSafe(format!("SELECT {call}")))
            .await
            .unwrap();
        let end = async {
            scene.counts(WAITING, 1).await;
            match commits {
                true => rival.commit().await.unwrap(),
                false => rival.rollback().await.unwrap(),
            }
        };
        assert_eq!(tokio::join!(value(&scene, &call), end).0, expected);
    }
    let _bus = scene.run(scene.store.inbox("apply", apply)).await;
    scene.place([1, 2]).await;
    scene.endings(3).await;
    assert_eq!(scene.effects().await, [2]);
}

#[tokio::test]
async fn what_only_a_relay_can_know_parks_that_row_and_holds_back_its_key_alone() {
    let scene = Scene::new(json!({"prefetch": 1})).await;
    let seen = Seen::new();
    let bus = start(scene.builder().max_event_size(1000), seen.handler(succeed)).await;
    let outbox = scene.outbox(&bus);
    let publish = async |event_type: &str, payload: &str, key: &str| {
        let call = format!(
            "garenne.publish('ordering', '{event_type}', {payload}, id => '{key}', key => '{key}')"
        );
        value(&scene, &call).await;
    };
    publish("not.listed", "'0'", "a").await;
    publish(PLACED, "to_json(repeat('x', 1000))", "b").await;
    publish(PLACED, "to_json(repeat('x', 20000000))", "c").await;
    for (number, key) in (1..).zip(["a", "b", "c", "d"]) {
        publish(PLACED, &format!("'{number}'"), key).await;
        scene
            .commit_drafts(&outbox, [order(number + 10).key(key)])
            .await;
        publish(PLACED, &format!("'{}'", number + 20), key).await;
    }
    spawn(outbox.relay().max_attempts(1));
    stands_at(&outbox, (9, 0, 3)).await;
    let stuck = "SELECT string_agg(concat_ws(' ', id, state, error_code), ', ') FROM garenne.stuck_events()";
    assert_eq!(
        value(&scene, stuck).await,
        "a parked NOT_DECLARED, b parked INVALID_EVENT, c parked INVALID_EVENT"
    );
    let is_listed = async || {
        let problems = bus.health().problems;
        let stuck = problems
            .iter()
            .find(|it| it.kind() == ErrorKind::OutboxStuck);
        stuck.is_some_and(|it| it.to_string().contains("3 parked"))
    };
    eventually("health lists them", is_listed).await;
    assert!(bus.health().is_up());

    let mut expected = vec![4, 14, 24];
    for (number, key) in (1..).zip(["a", "b", "c"]) {
        assert_eq!(seen.reaches(expected.len()).await.len(), expected.len());
        // The events behind it have the same id, and stay.
        assert_eq!(
            value(&scene, &format!("garenne.discard('ordering', '{key}')")).await,
            "1"
        );
        expected.extend([number, number + 10, number + 20]);
    }
    let arrived = seen.reaches(12).await.into_iter().map(|it| it.payload.0);
    assert_eq!(Vec::from_iter(arrived), expected);
    eventually("health is clear", async || bus.health().problems.is_empty()).await;
}
