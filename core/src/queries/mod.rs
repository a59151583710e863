//! Reads that turn the state into API responses and outgoing messages.
//!
//! A query that takes a `reader` checks that principal's permissions itself. It leaves out what the reader
//! may not see before it counts or paginates, so that not even a count reveals it. Each page does bounded
//! work, so it may be short although more rows follow.

pub mod approval;
pub mod audit;
pub mod federation;
pub mod grant;
pub mod identity;
pub mod metrics;
pub mod notify;
mod page;
pub mod policy;
pub mod sso;
pub mod suspension;
pub mod tenant;
