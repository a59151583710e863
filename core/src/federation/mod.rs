//! Federation: one quorum across tenants that trust each other only as far as they say.
//!
//! A request's *home* tells its peers of it. A peer keeps it as a *mirror*, which its own policy and
//! people decide if it was asked, and sends the result home as one signed vote. Notes leave through
//! a durable queue under growing numbers, so each has one effect however often it arrives.

pub(crate) mod mirror;
pub(crate) mod outgoing;
pub(crate) mod peer;
mod receive;
mod vote;
pub mod wire;

pub use mirror::Origin;
pub use outgoing::{Outgoing, next_notes};
pub use peer::{Peer, find_peer, list_peers, peer_with_key};
pub use receive::Received;
pub use vote::{PEER_METHOD, Stance, vote_text};
