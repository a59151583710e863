//! The `countersign` binary: the command line. The server, the API client and the hook are in `lib/`.
//!
//! This crate is compiled without optimisation, to keep the first build short. Work that takes time
//! therefore belongs in the library.

mod cli;

// Linking mimalloc replaces `malloc`. A node often frees memory on a different thread from the one that
// allocated it, and with glibc's allocator that costs a seventh of the node's CPU time.
use mimalloc as _;

fn main() -> std::process::ExitCode {
    cli::main()
}
