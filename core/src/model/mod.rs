//! The stored records, as plain data with their own invariants. Nothing here reads the store.
//!
//! A record can gain an optional field or a variant under a new number, as `docs/storage.md` describes.
//! The API has its own types, so a record never appears in a response.

mod admin;
mod approval;
mod audit;
mod audit_summary;
mod cluster;
mod federation;
mod grant;
mod identity;
mod notify;
mod output;
mod places;
mod policy;
mod push;
mod resource;
mod tenant;

pub use self::admin::*;
pub use self::approval::*;
pub use self::audit::*;
pub use self::audit_summary::*;
pub use self::cluster::*;
pub use self::federation::*;
pub use self::grant::*;
pub use self::identity::*;
pub use self::notify::*;
pub use self::output::*;
pub(crate) use self::places::find_unfilled_place;
pub use self::policy::*;
pub use self::push::*;
pub use self::resource::*;
pub use self::tenant::*;
pub use crate::base::Status;
