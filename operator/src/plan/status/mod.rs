//! What a snapshot says for the status of a resource.

pub mod backlog;
pub mod counts;
pub mod policies;
pub mod warnings;
