//! Reads storage format 1, and converts it to the current format. Nothing else knows about format 1.
//!
//! Format 1 encoded records and commands by position, with postcard, and encrypted only secrets. A shard
//! had two redb files, `shard-N.state` and `shard-N.journal`, in which each record ended with a MAC.
//!
//! The types in `records` and `commands` are frozen copies of that release's. Each field has the number that
//! it has in the current type, so reading a value with postcard and writing it as CBOR converts it. A field
//! that was added later is absent, which always means what the record or command meant before.
//!
//! Today's state machine applies the converted commands. All but transfers and plan updates are wrapped in
//! `Operation::Migrated`, and a rule that has changed since format 1 must check `Txn::is_migrated` to keep
//! its old effect for them.
//!
//! The conversion is deterministic and keeps each entry's index, so the replicas of a shard convert their
//! files independently and still agree. The master key of format 1 becomes the cluster's id key, which
//! keeps every token and id valid.

mod backup;
mod commands;
mod completeness;
mod copy_on_write;
mod files;
mod records;
mod values;

pub use self::backup::{read_backup_header, read_backup_part};
pub use self::files::{is_old_file, migrate};
