//! Carries messages between a tenant and its federation peers. `docs/federation.md` specifies the protocol.
//!
//! A peer is another tenant, usually in a cluster that someone else runs. What the messages mean is decided
//! in `core`, and the tenant's outbox queues and retries them. This module only transports them.
//!
//! Each side connects to the other in order to send its own messages. The sender names the receiving tenant
//! with SNI, both sides authenticate with their tenant's key, and each checks the other's key against the
//! one that its tenant has pinned. Each stream then carries one batch:
//!
//! ```text
//! sender                                     receiver
//!   {message 1}\n{message 2}\n{message 3}\n  ──►
//!                                            ◄──  [null, {"error": "…", "code": "…"}]
//! ```
//!
//! The response has one element for each message that was processed. Here message 1 was accepted, and
//! message 2 was refused permanently. Message 3 was not processed, so the sender sends it again. If the
//! receiver cannot process even the first message, it closes the connection with the reason. An empty batch
//! tests the connection.
//!
//! # Invariants
//!
//! - Messages are processed in order, and only a prefix of a batch is ever acknowledged.
//! - A message is acknowledged only after its effect is durable. It can be delivered more than once, and
//!   `core` ignores the repeats.
//! - A temporary failure is never reported as the refusal of a message, because the sender would drop it.
//! - A peer is not trusted. Its key is checked before any stream is read, everything that it sends has a
//!   size limit and a timeout, and it is not told the details of this node's faults.

mod receiver;
mod sender;

use std::time::Duration;

use countersign_core::Error;

pub(crate) use self::receiver::{PeerLocks, process_messages, register_tenant_keys, serve_connection};
pub(crate) use self::sender::QuicPeerTransport;

/// The response to a batch: for each processed message, `None` if it was accepted, or else why it never will
/// be.
pub(crate) type Acks = Vec<Option<Error>>;

const MAX_MESSAGES_PER_BATCH: usize = 64;
/// How long it may take to send one batch and receive its response.
const BATCH_TIMEOUT: Duration = Duration::from_secs(20);
/// A sender closes a connection that it has not used for between one and two of these intervals.
const UNUSED_CHECK_INTERVAL: Duration = Duration::from_secs(60);
