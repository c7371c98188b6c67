//! Every decision, as a function of specs and a snapshot of the broker. Nothing here waits or
//! writes, and time comes from the snapshot.

pub mod access;
pub mod brokers;
pub mod change;
pub mod consumer;
pub mod counts;
pub mod deletion;
pub mod exchange;
pub mod layout;
#[cfg(test)]
mod model;
pub mod ownership;
pub mod password;
pub mod peers;
pub mod policies;
#[cfg(test)]
mod properties;
pub mod publisher;
pub mod publishing;
pub mod queues;
pub mod retire;
pub mod routes;
pub mod scope;
pub mod snapshot;
pub mod table;
pub mod unrouted;
pub mod user;
pub mod vhost;
pub mod warnings;
