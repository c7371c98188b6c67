//! The calls about events that block their keys. A look at their notices does no harm, so it needs
//! no scan.

use std::time::Duration;

use anyhow::{Context, Result};
use garenne_amqp::letter::block::Block;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::job::Job;
use crate::{
    cluster::Cluster,
    dead::{
        Body, DeadQueues, Selection, Summary,
        blocks::{self, BlockSummary, Blocking, Settling},
    },
};

/// How long a pod may take to apply a command.
const TIMEOUT: Duration = Duration::from_secs(15);

/// What the page wants done to the event with this digest.
#[derive(Deserialize)]
pub struct Request {
    digest: Uuid,
    #[serde(flatten)]
    action: Action,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "camelCase")]
enum Action {
    /// Gives it with its body, however large.
    Show,
    Skip,
    Edit {
        body: String,
    },
}

pub async fn list(queues: &DeadQueues) -> Result<Value> {
    let all = blocks::list(queues, &Selection::default()).await?;
    Ok(all.iter().map(describe).collect())
}

impl Request {
    pub fn changes_anything(&self) -> bool {
        !matches!(self.action, Action::Show)
    }

    pub async fn run(self, cluster: &Cluster, queues: &DeadQueues, job: &Job) -> Result<Value> {
        let is_meant = |it: &Blocking| {
            Block::read(&it.notice.message).is_some_and(|block| block.event.digest == self.digest)
        };
        let all = blocks::list(queues, &Selection::default()).await?;
        let blocking = all.into_iter().find(is_meant);
        let mut settling = Settling {
            queues,
            blocking: blocking.context("no pod announces this block any more")?,
            timeout: TIMEOUT,
            monitor: job,
        };
        match self.action {
            Action::Show => settling.fetch_body().await?,
            Action::Skip => settling.skip(cluster).await?,
            Action::Edit { body } => {
                settling.fetch_body().await?;
                settling.edit(cluster, body.into()).await?;
            }
        }
        Ok(json!({"event": describe(&settling.blocking), "job": job.state()}))
    }
}

fn describe(Blocking { event, notice }: &Blocking) -> Value {
    // The notice of a pod of an earlier release says no more than a dead letter.
    let block = Block::read(&notice.message);
    let has_body = block.as_ref().is_none_or(|block| block.has_body);
    json!({
        "digest": block.map(|block| block.event.digest),
        "summary": Summary::new(event, notice),
        "errorMessage": notice.error_message(),
        "extent": BlockSummary::of(notice),
        "body": has_body.then(|| Body::new(&notice.plain_body())),
    })
}
