//! The client of the HTTP API that every command shares.

pub mod profile;

pub use profile::Profile;
