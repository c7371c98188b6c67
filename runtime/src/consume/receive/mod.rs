//! Taking the messages of one entry from its queue.
//!
//! An `intake` keeps a channel open. On it, a `receiver` takes messages and hands them to
//! `deliveries`, which starts a `runner` for each and acknowledges it when that has ended.

pub(super) mod awaiting;
mod deliveries;
pub(super) mod intake;
mod receiver;
mod room;
mod runner;
