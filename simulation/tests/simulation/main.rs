//! The seeds that every change must pass, proof that the checks can fail, and a run over real processes.

mod forged;
#[cfg(debug_assertions)]
mod planted;
mod processes;
mod recovery;
mod seeds;

use std::process::Command;

struct Simulated {
    success: bool,
    /// Standard output, followed by standard error.
    output: String,
}

/// Runs the `simulate` program with arguments that are separated by spaces.
fn simulate(arguments: &str) -> Simulated {
    let result = Command::new(env!("CARGO_BIN_EXE_simulate")).args(arguments.split(' ')).output().unwrap();
    let output = String::from_utf8([result.stdout, result.stderr].concat()).unwrap();
    Simulated { success: result.status.success(), output }
}
