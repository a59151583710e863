//! A request's life, from submit to outcome.
//!
//! `submit`, `decide`, `consume` and `close` are the commands. Each checks first and writes after,
//! asks `authority` what stands behind a request now, and moves it only through `lifecycle`.

mod authority;
mod batch;
mod call;
pub(crate) mod census;
pub(crate) mod close;
pub(crate) mod consume;
pub(crate) mod decide;
mod feed;
pub(crate) mod lifecycle;
pub mod list;
pub(crate) mod quorum;
pub mod receipt;
mod request;
pub(crate) mod review;
mod show;
pub(crate) mod submit;
pub mod wire;
mod words;

pub use self::words::{Decision, Mode, OutcomeState, Status};
pub use call::{Call, digest};
pub use census::Counts;
pub use close::Report;
pub use consume::Consume;
pub use decide::{Ballot, Decide};
pub use feed::{Event, EventKind, Frame, RESUME_LIMIT, event_id, resume_after};
pub use quorum::Vote;
pub use request::{Authority, Decided, Kind, Release, Request, Trail, find, find_visible};
pub use review::ReviewStep;
pub use show::{Showing, review_path};
pub use submit::Submit;
