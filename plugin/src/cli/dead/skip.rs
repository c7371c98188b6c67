//! `dead skip`: gives up an event that blocks its key.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use garenne_crds::Delay;

use super::{flags::Target, terminal::Interrupt};
use crate::{
    cli::output,
    cluster::Cluster,
    dead::{
        DeadQueues, Selection,
        blocks::{self, Settling},
    },
    text::escape,
};

/// Give up an event that blocks its key: it goes to the dead queue, and its key goes on without it
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Its id, from `dead list`. Of several with one id, the longest block is skipped
    id: String,
    /// Look only at events of this type
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    #[command(flatten)]
    wait: WaitFlag,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct WaitFlag {
    /// For an event that blocks its key, how long its pod may take to apply this
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    timeout: Delay,
}

impl WaitFlag {
    pub fn timeout(&self) -> Duration {
        self.timeout.as_duration()
    }
}

impl Arguments {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let queues = self.target.connect(cluster).await?;
        let result = self.skip(cluster, &queues).await;
        queues.close().await;
        result
    }

    async fn skip(&self, cluster: &Cluster, queues: &DeadQueues) -> Result<()> {
        let consumer = queues.resource_name();
        ensure!(
            queues.is_ordered(),
            "{consumer} has no spec.ordering, so no event blocks it. `dead purge` destroys dead letters"
        );
        let interrupt = Interrupt::listen();
        let selection = Selection {
            ids: vec![self.id.clone()],
            types: self.types.clone(),
            ..Default::default()
        };
        let blocking = blocks::list(queues, &selection).await?.into_iter().next();
        let blocking = blocking.with_context(|| {
            let id = &self.id;
            format!("no pod announces a block by {id}: `dead list` shows those that there are")
        })?;
        let id = escape(&blocking.notice.id);
        if !self.yes {
            let event_type = escape(blocking.notice.event_type(&blocking.event));
            let question =
                format!("Give up {id} ({event_type}), and let its key go on without it?");
            interrupt.confirm(&question).await?;
        }
        let settling = Settling {
            queues,
            blocking,
            timeout: self.wait.timeout(),
            monitor: &interrupt.progress(),
        };
        settling.skip(cluster).await?;
        output::print(&format!(
            "Skipped {id}. Its pod moves it to the dead queue, and goes on with its key.\n"
        ))
    }
}
