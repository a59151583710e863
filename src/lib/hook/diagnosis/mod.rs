//! Checks that a host will run the hook, and block a call when the hook fails.
//!
//! Every host has settings under which it skips a hook without a word, and then runs each call ungated.

mod codex;
mod gemini;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::Host;
use super::settings::{self, InstalledHook};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// The gate works, but the user should know this.
    Note,
    /// Calls run ungated, or are all blocked.
    Problem,
}

/// The result of one check. Unless all is well, `text` also says what to do.
#[derive(Debug, Serialize)]
pub struct CheckResult {
    pub level: Level,
    pub text: String,
}

impl CheckResult {
    pub fn ok(text: impl Into<String>) -> Self {
        Self { level: Level::Ok, text: text.into() }
    }

    pub fn note(text: impl Into<String>) -> Self {
        Self { level: Level::Note, text: text.into() }
    }

    pub fn problem(text: impl Into<String>) -> Self {
        Self { level: Level::Problem, text: text.into() }
    }
}

/// Checks `hook`, and the host's other settings for a session that starts in `dir`. Returns only what is amiss.
pub fn check(host: Host, hook: &InstalledHook, dir: &Path) -> Vec<CheckResult> {
    let mut results = check_entry(host, hook);
    let other_settings = match host {
        Host::Claude => check_claude(hook, dir),
        Host::Codex => codex::check(hook, dir),
        Host::Gemini => gemini::check(hook, dir),
        Host::Cursor => Ok(Vec::new()),
    };
    results.extend(other_settings.unwrap_or_else(|error| vec![CheckResult::problem(format!("{error:#}"))]));
    results
}

fn check_entry(host: Host, hook: &InstalledHook) -> Vec<CheckResult> {
    let InstalledHook { command, entry, .. } = hook;
    let mut faults = Vec::new();

    let program = Path::new(&command.program);
    if program.is_absolute() && !program.is_file() {
        faults
            .push(format!("The hook's program, {}, is missing, so every call is blocked", program.display()));
    }
    if command.host() != Some(host) {
        faults.push("The hook's --host names another host".to_owned());
    }

    let has_fallback = entry["command"].as_str().is_some_and(|line| line.ends_with(host.shell_fallback()));
    let fails_closed = host.fail_closed_setting().is_none_or(|(name, value)| entry[name] == value);
    if !has_fallback || !fails_closed {
        faults.push("If the hook fails, the host runs the call".to_owned());
    }

    if let Some(field) = settings::BACKGROUND_FIELDS.iter().find(|field| entry[**field] == true) {
        faults.push(format!("With `{field}`, the host runs the call without waiting for the hook"));
    }

    let timeout = entry["timeout"].as_u64().map(|count| host.timeout_unit().saturating_mul(count as u32));
    let needed_timeout = command.host_timeout().unwrap_or(Duration::MAX);
    if timeout.is_none_or(|timeout| timeout < needed_timeout) {
        faults.push("The host's timeout is too short for the hook's --wait".to_owned());
    }

    let remedy = format!("Run `{}`.", repair_command(host, hook));
    let mut results: Vec<_> =
        faults.iter().map(|fault| CheckResult::problem(format!("{fault}. {remedy}"))).collect();
    if let Some(matcher) = hook.matcher.as_ref().filter(|_| !hook.applies_to_every_tool()) {
        let text =
            format!("Only tools that match {matcher:?} are gated. To gate all, remove the hook's `matcher`.");
        results.push(CheckResult::note(text));
    }
    results
}

/// The command that rewrites `hook` in its own file, and keeps its settings.
fn repair_command(host: Host, hook: &InstalledHook) -> String {
    let path = hook.path.to_string_lossy();
    let mut words = vec!["countersign", "init", "--host", host.name()];
    if !host.user_settings_path().is_ok_and(|user_path| user_path == hook.path) {
        words.extend(["--settings", &path]);
    }
    words.extend(hook.command.init_flags().concat());
    // Only a word with a NUL cannot be quoted.
    shlex::try_join(words.iter().copied()).unwrap_or_else(|_| words.join(" "))
}

fn check_claude(hook: &InstalledHook, dir: &Path) -> Result<Vec<CheckResult>> {
    let mut results = Vec::new();
    for (path, settings) in read_settings_files(Host::Claude, hook, dir)? {
        for setting in ["/disableAllHooks", "/allowManagedHooksOnly", "/env/CLAUDE_CODE_SIMPLE"] {
            if settings.pointer(setting).is_some_and(|value| value == true || value == "1" || value == "true")
            {
                results.push(hooks_turned_off(&setting[1..].replace('/', "."), &path));
            }
        }
    }
    Ok(results)
}

/// Reads the hook's own file, and every other JSON settings file that applies in `dir`.
fn read_settings_files(host: Host, hook: &InstalledHook, dir: &Path) -> Result<Vec<(PathBuf, Value)>> {
    let mut paths = host.settings_paths(dir);
    paths.extend(host.system_settings_path());
    paths.push(hook.path.clone());
    paths.sort();
    paths.dedup();
    paths.into_iter().map(|path| Ok((path.clone(), settings::read_json(host, &path)?))).collect()
}

fn hooks_turned_off(setting: &str, path: &Path) -> CheckResult {
    CheckResult::problem(format!("No call is gated until you remove `{setting}` from {}.", path.display()))
}
