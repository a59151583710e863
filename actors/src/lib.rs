//! One node's supervised actors, and the store that they read and write.
//!
//! An authenticated API call works through a [`CallContext`], and a write takes this path:
//!
//! ```text
//! CallContext ─► verifier ─► nonce cache ─► queue ─► journal ─► writer ─► collector, fan-out, outboxes
//!                (signed API calls only)
//! ```
//!
//! The state machine in `core` is the only authority. Whatever an actor keeps in memory is a cache, so
//! losing any actor at any moment can delay an answer but cannot change it.
//!
//! Shared state has three levels. A [`NodeContext`] belongs to the node, a [`Shard`] to one replica of
//! one shard, and a `TenantContext` to one tenant that is in use.
//!
//! All contact with the outside world goes through a trait, so that the simulation can replace it:
//! [`Host`], [`Disk`], [`Journal`], [`HttpClient`] and [`PeerTransport`].

mod admission;
mod approval;
mod call;
mod clock_guard;
pub mod disk;
mod disk_guard;
mod dispatcher;
mod dns;
mod host;
mod http_client;
mod identity;
mod journal;
mod keyring;
mod metrics;
mod node;
mod notify;
mod queue;
mod shard;
pub mod store;
mod supervisor;
mod tenant;
mod work;

pub use admission::{BODY_LIMIT, Permit, SMALL_BYTES};
pub use approval::Subscription;
pub use call::{CallContext, ChangeOutcome, ErasureOutcome};
pub use disk::{Disk, DiskSpace, LocalDisk, Storage, disk_fault};
pub use dns::{resolve, resolving_for};
pub use host::{Executor, Host, SystemHost};
pub use http_client::{HttpClient, OutboundRequest, OutboundResponse};
pub use journal::{Batch, COMMIT_TIMEOUT, EncodedCommand, Journal};
pub use keyring::Keyring;
pub use metrics::{PeerMetrics, TenantMetrics};
pub use node::{DEFAULT_STREAM_CAPACITY, Environment, NodeContext, Settings};
pub use notify::PeerTransport;
pub use shard::{Freshness, Shard};
