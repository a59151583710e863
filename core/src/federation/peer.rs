//! A tenant's peers. Each is also the principal `peer:<name>`, with one credential: its pinned key.

use serde::{Deserialize, Serialize};

use super::outgoing;
use super::wire::PeerSpec;
use crate::cluster::check_address;
use crate::identity::credential::{self, Lineage};
use crate::identity::wire::PrincipalSpec;
use crate::identity::{
    Credential, CredentialRef, NewCredential, Principal, PublicKey, Role, Signer, principal,
};
use crate::name::NAME_LIMIT;
use crate::state::{Txn, View, table};
use crate::{Code, Name, Result};

/// The most peers of one tenant. Each change of status is queued for every one in the same step.
const PEER_LIMIT: usize = 32;
/// The most addresses of one peer.
const ADDRESS_LIMIT: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub name: Name,
    pub spec: PeerSpec,
    /// Its serial also names the peer's queue, so a new key starts with an empty one.
    pub credential: CredentialRef,
    /// The epoch and number of the last note taken from it.
    pub(super) heard: (u64, u64),
    pub backlog: u64,
    /// The last note that it refused since it was set, and why.
    pub refused: Option<String>,
}

impl PeerSpec {
    /// Refuses the tenant's `own` key. That is concealed from the state machine, so it is checked ahead.
    pub fn check_foreign(&self, own: PublicKey) -> Result<()> {
        if self.public_key == own {
            return Code::Invalid
                .refuse("public_key: this is our own tenant's; give the one from the peer's GET /identity");
        }
        Ok(())
    }
}

pub(crate) fn all(view: View<'_>) -> Result<Vec<Peer>> {
    Ok(view.rows(table::PEERS).up_to(PEER_LIMIT)?.into_iter().map(|(_, peer)| peer).collect())
}

pub fn find_peer(view: View<'_>, name: &Name) -> Result<Peer> {
    view.get(table::PEERS, name)?.ok_or_else(|| Code::NotFound.because(format!("there is no peer {name}")))
}

pub fn peer_with_key(view: View<'_>, key: PublicKey) -> Result<Peer> {
    let found = all(view)?.into_iter().find(|peer| peer.spec.public_key == key);
    found.ok_or_else(|| {
        Code::Unauthenticated.because("this key is no peer of the tenant: its owner must add it")
    })
}

pub fn list_peers(view: View<'_>, reader: &Principal) -> Result<Vec<Peer>> {
    reader.need_everywhere(Role::Operator)?;
    all(view)
}

/// Creates or replaces a peer. Says whether it is new.
pub(crate) fn put(txn: &mut Txn<'_>, name: &Name, spec: &PeerSpec, issuer: &Credential) -> Result<bool> {
    // The log and the API spell `peer:<name>` as a label, which no reader takes past its limit.
    if name.as_peer().len() > NAME_LIMIT {
        return Code::Invalid.refuse(format!("peer:<name> may take {NAME_LIMIT} bytes: use a shorter name"));
    }
    if !(1..=ADDRESS_LIMIT).contains(&spec.addresses.len()) {
        return Code::Invalid.refuse(format!("addresses: give 1 to {ADDRESS_LIMIT}"));
    }
    spec.addresses.iter().try_for_each(|address| check_address(address))?;
    if spec.roles.iter().any(|role| !matches!(role, Role::Agent | Role::Viewer | Role::Approver)) {
        return Code::Invalid.refuse("roles: a peer can be viewer, approver and agent, and nothing else");
    }
    let before = txn.view().get(table::PEERS, name)?;
    if before.is_none() && txn.tenant().peers.len() == PEER_LIMIT {
        return Code::Conflict.refuse(format!("a tenant has at most {PEER_LIMIT} peers: delete one first"));
    }
    // Another key is another party, which inherits no vote, mirror or note.
    let same = before.clone().filter(|peer| peer.spec.public_key == spec.public_key);
    if before.is_some() && same.is_none() {
        delete(txn, name)?;
    }
    let roles =
        PrincipalSpec { roles: spec.roles.clone(), namespaces: Some(spec.namespaces.clone()), acts_as: None };
    principal::put(txn, &name.as_peer(), &roles)?;
    let peer = match same {
        Some(peer) => Peer { spec: spec.clone(), refused: None, ..peer },
        None => {
            let holder = principal::named(txn.view(), &name.as_peer())?.who();
            let key =
                NewCredential { id: txn.next_id(), signer: Signer::Ed25519(spec.public_key), label: None };
            let credential =
                credential::issue(txn, &holder, &key, Lineage::from(issuer, holder.serial))?.reference();
            txn.tenant_mut().peers.push(name.clone());
            txn.ledger.start_review();
            Peer {
                name: name.clone(),
                spec: spec.clone(),
                credential,
                heard: (0, 0),
                backlog: 0,
                refused: None,
            }
        }
    };
    txn.put(table::PEERS, name, &peer);
    Ok(before.is_none())
}

pub(crate) fn delete(txn: &mut Txn<'_>, name: &Name) -> Result<()> {
    let peer = find_peer(txn.view(), name)?;
    txn.remove(table::PEERS, name);
    txn.tenant_mut().peers.retain(|other| other != name);
    outgoing::drain(txn, peer.credential.serial)?;
    principal::delete(txn, &name.as_peer())
}
