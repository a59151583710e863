//! Asks git which files a command would show, stage or replace.
//!
//! Only git can read its history, so this is the one place where the hook starts a process. The hook is
//! outside the host's sandbox. Git therefore gets only allow-listed arguments, and runs with its hooks,
//! filters, drivers and transports turned off.

use std::io::Read as _;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::repository::Repository;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_OUTPUT_BYTES: u64 = 4 << 20;

const SAFE_SETTINGS: [&str; 5] = [
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "diff.autoRefreshIndex=false",
    "log.showSignature=false",
    "protocol.allow=never",
];

const MISSING_REVISION_ERRORS: [&str; 3] = ["unknown revision", "bad revision", "No stash entries"];

pub enum Answer {
    /// Paths that are relative to the top of the work tree.
    Files(Vec<String>),
    /// The command names a revision that does not exist.
    NoSuchRevision,
    Unknown,
}

/// The files that `git ls-files` lists with `arguments`.
pub fn list_files(repository: &Repository, cwd: &Path, arguments: &[String]) -> Answer {
    run(repository, cwd, &["ls-files", "-z", "--full-name"], arguments, |output| {
        Some(output.split_terminator('\0').map(str::to_owned).collect())
    })
}

/// The files whose changes `subcommand`, such as `diff` or `stash show`, would print with `arguments`.
pub fn list_changes(
    repository: &Repository,
    cwd: &Path,
    subcommand: &[&str],
    arguments: &[String],
) -> Answer {
    let mut command = subcommand.to_vec();
    command.extend(["--name-status", "-z", "--no-color", "--no-relative", "--no-ext-diff", "--no-textconv"]);
    command.push("--ignore-submodules=all");
    if matches!(subcommand, ["log" | "show"]) {
        command.push("--format=");
    }
    run(repository, cwd, &command, arguments, parse_name_status)
}

/// Returns `None` for any other output, such as the contents of a blob.
fn parse_name_status(output: &str) -> Option<Vec<String>> {
    let mut files = Vec::new();
    let mut fields = output.split('\0');
    while let Some(status) = fields.next() {
        let status = status.trim_start_matches('\n');
        if status.is_empty() {
            continue;
        }
        if !status.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit()) {
            return None;
        }
        // A rename or a copy has a score, and two paths.
        let has_score = status.ends_with(|last: char| last.is_ascii_digit());
        for _ in 0..=usize::from(has_score) {
            files.push(fields.next()?.to_owned());
        }
    }
    Some(files)
}

fn run(
    repository: &Repository,
    cwd: &Path,
    subcommand: &[&str],
    arguments: &[String],
    parse: fn(&str) -> Option<Vec<String>>,
) -> Answer {
    let Some(mut command) = safe_git(repository) else { return Answer::Unknown };
    command.current_dir(cwd).args(subcommand).args(arguments);
    match capture(command) {
        Some(Ok(output)) => parse(&output).map_or(Answer::Unknown, Answer::Files),
        Some(Err(error)) if MISSING_REVISION_ERRORS.iter().any(|text| error.contains(text)) => {
            Answer::NoSuchRevision
        }
        _ => Answer::Unknown,
    }
}

fn safe_git(repository: &Repository) -> Option<Command> {
    let mut command = Command::new("git");
    command.env_clear().envs(&repository.environment.variables);
    command.envs([("LC_ALL", "C"), ("GIT_OPTIONAL_LOCKS", "0"), ("GIT_NO_LAZY_FETCH", "1")]);
    for setting in SAFE_SETTINGS {
        command.args(["-c", setting]);
    }
    for setting in repository.config.settings.iter().filter(|setting| setting.key.starts_with("filter.")) {
        if setting.key.contains('=') {
            return None;
        }
        // An empty value turns off a filter's command, and is false for `required`.
        command.args(["-c", &format!("{}=", setting.key)]);
    }
    Some(command)
}

/// Returns the output if the command succeeds, and its error text if it fails. Returns `None` if it cannot
/// start or exceeds a limit.
fn capture(mut command: Command) -> Option<Result<String, String>> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().ok()?;
    let (stdout, stderr) = (child.stdout.take()?, child.stderr.take()?);
    let (sender, receiver) = mpsc::channel();
    let reader = thread::Builder::new().spawn(move || {
        let read = |pipe: &mut dyn std::io::Read| {
            let mut bytes = Vec::new();
            let length = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).ok()?;
            (length < MAX_OUTPUT_BYTES as usize).then(|| String::from_utf8_lossy(&bytes).into_owned())
        };
        let (mut stdout, mut stderr) = (stdout, stderr);
        let _ = sender.send(read(&mut stdout).and_then(|output| Some((output, read(&mut stderr)?))));
    });

    let texts = reader.ok().and_then(|_| receiver.recv_timeout(TIMEOUT).ok().flatten());
    if texts.is_none() {
        let _ = child.kill();
    }
    let status = child.wait().ok()?;
    let (output, error) = texts?;
    Some(if status.success() { Ok(output) } else { Err(error) })
}
