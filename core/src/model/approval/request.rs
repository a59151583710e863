//! The stored approval request. Its arguments can be large, so they are a separate row that is written once.

use serde::{Deserialize, Serialize};

use super::{Decision, Mode, Vote};
use crate::model::{Principal, PrincipalRef, Status, Verdict};
use crate::{Digest, Error, Id, Label, Name, Refusal, RefusalCode, Serial, Timestamp};

/// The `decided_by` of a request that a rule decided.
pub const DECIDED_BY_POLICY: Label = Label::from_static("policy");
/// The `decided_by` of a request that the node closed, for example at its deadline.
pub const DECIDED_BY_SWEEPER: Label = Label::from_static("sweeper");

/// How many replay attempts are logged for one request. Without a limit, a caller could fill the log.
const MAX_LOGGED_REPLAYS: u8 = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub id: Id,
    pub status: Status,
    pub kind: RequestKind,

    // What was submitted. These fields never change.
    pub action: Label,
    pub namespace: Label,
    pub agent_id: Label,
    pub requester: PrincipalRef,
    pub session: Label,
    pub correlation_id: Option<Label>,
    pub summary: Option<String>,
    pub mode: Mode,
    pub(crate) salt: [u8; 16],
    pub digest: Digest,
    /// An unsalted hash of what a consume must present again.
    pub(crate) fingerprint: Digest,
    /// A hash of the requester and its `Idempotency-Key`.
    pub(crate) idempotency: Option<Id>,
    /// How many bytes it counts for against the quota `stored_bytes`.
    pub size: u64,

    /// The policy version when it was submitted. `verdict` may come from a later version.
    pub policy_version: u64,
    pub verdict: Verdict,
    pub votes: Vec<Vote>,
    /// What its latest approval rests on.
    pub authority: Option<Authority>,
    /// The weakest mode that the requester or a voter chose.
    pub effective_mode: Mode,

    pub created_at: Timestamp,
    /// When it expires if it is pending. It applies again if the request loses its quorum.
    pub(crate) pending_deadline: Timestamp,
    /// When it expires in its current status.
    pub expires_at: Timestamp,
    /// The time under which it is in the table of deadlines. Only open requests have one.
    pub(crate) scheduled_at: Option<Timestamp>,
    pub resolution: Option<Resolution>,
    pub release: Option<Release>,

    /// Whether it has ever been pending, and so is in the feed.
    pub announced: bool,
    /// The peers that have been asked to vote on it.
    pub(crate) asked_peers: Vec<Serial>,
    pub(crate) logged_replays: u8,
    pub trail: Trail,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestKind {
    /// An agent's call.
    Call,
    /// A proposed change to the tenant.
    AdminProposal,
    /// A proposed grant, under the rule that the verdict names.
    GrantProposal { beneficiary: Serial },
    /// The local copy of a peer's request.
    Mirror(Box<Mirror>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    pub origin: Origin,
    /// Whether we have sent the home an approval and not withdrawn it.
    pub(crate) approval_sent: bool,
}

/// A mirrored request as its home tenant knows it. Policy conditions see this as `origin`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub peer: Name,
    pub id: Id,
    pub agent_id: Label,
    pub digest: Digest,
    pub status: Status,
    /// Whether the home asked for our vote. Otherwise it only notifies us.
    pub answerable: bool,
}

/// What an approval rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Authority {
    Policy,
    Grant(Id),
    Votes,
    /// The home of a mirror reported that it approved the request.
    Home,
}

impl Authority {
    /// Its name in the audit log. This is also the request's `decided_by`, unless people decided.
    pub fn label(self) -> Label {
        match self {
            Self::Policy => DECIDED_BY_POLICY,
            Self::Grant(id) => Label::unchecked(format!("grant:{id}")),
            Self::Votes => Label::from_static("votes"),
            Self::Home => Label::from_static("home"),
        }
    }
}

/// Who approved, denied, expired or cancelled a request, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolution {
    /// A principal, `policy`, `grant:<id>` or `sweeper`.
    pub by: Label,
    pub at: Timestamp,
    pub reason: Option<String>,
}

crate::string_enum! {
    /// The result of a released call. It is `unknown` until the agent reports.
    pub enum OutcomeState {
        Unknown = "unknown",
        Succeeded = "succeeded",
        Failed = "failed",
    }
}

/// For how many seconds a receipt is valid.
const RECEIPT_LIFETIME: u64 = 300;

/// The one consume that succeeded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub attempt: Label,
    pub at: Timestamp,
    pub mode: Mode,
    pub approvers: Vec<Label>,
    pub outcome: OutcomeState,
    pub detail: Option<String>,
}

impl Release {
    pub fn receipt_expires_at(&self) -> Timestamp {
        Timestamp::from_seconds(self.at.seconds() + RECEIPT_LIFETIME)
    }
}

/// The positions of a request's entries in the audit log and of its events in the feed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trail {
    pub audit: Vec<u64>,
    pub feed: Vec<u64>,
}

impl Request {
    /// A request that the caller may not see gets the same error as one that does not exist.
    pub fn not_found() -> Error {
        Error::not_found("there is no such request: check its id")
    }

    /// A refusal that also reports this request's status.
    pub(crate) fn conflict(&self, code: RefusalCode, message: impl Into<String>) -> Error {
        Refusal { message: message.into(), code, status: Some(self.status) }.into()
    }

    pub fn salt_hex(&self) -> String {
        hex::encode(self.salt)
    }

    pub fn is_proposal(&self) -> bool {
        matches!(self.kind, RequestKind::AdminProposal | RequestKind::GrantProposal { .. })
    }

    pub fn origin(&self) -> Option<&Origin> {
        match &self.kind {
            RequestKind::Mirror(mirror) => Some(&mirror.origin),
            _ => None,
        }
    }

    pub fn is_mirror(&self) -> bool {
        self.origin().is_some()
    }

    /// Whether it is a mirror whose home did not ask for our vote, so that nothing here decides it.
    pub(crate) fn is_notify_only(&self) -> bool {
        self.origin().is_some_and(|origin| !origin.answerable)
    }

    pub fn is_visible_to(&self, reader: &Principal) -> bool {
        reader.can_see(self.requester.serial, &self.namespace)
    }

    /// Whether its deadline, or that of one of its votes, has passed without being recorded.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.scheduled_at.is_some_and(|deadline| deadline <= now)
    }

    pub fn still_logs_replays(&self) -> bool {
        self.logged_replays < MAX_LOGGED_REPLAYS
    }

    /// How many approvals were valid when the votes were last counted.
    pub fn approvals_received(&self) -> u32 {
        self.votes.iter().filter(|vote| vote.is_counted_approval()).count() as u32
    }

    /// Whether its status allows `decision`. A denial can still stop an approved request.
    pub(crate) fn accepts(&self, decision: Decision) -> bool {
        self.status == Status::Pending || (self.status == Status::Approved && decision == Decision::Deny)
    }

    pub(crate) fn has_counted_vote_by(&self, voter: &Principal) -> bool {
        crate::planted!(CountVoterTwice => return false);
        self.votes.iter().any(|vote| vote.counts && vote.by.serial == voter.serial)
    }

    /// Whether a vote by `voter` would be a self-approval.
    pub(crate) fn benefits(&self, voter: &Principal) -> bool {
        match self.kind {
            RequestKind::Call | RequestKind::Mirror(_) => voter.serial == self.requester.serial,
            RequestKind::GrantProposal { beneficiary } => voter.serial == beneficiary,
            RequestKind::AdminProposal => false,
        }
    }

    /// Whether `voter` may vote on it. Peers vote only on the calls of this tenant's own agents.
    pub(crate) fn is_eligible(&self, voter: &Principal) -> bool {
        !self.benefits(voter)
            && self.verdict.terms.admits(voter)
            && voter.covers_namespace(&self.namespace)
            && !self.is_notify_only()
            && (self.kind == RequestKind::Call || !voter.name.is_peer())
    }
}

/// How many requests there are of each status, indexed by the status.
pub type StatusCounts = [u64; Status::ALL.len()];
