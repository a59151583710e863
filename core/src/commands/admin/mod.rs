//! Signed changes to a tenant itself, such as its policy, principals and webhooks.
//!
//! `permission` decides whether the author may make a change alone. If so, `execute` makes it at once.
//! Otherwise the change becomes a `proposal`, a request that `describe` presents to the voters, and the
//! deciding vote makes it through the same `execute`.

mod describe;
mod execute;
pub(crate) mod lockout;
mod permission;
pub mod prepare;
mod proposal;
pub mod quota;

pub(crate) use self::lockout::sign_out;
use self::permission::Requirement;
pub(crate) use self::proposal::settle;
use super::approval::quotas;
use super::authorization::Authorization;
use crate::Result;
use crate::model::{Ballot, Caller, Change, ChangeEffect, ChangeOutput, GrantStatus, SignatureEvidence};
use crate::state::Txn;

/// Makes a change or proposes it. A change that is refused leaves nothing behind.
pub(crate) fn execute_or_propose(
    txn: &mut Txn<'_>,
    change: &Change,
    author: &Caller,
    evidence: &SignatureEvidence,
    salt: [u8; 16],
) -> Result<ChangeOutput> {
    let vote = Ballot::PLAIN_APPROVAL.to_vote(author, evidence, txn.now);
    let authorization = Authorization { author, votes: std::slice::from_ref(&vote), proposal: None };

    txn.atomically(|txn| {
        let stored_before = txn.counters.stored_bytes;
        let is_exempt = quota::is_exempt(txn.view(), change)?;
        let output = match permission::check(txn, change, author)? {
            Requirement::AuthorAlone => {
                ChangeOutput { effect: execute::execute(txn, change, &authorization)?, proposal: None }
            }
            Requirement::Quorum(quorum) => {
                // A dry run on a copy, so that people are not asked about a change that cannot be made.
                let mut effect = execute::execute(&mut txn.clone(), change, &authorization)?;
                if let ChangeEffect::Grant(grant) = &mut effect {
                    grant.status = GrantStatus::Pending;
                    grant.approvers.clear();
                }
                let proposal = proposal::create(txn, change, author, vote.clone(), *quorum, salt)?;
                ChangeOutput { effect, proposal: Some(proposal) }
            }
        };

        let has_grown = txn.counters.stored_bytes > stored_before;
        if has_grown && !is_exempt && !txn.is_migrated {
            quotas::check_storage(txn.counters.stored_bytes, &txn.tenant().settings.quotas)?;
        }
        Ok(output)
    })
}
