//! The command line with which a host runs the hook.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum as _;
use countersign_core::base::time::parse_duration;

use super::Host;
use crate::client::profile::AGENT_PROFILE;

/// The hook's `--wait` if the flag is not given.
pub const DEFAULT_WAIT: &str = "50s";

/// The host's timeout is this much longer than the hook's `--wait`, so that the hook ends first.
const HOST_TIMEOUT_MARGIN: Duration = Duration::from_secs(10);

/// The words of a command that runs `countersign`, without the shell syntax that follows them.
#[derive(Debug)]
pub struct CommandLine {
    pub program: String,
    pub arguments: Vec<String>,
}

impl CommandLine {
    /// Returns `None` unless `line` runs `countersign hook`. `own_program` is accepted under any name.
    pub fn parse_hook(line: &str, own_program: Option<&str>) -> Option<Self> {
        let mut words = shlex::split(line)?.into_iter().take_while(|word| word != "||");
        let command = Self { program: words.next()?, arguments: words.collect() };
        let is_own = own_program == Some(&command.program) && command.has_subcommand("hook");
        (is_own || command.runs("hook")).then_some(command)
    }

    /// Whether this is `countersign SUBCOMMAND`, with the program at any path.
    pub fn runs(&self, subcommand: &str) -> bool {
        Path::new(&self.program).ends_with("countersign") && self.has_subcommand(subcommand)
    }

    fn has_subcommand(&self, subcommand: &str) -> bool {
        self.arguments.first().is_some_and(|first| first == subcommand)
    }

    /// The value of the flag `name`, which is written with its dashes.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.arguments.iter().enumerate().find_map(|(index, word)| match word.strip_prefix(name)? {
            "" => self.arguments.get(index + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        })
    }

    /// The host that `--host` selects, or `None` if the hook would reject its value.
    pub fn host(&self) -> Option<Host> {
        self.flag("--host").map_or(Some(Host::Claude), |name| Host::from_str(name, true).ok())
    }

    /// The flags of `init` that give a hook this one's settings, where those are not the defaults. Each is
    /// a name, and its value if it has one.
    pub fn init_flags(&self) -> Vec<Vec<&str>> {
        let mut flags = Vec::new();
        if self.arguments.iter().any(|word| word == "--auto-allow") {
            flags.push(vec!["--auto-allow"]);
        }

        // A profile may be named by its path.
        let default_profile = format!("countersign/profiles/{AGENT_PROFILE}.toml");
        for (hook_flag, init_flag, default) in [
            ("--wait", "--wait", DEFAULT_WAIT),
            ("--namespace", "--namespace", "default"),
            ("--profile", "--agent-profile", AGENT_PROFILE),
        ] {
            let is_custom = |value: &&str| *value != default && !Path::new(value).ends_with(&default_profile);
            flags.extend(self.flag(hook_flag).filter(is_custom).map(|value| vec![init_flag, value]));
        }
        flags
    }

    /// How long the host must wait for this hook.
    pub fn host_timeout(&self) -> Result<Duration> {
        let wait_seconds = parse_duration(self.flag("--wait").unwrap_or(DEFAULT_WAIT))?;
        Ok(Duration::from_secs(wait_seconds) + HOST_TIMEOUT_MARGIN)
    }

    /// The line for `host` to pass to a shell. It also blocks the call if the program is missing or is killed.
    pub fn to_line(&self, host: Host) -> Result<String> {
        let words = std::iter::once(&self.program).chain(&self.arguments).map(String::as_str);
        Ok(format!("{} {}", shlex::try_join(words)?, host.shell_fallback()))
    }
}
