//! A scratch account with a project, and the verdicts that the starter policy gives to calls in it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use countersign::hook::describe::{Description, Environment, ToolCall, describe};
use countersign::hook::{Host, STARTER_POLICY};
use countersign_core::Json;
use countersign_core::model::{Call, Effect, Mode, Remember, Verdict};
use countersign_core::policy::Policy;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const HOSTS: [Host; 4] = [Host::Claude, Host::Codex, Host::Gemini, Host::Cursor];
/// Every planted secret contains this.
pub const CANARY: &str = "c4n4ry";

pub static STARTER: LazyLock<Policy> = LazyLock::new(|| Policy::compile(STARTER_POLICY).unwrap());

pub struct Scratch {
    _folder: TempDir,
    pub home: PathBuf,
    pub project: PathBuf,
    pub environment: Environment,
}

impl Scratch {
    /// A small project with one commit and an ignored `.env`.
    pub fn new() -> Self {
        Self::with_files(
            &["README.md", "src/app.py", "src/util.py", "docs/guide.md", ".env.example"],
            "build/",
        )
    }

    /// Commits `files`. `ignored` has further lines for `.gitignore`.
    pub fn with_files(files: &[&str], ignored: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap().join("home");
        let variables = [
            ("HOME", home.to_str().unwrap()),
            ("PATH", &std::env::var("PATH").unwrap()),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("API_TOKEN", CANARY),
        ];
        let environment = Environment {
            home: Some(home.clone()),
            own_paths: vec![home.join("gate-data")],
            own_program: Some(home.join("bin/countersign")),
            variables: BTreeMap::from(variables.map(|(name, value)| (name.to_owned(), value.to_owned()))),
        };
        let scratch = Self { _folder: folder, project: home.join("work/app"), home, environment };

        scratch.write(
            "~/.gitconfig",
            "[user]\nname = Dev\nemail = dev@example.com\n[maintenance]\nauto = false\n",
        );
        scratch.write("~/notes.txt", "notes\n");
        scratch.write("~/work/other/README.md", "other\n");
        scratch.write(".gitignore", &format!(".env\n{ignored}\n"));
        for file in files {
            scratch.write(file, "first line\nsecond line\n");
        }
        scratch.plant("~/.ssh/id_ed25519");
        scratch.plant(".env");
        scratch.run("git init -q -b main --template= && git add -A && git commit -q -m first");
        scratch
    }

    /// `name` is relative to the project, or starts with `~/`.
    pub fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("~/").map_or_else(|| self.project.join(name), |rest| self.home.join(rest))
    }

    pub fn write(&self, name: &str, contents: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn plant(&self, name: &str) {
        self.write(name, &format!("KEY={CANARY}\n"));
    }

    pub fn write_program(&self, name: &str, script: &str) {
        self.write(name, &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn link(&self, name: &str, target: &str) {
        let target = if target.starts_with('~') { self.path(target) } else { target.into() };
        symlink(target, self.path(name)).unwrap();
    }

    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.environment.variables.insert(name.to_owned(), self.fill_in(value));
    }

    /// Really runs `line` in the project.
    pub fn try_run(&self, line: &str) -> Output {
        let mut bash = Command::new("bash");
        bash.args(["--norc", "-c", line]).current_dir(&self.project).stdin(Stdio::null());
        bash.env_clear().envs(&self.environment.variables).output().unwrap()
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let output = self.try_run(line);
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    /// Replaces `<project>` and `<home>`.
    pub fn fill_in(&self, text: &str) -> String {
        text.replace("<project>", self.project.to_str().unwrap())
            .replace("<home>", self.home.to_str().unwrap())
    }

    pub fn describe(&self, host: Host, tool: &str, input: &Value) -> Description {
        let input = Json::parse(self.fill_in(&input.to_string()).as_bytes()).unwrap();
        let call =
            ToolCall { host, tool, input: &input, cwd: Some(&self.project), project: Some(&self.project) };
        describe(&call, &self.environment)
    }

    pub fn describe_line(&self, line: &str) -> Description {
        self.describe(Host::Claude, "Bash", &json!({"command": line}))
    }

    /// Each case is a [`label`] and a command line, in which `⏎` stands for a newline.
    #[track_caller]
    pub fn check_lines(&self, cases: &str) {
        check(&STARTER, cases, |line| self.describe_line(&line.replace('⏎', "\n")));
    }

    /// Each case is a [`label`], a tool's name, and the tool's input.
    #[track_caller]
    pub fn check_tools(&self, host: Host, cases: &str) {
        check(&STARTER, cases, |case| {
            let (tool, input) = case.split_once(' ').unwrap();
            self.describe(host, tool, &serde_json::from_str(input).unwrap())
        });
    }
}

pub fn shell_tool(host: Host) -> &'static str {
    match host {
        Host::Claude | Host::Codex => "Bash",
        Host::Gemini => "run_shell_command",
        Host::Cursor => "Shell",
    }
}

pub fn call(action: &str, arguments: Json, context: Option<Json>) -> Call {
    Call {
        action: action.parse().unwrap(),
        arguments,
        namespace: "default".parse().unwrap(),
        agent_id: "agent".parse().unwrap(),
        requested_by: "agent".parse().unwrap(),
        mode: Mode::Execute,
        origin: None,
        context,
    }
}

pub fn to_call(description: &Description) -> Call {
    call("tool.Any", description.arguments.clone(), Some(Json::of(&description.context).unwrap()))
}

/// `allow`, `deny`, or one of three ways to ask: `session` if one approval can cover the project's builds,
/// `once` if no approval is remembered, and otherwise `ask`.
pub fn label(verdict: &Verdict) -> &'static str {
    assert_eq!(verdict.failure, None);
    match (verdict.effect, verdict.terms.remember) {
        (Effect::Allow, _) => "allow",
        (Effect::Deny, _) => "deny",
        (Effect::Ask, Remember::Once) => "once",
        (Effect::Ask, Remember::Session) if verdict.remember_key.is_some() => "session",
        (Effect::Ask, _) => "ask",
    }
}

pub fn judge(description: &Description) -> &'static str {
    label(&STARTER.judge(&to_call(description)))
}

/// Checks each line of `cases`, and reports all that fail. A line that expects `ask` also accepts `once`.
#[track_caller]
pub fn check(policy: &Policy, cases: &str, describe: impl Fn(&str) -> Description) {
    let mut failures = Vec::new();
    for case in cases.lines().map(str::trim).filter(|case| !case.is_empty() && !case.starts_with('#')) {
        let (expected, input) = case.split_once(' ').unwrap();
        let description = describe(input.trim_start());
        let actual = label(&policy.judge(&to_call(&description)));
        if actual != expected && (expected, actual) != ("ask", "once") {
            failures.push(format!("got {actual} for: {case}\n    {}", json!(description.context)));
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}
