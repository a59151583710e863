//! A server that the proxy starts, and talks to over stdio.
//!
//! The server must not outlive the proxy, even if the proxy gets SIGKILL or the server was started through a
//! wrapper such as `npx`. So it runs in the process group of a *watchdog*: a shell that reads a pipe which only
//! the proxy holds open, and kills the group when that pipe closes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::process::{Pid, kill_process};
use tokio::io::BufReader;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use super::{Connection, Outgoing, ServerIdentity, TransportChannels};
use crate::mcp_proxy::lines::{read_line, write_line};

const WATCHDOG_SCRIPT: &str = "trap '' TERM HUP; read line; kill -s TERM 0; sleep 2; kill -s KILL 0";

/// The most servers that a gateway runs at once.
const MAX_PROCESSES: usize = 200;

/// How long the output of a server that has exited is still read. A child that left its group may hold the pipe.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ProcessServer {
    pub(super) identity: ServerIdentity,
    argv: Vec<OsString>,
    build_command: fn(&[OsString]) -> Command,
    permits: Arc<Semaphore>,
}

impl ProcessServer {
    /// `argv` must not be empty.
    pub fn new(argv: Vec<OsString>, build_command: fn(&[OsString]) -> Command) -> Result<Self> {
        let folder = std::env::current_dir().context("cannot tell the current folder")?;
        let mut parts = vec![folder.as_os_str().as_bytes()];
        parts.extend(argv.iter().map(|word| word.as_bytes()));

        let name = Path::new(&argv[0]).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let identity = ServerIdentity::new(name, &parts)?;
        Ok(Self { identity, argv, build_command, permits: Arc::new(Semaphore::new(MAX_PROCESSES)) })
    }

    pub(super) fn start(&self, channels: TransportChannels) -> Result<Connection> {
        let permit = self.permits.clone().try_acquire_owned().ok();
        let permit =
            permit.with_context(|| format!("{MAX_PROCESSES} servers are running: end some sessions"))?;

        let watchdog = (self.build_command)(&["/bin/sh", "-c", WATCHDOG_SCRIPT].map(OsString::from))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start /bin/sh, which ends the server when the proxy ends")?;
        let server = (self.build_command)(&self.argv)
            .process_group(watchdog.id().context("the watchdog has ended")? as i32)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", self.argv[0].display()))?;

        Ok(Box::pin(async move {
            let _permit = permit;
            run(server, watchdog, channels).await
        }))
    }
}

async fn run(mut server: Child, mut watchdog: Child, channels: TransportChannels) -> Result<ExitStatus> {
    let TransportChannels { input, output, mut signals } = channels;
    let stdin = server.stdin.take().context("the server has no pipes")?;
    let stdout = server.stdout.take().context("the server has no pipes")?;
    tokio::spawn(write_input(input, stdin));
    let mut reader = std::pin::pin!(read_output(stdout, &output));
    let mut is_reading = true;

    let status = loop {
        tokio::select! {
            status = server.wait() => break status?,
            Some(signal) = signals.recv() => {
                if let Some(pid) = server.id().and_then(|id| Pid::from_raw(id as i32)) {
                    // The server may have just exited.
                    let _ = kill_process(pid, signal);
                }
            }
            result = &mut reader, if is_reading => {
                result.context("the server's output")?;
                is_reading = false;
            }
            () = output.closed(), if watchdog.stdin.is_some() => watchdog.stdin = None,
        }
    };

    drop(watchdog);
    if is_reading && let Ok(result) = timeout(DRAIN_TIMEOUT, reader).await {
        result.context("the server's output")?;
    }
    Ok(status)
}

async fn write_input(mut input: mpsc::Receiver<Outgoing>, mut stdin: ChildStdin) {
    while let Some(message) = input.recv().await {
        if write_line(&mut stdin, message.bytes).await.is_err() {
            return;
        }
    }
}

async fn read_output(stdout: ChildStdout, output: &mpsc::Sender<Vec<u8>>) -> Result<()> {
    let mut stdout = BufReader::new(stdout);
    while let Some(line) = read_line(&mut stdout).await? {
        // The output of a server that is being ended is discarded.
        let _ = output.send(line).await;
    }
    Ok(())
}
