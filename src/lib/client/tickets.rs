//! Tickets: files in the user's cache directory that record which requests a tool call left pending.
//!
//! A ticket is an empty file named `<call digest>.<request id>.<idempotency key>`. A process locks the
//! ticket while it waits on the request, so identical calls that run in parallel get a request each.
//!
//! A ticket grants no authority. The node honours an idempotency key only for the same principal and
//! the same body, and releases a request only once.

use std::fs::{self, DirEntry, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use countersign_core::api::SubmitBody;
use countersign_core::base::time::DAY;
use countersign_core::{Digest, Id, Label};
use reqwest::header::HeaderValue;

use super::Client;
use super::resume::ResumeScope;
use crate::cache_dir::CacheDir;

/// No request stays open this long, so an older ticket can be deleted.
const MAX_TICKET_AGE: Duration = Duration::from_secs(8 * DAY);

/// What is needed to resume one request. Tickets sort oldest first, because request ids do.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    pub request_id: Id,
    pub idempotency_key: Label,
}

/// A ticket that no other call can use until this value is dropped or its process ends.
pub(super) struct LockedTicket {
    pub ticket: Ticket,
    path: PathBuf,
    _lock: File,
}

impl LockedTicket {
    pub fn delete(self) {
        // If this fails, the next call finds that the ticket's request is closed and deletes it then.
        let _ = fs::remove_file(self.path);
    }
}

/// The tickets of one tool call.
pub(super) struct TicketStore {
    dir: CacheDir,
    /// Identifies the call, by its credential and body.
    call_digest: Digest,
}

impl TicketStore {
    pub fn for_call(client: &Client, body: &SubmitBody, scope: ResumeScope) -> Result<Self> {
        // The digest is part of the file name, so its inputs are fixed, including the two that are empty.
        let api_key = client.api_key.as_ref().map(HeaderValue::as_bytes).unwrap_or_default();
        // An agent words its summary anew each time, and that does not make it another call.
        let session = match scope {
            ResumeScope::Session => body.session.clone(),
            ResumeScope::AnySession => None,
        };
        let call = serde_json::to_vec(&SubmitBody { summary: None, session, ..body.clone() })?;
        let call_digest = Digest::of_parts(&[api_key, b"", &call, b""]);
        Ok(Self { dir: CacheDir::new("tickets", MAX_TICKET_AGE)?, call_digest })
    }

    /// Lists this call's tickets, including those that other processes have locked.
    pub fn list(&self) -> Vec<Ticket> {
        let prefix = format!("{}.", self.call_digest);
        let parse_name = |entry: DirEntry| {
            let name = entry.file_name();
            let (id, key) = name.to_str()?.strip_prefix(&prefix)?.split_once('.')?;
            Some(Ticket { request_id: id.parse().ok()?, idempotency_key: key.parse().ok()? })
        };
        self.dir.entries().filter_map(parse_name).collect()
    }

    /// Returns `None` if another call has locked or deleted the ticket.
    pub fn try_lock(&self, ticket: Ticket) -> Option<LockedTicket> {
        let path = self.path(&ticket);
        let file = File::open(&path).ok()?;
        file.try_lock().ok()?;
        Some(LockedTicket { ticket, path, _lock: file })
    }

    pub fn create(&self, ticket: Ticket) -> Result<LockedTicket> {
        self.write_locked(ticket).with_context(|| format!("cannot write in {}", self.dir.path().display()))
    }

    fn write_locked(&self, ticket: Ticket) -> Result<LockedTicket> {
        // The file is locked before it gets its name, so that no other call can lock it first.
        let temp_file = self.dir.create_file()?;
        temp_file.as_file().lock()?;
        let path = self.path(&ticket);
        let file = temp_file.persist(&path)?;
        Ok(LockedTicket { ticket, path, _lock: file })
    }

    fn path(&self, ticket: &Ticket) -> PathBuf {
        self.dir.path().join(format!("{}.{}.{}", self.call_digest, ticket.request_id, ticket.idempotency_key))
    }
}
