//! Lets a call that is made again pick up the request that it left open, in any process.
//!
//! A request that waits for people leaves a ticket: an empty file whose name holds its idempotency
//! key. Whoever waits on the request locks the ticket, so parallel calls get a request each. A ticket
//! carries no authority: the node finds a key only for its principal and the same body, and releases
//! a request once.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_actors::BODY_LIMIT;
use countersign_core::approval::Status;
use countersign_core::approval::wire::SubmitBody;
use countersign_core::time::DAY;
use countersign_core::{Code, Digest, Id, Label};
use futures_util::future::join_all;
use tempfile::NamedTempFile;
use tokio::time::Instant;

use super::gate::{Gate, Progress, Release, Stop};
use super::{Client, random_label};

/// Longer than any request stays open.
const TICKET_LIFE: Duration = Duration::from_secs(8 * DAY);

/// Takes `body` through the gate by `deadline`. A call that left no ticket and that policy allows
/// costs one round trip and writes no file. An error's text is meant for the agent.
///
/// `place` is whatever else must be the same for a call to count as made again. Dropping this leaves
/// the request open.
pub async fn pass(
    client: &Client,
    body: &SubmitBody,
    place: &[u8],
    deadline: Instant,
    mut tell: impl FnMut(Progress<'_>),
) -> Result<Release> {
    // A node hangs up on a larger body, which can pass for a lost reply and be retried until the deadline.
    let size = body.arguments.as_ref().map_or(0, |arguments| arguments.as_str().len());
    ensure!(size <= BODY_LIMIT, "the call is over the 1 MiB that a node takes: make it in parts");
    let rack = Rack::of(client, body, place)?;
    let mut left = rack.left(&client.until(deadline)).await.into_iter();
    loop {
        let found = left.find_map(|(id, key)| Some((rack.take(id, &key)?, key)));
        let picked_up = found.is_some();
        let (mut ticket, key) = match found {
            Some((ticket, key)) => (Some(Ok(ticket)), key),
            None => (None, random_label()),
        };
        let mut waited = false;
        let mut gate = Gate::with_key(client.clone(), body.clone(), key.clone());
        let passed = gate
            .pass(Some(deadline), |progress| {
                if let Progress::Pending { request, .. } = progress {
                    waited = true;
                    ticket.get_or_insert_with(|| rack.issue(request.id, &key));
                }
                tell(progress);
            })
            .await;

        // A denial is told once, since its reason is for the agent. Any other end is no answer to this call.
        let stale = match &passed {
            Err(Stop::Closed(request)) => request.status != Status::Denied && !waited,
            Err(Stop::Used) => true,
            Err(Stop::Failed(error)) => error.code() == Some(Code::IdempotencyConflict),
            _ => false,
        };
        match passed {
            Err(stop @ Stop::Pending { .. }) => match ticket {
                Some(Err(error)) => bail!("{stop}, but no later call can pick that request up: {error:#}"),
                _ => bail!("{stop} - once it is approved, make exactly the same call again"),
            },
            Err(stop @ (Stop::NoNode(_) | Stop::Failed(_))) if !stale => return Err(stop.into()),
            // If this fails the request expires, and it can never be released for execution.
            Err(Stop::SimulateOnly) => drop(gate.cancel("a tool call cannot be simulated").await),
            _ => {}
        }
        if let Some(Ok(ticket)) = ticket {
            ticket.discard();
        }
        if !(picked_up && stale) {
            return Ok(passed?);
        }
    }
}

/// The tickets of one call, each named `<call>.<request id>.<key>`.
struct Rack {
    folder: PathBuf,
    call: Digest,
}

/// Locked until it is dropped or its process ends.
struct Ticket {
    path: PathBuf,
    _lock: File,
}

impl Ticket {
    fn discard(self) {
        // One that stays names a closed request, and goes when it is next taken.
        let _ = fs::remove_file(self.path);
    }
}

impl Rack {
    fn of(client: &Client, body: &SubmitBody, place: &[u8]) -> Result<Self> {
        let cache = dirs::cache_dir().context("this account has no cache folder: set HOME")?;
        let [api_key, agent_id] = [&client.api_key, &client.agent_id]
            .map(|header| header.as_ref().map_or(&[][..], |header| header.as_bytes()));
        let call = Digest::of_parts(&[api_key, agent_id, &serde_json::to_vec(body)?, place]);
        Ok(Self { folder: cache.join("countersign").join("tickets"), call })
    }

    fn path(&self, id: Id, key: &Label) -> PathBuf {
        self.folder.join(format!("{}.{id}.{key}", self.call))
    }

    fn files(&self) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten()
    }

    /// What earlier calls left, the approved first and then the oldest.
    async fn left(&self, client: &Client) -> Vec<(Id, Label)> {
        let prefix = format!("{}.", self.call);
        let read = |file: fs::DirEntry| {
            let name = file.file_name();
            let (id, key) = name.to_str()?.strip_prefix(&prefix)?.split_once('.')?;
            Some((id.parse().ok()?, key.parse().ok()?))
        };
        let left: Vec<(Id, Label)> = self.files().filter_map(read).collect();
        if left.len() < 2 {
            return left;
        }
        let ranked = left.into_iter().map(|(id, key)| async move {
            let approved = client.approval(id).await.is_ok_and(|request| request.status == Status::Approved);
            (!approved, id, key)
        });
        let mut ranked = join_all(ranked).await;
        ranked.sort();
        ranked.into_iter().map(|(_, id, key)| (id, key)).collect()
    }

    /// `None` if another call has it.
    fn take(&self, id: Id, key: &Label) -> Option<Ticket> {
        let path = self.path(id, key);
        let file = File::open(&path).ok()?;
        file.try_lock().ok().map(|()| Ticket { path, _lock: file })
    }

    fn issue(&self, id: Id, key: &Label) -> Result<Ticket> {
        for file in self.files() {
            let age = file.metadata().and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
            if age > Some(TICKET_LIFE) {
                // Another process may have been first.
                let _ = fs::remove_file(file.path());
            }
        }
        let issue = || -> Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            // Locked before it has its name, so that no other call can take it.
            let (draft, path) = (NamedTempFile::new_in(&self.folder)?, self.path(id, key));
            draft.as_file().lock()?;
            Ok(Ticket { _lock: draft.persist(&path)?, path })
        };
        issue().with_context(|| format!("cannot write in {}", self.folder.display()))
    }
}
