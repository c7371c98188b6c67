//! `ui`: the console's server alone.

use std::{process::Command, time::Duration};

use garenne_tests::{Process, eventually, http, within};
use nix::sys::signal::Signal;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::fixture::{DEAD, Fixture, Letter, WORK, numbered, parsed};

/// For a browser's whole visit, or a scan of very many letters, on a loaded machine.
pub const LONG: Duration = Duration::from_secs(500);

/// A running `kubectl garenne ui`, called as its page would about `billing`.
pub struct Console {
    pub process: Process,
    pub url: String,
    origin: String,
    token: String,
    namespace: String,
}

impl Console {
    pub async fn start(fixture: &Fixture, flags: &str) -> Self {
        Self::spawn(
            fixture.namespace.name(),
            &mut fixture.command(&format!("ui {flags}")),
        )
        .await
    }

    pub async fn spawn(namespace: &str, command: &mut Command) -> Self {
        let process = Process::spawn(command);
        let url = process.wait_for_line("#token=").await;
        let (origin, token) = url.split_once("/#token=").unwrap();
        Self {
            origin: origin.into(),
            token: token.into(),
            url,
            process,
            namespace: namespace.into(),
        }
    }

    fn bare(&self, verb: &str) -> RequestBuilder {
        http().post(format!("{}/api/{verb}", self.origin))
    }

    pub async fn try_call(&self, verb: &str, more: Value) -> (StatusCode, String) {
        let mut body = json!({"namespace": self.namespace, "consumer": "billing"});
        for (name, value) in more.as_object().unwrap() {
            body[name] = value.clone();
        }
        let request = self.bare(verb).header("origin", &self.origin);
        let request = request.bearer_auth(&self.token).json(&body).timeout(LONG);
        let response = request.send().await.unwrap();
        (response.status(), response.text().await.unwrap())
    }

    pub async fn call(&self, verb: &str, more: Value) -> Value {
        let (status, text) = self.try_call(verb, more).await;
        assert_eq!(status, 200, "{text}");
        parsed(&text)
    }

    /// Starts a job, and gives its last state.
    pub async fn run(&self, verb: &str, more: Value) -> Value {
        self.call(verb, more).await;
        within(LONG, "the job ends", async || {
            let job = self.call("job", json!({})).await;
            let has_ended = job["phase"] != "running";
            has_ended.then_some(job).ok_or("it runs")
        })
        .await
    }

    pub async fn page(&self, search: &str, page: usize) -> Value {
        let request = json!({"filter": {"search": search}, "page": page});
        self.call("letters", request).await
    }

    /// The request that confirms an action on all letters of the last scan.
    pub async fn on_all(&self, action: &str) -> Value {
        let page = self.page("", 1).await;
        json!({"takenAt": page["takenAt"], "action": action, "takesRisks": false,
               "choice": {"filter": {"search": ""}}, "count": page["total"]})
    }
}

#[tokio::test]
async fn only_this_runs_own_page_is_answered() {
    let fixture = Fixture::new(json!({})).await;
    let console = Console::start(&fixture, "").await;
    let other_run = Console::start(&fixture, "--read-only").await;
    let Console { origin, token, .. } = &console;
    let own_host = origin.strip_prefix("http://").unwrap();
    let by_name = origin.replace("127.0.0.1", "localhost");
    let longer = format!("{origin}.example");
    for (host, origin, token, status) in [
        (own_host, Some(&**origin), Some(&**token), 200),
        (&by_name[7..], Some(&by_name), Some(token), 200),
        (own_host, Some(origin), None, 401),
        (own_host, Some(origin), Some(&other_run.token), 401),
        (own_host, None, Some(token), 403),
        (own_host, Some("null"), Some(token), 403),
        (own_host, Some(&other_run.origin), Some(token), 403),
        (own_host, Some(&longer), Some(token), 403),
        (&longer[7..], Some(&longer), Some(token), 403),
    ] {
        let mut request = console.bare("overview").header("host", host);
        if let Some(origin) = origin {
            request = request.header("origin", origin);
        }
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status, "{host} {origin:?} {token:?}");
        let policy = response.headers()["content-security-policy"]
            .to_str()
            .unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    }
    let page = http()
        .get(origin)
        .header("host", "console.example")
        .send()
        .await;
    assert_eq!(page.unwrap().status(), 403);

    for (more, error) in [
        (json!({"namespace": "default"}), "shows only the namespace"),
        (
            json!({"filter": {"search": ""}, "page": -1}),
            "the request is invalid",
        ),
    ] {
        let (status, said) = console.try_call("letters", more).await;
        assert!(status == 422 && said.contains(error), "{status}: {said}");
    }

    fixture.fill(DEAD, numbered(2)).await;
    other_run.run("scan", json!({})).await;
    let purge = other_run.on_all("purge").await;
    let edit = json!({"key": other_run.page("", 1).await["rows"][0]["key"], "body": "{}"});
    for (verb, more) in [("settle", purge), ("edit", edit)] {
        let refusal = (StatusCode::FORBIDDEN, "this console is read-only".into());
        assert_eq!(other_run.try_call(verb, more).await, refusal);
    }
    fixture.holds(DEAD, 2).await;
}

#[tokio::test]
async fn an_action_takes_only_the_letters_that_were_seen_and_confirmed() {
    let fixture = Fixture::new(json!({"topology": "Compatible"})).await;
    fixture.fill(DEAD, numbered(4)).await;
    let console = Console::start(&fixture, "").await;
    console.run("scan", json!({})).await;
    let of_old_scan = console.on_all("purge").await;
    console.run("scan", json!({})).await;
    let purge = console.on_all("purge").await;
    let mut miscounted = purge.clone();
    miscounted["count"] = json!(3);
    for (request, error) in [
        (of_old_scan, "a newer scan"),
        (miscounted, "you confirmed 3"),
    ] {
        let (status, said) = console.try_call("settle", request).await;
        assert!(status == 422 && said.contains(error), "{status}: {said}");
    }

    // After the scan a colleague takes one, the same event dies again, and a new one dies.
    fixture
        .run("dead purge billing --id 1 --yes")
        .await
        .success();
    let again = Letter::new(1).with("x-dead-at", "2021-01-01T00:00:00Z");
    fixture.fill(DEAD, [again, Letter::new("new")]).await;
    let job = console.run("settle", purge).await;
    assert_eq!(job["settled"], 3);
    assert_eq!(
        job["error"],
        "1 letter had left the dead queue since the scan: scan again"
    );
    assert_eq!(fixture.drain(DEAD).await, ["1", "new"]);
}

#[tokio::test]
async fn ctrl_c_during_a_replay_loses_nothing_and_records_what_has_moved() {
    let fixture = Fixture::new(json!({})).await;
    fixture.fill(DEAD, numbered(300)).await;
    let console = Console::start(&fixture, "").await;
    console.run("scan", json!({})).await;
    let mut replay = console.on_all("replay").await;
    replay["rate"] = json!("2/s");
    console.call("settle", replay).await;
    let (_, said) = console.try_call("scan", json!({})).await;
    assert_eq!(said, "another job of billing is running");
    eventually("it has begun", async || {
        fixture.vhost.ready(WORK).await > Some(1)
    })
    .await;

    console.process.signal(Signal::SIGINT);
    console.process.wait().await.success();
    let moved = fixture.drain(WORK).await.len();
    fixture.holds(DEAD, 300 - moved).await;
    let note = format!("admin replayed {moved} dead letters, selected in the console");
    assert_eq!(fixture.events().await[0].1, note);
}
