//! All that differs between hosts. Each of them blocks a call whose hook exits 2.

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
    /// Its name after `--host`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Cursor => "cursor",
        }
    }

    pub(super) fn event(self) -> &'static str {
        match self {
            Self::Claude | Self::Codex => "PreToolUse",
            Self::Gemini => "BeforeTool",
            Self::Cursor => "preToolUse",
        }
    }

    /// What to print for a call that may run. Only people's approval stands in for the host's own prompt.
    pub fn allowance(self, by_people: bool) -> Option<Value> {
        match self {
            Self::Claude if by_people => Some(json!({"hookSpecificOutput": {
                "hookEventName": self.event(),
                "permissionDecision": "allow",
                "permissionDecisionReason": "Approved in countersign",
            }})),
            // Codex reports an `allow` as the hook's error.
            Self::Claude | Self::Codex => None,
            Self::Gemini if by_people => Some(json!({"decision": "allow"})),
            Self::Gemini => Some(json!({})),
            // Under `failClosed`, saying nothing blocks.
            Self::Cursor => Some(json!({"permission": "allow"})),
        }
    }

    /// What to print for a blocked call, if the reason on standard error would not reach the agent.
    pub fn refusal(self, reason: &str) -> Option<Value> {
        (self == Self::Cursor)
            .then(|| json!({"permission": "deny", "user_message": reason, "agent_message": reason}))
    }

    /// The settings that hold for all of this account's projects.
    pub fn settings(self) -> Result<PathBuf> {
        let moved = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let home = |folder| dirs::home_dir().map(|home| home.join(folder));
        let (folder, file) = match self {
            Self::Claude => (moved("CLAUDE_CONFIG_DIR").or(home(".claude")), "settings.json"),
            Self::Codex => (moved("CODEX_HOME").or(home(".codex")), "hooks.json"),
            Self::Gemini => (
                moved("GEMINI_CLI_HOME").map(|home| home.join(".gemini")).or(home(".gemini")),
                "settings.json",
            ),
            Self::Cursor => (home(".cursor"), "hooks.json"),
        };
        Ok(folder.context("this account has no home folder: set HOME, or pass --settings")?.join(file))
    }

    /// The fields of an entry that runs `command`, gives it `seconds`, and fails closed if the host can.
    pub(super) fn entry(self, command: &str, seconds: u64) -> Vec<(&'static str, CstInputValue)> {
        let timeout = if self == Self::Gemini { seconds * 1000 } else { seconds };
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
