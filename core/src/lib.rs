//! The rules of countersign. Nothing here does I/O, reads a clock or draws a random number.
//!
//! [`machine::apply`] is the way in for every change. The modules named for a subject hold its
//! records, its commands, its reads, and in `wire` its JSON.

pub mod admin;
pub mod approval;
pub mod audit;
pub mod cluster;
pub mod federation;
mod id;
pub mod identity;
pub mod json;
pub mod machine;
pub mod name;
pub mod notify;
pub mod page;
pub mod plain;
#[cfg(debug_assertions)]
pub mod planted;
pub mod policy;
mod refusal;
pub mod restore;
pub mod state;
pub mod sweep;
pub mod time;
pub mod transfer;
pub mod vault;
mod words;

pub use id::{Digest, Id, TenantId};
pub use json::Json;
pub use name::{Label, Name, Pattern};
pub use refusal::{Code, Refusal, Result};
pub use time::Timestamp;
pub use vault::{Secret, Vault};

/// Does `$wrong` if the simulation has planted `$bug`. In a release build it expands to nothing.
#[macro_export]
macro_rules! planted {
    ($bug:ident => $wrong:expr) => {
        #[cfg(debug_assertions)]
        if $crate::planted::Bug::$bug.is_planted() {
            $wrong;
        }
    };
}
