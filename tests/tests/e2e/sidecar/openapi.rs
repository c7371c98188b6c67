//! `sidecar/openapi.yaml` says what the server does: each answer is documented, and each documented one
//! is given.

use std::{collections::BTreeSet, future::pending};

use garenne_tests::{Relay, Vhost, eventually, free_port};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::{app::App, fixture::*};
use crate::runtime::rig::*;

const CLOUD_EVENTS: &str = "/publish/{publisher}";
const PLAIN: &str = "/publish/{publisher}/{type}";

struct Document {
    root: Value,
    /// The path, the method and the status of each answer that has not been seen yet.
    unseen: BTreeSet<[String; 3]>,
}

pub fn headers_of_a_delivery() -> BTreeSet<String> {
    let document = Document::read();
    let parameters = &document.root["webhooks"]["event"]["post"]["parameters"];
    let name = |parameter| document.resolve(parameter)["name"].as_str().unwrap();
    let names = parameters.as_array().unwrap().iter().map(name);
    names.map(str::to_lowercase).collect()
}

impl Document {
    fn read() -> Self {
        let root: Value =
            serde_yaml::from_str(include_str!("../../../../sidecar/openapi.yaml")).unwrap();
        let mut unseen = BTreeSet::new();
        for (path, operations) in root["paths"].as_object().unwrap() {
            for (method, operation) in operations.as_object().unwrap() {
                let answers = operation["responses"].as_object().into_iter().flatten();
                unseen.extend(answers.map(|(status, _)| [path, method, status].map(String::from)));
            }
        }
        Self { root, unseen }
    }

    fn resolve<'a>(&'a self, value: &'a Value) -> &'a Value {
        match value["$ref"].as_str() {
            Some(reference) => self.root.pointer(&reference[1..]).unwrap(),
            None => value,
        }
    }

    /// Sends the request, and holds its answer against the document.
    async fn expect(&mut self, path: &str, request: RequestBuilder, status: u16) -> Value {
        let (client, request) = request.build_split();
        let request = request.unwrap();
        let method = request.method().as_str().to_lowercase();
        let answer = client.execute(request).await.unwrap();
        let actual = answer.status();
        let content_type = answer.headers().get("content-type").cloned();
        let text = answer.text().await.unwrap();
        assert_eq!(actual, status, "{path}: {text}");

        let key = [path.into(), method, status.to_string()];
        let documented = &self.root["paths"][path][&key[1]]["responses"][&key[2]];
        assert!(documented.is_object(), "{key:?} is not documented");
        self.unseen.remove(&key);
        let Some(content_type) = content_type else {
            assert!(
                documented["content"].is_null() && text.is_empty(),
                "{key:?}"
            );
            return Value::Null;
        };
        let media_type = content_type.to_str().unwrap().split(';').next().unwrap();
        let body = match media_type.ends_with("json") {
            true => serde_json::from_str(&text).unwrap(),
            false => Value::from(text),
        };
        self.check(&documented["content"][media_type]["schema"], &body);
        if let Some(code) = body["code"].as_str() {
            let description = documented["description"].as_str().unwrap();
            assert!(description.contains(code), "{key:?} does not name {code}");
        }
        body
    }

    fn check(&self, schema: &Value, value: &Value) {
        let schema = self.resolve(schema);
        match (schema["type"].as_str(), value) {
            (Some("object"), Value::Object(fields)) => {
                for name in schema["required"].as_array().unwrap() {
                    assert!(fields.contains_key(name.as_str().unwrap()), "{name}");
                }
                for (name, field) in fields {
                    self.check(&schema["properties"][name], field);
                }
            }
            (Some("array"), Value::Array(items)) => {
                items.iter().for_each(|it| self.check(&schema["items"], it));
            }
            (Some("string"), Value::String(_))
            | (Some("integer"), Value::Number(_))
            | (Some("boolean"), Value::Bool(_)) => {}
            _ => panic!("{value} is not {schema}"),
        }
    }
}

/// A good request to either route.
fn publish(sidecar: &Sidecar, route: &str, publisher: &str, event_type: &str) -> RequestBuilder {
    let path = route.replace("{publisher}", publisher);
    sidecar
        .post(&path.replace("{type}", event_type))
        .header("ce-specversion", "1.0")
        .header("ce-id", "1")
        .header("ce-source", "/shop")
        .header("ce-type", event_type)
        .header("content-type", "application/json")
        .body("1")
}

#[tokio::test]
async fn the_server_gives_exactly_the_answers_of_its_openapi_file() {
    let mut document = Document::read();
    assert_eq!(document.root["info"]["version"], env!("CARGO_PKG_VERSION"));
    let vhost = Vhost::new().await;
    let relay = Relay::to(vhost.port()).await;
    let rig = Rig::on(vhost.url_via(relay.port()), vhost, json!({})).await;
    mount_publisher(&rig, json!([{"type": PLACED}, {"type": SHIPPED}]));

    let port = free_port();
    let app = App::start(port, |_| pending()).await;
    let flags = ["--max-event-size=2000", "--stop-timeout=1s"];
    let sidecar = Sidecar::start(command(&rig).arg(target(port)).args(flags)).await;
    sidecar.ready().await;
    for route in [CLOUD_EVENTS, PLAIN] {
        let good = || publish(&sidecar, route, "ordering", PLACED);
        for (request, status) in [
            (good(), 200),
            (good().body("{"), 400),
            (good().header("origin", "null"), 403),
            (publish(&sidecar, route, "ordering", "a.b"), 403),
            (publish(&sidecar, route, "nobody", PLACED), 404),
            (good().body(endless()), 408),
            (good().body("1".repeat(2001)), 413),
            (good().header("content-encoding", "br"), 415),
            (publish(&sidecar, route, "ordering", SHIPPED), 422),
        ] {
            document.expect(route, request, status).await;
        }
    }
    app.posts.reaches(2).await;
    for (path, status) in [
        ("/healthz", 200),
        ("/readyz", 200),
        ("/metrics", 200),
        ("/drained", 409),
    ] {
        document.expect(path, sidecar.get(path), status).await;
    }
    let from_browser = sidecar.post("/drain").header("origin", "null");
    document.expect("/drain", from_browser, 403).await;
    document.expect("/drain", sidecar.post("/drain"), 504).await;
    for (path, status) in [("/readyz", 503), ("/drained", 504)] {
        document.expect(path, sidecar.get(path), status).await;
    }

    let sidecar = Sidecar::start(command(&rig).arg("--publish-timeout=2s")).await;
    let good = |route| publish(&sidecar, route, "ordering", PLACED);
    eventually("it publishes", async || send(good(PLAIN)).await.0 == 200).await;
    relay.hold_replies();
    for route in [CLOUD_EVENTS, PLAIN] {
        let problem = document.expect(route, good(route), 504).await;
        assert_eq!(problem["mayHaveArrived"], true);
    }
    relay.cut();
    eventually("it notices", async || send(good(PLAIN)).await.0 == 503).await;
    for route in [CLOUD_EVENTS, PLAIN] {
        let problem = document.expect(route, good(route), 503).await;
        assert_eq!(problem["mayHaveArrived"], false);
    }
    document.expect("/drain", sidecar.post("/drain"), 204).await;
    document
        .expect("/drained", sidecar.get("/drained"), 200)
        .await;
    assert_eq!(document.unseen, BTreeSet::new());
}

/// A body that never comes.
fn endless() -> reqwest::Body {
    let frames = futures::stream::pending::<std::io::Result<hyper::body::Frame<garenne::Bytes>>>();
    reqwest::Body::wrap(http_body_util::StreamBody::new(frames))
}
