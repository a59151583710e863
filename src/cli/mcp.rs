//! `mcp` and `mcp-proxy`. Standard output carries the protocol and nothing else.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt as _;
use std::path::Path;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result};
use countersign_core::Label;
use tokio::time::timeout;

use super::Context;
use super::child::{shell_status, without_credential};
use super::duration::wait;
use super::exit::Exit;
use super::output::note;
use super::signals::{Signals, pass_on};
use crate::mcp::{operator, proxy};

/// For a server's last output, and the outcomes in it. Its own children may hold the pipe open for ever.
const LAST_WORDS: Duration = Duration::from_secs(5);

pub async fn serve(context: &Context) -> Result<()> {
    let profile = context.person()?;
    let signer = profile.signer(None)?.context(
        "this key has a passphrase, which an MCP host cannot type: make another profile with \
         `countersign login --no-passphrase --profile NAME LINK`, and pass --profile NAME",
    )?;
    operator::serve(profile.client()?.signing_with(signer)).await
}

#[derive(clap::Args)]
pub struct Proxy {
    /// What actions start with, as in NAME.TOOL [default: the name of the server's program]
    #[arg(long)]
    name: Option<Label>,
    /// How long a call waits for approval. Keep it below the host's timeout
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = wait)]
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

impl Proxy {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Self { name, wait, namespace, session, argv } = self;
        let program = Path::new(&argv[0]);
        let name = name.or_else(|| program.file_name()?.to_str()?.parse().ok()).context("pass --name")?;
        let cwd = std::env::current_dir().context("cannot tell the current folder")?;
        let place = [&[cwd.into()], &argv[..]].concat().join("\0".as_ref() as &std::ffi::OsStr).into_vec();
        let client = context.agent()?;
        let terms = proxy::Terms { client, name, wait, namespace, session, place, warn: |text| note(text) };

        let mut signals = Signals::catch()?;
        let mut server = without_credential(&argv)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        let (input, output) = server.stdin.take().zip(server.stdout.take()).context("it has no pipes")?;
        let (mut relay, mut relaying) = (pin!(proxy::relay(terms, input, output)), true);
        let status = loop {
            tokio::select! {
                status = server.wait() => break status?,
                signal = signals.next() => pass_on(signal, &server),
                relayed = &mut relay, if relaying => relaying = relayed.map(|()| false)?,
            }
        };
        if relaying {
            timeout(LAST_WORDS, relay).await.unwrap_or(Ok(()))?;
        }
        Err(Exit(shell_status(status)).into())
    }
}
