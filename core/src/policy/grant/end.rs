//! The ways in which a grant ends. None of them can be undone.

use super::cover::remembered;
use super::{Grant, GrantStatus, Reach};
use crate::admin::Warrant;
use crate::approval::Request;
use crate::audit::{self, AuditEvent, Entry};
use crate::identity::Serial;
use crate::policy::Effect;
use crate::state::{KeyPart, Txn, table};
use crate::sweep::{self, Due};
use crate::{Id, Label, Result};

fn end(txn: &mut Txn<'_>, mut grant: Grant, status: GrantStatus, entry: Entry) {
    if grant.ended.is_some() {
        return;
    }
    grant.ended = Some(status);
    txn.put(table::GRANTS, &grant.id, &grant);
    txn.remove(table::STANDING, &grant.index_key());
    txn.ledger.standing_grants -= 1;
    grant.expires_at.inspect(|&at| sweep::unschedule(txn, at, Due::Grant, grant.id));
    audit::append(txn, Entry { grant: Some(grant.id), ..entry });
}

fn ended(cause: &'static str) -> Entry {
    Entry { cause: Some(Label::fixed(cause)), ..Entry::new(AuditEvent::GrantEnded) }
}

/// Ends the standing grants under an index prefix that `is_over` picks.
fn end_where(
    txn: &mut Txn<'_>,
    under: &impl KeyPart,
    cause: &'static str,
    is_over: impl Fn(&Grant) -> bool,
) -> Result<()> {
    let standing = txn.view().rows_under(table::STANDING, under).collect::<Result<Vec<_>>>()?;
    for ((.., id), ()) in standing {
        let grant = txn.view().expect(table::GRANTS, &id)?;
        if is_over(&grant) {
            end(txn, grant, GrantStatus::Ended, ended(cause));
        }
    }
    Ok(())
}

pub(crate) fn revoke(txn: &mut Txn<'_>, id: Id, warrant: &Warrant<'_>) -> Result<()> {
    let grant = txn.view().expect(table::GRANTS, &id)?;
    end(txn, grant, GrantStatus::Revoked, warrant.entry(AuditEvent::GrantRevoked));
    Ok(())
}

pub(crate) fn expire(txn: &mut Txn<'_>, id: Id) -> Result<()> {
    let grant = txn.view().expect(table::GRANTS, &id)?;
    end(txn, grant, GrantStatus::Expired, ended("expired"));
    Ok(())
}

pub(crate) fn end_all_of(txn: &mut Txn<'_>, principal: Serial) -> Result<()> {
    end_where(txn, &principal, "principal_deleted", |_| true)
}

pub(crate) fn end_session(txn: &mut Txn<'_>, principal: Serial, ending: &Label) -> Result<()> {
    end_where(
        txn,
        &principal,
        "session_ended",
        |grant| matches!(&grant.reach, Reach::Like { session: Some(session), .. } if session == ending),
    )
}

/// Ends what was remembered of an approval that has now been denied. Otherwise the agent could
/// undo the veto by submitting the same call again.
pub(crate) fn end_vetoed(txn: &mut Txn<'_>, vetoed: &Request) -> Result<()> {
    for grant in remembered(txn, vetoed, None)? {
        if matches!(grant.reach, Reach::Like { request, .. } if request == vetoed.id) {
            end(txn, grant, GrantStatus::Ended, ended("vetoed"));
        }
    }
    Ok(())
}

/// Ends the allow grants under the rules that have changed.
pub(crate) fn end_under(txn: &mut Txn<'_>, has_changed: impl Fn(&Label) -> bool) -> Result<()> {
    end_where(txn, &(), "rule_changed", |grant| grant.effect == Effect::Allow && has_changed(&grant.rule))
}

/// Ends every allow grant, since a backup cannot know how far each has been used.
pub(crate) fn end_restored(txn: &mut Txn<'_>) -> Result<()> {
    end_where(txn, &(), "restored", |grant| grant.effect == Effect::Allow)
}
