//! Runs a command, and lets a test read its output both while it runs and after it exits.

use std::fs::{self, File};
use std::io::{Seek as _, Write as _};
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::wait_for;

const KEY_INTERVAL: Duration = Duration::from_millis(200);

/// A running command, which is killed when this is dropped.
pub struct Process {
    child: Child,
    /// The output goes to files here, so the command never blocks on a full pipe.
    output_dir: TempDir,
}

#[derive(Debug, PartialEq)]
pub struct Finished {
    /// The exit status, or `None` if a signal ended the command.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Gives `target` the working directory and the environment changes of `source`.
pub fn copy_environment(source: &Command, target: &mut Command) {
    for (name, value) in source.get_envs() {
        match value {
            Some(value) => target.env(name, value),
            None => target.env_remove(name),
        };
    }
    target.current_dir(source.get_current_dir().unwrap());
}

impl Process {
    /// The command gets its own process group, so it behaves the same whether or not the tests have a terminal.
    pub fn spawn(mut command: Command) -> Self {
        let output_dir = TempDir::new().unwrap();
        let stdout = File::create(output_dir.path().join("stdout")).unwrap();
        let stderr = File::create(output_dir.path().join("stderr")).unwrap();
        let child = command.process_group(0).stdout(stdout).stderr(stderr).spawn().unwrap();
        Self { child, output_dir }
    }

    pub fn spawn_with_input(mut command: Command, input: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).unwrap();
        file.rewind().unwrap();

        command.stdin(file);
        Self::spawn(command)
    }

    /// Runs the command in the foreground of a new pseudo-terminal. All its output appears in `stdout`.
    pub fn spawn_in_terminal(command: Command) -> Self {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let line = format!("exec {}", shlex::try_join(words.map(|word| word.to_str().unwrap())).unwrap());

        let mut script = Command::new("script");
        if cfg!(target_os = "linux") {
            script.args(["-qefc", &line, "/dev/null"]);
        } else {
            script.args(["-qF", "/dev/null", "sh", "-c", &line]);
        }
        copy_environment(&command, &mut script);
        script.env("SHELL", "/bin/sh").stdin(Stdio::piped());
        Self::spawn(script)
    }

    pub async fn run(command: Command) -> Finished {
        Self::spawn(command).wait().await
    }

    pub fn type_keys(&mut self, keys: &str) {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    /// Presses `key` at intervals until `text` appears, for a command that ignores keys that come too soon.
    pub async fn press_until(&mut self, key: char, text: &str) {
        wait_for(&format!("the command prints {text:?}"), async || {
            if self.read("stdout").contains(text) {
                return Some(());
            }
            self.type_keys(&key.to_string());
            tokio::time::sleep(KEY_INTERVAL).await;
            None
        })
        .await
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until `text` appears on either output, and returns everything printed so far.
    pub async fn wait_for_output(&mut self, text: &str) -> String {
        wait_for(&format!("the command prints {text:?}"), async || {
            // The order matters: the output is only complete if the command exited before it was read.
            let exited = self.child.try_wait().unwrap().is_some();
            let output = self.read("stdout") + &self.read("stderr");
            if output.contains(text) {
                return Some(output);
            }
            assert!(!exited, "the command exited without printing {text:?}: {output}");
            None
        })
        .await
    }

    pub async fn wait(mut self) -> Finished {
        let status = wait_for("the command has exited", async || self.child.try_wait().unwrap()).await;
        Finished { status: status.code(), stdout: self.read("stdout"), stderr: self.read("stderr") }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output_dir.path().join(name)).unwrap()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("--- a command's output ---\n{}{}", self.read("stdout"), self.read("stderr"));
        }
    }
}

impl Finished {
    /// Asserts that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn expect_json(self) -> Value {
        serde_json::from_str(&self.expect_success()).unwrap()
    }

    /// Asserts that the command succeeded and printed `words`, and returns its standard output. A run of
    /// whitespace counts as one space, so that a test does not depend on the widths of a table's columns.
    #[track_caller]
    pub fn expect_output(self, words: &str) -> String {
        let stdout = self.expect_success();
        let collapsed = stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(collapsed.contains(words), "{words:?} is not in:\n{stdout}");
        stdout
    }

    /// Asserts that the command failed, and returns its standard error.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        assert_ne!(self.status, Some(0), "{self:#?}");
        self.stderr
    }

    /// Asserts the exit status, and that standard error contains `message`.
    #[track_caller]
    pub fn expect_exit(self, status: i32, message: &str) -> Self {
        let matches = self.status == Some(status) && self.stderr.contains(message);
        assert!(matches, "expected status {status} and {message:?}, but got {self:#?}");
        self
    }
}
