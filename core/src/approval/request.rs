//! A request as it is stored. Its arguments are a row of their own, written once.

use serde::{Deserialize, Serialize};

use super::{Call, Mode, OutcomeState, Status, Vote};
use crate::federation::Origin;
use crate::identity::{Principal, Serial, Who};
use crate::policy::Verdict;
use crate::state::{View, table};
use crate::{Code, Digest, Id, Json, Label, Refusal, Result, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub id: Id,
    pub status: Status,
    pub kind: Kind,

    pub action: Label,
    pub namespace: Label,
    pub agent_id: Label,
    pub requester: Who,
    pub session: Label,
    pub correlation_id: Option<Label>,
    pub summary: Option<String>,
    pub mode: Mode,
    pub(crate) salt: [u8; 16],
    pub digest: Digest,
    pub(crate) fingerprint: Digest,
    pub(crate) idempotency: Option<Id>,
    /// What it counts for against `stored_bytes`.
    pub size: u64,

    /// The policy version at submit. `verdict` is the latest.
    pub policy_version: u64,
    pub verdict: Verdict,
    pub votes: Vec<Vote>,
    /// What it was last approved on.
    pub authority: Option<Authority>,
    pub effective_mode: Mode,

    pub created_at: Timestamp,
    /// When it expires if it is pending.
    pub(crate) deadline: Timestamp,
    pub expires_at: Timestamp,
    /// When the sweeper will next look at it.
    pub(crate) due: Option<Timestamp>,
    pub decided: Option<Decided>,
    pub release: Option<Release>,

    /// Whether it has been pending, and so is in the feed.
    pub announced: bool,
    /// The peers that have been asked for their vote.
    pub(crate) asked: Vec<Serial>,
    pub(crate) replays: u8,
    pub trail: Trail,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// An agent's call.
    Call,
    /// A proposal to change the tenant.
    Admin,
    /// A proposal of a grant under the rule in the verdict.
    Grant { beneficiary: Serial },
    /// A peer's call.
    Mirror(Box<Origin>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Authority {
    Policy,
    Grant(Id),
    Votes,
    /// The word of a mirror's home.
    Home,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decided {
    /// A principal, `policy`, `grant:<id>` or `sweeper`.
    pub by: Label,
    pub at: Timestamp,
    pub reason: Option<String>,
}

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

/// Where the audit log and the feed speak of a request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trail {
    pub audit: Vec<u64>,
    pub feed: Vec<u64>,
}

impl Request {
    pub fn salt(&self) -> String {
        hex::encode(self.salt)
    }

    pub fn is_proposal(&self) -> bool {
        matches!(self.kind, Kind::Admin | Kind::Grant { .. })
    }

    pub fn is_visible_to(&self, reader: &Principal) -> bool {
        reader.sees(self.requester.serial, &self.namespace)
    }

    /// Whether a deadline, its own or a vote's, has passed and is not yet recorded.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// Whether a replay against it would still be logged.
    pub fn logs_replays(&self) -> bool {
        self.replays < super::lifecycle::REPLAY_LIMIT
    }

    pub fn arguments(&self, view: View<'_>) -> Result<Json> {
        view.expect(table::ARGUMENTS, &self.id)
    }

    /// The call as policy sees it.
    pub fn call(&self, view: View<'_>) -> Result<Call> {
        Ok(Call {
            action: self.action.clone(),
            arguments: self.arguments(view)?,
            namespace: self.namespace.clone(),
            agent_id: self.agent_id.clone(),
            requested_by: self.requester.name.to_label(),
            mode: self.mode,
            origin: self.origin().map(Json::of).transpose()?,
        })
    }

    /// A conflict with this request's state.
    pub(crate) fn conflict<T>(&self, code: Code, message: impl Into<String>) -> Result<T> {
        Err(code.because(message).with_status(self.status))
    }

    /// What does not exist and what may not be seen get the same answer.
    pub fn unknown() -> Refusal {
        Code::NotFound.because("there is no such request: check its id")
    }
}

pub fn find(view: View<'_>, id: Id) -> Result<Option<Request>> {
    match view.get(table::OPEN, &id)? {
        Some(open) => Ok(Some(open)),
        None => view.get(table::CLOSED, &id),
    }
}

pub fn find_visible(view: View<'_>, reader: &Principal, id: Id) -> Result<Request> {
    find(view, id)?.filter(|request| request.is_visible_to(reader)).ok_or_else(Request::unknown)
}
