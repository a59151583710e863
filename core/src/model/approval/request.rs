//! The stored approval request. Its arguments and context can be large, so they are separate rows.

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Decision, Mode, Vote};
use crate::model::{Principal, PrincipalRef, Remember, Status, Verdict};
use crate::{Digest, Error, Id, Label, Name, Refusal, RefusalCode, Serial, Timestamp};

/// The `decided_by` of a request that a rule decided.
pub const DECIDED_BY_POLICY: Label = Label::from_static("policy");
/// The `decided_by` of a request that the node closed, for example at its deadline.
pub const DECIDED_BY_SWEEPER: Label = Label::from_static("sweeper");

/// A list reads the arguments of a request up to this [`Request::size`], in order to describe it.
pub(crate) const MAX_SIZE_READ_IN_LISTS: u64 = 16 << 10;

/// How many replay attempts are logged for one request. Without a limit, a caller could fill the log.
const MAX_LOGGED_REPLAYS: u8 = 10;

/// The most reminders for one request. Each adds to the feed and to the request's trail.
const MAX_REMINDERS: u8 = 100;

/// How many of the principals who could still approve are named.
const MAX_CANDIDATES: usize = 20;

#[derive(Clone, Debug, Encode, Decode)]
pub struct Request {
    #[n(0)]
    pub id: Id,
    #[n(1)]
    pub status: Status,
    #[n(2)]
    pub kind: RequestKind,

    // What was submitted. Only an erasure changes these fields.
    #[n(3)]
    pub action: Label,
    #[n(4)]
    pub namespace: Label,
    #[n(5)]
    pub agent_id: Label,
    #[n(6)]
    pub requester: PrincipalRef,
    #[n(7)]
    pub session: Label,
    #[n(8)]
    pub correlation_id: Option<Label>,
    #[n(9)]
    pub summary: Option<String>,
    #[n(10)]
    pub mode: Mode,
    #[cbor(n(11), with = "minicbor::bytes")]
    pub(crate) salt: [u8; 16],
    #[n(12)]
    pub digest: Digest,
    /// An unsalted hash of what a consume must present again.
    #[n(13)]
    pub(crate) fingerprint: Digest,
    /// A hash of the requester and its `Idempotency-Key`.
    #[n(14)]
    pub(crate) idempotency: Option<Id>,
    /// How many bytes it counts for against the quota `stored_bytes`.
    #[n(15)]
    pub size: u64,

    /// The policy version when it was submitted. `verdict` may come from a later version.
    #[n(16)]
    pub policy_version: u64,
    #[n(17)]
    pub verdict: Verdict,
    #[n(18)]
    pub votes: Vec<Vote>,
    /// What its latest approval rests on.
    #[n(19)]
    pub authority: Option<Authority>,
    /// The weakest mode that the requester or a voter chose.
    #[n(20)]
    pub effective_mode: Mode,

    #[n(21)]
    pub created_at: Timestamp,
    /// When it expires if it is pending. It applies again if the request loses its quorum.
    #[n(22)]
    pub(crate) pending_deadline: Timestamp,
    /// When it expires in its current status.
    #[n(23)]
    pub expires_at: Timestamp,
    /// The time under which it is in the table of deadlines. Only open requests have one.
    #[n(24)]
    pub(crate) scheduled_at: Option<Timestamp>,
    #[n(25)]
    pub resolution: Option<Resolution>,
    #[n(26)]
    pub release: Option<Release>,

    /// Whether it has ever been pending, and so is in the feed.
    #[n(27)]
    pub announced: bool,
    /// The peers that have been asked to vote on it.
    #[n(28)]
    pub(crate) asked_peers: Vec<Serial>,
    #[n(29)]
    pub(crate) logged_replays: u8,
    #[n(30)]
    pub trail: Trail,
    /// When its contents were erased. Its arguments are then `null`, and its salt and fingerprint are zero.
    #[n(31)]
    pub(crate) erased_at: Option<Timestamp>,
    /// An unsalted hash of its context, if it has one.
    #[n(32)]
    pub(crate) context_hash: Option<Digest>,
    /// Its [description](super::describe_call), if its arguments are too large to be read for a list.
    #[n(33)]
    pub(crate) description: Option<String>,
    /// The principals of the peers that refused it because their release does not know `context`.
    #[n(34)]
    pub(crate) outdated_peers: Option<Vec<Name>>,
    /// Set while it is pending because it has lost its quorum, or if it expired for that reason.
    #[n(35)]
    pub(crate) has_lost_quorum: Option<bool>,
    #[n(36)]
    pub(crate) escalated_at: Option<Timestamp>,
    #[n(37)]
    pub(crate) reminders: Option<Reminders>,
    /// The peers with `only_asked` that were asked to vote on it and no longer may. They still follow its status.
    #[n(38)]
    pub(crate) formerly_asked_peers: Option<Vec<Serial>>,
    /// Its key in the index of proposed changes, while it is an open proposal that has one.
    #[n(39)]
    pub(crate) change_identity: Option<Id>,
}

/// How often people have been told again that a request is waiting. An escalation counts as a reminder.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(crate) struct Reminders {
    #[n(0)]
    pub count: u8,
    #[n(1)]
    pub last_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum RequestKind {
    /// An agent's call.
    #[n(0)]
    Call,
    /// A proposed change to the tenant.
    #[n(1)]
    AdminProposal,
    /// A proposed grant, under the rule that the verdict names.
    #[n(2)]
    GrantProposal {
        #[n(0)]
        beneficiary: Serial,
    },
    /// The local copy of a peer's request.
    #[n(3)]
    Mirror(#[n(0)] Box<Mirror>),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Mirror {
    #[n(0)]
    pub origin: Origin,
    /// Whether we have sent the home an approval and not withdrawn it.
    #[n(1)]
    pub(crate) approval_sent: bool,
}

/// A mirrored request as its home tenant knows it. Policy conditions see this as `origin`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Origin {
    #[n(0)]
    pub peer: Name,
    #[n(1)]
    pub id: Id,
    #[n(2)]
    pub agent_id: Label,
    #[n(3)]
    pub digest: Digest,
    #[n(4)]
    pub status: Status,
    /// Whether the home asked for our vote. Otherwise it only notifies us.
    #[n(5)]
    pub answerable: bool,
}

/// What an approval rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Authority {
    #[n(0)]
    Policy,
    #[n(1)]
    Grant(#[n(0)] Id),
    #[n(2)]
    Votes,
    /// The home of a mirror reported that it approved the request.
    #[n(3)]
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
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Resolution {
    /// A principal, `policy`, `grant:<id>` or `sweeper`.
    #[n(0)]
    pub by: Label,
    #[n(1)]
    pub at: Timestamp,
    #[n(2)]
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
pub(crate) const RECEIPT_LIFETIME: u64 = 300;

/// The one consume that succeeded.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Release {
    #[n(0)]
    pub attempt: Label,
    #[n(1)]
    pub at: Timestamp,
    #[n(2)]
    pub mode: Mode,
    #[n(3)]
    pub approvers: Vec<Label>,
    #[n(4)]
    pub outcome: OutcomeState,
    #[n(5)]
    pub detail: Option<String>,
}

impl Release {
    pub fn receipt_expires_at(&self) -> Timestamp {
        Timestamp::from_seconds(self.at.seconds() + RECEIPT_LIFETIME)
    }
}

/// The positions of a request's entries in the audit log and of its events in the feed.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Trail {
    #[n(0)]
    pub audit: Vec<u64>,
    #[n(1)]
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

    pub fn is_erased(&self) -> bool {
        self.erased_at.is_some()
    }

    /// The refusal of anything that needs the contents of this request after they were erased.
    pub fn erased_conflict(&self) -> Error {
        let message = format!(
            "the request was {} and has since been erased, so it gives no receipt: \
             to run the call, submit it as a new request",
            self.status
        );
        self.conflict(RefusalCode::Erased, message)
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

    /// Whether its expiry, a vote's lapse, an escalation or a reminder is due and has not been recorded.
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
        let terms = &self.verdict.terms;
        let is_admitted =
            if self.is_escalated() { terms.admits_after_escalation(voter) } else { terms.admits(voter) };
        is_admitted
            && !self.benefits(voter)
            && voter.covers_namespace(&self.namespace)
            && !self.is_notify_only()
            && (self.kind == RequestKind::Call || !voter.name.is_peer())
    }

    pub(crate) fn awaits_vote_of(&self, voter: &Principal) -> bool {
        self.status == Status::Pending && self.is_eligible(voter) && !self.has_counted_vote_by(voter)
    }

    /// The first few of `voters` who could still approve.
    pub(crate) fn candidates<'a>(&self, voters: &'a [Principal]) -> impl Iterator<Item = &'a Principal> {
        voters.iter().filter(|voter| self.awaits_vote_of(voter)).take(MAX_CANDIDATES)
    }

    /// The furthest that a vote by `voter` can be remembered. A voter whom only an escalation admits decides
    /// this one request.
    pub(crate) fn remember_limit_for(&self, voter: &Principal) -> Remember {
        if self.needs_escalation_for(voter) { Remember::Once } else { self.verdict.terms.remember }
    }

    /// Whether `voter` may vote only because the request has been escalated.
    pub(crate) fn needs_escalation_for(&self, voter: &Principal) -> bool {
        self.is_escalated() && self.is_eligible(voter) && !self.verdict.terms.admits(voter)
    }

    pub(crate) fn is_escalated(&self) -> bool {
        self.verdict.terms.accepts_escalation(self.created_at, self.escalated_at)
    }

    /// When it is to be escalated. A proposed grant never is, because an escalated voter cannot grant.
    pub(crate) fn next_escalation(&self) -> Option<Timestamp> {
        let escalation = self.verdict.terms.escalation.as_ref()?;
        let is_waiting = self.status == Status::Pending && !self.is_proposal() && !self.is_escalated();
        is_waiting.then(|| self.created_at.plus_seconds(escalation.after))
    }

    pub(crate) fn next_reminder(&self) -> Option<Timestamp> {
        let interval = self.verdict.terms.remind_every?;
        let Reminders { count, last_at } =
            self.reminders.unwrap_or(Reminders { count: 0, last_at: self.created_at });
        (self.status == Status::Pending && count < MAX_REMINDERS).then(|| last_at.plus_seconds(interval))
    }

    /// Whether `peer` has ever been asked to vote on it.
    pub(crate) fn has_asked(&self, peer: &Principal) -> bool {
        self.asked_peers.iter().chain(self.formerly_asked_peers.iter().flatten()).any(|&it| it == peer.serial)
    }
}

/// How many requests there are of each status, indexed by the status.
pub type StatusCounts = [u64; Status::ALL.len()];
