//! The state as rows of bytes, and the typed ways to read and change it.
//!
//! A key consists of a tenant's id, a table's tag and the row's own parts, so each tenant is one range of
//! keys. A [`View`] reads rows and a [`Txn`] changes them. Both are bound to one tenant, and have no way
//! to name another tenant's rows.

mod cache;
mod key;
mod lookups;
mod meter;
mod source;
pub mod table;
mod txn;
mod view;

pub use self::cache::RecordCache;
pub use self::key::{Key, KeyPart, KeyRange, tenant_of};
pub use self::meter::{Meter, WORK_PER_ROW};
pub use self::source::{Direction, MemorySource, Row, Source, Writes, row_list};
pub use self::txn::Txn;
pub use self::view::{Rows, View};
