//! A request's life, from submit to outcome.
//!
//! ```text
//!              ┌─────── quorum lost ───────┐
//!              ▼                           │
//! submit ─► pending ──── approve ────► approved ── consume ─► consumed ─► outcome
//!              │                           │
//!              └─► denied, expired or ◄────┘
//!                  cancelled
//! ```
//!
//! `submit`, `consume` and `close` hold the commands. Each of them asks `evaluation` what authorizes a
//! request now, and changes its status only through `transitions`. `erase` removes the contents of a
//! request that is closed.

mod close;
mod consume;
pub(crate) mod erase;
pub(crate) mod evaluation;
pub(crate) mod history;
pub(crate) mod indexes;
pub(crate) mod quotas;
pub(crate) mod record;
mod submit;
pub(crate) mod transitions;

pub use self::close::ReportOutcome;
pub(crate) use self::close::{cancel, end_session};
pub use self::consume::Consume;
pub(crate) use self::record::note_outdated_peer;
pub use self::submit::{Submit, Submitter};
