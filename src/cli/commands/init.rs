//! `countersign init`: adds the hook to a coding agent's settings, and can set a starter policy.
//!
//! The command is idempotent, and never replaces an existing policy.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use countersign_core::Label;

use crate::cli::GlobalOptions;
use crate::cli::duration::parse_wait;
use crate::cli::output::eprint_line;
use crate::hook::settings::{self, InstallReport};
use crate::hook::{Host, STARTER_POLICY};

/// The host's timeout is this much longer than the hook's `--wait`, so that the hook ends first.
const HOST_TIMEOUT_MARGIN_SECONDS: u64 = 10;

#[derive(clap::Args)]
pub struct InitArgs {
    /// The coding agent to put the hook in
    #[arg(long, ignore_case = true)]
    host: Host,
    /// The file to change, such as a project's [default: the host's settings for this account]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// How long the hook waits for approval
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = parse_wait)]
    wait: Duration,
    /// The namespace that the hook asks in
    #[arg(long)]
    namespace: Option<Label>,
    /// The profile that the hook uses [default: agent]
    #[arg(long, value_name = "NAME")]
    agent_profile: Option<String>,
    /// Also set a policy for one person, if there is none: reads are allowed, and the rest asks
    #[arg(long)]
    starter_policy: bool,
}

impl InitArgs {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        let path = match &self.settings {
            Some(path) => path.clone(),
            None => self.host.user_settings_path()?,
        };
        let timeout_seconds = self.wait.as_secs() + HOST_TIMEOUT_MARGIN_SECONDS;
        let report = settings::install(self.host, &path, &self.hook_command_line()?, timeout_seconds)?;

        self.print_next_steps(options, &path, &report)?;
        self.print_warnings(&report);

        if self.starter_policy {
            set_starter_policy(options).await.context("the starter policy")?;
        }
        Ok(())
    }

    /// Builds the command line that the host passes to a shell.
    fn hook_command_line(&self) -> Result<String> {
        // The path is absolute because the host may have a different PATH.
        let program = std::env::current_exe().context("cannot tell where this program is")?;
        let program = program.to_str().context("this program's path is not UTF-8: move it")?;

        let wait = format!("{}s", self.wait.as_secs());
        let mut words = vec![program, "hook", "--host", self.host.name(), "--wait", &wait];
        if let Some(namespace) = &self.namespace {
            words.extend(["--namespace", namespace]);
        }
        if let Some(profile) = &self.agent_profile {
            words.extend(["--profile", profile]);
        }

        // If the program is missing or is killed, the shell supplies the status that blocks the call.
        Ok(format!("{} || exit 2", shlex::try_join(words)?))
    }

    fn print_next_steps(&self, options: &GlobalOptions, path: &Path, report: &InstallReport) -> Result<()> {
        let state = if report.changed { "now" } else { "already" };
        options.print_message(format_args!("The hook is {state} in {}.", path.display()))?;

        if self.host == Host::Codex {
            options.print_message("Codex skips it until you trust it: run /hooks in Codex.")?;
        } else if report.changed {
            options.print_message("Restart any session that is running.")?;
        }
        if !self.starter_policy {
            options.print_message(
                "With no policy, every tool call asks. To allow reads, add --starter-policy.",
            )?;
        }
        Ok(())
    }

    /// Warns if the hook will not run, or will find no credential when it does.
    fn print_warnings(&self, report: &InstallReport) {
        if let Some(setting) = report.disabled_by {
            eprint_line(format_args!(
                "countersign: no call is gated until you remove `{setting}` from that file"
            ));
        }

        let hook_options = GlobalOptions { profile: self.agent_profile.clone(), json: false };
        if let Err(error) = hook_options.agent_client() {
            eprint_line(format_args!("countersign: the hook will block every call, as {error:#}"));
        }
    }
}

async fn set_starter_policy(options: &GlobalOptions) -> Result<()> {
    let current_policy = options.user_client()?.get_policy().await?.text;
    if current_policy == STARTER_POLICY {
        eprint_line("The starter policy is already in force.");
        return Ok(());
    }
    ensure!(
        current_policy.is_empty(),
        "another is in force, and is kept: change it with `countersign policy set`"
    );

    let client = options.signing_client()?;
    let change = client.put_policy(STARTER_POLICY.into()).await?;
    let message = "The starter policy is in force. `countersign policy get` prints it.";
    options.print_change(&client, &change, message)
}
