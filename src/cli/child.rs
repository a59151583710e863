//! Helpers for the child processes that commands start.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt as _;
use std::process::ExitStatus;

use tokio::process::Command;

/// Builds a command that runs on an agent's behalf, and so must not inherit the credential in
/// `COUNTERSIGN_*`. `argv` must not be empty.
pub fn command_without_credentials(argv: &[OsString]) -> Command {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]);
    remove_env_with_prefix(&mut command, "COUNTERSIGN_");
    command
}

/// Keeps `command` from inheriting the environment variables whose names start with `prefix`.
pub fn remove_env_with_prefix(command: &mut Command, prefix: &str) {
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(prefix.as_bytes()) {
            command.env_remove(name);
        }
    }
}

/// Converts `status` as a shell does: to the exit code, or to 128 plus the number of the fatal signal.
pub fn shell_status(status: ExitStatus) -> u8 {
    match (status.code(), status.signal()) {
        (Some(code), _) => code as u8,
        (None, Some(signal)) => (128 + signal) as u8,
        (None, None) => 1,
    }
}
