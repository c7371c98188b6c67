//! What the operator reports of histories and replays.
// Below the top of a status, what is absent is written as null, or a merge patch would leave an
// earlier value in place.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Progress, Warning};

/// What an exchange's stream holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct HistoryStatus {
    /// The earliest time that a replay can start from. Absent if not known.
    pub since: Option<Time>,
    /// The events in it, and the empty messages by which readers find its end. Absent if not known.
    pub messages: Option<u64>,
    /// Its size on each node's disk, rounded up to whole segments. Absent if not known.
    pub bytes: Option<u64>,
    /// When it was last seen to record.
    pub recorded_at: Option<Time>,
    /// The last ten times in which it recorded nothing.
    pub gaps: Vec<Gap>,
    /// The first 100 types that are declared as published, and that no consumer takes.
    pub untaken_types: Vec<String>,
}

/// A time in which a history recorded nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// Its start.
    pub since: Time,
    /// Its end. Absent while it lasts.
    pub until: Option<Time>,
}

/// Events that passed before a consumer was bound to them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CatchUp {
    /// The time of the first.
    pub since: Time,
    /// The entries that lack them.
    pub types: Vec<String>,
    /// True for startFrom, and false for a binding that was missing.
    pub is_start: bool,
}

/// How far a replay has come. It tells nothing of the types that its consumer does not take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventReplayStatus {
    /// How far the operator has come.
    #[serde(flatten)]
    pub progress: Progress,
    /// The events that were sent and confirmed or, with dryRun, would be sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    /// The same by type. Those beyond 100 types count under their entry's wildcard.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<TypeCount>,
    /// When it became Complete or Failed. Both are final.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// Where an operator goes on. It is encrypted, since positions would tell of other types.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// The parts of the range that the history lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

/// The events of one type in a replay's range.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TypeCount {
    /// The event type.
    #[serde(rename = "type")]
    pub event_type: String,
    /// Those that were sent or, with dryRun, would be.
    pub events: u64,
    /// Those that were left out, since the type is AtMostOnce and spec.types does not name it.
    pub left_out: u64,
}
