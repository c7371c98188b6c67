//! The events that block their keys, as `status` and `dead list` show them.

use anyhow::Result;

use super::{
    output,
    table::{Table, cell},
};
use crate::{
    cluster::Cluster,
    dead::{
        Access, DeadQueues, Selection,
        blocks::{self, BlockSummary},
    },
    status::Entry,
    text::escape,
};

/// One block: its consumer if there are several, its id, and what it holds back.
pub type Row = (Option<String>, String, BlockSummary);

pub fn table(blocks: &[Row]) -> String {
    let first = usize::from(blocks.iter().all(|(consumer, ..)| consumer.is_none()));
    let header = [
        "CONSUMER",
        "BLOCKED BY",
        "KEY",
        "SINCE",
        "WAITING",
        "PARTITION",
        "WINDOW",
    ];
    let cells = |(consumer, id, BlockSummary { since, extent }): &Row| {
        let all = [
            cell(consumer.as_ref()),
            id.clone(),
            cell(extent.key.as_ref()),
            cell(since.map(|at| format!("{at:.0}"))),
            extent.waiting.to_string(),
            extent.partition.to_string(),
            format!("{}/{}", extent.held, extent.window),
        ];
        all[first..].to_vec()
    };
    Table::of(&header[first..], &Vec::from_iter(blocks.iter().map(cells)))
}

/// What the pods of these resources say of blocks and of lost order. It takes a consumer's Secret,
/// since a key may be personal data, and so is in no resource's status.
pub async fn of_status(cluster: &Cluster, resources: &[Entry]) -> String {
    let mut rows = Vec::new();
    let mut text = String::new();
    for entry in resources {
        let is_warned = entry.warnings.iter().any(|it| it.reason == "OrderAtRisk");
        if entry.blocked != Some(true) && !is_warned {
            continue;
        }
        let consumer = format!("{}/{}", entry.namespace, entry.name);
        match read(cluster, entry).await {
            Ok((blocks, warnings)) => {
                let named = blocks
                    .into_iter()
                    .map(|(id, it)| (Some(consumer.clone()), id, it));
                rows.extend(named);
                let line = |warning| format!("{consumer}: {}\n", escape(warning));
                text.extend(warnings.iter().map(String::as_str).map(line));
            }
            Err(error) => output::eprint(format_args!(
                "note: what the pods of {consumer} report cannot be read: {error:#}"
            )),
        }
    }
    match rows.is_empty() {
        true => text,
        false => format!("{text}\n{}", table(&rows)),
    }
}

async fn read(
    cluster: &Cluster,
    entry: &Entry,
) -> Result<(Vec<(String, BlockSummary)>, Vec<String>)> {
    let access = Access {
        url: None,
        ignores_other_readers: false,
    };
    let cluster = cluster.in_namespace(&entry.namespace)?;
    let queues = DeadQueues::connect(&cluster, &entry.name, &access).await?;
    let all = Selection::default();
    let read = tokio::try_join!(blocks::list(&queues, &all), blocks::order_warnings(&queues));
    queues.close().await;
    let (blocks, warnings) = read?;
    let summary =
        |it: blocks::Blocking| Some((it.notice.id.clone(), BlockSummary::of(&it.notice)?));
    Ok((blocks.into_iter().filter_map(summary).collect(), warnings))
}
