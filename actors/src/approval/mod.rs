//! The per-tenant actors that manage open requests and stream their changes to subscribers.

mod collector;
mod fan_out;
mod inbox;
mod maintenance;
mod subscription;
mod wake;

pub(crate) use collector::{Collector, CollectorMessage};
pub(crate) use fan_out::{FanOut, FanOutMessage};
pub use subscription::Subscription;
