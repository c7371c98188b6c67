//! What the demo and the playground share: a cluster with the chart, the operator and the example
//! manifests.

use std::{
    collections::BTreeMap,
    env,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::Command,
};

use garenne_tests::{
    BindingFolder, Broker, Chart, Cluster, ControlPlane, Operator, Process, binary, example, root,
    run, tool,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

pub const MANIFESTS: &str = "runtime/examples/manifests";

pub struct Sandbox {
    operator: Operator,
    pub bindings: BindingFolder,
    pub broker: Broker,
    control_plane: ControlPlane,
}

impl Sandbox {
    /// Sets it up as a user would, narrating each step.
    pub async fn start() -> Self {
        narrate("Starting RabbitMQ and a Kubernetes control plane, private and on loopback.");
        let (broker, control_plane) = tokio::join!(Broker::start(), ControlPlane::start());
        let cluster = control_plane.cluster();
        let chart = Chart::default();

        narrate(
            "Installing the chart. With no node for its pod, the operator runs as a \
             process, with the pod's permissions.",
        );
        prompt("helm install garenne charts/garenne -n garenne-system --create-namespace");
        chart.install(cluster).await;
        let operator = Operator::of_chart(cluster, &chart).await;
        let sandbox = Self {
            operator,
            bindings: BindingFolder::empty(),
            broker,
            control_plane,
        };

        narrate(
            "An exchange, its consumers and its publisher are YAML. The broker's login \
             stays in one Secret.",
        );
        sandbox.show(&format!("kubectl apply -f {MANIFESTS}")).await;
        let amqp = sandbox.broker.port();
        let management = sandbox.broker.management().url();
        sandbox
            .show(&format!(
                "kubectl create secret generic rabbitmq \
                 --from-literal=uri=amqp://guest:guest@127.0.0.1:{amqp} \
                 --from-literal=managementUri={management}"
            ))
            .await;
        sandbox
            .show("kubectl wait garenne --all --for=condition=Ready --timeout=100s")
            .await;
        sandbox.mount_bindings(&mut BTreeMap::new()).await;
        sandbox
    }

    pub fn cluster(&self) -> &Cluster {
        self.control_plane.cluster()
    }

    /// Its servers, and last the operator, which ends by itself without them.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        let servers = self
            .control_plane
            .processes()
            .chain(self.broker.processes());
        servers.chain([&*self.operator])
    }

    /// A kubectl command line, whose words hold no space, and may stand in single quotes.
    pub fn kubectl(&self, line: &str) -> Command {
        let path = env::join_paths(program_folders()).expect("the checkout's path holds no colon");
        let mut kubectl = self.cluster().configure(tool("kubectl"));
        kubectl
            .env("PATH", path)
            .args(line.split(' ').skip(1).map(|word| word.trim_matches('\'')));
        kubectl
    }

    /// Runs one, and prints it with its output.
    pub async fn show(&self, line: &str) {
        prompt(line);
        print!("{}", run(&mut self.kubectl(line)).await.success());
    }

    /// An example that knows nothing but the binding Secrets.
    pub fn example(&self, name: &str) -> Command {
        let mut command = example(name);
        command
            .env_clear()
            .env("SERVICE_BINDING_ROOT", self.bindings.path());
        command
    }

    pub fn start_billing(&self, accepting_declined: bool) -> Process {
        Process::spawn(
            self.example("billing")
                .envs(accepting_declined.then_some(("ACCEPT_DECLINED", "1"))),
        )
    }

    /// Does the kubelet's part for every binding Secret whose version is not the one in `mounted`.
    pub async fn mount_bindings(&self, mounted: &mut BTreeMap<String, Option<String>>) {
        let secrets = Api::<Secret>::all(self.cluster().client())
            .list(&Default::default())
            .await;
        for secret in secrets.expect("the API server answers") {
            let name = secret.name_any();
            let version = secret.resource_version();
            let files = secret.data.unwrap_or_default();
            if files.contains_key("garenne.yaml")
                && mounted.insert(name.clone(), version.clone()) != Some(version)
            {
                self.bindings
                    .mount(&name, files.into_iter().map(|(key, value)| (key, value.0)));
            }
        }
    }
}

/// Where the plugin, the examples and kubectl are.
pub fn program_folders() -> [PathBuf; 3] {
    let plugin = binary("kubectl-garenne");
    let built = Path::new(plugin.get_program())
        .parent()
        .expect("it lies in a folder");
    [
        built.into(),
        built.join("examples"),
        root().join(".tools/bin"),
    ]
}

pub fn narrate(text: &str) {
    match io::stdout().is_terminal() {
        true => println!("\n\x1b[1m# {text}\x1b[0m"),
        false => println!("\n# {text}"),
    }
}

pub fn prompt(line: &str) {
    println!("$ {line}");
}
