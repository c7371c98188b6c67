//! Consuming.
//!
//! A [`Subscription`] runs one intake for each entry of the YAML that has a handler. Each message
//! then passes through these stages, on a task of its own:
//!
//! | Stage | Does |
//! |---|---|
//! | `intake`, `receive`, `deliveries` | Keep a channel open, take messages, and acknowledge them |
//! | `gate` | Holds a message back for `concurrency`, `rateLimit` or a pause |
//! | `decode` | Reads the event, or finds that the message is poison |
//! | `handler::dispatch` | Runs the middleware and the handlers, within their deadline |
//! | `decide` | Turns their outcome into an action. It is pure. |
//! | `settle` | Publishes the result, or the copy for the retry or the dead queue |
//!
//! `pipeline` joins the last four. With `ordering`, the module `ordered` takes the place of the first.

mod awaiting;
mod consumer;
mod copies;
mod coverage;
mod decide;
mod decode;
mod deliveries;
mod entries;
mod gate;
mod intake;
mod launcher;
mod memory;
mod ordered;
mod outage;
mod pause;
mod pipeline;
mod progress;
mod quarantine;
mod queue_config;
mod receive;
mod refusals;
mod runner;
mod settle;
mod slots;
mod subscription;
mod untried;

pub use consumer::Consumer;
pub(crate) use coverage::Coverage;
pub(crate) use decode::decode_as;
pub(crate) use launcher::Launcher;
pub(crate) use memory::Memory;
pub use memory::reserve_for_result;
pub(crate) use pipeline::InFlight;
pub(crate) use quarantine::Quarantine;
pub(crate) use queue_config::find_event;
pub use subscription::Subscription;
