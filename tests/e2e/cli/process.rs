//! A command that a test has started, with what it has printed so far.

use std::fs;
use std::io::Write as _;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::eventually;

pub struct Running {
    child: Child,
    folder: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Running {
    /// In a process group of its own, so that it is the same whether or not the tests have a terminal.
    pub fn start(mut command: Command) -> Self {
        let folder = TempDir::new().unwrap();
        let file = |name| fs::File::create(folder.path().join(name)).unwrap();
        let child = command.process_group(0).stdout(file("out")).stderr(file("err")).spawn().unwrap();
        Self { child, folder }
    }

    /// In the foreground of a new pseudo-terminal, whose screen is its `out`.
    pub fn in_terminal(command: Command) -> Self {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let line = format!("exec {}", shlex::try_join(words.map(|word| word.to_str().unwrap())).unwrap());
        let mut script = Command::new("script");
        match cfg!(target_os = "linux") {
            true => script.args(["-qefc", &line, "/dev/null"]),
            false => script.args(["-qF", "/dev/null", "sh", "-c", &line]),
        };
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => script.env(name, value),
                None => script.env_remove(name),
            };
        }
        script.env("SHELL", "/bin/sh").current_dir(command.get_current_dir().unwrap()).stdin(Stdio::piped());
        Self::start(script)
    }

    pub fn types(&mut self, keys: &str) {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap()).into()
    }

    /// Waits until it has printed `text` on either output, and gives all that it has printed.
    pub async fn says(&mut self, text: &str) -> String {
        eventually(&format!("it says {text:?}"), async || {
            let ended = self.child.try_wait().unwrap();
            let said = self.read("out") + &self.read("err");
            assert!(ended.is_none() || said.contains(text), "it ended without saying {text:?}: {said}");
            said.contains(text).then_some(said)
        })
        .await
    }

    pub async fn end(mut self) -> Ran {
        let status = eventually("the command has ended", async || self.child.try_wait().unwrap()).await;
        Ran { status: status.code(), out: self.read("out"), err: self.read("err") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        if std::thread::panicking() {
            eprintln!("--- a command's output ---\n{}{}", self.read("out"), self.read("err"));
        }
    }
}

impl Ran {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// It must have succeeded, and printed these words in a row, however they are spaced.
    #[track_caller]
    pub fn shows(self, words: &str) -> String {
        let out = self.ok();
        assert!(
            out.split_whitespace().collect::<Vec<_>>().join(" ").contains(words),
            "no {words:?} in:\n{out}"
        );
        out
    }

    /// It must have exited with `status`, and named `cause` on standard error.
    #[track_caller]
    pub fn fails(self, status: i32, cause: &str) -> Self {
        assert!(
            self.status == Some(status) && self.err.contains(cause),
            "not {status} and {cause:?}: {self:#?}"
        );
        self
    }
}
