//! The differences between the supported coding agents: event names, output formats and settings files.
//!
//! One rule is common to all of them: a hook that exits with status 2 blocks the tool call.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use jsonc_parser::cst::CstInputValue;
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
    /// An approval by people replaces the host's own permission prompt. A call that only the policy
    /// allowed is still subject to that prompt.
    pub fn allow_output(self, approved_by_people: bool) -> Option<Value> {
        match self {
            Self::Claude if approved_by_people => Some(json!({"hookSpecificOutput": {
                "hookEventName": self.event_name(),
                "permissionDecision": "allow",
                "permissionDecisionReason": "Approved in countersign",
            }})),
            Self::Claude => None,
            // Codex reports an explicit `allow` as an error of the hook.
            Self::Codex => None,
            Self::Gemini if approved_by_people => Some(json!({"decision": "allow"})),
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

    /// The path of the settings file that applies to all of this account's projects.
    pub fn user_settings_path(self) -> Result<PathBuf> {
        let from_env = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let in_home = |name| dirs::home_dir().map(|home| home.join(name));
        let dir = match self {
            Self::Claude => from_env("CLAUDE_CONFIG_DIR").or(in_home(".claude")),
            Self::Codex => from_env("CODEX_HOME").or(in_home(".codex")),
            Self::Gemini => from_env("GEMINI_CLI_HOME").or(dirs::home_dir()).map(|home| home.join(".gemini")),
            Self::Cursor => in_home(".cursor"),
        };
        let dir = dir.context("this account has no home folder: set HOME, or pass --settings")?;

        let file_name = match self {
            Self::Claude | Self::Gemini => "settings.json",
            Self::Codex | Self::Cursor => "hooks.json",
        };
        Ok(dir.join(file_name))
    }

    /// The fields of a settings entry that runs `command` as a hook. Where the host supports it, the
    /// entry also blocks the call if the hook fails.
    pub(super) fn hook_entry_fields(
        self,
        command: &str,
        timeout_seconds: u64,
    ) -> Vec<(&'static str, CstInputValue)> {
        // Gemini CLI takes the timeout in milliseconds.
        let timeout = if self == Self::Gemini { timeout_seconds * 1000 } else { timeout_seconds };
        let mut fields = vec![
            ("type", "command".into()),
            ("command", command.into()),
            ("timeout", CstInputValue::Number(timeout.to_string())),
        ];
        match self {
            Self::Claude => fields.push(("onFailure", "block".into())),
            Self::Cursor => fields.push(("failClosed", true.into())),
            Self::Codex | Self::Gemini => {}
        }
        fields
    }
}
