//! Errors that several modules of this crate return.
//!
//! Where a message says "it", it means the other end of a connection. The code that reports the error adds
//! which node or peer that is.

use std::fmt::Display;

use countersign_core::name::shorten;
use countersign_core::{Code, Refusal};

/// A cause can contain text from another machine, so its length is limited.
const MAX_CAUSE_CHARS: usize = 400;

/// An error that a retry may cure.
pub(crate) fn unavailable(cause: impl Display) -> Refusal {
    Code::Unavailable.because(shorten(&cause.to_string(), MAX_CAUSE_CHARS))
}

pub(crate) fn no_response() -> Refusal {
    unavailable("it does not answer")
}

pub(crate) fn wrong_master_key() -> Refusal {
    Code::Unauthenticated
        .because("it has another master key: every node of a cluster needs the same key_file")
}

/// The other node, or a file, has a different cluster id. Users know a cluster id as a "history".
pub(crate) fn wrong_cluster() -> Refusal {
    Code::Conflict.because(
        "it holds another history, and histories are never merged: keep the nodes that have the right one \
         (after a restore, only the restored node), and start every other with an empty data_dir",
    )
}
