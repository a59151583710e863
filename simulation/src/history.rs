//! What the clients of a run asked and were told. It is all that the checks look at.

use std::collections::BTreeSet;

use countersign_core::approval::{EventKind, Status};
use countersign_core::audit::wire::Logged;
use countersign_core::identity::PublicKey;
use countersign_core::policy::wire::GrantInfo;
use countersign_core::{Code, Id};

/// A place in the one order of all calls and answers.
pub type Moment = i64;

/// Voters, as bits: the three approvers, and then the peer.
pub type Voters = u8;
pub const PEER: Voters = 1 << 3;

/// The rules of the workload's policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Rule {
    /// Two approvals, or three once the policy is tightened.
    #[default]
    Deploy,
    /// One approval, or a grant with caps.
    Refund,
    /// Two approvals, of which one is the peer's.
    Wire,
    /// Allowed.
    Lookup,
    /// Denied.
    Wipe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    /// The request is made. Says whether a grant covered it.
    Submit {
        rule: Rule,
        granted: bool,
    },
    /// Two votes with one `signature` are the same bytes sent twice.
    Vote {
        voter: Voters,
        approves: bool,
        signature: u32,
    },
    Consume {
        attempt: u8,
        altered: bool,
    },
    Cancel,
    Read,
    /// Its deadline passes.
    Expire,
    /// A voter loses its role, for all the tenant's requests.
    Demote(Voters),
    /// Deploys come to need three approvals.
    Tighten,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It may take effect at any time after the call, or never.
    Unknown,
    Done,
    /// An approval was taken, and this many now count.
    Counted(Status, u32),
    Released,
    Shown(Status, Voters),
    Refused(Code, Option<Status>),
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub called: Moment,
    pub answered: Moment,
    pub act: Act,
    pub outcome: Outcome,
}

impl Event {
    /// What no client does itself, and may happen from `called` on.
    pub fn possible(called: Moment, act: Act) -> Self {
        Self { called, answered: called, act, outcome: Outcome::Unknown }
    }
}

/// One request, and all that was done to it.
#[derive(Clone, Debug)]
pub struct Story {
    pub id: Id,
    /// No other request has it.
    pub action: String,
    pub amount: u64,
    /// The first is its submit.
    pub events: Vec<Event>,
    pub receipts: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: EventKind,
    pub request: Id,
    pub status: Status,
}

/// A subscriber's frames over all its connections, in runs. Each `lagged` begins a new run.
pub type Heard = Vec<Vec<Frame>>;

/// The limits of a tenant's grant, as its owner asked for them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caps {
    pub calls: u64,
    pub amount: u64,
    pub total: u64,
}

pub struct TenantHistory {
    pub name: String,
    pub key: PublicKey,
    pub stories: Vec<Story>,
    /// What bears on all its requests.
    pub changes: Vec<Event>,
    /// Subscribers heard from after the first of these requests was made, up to the second.
    pub markers: (Id, Id),
    pub subscribers: Vec<Heard>,
    /// Signed notes: some from while faults were on, and then one from each node.
    pub checkpoints: Vec<String>,
    /// The whole log, as of the last checkpoint.
    pub log: Vec<Logged>,
    pub grants: Vec<GrantInfo>,
    pub caps: Caps,
}

pub struct History {
    pub tenants: Vec<TenantHistory>,
    /// When a node's clock first leapt, after which any deadline may have passed.
    pub leapt: Option<Moment>,
    /// The requests that the first tenant's peer has mirrors of.
    pub mirrored: Vec<Id>,
    /// Answers that are wrong whatever else has happened.
    pub wrongs: Vec<String>,
    pub calls: u64,
}
