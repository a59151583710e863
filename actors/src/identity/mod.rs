//! The actors that a signed call meets before it may cost a write.

mod nonces;
mod verifier;

pub(crate) use nonces::Nonces;
pub(crate) use verifier::Verifiers;
