//! What the application posts, and what it is told.

use std::fs;

use futures::future::join_all;
use garenne::Bytes;
use garenne_tests::{Broker, Vhost, binary, eventually, free_port};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{app::*, fixture::*};
use crate::runtime::{rig::*, unrouted};

const PLAIN: &str = "/publish/ordering/ordering.order.placed";

fn structured(sidecar: &Sidecar, content_type: &str, body: Value) -> reqwest::RequestBuilder {
    let request = sidecar.post("/publish/ordering");
    request
        .header("content-type", content_type)
        .body(body.to_string())
}

fn binary_mode(sidecar: &Sidecar, id: &str) -> reqwest::RequestBuilder {
    sidecar
        .post("/publish/ordering")
        .header("ce-specversion", "1.0")
        .header("ce-id", id)
        .header("ce-source", "/shop")
        .header("ce-type", PLACED)
}

#[tokio::test]
async fn an_event_in_each_mode_comes_back_whole_through_the_broker() {
    let events = json!([{"type": PLACED, "format": "CloudEvents"}]);
    let rig = Rig::new(json!({"events": events, "prefetch": 1})).await;
    mount_publisher(&rig, events);
    let port = free_port();
    let app = App::start(port, accept).await;
    let sidecar = Sidecar::delivering(&rig, port).await;

    let in_headers = [
        ("ce-time", "2026-03-01T11:00:00.123456+01:00"),
        ("ce-eventversion", "2"),
        ("ce-partitionkey", "%C3%A9%20%25"),
        ("ce-correlationid", "c-1"),
        ("ce-tenantid", "acme"),
        ("ce-subject", "a%0D%0Ab"),
        ("ce-gift", "true"),
        ("content-type", "application/json"),
        ("traceparent", TRACEPARENT),
    ];
    let attributes = json!({
        "id": "é", "time": "2026-03-01T11:00:00.123456+01:00", "eventversion": 2, "partitionkey": "é %",
        "correlationid": "c-1", "tenantid": "acme", "subject": "a\r\nb", "gift": true,
        "traceparent": TRACEPARENT, "data": [7], "dataschema": null,
    });
    let event = cloud_event(PLACED, attributes);
    let with_headers = |request: reqwest::RequestBuilder| {
        let add = |request: reqwest::RequestBuilder, &(name, value)| request.header(name, value);
        in_headers.iter().fold(request, add).body("\u{feff}[7]\r\n")
    };
    let plain = sidecar.post(PLAIN).header("ce-id", "%C3%A9");
    for (index, request) in [
        with_headers(binary_mode(&sidecar, "%C3%A9")),
        with_headers(plain.header("ce-source", "/shop")),
        structured(
            &sidecar,
            "Application/CloudEvents+JSON; charset=utf-8",
            event.clone(),
        ),
        structured(&sidecar, BATCH, json!([event])),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(send(request).await, (200, json!({"ids": ["é"]})));
        let post = app.posts.reaches(index + 1).await.remove(index);
        let identity = [("ce-id", "%C3%A9"), ("ce-source", "/shop")];
        for &(name, value) in in_headers.iter().chain(&identity) {
            assert_eq!(post.header(name), value, "{name} of request {index}");
        }
        assert_eq!(post.body, "[7]");
    }

    let png = json!({"datacontenttype": "image/png", "data_base64": "/wA="});
    let text = json!({"datacontenttype": "text/plain", "data": "é"});
    let batch = json!([png, text, json!({})].map(|data| cloud_event(PLACED, data)));
    assert_eq!(send(structured(&sidecar, BATCH, batch)).await.0, 200);
    assert_eq!(
        send(binary_mode(&sidecar, "1").body(vec![0xff])).await.0,
        200
    );
    let posts = app.posts.reaches(8).await.split_off(4);
    let payloads = posts
        .iter()
        .map(|it| (it.header("content-type"), &*it.body));
    let expected: [(_, &[u8]); 4] = [
        ("image/png", &[0xff, 0]),
        ("text/plain", "é".as_bytes()),
        ("absent", b""),
        ("application/octet-stream", &[0xff]),
    ];
    assert_eq!(Vec::from_iter(payloads), expected);
}

#[tokio::test]
async fn plain_json_becomes_an_envelope_and_each_event_of_a_batch_keeps_its_trace() {
    let rig = Rig::new(json!({})).await;
    let sidecar = Sidecar::start(&mut command(&rig)).await;
    let (status, answer) = send(sidecar.post(PLAIN).body("7")).await;
    assert_eq!((status, rig.vhost.ready(WORK).await), (200, Some(1)));
    let envelope = body(&rig.vhost.take(WORK).await);
    assert_eq!(
        json!([envelope["id"], envelope["type"], envelope["payload"]]),
        json!([answer["ids"][0], PLACED, 7])
    );

    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    assert_eq!(send(sidecar.post(PLAIN).body(deep)).await.0, 200);
    rig.vhost.take(WORK).await;

    let other = TRACEPARENT.replace("5bd", "000");
    let batch = json!([
        cloud_event(PLACED, json!({"id": "a", "traceparent": other})),
        cloud_event(PLACED, json!({"id": "b"})),
    ]);
    let request = structured(&sidecar, BATCH, batch).header("traceparent", TRACEPARENT);
    assert_eq!(send(request).await, (200, json!({"ids": ["a", "b"]})));
    let messages = rig.vhost.drain(WORK).await;
    let traces = messages.iter().map(|it| body(it)["traceparent"].take());
    assert_eq!(Vec::from_iter(traces), [&*other, TRACEPARENT]);
}

#[tokio::test]
async fn a_bad_publish_gets_a_4xx_that_names_the_cause_and_nothing_is_sent() {
    let rig = Rig::new(json!({})).await;
    let sidecar = Sidecar::start(command(&rig).arg("--max-event-size=200000")).await;
    let event = |changes| structured(&sidecar, STRUCTURED, cloud_event(PLACED, changes));
    let batch = |events: Value| structured(&sidecar, BATCH, events);
    let plain = || sidecar.post(PLAIN).body("1");
    let good = cloud_event(PLACED, json!({}));
    let many = Value::from_iter((0..100).map(|number| (format!("a{number}"), 1)));
    let url = format!("http://127.0.0.1:{}{PLAIN}", sidecar.port);
    let cases = [
        (plain().body("{"), 400, "no JSON"),
        (plain().body(""), 400, "no JSON"),
        (plain().header("ce-id", "%FF"), 400, "ce-id is not"),
        (plain().header("ce-a_b", "1"), 400, "a_b"),
        (plain().header("ce-type", SHIPPED), 400, "ce-type"),
        (plain().header("ce-tenantid", "a/b"), 400, "tenant"),
        (plain().header("ce-id", "1".repeat(256)), 400, "the id"),
        (
            binary_mode(&sidecar, "1").header("ce-id", "2"),
            400,
            "twice",
        ),
        (binary_mode(&sidecar, "1").body("text"), 400, "format: Raw"),
        (
            sidecar.post("/publish/ordering").body("1"),
            400,
            "specversion",
        ),
        (event(json!({"source": ""})), 400, "source"),
        (event(json!({"time": "today"})), 400, "time"),
        (event(json!({"eventversion": -1})), 400, "eventversion"),
        (event(json!({"region": {}})), 400, "region"),
        (event(json!({"data_base64": "!"})), 400, "Base64"),
        (event(json!({"data": 1, "data_base64": ""})), 400, "both"),
        (batch(good.clone()), 400, "array"),
        (batch(json!([good, 1])), 400, "event 2 of the batch"),
        (
            event(json!({"type": "ordering.other"})),
            403,
            "does not list",
        ),
        (plain().header("origin", "null"), 403, "browsers"),
        (plain().header("sec-fetch-site", "none"), 403, "browsers"),
        (
            sidecar.post("/publish/billing/a"),
            404,
            "have these: ordering",
        ),
        (sidecar.post("/publish/%FF"), 404, "the routes are"),
        (sidecar.post("/"), 404, "the routes are"),
        (garenne_tests::http().request(Method::GET, url), 405, "POST"),
        (plain().body("1".repeat(8 << 20)), 413, "--max-event-size"),
        (batch(json!(vec![&good; 1001])), 413, "1000 events"),
        (event(many), 413, "64 attributes"),
        (
            event(json!({"correlationid": "1".repeat(150_000)})),
            413,
            "32768 bytes",
        ),
        (
            plain().header("content-encoding", "gzip"),
            415,
            "Content-Encoding",
        ),
        (
            plain().header("content-type", STRUCTURED),
            415,
            "without its type",
        ),
        (
            structured(&sidecar, "application/cloudevents+avro", json!(1)),
            415,
            "formats",
        ),
    ];
    for (request, expected, cause) in cases {
        let (status, problem) = send(request).await;
        assert_eq!(status, expected, "{cause}: {problem}");
        assert!(
            problem["detail"].as_str().unwrap().contains(cause),
            "{cause}: {problem}"
        );
        assert_eq!(problem["mayHaveArrived"], false, "{cause}");
    }
    for (chunks, status) in [(300, "413"), (3, "200")] {
        assert!(
            chunked(&sidecar, chunks)
                .await
                .starts_with(&format!("HTTP/1.1 {status}"))
        );
    }
    assert_eq!(rig.vhost.ready(WORK).await, Some(1));

    let undeclared = cloud_event("ordering.other", json!({}));
    let (status, problem) = send(batch(json!([good, undeclared]))).await;
    assert_eq!((status, &problem["mayHaveArrived"]), (403, &json!(true)));
}

/// The answer to a number of so many thousand digits, whose length is not announced.
async fn chunked(sidecar: &Sidecar, chunks: usize) -> String {
    let head = "Host: sidecar\r\nConnection: close\r\nTransfer-Encoding: chunked";
    let body = format!("3e8\r\n{}\r\n", "1".repeat(1000)).repeat(chunks);
    let request = format!("POST {PLAIN} HTTP/1.1\r\n{head}\r\n\r\n{body}0\r\n\r\n");
    let mut stream = TcpStream::connect(("127.0.0.1", sidecar.port))
        .await
        .unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

fn peak_megabytes(sidecar: &Sidecar) -> u64 {
    (sidecar.process.peak_memory() >> 10) as u64 / 1000
}

#[tokio::test]
async fn memory_stays_bounded_while_the_broker_blocks() {
    let broker = Broker::start().await;
    let vhost = broker.vhost().await;
    let rig = Rig::on(vhost.url(), vhost, json!({})).await;
    let sidecar = Sidecar::start(command(&rig).arg("--publish-timeout=8s")).await;
    sidecar.ready().await;
    let before = peak_megabytes(&sidecar);
    broker.memory_alarm(true).await;
    eventually("the broker blocks", async || {
        send(sidecar.post(PLAIN).body("1")).await.0 != 200
    })
    .await;

    let megabyte = Bytes::from(format!("\"{}\"", "x".repeat(1 << 20)));
    let requests = (0..300).map(|_| send(sidecar.post(PLAIN).body(megabyte.clone())));
    let answers = join_all(requests).await;
    assert!(answers.iter().all(|(status, _)| *status != 200));
    let is_busy = |(status, problem): &(u16, Value)| *status == 503 && problem["code"] == "BUSY";
    assert!(answers.iter().any(is_busy), "{:?}", answers[0]);
    let grown = peak_megabytes(&sidecar) - before;
    assert!(grown < 120, "{grown} MB");
    assert_eq!(sidecar.probe("/readyz").await.0, 503);

    broker.memory_alarm(false).await;
    eventually("it publishes again", async || {
        send(sidecar.post(PLAIN).body(megabyte.clone())).await.0 == 200
    })
    .await;
}

#[tokio::test]
async fn what_the_broker_refuses_is_a_client_error_that_names_the_cause() {
    let rig = Rig::new(json!({})).await;
    rig.forbid_shipments().await;
    let sidecar = Sidecar::start(command(&rig).arg("--max-event-size=20000000")).await;
    let is_refused = async |request, expected: u16, cause: &str| {
        let (status, problem) = send(request).await;
        assert_eq!(status, expected, "{problem}");
        assert_eq!(problem["mayHaveArrived"], false);
        let detail = problem["detail"].as_str().unwrap();
        assert!(detail.contains(cause), "{problem}");
    };
    let large = format!("\"{}\"", "x".repeat(16 << 20));
    is_refused(sidecar.post(PLAIN).body(large), 413, "message size").await;
    let shipment = sidecar.post(&format!("/publish/ordering/{SHIPPED}"));
    is_refused(shipment.body("1"), 403, "access to topic").await;
    let path = rig.vhost.path("exchanges", EXCHANGE);
    rig.vhost.management().delete(&path).await;
    is_refused(sidecar.post(PLAIN).body("1"), 404, "no exchange").await;
}

#[tokio::test]
async fn a_request_can_mark_its_events_as_resends() {
    let rig = Rig::new(json!({})).await;
    let sidecar = Sidecar::start(&mut command(&rig)).await;
    let batch = || structured(&sidecar, BATCH, json!([cloud_event(PLACED, json!({}))]));
    let plain = || sidecar.post(PLAIN).body("1");
    for (request, value, marks) in [
        (plain(), "true", &[true][..]),
        (batch(), "True", &[true]),
        (plain(), "false", &[false]),
        (plain(), "yes", &[]),
    ] {
        let (status, _) = send(request.header("Garenne-Resend", value)).await;
        assert_eq!(status, if marks.is_empty() { 400 } else { 200 });
        let sent = rig.vhost.drain(WORK).await;
        let found = sent.iter().map(|it| headers::is_resend(&it.properties));
        assert_eq!(Vec::from_iter(found), marks, "{value}");
    }
}

#[tokio::test]
async fn an_event_that_no_queue_takes_is_kept() {
    let vhost = Vhost::new().await;
    let manifests = tempfile::tempdir().unwrap();
    let file = manifests.path().join("events.yaml");
    fs::write(&file, unrouted::manifests()).unwrap();
    let mut command = binary("garenne-sidecar");
    command.env("AMQP_URL", vhost.url());
    let sidecar = Sidecar::start(command.arg("--manifests").arg(file)).await;
    let shipment = sidecar.post(&format!("/publish/ordering/{SHIPPED}"));
    assert_eq!(send(shipment.body("7")).await.0, 200);
    assert_eq!(body(&vhost.take(unrouted::UNROUTED).await)["payload"], 7);
    sidecar.counts("kept", 1).await;
}
