//! The runtime against a real broker, with no Kubernetes.

mod at_most_once;
mod batches;
mod causes;
mod connecting;
mod contract;
mod crashes;
mod delivery;
mod formats;
mod forwarding;
mod limits;
mod live;
mod manifests;
mod messages;
mod middleware;
mod outages;
mod pauses;
mod publishing;
mod resends;
pub(crate) mod rig;
mod routing;
mod sdk;
mod secrets;
mod stalls;
mod stopping;
pub(crate) mod telemetry;
pub(crate) mod world;
