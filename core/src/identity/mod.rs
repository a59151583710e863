//! Who is calling, and what they signed.

mod bootstrap;
pub(crate) mod credential;
pub(crate) mod directory;
pub(crate) mod invite;
mod keys;
pub mod nonce;
pub(crate) mod principal;
mod role;
pub mod signature;
mod tenant;
pub mod token;
pub mod wire;

pub use bootstrap::{Bootstrap, Provision};
pub use credential::{
    Caller, Credential, CredentialRef, CredentialState, NewCredential, Signer, authenticate,
};
pub use directory::{
    Listing, ListingState, Placement, Presence, count_tenants, find_listing, list_tenants, listing_by_hash,
    listing_of, name_hash,
};
pub use invite::{Invite, Redeem};
pub use keys::{PublicKey, TenantKey};
pub use principal::{
    Principal, Roster, Serial, Who, all_principals, is_anonymous, list_principals, show_principal,
};
pub use role::Role;
pub use signature::{Evidence, SignedCall, Verified};
pub use tenant::{Ledger, Quotas, Review, Settings, Tenant};
