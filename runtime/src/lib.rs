//! Reliable events on RabbitMQ. A confirmed event is handled or lies in a dead queue, where you can
//! see it.
//!
//! Consumers and publishers are declared in YAML. A [`Bus`] finds them by name.
//!
//! ```no_run
//! use garenne::{Bus, Event, EventType, OrFail, Outcome};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct OrderPlaced { order_id: String }
//!
//! impl EventType for OrderPlaced {
//!     const TYPE: &str = "ordering.order.placed";
//! }
//!
//! # async fn charge(_: &OrderPlaced) -> std::io::Result<()> { Ok(()) }
//! async fn invoice(event: Event<OrderPlaced>) -> Outcome {
//!     charge(&event.payload).await.code("CARD_DECLINED")?; // Err retries, and at last gives up
//!     Ok(())                                               // Ok acknowledges
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), garenne::Error> {
//!     let bus = Bus::from_env().await?;
//!     bus.publisher("ordering")?.publish(&OrderPlaced { order_id: "o-17".into() }).await?;
//!     bus.consumer("billing")?.on(invoice).run().await
//! }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `opentelemetry` | Spans that join an OpenTelemetry trace |
//! | `postgres` | An outbox, an inbox and claims |
//! | `testing` | A bus in memory, for testing handlers |

mod backoff;
mod builder;
mod bus;
mod config;
mod consume;
mod context;
mod error;
mod fate;
mod handler;
mod health;
mod hooks;
#[cfg(feature = "postgres")]
pub mod postgres;
mod publish;
mod tasks;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
mod transport;

pub use builder::BusBuilder;
pub use bus::Bus;
pub use bytes::Bytes;
pub use consume::{Consumer, Subscription, reserve_for_result};
pub use context::Context;
pub use error::{Error, ErrorKind};
pub use fate::{DeadReason, Fate};
pub use garenne_amqp::{
    format::content_type,
    message::{HeaderValue, Headers},
};
pub use garenne_crds::OnUnroutable;
#[doc(hidden)]
pub use garenne_crds::text::decode as decode_text;
pub use handler::{
    AssignedId, Batch, BatchOutcome, Delivery, ErrorCode, Event, EventType, Failure, Handler,
    IsOutcome, Keyed, OrFail, Outcome, WithState, middleware,
};
pub use health::{Health, Status};
pub use hooks::Report;
pub use publish::{Draft, Publisher};

/// What [`Bus::topology`] gives.
pub mod topology {
    pub use garenne_crds::{
        DeliveryGuarantee, Format, Profile, QueueType,
        binding::{Binding, ConsumerBinding, EventBinding, Routes},
    };
}

/// The guides' examples are tests.
#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../../docs/guide/handlers.md")]
    struct Handlers;
    #[doc = include_str!("../../docs/guide/batches.md")]
    struct Batches;
    #[doc = include_str!("../../docs/guide/publishing.md")]
    struct Publishing;
    #[doc = include_str!("../../docs/guide/running.md")]
    struct Running;
    #[doc = include_str!("../../docs/guide/failures.md")]
    struct Failures;
    #[doc = include_str!("../../docs/guide/events.md")]
    struct Events;
    #[cfg(feature = "testing")]
    #[doc = include_str!("../../docs/guide/schemas.md")]
    struct Schemas;
    #[doc = include_str!("../../docs/guide/ordering.md")]
    struct Ordering;
    #[cfg(feature = "postgres")]
    #[doc = include_str!("../../docs/guide/at-most-once.md")]
    struct AtMostOnce;
    #[cfg(feature = "postgres")]
    #[doc = include_str!("../../docs/guide/outbox.md")]
    struct Outbox;
    #[cfg(feature = "postgres")]
    #[doc = include_str!("../../docs/guide/inbox.md")]
    struct Inbox;
    #[cfg(feature = "testing")]
    #[doc = include_str!("../../docs/guide/testing.md")]
    struct Testing;
}
