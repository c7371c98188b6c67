//! Every decision, as a function of specs and a snapshot of the broker. Nothing here waits or
//! writes, and time comes from the snapshot.

pub mod access;
pub mod change;
pub mod consumer;
pub mod exchange;
#[cfg(test)]
mod model;
pub mod publisher;
pub mod queues;
pub mod scope;
pub mod snapshot;
pub mod status;
pub mod user;
