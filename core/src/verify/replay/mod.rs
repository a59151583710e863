//! Replays proven audit entries, and checks that each one had authority at its point in the log.
//!
//! `changes` replays what authority comes from: the policy, principals, peers, credentials and grants.
//! `votes` and `releases` replay what happens to requests. An entry that fails a check is reported, and the
//! replay continues.

mod changes;
mod excerpt;
mod grants;
mod open_requests;
mod principals;
mod quorum;
mod releases;
mod sso;
mod tenant_keys;
mod votes;

use std::collections::{BTreeMap, BTreeSet};

use self::grants::LiveGrant;
use self::open_requests::{LoggedCall, OpenRequest, OpenRequests};
use self::principals::Principals;
use self::sso::SsoState;
pub(super) use self::tenant_keys::{CheckpointSignature, TenantKeys};
use super::{Checked, Releases, Signatures, VotingKey};
use crate::base::PublicKey;
use crate::model::{AuditEvent, Entry, SignatureEvidence};
use crate::policy::Policy;
use crate::{Digest, Id, Label};

pub(super) struct Replay {
    pub tenant_keys: TenantKeys,
    principals: Principals,
    sso: SsoState,
    policy: Policy,
    grants: BTreeMap<Id, LiveGrant>,
    /// The suspended principals. `None` stands for every agent of the tenant.
    suspended: BTreeSet<Option<Label>>,
    open_requests: OpenRequests,
    /// The signed API call that created each open proposal, if it counted as a vote.
    proposer_signatures: BTreeMap<Id, SignatureEvidence>,
    /// The proposal that the previous entry consumed. Its change must be the next entry.
    passed_proposal: Option<PassedProposal>,
    /// Whether anyone has signed or submitted anything.
    is_in_use: bool,
    pub statistics: Statistics,
}

#[derive(Default)]
pub(super) struct Statistics {
    pub votes: Signatures,
    pub changes: Signatures,
    pub releases: Releases,
    pub keys: BTreeMap<(Label, PublicKey), VotingKey>,
}

struct PassedProposal {
    id: Id,
    request: OpenRequest,
    proposer_signature: Option<SignatureEvidence>,
}

/// The request that an entry is about.
#[derive(Clone, Copy)]
struct Subject {
    id: Id,
    digest: Digest,
}

impl Subject {
    fn of(entry: &Entry) -> Checked<Self> {
        Ok(Self {
            id: *required(&entry.request_id, "request_id")?,
            digest: *required(&entry.digest, "digest")?,
        })
    }
}

/// A field that this kind of entry must have.
fn required<'a, T>(field: &'a Option<T>, name: &str) -> Checked<&'a T> {
    field.as_ref().ok_or_else(|| format!("it lacks `{name}`"))
}

impl Replay {
    pub fn new(tenant_keys: TenantKeys) -> Self {
        Self {
            tenant_keys,
            principals: Principals::default(),
            sso: SsoState::default(),
            policy: Policy::default(),
            grants: BTreeMap::new(),
            suspended: BTreeSet::new(),
            open_requests: OpenRequests::default(),
            proposer_signatures: BTreeMap::new(),
            passed_proposal: None,
            is_in_use: false,
            statistics: Statistics::default(),
        }
    }

    pub fn apply(&mut self, entry: &Entry) -> Checked {
        let passed_proposal = self.passed_proposal.take();
        self.is_in_use |= entry.evidence.is_some() || entry.request_id.is_some();
        match entry.event {
            AuditEvent::RequestCreated => self.open_request(entry),
            AuditEvent::DecisionRecorded => self.replay_vote(entry),
            AuditEvent::DecisionWithdrawn => self.replay_withdrawal(entry),
            AuditEvent::Escalated => self.escalate(entry),
            AuditEvent::QuorumMet => self.replay_approval(entry),
            AuditEvent::Consumed => self.replay_release(entry),
            AuditEvent::Denied | AuditEvent::Cancelled | AuditEvent::Expired => self.close_request(entry),
            _ => self.replay_change(entry, passed_proposal),
        }
    }

    fn open_request(&mut self, entry: &Entry) -> Checked {
        let Subject { id, digest } = Subject::of(entry)?;
        let call = LoggedCall {
            requested_by: required(&entry.by, "by")?.clone(),
            agent_id: required(&entry.agent_id, "agent_id")?.clone(),
            action: required(&entry.action, "action")?.clone(),
            namespace: required(&entry.namespace, "namespace")?.clone(),
            mode: *required(&entry.mode, "mode")?,
        };
        self.open_requests.insert(id, digest, call, entry.at)
    }

    /// An escalation that came too early is found when a vote relies on it, under the rule that is then in force.
    fn escalate(&mut self, entry: &Entry) -> Checked {
        let Subject { id, digest } = Subject::of(entry)?;
        self.open_requests.progress_mut(id)?.escalated_at = Some(entry.at);
        self.open_requests.get(id)?.check_digest(digest)
    }

    fn close_request(&mut self, entry: &Entry) -> Checked {
        let Subject { id, digest } = Subject::of(entry)?;
        self.proposer_signatures.remove(&id);
        self.open_requests.remove(id)?.check_digest(digest)
    }
}
