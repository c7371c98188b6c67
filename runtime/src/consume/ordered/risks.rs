//! Naming the events whose order the broker does not keep, which only their producers can change.

use std::time::Duration;

use garenne_amqp::{
    format::bucket_of,
    letter::id_of,
    message::{Message, headers},
};
use garenne_crds::topology::WARNING_MILLIS;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::table::Table;
use crate::{
    error::{Error, ErrorKind},
    health::HealthRegistry,
};

/// What RabbitMQ 4.3 takes no priority for. Version 4.2 puts only higher ones first.
const DEFAULT_PRIORITY: u8 = 4;
const SHOWN_FOR: Duration = Duration::from_millis(WARNING_MILLIS as u64);
const REPEAT_AFTER: Duration = Duration::from_secs(60);

/// Those of one partition. They outlast its channels.
pub(super) struct Risks {
    partition: usize,
    health: HealthRegistry,
    last_priority: Option<u8>,
    /// By [`Risk`].
    shown: [Option<(Instant, AbortOnDropHandle<()>)>; 2],
}

#[derive(Clone, Copy)]
enum Risk {
    Priority,
    Bucket,
}

impl Risks {
    pub fn new(partition: usize, health: HealthRegistry) -> Self {
        Self {
            partition,
            health,
            last_priority: None,
            shown: Default::default(),
        }
    }

    /// Looks at an event that has a key. The one that it has overtaken may come much later, so
    /// priorities count whatever their keys.
    pub fn check(&mut self, message: &Message, key: &str, table: &Table) {
        let priority = message.properties.priority.unwrap_or(DEFAULT_PRIORITY);
        if let Some(last) = self.last_priority.replace(priority)
            && last != priority
        {
            self.show(Risk::Priority, message, table, || {
                format!(
                    "has the AMQP priority {priority}, and the one before it {last} (none counts as \
                     {DEFAULT_PRIORITY}). The broker puts higher ones first, so give all the same"
                )
            });
        }
        if table.partitions > 1 && bucket_of(key) as usize % table.partitions != self.partition {
            self.show(Risk::Bucket, message, table, || {
                let bucket = bucket_of(key);
                format!(
                    "is not in the partition of its key, and races that key's other events: its \
                     header x-bucket must be the text \"{bucket}\""
                )
            });
        }
    }

    fn show(&mut self, risk: Risk, event: &Message, table: &Table, what: impl Fn() -> String) {
        let shown = &mut self.shown[risk as usize];
        if matches!(shown, Some((since, _)) if since.elapsed() < REPEAT_AFTER) {
            return;
        }
        let queue = &table.layout.queues.work.queue;
        let text = format!("event {:?} in {queue} {}", id_of(event), what());
        let error = Error::new(ErrorKind::OrderAtRisk, &text);
        let health = self.health.register_up();
        health.report(&error);
        health.notice(error);

        let mut warning = Message::default();
        let code = match risk {
            Risk::Priority => "PRIORITY",
            Risk::Bucket => "BUCKET",
        };
        let all = &mut warning.properties.headers;
        all.insert(headers::ERROR_CODE, code);
        all.insert(headers::ERROR_DETAIL, text.as_str());
        let (entry, warnings) = (table.unlisted.clone(), table.warnings.clone());
        let send = async move {
            while let Some(queue) = &warnings
                && let Err(error) = entry.send(queue, warning.clone()).await
            {
                entry.report(error, "warning of lost order");
                sleep(REPEAT_AFTER).await;
            }
        };
        let task = tokio::spawn(async move {
            let _ = tokio::join!(timeout(SHOWN_FOR, send), sleep(SHOWN_FOR));
            drop(health);
        });
        *shown = Some((Instant::now(), AbortOnDropHandle::new(task)));
    }
}
