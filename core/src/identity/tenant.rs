//! A tenant's two header rows: what is set, and what is counted.

use serde::{Deserialize, Serialize};

use super::nonce::Pruned;
use crate::approval::Status;
use crate::audit::Frontier;
use crate::notify::Channel;
use crate::policy::Terms;
use crate::vault::Concealed;
use crate::{Id, Name, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas {
    pub pending: u64,
    pub pending_per_agent: u64,
    pub subscribers: u64,
    pub submits_per_second: Option<u64>,
    pub stored_bytes: Option<u64>,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            pending: 10_000,
            pending_per_agent: 1_000,
            subscribers: 1_000,
            submits_per_second: None,
            stored_bytes: None,
        }
    }
}

/// What the node's operator sets for a tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub quotas: Quotas,
    /// Seconds for which closed requests are kept. `None` is for ever.
    pub retain: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenant {
    pub name: Name,
    /// The seed of the key that signs its receipts, checkpoints and votes for peers.
    pub signing_key: Concealed,
    pub settings: Settings,
    /// The revision of its listing that `settings` came from.
    pub revision: u64,
    /// Zero until a policy is set.
    pub policy_version: u64,
    /// The policy's `[admin]` table.
    pub admin: Option<Terms>,
    pub channels: Vec<Channel>,
    pub peers: Vec<Name>,
    /// Raised by a restore, after which earlier event ids mean nothing.
    pub epoch: u64,
    /// The credential of `admin` that the node issued: from its config, or when it made the tenant.
    pub issued: Option<Id>,
    /// The invite for `admin` that the node printed last.
    pub welcome: Option<Id>,
    /// Whether `admin` has redeemed an invite that was not its own.
    pub claimed: bool,
}

impl Tenant {
    pub(crate) fn new(name: Name, signing_key: Concealed) -> Self {
        Self {
            name,
            signing_key,
            settings: Settings::default(),
            revision: 0,
            policy_version: 0,
            admin: None,
            channels: Vec::new(),
            peers: Vec::new(),
            epoch: 0,
            issued: None,
            welcome: None,
            claimed: false,
        }
    }
}

/// A pass over the open requests, to judge them under a changed policy or roster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Review {
    /// Tells this pass from one that a later change started.
    pub round: u64,
    pub after: Option<Id>,
}

/// The counters that nearly every command moves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// Also numbers the notes for peers.
    pub(crate) serial: u64,
    pub(crate) tick: u64,
    /// Stored requests, by status.
    pub(crate) requests: [u64; Status::ALL.len()],
    pub stored_bytes: u64,
    /// The second of the latest submit, and how many there were in it.
    pub(crate) submits: (u64, u64),
    pub(crate) standing_grants: u64,
    /// How many events the feed has had. They are numbered from 1.
    pub feed: u64,
    /// Deliveries and notes that are queued, over all webhooks and peers.
    pub backlog: u64,
    pub audit: Frontier,
    pub(crate) pruned: Pruned,
    /// Moves whenever a principal or credential changes, so that caches of them can tell.
    pub roster: u64,
    /// No deadline is earlier than this.
    pub due: Option<Timestamp>,
    /// When there may next be something to prune.
    pub chores_due: Option<Timestamp>,
    pub review: Option<Review>,
}

impl Ledger {
    pub fn count(&self, status: Status) -> u64 {
        self.requests[status as usize]
    }

    /// Whether a deadline may have passed without being recorded.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// When the sweeper next has work.
    pub fn next_sweep(&self) -> Option<Timestamp> {
        self.due.into_iter().chain(self.chores_due).min()
    }

    pub(crate) fn expect_chores(&mut self, by: Timestamp) {
        self.chores_due = Some(self.chores_due.map_or(by, |due| due.min(by)));
    }

    /// Has every open request judged again, from the first.
    pub(crate) fn start_review(&mut self) {
        self.serial += 1;
        let any_open = self.count(Status::Pending) + self.count(Status::Approved) > 0;
        self.review = any_open.then_some(Review { round: self.serial, after: None });
    }
}
