//! One node's supervised actors, and the store beneath them.
//!
//! ```text
//! CallContext ─► verifier ─► nonce cache ─► collector ─► queue ─► journal ─► writer ─► fan-out, outboxes
//! ```
//!
//! `core` is the only authority. What an actor remembers only makes things fast, so losing any
//! actor at any moment can delay an answer but cannot change one. Every outside fact comes in
//! through a seam: [`Host`], [`Disk`], [`Journal`], [`WebhookSender`] and [`PeerTransport`].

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

pub use admission::{BODY_LIMIT, Permit};
pub use approval::Subscription;
pub use desk::{CallContext, ChangeOutcome};
pub use disk::{Disk, LocalDisk};
pub use figures::TenantMetrics;
pub use host::{Executor, Host, SystemHost, resolve};
pub use journal::{Batch, COMMIT_TIMEOUT, Journal};
pub use notify::{PeerTransport, WebhookSender};
pub use shard::Shard;
pub use station::{DEFAULT_STREAM_CAPACITY, Environment, NodeContext, Settings};
