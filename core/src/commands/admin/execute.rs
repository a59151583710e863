//! Makes a change that has been authorized, and logs it.

use super::{describe, lockout};
use crate::commands::approval::erase::erase;
use crate::commands::authorization::Authorization;
use crate::commands::federation::peer;
use crate::commands::identity::{credential, invite, principal, suspension};
use crate::commands::tenant::{directory, rotate_key};
use crate::commands::{audit, cluster, grant, notify, policy, sso};
use crate::model::{AuditEvent, Change, ChangeEffect, Entry, Provenance, Suspension};
use crate::state::Txn;
use crate::{Error, Result};

/// This can fail after it has written, so the caller must discard the transaction's changes on an error.
pub(super) fn execute(
    txn: &mut Txn<'_>,
    change: &Change,
    authorization: &Authorization<'_>,
) -> Result<ChangeEffect> {
    // A tenant whose quorum is already out of reach must still be able to remove a principal or a key.
    let must_keep_quorum_reachable = match change {
        Change::SetPolicy { .. } => true,
        Change::PutPrincipal { .. }
        | Change::DeletePrincipal { .. }
        | Change::RevokeCredential { .. }
        | Change::PutSso(_)
        | Change::DeleteSso
        | Change::LinkSso { .. }
        | Change::UnlinkSso { .. } => lockout::is_admin_quorum_reachable(txn)?,
        _ => false,
    };

    if let Some(event) = describe::audit_event(change) {
        let change = Some(describe::for_audit_log(txn, change)?);
        audit::append(txn, Entry { change, ..authorization.entry(event) });
    }
    let effect = write_change(txn, change, authorization)?;

    if must_keep_quorum_reachable {
        lockout::require_admin_quorum_reachable(txn)?;
    }
    Ok(effect)
}

fn write_change(
    txn: &mut Txn<'_>,
    change: &Change,
    authorization: &Authorization<'_>,
) -> Result<ChangeEffect> {
    let issuer = &authorization.author.credential;
    let done = |()| ChangeEffect::Done;
    match change {
        Change::SetPolicy { text, summary } => {
            Ok(ChangeEffect::Policy { version: policy::replace(txn, text, summary)? })
        }
        Change::PutPrincipal { name, settings } => principal::put(txn, name, settings),
        Change::DeletePrincipal { name } => principal::delete(txn, name).map(done),
        Change::IssueCredential { principal, credential } => {
            let holder = txn.view().principal(principal)?.reference();
            sso::require_issuable(&holder, issuer)?;
            let provenance = Provenance::from_issuer(issuer, holder.serial);
            // A proposal can outlast its author's device. Revoking an ancestor would then miss the new one.
            if provenance.parent.is_some() && issuer.retired.is_some() {
                return Err(Error::conflict("the device that proposed it has long since ended"));
            }
            credential::issue(txn, &holder, credential, provenance)?;
            credential::retire_ended(txn, &holder)?;
            Ok(ChangeEffect::Created)
        }
        Change::RevokeCredential { principal, id, keep } => {
            let holder = txn.view().principal(principal)?.reference();
            credential::revoke(txn, &holder, *id, keep.as_deref().unwrap_or_default()).map(done)
        }
        Change::LabelCredential { principal, id, label } => {
            let holder = txn.view().principal(principal)?.reference();
            credential::set_label(txn, &holder, *id, label).map(done)
        }
        Change::WithdrawInvite { principal, id } => {
            let holder = txn.view().principal(principal)?.reference();
            invite::withdraw(txn, &holder, *id).map(done)
        }
        Change::Suspend { principal, reason } => {
            let by = authorization.author.principal.name.to_label();
            let suspension = Suspension { by, at: txn.now, reason: reason.clone() };
            suspension::suspend(txn, principal.as_ref(), suspension);
            Ok(ChangeEffect::Done)
        }
        Change::Resume { principal } => suspension::resume(txn, principal.as_ref()).map(done),
        Change::Invite { principal, id, lifetime } => {
            let holder = txn.view().principal(principal)?.reference();
            sso::require_issuable(&holder, issuer)?;
            Ok(ChangeEffect::Invite { expires_at: invite::create(txn, *id, holder, Some(issuer), *lifetime) })
        }
        Change::CreateGrant(new) => {
            let grant = grant::create(txn, new, authorization)?;
            Ok(ChangeEffect::Grant(Box::new(grant.snapshot(txn.now))))
        }
        Change::RevokeGrant { id } => grant::revoke(txn, *id, authorization).map(done),
        Change::PutWebhook { name, config } => notify::put_webhook(txn, name, config),
        Change::DeleteWebhook { name } => notify::delete_webhook(txn, name).map(done),
        Change::RotateWebhookSecret { name, signing_key, overlap } => {
            notify::rotate_webhook_secret(txn, name, signing_key, *overlap).map(done)
        }
        Change::PutSso(config) => sso::put(txn, config),
        Change::DeleteSso => sso::delete(txn).map(done),
        Change::LinkSso { principal, identity } => sso::link(txn, principal, identity.clone()).map(done),
        Change::UnlinkSso { principal } => sso::unlink(txn, principal).map(done),
        Change::PutTenant { update, if_new, .. } => {
            directory::put(txn, if_new, update).map(ChangeEffect::Tenant)
        }
        Change::DeleteTenant { name } => directory::delete(txn, name).map(ChangeEffect::Tenant),
        Change::PutPeer { name, settings } => peer::put(txn, name, settings, issuer),
        Change::DeletePeer { name } => peer::delete(txn, name).map(done),
        Change::PutNode { id, address } => cluster::put_node(txn, *id, address),
        Change::DeleteNode { id } => cluster::delete_node(txn, *id).map(done),
        Change::Erase(erasure) => erase(txn, erasure, authorization).map(done),
        Change::RotateKey { seed, leaked } => {
            rotate_key(txn, seed, *leaked, authorization.entry(AuditEvent::KeyRotated)).map(done)
        }
    }
}
