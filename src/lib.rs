//! The program: the server, the API client and the command line.

pub mod cli;
pub mod client;
mod files;
pub mod hook;
pub mod mcp;
pub mod operator;
pub mod server;
mod settings_file;
