//! `countersign hook`: gates one tool call of a coding agent.
//!
//! Hosts fail open: they run the tool after any exit status other than 2, and after their own timeout.
//! The hook therefore exits with 0 only when it has a receipt, or when the host runs a second countersign
//! hook for the same call. Every other ending, including a panic, a signal or a stall, becomes status 2 with
//! a reason, before the host's timeout.

use std::fmt::Display;
use std::io::{Read as _, stdin};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use countersign::client::gate::GateError;
use countersign::client::resume;
use countersign::client::resume::ResumeScope;
use countersign::hook::command_line::DEFAULT_WAIT;
use countersign::hook::describe::{Context, ToolKind};
use countersign::hook::settings::{self, InstalledHook};
use countersign::hook::{HookInput, Host, MAX_INPUT_BYTES};
use countersign_core::Label;
use countersign_core::api::SubmitBody;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use crate::cli::GlobalOptions;
use crate::cli::duration::parse_wait;
use crate::cli::output::{eprint_line, print_json};
use crate::cli::signals::TerminationSignals;
use crate::cli::table::comma_list;

/// The exit status that makes a host block the tool call.
const BLOCK_STATUS: u8 = 2;

/// How long after `--wait` the watchdog ends the process, whatever the process is stuck on.
const WATCHDOG_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct HookArgs {
    /// The coding agent that runs the hook
    #[arg(long, default_value = "claude", ignore_case = true)]
    host: Host,
    /// How long to wait for approval. Keep it 10s below the host's timeout
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_WAIT, value_parser = parse_wait)]
    wait: Duration,
    /// The namespace to ask in
    #[arg(long)]
    namespace: Option<Label>,
    /// Let a call that the policy allows also skip the coding agent's own prompt
    #[arg(long)]
    auto_allow: bool,
}

impl HookArgs {
    /// Installs a panic hook and starts a watchdog thread, so that a panic or a stall blocks the call.
    pub fn install_guard(&self) -> FailClosedGuard {
        let guard = FailClosedGuard { host: self.host };
        std::panic::set_hook(Box::new(move |panic| guard.abort(format_args!("the hook {panic}"))));

        let watchdog_timeout = self.wait + WATCHDOG_DELAY;
        std::thread::spawn(move || {
            std::thread::sleep(watchdog_timeout);
            guard.abort("the hook was stuck past its --wait: check this machine's disks")
        });
        guard
    }

    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        let mut signals = TerminationSignals::catch()?;
        tokio::select! {
            biased;
            signal = signals.recv() => bail!("the hook was interrupted by signal {}", signal.as_raw()),
            result = self.gate_tool_call(options) => result,
        }
    }

    async fn gate_tool_call(&self, options: &GlobalOptions) -> Result<()> {
        let deadline = Instant::now() + self.wait;
        let input = HookInput::parse(self.host, &read_stdin(deadline).await?)?;
        let host = if input.is_from_cursor() { Host::Cursor } else { self.host };
        if host != self.host && is_gated_by_own_hook(host) {
            return Ok(());
        }

        let (body, context) = input.to_request(host)?;
        let body = SubmitBody { namespace: self.namespace.clone(), ..body };
        let client = options.agent_client()?.failing_fast();
        let release =
            resume::wait_for_release(&client, &body, ResumeScope::Session, deadline, &mut |_| {}).await;
        let release = release.map_err(|error| add_remedy(error, &context))?;

        let approved_by_people = release.request.decided_by.is_some_and(|name| name.as_str() != "policy");
        // The prompt of a bookkeeping tool can be a question for the user, such as whether to accept a plan.
        let may_answer_for_policy = self.auto_allow && context.tool != ToolKind::Bookkeeping;
        if let Some(output) = host.allow_output(approved_by_people || may_answer_for_policy) {
            print_json(&output.to_string())?;
        }
        Ok(())
    }
}

/// Whether `host`, which has run another host's hook, also runs a hook of its own for every call.
fn is_gated_by_own_hook(host: Host) -> bool {
    let hooks = host.user_settings_path().and_then(|path| settings::find_hooks(host, &path));
    let is_own = |hook: &InstalledHook| hook.command.host() == Some(host);
    hooks.is_ok_and(|hooks| hooks.iter().any(|hook| is_own(hook) && hook.applies_to_every_tool()))
}

fn add_remedy(error: anyhow::Error, context: &Context) -> anyhow::Error {
    let secrets = context.paths.iter().filter(|path| path.secret).map(|path| &path.path);
    match error.downcast_ref() {
        // With these names, the agent can leave the secrets out of its next search.
        Some(GateError::Closed(_)) if secrets.clone().next().is_some() => {
            anyhow!("{error} - the call reaches {}", comma_list(secrets))
        }
        Some(GateError::Unreachable(_)) => {
            anyhow!(
                "{error} - ask the user to start the node with `countersign serve`, or to run `countersign doctor`"
            )
        }
        _ => error,
    }
}

/// Reads at most one byte more than the limit, which is enough to tell that the input is too large.
async fn read_stdin(deadline: Instant) -> Result<Vec<u8>> {
    let read = spawn_blocking(|| {
        let mut input = Vec::new();
        stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut input).map(|_| input)
    });
    let Ok(result) = timeout_at(deadline, read).await else {
        bail!("standard input stayed open: write one tool call to it, and close it");
    };
    result?.context("cannot read standard input")
}

/// Turns any failure of the hook into the output and the exit status that block the tool call.
#[derive(Clone, Copy)]
pub struct FailClosedGuard {
    host: Host,
}

impl FailClosedGuard {
    /// Prints the error in `result`, if there is one, and returns the hook's exit code.
    pub fn report_result(self, result: Result<()>) -> ExitCode {
        match result {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                self.print_reason(format_args!("{error:#}"));
                BLOCK_STATUS.into()
            }
        }
    }

    fn abort(self, cause: impl Display) {
        self.print_reason(cause);
        std::process::exit(BLOCK_STATUS.into())
    }

    fn print_reason(self, cause: impl Display) {
        let reason = format!("countersign: not run: {cause}");
        eprint_line(&reason);
        if let Some(output) = self.host.deny_output(&reason) {
            // If this cannot be printed, the exit status still blocks the call.
            let _ = print_json(&output.to_string());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// No input makes the hook panic, so this test runs itself in a child process that installs the
    /// guard and then panics.
    #[test]
    fn a_panic_blocks_the_call() {
        const IN_CHILD: &str = "COUNTERSIGN_TEST_GUARDED";
        if std::env::var_os(IN_CHILD).is_some() {
            HookArgs {
                host: Host::Claude,
                wait: Duration::from_secs(60),
                namespace: None,
                auto_allow: false,
            }
            .install_guard();
            panic!("on purpose");
        }

        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "cli::commands::hook::tests::a_panic_blocks_the_call"])
            .env(IN_CHILD, "1")
            .output()
            .unwrap();

        let reason = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{reason}");
        assert!(reason.starts_with("countersign: not run: ") && reason.contains("on purpose"), "{reason}");
    }
}
