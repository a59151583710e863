//! Adding, changing and deleting peers.

use crate::base::MAX_NAME_LENGTH;
use crate::base::network::check_address;
use crate::commands::identity::{credential, principal, suspension};
use crate::commands::outbox::peers;
use crate::model::{
    ChangeEffect, Credential, MAX_PEERS, MessageSequence, NewCredential, Peer, PeerSettings, Provenance,
    Role, VerificationKey,
};
use crate::state::{Txn, table};
use crate::{Error, Name, Result};

/// The most addresses that one peer may have.
const MAX_ADDRESSES: usize = 16;

fn validate(name: &Name, settings: &PeerSettings) -> Result<()> {
    name.require_unprefixed()?;
    // The audit log and the API write `peer:<name>` as a label, and readers refuse a longer label.
    if name.as_peer().len() > MAX_NAME_LENGTH {
        return Err(Error::invalid(format!(
            "peer:<name> may take {MAX_NAME_LENGTH} bytes: use a shorter name"
        )));
    }
    if !(1..=MAX_ADDRESSES).contains(&settings.addresses.len()) {
        return Err(Error::invalid(format!("addresses: give 1 to {MAX_ADDRESSES}")));
    }
    for address in &settings.addresses {
        check_address(address)?;
    }
    if settings.roles.iter().any(|role| !matches!(role, Role::Agent | Role::Viewer | Role::Approver)) {
        return Err(Error::invalid("roles: a peer can be viewer, approver and agent, and nothing else"));
    }
    Ok(())
}

/// Creates or replaces a peer.
pub(crate) fn put(
    txn: &mut Txn<'_>,
    name: &Name,
    settings: &PeerSettings,
    issuer: &Credential,
) -> Result<ChangeEffect> {
    validate(name, settings)?;
    match txn.view().get(table::PEERS, name)? {
        Some(mut peer) if peer.settings.public_key == settings.public_key => {
            principal::put(txn, &name.as_peer(), &settings.principal_settings())?;
            if txn.has_v4_rules {
                reset_epochs(txn, &mut peer);
            }
            txn.put(table::PEERS, name, &Peer { settings: settings.clone(), last_refusal: None, ..peer });
            Ok(ChangeEffect::Done)
        }
        // Another key means another party, which inherits no votes, mirrors or queued messages.
        Some(_) => {
            let principal = name.as_peer();
            let suspension = txn.view().suspension_of(txn.tenant(), Some(&principal))?;
            delete(txn, name)?;
            create(txn, name, settings, issuer)?;
            // Only a resumption ends a suspension.
            if let Some(suspension) = suspension {
                suspension::suspend(txn, Some(&principal), suspension);
            }
            Ok(ChangeEffect::Done)
        }
        None if txn.tenant().peers.len() == MAX_PEERS => {
            Err(Error::conflict(format!("a tenant has at most {MAX_PEERS} peers: delete one first")))
        }
        None => {
            create(txn, name, settings, issuer)?;
            Ok(ChangeEffect::Created)
        }
    }
}

/// Mends a link on which a restored copy of either tenant has used a later epoch.
fn reset_epochs(txn: &Txn<'_>, peer: &mut Peer) {
    if peer.is_superseded.take().is_some() {
        peer.last_received = MessageSequence::default();
    }
    // A peer of an earlier release ignores a superseded message without saying so. But under a new epoch a queued
    // message that has already arrived would take effect twice, so the queue must be refused or empty.
    if peer.refuses_our_epoch.take().is_some() || peer.backlog == 0 {
        peer.min_epoch = peer.min_epoch.max(Some(txn.now.millis()));
    }
}

fn create(txn: &mut Txn<'_>, name: &Name, settings: &PeerSettings, issuer: &Credential) -> Result<()> {
    principal::put(txn, &name.as_peer(), &settings.principal_settings())?;
    let holder = txn.view().principal(&name.as_peer())?.reference();
    let pinned_key =
        NewCredential { id: txn.next_id(), key: VerificationKey::Ed25519(settings.public_key), label: None };
    let credential =
        credential::issue(txn, &holder, &pinned_key, Provenance::from_issuer(issuer, holder.serial))?;

    let peer = Peer {
        name: name.clone(),
        settings: settings.clone(),
        credential: credential.reference(),
        last_received: MessageSequence::default(),
        backlog: 0,
        last_refusal: None,
        refuses_our_epoch: None,
        is_superseded: None,
        min_epoch: None,
    };
    txn.put(table::PEERS, name, &peer);
    txn.tenant_mut().peers.push(name.clone());
    // The peer may be a voter on requests that are already pending.
    txn.counters.start_reevaluation();
    Ok(())
}

pub(crate) fn delete(txn: &mut Txn<'_>, name: &Name) -> Result<()> {
    let peer = txn.view().peer(name)?;
    txn.remove(table::PEERS, name);
    txn.tenant_mut().peers.retain(|other| other != name);
    peers::drain(txn, peer.queue())?;
    principal::delete(txn, &name.as_peer())
}
