//! One node's supervised actors, and the store beneath them.
//!
//! ```text
//! Desk ─► verifier ─► nonce cache ─► collector ─► queue ─► journal ─► writer ─► fan-out, outboxes
//! ```
//!
//! `core` is the only authority. What an actor remembers only makes things fast, so losing any
//! actor at any moment can delay an answer but cannot change one. Every outside fact comes in
//! through a seam: [`Host`], [`Disk`], [`Journal`], [`Courier`] and [`Envoy`].

mod admission;
mod approval;
mod clock;
mod desk;
mod disk;
mod dispatch;
mod figures;
mod host;
mod identity;
mod journal;
mod notify;
mod paced;
mod queue;
mod shard;
mod station;
pub mod store;
mod supervisor;
mod tenant;

pub use admission::{BODY_LIMIT, Pass};
pub use approval::Subscription;
pub use desk::{Changed, Desk};
pub use disk::{Disk, Folder};
pub use figures::TenantFigures;
pub use host::{Host, Lane, System, resolve};
pub use journal::{Batch, Journal, PATIENCE};
pub use notify::{Courier, Envoy};
pub use shard::Shard;
pub use station::{STREAM_CAPACITY, Seams, Settings, Station};
