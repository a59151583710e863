//! The actors that look after a tenant's requests, and those who watch them.

mod collector;
mod fan_out;
mod inbox;
mod subscription;

pub(crate) use collector::{Collect, Collector};
pub(crate) use fan_out::{Fan, FanOut};
pub use subscription::Subscription;
