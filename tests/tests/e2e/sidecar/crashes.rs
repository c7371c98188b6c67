//! An event that kills the application.

use std::{net::Ipv4Addr, time::Duration};

use garenne::Draft;
use garenne_tests::{eventually, free_port};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::sleep,
};

use super::fixture::*;
use crate::runtime::rig::*;

const KILLER: &str = "killer";
const HEALTHY: u32 = 20;

#[derive(Clone, Copy)]
enum Dies {
    WhileReading,
    AfterReading,
}

/// Answers the requests of one connection. Gives it back once it has had the killer.
async fn serve(stream: TcpStream, dies: Dies) -> Option<BufReader<TcpStream>> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let read = stream.read_line(&mut head).await;
            read.ok().filter(|&bytes| bytes > 0)?;
        }
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let is_killer = header("ce-id: ") == Some(KILLER);
        if is_killer && matches!(dies, Dies::WhileReading) {
            return Some(stream);
        }
        let mut body = vec![0; header("content-length: ")?.parse().ok()?];
        stream.read_exact(&mut body).await.ok()?;
        if is_killer {
            return Some(stream);
        }
        // Long enough to be a neighbour of the killer.
        sleep(Duration::from_millis(50)).await;
        let answer = b"HTTP/1.1 204 No Content\r\n\r\n";
        stream.write_all(answer).await.ok()?;
    }
}

/// An application that is started again after each crash, once the sidecar has missed it.
async fn keep_crashing(port: u16, dies: Dies, sidecar: &Sidecar, crashes: &Seen<()>) {
    let absences = || sidecar.process.lines_with("waiting for the application");
    loop {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.unwrap();
        let mut connections = JoinSet::new();
        let fatal = loop {
            tokio::select! {
                accepted = listener.accept() => {
                    connections.spawn(serve(accepted.unwrap().0, dies));
                }
                Some(ended) = connections.join_next() => {
                    if let Some(fatal) = ended.unwrap() {
                        break fatal;
                    }
                }
            }
        };
        crashes.push(());
        let before = absences().len();
        drop((listener, fatal));
        connections.shutdown().await;
        eventually("it is missed", async || absences().len() > before).await;
        sleep(Duration::from_millis(200)).await;
    }
}

async fn is_buried_alone(dies: Dies, changes: Value, dead_queue: &str) {
    let rig = Rig::new(changes).await;
    let killer = Draft::json(PLACED, 1, &"x".repeat(100_000)).id(KILLER);
    let ordering = rig.bus().await.publisher("ordering").unwrap();
    rig.place(0..5).await;
    ordering.publish(killer).await.unwrap();
    rig.place(5..HEALTHY).await;

    let port = free_port();
    let sidecar = Sidecar::delivering(&rig, port).await;
    let crashes = Seen::new();
    let ends = async {
        eventually("it is dead, or kills too often", async || {
            crashes.len() > 6 || rig.vhost.ready(dead_queue).await > Some(0)
        })
        .await;
        assert!(crashes.len() <= 6, "{} crashes", crashes.len());
        let letter = rig.vhost.take(dead_queue).await;
        let (reason, code, _) = death(&letter);
        assert_eq!((reason, code), ("crashed", "PROCESS_DIED"));
        assert_eq!(body(&letter)["id"], KILLER);
        sidecar.counts("handled", HEALTHY).await;
    };
    tokio::select! {
        () = keep_crashing(port, dies, &sidecar, &crashes) => {}
        () = ends => {}
    }
    assert_eq!(rig.vhost.ready(dead_queue).await, Some(0));
}

#[tokio::test]
async fn an_event_that_kills_the_application_while_it_is_read_is_buried_alone() {
    is_buried_alone(Dies::WhileReading, json!({}), DEAD).await;
}

#[tokio::test]
async fn an_event_that_kills_the_application_after_it_is_read_is_buried_alone() {
    is_buried_alone(Dies::AfterReading, json!({}), DEAD).await;
}

#[tokio::test]
async fn an_ordered_event_that_kills_the_application_is_buried_alone() {
    let ordered = json!({"ordering": {"onFailure": "DeadLetter"}});
    is_buried_alone(Dies::WhileReading, ordered, "billing.@ordered.dead").await;
}
