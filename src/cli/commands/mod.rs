//! The commands, with one module for each command or group of subcommands.
//!
//! The doc comments on the fields and variants of the `clap` types are the text of `--help`.

pub mod approvals;
pub mod audit;
mod backup;
pub mod cluster;
pub mod deliveries;
pub mod doctor;
pub mod exec;
pub mod grants;
pub mod hook;
pub mod identity;
pub mod init;
mod local_cluster;
pub mod login;
pub mod mcp_approver;
pub mod mcp_proxy;
pub mod operator;
pub mod peers;
pub mod policy;
pub mod principals;
pub mod review;
pub mod serve;
pub mod sso;
pub mod suspension;
pub mod tenants;
pub mod webhooks;
pub mod whoami;
