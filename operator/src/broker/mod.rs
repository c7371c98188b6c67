//! The operator's side of RabbitMQ: it takes snapshots of a vhost, and applies planned changes.

mod client;
mod executor;
mod history;
mod login;
mod login_check;
mod management;

use std::time::Duration;

pub use client::{POLL_INTERVAL, VhostClient, VhostClients};
pub use history::Extent;
pub use login::Login;

/// The longest wait for one answer.
const DEADLINE: Duration = Duration::from_secs(15);
