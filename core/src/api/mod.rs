//! The JSON of every route, and the other formats that leave the node: receipts, checkpoints, audit
//! exports and peer messages. The server and its Rust client share these types.
//!
//! The OpenAPI document and the console's TypeScript types are generated from them. A type's name is its
//! name there, and its doc comments are its descriptions there, so write them for the API's users. Bodies
//! and queries refuse unknown fields. Responses may gain fields.

mod approval;
mod audit;
mod bundle;
mod checkpoint;
mod cluster;
mod error;
mod federation;
mod grant;
mod identity;
mod key_rotation;
mod notify;
mod page;
mod peer_message;
mod policy;
mod push;
mod sso;
mod suspension;
mod tenant;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::approval::*;
pub use self::audit::*;
pub use self::bundle::*;
pub use self::checkpoint::*;
pub use self::cluster::*;
pub use self::error::*;
pub use self::federation::*;
pub use self::grant::*;
pub use self::identity::*;
pub use self::key_rotation::*;
pub use self::notify::*;
pub use self::page::*;
pub use self::peer_message::*;
pub use self::policy::*;
pub use self::push::*;
pub use self::sso::*;
pub use self::suspension::*;
pub use self::tenant::*;

/// An object with no fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EmptyBody {}
