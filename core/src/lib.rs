//! The rules of countersign. Nothing in this crate does I/O, reads a clock or draws a random number.
//!
//! The crate is built in layers, and each layer imports only from the layers below it:
//!
//! ```text
//! machine                        applies one command to the state: the only entry point for changes
//! commands   queries   verify    what commands do; what API calls read; the offline audit verifier
//! api                            the JSON of every route, from which the OpenAPI document is derived
//! state                          tables, keys, read-only views and transactions
//! policy                         compiles a policy document and judges calls with it
//! model                          the stored records
//! base                           ids, names, time, strict JSON, errors and cryptography
//! ```
//!
//! Within a layer, files are grouped by subject: `approval`, `grant`, `identity`, `tenant`, `audit`,
//! `notify` and `federation`.

pub mod api;
pub mod base;
pub mod commands;
pub mod machine;
pub mod model;
pub mod policy;
pub mod queries;
pub mod state;
pub mod verify;

pub use base::{
    Digest, Error, Fault, Id, IdKey, Json, Label, MasterKey, Name, Pattern, Refusal, RefusalCode, Result,
    Retry, Secret, Serial, TenantId, Timestamp,
};
