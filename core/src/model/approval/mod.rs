//! An approval request, the call that it is about, its votes, and the events in its life.

mod call;
mod description;
mod event;
mod history;
mod request;
mod vote;

pub use self::call::*;
pub use self::description::*;
pub use self::event::*;
pub use self::history::*;
pub use self::request::*;
pub use self::vote::*;
