//! The entry point of the `countersign` binary.

/// A node often frees memory on a different thread from the one that allocated it. With glibc's
/// allocator, that costs a seventh of the node's CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    countersign::cli::main()
}
