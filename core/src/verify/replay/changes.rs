//! Replays the changes to the policy, principals, peers, credentials, suspensions and signing key, and the erasures.
//!
//! An erasure, a resumption, or a change to the policy, a principal or a peer, must rest on an owner's signature, or on a
//! proposal if `[admin]` requires one. A policy must also be the very text that its author signed. A change
//! takes effect in the replay even if it fails these checks, so that one forged entry is reported once.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::principals::SignedBody;
use super::quorum::{LoggedApproval, QuorumClaim};
use super::{PassedProposal, Replay, Subject, required};
use crate::api::{KeySuccession, RotateKeyBody, erase_path};
use crate::base::json::parse_body;
use crate::base::text::quote;
use crate::model::{
    AuditEvent, Ballot, Entry, LoggedPolicy, Mode, NODE_OPERATOR, PeerSettings, RESERVED_ACTION_PREFIX, Role,
    SignatureEvidence,
};
use crate::policy::Policy;
use crate::verify::Checked;
use crate::{Label, Name, Pattern};

/// The node creates a tenant's first principals, `admin` and perhaps `agent`, within this many entries.
const BOOTSTRAP_ENTRIES: u64 = 3;

/// The `change` field of most administrative entries.
#[derive(Deserialize)]
pub(super) struct LoggedChange<T> {
    pub name: Name,
    pub after: T,
}

fn signed_body_of(entry: &Entry) -> SignedBody {
    match entry.event {
        AuditEvent::WebhookSet | AuditEvent::SsoSet => SignedBody::MayBeWithheld,
        _ => SignedBody::Required,
    }
}

/// The principal that an entry suspends or resumes, or `None` for every agent.
fn suspension_target(entry: &Entry) -> Checked<Option<Label>> {
    #[derive(Deserialize)]
    struct Target {
        name: Label,
    }
    let Target { name } = parse_change(entry)?;
    Ok(matches!(entry.event, AuditEvent::PrincipalSuspended | AuditEvent::PrincipalResumed).then_some(name))
}

pub(super) fn parse_change<T: DeserializeOwned>(entry: &Entry) -> Checked<T> {
    serde_json::from_str(required(&entry.change, "change")?.as_str())
        .map_err(|error| format!("its change cannot be read: {}", quote(&error.to_string())))
}

/// The signatures that a change rests on.
pub(super) struct LoggedAuthorization {
    pub approvals: Vec<LoggedApproval>,
    /// The author's signed API call. The log lacks it if the author proposed the change but could not vote.
    authors_signature: Option<SignatureEvidence>,
}

impl LoggedAuthorization {
    /// Checks that the author signed an API call to this route, with a body that asks for the change.
    pub fn check_author_signed(
        &self,
        method: &str,
        path: &str,
        asks_for_change: impl FnOnce(&str) -> bool,
    ) -> Checked {
        let Some(signed) = &self.authors_signature else { return Ok(()) };
        // An id in a path may be written in either case.
        if signed.method == method
            && signed.target.eq_ignore_ascii_case(path)
            && signed.body.as_deref().is_some_and(asks_for_change)
        {
            return Ok(());
        }
        Err("its change is not the one that was signed".into())
    }
}

impl Replay {
    pub(super) fn replay_change(&mut self, entry: &Entry, proposal: Option<PassedProposal>) -> Checked {
        match entry.event {
            AuditEvent::PolicySet => self.set_policy(entry, proposal),
            AuditEvent::PrincipalSet => self.set_principal(entry, proposal),
            AuditEvent::PeerSet => self.set_peer(entry, proposal),
            AuditEvent::PrincipalDeleted | AuditEvent::PeerDeleted => self.delete_principal(entry),
            AuditEvent::CredentialIssued => self.principals.issue_credential(entry),
            AuditEvent::CredentialRevoked => self.principals.revoke_credential(entry),
            AuditEvent::PrincipalSuspended | AuditEvent::TenantSuspended => {
                self.suspended.insert(suspension_target(entry)?);
                self.check_signature_if_present(entry)
            }
            AuditEvent::PrincipalResumed | AuditEvent::TenantResumed => {
                self.suspended.remove(&suspension_target(entry)?);
                self.check_admin_authorization(entry, proposal, "agent.resume").map(drop)
            }
            AuditEvent::SsoSet => self.set_sso(entry, proposal, "sso.set"),
            AuditEvent::SsoDeleted => self.set_sso(entry, proposal, "sso.delete"),
            AuditEvent::SsoLinked => self.link_sso(entry, proposal, "sso.link"),
            AuditEvent::SsoUnlinked => self.link_sso(entry, proposal, "sso.unlink"),
            AuditEvent::SsoSignIn => self.replay_sign_in(entry),
            AuditEvent::Erased => self.check_erasure(entry, proposal),
            AuditEvent::KeyRotated => self.rotate_key(entry, proposal),
            AuditEvent::GrantCreated => self.create_grant(entry, proposal),
            AuditEvent::GrantRevoked | AuditEvent::GrantEnded => {
                self.grants.remove(required(&entry.grant, "grant")?);
                self.check_signature_if_present(entry)
            }
            _ => self.check_signature_if_present(entry),
        }
    }

    fn set_policy(&mut self, entry: &Entry, proposal: Option<PassedProposal>) -> Checked {
        // The node's operator can give a tenant its policy along with its first credential.
        if !self.is_in_use && entry.by == Some(NODE_OPERATOR) {
            return self.adopt_policy(entry).map(drop);
        }
        let authorization = self.check_admin_authorization(entry, proposal, "policy.set");
        let text = self.adopt_policy(entry)?;
        authorization?.check_author_signed("PUT", "/api/v1/policy", |body| body == text)
    }

    /// Puts the entry's policy in force, and returns its text.
    pub(super) fn adopt_policy(&mut self, entry: &Entry) -> Checked<String> {
        let LoggedPolicy { after: text, denials_ignore_case } = parse_change(entry)?;
        let mut policy = Policy::compile_stored(&text, 0)
            .map_err(|refusal| format!("its policy cannot be read: {}", quote(&refusal.message)))?;
        if !denials_ignore_case {
            policy = policy.with_exact_denials();
        }

        // The grants of a changed rule end now, although their own entries may come later.
        if !self.grants.is_empty() {
            let before = self.policy.summary();
            let after = policy.summary();
            let is_unchanged = |rule: &_| before.fingerprint_of(rule) == after.fingerprint_of(rule);
            self.grants.retain(|_, grant| is_unchanged(&grant.snapshot.rule));
        }
        self.policy = policy;
        Ok(text)
    }

    fn set_principal(&mut self, entry: &Entry, proposal: Option<PassedProposal>) -> Checked {
        let is_bootstrap = entry.index < BOOTSTRAP_ENTRIES && entry.by.is_none();
        let authorized = if is_bootstrap {
            Ok(())
        } else {
            self.check_admin_authorization(entry, proposal, "principal.set").map(drop)
        };
        let LoggedChange { name, after } = parse_change(entry)?;
        self.principals.set(name, after);
        authorized
    }

    fn set_peer(&mut self, entry: &Entry, proposal: Option<PassedProposal>) -> Checked {
        let authorized = self.check_admin_authorization(entry, proposal, "peer.set").map(drop);
        let LoggedChange::<PeerSettings> { name, after } = parse_change(entry)?;
        self.principals.set(name.as_peer(), after.principal_settings());
        authorized
    }

    fn rotate_key(&mut self, entry: &Entry, proposal: Option<PassedProposal>) -> Checked {
        let succession: KeySuccession = parse_change(entry)?;
        self.tenant_keys.rotate(entry, &succession)?;

        // The master key leaves no signature. The report lists each rotation with who made it.
        if entry.by == Some(NODE_OPERATOR) && entry.credential.is_none() {
            return Ok(());
        }
        let asks_for_it = |body: &str| {
            parse_body::<RotateKeyBody>(body.as_bytes()).is_ok_and(|body| body.leaked == succession.leaked)
        };
        let authorization = self.check_admin_authorization(entry, proposal, "identity.rotate")?;
        authorization.check_author_signed("POST", "/api/v1/identity/rotate", asks_for_it)
    }

    fn delete_principal(&mut self, entry: &Entry) -> Checked {
        let signed = self.check_signature_if_present(entry);
        let LoggedChange { name, after: () } = parse_change(entry)?;
        let principal = if entry.event == AuditEvent::PeerDeleted { name.as_peer() } else { name };
        self.principals.delete(&principal);
        self.sso.set_link(&principal, None);
        self.suspended.remove(&Some(principal.to_label()));
        self.grants.retain(|_, grant| grant.snapshot.principal != principal.to_label());
        signed
    }

    fn check_erasure(&mut self, entry: &Entry, proposal: Option<PassedProposal>) -> Checked {
        let id = Subject::of(entry)?.id;
        let authorization = self.check_admin_authorization(entry, proposal, "approval.erase")?;
        authorization.check_author_signed("POST", &erase_path(id), |_| true)?;
        if self.open_requests.get(id).is_ok() {
            return Err("it erases a request that was still open".into());
        }
        Ok(())
    }

    /// For the changes that give nobody any authority.
    fn check_signature_if_present(&mut self, entry: &Entry) -> Checked {
        if entry.evidence.is_some() {
            self.principals.check_signature(entry, signed_body_of(entry), &mut self.statistics.changes)?;
        }
        Ok(())
    }

    /// Finds what a change rests on: its author's signature, or the proposal of `action` that just passed.
    pub(super) fn check_authorization(
        &mut self,
        entry: &Entry,
        proposal: Option<PassedProposal>,
        action: &str,
    ) -> Checked<LoggedAuthorization> {
        let Some(id) = entry.proposal else {
            let signature = self.principals.check_signature(
                entry,
                signed_body_of(entry),
                &mut self.statistics.changes,
            )?;
            return Ok(LoggedAuthorization {
                approvals: vec![LoggedApproval::new(&signature, &Ballot::PLAIN_APPROVAL, entry.at)],
                authors_signature: Some(signature.evidence.clone()),
            });
        };
        let proposal = proposal
            .filter(|proposal| proposal.id == id && proposal.request.call.action.as_str() == action)
            .ok_or_else(|| format!("the proposal {id} was not just carried, or was of something else"))?;
        Ok(LoggedAuthorization {
            approvals: proposal.request.approvals().to_vec(),
            authors_signature: proposal.proposer_signature,
        })
    }

    /// Also checks that the author was an owner, and that `[admin]` was met.
    pub(super) fn check_admin_authorization(
        &mut self,
        entry: &Entry,
        proposal: Option<PassedProposal>,
        action_suffix: &str,
    ) -> Checked<LoggedAuthorization> {
        let action = format!("{RESERVED_ACTION_PREFIX}{action_suffix}");
        let authorization = self.check_authorization(entry, proposal, &action)?;
        let author = required(&entry.by, "by")?;
        if !self.principals.get(author)?.has_role(Role::Owner) {
            return Err(format!("{author} was not an owner"));
        }

        // The quorum of a proposal was checked when its request was consumed.
        if entry.proposal.is_none() {
            let author_alone = QuorumClaim {
                terms: &self.policy.terms_for_owner_alone(),
                approvers: std::slice::from_ref(author),
                requester: None,
                namespace: &Pattern::ANY,
                mode: Mode::Execute,
                at: entry.at,
                is_escalated: false,
            };
            author_alone.check(&authorization.approvals, &self.principals)?;
        }
        Ok(authorization)
    }
}
