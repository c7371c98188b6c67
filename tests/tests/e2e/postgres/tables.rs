//! Migrations, schemas and clean-up.

use std::{fs, time::Duration};

use futures::future::join_all;
use garenne::{ErrorKind, Handler, postgres::Store};
use garenne_tests::{Database, root, run, tool, unique};
use serde_json::json;
use sqlx::{AssertSqlSafe, PgPool};

use super::scene::*;
use crate::runtime::rig::*;

async fn versions(pool: &PgPool, schema: &str) -> Vec<i32> {
    let sql = format!("SELECT version FROM {schema}.garenne_migrations ORDER BY 1");
    sqlx::query_scalar(AssertSqlSafe(sql))
        .fetch_all(pool)
        .await
        .unwrap()
}

#[tokio::test]
async fn many_processes_migrate_at_once_at_any_isolation_level() {
    let database = Database::new().await;
    let strict = format!(
        "{}?options=-c%20default_transaction_isolation%3Dserializable",
        database.url()
    );
    let pool = PgPool::connect(&strict).await.unwrap();
    let store = Store::new(pool.clone(), "garenne").unwrap();
    assert_eq!(
        join_all((0..8).map(|_| store.migrate())).await,
        vec![Ok(()); 8]
    );
    assert_eq!(versions(&pool, "garenne").await, [1, 2, 3]);

    // An older release starts on what a newer one has migrated.
    sqlx::raw_sql("INSERT INTO garenne.garenne_migrations VALUES (99)")
        .execute(&pool)
        .await
        .unwrap();
    store.migrate().await.unwrap();
}

#[tokio::test]
async fn another_tool_runs_the_files_and_the_application_needs_no_right_to_create() {
    let scene = Scene::new(json!({})).await;
    scene.sql("CREATE SCHEMA events").await;
    let mut files: Vec<_> = fs::read_dir(root().join("runtime/migrations"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    files.sort();
    for file in &files {
        let mut psql = tool("psql");
        psql.args([
            &scene.database.url(),
            "-1",
            "-v",
            "ON_ERROR_STOP=1",
            "-c",
            "SET search_path = events",
            "-f",
        ]);
        run(psql.arg(file)).await.success();
    }
    assert_eq!(
        versions(&scene.pool, "events").await,
        Vec::from_iter(1..=files.len() as i32)
    );
    assert_eq!(
        versions(&scene.pool, "events").await,
        versions(&scene.pool, "garenne").await
    );

    let user = unique("app").replace('-', "_");
    let grants = format!(
        "CREATE ROLE {user} LOGIN; GRANT USAGE ON SCHEMA events TO {user}; GRANT INSERT ON effects TO {user};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA events TO {user}"
    );
    scene.sql(&grants).await;
    let pool = PgPool::connect(
        &scene
            .database
            .url()
            .replace("postgres@", &format!("{user}@")),
    )
    .await
    .unwrap();
    let store = Store::new(pool.clone(), "events").unwrap();
    store.migrate().await.unwrap();
    let bus = scene.run(store.inbox("apply", apply)).await;
    let outbox = store.outbox(bus.publisher("ordering").unwrap());
    outbox
        .publish(&mut pool.acquire().await.unwrap(), &Placed(1))
        .await
        .unwrap();
    spawn(outbox.relay());
    scene.counts("effects", 1).await;
    store.clean_up().await.unwrap();

    let refusal = Store::new(pool, "other")
        .unwrap()
        .migrate()
        .await
        .unwrap_err();
    assert_eq!(
        refusal.to_string(),
        r#"DATABASE_REFUSED: migrating the schema "other": SQLSTATE 42501: the user lacks a privilege"#
    );
    bus.close().await;
    scene
        .sql(&format!("DROP OWNED BY {user}; DROP ROLE {user}"))
        .await;
}

#[tokio::test]
async fn a_schema_has_any_name_and_shares_nothing_with_another() {
    let scene = Scene::new(json!({})).await;
    let names = [
        "public",
        "Garenne",
        "a \"b\".c'; --{schema} $1 $garenne$ $$ %s \\é",
        &"s".repeat(63),
    ];
    let stores = names.map(|name| Store::new(scene.pool.clone(), name).unwrap());
    for store in &stores {
        store.migrate().await.unwrap();
    }
    let bus = scene
        .run_all(
            stores
                .iter()
                .zip(["a", "b", "c", "d"])
                .map(|(it, name)| it.inbox(name, apply)),
        )
        .await;
    for (number, store) in (0..).zip(&stores) {
        let outbox = store.outbox(bus.publisher("ordering").unwrap());
        scene.commit(&outbox, [number]).await;
        assert_eq!(
            (
                outbox.stats().await.unwrap().pending,
                scene.count("garenne.garenne_outbox").await
            ),
            (1, 0)
        );
        spawn(outbox.relay());
    }
    scene.counts("effects", 16).await;
    for (number, name) in (4..).zip(names) {
        let schema = name.replace('"', "\"\"");
        let publish = format!("SELECT \"{schema}\".publish('ordering', '{PLACED}', '{number}')");
        scene.sql(&publish).await;
    }
    scene.counts("effects", 32).await;

    for name in ["", "a\0b", &"s".repeat(64)] {
        let error = Store::new(scene.pool.clone(), name).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidConfiguration
                && error.to_string().contains("1 to 63 bytes")
        );
    }
}

#[tokio::test]
async fn missing_tables_are_named_as_the_cause() {
    let scene = Scene::new(json!({})).await;
    let store = Store::new(scene.pool.clone(), "elsewhere").unwrap();
    let outbox = store.outbox(scene.bus().await.publisher("ordering").unwrap());
    let written = outbox
        .publish(&mut scene.pool.begin().await.unwrap(), &Placed(1))
        .await
        .unwrap_err();
    for error in [written, spawn(outbox.relay()).await.unwrap().unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::DatabaseRefused);
        let cause = r#""elsewhere": SQLSTATE 42P01: a table or column is missing: run the migrations in this schema"#;
        assert!(error.to_string().ends_with(cause), "{error}");
    }
}

#[tokio::test]
async fn a_silent_database_fails_a_call_by_its_deadline_and_costs_the_pool_no_connection() {
    let database = Database::new().await;
    let network = garenne_tests::Relay::to(database.port()).await;
    let options = sqlx::postgres::PgPoolOptions::new()
        .max_connections(1)
        .test_before_acquire(false);
    let pool = options
        .connect(&database.url_via(network.port()))
        .await
        .unwrap();
    network.black_hole();
    let store = Store::new(pool.clone(), "garenne")
        .unwrap()
        .timeout(Duration::from_millis(300));
    let error = store.clean_up().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::DatabaseUnavailable
            && error.to_string().ends_with("no answer within 300ms")
    );
    garenne_tests::eventually_eq("the pool's connections", 0, async || pool.size()).await;
}

#[tokio::test]
async fn clean_up_takes_what_has_expired_and_nothing_that_is_unfinished() {
    let scene = Scene::new(json!({"events": [{"type": PLACED, "delivery": "AtMostOnce"}]})).await;
    let store = scene
        .store
        .clone()
        .keep_published(HOUR)
        .keep_marks(2 * HOUR)
        .keep_claims(Duration::MAX);
    let pay = Handler::new(
        async |event: garenne::Event<Placed>| match event.payload.0 {
            1 => succeed(event).await,
            _ => decline(event).await,
        },
    );
    let bus = scene
        .run_all([store.inbox("apply", apply), store.claim(pay)])
        .await;
    let outbox = store.outbox(bus.publisher("ordering").unwrap());
    scene.commit(&outbox, [1, 2]).await;
    spawn(outbox.relay());
    scene.endings(2).await;
    scene
        .counts(
            "garenne.garenne_published WHERE expires_at = published_at + '1 hour'",
            2,
        )
        .await;
    scene
        .counts(
            "garenne.garenne_inbox WHERE expires_at = processed_at + '2 hours'",
            2,
        )
        .await;
    scene
        .counts(
            "garenne.garenne_claims WHERE expires_at > now() + '900 years'",
            1,
        )
        .await;
    bus.close().await;
    scene.commit(&outbox, [3]).await;
    assert_eq!(store.clean_up().await, Ok(0));

    scene
        .sql(
            "UPDATE garenne.garenne_published SET expires_at = now() WHERE event_id = '1';
             UPDATE garenne.garenne_claims SET expires_at = expires_at - interval '2000 years';
             INSERT INTO garenne.garenne_inbox (consumer, event_type, event_id, handler, expires_at)
             SELECT 'gone', 'type', n, 'old', now() FROM generate_series(1, 12000) AS n",
        )
        .await;
    assert_eq!(store.clean_up().await, Ok(12_002));
    for (table, left) in [
        ("outbox", 1),
        ("published", 1),
        ("inbox", 2),
        ("claims WHERE finished_at IS NULL", 1),
    ] {
        assert_eq!(
            scene.count(&format!("garenne.garenne_{table}")).await,
            left,
            "{table}"
        );
    }
}

#[tokio::test]
async fn relays_and_handlers_clean_up_by_themselves() {
    let scene = Scene::new(json!({})).await;
    let expired = "INSERT INTO garenne.garenne_inbox VALUES ('billing', 'type', 'old', 'apply', NULL, now(), now())";
    let fresh = || Store::new(scene.pool.clone(), "garenne").unwrap();
    scene.sql(expired).await;
    let bus = scene.run(fresh().inbox("apply", apply)).await;
    scene.place([1]).await;
    scene
        .counts("garenne.garenne_inbox WHERE event_id = 'old'", 0)
        .await;
    scene.sql(expired).await;
    spawn(fresh().outbox(bus.publisher("ordering").unwrap()).relay());
    scene
        .counts("garenne.garenne_inbox WHERE event_id = 'old'", 0)
        .await;
}

#[tokio::test]
async fn the_rows_of_each_earlier_schema_flow_after_the_migration() {
    let files = [
        "0001_outbox_inbox_claims.sql",
        "0002_schedules_and_keys.sql",
    ];
    for version in [1, 2] {
        let scene = Scene::new(json!({"resultType": SHIPPED})).await;
        scene
            .apply("ledger", json!({"events": [{"type": SHIPPED}]}))
            .await;
        let read = |file| fs::read_to_string(root().join("runtime/migrations").join(file)).unwrap();
        let migrations = String::from_iter(files[..version].iter().map(read));
        let event = envelope("1", json!(1));
        scene
            .sql(&format!(
                "CREATE SCHEMA old; SET LOCAL search_path = old; {migrations}
                 INSERT INTO garenne_outbox (publisher, event_type, event_id, envelope)
                 VALUES ('ordering', '{PLACED}', '1', '{event}');
                 INSERT INTO garenne_inbox VALUES ('billing', '{PLACED}', '1', 'apply', '99', now(), 'infinity')"
            ))
            .await;
        let store = Store::new(scene.pool.clone(), "old").unwrap();
        store.migrate().await.unwrap();
        let handler = store.inbox("apply", async |event, tx| {
            apply(event, tx).await.map(|()| 0)
        });
        let bus = scene.run(handler).await;
        spawn(store.outbox(bus.publisher("ordering").unwrap()).relay());
        let result = scene.vhost.take(&format!("ledger.{SHIPPED}")).await;
        assert_eq!(body(&result)["payload"], 99);
        assert!(scene.effects().await.is_empty());
    }
}
