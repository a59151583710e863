//! The lookups that both commands and queries use, as methods of [`View`](super::View).
//!
//! A method named `find_…` returns `None` for a record that does not exist. The others return an error.

mod approval;
mod audit;
mod identity;
mod outbound;
mod policy;
mod resource;
mod suspension;
mod tenant;
