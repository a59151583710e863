//! Configuring peers, and keeping mirrors of their requests.

pub(crate) mod mirror;
pub(crate) mod peer;
