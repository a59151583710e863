//! `hook`: it exits 0 only with a receipt. A host runs the tool after any status but 2, and after its
//! own timeout, so every other end is made a 2 with a reason, and made in time.

use std::fmt::Display;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use countersign_core::Label;
use countersign_core::approval::wire::SubmitBody;
use tokio::io::{AsyncReadExt as _, stdin};
use tokio::time::{Instant, timeout_at};

use super::Context;
use super::duration::wait;
use super::output::{self, note};
use super::signals::Signals;
use crate::client::pickup;
use crate::hook::{Host, INPUT_LIMIT, submission};

const BLOCKED: u8 = 2;

/// How long after `--wait` the process is ended, whatever it is stuck in.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Hook {
    /// The coding agent that runs the hook
    #[arg(long, default_value = "claude", ignore_case = true)]
    host: Host,
    /// How long to wait for approval. Keep it 10s below the host's timeout
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = wait)]
    wait: Duration,
    /// The namespace to ask in
    #[arg(long)]
    namespace: Option<Label>,
}

impl Hook {
    /// From here on, a panic or a stall blocks the call.
    pub fn guard(&self) -> Guard {
        let (guard, limit) = (Guard(self.host), self.wait + GRACE);
        std::panic::set_hook(Box::new(move |panic| guard.abort(format_args!("the hook {panic}"))));
        std::thread::spawn(move || {
            std::thread::sleep(limit);
            guard.abort("the hook was stuck past its --wait: check this machine's disks")
        });
        guard
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        let mut signals = Signals::catch()?;
        tokio::select! {
            biased;
            signal = signals.next() => bail!("the hook was interrupted by signal {}", signal.as_raw()),
            judged = self.judge(context) => judged,
        }
    }

    async fn judge(&self, context: &Context) -> Result<()> {
        let deadline = Instant::now() + self.wait;
        let mut input = Vec::new();
        timeout_at(deadline, stdin().take(INPUT_LIMIT as u64 + 1).read_to_end(&mut input))
            .await
            .ok()
            .context("standard input stayed open: write one tool call to it, and close it")?
            .context("cannot read standard input")?;
        let body = SubmitBody { namespace: self.namespace.clone(), ..submission(self.host, &input)? };
        let release = pickup::pass(&context.agent()?, &body, &[], deadline, |_| {}).await?;
        let by_people = release.request.decided_by.is_some_and(|by| by.as_str() != "policy");
        self.host.allowance(by_people).map_or(Ok(()), |answer| output::json(&answer.to_string()))
    }
}

#[derive(Clone, Copy)]
pub struct Guard(Host);

impl Guard {
    pub fn conclude(self, result: Result<()>) -> ExitCode {
        result.map_or_else(|error| self.block(format_args!("{error:#}")).into(), |()| ExitCode::SUCCESS)
    }

    fn abort(self, cause: impl Display) {
        std::process::exit(self.block(cause).into())
    }

    fn block(self, cause: impl Display) -> u8 {
        let reason = format!("countersign: not run: {cause}");
        note(&reason);
        // The status blocks without it.
        let _ = self.0.refusal(&reason).map(|answer| output::json(&answer.to_string()));
        BLOCKED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No input makes the hook panic, so this test runs itself as a guarded process that does.
    #[test]
    fn a_panic_blocks() {
        const GUARDED: &str = "COUNTERSIGN_TEST_GUARDED";
        if std::env::var_os(GUARDED).is_some() {
            Hook { host: Host::Claude, wait: Duration::from_secs(60), namespace: None }.guard();
            panic!("on purpose");
        }
        let mut itself = std::process::Command::new(std::env::current_exe().unwrap());
        let ran =
            itself.args(["--exact", "cli::hook::tests::a_panic_blocks"]).env(GUARDED, "1").output().unwrap();
        let reason = String::from_utf8_lossy(&ran.stderr);
        assert_eq!(ran.status.code(), Some(2), "{reason}");
        assert!(reason.starts_with("countersign: not run: ") && reason.contains("on purpose"), "{reason}");
    }
}
