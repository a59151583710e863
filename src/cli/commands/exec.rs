//! `countersign exec`: runs a command once it is approved, and reports its outcome.
//!
//! The command runs only with a receipt for its exact arguments and working directory. Standard output
//! belongs to the command, so `exec` prints its own messages on standard error.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::process::ExitStatus;

use anyhow::{Context as _, Result, bail};
use countersign::client::gate::{Gate, GateError, Progress, Release};
use countersign_core::api::SubmitBody;
use countersign_core::base::text::shorten;
use countersign_core::model::OutcomeState;
use countersign_core::{Json, Label};

use crate::cli::GlobalOptions;
use crate::cli::child::{command_without_credentials, shell_status};
use crate::cli::duration::parse_nonzero_seconds;
use crate::cli::exit::{NOT_APPROVED, SilentExit, UNAVAILABLE};
use crate::cli::output::eprint_line;
use crate::cli::signals::{TerminationSignals, forward_signal};

/// The summary holds this much of the command line. The request's arguments hold all of it.
const MAX_SUMMARY_CHARS: usize = 500;

/// A shell's exit status for a command that exists but cannot be started.
const CANNOT_EXECUTE: u8 = 126;
/// A shell's exit status for a command that does not exist.
const COMMAND_NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct ExecArgs {
    /// The namespace to ask in
    #[arg(long)]
    namespace: Option<Label>,
    /// How long to wait for approval, such as 10m; at most what the rule allows
    #[arg(long, value_name = "DURATION", value_parser = parse_nonzero_seconds)]
    ttl: Option<NonZeroU64>,
    /// The session that a remembered decision lasts for
    #[arg(long)]
    session: Option<Label>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    argv: Vec<OsString>,
}

/// Permission to run the command, and the signal handlers that were installed while waiting for it.
struct Approved {
    release: Release,
    signals: TerminationSignals,
}

/// How the command ended.
struct Outcome {
    exit_status: u8,
    detail: String,
}

impl ExecArgs {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        let Approved { release, mut signals } = match self.wait_for_approval(options).await {
            Ok(approved) => approved,
            Err(error) => {
                eprint_line(format_args!("countersign: not run: {error:#}"));
                let exit_status = match error.downcast_ref() {
                    Some(GateError::Unreachable(_)) => UNAVAILABLE,
                    _ => NOT_APPROVED,
                };
                return Err(SilentExit(exit_status).into());
            }
        };

        let outcome = self.run_command(&mut signals).await;

        let state = if outcome.exit_status == 0 { OutcomeState::Succeeded } else { OutcomeState::Failed };
        if let Err(error) = release.report(state, Some(&outcome.detail)).await {
            eprint_line(format_args!("countersign: its outcome may not be recorded: {error}"));
        }
        Err(SilentExit(outcome.exit_status).into())
    }

    /// Waits for the release. On a signal, or if only a dry run is approved, this cancels the request.
    async fn wait_for_approval(&self, options: &GlobalOptions) -> Result<Approved> {
        let mut gate = Gate::new(options.agent_client()?, self.submit_body()?);
        let mut signals = TerminationSignals::catch()?;

        let reason = tokio::select! {
            biased;
            _ = signals.recv() => "the command was interrupted",
            result = gate.wait_for_release(None, print_progress) => match result {
                Ok(release) => return Ok(Approved { release, signals }),
                Err(GateError::SimulateOnly) => {
                    "only a simulation was approved, and a command cannot be simulated"
                }
                Err(error) => return Err(error.into()),
            },
        };

        match gate.cancel(reason).await {
            Ok(()) => bail!("{reason}; its request is withdrawn"),
            Err(error) => bail!("{reason}; its request may stay open until it expires: {error}"),
        }
    }

    fn submit_body(&self) -> Result<SubmitBody> {
        let argv = self.argv.iter().map(|word| require_utf8(word)).collect::<Result<Vec<_>>>()?;
        let cwd = std::env::current_dir().context("cannot tell the current folder")?;
        let cwd = require_utf8(cwd.as_os_str())?;
        let command_line = shlex::try_join(argv.iter().copied())?;

        Ok(SubmitBody {
            summary: Some(shorten(&command_line, MAX_SUMMARY_CHARS)),
            arguments: Some(Json::of(&serde_json::json!({"argv": argv, "cwd": cwd}))?),
            namespace: self.namespace.clone(),
            session: self.session.clone(),
            ttl: self.ttl,
            ..SubmitBody::new(Label::from_static("shell.run"))
        })
    }

    async fn run_command(&self, signals: &mut TerminationSignals) -> Outcome {
        match self.spawn_and_wait(signals).await {
            Ok(status) => Outcome { exit_status: shell_status(status), detail: status.to_string() },
            Err(error) => {
                let detail = format!("cannot start {}: {error}", self.argv[0].display());
                eprint_line(format_args!("countersign: {detail}"));
                let exit_status = match error.kind() {
                    ErrorKind::NotFound => COMMAND_NOT_FOUND,
                    _ => CANNOT_EXECUTE,
                };
                Outcome { exit_status, detail }
            }
        }
    }

    async fn spawn_and_wait(&self, signals: &mut TerminationSignals) -> io::Result<ExitStatus> {
        let mut child = command_without_credentials(&self.argv).spawn()?;
        loop {
            tokio::select! {
                status = child.wait() => return status,
                signal = signals.recv() => forward_signal(signal, &child),
            }
        }
    }
}

fn require_utf8(word: &OsStr) -> Result<&str> {
    word.to_str().with_context(|| {
        format!("{word:?} is not UTF-8, so approvers could not be shown it exactly: rename it")
    })
}

fn print_progress(progress: Progress<'_>) {
    match progress {
        Progress::Pending { request, link } => {
            let quorum = &request.quorum;
            eprint_line(format_args!(
                "countersign: waiting, with {} of {} approvals",
                quorum.received, quorum.required
            ));
            eprint_line(format_args!("  review at {link}"));
            eprint_line(format_args!("  or run    countersign approvals approve {}", request.id));
            if let Some(reason) = &quorum.reason {
                eprint_line(format_args!("  {reason}"));
            }
        }
        Progress::Retrying(error) => eprint_line(format_args!("countersign: still trying: {error}")),
    }
}
