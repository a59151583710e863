//! `init`. Running it again changes nothing, and it never replaces a policy.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use countersign_core::Label;

use super::Context;
use super::duration::wait;
use super::output::{note, say};
use crate::hook::{Host, STARTER_POLICY, settings};

/// Seconds that the host gives the hook beyond its `--wait`.
const MARGIN: u64 = 10;

#[derive(clap::Args)]
pub struct Init {
    /// The coding agent to put the hook in
    #[arg(long, ignore_case = true)]
    host: Host,
    /// The file to change, such as a project's [default: the host's settings for this account]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// How long the hook waits for approval
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = wait)]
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

impl Init {
    pub async fn run(self, context: &Context) -> Result<()> {
        let path = self.settings.clone().map_or_else(|| self.host.settings(), Ok)?;
        let installed = settings::install(self.host, &path, &self.command()?, self.wait.as_secs() + MARGIN)?;
        let state = if installed.changed { "now" } else { "already" };
        let mut lines = vec![format!("The hook is {state} in {}.", path.display())];
        match self.host {
            Host::Codex => lines.push("Codex skips it until you trust it: run /hooks in Codex.".into()),
            _ if installed.changed => lines.push("Restart any session that is running.".into()),
            _ => {}
        }
        if !self.starter_policy {
            lines.push("With no policy, every tool call asks. To allow reads, add --starter-policy.".into());
        }
        for line in lines {
            if context.json { note(line) } else { say(line)? }
        }
        if let Some(setting) = installed.disabled_by {
            note(format_args!("countersign: no call is gated until you remove `{setting}` from that file"));
        }
        if let Err(error) = (Context { profile: self.agent_profile, json: false }).agent() {
            note(format_args!("countersign: the hook will block every call, as {error:#}"));
        }
        if self.starter_policy {
            set_starter_policy(context).await.context("the starter policy")?;
        }
        Ok(())
    }

    /// The line for the host's shell.
    fn command(&self) -> Result<String> {
        // The host's PATH may not be this one.
        let program = std::env::current_exe().context("cannot tell where this program is")?;
        let program = program.to_str().context("this program's path is not UTF-8: move it")?;
        let wait = format!("{}s", self.wait.as_secs());
        let mut words = vec![program, "hook", "--host", self.host.name(), "--wait", &wait];
        words.extend(self.namespace.iter().flat_map(|namespace| ["--namespace", namespace]));
        words.extend(self.agent_profile.iter().flat_map(|profile| ["--profile", profile]));
        // A program that is missing or killed cannot choose its own status.
        Ok(format!("{} || exit 2", shlex::try_join(words)?))
    }
}

async fn set_starter_policy(context: &Context) -> Result<()> {
    let policy = context.reader()?.policy().await?.text;
    if policy == STARTER_POLICY {
        note("The starter policy is already in force.");
        return Ok(());
    }
    ensure!(policy.is_empty(), "another is in force, and is kept: change it with `countersign policy set`");
    let client = context.signer()?;
    let change = client.put_policy(STARTER_POLICY.into()).await?;
    let done = "The starter policy is in force. `countersign policy get` prints it.";
    context.print_change(&client, &change, done, |_| Ok(()))
}
