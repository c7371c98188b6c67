//! Consuming. The modules are the stages of a delivery, and each uses only those below it.
//!
//! | Module | Does |
//! |---|---|
//! | `start` | Matches handlers with the entries of the YAML, and starts an intake for each |
//! | `receive` | Keeps a channel open, gives each message a task, and acknowledges it at the end |
//! | `ordered` | Takes the place of `receive` for a consumer with `ordering` |
//! | `pipeline` | Runs on that task: `decode`, the handlers, `decide`, `settle` |
//! | `settle` | Publishes the result, or the copy for the retry or the dead queue |
//! | `decide` | Turns the handlers' outcome into an action. It is pure. |
//! | `decode` | Reads the event, or finds that the message is poison |
//! | `admit` | Holds a message back for `concurrency`, `rateLimit`, a pause or a suspect |
//! | `memory` | Keeps large events within a budget, and the bodies that wait in a file |
//! | `queue_config` | Says what the binding means for one entry |

mod admit;
mod decide;
mod decode;
mod memory;
mod ordered;
mod pipeline;
mod queue_config;
mod receive;
mod settle;
mod start;

pub(crate) use self::{
    admit::quarantine::Quarantine,
    memory::Memory,
    pipeline::InFlight,
    queue_config::find_event,
    start::{coverage::Coverage, launcher::Launcher},
};
pub use self::{
    memory::reserve_for_result,
    start::{consumer::Consumer, subscription::Subscription},
};
