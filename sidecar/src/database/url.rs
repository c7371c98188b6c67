//! Where the database is. No message here quotes the URL, in which a misplaced character can make any
//! part a piece of the password.

use std::{fs, path::PathBuf};

use anyhow::Context;
use sqlx::postgres::PgConnectOptions;
use tracing::subscriber::{NoSubscriber, with_default};

pub enum Url {
    Given(String),
    File(PathBuf),
}

impl Url {
    /// A file is read anew each time.
    pub fn read(&self) -> anyhow::Result<PgConnectOptions> {
        let path = match self {
            Self::Given(url) => return parse(url).context("--database-url cannot be used"),
            Self::File(path) => path,
        };
        let read = || {
            let text = garenne::decode_text(&fs::read(path)?)?;
            let mut lines = text.lines().map(str::trim);
            let url = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
            parse(url.unwrap_or_default())
        };
        read().with_context(|| format!("--database-url-file {} cannot be used", path.display()))
    }
}

fn parse(url: &str) -> anyhow::Result<PgConnectOptions> {
    let url = url.trim();
    let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
    // sqlx logs each parameter that it does not know, with its value.
    let options = with_default(NoSubscriber::new(), || url.parse::<PgConnectOptions>());
    let options = options.ok().filter(|_| is_postgres).context(
        "write postgres://user:password@host[:port]/database[?sslmode=verify-full], and \
         percent-encode special characters",
    )?;
    Ok(match options.get_application_name() {
        Some(_) => options,
        None => options.application_name("garenne-sidecar"),
    })
}
