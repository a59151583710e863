//! How the hook describes tool calls, and what the starter policy makes of them.
//!
//! Each test builds a scratch account with a real git repository. The tests need `git` and `bash`.

mod git;
mod hosts;
mod limits;
mod listings;
mod policy;
mod properties;
mod scratch;
mod secrets;
mod sessions;
mod shell;
