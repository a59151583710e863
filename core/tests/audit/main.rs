//! The audit log: its Merkle tree, the queries that read it, and the offline verifier.

mod altered_exports;
mod checkpoints;
mod export;
mod forged_logs;
mod honest_logs;
mod key_rotation;
mod long_logs;
mod queries;
mod sample_log;
mod stored_log;
mod summary;
mod tenant;
mod tree;
