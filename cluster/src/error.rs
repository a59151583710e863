//! Errors that several modules of this crate return.
//!
//! Where a message says "it", it means the other end of a connection. The code that reports the error adds
//! which node or peer that is.

use std::fmt::Display;

use countersign_core::base::text::shorten;
use countersign_core::{Error, RefusalCode};

/// A cause can contain text from another machine, so its length is limited.
const MAX_CAUSE_CHARS: usize = 400;

/// An error that a retry may cure.
pub(crate) fn unavailable(cause: impl Display) -> Error {
    Error::unavailable(shorten(&cause.to_string(), MAX_CAUSE_CHARS))
}

pub(crate) fn no_response() -> Error {
    unavailable("it does not answer")
}

pub(crate) fn wrong_master_key() -> Error {
    Error::refused(
        RefusalCode::Unauthenticated,
        "it has another master key: every node of a cluster needs the same key_file",
    )
}

/// The other node, or a file, has a different cluster id. Users know a cluster id as a "history".
pub(crate) fn wrong_cluster() -> Error {
    Error::conflict(
        "it holds another history, and histories are never merged: keep the nodes that have the right one \
         (after a restore, only the restored node), and start every other with an empty data_dir",
    )
}
