//! The playground does not go on as if nothing had happened to its processes.

use std::fs;

use garenne_tests::{Process, binary};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

#[tokio::test]
async fn it_ends_and_says_so_when_its_operator_has_died() {
    let playground = Process::spawn(binary("garenne-stack").arg("playground"));
    playground.wait_for_line("secret/rabbitmq created").await;
    playground.wait_for_line("A shop has an incident").await;
    playground.wait_for_line("kubectl garenne ui").await;

    let parent = format!("\nPPid:\t{}\n", playground.id());
    let is_its_operator = |id: &i32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        status.contains(&parent) && status.starts_with("Name:\tgarenne-oper")
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut ids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let operator = ids.find(is_its_operator).unwrap();
    kill(Pid::from_raw(operator), Signal::SIGKILL).unwrap();

    let said = playground.wait().await.failure();
    assert!(said.contains("garenne-operator has died"), "{said}");
}
