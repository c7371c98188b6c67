//! The sidecar with a database: migrations, the relay, readiness, claims, and the URL's password.

use std::{fs, future::pending, process::Command};

use garenne_tests::{
    Database, PgBouncer, Relay, binary, consistently, eventually, eventually_eq, free_port, run,
    run_with_input, tool,
};
use lapin::BasicProperties;
use serde_json::json;
use sqlx::Executor;

use super::{app::*, fixture::*};
use crate::{postgres::scene::*, runtime::rig::*};

const URL: &str = "GARENNE_DATABASE_URL";

/// The sidecar on a schema that is not there yet.
fn on(scene: &Scene, url: &str) -> Command {
    let mut command = command(scene);
    command.env(URL, url).arg("--database-schema=events");
    command
}

async fn says(sidecar: &Sidecar, status: u16, text: &str) {
    let probe = async || {
        let (found, page) = sidecar.probe("/readyz").await;
        (found == status && page.contains(text))
            .then_some(())
            .ok_or((found, page))
    };
    garenne_tests::within(garenne_tests::DEADLINE, text, probe).await;
}

#[tokio::test]
async fn several_sidecars_migrate_one_database_and_relay_each_key_in_order() {
    let scene = Scene::new(json!({})).await;
    let settings = "ignore_startup_parameters = extra_float_digits";
    let bouncer = PgBouncer::before(&scene.database, settings).await;
    let direct = scene.database.port();
    let start = async |port| Sidecar::start(&mut on(&scene, &scene.database.url_via(port))).await;
    let sidecars = futures::future::join_all([direct, direct, bouncer.port()].map(start)).await;
    for hundred in [0, 100, 200] {
        let publish = format!(
            "SELECT events.publish('ordering', '{PLACED}', n::text, key => (n % 5)::text)
             FROM generate_series({hundred}, {hundred} + 99) AS n"
        );
        scene.sql(&publish).await;
    }
    scene.counts("events.garenne_published", 300).await;
    let arrived = scene.vhost.drain(WORK).await;
    let mut numbers = Vec::from_iter(
        arrived
            .iter()
            .map(|it| body(it)["payload"].as_u64().unwrap()),
    );
    numbers.sort_by_key(|number| number % 5);
    let expected = (0..5).flat_map(|key| (key..300).step_by(5));
    assert_eq!(numbers, Vec::from_iter(expected));
    for sidecar in sidecars {
        assert_eq!(sidecar.probe("/readyz").await, (200, "ok\n".into()));
        sidecar.process.terminate().await.success();
    }
}

#[tokio::test]
async fn readiness_says_when_the_database_is_away_the_relay_is_behind_or_events_are_stuck() {
    let scene = Scene::new(json!({})).await;
    let network = Relay::to(scene.database.port()).await;
    network.cut();
    let port = free_port();
    let app = App::start(port, accept).await;
    let mut command = on(&scene, &scene.database.url_via(network.port()));
    let sidecar = Sidecar::start(command.arg(target(port)).arg("--outbox-max-attempts=1")).await;
    scene.place([1]).await;
    says(
        &sidecar,
        503,
        "the database cannot be used: DATABASE_UNAVAILABLE",
    )
    .await;
    consistently(
        QUIET,
        "nothing is delivered before the migration",
        async || app.posts.len() == 0,
    )
    .await;
    network.restore();
    says(&sidecar, 200, "ok").await;
    app.posts.reaches(1).await;

    scene
        .sql("SELECT events.publish('ordering', 'not.listed', '1', id => 'x')")
        .await;
    says(
        &sidecar,
        200,
        r#"1 parked and 0 failed events: see SELECT * FROM "events".stuck_events()"#,
    )
    .await;
    assert_eq!(sidecar.metric(r#"state="dead""#).await, 1.0);
    scene.sql("SELECT events.discard('ordering', 'x')").await;

    // A row that a frozen relay holds, and that has been due for a minute.
    network.cut();
    says(&sidecar, 503, "the database cannot be used").await;
    assert_eq!(sidecar.metric("garenne_sidecar_database_up").await, 0.0);
    scene
        .sql(&format!(
            "SELECT events.publish('ordering', '{PLACED}', '2')"
        ))
        .await;
    scene
        .sql("UPDATE events.garenne_outbox SET due_at = now() - interval '1 minute'")
        .await;
    let hold = "BEGIN; SELECT FROM events.garenne_outbox FOR UPDATE";
    let frozen = scene.pool.begin_with(hold).await.unwrap();
    network.restore();
    says(&sidecar, 503, "OUTBOX_BEHIND: the relay of ordering is").await;
    frozen.rollback().await.unwrap();
    let page = async || sidecar.probe("/readyz").await;
    eventually_eq("it has caught up", (200, "ok\n".into()), page).await;
    assert_eq!(sidecar.metric("garenne_sidecar_database_up").await, 1.0);
    app.posts.reaches(2).await;
}

#[tokio::test]
async fn the_events_of_a_misspelt_publisher_show_and_a_sidecar_with_no_publisher_cleans_up() {
    let scene = Scene::new(json!({})).await;
    scene
        .sql(
            "SELECT garenne.publish('orderign', 'a', '1');
             UPDATE garenne.garenne_outbox SET due_at = now() - interval '2 minutes'",
        )
        .await;
    let sidecar = Sidecar::start(command(&scene).env(URL, scene.database.url())).await;
    says(
        &sidecar,
        200,
        r#"1 events of other publishers for a minute, among them "orderign""#,
    )
    .await;
    assert_eq!(
        sidecar.metric("garenne_outbox_unattended_events").await,
        1.0
    );
    drop(sidecar);

    fs::remove_dir_all(scene.folder.path().join("ordering")).unwrap();
    scene.sql("INSERT INTO garenne.garenne_inbox VALUES ('billing', 'a', '1', '', NULL, now(), now())").await;
    let _sidecar = Sidecar::start(command(&scene).env(URL, scene.database.url())).await;
    scene.counts("garenne.garenne_inbox", 0).await;
}

#[tokio::test]
async fn a_claim_runs_a_redelivery_that_never_ran_and_buries_one_that_did() {
    let events =
        json!([{"type": PLACED, "delivery": "AtMostOnce", "format": "Raw"}, {"type": SHIPPED}]);
    let scene = Scene::new(json!({"events": events})).await;
    let send = async |id: &str| {
        let properties = BasicProperties::default().with_message_id(id.into());
        scene.vhost.publish(EXCHANGE, PLACED, "1", properties).await;
    };
    let port = free_port();
    let app = App::start(port, async |post| match post.header("ce-id") {
        "hangs" => pending().await,
        _ => accept(post).await,
    })
    .await;
    let network = Relay::to(scene.database.port()).await;
    let url = scene.database.url_via(network.port());
    let start = async || Sidecar::start(on(&scene, &url).arg(target(port))).await;

    send("never-ran").await;
    send("").await;
    scene.redeliver(WORK).await;
    let sidecar = start().await;
    sidecar.counts("handled", 1).await;
    // With no id, no claim can tell whether it ran.
    assert_eq!(
        death(&scene.vhost.take(DEAD).await),
        ("redelivered", "REDELIVERED", 1)
    );
    send("").await;
    send("never-ran").await;
    let ordering = scene.bus().await.publisher("ordering").unwrap();
    ordering.publish(&Shipped(1)).await.unwrap();
    sidecar.counts("handled", 4).await;
    assert_eq!(
        (app.posts.len(), scene.count("events.garenne_claims").await),
        (3, 1)
    );

    send("hangs").await;
    app.posts.reaches(4).await;
    sidecar.process.kill().await;
    let sidecar = start().await;
    assert_eq!(
        death(&scene.vhost.take(DEAD).await),
        ("claimed", "CLAIM_UNFINISHED", 1)
    );

    network.cut();
    says(&sidecar, 503, "the database cannot be used").await;
    send("waits").await;
    consistently(QUIET, "it stays in its queue", async || {
        scene.vhost.ready(WORK).await == Some(1)
    })
    .await;
    network.restore();
    assert_eq!(app.posts.reaches(5).await[4].header("ce-id"), "waits");
}

#[tokio::test]
async fn migrate_only_migrates_and_the_sql_that_it_prints_does_the_same_for_another_tool() {
    let database = Database::new().await;
    let pool = database.pool().await;
    let migrate = |schema| {
        let mut command = binary("garenne-sidecar");
        command
            .env_clear()
            .args(["migrate", "--database-schema", schema]);
        command
    };
    assert!(run(&mut migrate("own")).await.failure().contains(URL));
    run(migrate("own").env(URL, database.url())).await.success();

    let sql = run(migrate("Other's").arg("--print")).await.success();
    // A tool may run it again, in a transaction or not, and goes on with its own tables.
    let script = format!("BEGIN; {sql} CREATE TABLE history (); COMMIT; {sql}");
    let mut psql = tool("psql");
    psql.args([&database.url(), "-v", "ON_ERROR_STOP=1"]);
    run_with_input(&mut psql, script).await.success();
    let used = r#"SELECT own.publish('p', 'a', '1'), "Other's".publish('p', 'a', '1'); TABLE public.history"#;
    pool.execute(used).await.unwrap();
}

#[tokio::test]
async fn the_url_comes_from_a_file_as_people_save_it_and_its_password_shows_nowhere() {
    let scene = Scene::new(json!({})).await;
    let url = scene
        .database
        .url()
        .replace("postgres@", "postgres:hunter2@")
        + "?sslpassword=hunter2";
    let file = tempfile::NamedTempFile::new().unwrap();
    let from_file = || {
        let mut command = command(&scene);
        command
            .env("RUST_LOG", "trace,lapin=off")
            .arg("--database-url-file")
            .arg(file.path());
        command
    };
    let saved = format!("\u{feff}# the shop's\r\n\r\n{url}\r\n");
    let utf16 = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    let mut said = String::new();
    for contents in [url.as_bytes(), saved.as_bytes(), &utf16] {
        fs::write(&file, contents).unwrap();
        said += &run(from_file().arg("migrate")).await.success();
    }

    // New connections follow the file.
    let network = Relay::to(scene.database.port()).await;
    let port = |port: u16| format!(":{port}/");
    fs::write(
        &file,
        url.replace(&port(scene.database.port()), &port(network.port())),
    )
    .unwrap();
    let sidecar = Sidecar::start(&mut from_file()).await;
    network.cut();
    says(&sidecar, 503, "the database cannot be used").await;
    said += &sidecar.probe("/readyz").await.1;
    fs::write(&file, &url).unwrap();
    eventually("it is ready again", async || {
        sidecar.probe("/readyz").await.0 == 200
    })
    .await;
    said += &sidecar.process.terminate().await.success();

    for (wrong, cause) in [
        (
            url.replace("postgres:hunter2", "nobody:hunter2"),
            "the login was refused",
        ),
        (url.replace("hunter2@", "hunter2/@"), "percent-encode"),
        (url.replace("sslpassword", "sslmode"), "percent-encode"),
        (url.replace("postgres://", "mysql://"), "write postgres://"),
        (String::new(), "write postgres://"),
    ] {
        let ports = ["--listen=127.0.0.1:0"];
        let ended = run(command(&scene).args(ports).env(URL, wrong)).await;
        said += &ended.stdout;
        let error = ended.failure();
        assert!(error.contains(cause), "{error}");
        said += &error;
    }
    said += &run(command(&scene).env(URL, &url).arg("--help"))
        .await
        .success();
    said += &run(from_file().env(URL, &url)).await.failure();
    assert!(!said.contains("hunter2"), "{said}");
}
