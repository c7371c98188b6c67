//! `make demo`: from YAML to a dead letter and its replay. It waits for each thing that it tells
//! of, or fails.

use std::collections::{BTreeMap, BTreeSet};

use garenne_tests::{Process, binary, eventually, free_port, next_second, python, root, run};

use crate::sandbox::{MANIFESTS, Sandbox, narrate, prompt};

pub async fn run_demo() {
    let sandbox = Sandbox::start().await;

    narrate(
        "The operator has declared the queues, and written for each application a \
         Secret with a login of its own.",
    );
    sandbox.show("kubectl get secrets").await;
    prompt("rabbitmqctl list_queues --silent name | sort");
    let queues = sandbox
        .broker
        .ctl(&["list_queues", "--silent", "name"])
        .await;
    for queue in queues.lines().collect::<BTreeSet<_>>() {
        println!("{queue}");
    }

    narrate("Billing is Rust, and runs from its Secret alone.");
    prompt("billing &");
    let billing = sandbox.start_billing(false);

    narrate("Shipping is Python: one HTTP route, with the sidecar beside it.");
    let (shipping, _sidecar) = start_shipping(&sandbox).await;

    narrate("Three orders are placed, billed and shipped.");
    order(&sandbox, &["3"]).await;
    handled(&billing, 3).await;
    shipped(&shipping, 3).await;

    // Status shows a new count of retries within 30 s, which the manifest's delays would not
    // outlast.
    narrate("Settings change while it runs. The third attempt is now to wait for 30 seconds.");
    let patch = r#"{"spec":{"retry":{"delays":["5s","30s"]}}}"#;
    let line = format!("kubectl patch eventconsumer billing --type=merge -p '{patch}'");
    sandbox.show(&line).await;
    sandbox
        .show("kubectl wait eventconsumer billing --for=condition=Ready --timeout=100s")
        .await;

    narrate(
        "The next order's card is declined. Billing fails, the event is retried, and \
         after 35 seconds it is dead.",
    );
    order(&sandbox, &["1", "--declined"]).await;
    watch_until(&sandbox, &billing, &["0", "0", "1"]).await;

    narrate("It is not lost. Looking at it takes kubectl, and no login to the broker.");
    sandbox.show("kubectl garenne dead list billing").await;

    narrate("Billing is fixed to take such orders, and the dead letter is replayed.");
    billing.terminate().await.success();
    prompt("kill %1; ACCEPT_DECLINED=1 billing &");
    let billing = sandbox.start_billing(true);
    sandbox
        .show("kubectl garenne dead replay billing --yes")
        .await;
    handled(&billing, 1).await;
    watch_until(&sandbox, &billing, &["0", "0", "0"]).await;

    prune_and_restore(&sandbox, &billing).await;
    bad_release(&sandbox, billing).await;

    narrate("Every order is billed. `make playground` leaves this stack running for you.");
}

async fn prune_and_restore(sandbox: &Sandbox, billing: &Process) {
    narrate("Orders now come each second, and a GitOps tool prunes billing by mistake.");
    prompt("ordering &");
    let ordering = Process::spawn(&mut sandbox.example("ordering"));
    let placed = || ordering.lines_with("published ");
    let place = async |more: usize| {
        let count = placed().len() + more;
        ordering
            .wait_until("orders are placed", async || placed().len() >= count)
            .await;
    };
    place(2).await;
    sandbox.show("kubectl delete eventconsumer billing").await;
    place(6).await;
    sandbox.show("kubectl garenne status").await;

    narrate(
        "The events that no queue took are shipping's own, which have no consumer yet. They are kept too.",
    );

    narrate("Billing's queues are still bound. Applied again, it finds every order.");
    sandbox
        .show(&format!("kubectl apply -f {MANIFESTS}/billing.yaml"))
        .await;
    sandbox
        .show("kubectl wait eventconsumer billing --for=condition=Ready --timeout=100s")
        .await;
    sandbox.mount_bindings(&mut BTreeMap::new()).await;
    place(2).await;
    prompt("kill $!");
    ordering.terminate().await.success();
    let placed = placed();
    let missed = || {
        let ids = placed
            .iter()
            .filter_map(|line| line.strip_prefix("published "));
        ids.filter(|id| billing.lines_with(&format!("handled {id}")).is_empty())
            .count()
    };
    billing
        .wait_until("it handles every order", async || missed() == 0)
        .await;
    println!(
        "{} orders were placed meanwhile, and billing missed {}.",
        placed.len(),
        missed()
    );
}

async fn bad_release(sandbox: &Sandbox, billing: Process) {
    narrate("The exchange now keeps a history of its events.");
    let patch = r#"{"spec":{"history":{"retention":"7d","maxSize":"1Gi"}}}"#;
    sandbox
        .show(&format!(
            "kubectl patch eventexchange integration-events --type=merge -p '{patch}'"
        ))
        .await;
    sandbox
        .show("kubectl wait eventexchange --all --for=condition=Ready --timeout=100s")
        .await;

    narrate(
        "A bad release of billing books nothing, and acknowledges every order. No letter is dead.",
    );
    billing.terminate().await.success();
    prompt("kill %1; BAD_RELEASE=1 billing &");
    let released = next_second().await;
    let billing = Process::spawn(sandbox.example("billing").env("BAD_RELEASE", "1"));
    let placed = order(sandbox, &["2"]).await;
    show_lines(&billing, "billing", "overlooked ", 2).await;
    billing.terminate().await.success();

    narrate("Support asks what became of one of them.");
    let id = placed
        .split_whitespace()
        .last()
        .expect("an order was placed");
    sandbox.show(&format!("kubectl garenne trace {id}")).await;

    narrate("The release is rolled back, and billing alone gets the orders of that time again.");
    prompt("kill %1; billing &");
    let billing = sandbox.start_billing(true);
    sandbox
        .show(&format!(
            "kubectl garenne replay billing --since {released} --yes"
        ))
        .await;
    handled(&billing, 2).await;
}

/// Gives the application and its sidecar.
async fn start_shipping(sandbox: &Sandbox) -> (Process, Process) {
    sandbox
        .show("kubectl apply -f examples/python/shipping/events.yaml")
        .await;
    sandbox
        .show("kubectl wait garenne --all --for=condition=Ready --timeout=100s")
        .await;
    sandbox.mount_bindings(&mut BTreeMap::new()).await;

    let listen = format!("127.0.0.1:{}", free_port());
    let port = free_port();
    let flags =
        format!("--consumers=shipping --listen={listen} --target=http://127.0.0.1:{port}/events");
    prompt(&format!("garenne-sidecar {flags} &"));
    let sidecar = Process::spawn(
        binary("garenne-sidecar")
            .env_clear()
            .env("SERVICE_BINDING_ROOT", sandbox.bindings.path())
            .args(flags.split(' ')),
    );
    sidecar.wait_for_line("started").await;

    let url = format!("http://{listen}");
    let uvicorn = format!("uvicorn shipping:app --app-dir=examples/python/shipping --port={port}");
    prompt(&format!("SIDECAR_URL={url} {uvicorn} &"));
    let shipping = Process::spawn(
        python()
            .current_dir(root())
            .env("SIDECAR_URL", url)
            .arg("-m")
            .args(uvicorn.split(' ')),
    );
    (shipping, sidecar)
}

async fn shipped(shipping: &Process, count: usize) {
    show_lines(shipping, "shipping", "shipped ", count).await;
}

/// Gives what it has printed.
async fn order(sandbox: &Sandbox, arguments: &[&str]) -> String {
    prompt(&format!("ordering {}", arguments.join(" ")));
    let printed = run(sandbox.example("ordering").args(arguments))
        .await
        .success();
    print!("{printed}");
    printed
}

async fn handled(billing: &Process, count: usize) {
    show_lines(billing, "billing", "handled ", count).await;
}

/// Waits for so many lines with this text, and shows them.
async fn show_lines(service: &Process, name: &str, text: &str, count: usize) {
    service
        .wait_until("it handles the orders", async || {
            service.lines_with(text).len() >= count
        })
        .await;
    for line in service.lines_with(text) {
        println!("[{name}] {line}");
    }
}

/// Shows billing's failures and each change of its row, until the columns PENDING, RETRYING and
/// DEAD are these.
async fn watch_until(sandbox: &Sandbox, billing: &Process, counts: &[&str; 3]) {
    let line = "kubectl get eventconsumers billing --watch";
    prompt(line);
    let watch = Process::spawn(&mut sandbox.kubectl(line));
    let mut failures = 0;
    let mut rows = 0;
    eventually("the counts change", async || {
        for failure in billing.lines_with("CARD_DECLINED").iter().skip(failures) {
            // The message and its fields, without the span's.
            println!(
                "[billing] {}",
                failure.rsplit(": ").next().unwrap_or(failure)
            );
            failures += 1;
        }
        let table = watch.stdout();
        for row in table.lines().skip(rows) {
            println!("{row}");
            rows += 1;
        }
        let cells: Vec<_> = table
            .lines()
            .last()
            .unwrap_or_default()
            .split_whitespace()
            .collect();
        cells.get(4..7) == Some(counts)
    })
    .await;
}
