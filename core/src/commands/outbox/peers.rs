//! Each peer's queue of messages: the status of our requests, and our votes on the peer's requests.
//!
//! This module also decides which peers are told about a request, and which vote a mirror sends to its home.
//! It only changes the stored queues. The outbox actor sends the messages.

use crate::commands::deadlines::{self, Deadline};
use crate::model::{
    Authority, Decision, MAX_PEER_BATCH, MessageSequence, Peer, PeerUpdate, PeerVote, QueuedMessage, Request,
    RequestKind, Status,
};
use crate::state::{Txn, table};
use crate::{Id, Name, Result, Serial};

fn enqueue(txn: &mut Txn<'_>, peer: &mut Peer, request: Id, update: PeerUpdate) {
    let number = txn.next_serial().0;
    txn.put(table::PEER_QUEUES, &(peer.queue(), number), &QueuedMessage { request, update });
    peer.backlog += 1;
    txn.counters.backlog += 1;
    txn.put(table::PEERS, &peer.name, peer);
}

/// The caller stores the peer afterwards.
fn dequeue(txn: &mut Txn<'_>, peer: &mut Peer, number: u64) {
    txn.remove(table::PEER_QUEUES, &(peer.queue(), number));
    peer.backlog -= 1;
    txn.counters.backlog -= 1;
}

/// Which peers are told about a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    /// Every peer that may see it, because its status has changed.
    AllWhoSeeIt,
    /// Only the peers that have become eligible to vote on it.
    NewVoters,
}

/// Sends peers the status of one of our own agents' requests.
pub(crate) fn send_status(txn: &mut Txn<'_>, request: &mut Request, audience: Audience) -> Result<()> {
    if txn.tenant().peers.is_empty() || request.kind != RequestKind::Call || !request.announced {
        return Ok(());
    }
    for mut peer in txn.view().peers()? {
        let principal = txn.view().principal(&peer.name.as_peer())?;
        let may_vote = request.is_eligible(&principal);
        if !may_vote {
            if peer.settings.only_asked == Some(true) && request.asked_peers.contains(&principal.serial) {
                let formerly_asked = request.formerly_asked_peers.get_or_insert_default();
                formerly_asked.retain(|&asked| asked != principal.serial);
                formerly_asked.push(principal.serial);
            }
            // If the peer becomes eligible again, it must be asked again.
            request.asked_peers.retain(|&asked| asked != principal.serial);
        }

        let is_new_voter =
            may_vote && request.status == Status::Pending && !request.asked_peers.contains(&principal.serial);
        if is_new_voter {
            request.asked_peers.push(principal.serial);
            if let Some(outdated_peers) = &mut request.outdated_peers {
                outdated_peers.retain(|outdated| *outdated != principal.name);
            }
        }
        if is_new_voter || (audience == Audience::AllWhoSeeIt && peer.is_told_about(request, &principal)) {
            enqueue(txn, &mut peer, request.id, PeerUpdate::Status(request.status));
        }
    }
    Ok(())
}

/// If `request` is a mirror, queues the approval, denial or withdrawal that its status implies.
pub(crate) fn send_vote(txn: &mut Txn<'_>, request: &mut Request, decided_by_vote: bool) -> Result<()> {
    let RequestKind::Mirror(mirror) = &mut request.kind else { return Ok(()) };
    if !mirror.origin.answerable || !mirror.origin.status.is_open() {
        return Ok(());
    }
    let had_approved = mirror.approval_sent;
    let vote = match request.status {
        Status::Approved if request.authority != Some(Authority::Home) => {
            PeerVote::new(Decision::Approve, request.effective_mode)
        }
        Status::Denied => PeerVote::Deny,
        _ if had_approved => PeerVote::Withdraw,
        _ => return Ok(()),
    };
    mirror.approval_sent = request.status == Status::Approved;

    // A peer that was deleted, or replaced by one with another key, gets no vote.
    let Some(mut peer) = txn.view().get(table::PEERS, &mirror.origin.peer)? else { return Ok(()) };
    if txn.view().find_principal(&request.requester)?.is_none() {
        return Ok(());
    }

    // A voter writes a reason for the agent to read, but the reasons in our policy are private.
    let reason = match &request.resolution {
        Some(resolution) if decided_by_vote => resolution.reason.clone(),
        _ => None,
    };
    enqueue(txn, &mut peer, request.id, PeerUpdate::Vote { vote, reason });
    // The home can refuse a denial, but it always accepts a withdrawal.
    if vote == PeerVote::Deny && had_approved {
        enqueue(txn, &mut peer, request.id, PeerUpdate::Vote { vote: PeerVote::Withdraw, reason: None });
    }
    Ok(())
}

/// Removes the messages that the peer `name` has received, up to the number `through`.
pub(crate) fn acknowledge(
    txn: &mut Txn<'_>,
    name: &Name,
    through: u64,
    refusal: Option<String>,
) -> Result<()> {
    let Some(mut peer) = txn.view().get(table::PEERS, name)? else { return Ok(()) };
    if peer.refuses_our_epoch.take().is_some() {
        peer.last_refusal = None;
    }
    peer.last_refusal = refusal.or(peer.last_refusal);
    for ((_, number), _) in
        txn.view().rows_with_prefix(table::PEER_QUEUES, &peer.queue()).up_to(MAX_PEER_BATCH)?
    {
        if number <= through {
            dequeue(txn, &mut peer, number);
        }
    }
    txn.put(table::PEERS, name, &peer);
    Ok(())
}

/// Records that the peer `name` has refused our messages of `epoch` as superseded. They stay queued.
pub(crate) fn note_superseded(txn: &mut Txn<'_>, name: &Name, epoch: u64) -> Result<()> {
    let peer = txn.view().get(table::PEERS, name)?;
    if let Some(peer) = peer.filter(|peer| peer.min_epoch <= Some(epoch)) {
        let last_refusal = Some(format!("it refuses our messages: {}", MessageSequence::superseded()));
        txn.put(table::PEERS, name, &Peer { refuses_our_epoch: Some(true), last_refusal, ..peer });
    }
    Ok(())
}

/// Removes one chunk of a deleted peer's queue, and schedules the rest for the sweeper.
pub(crate) fn drain(txn: &mut Txn<'_>, queue: Serial) -> Result<()> {
    let queued = txn.view().rows_with_prefix(table::PEER_QUEUES, &queue).up_to(MAX_PEER_BATCH)?;
    if queued.len() == MAX_PEER_BATCH {
        deadlines::schedule(txn, txn.now, Deadline::DrainQueue(queue));
    }
    for (key, _) in queued {
        txn.remove(table::PEER_QUEUES, &key);
        txn.counters.backlog -= 1;
    }
    Ok(())
}

/// Removes all queued approvals after a restore, since they may have been withdrawn after the backup.
pub(crate) fn drop_approvals(txn: &mut Txn<'_>) -> Result<()> {
    for mut peer in txn.view().peers()? {
        let mut approvals = Vec::new();
        for row in txn.view().rows_with_prefix(table::PEER_QUEUES, &peer.queue()) {
            let ((_, number), message) = row?;
            if matches!(message.update, PeerUpdate::Vote { vote, .. } if vote.is_approval()) {
                approvals.push(number);
            }
        }
        for number in approvals {
            dequeue(txn, &mut peer, number);
        }
        txn.put(table::PEERS, &peer.name, &peer);
    }
    Ok(())
}
