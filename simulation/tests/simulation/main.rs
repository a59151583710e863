//! The seeds that every change must pass, proof that the checks can fail, and real processes.

mod forged;
#[cfg(debug_assertions)]
mod planted;
mod processes;
mod recovery;
mod seeds;

/// Runs `simulate`. Says whether it succeeded, and gives its output.
fn simulate(arguments: &str) -> (bool, String) {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_simulate"));
    let output = command.args(arguments.split(' ')).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}
