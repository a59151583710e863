//! Policy: which rule a call reaches, and the grants and proposals that follow from rules.

mod condition;
mod document;
pub mod grant;
mod index;
mod judge;
mod number;
mod pin;
pub(crate) mod proposal;
pub(crate) mod stored;
mod terms;
pub mod wire;

pub use grant::{Grant, NewGrant};
pub use judge::Policy;
pub use proposal::Proposal;
pub use stored::{Outline, StoredPolicy};
pub use terms::{ActionClass, Effect, RESERVED_ACTIONS, Remember, RiskTier, Terms, Verdict};
