//! `exec`: the command runs only under a receipt for its exact words and folder.
//!
//! Standard output is the command's alone.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::num::NonZeroU64;
use std::process::ExitStatus;

use anyhow::{Context as _, Result, anyhow, bail};
use countersign_core::approval::OutcomeState;
use countersign_core::approval::wire::SubmitBody;
use countersign_core::name::shorten;
use countersign_core::{Json, Label};

use super::Context;
use super::child::{shell_status, without_credential};
use super::duration::some_time;
use super::exit::{Exit, NO_NODE, NOT_APPROVED};
use super::output::note;
use super::signals::{Signals, pass_on};
use crate::client::gate::{Gate, Progress, Release, Stop};

/// Characters of the command line in a request's summary. The arguments hold all of it.
const SUMMARY_LIMIT: usize = 500;

/// What shells exit with when a command cannot be started, or found.
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Exec {
    /// The namespace to ask in
    #[arg(long)]
    namespace: Option<Label>,
    /// How long to wait for approval, such as 10m; at most what the rule allows
    #[arg(long, value_name = "DURATION", value_parser = some_time)]
    ttl: Option<NonZeroU64>,
    /// The session that a remembered decision lasts for
    #[arg(long)]
    session: Option<Label>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    argv: Vec<OsString>,
}

impl Exec {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (release, mut signals) = self.ask(context).await.map_err(|error| {
            note(format_args!("countersign: not run: {error:#}"));
            Exit(if matches!(error.downcast_ref(), Some(Stop::NoNode(_))) { NO_NODE } else { NOT_APPROVED })
        })?;
        let (status, detail) = match self.spawn(&mut signals).await {
            Ok(status) => (shell_status(status), status.to_string()),
            Err(error) => {
                let detail = format!("cannot start {}: {error}", self.argv[0].display());
                note(format_args!("countersign: {detail}"));
                (if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_START }, detail)
            }
        };
        let state = if status == 0 { OutcomeState::Succeeded } else { OutcomeState::Failed };
        if let Err(error) = release.report(state, Some(&detail)).await {
            note(format_args!("countersign: its outcome may not be recorded: {error}"));
        }
        Err(Exit(status).into())
    }

    fn submission(&self) -> Result<SubmitBody> {
        let text = |word: &OsString| match word.to_str() {
            Some(word) => Ok(word.to_owned()),
            None => {
                Err(anyhow!("{word:?} is not UTF-8, so approvers could not be shown it exactly: rename it"))
            }
        };
        let argv = self.argv.iter().map(text).collect::<Result<Vec<_>>>()?;
        let cwd = text(&std::env::current_dir().context("cannot tell the current folder")?.into())?;
        Ok(SubmitBody {
            summary: Some(shorten(&shlex::try_join(argv.iter().map(String::as_str))?, SUMMARY_LIMIT)),
            arguments: Some(Json::of(&serde_json::json!({"argv": argv, "cwd": cwd}))?),
            namespace: self.namespace.clone(),
            session: self.session.clone(),
            ttl: self.ttl,
            ..SubmitBody::new(Label::fixed("shell.run"))
        })
    }

    async fn ask(&self, context: &Context) -> Result<(Release, Signals)> {
        let mut gate = Gate::new(context.agent()?, self.submission()?);
        let mut signals = Signals::catch()?;
        let reason = tokio::select! {
            biased;
            _ = signals.next() => "the command was interrupted",
            passed = gate.pass(None, tell) => match passed {
                Err(Stop::SimulateOnly) => "only a simulation was approved, and a command cannot be simulated",
                passed => return Ok((passed?, signals)),
            },
        };
        match gate.cancel(reason).await {
            Ok(()) => bail!("{reason}; its request is withdrawn"),
            Err(error) => bail!("{reason}; its request may stay open until it expires: {error}"),
        }
    }

    async fn spawn(&self, signals: &mut Signals) -> std::io::Result<ExitStatus> {
        let mut child = without_credential(&self.argv).spawn()?;
        loop {
            tokio::select! {
                status = child.wait() => return status,
                signal = signals.next() => pass_on(signal, &child),
            }
        }
    }
}

fn tell(progress: Progress<'_>) {
    match progress {
        Progress::Pending { request, link } => {
            let (quorum, id) = (&request.quorum, request.id);
            note(format_args!(
                "countersign: waiting, with {} of {} approvals",
                quorum.received, quorum.required
            ));
            note(format_args!("  review at {link}"));
            note(format_args!("  or run    countersign approvals approve {id}"));
            if let Some(reason) = &quorum.reason {
                note(format_args!("  {reason}"));
            }
        }
        Progress::Lost(error) => note(format_args!("countersign: still trying: {error}")),
    }
}
