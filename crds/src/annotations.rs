//! Annotations by which a person asks the operator for one action on an EventExchange.
//!
//! The operator removes each once it has acted on it. It writes one of its own on EventReplays.

/// The start of each of their names.
pub const PREFIX: &str = "garenne.dev/";

/// Takes the vhost from the cluster that the value names.
pub const TAKE_OVER_FROM: &str = "garenne.dev/take-over-from";

/// Ends a warning. The value is the address of a former broker, or `UnroutedDropped`.
pub const DISMISS: &str = "garenne.dev/dismiss";

/// Deletes the queues, with their messages, that the consumer of this name has left.
pub const DELETE_ORPHANS: &str = "garenne.dev/delete-orphans";

/// The reason of the warning by which the operator says why it has not done so.
pub const ORPHANS_KEPT: &str = "OrphansKept";

/// On an EventReplay that the operator has made, why: [`START`] or `gap`. It stays. Such a replay
/// sends as much of its range as the history has.
pub const CATCH_UP: &str = "garenne.dev/catch-up";

/// The value of [`CATCH_UP`] for a consumer's `startFrom`.
pub const START: &str = "start";
