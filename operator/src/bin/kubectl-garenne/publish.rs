//! `publish`: sends a test event.

use std::path::PathBuf;

use anyhow::{Context, Result};
use garenne::Draft;
use garenne_admin::{cluster::Cluster, publish::publish, text::escape};
use garenne_crds::ObjectName;
use serde_json::value::RawValue;

use crate::{input, output};

const MOST_MIB: u64 = 16;

/// Publish one event as this publisher. Every consumer of its type gets it, like any other
#[derive(clap::Args)]
pub struct Arguments {
    /// The EventPublisher
    publisher: ObjectName,
    /// One of its event types
    #[arg(value_name = "TYPE")]
    event_type: String,
    /// The payload, without an envelope; - for standard input
    #[arg(short, long = "filename", value_name = "FILE")]
    file: PathBuf,
    /// Send the payload as bytes of this media type, and not as JSON. For Raw and CloudEvents
    #[arg(long, value_name = "MEDIA_TYPE")]
    content_type: Option<String>,
    /// The version of the payload's schema
    #[arg(long, value_name = "N", default_value_t = 1)]
    event_version: u32,
    /// Its id, in place of a new one
    #[arg(long)]
    id: Option<String>,
    /// What it is about, such as an account
    #[arg(long)]
    key: Option<String>,
    /// Its tenant
    #[arg(long)]
    tenant: Option<String>,
    /// Its correlation id
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Reach the broker here, as amqp[s]://[user:password@]host[:port][/vhost]. What it leaves out
    /// is the binding's
    #[arg(long)]
    url: Option<String>,
}

impl Arguments {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let draft = self.draft()?;
        let url = self.url.as_deref();
        let event = publish(cluster, &self.publisher, &self.event_type, draft, url).await?;
        if let Some((namespace, exchange)) = event.kept_by {
            output::eprint(format_args!(
                "warning: no consumer takes {}, so the event is kept: `kubectl garenne dead list \
                 eventexchange/{exchange} -n {namespace}` shows it",
                self.event_type
            ));
        }
        output::print(&format!("published {}\n", escape(&event.id)))
    }

    fn draft(&self) -> Result<Draft> {
        let bytes = input::read(&self.file, MOST_MIB)?;
        let mut draft = match &self.content_type {
            Some(media_type) => {
                Draft::bytes(&self.event_type, self.event_version, media_type, bytes)
            }
            None => {
                let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
                let json: &RawValue = serde_json::from_slice(json)
                    .context("the payload is not JSON (--content-type sends other bytes)")?;
                Draft::json(&self.event_type, self.event_version, json)
            }
        };
        if let Some(id) = &self.id {
            draft = draft.id(id);
        }
        if let Some(key) = &self.key {
            draft = draft.key(key);
        }
        if let Some(tenant) = &self.tenant {
            draft = draft.tenant_id(tenant);
        }
        if let Some(id) = &self.correlation_id {
            draft = draft.correlation_id(id);
        }
        Ok(draft)
    }
}
