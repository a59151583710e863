//! Checks that each logged vote is exactly what its voter signed.

use super::principals::{CheckedSignature, SignedBody};
use super::quorum::LoggedApproval;
use super::{Replay, Subject, required};
use crate::Id;
use crate::api::parse_ballot;
use crate::base::text::quote;
use crate::model::{Ballot, Decision, Entry, PEER_METHOD, PeerVote};
use crate::verify::{Checked, VotingKey};

/// The proposals whose signed bodies can hold a secret.
const ACTIONS_WITH_SECRETS: [&str; 2] = ["countersign.webhook.set", "countersign.sso.set"];

impl Replay {
    pub(super) fn replay_vote(&mut self, entry: &Entry) -> Checked {
        let subject = Subject::of(entry)?;
        let decision = *required(&entry.decision, "decision")?;
        let mode = entry.mode.unwrap_or_default();
        let request = self.open_requests.get(subject.id)?;
        request.check_digest(subject.digest)?;

        let body = if ACTIONS_WITH_SECRETS.contains(&request.call.action.as_str()) {
            SignedBody::MayBeWithheld
        } else {
            SignedBody::Required
        };
        let signature = self.principals.check_signature(entry, body, &mut self.statistics.votes)?;
        let by = signature.by;
        let is_proposers_signature = request.call.is_proposal()
            && request.call.requested_by == *by
            && request.progress.is_none()
            && signature.evidence.target.starts_with('/');

        let ballot = if self.principals.get(by)?.name.is_peer() {
            self.check_peer_signed(&signature, subject, PeerVote::new(decision, mode))?;
            Ballot { decision, mode, ..Ballot::PLAIN_APPROVAL }
        } else if is_proposers_signature {
            // The proposer signed the change itself. It is compared with the change that is made.
            self.proposer_signatures.insert(subject.id, signature.evidence.clone());
            Ballot::PLAIN_APPROVAL
        } else {
            signed_ballot(&signature, subject.id)?
        };
        if ballot.digest.is_some_and(|signed| signed != subject.digest) {
            return Err(format!("{by} signed another digest"));
        }
        if ballot.decision != decision || ballot.mode != mode {
            return Err(format!(
                "it says {decision} ({mode}), but {by} signed {} ({})",
                ballot.decision, ballot.mode
            ));
        }

        self.count_vote_of_key(&signature);
        let progress = self.open_requests.progress_mut(subject.id)?;
        progress.approvals.retain(|earlier| earlier.by != *by);
        match decision {
            Decision::Approve => {
                // Most requests get one or two approvals, and a vector would otherwise grow to four.
                progress.approvals.reserve_exact(1);
                progress.approvals.push(LoggedApproval::new(&signature, &ballot, entry.at));
            }
            Decision::Deny => progress.denied_by = Some(by.clone()),
        }
        Ok(())
    }

    pub(super) fn replay_withdrawal(&mut self, entry: &Entry) -> Checked {
        let subject = Subject::of(entry)?;
        let signature =
            self.principals.check_signature(entry, SignedBody::Required, &mut self.statistics.votes)?;
        self.open_requests
            .progress_mut(subject.id)?
            .approvals
            .retain(|approval| approval.by != *signature.by);
        self.check_peer_signed(&signature, subject, PeerVote::Withdraw)
    }

    /// Checks that a peer signed this vote, for this request of this tenant.
    fn check_peer_signed(
        &mut self,
        signature: &CheckedSignature<'_>,
        subject: Subject,
        vote: PeerVote,
    ) -> Checked {
        let peer_key = signature.credential.public_key;
        let named_home_key = signature.evidence.body.as_deref().and_then(PeerVote::home_key_in);
        let home_key = named_home_key.filter(|&key| self.tenant_keys.confirm_current(key));
        let expected = peer_key
            .zip(home_key)
            .map(|(peer_key, home_key)| vote.signed_text(peer_key, home_key, subject.id, subject.digest));
        if !signature.verified
            || expected.is_none()
            || signature.evidence.method != PEER_METHOD
            || signature.evidence.body != expected
        {
            return Err(format!("{} did not sign {vote} for this request and digest", signature.by));
        }
        Ok(())
    }

    fn count_vote_of_key(&mut self, signature: &CheckedSignature<'_>) {
        let Some(public_key) = signature.credential.public_key else { return };
        let key =
            self.statistics.keys.entry((signature.by.clone(), public_key)).or_insert_with(|| VotingKey {
                principal: signature.by.clone(),
                public_key,
                issued_by: signature.credential.issued_by.clone(),
                votes: 0,
            });
        key.votes += 1;
    }
}

/// The ballot in the API call that a person signed, which must be a decision on the request `id`.
fn signed_ballot(signature: &CheckedSignature<'_>, id: Id) -> Checked<Ballot> {
    let CheckedSignature { by, evidence, credential, .. } = signature;
    if evidence.method != "POST" || evidence.target.parse() != Ok(id) {
        return Err(format!("{by} signed something other than a decision on this request"));
    }
    let body = required(&evidence.body, "evidence.body")?;
    parse_ballot(body.as_bytes(), credential.public_key.is_some())
        .map_err(|refusal| format!("what {by} signed is not a decision: {}", quote(&refusal.message)))
}
