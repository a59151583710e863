//! A proxy that gates the tool calls of a stdio MCP server.
//!
//! ```text
//! host ─► stdin ──┬─ tool call ─► wait for approval ─┬─► server's stdin
//!                 └─ any other message ──────────────┘
//! host ◄─ stdout ◄── server's stdout, and the proxy's own errors and progress notifications
//! ```
//!
//! - A tool call reaches the server only after the node has issued a receipt for it.
//! - Other messages are forwarded as the bytes that arrived, so the proxy has no protocol version of
//!   its own.
//! - Each tool call waits in its own task, so a pending call delays no other message.

mod message;
mod raw_object;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_core::Label;
use countersign_core::api::SubmitBody;
use countersign_core::model::OutcomeState;
use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncBufRead, AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use self::message::{HostMessage, RpcId, ServerResponse, ToolCall};
use crate::client::gate::{Progress, Release};
use crate::client::{Client, resume};

/// One message may hold an image or a whole file.
const MAX_LINE_BYTES: usize = 64 << 20;

/// The limit on calls that are waiting or running. A waiting call holds two file descriptors, for a
/// connection and a ticket, and some systems allow a process only 256.
const MAX_CONCURRENT_CALLS: usize = 100;

/// How many lines may be queued for the host to read.
const HOST_QUEUE_CAPACITY: usize = 8;

/// How often a waiting call sends progress. Some hosts restart their timeout at each notification.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub struct ProxyConfig {
    pub client: Client,
    /// A call is submitted as the action `<action_prefix>.<tool name>`.
    pub action_prefix: Label,
    /// How long a call waits for approval.
    pub approval_timeout: Duration,
    pub namespace: Option<Label>,
    pub session: Option<Label>,
    /// Distinguishes this server from others with the same prefix, so that they do not resume each
    /// other's requests.
    pub resume_scope: Vec<u8>,
    /// Writes a warning to the host's log.
    pub warn: fn(&str),
}

struct Proxy {
    config: ProxyConfig,
    /// The calls that have not been answered yet. Removing an entry without an outcome cancels the call.
    active_calls: parking_lot::Mutex<HashMap<RpcId, ActiveCall>>,
    call_permits: Arc<Semaphore>,
    to_host: mpsc::Sender<Vec<u8>>,
    /// Becomes true when the host closes the proxy's standard input.
    host_closed: watch::Sender<bool>,
}

struct ActiveCall {
    /// Whether the call has been sent to the server.
    forwarded: bool,
    /// Passes the outcome in the server's response to the call's task.
    outcome_sender: oneshot::Sender<OutcomeState>,
}

/// The server's standard input, which closes when the last clone is dropped.
type ServerStdin = Arc<Mutex<ChildStdin>>;

/// The outcome of a released call, which has yet to be reported to the node.
struct OutcomeReport {
    release: Release,
    state: OutcomeState,
    detail: Option<&'static str>,
}

impl OutcomeReport {
    fn not_run(release: Release, detail: &'static str) -> Self {
        Self { release, state: OutcomeState::Failed, detail: Some(detail) }
    }
}

/// Relays messages until the server's output has ended and all of it has been written to the host.
#[inline(never)]
pub fn relay(
    config: ProxyConfig,
    server_stdin: ChildStdin,
    server_stdout: ChildStdout,
) -> LocalBoxFuture<'static, Result<()>> {
    Box::pin(async move {
        let (to_host, host_queue) = mpsc::channel(HOST_QUEUE_CAPACITY);
        let proxy = Arc::new(Proxy {
            config,
            active_calls: Default::default(),
            call_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)),
            to_host,
            host_closed: watch::Sender::new(false),
        });

        // Each call's task holds the proxy, and with it the queue's sender. The writer therefore also waits
        // until every outcome has been reported.
        tokio::try_join!(proxy.read_both_sides(server_stdin, server_stdout), write_to_host(host_queue))?;
        Ok(())
    })
}

async fn write_to_host(mut queue: mpsc::Receiver<Vec<u8>>) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    while let Some(line) = queue.recv().await {
        stdout.write_all(&line).await.context("the host stopped reading")?;
        stdout.flush().await.context("the host stopped reading")?;
    }
    Ok(())
}

/// Reads the next line, including its newline. Returns `None` at the end of the input.
async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
    ensure!(
        line.len() <= MAX_LINE_BYTES,
        "a message is over {} MiB: send less at once",
        MAX_LINE_BYTES >> 20
    );
    Ok((!line.is_empty()).then_some(line))
}

async fn forward_to_server(mut line: Vec<u8>, server_stdin: &ServerStdin) {
    // If the host's last line had no newline, a call that is released later would be appended to it.
    if !line.ends_with(b"\n") {
        line.push(b'\n');
    }
    // A server that has stopped reading is about to exit, which ends the relay.
    let _ = server_stdin.lock().await.write_all(&line).await;
}

impl Proxy {
    /// Reads from the host and the server until the server's output ends, then cancels the active calls.
    async fn read_both_sides(
        self: Arc<Self>,
        server_stdin: ChildStdin,
        server_stdout: ChildStdout,
    ) -> Result<()> {
        let read_host = async {
            self.read_host(Arc::new(Mutex::new(server_stdin))).await?;
            self.host_closed.send_replace(true);
            // The server may still have responses to send.
            std::future::pending::<Result<()>>().await
        };
        tokio::select! {
            result = read_host => result.context("the host's input")?,
            result = self.read_server(server_stdout) => result.context("the server's output")?,
        }

        self.active_calls.lock().clear();
        Ok(())
    }

    async fn read_server(&self, server_stdout: ChildStdout) -> Result<()> {
        let mut input = BufReader::new(server_stdout);
        while let Some(line) = read_line(&mut input).await? {
            if let Some(response) = message::parse_server_response(&line) {
                self.complete_call(response);
            }
            self.to_host.send(line).await?;
        }
        Ok(())
    }

    /// Passes the outcome to the call that `response` answers, provided that the call was forwarded.
    fn complete_call(&self, response: ServerResponse) {
        let mut active_calls = self.active_calls.lock();
        let was_forwarded = active_calls.get(&response.id).is_some_and(|call| call.forwarded);
        if was_forwarded && let Some(call) = active_calls.remove(&response.id) {
            let _ = call.outcome_sender.send(response.outcome);
        }
    }

    async fn read_host(self: &Arc<Self>, server_stdin: ServerStdin) -> Result<()> {
        let mut input = BufReader::new(tokio::io::stdin());
        while let Some(mut line) = read_line(&mut input).await? {
            if line.trim_ascii().is_empty() {
                continue;
            }
            match message::parse_host_line(&mut line) {
                HostMessage::ToolCall(call) => self.start_call(call, &server_stdin).await,
                HostMessage::Cancellation(id) => {
                    // Hosts cancel a call when it times out, so the approval request stays open for a retry.
                    let cancelled = self.active_calls.lock().remove(&id);
                    let never_forwarded = cancelled.is_some_and(|call| !call.forwarded);
                    if !never_forwarded {
                        forward_to_server(line, &server_stdin).await;
                    }
                }
                HostMessage::Other => forward_to_server(line, &server_stdin).await,
                HostMessage::Rejected { reason, response } => {
                    (self.config.warn)(&format!("countersign: a message was not passed on: {reason}"));
                    if let Some(response) = response {
                        self.send_to_host(response).await;
                    }
                }
            }
        }
        Ok(())
    }

    async fn send_to_host(&self, message: String) {
        // Sending fails only if the relay has already failed.
        let _ = self.to_host.send((message + "\n").into_bytes()).await;
    }

    /// Spawns the task that handles `call`, unless there are too many calls or its id is in use.
    async fn start_call(self: &Arc<Self>, call: ToolCall, server_stdin: &ServerStdin) {
        let Ok(permit) = self.call_permits.clone().try_acquire_owned() else {
            let reason = format!("{MAX_CONCURRENT_CALLS} calls are in progress: wait for some to end");
            self.send_to_host(call.not_run_response(&reason)).await;
            return;
        };
        if self.active_calls.lock().contains_key(&call.id) {
            self.send_to_host(call.not_run_response("a call in progress has the same id: use another")).await;
            return;
        }

        let (outcome_sender, outcome_receiver) = oneshot::channel();
        self.active_calls.lock().insert(call.id.clone(), ActiveCall { forwarded: false, outcome_sender });

        let proxy = self.clone();
        let server_stdin = server_stdin.clone();
        tokio::spawn(async move {
            let report = proxy.run_call(call, server_stdin, outcome_receiver).await;
            drop(permit);

            if let Some(OutcomeReport { release, state, detail }) = report
                && let Err(error) = release.report(state, detail).await
            {
                (proxy.config.warn)(&format!("countersign: a call's outcome may not be recorded: {error}"));
            }
        });
    }

    /// Waits for approval, forwards the call and waits for the server's response. Returns `None` if the
    /// call was not released or its outcome is unknown. `outcome_receiver` closes if the call is cancelled.
    async fn run_call(
        &self,
        call: ToolCall,
        server_stdin: ServerStdin,
        mut outcome_receiver: oneshot::Receiver<OutcomeState>,
    ) -> Option<OutcomeReport> {
        let approval = tokio::select! {
            biased;
            _cancelled = &mut outcome_receiver => return None,
            approval = self.wait_for_approval(&call) => approval,
        };
        let release = match approval {
            Ok(release) => release,
            Err(error) => {
                self.active_calls.lock().remove(&call.id);
                self.send_to_host(call.not_run_response(&format!("{error:#}"))).await;
                return None;
            }
        };

        // The call is marked as forwarded while the server's input is locked. A cancellation therefore
        // either stops the call, or reaches the server after it.
        let mut stdin = server_stdin.lock().await;
        if outcome_receiver.try_recv() == Err(oneshot::error::TryRecvError::Closed) {
            return Some(OutcomeReport::not_run(release, "not run: the call was cancelled"));
        }
        if let Some(active_call) = self.active_calls.lock().get_mut(&call.id) {
            active_call.forwarded = true;
        }
        if stdin.write_all((call.server_message + "\n").as_bytes()).await.is_err() {
            return Some(OutcomeReport::not_run(release, "not run: the server had ended"));
        }

        // A running call must not keep the server's input open after the host has closed its own.
        drop(stdin);
        drop(server_stdin);

        match outcome_receiver.await {
            Ok(OutcomeState::Unknown) | Err(_) => None,
            Ok(state) => Some(OutcomeReport { release, state, detail: None }),
        }
    }

    async fn wait_for_approval(&self, call: &ToolCall) -> Result<Release> {
        let config = &self.config;
        let action =
            format!("{}.{}", config.action_prefix, call.tool_name).parse().context("the tool's name")?;
        let body = SubmitBody {
            arguments: call.arguments.clone(),
            namespace: config.namespace.clone(),
            session: config.session.clone(),
            ..SubmitBody::new(action)
        };

        let (status_sender, status_receiver) = watch::channel(String::new());
        let mut on_progress = |progress: Progress<'_>| {
            status_sender.send_replace(describe_progress(progress));
        };
        let deadline = Instant::now() + config.approval_timeout;
        let release =
            resume::wait_for_release(&config.client, &body, &config.resume_scope, deadline, &mut on_progress);

        tokio::select! {
            biased;
            () = self.send_progress_until_host_closes(call, status_receiver) => {
                bail!("the host left while approval was pending")
            }
            result = release => result,
        }
    }

    /// Sends a progress notification whenever `status` changes, and at regular intervals in between.
    async fn send_progress_until_host_closes(&self, call: &ToolCall, mut status: watch::Receiver<String>) {
        // A call that never has to wait gets no notifications, and runs even if the host has closed.
        let _ = status.changed().await;

        let mut host_closed = self.host_closed.subscribe();
        for sequence in 1.. {
            let notification = call.progress_notification(sequence, &status.borrow_and_update());
            if let Some(notification) = notification {
                self.send_to_host(notification).await;
            }
            tokio::select! {
                _ = host_closed.wait_for(|closed| *closed) => return,
                _ = status.changed() => {}
                () = sleep(PROGRESS_INTERVAL) => {}
            }
        }
    }
}

fn describe_progress(progress: Progress<'_>) -> String {
    match progress {
        Progress::Pending { request, link } => {
            let quorum = &request.quorum;
            format!("Waiting, with {} of {} approvals: {link}", quorum.received, quorum.required)
        }
        Progress::Retrying(error) => format!("Still trying: {error}"),
    }
}
