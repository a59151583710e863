//! What each peer has still to be told.

use serde::{Deserialize, Serialize};

use super::wire::{Announcement, Content, Note, Says};
use super::{Peer, Stance, peer, vote_text};
use crate::approval::{self, Kind, Request, Status};
use crate::identity::signature::Signature;
use crate::identity::{Principal, Serial, TenantKey, principal};
use crate::state::{Txn, View, table};
use crate::sweep;
use crate::{Id, Name, Result, Timestamp};

/// How many notes are read, or dropped, at once.
const CHUNK: usize = 64;

/// A queued note. What it says of its request is read as it leaves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outgoing {
    request: Id,
    news: News,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum News {
    Status(Status),
    Vote(Stance, Option<String>),
}

pub(super) fn enqueue(txn: &mut Txn<'_>, peer: &mut Peer, request: Id, news: News) {
    let number = txn.next_serial().0;
    txn.put(table::OUTGOING, &(peer.credential.serial, number), &Outgoing { request, news });
    peer.backlog += 1;
    txn.ledger.backlog += 1;
    txn.put(table::PEERS, &peer.name, peer);
}

fn principal_of(view: View<'_>, peer: &Peer) -> Result<Principal> {
    principal::named(view, &peer.name.as_peer())
}

/// Tells the peers that may know of one of our own calls how it stands. Unless it has `changed`,
/// only those hear that have come to have a vote on it.
pub(crate) fn tell(txn: &mut Txn<'_>, request: &mut Request, changed: bool) -> Result<()> {
    if txn.tenant().peers.is_empty() || request.kind != Kind::Call || !request.announced {
        return Ok(());
    }
    for mut peer in peer::all(txn.view())? {
        let principal = principal_of(txn.view(), &peer)?;
        let may_vote = request.bar(&principal).is_none();
        // One that loses its say is asked anew if it gets it back.
        request.asked.retain(|&asked| may_vote || asked != principal.serial);
        let asks =
            request.status == Status::Pending && may_vote && !request.asked.contains(&principal.serial);
        request.asked.extend(asks.then_some(principal.serial));
        if asks || (changed && request.is_visible_to(&principal)) {
            enqueue(txn, &mut peer, request.id, News::Status(request.status));
        }
    }
    Ok(())
}

/// The first notes in a peer's queue, by number. `None` is one that it may no longer be told.
pub fn next_notes(
    view: View<'_>,
    peer: &Peer,
    key: &TenantKey,
    now: Timestamp,
) -> Result<Vec<(u64, Option<Note>)>> {
    let (epoch, principal) = (view.tenant()?.epoch, principal_of(view, peer)?);
    let (mut notes, mut bytes) = (Vec::new(), 0);
    for ((_, number), Outgoing { request, news }) in
        view.rows_under(table::OUTGOING, &peer.credential.serial).up_to(CHUNK)?
    {
        let said = match (approval::find(view, request)?, news) {
            (Some(Request { kind: Kind::Mirror(origin), .. }), News::Vote(stance, reason)) => {
                let (id, digest) = (origin.info.id, origin.info.digest);
                let text = vote_text(key.public(), peer.spec.public_key, id, digest, stance);
                Some((
                    id,
                    Says::Vote {
                        stance,
                        digest,
                        reason,
                        signature: Signature::Ed25519(key.sign(text.as_bytes())).to_string(),
                    },
                ))
            }
            (Some(request), News::Status(status)) if request.is_visible_to(&principal) => {
                bytes += request.size;
                let id = request.id;
                let pending = (status == Status::Pending)
                    .then(|| announce(view, request, &principal, now))
                    .transpose()?;
                Some((id, pending.map_or(Says::Status(status), Says::Pending)))
            }
            _ => None,
        };
        notes.push((number, said.map(|(id, says)| Note { epoch, number, id, says })));
        if bytes > 1 << 20 {
            break;
        }
    }
    Ok(notes)
}

fn announce(view: View<'_>, request: Request, peer: &Principal, now: Timestamp) -> Result<Box<Announcement>> {
    let content = match request.bar(peer) {
        Some(_) => None,
        None => Some(Content {
            arguments: request.arguments(view)?.to_string(),
            salt: request.salt().parse()?,
            summary: request.summary,
        }),
    };
    let Request { action, namespace, agent_id, mode, digest, deadline, .. } = request;
    Ok(Box::new(Announcement {
        action,
        namespace,
        agent_id,
        mode,
        digest,
        ttl: deadline.since(now) / 1000,
        content,
    }))
}

/// Drops the notes that the peer `name` has taken, up to the number `through`.
pub(crate) fn sent(txn: &mut Txn<'_>, name: &Name, through: u64, refused: Option<String>) -> Result<()> {
    let Some(mut peer) = txn.view().get(table::PEERS, name)? else { return Ok(()) };
    peer.refused = refused.or(peer.refused);
    for (key, _) in txn.view().rows_under(table::OUTGOING, &peer.credential.serial).up_to(CHUNK)? {
        if key.1 <= through {
            txn.remove(table::OUTGOING, &key);
            peer.backlog -= 1;
            txn.ledger.backlog -= 1;
        }
    }
    txn.put(table::PEERS, name, &peer);
    Ok(())
}

/// Drops some of what a deleted peer had queued, and has the sweeper come back for the rest.
pub(crate) fn drain(txn: &mut Txn<'_>, queue: Serial) -> Result<()> {
    let queued = txn.view().rows_under(table::OUTGOING, &queue).up_to(CHUNK)?;
    if queued.len() == CHUNK {
        sweep::drain_later(txn, queue);
    }
    txn.ledger.backlog -= queued.len() as u64;
    queued.iter().for_each(|(key, _)| txn.remove(table::OUTGOING, key));
    Ok(())
}

/// Drops the approvals that are queued, which may have been taken back since a backup.
pub(crate) fn drop_approvals(txn: &mut Txn<'_>) -> Result<()> {
    for mut peer in peer::all(txn.view())? {
        let queued = txn.view().rows_under(table::OUTGOING, &peer.credential.serial);
        let approvals = queued.filter(|row| {
            !row.as_ref()
                .is_ok_and(|(_, it)| !matches!(it.news, News::Vote(Stance::Execute | Stance::Simulate, _)))
        });
        for (key, _) in approvals.collect::<Result<Vec<_>>>()? {
            txn.remove(table::OUTGOING, &key);
            peer.backlog -= 1;
            txn.ledger.backlog -= 1;
        }
        txn.put(table::PEERS, &peer.name, &peer);
    }
    Ok(())
}
