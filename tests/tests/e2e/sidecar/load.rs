//! With its defaults the sidecar fits the memory that it is shipped with, and stays within reach.

use std::{fs, future::ready, net::Ipv4Addr};

use futures::future::join_all;
use garenne::Bytes;
use garenne_tests::{DEADLINE, eventually, free_port};
use lapin::BasicProperties;
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::{app::*, fixture::*, lifecycle::gated};
use crate::{postgres::scene::Scene, runtime::rig::*};

const PUBLISH: &str = "/publish/ordering/ordering.order.shipped";
/// Just below the default of `--max-event-size`, and of the broker's limit.
const LARGE: usize = (16 << 20) - 1024;

fn peak_mib(sidecar: &Sidecar) -> usize {
    sidecar.process.peak_memory() >> 20
}

pub fn assert_fits_its_limit(sidecar: &Sidecar) {
    let manifest = include_str!("../../../../deploy/kustomize/sidecar/container.yaml");
    let manifest: Value = serde_yaml::from_str(manifest).unwrap();
    let container = &manifest["spec"]["template"]["spec"]["initContainers"][0];
    let limit = container["resources"]["limits"]["memory"].as_str().unwrap();
    let limit: usize = limit.strip_suffix("Mi").unwrap().parse().unwrap();

    let peak = peak_mib(sidecar);
    println!("the sidecar's peak: {peak} MiB");
    assert!(peak < limit, "{peak} MiB, and the limit is {limit}");
}

fn json_of(size: usize) -> Bytes {
    format!("\"{}\"", "a".repeat(size - 2)).into()
}

/// Publishes from many connections at once, each as an application would: again while it is busy.
async fn publish_large_events(sidecar: &Sidecar) {
    let sizes = [LARGE, LARGE / 3, LARGE / 7, LARGE / 20].map(json_of);
    let publish = async |body: Bytes| loop {
        let request = sidecar.post(PUBLISH).timeout(DEADLINE).body(body.clone());
        match send(request).await {
            (200, _) => break,
            (status, problem) => assert_eq!((status, &problem["code"]), (503, &json!("BUSY"))),
        }
    };
    join_all(sizes.into_iter().cycle().take(40).map(publish)).await;
}

const TYPES: [&str; 3] = ["a", "b", "c"];
/// With the default prefetch, a sidecar is sent them all at once.
const EACH: u8 = 7;
const EVENTS: usize = TYPES.len() * EACH as usize;

/// A consumer whose queues hold events of this size, with `more` in its spec.
async fn backlog(size: usize, mut more: Value) -> Rig {
    more["events"] = json!(TYPES.map(|name| json!({"type": name, "format": "Raw"})));
    more["queueType"] = json!("Classic");
    let rig = Rig::new(more).await;
    for name in TYPES {
        for number in 0..EACH {
            let properties = BasicProperties::default()
                .with_message_id(number.to_string().into())
                .with_content_type("image/png".into());
            rig.vhost
                .publish(EXCHANGE, name, vec![number; size], properties)
                .await;
        }
    }
    rig
}

/// Waits until the sidecar has read the whole backlog, which it has in memory or in its files.
pub async fn has_received(sidecar: &Sidecar, bytes: usize) {
    let process = format!("/proc/{}", sidecar.process.id());
    eventually("the sidecar has the backlog", async || {
        let files = fs::read_dir(format!("{process}/fd")).unwrap().flatten();
        let sizes = files.filter_map(|file| Some(fs::metadata(file.path()).ok()?.len()));
        sizes.sum::<u64>() as usize + (peak_mib(sidecar) << 20) >= bytes
    })
    .await;
}

#[tokio::test]
async fn a_backlog_of_the_largest_events_beside_large_publishes_fits_the_shipped_limit() {
    let rig = backlog(LARGE, json!({})).await;
    let port = free_port();
    let gate = Gate::shut();
    let app = gated(port, &gate).await;
    let sidecar = Sidecar::delivering(&rig, port).await;
    has_received(&sidecar, EVENTS * LARGE).await;
    rig.vhost
        .publish(
            EXCHANGE,
            "a",
            "",
            BasicProperties::default().with_message_id("99".into()),
        )
        .await;
    eventually("a small event passes the large ones", async || {
        app.posts.all().iter().any(|post| post.number() == 99)
    })
    .await;
    gate.open();
    publish_large_events(&sidecar).await;
    sidecar.counts("handled", EVENTS as u32 + 1).await;
    assert_fits_its_limit(&sidecar);

    let mut posts = app.stop().await;
    posts.retain(|post| post.number() != 99);
    assert_eq!(posts.len(), EVENTS);
    for post in posts {
        assert!(post.body == vec![post.number() as u8; LARGE]);
    }
}

#[tokio::test]
async fn the_largest_results_fit_the_shipped_limit() {
    let rig = backlog(1, json!({"resultType": SHIPPED})).await;
    rig.apply(
        "audit",
        json!({"events": [{"type": SHIPPED}], "queueType": "Classic"}),
    )
    .await;
    let port = free_port();
    let result = json_of(LARGE);
    let _app = App::start(port, move |_| ready(answer(200, &[], result.clone()))).await;
    let sidecar = Sidecar::start(command(&rig).args([&target(port), "--consumers=billing"])).await;
    sidecar.counts("handled", EVENTS as u32).await;
    rig.holds(&format!("audit.{SHIPPED}"), EVENTS as u32).await;
    assert_fits_its_limit(&sidecar);
}

#[tokio::test]
async fn a_drain_gives_back_the_events_that_wait_for_memory_as_they_were() {
    const SIZE: usize = 100_000;
    let rig = backlog(SIZE, json!({})).await;
    let port = free_port();
    let gate = Gate::shut();
    let app = gated(port, &gate).await;
    let one_at_a_time = format!("--max-in-flight-bytes={SIZE}");
    let sidecar = Sidecar::start(command(&rig).args([target(port), one_at_a_time])).await;
    app.posts.reaches(1).await;
    for name in TYPES {
        rig.holds(&format!("billing.{name}"), 0).await;
    }
    let hook = sidecar.drain();
    for name in TYPES {
        rig.subscribers(&format!("billing.{name}"), 0).await;
    }
    gate.open();
    hook.wait().await.success();

    assert_eq!(app.stop().await.len(), 1);
    let mut left = Vec::new();
    for name in TYPES {
        left.extend(rig.vhost.drain(&format!("billing.{name}")).await);
    }
    assert_eq!(left.len(), EVENTS - 1);
    assert!(
        left.iter()
            .all(|it| !it.redelivered && it.data.len() == SIZE)
    );
}

#[tokio::test]
async fn idle_connections_make_way_for_a_publish_and_a_probe() {
    let rig = Rig::new(json!({})).await;
    let sidecar = Sidecar::start(&mut command(&rig)).await;
    // Far below the two minutes after which a silent connection is closed in any case.
    let patience = DEADLINE / 3;
    for request in [sidecar.post(PUBLISH).body("1"), sidecar.get("/healthz")] {
        let (client, request) = request.timeout(patience).build_split();
        let request = request.unwrap();
        let address = (Ipv4Addr::LOCALHOST, request.url().port().unwrap());
        let mut idle = Vec::new();
        for number in 0..600 {
            let mut stream = TcpStream::connect(address).await.unwrap();
            let sent = ["", "POST /pub", "GET / HTTP/1.1\r\nHost: a\r\n\r\n"][number % 3];
            stream.write_all(sent.as_bytes()).await.unwrap();
            idle.push(stream);
        }
        assert_eq!(client.execute(request).await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn it_fits_its_limit_while_it_relays_and_delivers_the_largest_events() {
    let scene = Scene::new(json!({"queueType": "Classic"})).await;
    for (size, count) in [(100 << 20, 1), (LARGE, 8)] {
        let publish = format!(
            "SELECT garenne.publish('ordering', '{PLACED}', to_json(repeat('a', {size})))
             FROM generate_series(1, {count})"
        );
        scene.sql(&publish).await;
    }
    let port = free_port();
    let _app = App::start(port, accept).await;
    let mut command = command(&scene);
    command.env("GARENNE_DATABASE_URL", scene.database.url());
    let sidecar = Sidecar::start(command.arg(target(port))).await;
    sidecar.counts("handled", 8).await;
    assert_fits_its_limit(&sidecar);
}
