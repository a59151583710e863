//! The link between federation peers.
//!
//! The caller names the tenant that it wants by SNI, and each side checks the other's pinned key.
//! Each stream then carries notes, one JSON object a line, and brings back a JSON array with the
//! last word on each of the first few: `null` if it was taken, or else why it never will be. What
//! keeps every note from being taken closes the connection instead, with the reason.

mod call;
mod listen;

use std::time::Duration;

pub(crate) use call::Links;
pub(crate) use listen::{Callers, answer_for_tenants, listen, take};

type Words = Vec<Option<countersign_core::Refusal>>;

/// The most notes on one stream.
const NOTES_LIMIT: usize = 64;
/// How long one stream may take.
const STREAM_LIMIT: Duration = Duration::from_secs(20);
/// A caller closes a link that has carried nothing for between one and two of these.
const UNUSED: Duration = Duration::from_secs(60);
