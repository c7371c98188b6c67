//! All the servers together.

use crate::{Broker, Chart, Cluster, ControlPlane, Postgres, eventually_eq};

/// RabbitMQ, PostgreSQL, and a control plane with the chart installed.
pub struct Stack {
    broker: Broker,
    control_plane: ControlPlane,
    postgres: Postgres,
}

impl Stack {
    /// Starts them.
    pub async fn start() -> Self {
        let kubernetes = async {
            let control_plane = ControlPlane::start().await;
            Chart::default().install(control_plane.cluster()).await;
            // This also refreshes kubectl's cache, which it would not do for an unknown category.
            eventually_eq("kubectl knows the category garenne", 4, async || {
                let list = ["api-resources", "--categories=garenne", "--output=name"];
                control_plane
                    .cluster()
                    .kubectl(&list)
                    .await
                    .stdout
                    .lines()
                    .count()
            })
            .await;
            control_plane
        };
        let (broker, control_plane, postgres) =
            tokio::join!(Broker::start(), kubernetes, Postgres::start());
        Self {
            broker,
            control_plane,
            postgres,
        }
    }

    /// Its broker.
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Its cluster.
    pub fn cluster(&self) -> &Cluster {
        self.control_plane.cluster()
    }

    /// The variables by which tests find it, and those by which kubectl does.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let kubeconfig = self.cluster().kubeconfig();
        vec![
            ("STACK_AMQP_PORT", self.broker.port().to_string()),
            (
                "STACK_MANAGEMENT_PORT",
                self.broker.management().port().to_string(),
            ),
            ("STACK_POSTGRES_PORT", self.postgres.port().to_string()),
            // Tests read this one, so that they can never reach a real cluster through the user's
            // `KUBECONFIG`.
            ("STACK_KUBECONFIG", kubeconfig.display().to_string()),
            ("KUBECONFIG", kubeconfig.display().to_string()),
            (
                "KUBECACHEDIR",
                kubeconfig.with_file_name("cache").display().to_string(),
            ),
        ]
    }
}
