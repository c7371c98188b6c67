//! Outbox, inbox and claims, against the real database and broker.

mod chain;
mod claims;
mod events;
mod failover;
mod functions;
mod inbox;
mod isolation;
mod operating;
mod order;
mod outbox;
mod pooler;
mod raw_ids;
mod relay;
mod resends;
mod result_keys;
pub mod scene;
mod scheduled;
mod tables;
