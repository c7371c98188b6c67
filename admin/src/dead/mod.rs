//! Listing, replaying, editing and purging dead letters, as the consumer's own broker user.

mod audit;
mod blocks;
mod guard;
mod import;
mod orphans;
mod pace;
mod peek;
mod picked;
mod queues;
mod record;
mod search;
mod selection;
mod settle;
mod snapshot;
mod unrouted;

pub use audit::Action;
pub use blocks::for_each_with_blocks;
pub use guard::Skip;
pub use import::{Import, Matched};
pub use pace::Pace;
pub use peek::{Peek, Waiting};
pub use picked::{Fingerprint, Picked};
pub use queues::{Access, DeadQueues, ReadLogin};
pub use record::{Cause, Content, Counts, Details, Summary};
pub use search::{Interrupted, MissingIds, Monitor, for_each};
pub use selection::{Selection, parse_time};
pub use settle::{Operation, Outcome};
pub use snapshot::{Choice, Filter, Letter, Page, Plan, Snapshot};
