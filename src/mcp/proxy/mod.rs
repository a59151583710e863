//! Stands between a host, on standard input and output, and a stdio MCP server.
//!
//! A tool call reaches the server only under a receipt. All else passes as the bytes that came, so the
//! proxy has no protocol version of its own, and a call that waits holds nothing up.

mod message;

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use countersign_core::Label;
use countersign_core::approval::OutcomeState;
use countersign_core::approval::wire::SubmitBody;
use message::{Call, FromHost, Key};
use tokio::io::{AsyncBufRead, AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use crate::client::gate::{Progress, Release};
use crate::client::{Client, pickup};

/// Bytes in one message, which may hold an image or a whole file.
const LINE_LIMIT: usize = 64 << 20;

/// Calls that wait or run at once. One that waits holds a connection and a file, and some systems
/// allow a process only 256 of those.
const CALL_LIMIT: u32 = 100;

/// Lines that wait for the host to read them.
const BACKLOG: usize = 8;

/// Some hosts restart their timeout at each notice of progress.
const HEARTBEAT: Duration = Duration::from_secs(5);

pub struct Terms {
    pub client: Client,
    /// What actions start with.
    pub name: Label,
    pub wait: Duration,
    pub namespace: Option<Label>,
    pub session: Option<Label>,
    /// Tells this server from another of the same name, so that neither picks up the other's request.
    pub place: Vec<u8>,
    /// Takes what is for the host's log.
    pub warn: fn(&str),
}

/// A call that is not yet answered. Dropping this cancels it.
struct Open {
    /// Whether the server has it.
    sent: bool,
    outcome: oneshot::Sender<OutcomeState>,
}

struct Proxy {
    terms: Terms,
    open: parking_lot::Mutex<HashMap<Key, Open>>,
    room: Arc<Semaphore>,
    to_host: mpsc::Sender<Vec<u8>>,
    host_left: watch::Sender<bool>,
}

/// The server's input closes with the last of these.
type ToServer = Arc<Mutex<ChildStdin>>;

/// Relays until the server's output ends, and all of it is delivered.
pub async fn relay(terms: Terms, input: ChildStdin, output: ChildStdout) -> Result<()> {
    let (to_host, mut lines) = mpsc::channel(BACKLOG);
    let room = Arc::new(Semaphore::new(CALL_LIMIT as usize));
    let proxy = Arc::new(Proxy {
        terms,
        open: Default::default(),
        room,
        to_host,
        host_left: watch::Sender::new(false),
    });
    let read = async move {
        let hear_host = async {
            proxy.hear_host(Arc::new(input.into())).await.context("the host's input")?;
            proxy.host_left.send_replace(true);
            pending().await
        };
        tokio::select! {
            heard = hear_host => heard,
            heard = proxy.hear_server(output) => heard.context("the server's output"),
        }?;
        proxy.open.lock().clear();
        Ok(())
    };
    // Each call holds the channel open, so this also waits for outcomes to be reported.
    let write = async {
        let mut stdout = tokio::io::stdout();
        while let Some(line) = lines.recv().await {
            stdout.write_all(&line).await.and(stdout.flush().await).context("the host stopped reading")?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}

/// The next line with its end, or `None` after the last.
async fn next_line(from: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    from.take(LINE_LIMIT as u64 + 1).read_until(b'\n', &mut line).await?;
    ensure!(line.len() <= LINE_LIMIT, "a message is over {} MiB: send less at once", LINE_LIMIT >> 20);
    Ok((!line.is_empty()).then_some(line))
}

impl Proxy {
    async fn hear_server(&self, output: ChildStdout) -> Result<()> {
        let mut output = BufReader::new(output);
        while let Some(line) = next_line(&mut output).await? {
            if let Some((key, state)) = message::answered(&line) {
                let mut open = self.open.lock();
                if let Some(call) =
                    open.get(&key).is_some_and(|call| call.sent).then(|| open.remove(&key)).flatten()
                {
                    let _ = call.outcome.send(state);
                }
            }
            self.to_host.send(line).await?;
        }
        Ok(())
    }

    async fn hear_host(self: &Arc<Self>, server: ToServer) -> Result<()> {
        let mut input = BufReader::new(tokio::io::stdin());
        while let Some(mut line) = next_line(&mut input).await? {
            if line.trim_ascii().is_empty() {
                continue;
            }
            match message::from_host(&mut line) {
                FromHost::Call(call) => self.admit(call, &server).await,
                FromHost::Other { cancels } => {
                    // Hosts cancel a call when they time out, so its request stays open for the retry.
                    let unsent =
                        cancels.and_then(|key| self.open.lock().remove(&key)).is_some_and(|call| !call.sent);
                    if !unsent {
                        // A last line with no end must not be continued by a call that is released later.
                        line.extend((!line.ends_with(b"\n")).then_some(b'\n'));
                        // A server that has stopped reading is about to end the relay.
                        let _ = server.lock().await.write_all(&line).await;
                    }
                }
                FromHost::Refused { cause, reply } => {
                    (self.terms.warn)(&format!("countersign: a message was not passed on: {cause}"));
                    if let Some(reply) = reply {
                        self.reply(reply).await;
                    }
                }
            }
        }
        Ok(())
    }

    async fn reply(&self, message: String) {
        // It fails only once the relay has.
        let _ = self.to_host.send((message + "\n").into()).await;
    }

    async fn admit(self: &Arc<Self>, call: Call, server: &ToServer) {
        let Ok(permit) = self.room.clone().try_acquire_owned() else {
            let reason = format!("{CALL_LIMIT} calls are in progress: wait for some to end");
            return self.reply(call.refusal(&reason)).await;
        };
        if self.open.lock().contains_key(&call.key) {
            return self.reply(call.refusal("a call in progress has the same id: use another")).await;
        }
        let (outcome, answered) = oneshot::channel();
        self.open.lock().insert(call.key.clone(), Open { sent: false, outcome });
        let (proxy, server) = (self.clone(), server.clone());
        tokio::spawn(async move {
            let report = proxy.carry(call, server, answered).await;
            drop(permit);
            if let Some((release, state, detail)) = report
                && let Err(error) = release.report(state, detail).await
            {
                (proxy.terms.warn)(&format!("countersign: a call's outcome may not be recorded: {error}"));
            }
        });
    }

    /// Takes one call through the gate and the server, and gives what there is to report of it.
    async fn carry(
        &self,
        call: Call,
        server: ToServer,
        mut answered: oneshot::Receiver<OutcomeState>,
    ) -> Option<(Release, OutcomeState, Option<&'static str>)> {
        let asked = tokio::select! {
            biased;
            _ = &mut answered => return None,
            asked = self.ask(&call) => asked,
        };
        let release = match asked {
            Ok(release) => release,
            Err(error) => {
                self.open.lock().remove(&call.key);
                self.reply(call.refusal(&format!("{error:#}"))).await;
                return None;
            }
        };

        // Marked as sent under the server's lock, so a cancellation either stops the call or follows it.
        let mut input = server.lock().await;
        if answered.try_recv() == Err(oneshot::error::TryRecvError::Closed) {
            return Some((release, OutcomeState::Failed, Some("not run: the call was cancelled")));
        }
        self.open.lock().entry(call.key).and_modify(|open| open.sent = true);
        if input.write_all((call.line + "\n").as_bytes()).await.is_err() {
            return Some((release, OutcomeState::Failed, Some("not run: the server had ended")));
        }
        drop(input);
        drop(server);
        let state = answered.await.ok().filter(|state| *state != OutcomeState::Unknown)?;
        Some((release, state, None))
    }

    async fn ask(&self, call: &Call) -> Result<Release> {
        let Terms { client, name, wait, namespace, session, place, .. } = &self.terms;
        let body = SubmitBody {
            arguments: call.arguments.clone(),
            namespace: namespace.clone(),
            session: session.clone(),
            ..SubmitBody::new(format!("{name}.{}", call.tool).parse().context("the tool's name")?)
        };
        let (tell, news) = watch::channel(String::new());
        let pass = pickup::pass(client, &body, place, Instant::now() + *wait, |progress| {
            tell.send_replace(match progress {
                Progress::Pending { request, link } => {
                    let (received, required) = (request.quorum.received, request.quorum.required);
                    format!("Waiting, with {received} of {required} approvals: {link}")
                }
                Progress::Lost(error) => format!("Still trying: {error}"),
            });
        });
        tokio::select! {
            biased;
            () = self.keep_told(call, news) => anyhow::bail!("the host left while approval was pending"),
            passed = pass => passed,
        }
    }

    /// Sends progress once a call has to wait. It returns when nobody is left to wait for.
    async fn keep_told(&self, call: &Call, mut news: watch::Receiver<String>) {
        let _ = news.changed().await;
        let mut host_left = self.host_left.subscribe();
        for count in 1.. {
            let notice = call.progress(count, &news.borrow_and_update());
            if let Some(notice) = notice {
                self.reply(notice).await;
            }
            tokio::select! {
                _ = host_left.wait_for(|left| *left) => return,
                _ = news.changed() => {}
                () = sleep(HEARTBEAT) => {}
            }
        }
    }
}
