//! `countersign init`: adds the hook to a coding agent's settings, and can set the starter policy.
//!
//! The command is idempotent, and never replaces a policy that someone has written or edited.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use countersign::client::profile::{AGENT_PROFILE, Profile};
use countersign::environment;
use countersign::hook::command_line::{CommandLine, DEFAULT_WAIT};
use countersign::hook::{Host, PolicyInForce, STARTER_POLICY, diagnosis, settings};
use countersign_core::Label;

use crate::cli::GlobalOptions;
use crate::cli::duration::parse_wait;
use crate::cli::output::eprint_line;

#[derive(clap::Args)]
pub struct InitArgs {
    /// The coding agent to put the hook in
    #[arg(long, ignore_case = true)]
    host: Host,
    /// The file to change, such as a project's [default: the host's settings for this account]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// How long the hook waits for approval
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_WAIT, value_parser = parse_wait)]
    wait: Duration,
    /// The namespace that the hook asks in
    #[arg(long)]
    namespace: Option<Label>,
    /// The profile that the hook uses [default: agent]
    #[arg(long, value_name = "NAME")]
    agent_profile: Option<String>,
    /// Also set a policy for one person: work in the project is allowed, secrets are denied, and the rest asks
    #[arg(long)]
    starter_policy: bool,
    /// Let a call that the policy allows also skip the coding agent's own prompt
    #[arg(long)]
    auto_allow: bool,
}

impl InitArgs {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        let path = match &self.settings {
            Some(path) => std::path::absolute(path)?,
            None => self.host.user_settings_path()?,
        };
        let command = self.hook_command()?;
        // If the file cannot be read, `install` says why.
        let earlier_hooks = settings::find_hooks(self.host, &path).unwrap_or_default();
        let changed = settings::install(self.host, &path, &command)?;
        let state = if changed { "now" } else { "already" };
        options.print_message(format_args!("The hook is {state} in {}.", path.display()))?;
        if changed {
            options.print_message("Restart any session that is running.")?;
        }
        if let Some(earlier) = earlier_hooks.first() {
            for flag in dropped_flags(&earlier.command, &command) {
                eprint_line(format_args!(
                    "countersign: the hook no longer has {flag}. To keep it, run `init` again with that flag."
                ));
            }
        }
        self.print_warnings(&path)?;

        if self.starter_policy {
            self.set_starter_policy(options).await.context("the starter policy")
        } else {
            self.advise_on_policy(options).await
        }
    }

    fn hook_command(&self) -> Result<CommandLine> {
        // The path is absolute because the host may have a different PATH.
        let program = std::env::current_exe().context("cannot tell where this program is")?;
        let program = program.to_str().context("this program's path is not UTF-8: move it")?.to_owned();

        let wait = format!("{}s", self.wait.as_secs());
        let mut arguments = vec!["hook", "--host", self.host.name(), "--wait", &wait];
        if let Some(namespace) = &self.namespace {
            arguments.extend(["--namespace", namespace]);
        }
        let profile = self.profile_for_hook()?;
        if let Some(profile) = &profile {
            arguments.extend(["--profile", profile]);
        }
        if self.auto_allow {
            arguments.push("--auto-allow");
        }
        Ok(CommandLine { program, arguments: arguments.into_iter().map(str::to_owned).collect() })
    }

    /// Hosts let a project set the hook's environment, with which it could send the agent's key to a node
    /// of its own choice. The profile is therefore named by its full path, unless the user relies on the
    /// environment, or the settings are in a file that other accounts may share.
    fn profile_for_hook(&self) -> Result<Option<String>> {
        let is_set = |name| environment::read(name).is_ok_and(|value| value.is_some());
        if self.agent_profile.is_none() && (is_set("COUNTERSIGN_API_KEY") || is_set("COUNTERSIGN_URL")) {
            return Ok(None);
        }

        let name = self.agent_profile.as_deref().unwrap_or(AGENT_PROFILE);
        let path = Profile::path(name)?;
        let name_or_path = path.to_str().filter(|_| self.settings.is_none()).unwrap_or(name);
        Ok(Some(name_or_path.to_owned()))
    }

    fn hook_options(&self) -> GlobalOptions {
        GlobalOptions { profile: self.agent_profile.clone(), json: false }
    }

    /// Warns if the host will not run the hook, or if the hook will find no credential.
    fn print_warnings(&self, path: &Path) -> Result<()> {
        let dir = std::env::current_dir().context("cannot tell the current folder")?;
        let mut warnings = Vec::new();
        for hook in settings::find_hooks(self.host, path)? {
            warnings.extend(diagnosis::check(self.host, &hook, &dir).into_iter().map(|result| result.text));
        }
        if self.auto_allow {
            warnings.extend(self.host.why_hook_cannot_answer_prompt().map(str::to_owned));
        }
        if let Err(error) = self.hook_options().agent_client() {
            warnings.push(format!("the hook will block every call, as {error:#}"));
        }

        for warning in warnings {
            eprint_line(format_args!("countersign: {warning}"));
        }
        Ok(())
    }

    /// Says nothing if the node cannot be asked, since the hook can be installed before a node is started.
    async fn advise_on_policy(&self, options: &GlobalOptions) -> Result<()> {
        let Ok(client) = self.hook_options().agent_client() else { return Ok(()) };
        let Ok(me) = client.whoami().await else { return Ok(()) };
        match PolicyInForce::of(&me).and_then(PolicyInForce::advice) {
            Some(advice) => options.print_message(advice),
            None => Ok(()),
        }
    }

    /// Signs the change with the user's profile. A user who has none gets a link at which to sign it.
    async fn set_starter_policy(&self, options: &GlobalOptions) -> Result<()> {
        let is_logged_in = options.has_user_profile()?;
        let client =
            if is_logged_in { options.user_client()? } else { self.hook_options().agent_client()? };
        let me = client.whoami().await?;

        match PolicyInForce::of(&me) {
            Some(PolicyInForce::None | PolicyInForce::EarlierStarter) => {}
            Some(PolicyInForce::Starter) => {
                eprint_line("The starter policy is already in force.");
                return Ok(());
            }
            Some(PolicyInForce::Other) => {
                bail!("another is in force, and is kept: change it with `countersign policy set`")
            }
            None => bail!("the node is of an earlier release: upgrade it first"),
        }

        if !is_logged_in || !options.user_profile()?.can_sign() {
            options
                .print_message("The starter policy takes an owner's signature. Read it and sign it at:")?;
            return options.print_message(format_args!(
                "  {}/w/{}/console/policy?starter",
                client.url(),
                me.tenant
            ));
        }
        let client = options.signing_client()?;
        let change = client.put_policy(STARTER_POLICY.into(), None).await?;
        let message = "The starter policy is in force. `countersign policy get` prints it.";
        options.print_change(&client, &change, message)
    }
}

/// The flags of `init` that gave `earlier` a setting which is back at its default in `current`.
fn dropped_flags(earlier: &CommandLine, current: &CommandLine) -> Vec<String> {
    let kept = current.init_flags();
    let is_dropped = |flag: &Vec<&str>| kept.iter().all(|kept| kept[0] != flag[0]);
    earlier.init_flags().into_iter().filter(is_dropped).map(|flag| flag.join(" ")).collect()
}
