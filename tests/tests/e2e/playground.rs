//! The large playground has every state, and does not go on as if nothing had happened to its
//! processes.

use std::{fs, process::Command};

use garenne_tests::{DEADLINE, Process, binary, run, within};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

#[tokio::test]
async fn it_has_every_state_and_ends_and_says_so_when_its_operator_has_died() {
    let playground = Process::spawn(binary("garenne-stack").args(["playground", "--large"]));
    playground.wait_for_line("secret/rabbitmq created").await;
    playground.wait_for_line("A shop has an incident").await;
    playground.wait_for_line("The rest of the company").await;
    let script = playground.wait_for_line("/env'").await + "; kubectl garenne status -A";
    let states = [
        "orders/refund-closer has 1 dead letter",
        "orders/returns has no pod",
        "payments/ledger is blocked",
        "payments/payroll-audit is not Ready: AccessDenied",
        "customers/cart-reminder is suspended",
        "payments/fraud-scoring has a backlog",
        "it will be gone in about",
        "keeps 12 events that no queue took",
        "keeps 1 dead letter of the deleted consumer legacy-export",
    ];
    within(DEADLINE, "every state shows", async || {
        let shown = run(Command::new("sh").args(["-ec", &script]))
            .await
            .success();
        states
            .iter()
            .all(|state| shown.contains(state))
            .then_some(())
            .ok_or(shown)
    })
    .await;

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
