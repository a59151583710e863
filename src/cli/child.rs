//! A program that is run on an agent's behalf.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt as _;
use std::process::ExitStatus;

use tokio::process::Command;

/// The command `argv`, which must not be empty, with no `COUNTERSIGN_*` in its environment.
pub fn without_credential(argv: &[OsString]) -> Command {
    let mut command = Command::new(&argv[0]);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"COUNTERSIGN_") {
            command.env_remove(name);
        }
    }
    command.args(&argv[1..]);
    command
}

/// Its end, as a shell would report it.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
