//! The actors that check a signed API call before it can cause a write.

mod nonce_cache;
mod verifier;

pub(crate) use nonce_cache::NonceCache;
pub(crate) use verifier::VerifierPool;
