//! Replaying the requests of a log: each vote is what was signed, and each release had authority.
//!
//! The quorum that a release needed is taken from the logged policy, never from its own entry.

use std::collections::BTreeMap;

use super::change::{Carried, GRANT_ACTION, Standing};
use super::open::{Ask, Open, OpenRequests};
use super::people::{People, Signed};
use super::quorum::{Approval, Claim};
use super::{Checked, Releases, Signatures, VotingKey, ensure, need};
use crate::approval::{Authority, Ballot, Call, Decision};
use crate::audit::{AuditEvent, Entry};
use crate::federation::{PEER_METHOD, Stance, vote_text};
use crate::identity::{Evidence, PublicKey};
use crate::name::quote;
use crate::policy::{Effect, Policy, Verdict};
use crate::{Digest, Id, Json, Label};

/// The one proposal whose signed call holds a secret.
const WEBHOOK_ACTION: &str = "countersign.webhook.set";

pub(super) struct History {
    tenant_key: PublicKey,
    pub people: People,
    pub policy: Policy,
    pub grants: BTreeMap<Id, Standing>,
    pub open: OpenRequests,
    /// The signed calls that made the open proposals, where they count as votes.
    proposed: BTreeMap<Id, Evidence>,
    /// The proposal that the entry before carried.
    pub carried: Option<Carried>,

    pub votes: Signatures,
    pub changes: Signatures,
    pub releases: Releases,
    pub keys: BTreeMap<(Label, PublicKey), VotingKey>,
}

fn subject(entry: &Entry) -> Checked<(Id, Digest)> {
    Ok((*need(&entry.request_id, "request_id")?, *need(&entry.digest, "digest")?))
}

fn same_digest(request: &Open, digest: Digest) -> Checked {
    ensure(request.digest == digest, || "its digest is not the one that the request was made with".into())
}

impl History {
    pub fn new(tenant_key: PublicKey) -> Self {
        Self {
            tenant_key,
            people: People::default(),
            policy: Policy::default(),
            grants: BTreeMap::new(),
            open: OpenRequests::default(),
            proposed: BTreeMap::new(),
            carried: None,
            votes: Signatures::default(),
            changes: Signatures::default(),
            releases: Releases::default(),
            keys: BTreeMap::new(),
        }
    }

    pub fn replay(&mut self, entry: &Entry) -> Checked {
        use AuditEvent::*;
        let carried = self.carried.take();
        match entry.event {
            RequestCreated => self.create(entry),
            DecisionRecorded => self.vote(entry),
            DecisionWithdrawn => self.withdraw(entry),
            QuorumMet => self.approve(entry),
            Consumed => self.release(entry),
            Denied | Cancelled | Expired => {
                let (id, digest) = subject(entry)?;
                self.proposed.remove(&id);
                same_digest(&self.open.close(id)?, digest)
            }
            _ => self.change(entry, carried),
        }
    }

    fn create(&mut self, entry: &Entry) -> Checked {
        let (id, digest) = subject(entry)?;
        let ask = Ask {
            by: need(&entry.by, "by")?.clone(),
            agent_id: need(&entry.agent_id, "agent_id")?.clone(),
            action: need(&entry.action, "action")?.clone(),
            namespace: need(&entry.namespace, "namespace")?.clone(),
            mode: *need(&entry.mode, "mode")?,
        };
        self.open.add(id, digest, ask)
    }

    /// Checks that a peer signed this stance, on this request of this tenant.
    fn peer_signed(&self, signed: &Signed<'_>, (id, digest): (Id, Digest), stance: Stance) -> Checked {
        let text = signed.held.key.map(|key| vote_text(key, self.tenant_key, id, digest, stance));
        ensure(
            signed.verified && signed.evidence.method == PEER_METHOD && signed.evidence.body == text,
            || format!("{} did not sign {stance} for this request and digest", signed.by),
        )
    }

    fn vote(&mut self, entry: &Entry) -> Checked {
        let ((id, digest), decision) = (subject(entry)?, *need(&entry.decision, "decision")?);
        let request = self.open.find(id)?;
        same_digest(request, digest)?;
        let signed =
            self.people.signer_of(entry, request.ask.action.as_str() == WEBHOOK_ACTION, &mut self.votes)?;
        let (by, evidence, mode) = (signed.by, signed.evidence, entry.mode.unwrap_or_default());
        let by_proposer = request.ask.is_proposal() && request.ask.by == *by && request.course.is_none();

        let ballot = if self.people.principal(by)?.name.is_peer() {
            self.peer_signed(&signed, (id, digest), Stance::of(decision, mode))?;
            Ballot { decision, mode, ..Ballot::PLAIN_APPROVAL }
        } else if by_proposer && evidence.target.starts_with('/') {
            // It signed the change itself, which is compared with the one that is made.
            self.proposed.insert(id, evidence.clone());
            Ballot::PLAIN_APPROVAL
        } else {
            ensure(evidence.method == "POST" && evidence.target.parse() == Ok(id), || {
                format!("{by} signed something other than a decision on this request")
            })?;
            let ballot =
                Ballot::read(need(&evidence.body, "evidence.body")?.as_bytes(), signed.held.key.is_some());
            ballot.map_err(|refusal| {
                format!("what {by} signed is not a decision: {}", quote(&refusal.message))
            })?
        };
        ensure(ballot.digest.is_none_or(|named| named == digest), || format!("{by} signed another digest"))?;
        ensure((ballot.decision, ballot.mode) == (decision, mode), || {
            format!("it says {decision} ({mode}), but {by} signed {} ({})", ballot.decision, ballot.mode)
        })?;

        if let Some(public_key) = signed.held.key {
            let (principal, issued_by) = (by.clone(), signed.held.issued_by.clone());
            let unused = VotingKey { principal, public_key, issued_by, votes: 0 };
            self.keys.entry((by.clone(), public_key)).or_insert(unused).votes += 1;
        }
        let course = self.open.course(id)?;
        course.approvals.retain(|earlier| earlier.by != *by);
        match decision {
            Decision::Approve => {
                course.approvals.reserve_exact(1);
                course.approvals.push(Approval::new(&signed, &ballot, entry.at));
            }
            Decision::Deny => course.denied_by = Some(by.clone()),
        }
        Ok(())
    }

    fn withdraw(&mut self, entry: &Entry) -> Checked {
        let (id, digest) = subject(entry)?;
        let signed = self.people.signer_of(entry, false, &mut self.votes)?;
        self.open.course(id)?.approvals.retain(|approval| approval.by != *signed.by);
        self.peer_signed(&signed, (id, digest), Stance::Withdraw)
    }

    fn approve(&mut self, entry: &Entry) -> Checked {
        let id = subject(entry)?.0;
        if let Authority::Grant(grant) = authority_of(entry)? {
            self.open.course(id)?.grant = Some(grant);
            self.grants.get_mut(&grant).map_or(Ok(()), Standing::charge)?;
        }
        self.authorised(entry, self.open.find(id)?).map(drop)
    }

    fn release(&mut self, entry: &Entry) -> Checked {
        let id = subject(entry)?.0;
        let (request, call) = (self.open.close(id)?, self.proposed.remove(&id));
        let (authority, verified) = self.authorised(entry, &request)?;
        ensure(request.ask.is_mirror() == (authority == Authority::Home), || {
            "a peer's request was released here, which only its home may do".into()
        })?;
        self.releases.on_unchecked_votes += u64::from(!verified);
        match authority {
            Authority::Votes => self.releases.by_votes += 1,
            Authority::Grant(_) => self.releases.by_grant += 1,
            Authority::Policy => self.releases.by_policy += 1,
            Authority::Home => {}
        }
        self.carried = request.ask.is_proposal().then_some(Carried { id, request, call });
        Ok(())
    }

    /// What the policy in force says under the rule that an entry names.
    fn verdict(&self, ask: &Ask, rule: &Label) -> Checked<Verdict> {
        let verdict = match ask.action.as_str() {
            GRANT_ACTION => Some(self.policy.judge_grant(rule)),
            _ if ask.is_proposal() => Some(self.policy.judge_admin()),
            _ => {
                let call = Call {
                    action: ask.action.clone(),
                    arguments: Json::default(),
                    namespace: ask.namespace.clone(),
                    agent_id: ask.agent_id.clone(),
                    requested_by: ask.by.clone(),
                    mode: ask.mode,
                    origin: ask.is_mirror().then(Json::default),
                };
                self.policy.could_reach(rule, &call)
            }
        };
        verdict.filter(|verdict| verdict.effect != Effect::Deny).ok_or_else(|| {
            format!(
                "the policy in force does not let {} through by the rule {}",
                quote(&ask.action),
                quote(rule)
            )
        })
    }

    /// Checks what an approval or a release rests on. Says whether all its signatures were verified.
    fn authorised(&self, entry: &Entry, request: &Open) -> Checked<(Authority, bool)> {
        let (ask, authority) = (&*request.ask, authority_of(entry)?);
        same_digest(request, subject(entry)?.1)?;
        if authority == Authority::Home {
            ensure(ask.is_mirror(), || {
                "it rests on a peer's word, but the request is this tenant's own".into()
            })?;
            return Ok((authority, true));
        }
        if let Some(voter) = request.course.as_ref().and_then(|course| course.denied_by.as_ref()) {
            return Err(format!("{voter} had denied the request"));
        }
        let (rule, mode) = (need(&entry.rule, "rule")?, *need(&entry.mode, "mode")?);
        ensure(mode <= ask.mode, || "it allows execution, but only a simulation was asked for".into())?;
        let verdict = self.verdict(ask, rule)?;
        let claim = Claim {
            terms: &verdict.terms,
            approvers: need(&entry.approvers, "approvers")?,
            requester: (!ask.is_proposal()).then_some(&ask.by),
            namespace: &ask.namespace,
            mode,
            at: entry.at,
        };
        let verified = match authority {
            Authority::Grant(id) => {
                let charged = request.course.as_ref().is_some_and(|course| course.grant == Some(id));
                let grant = self.grants.get(&id).filter(|_| charged && !ask.is_proposal());
                let grant =
                    grant.ok_or_else(|| format!("the grant {id} had ended, or was never given for it"))?;
                claim.check(grant.covering(ask, rule, entry.at)?, &self.people)?
            }
            Authority::Policy if verdict.effect == Effect::Allow => true,
            Authority::Policy => {
                return Err(format!("it rests on the rule {}, which asks people", quote(rule)));
            }
            _ => claim.check(request.approvals(), &self.people)?,
        };
        Ok((authority, verified))
    }
}

fn authority_of(entry: &Entry) -> Checked<Authority> {
    let label = need(&entry.authority, "authority")?;
    let grant = label.split_once(':').and_then(|(_, id)| id.parse().ok()).map(Authority::Grant);
    let mut known = [Authority::Votes, Authority::Policy, Authority::Home].into_iter().chain(grant);
    known
        .find(|authority| authority.label() == *label)
        .ok_or_else(|| format!("{} is no authority", quote(label)))
}
