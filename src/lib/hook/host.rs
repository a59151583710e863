//! The differences between the supported coding agents: event names, output formats and settings files.
//!
//! One rule is common to all of them: a hook that prints a reason and exits with status 2 blocks
//! the tool call.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Host {
    /// Claude Code, and others that speak its PreToolUse protocol
    #[value(alias = "claude-code")]
    Claude,
    /// Codex
    Codex,
    /// Gemini CLI
    #[value(alias = "gemini-cli")]
    Gemini,
    /// Cursor
    Cursor,
}

impl Host {
    /// The value of `--host` that selects this host.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Cursor => "cursor",
        }
    }

    /// The host's name for the event that precedes a tool call.
    pub(super) fn event_name(self) -> &'static str {
        match self {
            Self::Claude | Self::Codex => "PreToolUse",
            Self::Gemini => "BeforeTool",
            Self::Cursor => "preToolUse",
        }
    }

    /// The JSON to print for a call that may run, if the host needs any.
    ///
    /// With `skip_prompt`, it asks the host not to show its own permission prompt as well.
    pub fn allow_output(self, skip_prompt: bool) -> Option<Value> {
        match self {
            Self::Claude if skip_prompt => Some(json!({"hookSpecificOutput": {
                "hookEventName": self.event_name(),
                "permissionDecision": "allow",
                "permissionDecisionReason": "Approved in countersign",
            }})),
            Self::Claude => None,
            // Codex takes an explicit `allow` for a failure of the hook, and blocks the call.
            Self::Codex => None,
            Self::Gemini if skip_prompt => Some(json!({"decision": "allow"})),
            Self::Gemini => Some(json!({})),
            // With `failClosed` set, Cursor blocks the call if the hook prints nothing.
            Self::Cursor => Some(json!({"permission": "allow"})),
        }
    }

    /// The JSON to print for a blocked call, if the host does not pass standard error on to the agent.
    pub fn deny_output(self, reason: &str) -> Option<Value> {
        match self {
            Self::Cursor => {
                Some(json!({"permission": "deny", "user_message": reason, "agent_message": reason}))
            }
            Self::Claude | Self::Codex | Self::Gemini => None,
        }
    }

    /// Why an `allow` from the hook does not replace this host's own prompt, if it does not.
    pub fn why_hook_cannot_answer_prompt(self) -> Option<&'static str> {
        match self {
            Self::Claude => None,
            Self::Codex => Some(
                "--auto-allow has no effect: Codex asks before leaving its sandbox, whatever a hook says.",
            ),
            Self::Gemini => Some(
                "--auto-allow has no effect: Gemini CLI asks whatever a hook says, unless it has --yolo.",
            ),
            Self::Cursor => {
                Some("--auto-allow has no effect: the hook always answers Cursor's calls with `allow`.")
            }
        }
    }

    /// The directory of this account's settings.
    pub fn user_dir(self) -> Result<PathBuf> {
        let in_home = |name| dirs::home_dir().map(|home| home.join(name));
        let dir = match self {
            Self::Claude => path_from_env("CLAUDE_CONFIG_DIR").or(in_home(".claude")),
            Self::Codex => path_from_env("CODEX_HOME").or(in_home(".codex")),
            Self::Gemini => {
                path_from_env("GEMINI_CLI_HOME").map(|home| home.join(".gemini")).or(in_home(".gemini"))
            }
            Self::Cursor => in_home(".cursor"),
        };
        dir.context("this account has no home folder: set HOME, or pass --settings")
    }

    /// The path of the settings file that applies to all of this account's projects.
    pub fn user_settings_path(self) -> Result<PathBuf> {
        Ok(self.user_dir()?.join(self.settings_file_name()))
    }

    /// The files that can hold a hook for a session that starts in `dir`.
    pub fn settings_paths(self, dir: &Path) -> Vec<PathBuf> {
        let project_dir = dir.join(format!(".{}", self.name()));
        let mut paths = vec![project_dir.join(self.settings_file_name())];
        if self == Self::Claude {
            paths.push(project_dir.join("settings.local.json"));
        }
        paths.extend(self.user_settings_path());
        paths
    }

    /// The file in which an administrator sets what applies to every account.
    pub(super) fn system_settings_path(self) -> Option<PathBuf> {
        match self {
            Self::Claude => Some("/etc/claude-code/managed-settings.json".into()),
            Self::Gemini => Some("/etc/gemini-cli/settings.json".into()),
            Self::Codex | Self::Cursor => None,
        }
    }

    fn settings_file_name(self) -> &'static str {
        match self {
            Self::Claude | Self::Gemini => "settings.json",
            Self::Codex | Self::Cursor => "hooks.json",
        }
    }

    /// The unit of a hook's `timeout` setting.
    pub(super) fn timeout_unit(self) -> Duration {
        if self == Self::Gemini { Duration::from_millis(1) } else { Duration::from_secs(1) }
    }

    /// The setting that makes the host block a call whose hook fails or times out, if the host has one.
    pub(super) fn fail_closed_setting(self) -> Option<(&'static str, Value)> {
        match self {
            Self::Claude | Self::Codex => Some(("onFailure", "block".into())),
            Self::Cursor => Some(("failClosed", true.into())),
            Self::Gemini => None,
        }
    }

    /// What follows the hook's command in the shell, to block the call if the program is missing or is killed.
    pub(super) fn shell_fallback(self) -> &'static str {
        match self {
            // Gemini CLI runs the call after a status of 2 that comes with no message.
            Self::Gemini => "|| { [ $? = 2 ] || echo countersign: not run: the hook failed >&2; exit 2; }",
            Self::Claude | Self::Codex | Self::Cursor => "|| exit 2",
        }
    }
}

/// An empty variable counts as unset.
pub(super) fn path_from_env(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}
