//! Who may ask for each change, and whose votes it then needs.

use crate::base::text::quote;
use crate::model::{
    Caller, Change, Effect, GrantTerms, NodeOperator, Principal, RequestKind, Role, TenantUpdate, Verdict,
};
use crate::state::{Txn, table};
use crate::{Error, Id, Label, Name, Pattern, RefusalCode, Result};

pub(super) enum Requirement {
    AuthorAlone,
    Quorum(Box<ProposalQuorum>),
}

/// Who has to approve a proposal.
pub(super) struct ProposalQuorum {
    pub kind: RequestKind,
    pub verdict: Verdict,
    /// The text of a pattern, so that only principals who cover the whole pattern can see it and vote.
    pub namespace: Label,
}

impl ProposalQuorum {
    /// No proposal is needed if the author's own signature meets the quorum.
    fn unless_met_by(self, author: &Principal) -> Requirement {
        let terms = &self.verdict.terms;
        let is_met = terms.admits(author) && terms.is_met_by(&[author]);
        if is_met { Requirement::AuthorAlone } else { Requirement::Quorum(Box::new(self)) }
    }
}

/// Refuses an author who may not ask for `change`, and otherwise says whose votes it needs.
pub(super) fn check(txn: &Txn<'_>, change: &Change, author: &Caller) -> Result<Requirement> {
    let author = &author.principal;
    match change {
        // Anyone may manage their own devices.
        Change::Invite { principal, .. }
        | Change::WithdrawInvite { principal, .. }
        | Change::LabelCredential { principal, .. }
        | Change::RevokeCredential { principal, .. }
            if *principal == author.name =>
        {
            Ok(Requirement::AuthorAlone)
        }
        // Revoking a stolen credential or invite must not wait for votes.
        Change::RevokeCredential { .. } | Change::WithdrawInvite { .. } | Change::LabelCredential { .. } => {
            owner_alone(author)
        }
        Change::Suspend { principal, .. } => suspend(txn, principal.as_ref(), author),
        Change::CreateGrant(new) => Ok(grant_quorum(txn, &new.terms, author)?.unless_met_by(author)),
        Change::RevokeGrant { id } => revoke_grant(txn, *id, author),
        Change::PutTenant { name, update, .. } => {
            NodeOperator::authorize(txn.tenant_id, author)?;
            if changes_retention(txn, name, update)? {
                admin_quorum(txn, author)
            } else {
                owner_alone(author)
            }
        }
        Change::DeleteTenant { .. } | Change::PutNode { .. } | Change::DeleteNode { .. } => {
            NodeOperator::authorize(txn.tenant_id, author)?;
            admin_quorum(txn, author)
        }
        Change::SetPolicy { .. }
        | Change::PutPrincipal { .. }
        | Change::DeletePrincipal { .. }
        | Change::IssueCredential { .. }
        | Change::Invite { .. }
        | Change::PutWebhook { .. }
        | Change::DeleteWebhook { .. }
        | Change::RotateWebhookSecret { .. }
        | Change::PutSso(_)
        | Change::DeleteSso
        | Change::LinkSso { .. }
        | Change::UnlinkSso { .. }
        | Change::PutPeer { .. }
        | Change::DeletePeer { .. }
        | Change::Erase(_)
        | Change::Resume { .. }
        | Change::RotateKey { .. } => admin_quorum(txn, author),
    }
}

fn owner_alone(author: &Principal) -> Result<Requirement> {
    author.require_role_everywhere(Role::Owner)?;
    Ok(Requirement::AuthorAlone)
}

/// Stopping an agent must not wait for votes. It takes an operator whose namespaces include all of the agent's.
fn suspend(txn: &Txn<'_>, principal: Option<&Name>, author: &Principal) -> Result<Requirement> {
    author.require_role(Role::Operator)?;
    let Some(name) = principal else {
        author.require_role_everywhere(Role::Operator)?;
        return Ok(Requirement::AuthorAlone);
    };
    let Some(agent) = txn.view().get(table::PRINCIPALS, name)? else {
        return Err(Error::not_found(format!(
            "there is no principal {name}: if that is an agent id, suspend the principal that requested its calls"
        )));
    };
    if !agent.namespaces.iter().all(|pattern| author.covers_namespace(pattern)) {
        let message = format!("{name} has namespaces outside those of {}: ask an owner", author.name);
        return Err(Error::forbidden(message));
    }
    Ok(Requirement::AuthorAlone)
}

/// The author must be an owner, and the policy's `[admin]` table applies if it has one.
fn admin_quorum(txn: &Txn<'_>, author: &Principal) -> Result<Requirement> {
    author.require_role_everywhere(Role::Owner)?;
    let Some(terms) = txn.tenant().admin_terms.clone() else { return Ok(Requirement::AuthorAlone) };
    let quorum = ProposalQuorum {
        kind: RequestKind::AdminProposal,
        verdict: Verdict::ask(txn.tenant().policy_version, terms),
        namespace: Pattern::ANY.to_label(),
    };
    Ok(quorum.unless_met_by(author))
}

/// Changing `retain` of an existing tenant can delete its data, so it is guarded like deleting the tenant.
/// Unsetting it is guarded too, because that keeps data which was due to be deleted.
fn changes_retention(txn: &Txn<'_>, name: &Name, update: &TenantUpdate) -> Result<bool> {
    let Some(entry) = txn.view().get(table::DIRECTORY, name)? else { return Ok(false) };
    let mut updated = entry.settings.clone();
    update.apply_to(&mut updated);
    Ok(updated.retain != entry.settings.retain)
}

/// Revoking an allow grant only makes the gate stricter, so any approver may. Revoking a denial loosens
/// it, so anyone but the denial's own voter needs `[admin]`.
fn revoke_grant(txn: &Txn<'_>, id: Id, author: &Principal) -> Result<Requirement> {
    let grant = txn.view().revocable_grant(author, id)?;
    if grant.effect != Effect::Deny {
        author.require_role(Role::Approver)?;
        return Ok(Requirement::AuthorAlone);
    }
    if grant.votes.iter().any(|vote| vote.by.serial == author.serial) {
        return Ok(Requirement::AuthorAlone);
    }
    admin_quorum(txn, author)
}

/// A grant needs the same quorum as one call under its rule.
fn grant_quorum(txn: &Txn<'_>, terms: &GrantTerms, author: &Principal) -> Result<ProposalQuorum> {
    let namespace = terms.namespace.as_ref().unwrap_or(&Pattern::ANY).to_label();
    author.require_role(Role::Approver)?;
    author.require_namespace(&namespace)?;

    let Some(rule) = txn.view().find_rule(&terms.rule)? else {
        return Err(Error::invalid(format!(
            "rule: the policy has no rule {} that asks people",
            quote(&terms.rule)
        )));
    };
    if !rule.has_amount && (terms.max_amount.is_some() || terms.max_total.is_some()) {
        return Err(Error::invalid(format!(
            "the rule {} has no `amount`, so a cap on amounts would hold nothing back",
            terms.rule
        )));
    }
    let beneficiary = txn.view().principal(&terms.principal)?.serial;
    if beneficiary == author.serial {
        return Err(Error::refused(
            RefusalCode::SelfApproval,
            "no one grants to themselves: ask someone else",
        ));
    }

    let verdict = Verdict::ask(txn.tenant().policy_version, rule.terms);
    Ok(ProposalQuorum { kind: RequestKind::GrantProposal { beneficiary }, verdict, namespace })
}
