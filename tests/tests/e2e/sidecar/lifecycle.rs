//! Applications that start late, restart and stop, and the sidecar's own start, drain and stop.

use std::{collections::BTreeSet, future::pending, net::Ipv4Addr};

use garenne_tests::{binary, consistently, eventually_eq, free_port, run};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpListener};

use super::{app::*, fixture::*};
use crate::runtime::rig::*;

/// With it, an attempt that is spent is a dead letter.
fn one_attempt() -> Value {
    json!({"retry": {"maxAttempts": 1}})
}

fn at_most_once() -> Value {
    json!({"events": [{"type": PLACED, "delivery": "AtMostOnce"}]})
}

async fn stays_in_its_queue(rig: &Rig, count: u32) {
    consistently(QUIET, "nothing is taken", async || {
        rig.vhost.ready(WORK).await == Some(count)
    })
    .await;
}

#[tokio::test]
async fn an_application_that_starts_late_and_restarts_under_a_backlog_costs_no_attempt() {
    const EVENTS: u32 = 1500;
    let rig = Rig::new(one_attempt()).await;
    rig.place(0..EVENTS).await;
    let port = free_port();
    let sidecar = Sidecar::delivering(&rig, port).await;
    stays_in_its_queue(&rig, EVENTS).await;
    let (status, page) = sidecar.probe("/readyz").await;
    assert!(
        status == 503 && page.contains("cannot be reached"),
        "{page}"
    );

    let mut posts = Vec::new();
    for _ in 0..5 {
        // At full speed, the backlog could be gone before the last restart.
        let slowly = async |post| {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            accept(post).await
        };
        let app = App::start(port, slowly).await;
        app.posts.reaches(20).await;
        posts.extend(app.stop().await);
        eventually_eq("the type pauses", 1.0, async || {
            sidecar.metric("garenne_paused{").await
        })
        .await;
    }
    let app = App::start(port, accept).await;
    sidecar.counts("handled", EVENTS).await;
    posts.extend(app.stop().await);
    let mut numbers = Vec::from_iter(posts.iter().map(Post::number));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..EVENTS));
}

#[tokio::test]
async fn an_application_that_ends_costs_an_attempt_only_of_the_event_that_it_has_read() {
    for has_read in [false, true] {
        let rig = Rig::new(one_attempt()).await;
        rig.place([1]).await;
        let port = free_port();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .await
            .unwrap();
        let sidecar = Sidecar::delivering(&rig, port).await;
        let mut stream = loop {
            let (stream, _) = listener.accept().await.unwrap();
            if stream.peek(&mut [0]).await.unwrap() > 0 {
                break stream;
            }
        };
        let mut request = Vec::new();
        while has_read && !request.ends_with(b"\r\n\r\n1") {
            assert!(stream.read_buf(&mut request).await.unwrap() > 0);
        }
        drop((listener, stream));

        if has_read {
            let letter = rig.vhost.take(DEAD).await;
            assert_eq!(death(&letter), ("max-attempts", "CONNECTION_BROKEN", 1));
        } else {
            sidecar.counts("postponed", 1).await;
            let _app = App::start(port, accept).await;
            sidecar.counts("handled", 1).await;
        }
    }
}

#[tokio::test]
async fn the_queues_of_an_application_that_stays_away_are_left_until_it_is_back() {
    let rig = Rig::new(one_attempt()).await;
    let port = free_port();
    let app = App::start(port, accept).await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    sidecar.ready().await;
    app.stop().await;
    eventually_eq("readiness", 503, async || sidecar.probe("/readyz").await.0).await;
    rig.subscribers(WORK, 0).await;
    assert_eq!(sidecar.metric("garenne_sidecar_application_up").await, 0.0);

    rig.place([1]).await;
    let _app = App::start(port, accept).await;
    sidecar.counts("handled", 1).await;
    assert_eq!(sidecar.metric("garenne_sidecar_application_up").await, 1.0);
}

#[tokio::test]
async fn an_at_most_once_event_is_taken_only_for_a_running_application_and_never_posted_twice() {
    let rig = Rig::new(at_most_once()).await;
    let port = free_port();
    let app = App::start(port, accept).await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    sidecar.ready().await;
    app.stop().await;
    sidecar
        .process
        .wait_for_line("waiting for the application")
        .await;
    rig.place(0..12).await;
    stays_in_its_queue(&rig, 12).await;

    // A connection that has served before and then closes is what a client's pool would retry on.
    let app = App::start(port, async |post| match post.number() % 3 {
        0 => answer(200, &[], ""),
        1 => None,
        _ => answer(500, &[], ""),
    })
    .await;
    sidecar.counts("handled", 4).await;
    rig.holds(DEAD, 8).await;
    rig.place([12]).await;
    sidecar.counts("handled", 5).await;
    rig.place([13]).await;
    rig.holds(DEAD, 9).await;
    let mut numbers = Vec::from_iter(app.stop().await.iter().map(Post::number));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..14));
}

/// An application that answers once the gate is open.
pub async fn gated(port: u16, gate: &Gate) -> App {
    let gate = gate.clone();
    App::start(port, move |post| {
        let passed = gate.pass();
        async move {
            passed.await.unwrap();
            accept(post).await
        }
    })
    .await
}

/// Stops the application, and gives how many of the events it was not sent.
async fn left_of(events: u32, app: App) -> u32 {
    let posted = app.stop().await.len() as u32;
    // The prefetch, and the one more that the runtime holds just after subscribing.
    assert!((10..=11).contains(&posted), "{posted}");
    events - posted
}

async fn publishes(sidecar: &Sidecar) {
    let request = sidecar.post("/publish/ordering/ordering.order.shipped");
    assert_eq!(send(request.body("1")).await.0, 200);
}

#[tokio::test]
async fn a_drain_waits_for_the_answers_and_takes_no_more_while_publishing_goes_on() {
    let rig = Rig::new(one_attempt()).await;
    rig.place(0..30).await;
    let port = free_port();
    let gate = Gate::shut();
    let app = gated(port, &gate).await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    app.posts.reaches(10).await;

    let hook = sidecar.drain();
    sidecar.process.wait_for_line("stopping").await;
    let waiting = tokio::spawn(sidecar.get("/drained").send());
    publishes(&sidecar).await;
    consistently(QUIET, "both hooks wait", async || {
        hook.is_running() && !waiting.is_finished()
    })
    .await;
    gate.open();
    hook.wait().await.success();
    assert_eq!(waiting.await.unwrap().unwrap().status(), 200);

    let left = left_of(30, app).await;
    rig.holds(WORK, left).await;
    stays_in_its_queue(&rig, left).await;
    publishes(&sidecar).await;
    assert_eq!(sidecar.probe("/readyz").await.0, 503);
    sidecar.process.terminate().await.success();
    let rest = rig.vhost.drain(WORK).await;
    assert!(rest.len() == left as usize && rest.iter().all(|it| !it.redelivered));
}

#[tokio::test]
async fn sigterm_drains_too_and_running_deliveries_can_still_publish() {
    let rig = Rig::new(one_attempt()).await;
    rig.place(0..30).await;
    let port = free_port();
    let gate = Gate::shut();
    let app = gated(port, &gate).await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    app.posts.reaches(10).await;
    sidecar.process.signal(Signal::SIGTERM);
    sidecar.process.wait_for_line("stopping").await;
    publishes(&sidecar).await;
    gate.open();
    sidecar.process.wait().await.success();
    rig.holds(WORK, left_of(30, app).await).await;
    assert_eq!(rig.vhost.ready(DEAD).await, Some(0));
}

#[tokio::test]
async fn a_drain_that_runs_out_of_time_fails_and_gives_the_event_back() {
    let rig = Rig::new(one_attempt()).await;
    rig.place([1]).await;
    let port = free_port();
    let app = App::start(port, |_| pending()).await;
    let mut command = command(&rig);
    let sidecar = Sidecar::start(command.arg(target(port)).arg("--stop-timeout=1s")).await;
    app.posts.reaches(1).await;
    let said = sidecar.drain().wait().await.failure();
    assert!(said.contains("STOP_TIMEOUT"), "{said}");
    rig.holds(WORK, 1).await;
    let said = sidecar.process.terminate().await.failure();
    assert!(said.contains("STOP_TIMEOUT"), "{said}");
    let said = sidecar.drain().wait().await.failure();
    assert!(said.contains("no sidecar listens"), "{said}");
}

#[tokio::test]
async fn a_start_that_cannot_work_fails_with_its_cause() {
    let rig = Rig::new(json!({})).await;
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let probe_listen = format!("--probe-listen={}", taken.local_addr().unwrap());
    let target = target(free_port());
    let cases: [(&[&str], &str); 6] = [
        (&["--target=127.0.0.1:1"], "http://"),
        (&["--stop-timeout=0s"], "a duration such as"),
        (&["--consumers=billing"], "--target"),
        (&[&target, "--consumers=biling"], "have these: billing"),
        (&["--manifests=."], "set AMQP_URL"),
        (&[&probe_listen], "choose another --probe-listen"),
    ];
    let failure = async |arguments: &[&str]| {
        let mut command = command(&rig);
        command.arg("--listen=127.0.0.1:0").args(arguments);
        run(&mut command).await.failure()
    };
    for (arguments, cause) in cases {
        let said = failure(arguments).await;
        assert!(said.contains(cause), "{arguments:?}: {said}");
    }
    std::fs::remove_dir_all(rig.folder.path().join("billing")).unwrap();
    assert!(failure(&[&target]).await.contains("have no EventConsumer"));
}

#[tokio::test]
async fn each_flag_is_a_variable_too_and_is_documented() {
    let help = run(binary("garenne-sidecar").env_clear().arg("--help")).await;
    let help = help.success();
    let page = include_str!("../../../../docs/reference/flags.md");
    let lines = help.lines().map(str::trim_start);
    let flags = lines.filter_map(|line| line.strip_prefix("--")?.split_once(" <"));
    let flags = BTreeSet::from_iter(flags.map(|(flag, _)| flag));
    assert!(flags.contains("probe-listen"), "{help}");
    for flag in flags {
        let variable = format!("GARENNE_{}", flag.to_uppercase().replace('-', "_"));
        // Help shows a variable's value, but for the one that has a password.
        let end = if flag == "database-url" { ']' } else { '=' };
        assert!(help.contains(&format!("{variable}{end}")), "{flag}");
        assert!(page.contains(&format!("| `--{flag} ")), "{flag}");
    }
}

#[tokio::test]
async fn the_probes_work_from_inside_the_container_and_start_needs_no_application() {
    let check = async |port: u16, flags: &[&str]| {
        let mut command = binary("garenne-sidecar");
        // It has the container's variables, without the flags that go with them.
        command.env("GARENNE_PROBE_LISTEN", format!("[::]:{port}"));
        command.env("GARENNE_CONSUMERS", "billing");
        run(command.arg("check").args(flags)).await
    };
    let said = check(free_port(), &[]).await.failure();
    assert!(said.contains("no sidecar listens on 127.0.0.1"), "{said}");

    let rig = Rig::new(one_attempt()).await;
    let port = free_port();
    let sidecar = Sidecar::delivering(&rig, port).await;
    check(sidecar.probe_port, &[]).await.success();
    let said = check(sidecar.probe_port, &["--ready"]).await.failure();
    assert!(said.contains("not ready"), "{said}");

    let _app = App::start(port, accept).await;
    sidecar.ready().await;
    check(sidecar.probe_port, &["--ready"]).await.success();
}
