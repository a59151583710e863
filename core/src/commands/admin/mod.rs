//! Signed changes to a tenant itself, such as its policy, principals and webhooks.
//!
//! `permission` decides whether the author may make a change alone. If so, `execute` makes it at once.
//! Otherwise the change becomes a `proposal`, a request that `describe` presents to the voters, and the
//! deciding vote makes it through the same `execute`.
//!
//! A provisioning script can run twice: a `PUT` that `unchanged` finds to change nothing does nothing, and one
//! that is already proposed returns that proposal.

mod describe;
mod execute;
pub(crate) mod lockout;
mod permission;
pub mod prepare;
mod proposal;
pub mod quota;
mod unchanged;

pub(crate) use self::lockout::sign_out;
use self::permission::Requirement;
pub(crate) use self::proposal::settle;
use super::approval::quotas;
use super::authorization::Authorization;
use crate::model::{
    Ballot, Caller, Change, ChangeEffect, ChangeOutput, GrantStatus, Precondition, SignatureEvidence,
};
use crate::state::Txn;
use crate::{Label, Result};

/// Makes a change or proposes it. A change that is refused leaves nothing behind.
pub(crate) fn execute_or_propose(
    txn: &mut Txn<'_>,
    change: &Change,
    author: &Caller,
    evidence: &SignatureEvidence,
    precondition: Option<&Precondition>,
    salt: [u8; 16],
) -> Result<ChangeOutput> {
    let vote = Ballot::PLAIN_APPROVAL.to_vote(author, evidence, txn.now);
    let authorization = Authorization { author, votes: std::slice::from_ref(&vote), proposal: None };

    txn.atomically(|txn| {
        let stored_before = txn.counters.stored_bytes;
        let is_exempt = quota::is_exempt(txn.view(), change)?;
        let requirement = permission::check(txn, change, author)?;
        if let Some(precondition) = precondition {
            precondition.check(etag_of(txn, change)?.as_ref())?;
        }
        if let Some(effect) = unchanged::effect_if_unchanged(txn, change)? {
            return done(txn, change, effect);
        }

        let output = match requirement {
            Requirement::AuthorAlone => {
                let effect = execute::execute(txn, change, &authorization)?;
                done(txn, change, effect)?
            }
            Requirement::Quorum(quorum) => {
                // A dry run on a copy, so that people are not asked about a change that cannot be made.
                let mut effect = execute::execute(&mut txn.clone(), change, &authorization)?;
                if let ChangeEffect::Grant(grant) = &mut effect {
                    grant.status = GrantStatus::Pending;
                    grant.approvers.clear();
                }
                let proposal = match proposal::find_identical(txn, change)? {
                    Some(identical) => {
                        // This call creates nothing, so its response must not hand out a new secret.
                        if effect == ChangeEffect::Created {
                            effect = ChangeEffect::Done;
                        }
                        identical
                    }
                    None => proposal::create(txn, change, author, vote.clone(), *quorum, salt)?,
                };
                ChangeOutput { effect, proposal: Some(proposal), etag: None }
            }
        };

        let has_grown = txn.counters.stored_bytes > stored_before;
        if has_grown && !is_exempt && !txn.is_migrated {
            quotas::check_storage(txn.counters.stored_bytes, &txn.tenant().settings.quotas)?;
        }
        Ok(output)
    })
}

fn done(txn: &Txn<'_>, change: &Change, effect: ChangeEffect) -> Result<ChangeOutput> {
    let etag = if txn.has_v4_rules { etag_of(txn, change)? } else { None };
    Ok(ChangeOutput { effect, proposal: None, etag })
}

fn etag_of(txn: &Txn<'_>, change: &Change) -> Result<Option<Label>> {
    change.resource().map_or(Ok(None), |resource| txn.view().etag(txn.tenant(), &resource))
}
