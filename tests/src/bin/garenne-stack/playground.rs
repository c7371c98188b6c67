//! `make playground`: the demo's sandbox, left to the user.

use std::{collections::BTreeMap, fs, process::ExitCode, time::Duration};

use garenne_tests::{Process, root};
use tokio::time::{sleep, timeout};

use crate::{
    estate,
    incident::{self, NAMESPACE},
    quoted,
    sandbox::{MANIFESTS, Sandbox, narrate, program_folders},
};

const LAST_LINES: usize = 10;

/// Runs until one of its processes dies.
pub async fn serve(is_large: bool) -> ExitCode {
    let sandbox = Sandbox::start().await;
    narrate("A shop has an incident: a warehouse that was down, a typo, and some poison.");
    let _incident = incident::seed(&sandbox).await;
    let mut _estate = None;
    if is_large {
        narrate(
            "The rest of the company has consumers in every state. A stuck one takes two minutes to show.",
        );
        _estate = Some(estate::seed(&sandbox).await);
    }
    let kubeconfig = sandbox.cluster().kubeconfig();
    let word = |path: &std::path::Path| quoted(&path.display().to_string());
    let script = kubeconfig.with_file_name("env");
    let exports = format!(
        "export GARENNE={}\nexport KUBECONFIG={}\nexport KUBECACHEDIR={}\n\
         export SERVICE_BINDING_ROOT={}\nexport PATH={}:\"$PATH\"\n",
        word(root()),
        word(kubeconfig),
        word(&kubeconfig.with_file_name("cache")),
        word(sandbox.bindings.path()),
        program_folders().map(|folder| word(&folder)).join(":"),
    );
    fs::write(&script, exports).expect("the stack's folder is writable");

    narrate("The playground is up until Ctrl-C, which removes it all. In another terminal:");
    println!(
        "
  . {}

Settle the incident in your browser, or list its dead letters:

  kubectl garenne ui -A
  kubectl garenne dead list -n {NAMESPACE}

Or cause one of your own:

  billing &
  ordering 3; ordering 1 --declined
  kubectl get eventconsumers --watch
  kubectl garenne dead list billing

Change {MANIFESTS} or write your own, and apply it. Every binding Secret appears under
$SERVICE_BINDING_ROOT, so a program of your own runs in that terminal as it would in a pod:
docs/guide/tutorial-rust.md writes one. RabbitMQ's console is at {} (guest, guest).",
        word(&script),
        sandbox.broker.management().url(),
    );
    let dead = until_one_dies(&sandbox).await;
    let output = dead.output();
    let lines = Vec::from_iter(output.lines());
    let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
    eprintln!(
        "\nThe playground ends, as {} has died. Its last lines:\n{}",
        dead.name(),
        last.join("\n")
    );
    ExitCode::FAILURE
}

/// Does the kubelet's part meanwhile.
async fn until_one_dies(sandbox: &Sandbox) -> &Process {
    let mut mounted = BTreeMap::new();
    loop {
        if let Some(dead) = sandbox.processes().find(|process| !process.is_running()) {
            return dead;
        }
        // Without etcd, the API server gives no answer.
        let _ = timeout(Duration::from_secs(5), sandbox.mount_bindings(&mut mounted)).await;
        sleep(Duration::from_secs(1)).await;
    }
}
