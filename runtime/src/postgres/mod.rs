//! From transaction to transaction: an outbox, an inbox and claims on PostgreSQL.
//!
//! | To | Use |
//! |---|---|
//! | publish if and only if a transaction commits | [`Store::outbox`] |
//! | publish later, unless it is cancelled | [`Draft::publish_after`](crate::Draft::publish_after), [`Outbox::cancel`] |
//! | change the database exactly once for each event | [`Store::inbox`] |
//! | act outside the database at most once for each event id | [`Store::claim`] |
//!
//! ```no_run
//! use garenne::{Bus, Event, Outcome, postgres::{Store, Tx}};
//! # #[derive(serde::Serialize, serde::Deserialize)] struct OrderPlaced { order_id: String }
//! # impl garenne::EventType for OrderPlaced { const TYPE: &str = "ordering.order.placed"; }
//!
//! async fn invoice(event: Event<OrderPlaced>, mut tx: Tx) -> Outcome {
//!     sqlx::query("INSERT INTO invoices VALUES ($1)").bind(event.payload.order_id).execute(&mut *tx).await?;
//!     Ok(())
//! }
//!
//! # async fn run(bus: Bus, pool: sqlx::PgPool) -> anyhow::Result<()> {
//! let store = Store::new(pool.clone(), "garenne")?;
//! store.migrate().await?;
//!
//! let outbox = store.outbox(bus.publisher("ordering")?);
//! let mut tx = pool.begin().await?;
//! outbox.publish(&mut tx, &OrderPlaced { order_id: "o-17".into() }).await?;
//! tx.commit().await?;
//!
//! let billing = bus.consumer("billing")?.with(store.inbox("invoice", invoice));
//! tokio::try_join!(outbox.relay().run(), billing.run())?;
//! # Ok(()) }
//! ```

mod calls;
mod claim;
mod clean_up;
mod doubt;
mod errors;
mod inbox;
mod mark;
mod metrics;
mod migrate;
mod monitor;
mod notify;
mod order;
mod outbox;
mod pooler;
mod record;
mod relay;
mod round;
mod row;
mod schedule;
mod store;

pub use inbox::{InboxWithState, Tx};
pub use outbox::{Outbox, Stats};
pub use relay::Relay;
pub use store::Store;
