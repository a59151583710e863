//! `countersign mcp` and `countersign mcp-proxy`. Standard output carries only the protocol.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt as _;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result};
use countersign::mcp_proxy::{self, ProxyConfig};
use countersign_core::Label;
use tokio::time::timeout;

use super::mcp_approver;
use crate::cli::GlobalOptions;
use crate::cli::child::{command_without_credentials, shell_status};
use crate::cli::duration::parse_wait;
use crate::cli::exit::SilentExit;
use crate::cli::output::eprint_line;
use crate::cli::signals::{TerminationSignals, forward_signal};

/// After the server exits, this is how long the proxy has to relay its remaining output and report the
/// outcomes. The wait is bounded because the server's own children may hold the pipe open for ever.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run_approver_server(options: &GlobalOptions) -> Result<()> {
    let profile = options.user_profile()?;
    let secret = profile.signing_secret(None)?.context(
        "this key has a passphrase, which an MCP host cannot type: make another profile with \
         `countersign login --no-passphrase --profile NAME LINK`, and pass --profile NAME",
    )?;
    mcp_approver::serve(profile.client()?.with_signing_secret(secret)).await
}

#[derive(clap::Args)]
pub struct ProxyArgs {
    /// What actions start with, as in NAME.TOOL [default: the name of the server's program]
    #[arg(long)]
    name: Option<Label>,
    /// How long a call waits for approval. Keep it below the host's timeout
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = parse_wait)]
    wait: Duration,
    /// The namespace to ask in
    #[arg(long)]
    namespace: Option<Label>,
    /// The session that a remembered decision lasts for
    #[arg(long)]
    session: Option<Label>,
    /// The server's command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "SERVER")]
    argv: Vec<OsString>,
}

impl ProxyArgs {
    /// Runs the server behind the proxy, and exits with the server's exit status.
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        let config = self.proxy_config(options)?;
        let mut signals = TerminationSignals::catch()?;

        let mut server = command_without_credentials(&self.argv)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", self.program().display()))?;
        let server_stdin = server.stdin.take().context("it has no pipes")?;
        let server_stdout = server.stdout.take().context("it has no pipes")?;

        let mut relay = mcp_proxy::relay(config, server_stdin, server_stdout);
        let mut relay_finished = false;
        let status = loop {
            tokio::select! {
                status = server.wait() => break status?,
                signal = signals.recv() => forward_signal(signal, &server),
                result = &mut relay, if !relay_finished => {
                    result?;
                    relay_finished = true;
                }
            }
        };

        if !relay_finished && let Ok(result) = timeout(DRAIN_TIMEOUT, relay).await {
            result?;
        }
        Err(SilentExit(shell_status(status)).into())
    }

    fn program(&self) -> &Path {
        Path::new(&self.argv[0])
    }

    fn proxy_config(&self, options: &GlobalOptions) -> Result<ProxyConfig> {
        let program_name = || self.program().file_name()?.to_str()?.parse().ok();
        Ok(ProxyConfig {
            action_prefix: self.name.clone().or_else(program_name).context("pass --name")?,
            resume_scope: self.resume_scope()?,
            client: options.agent_client()?,
            approval_timeout: self.wait,
            namespace: self.namespace.clone(),
            session: self.session.clone(),
            warn: |text| eprint_line(text),
        })
    }

    /// Identifies the server by its working directory and its command line, separated by NULs.
    fn resume_scope(&self) -> Result<Vec<u8>> {
        let mut scope = std::env::current_dir().context("cannot tell the current folder")?.into_os_string();
        for word in &self.argv {
            scope.push("\0");
            scope.push(word);
        }
        Ok(scope.into_vec())
    }
}
