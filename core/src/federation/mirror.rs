//! Mirrors: a peer's requests, as they are kept and decided here.

use serde::{Deserialize, Serialize};

use super::Stance;
use super::outgoing::{self, News};
use super::wire::OriginInfo;
use crate::approval::lifecycle::{self, Cause};
use crate::approval::{self, Authority, Decided, Decision, Kind, Request, Status, Submit, close, submit};
use crate::audit::{AuditEvent, Entry};
use crate::identity::Principal;
use crate::state::{Txn, table};
use crate::time::{HOUR, MINUTE};
use crate::{Id, Result};

/// Seconds by which a mirror outlasts its home, so that it is the home's word that ends it.
pub(super) const GRACE: u64 = MINUTE;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub info: OriginInfo,
    /// Whether our approval stands at its home.
    pub(super) approved: bool,
}

impl Request {
    pub fn origin(&self) -> Option<&OriginInfo> {
        if let Kind::Mirror(origin) = &self.kind { Some(&origin.info) } else { None }
    }

    /// Whether it is a mirror of which we were only told, so that nothing here decides it.
    pub(crate) fn is_hearsay(&self) -> bool {
        self.origin().is_some_and(|origin| !origin.answerable)
    }
}

fn find(txn: &Txn<'_>, home: &Principal, id: Id) -> Result<Option<Request>> {
    let mirror = txn.view().get(table::MIRRORS, &(home.serial, id))?;
    Ok(mirror.map(|mirror| approval::find(txn.view(), mirror)).transpose()?.flatten())
}

/// Takes a home's word that its request is pending.
pub(super) fn open(txn: &mut Txn<'_>, home: &Principal, submit: &Submit, info: &OriginInfo) -> Result<()> {
    let earlier = find(txn, home, info.id)?;
    if earlier.as_ref().is_some_and(|earlier| !(earlier.is_hearsay() && info.answerable)) {
        return follow(txn, home, info.id, Status::Pending);
    }
    submit.check_admissible(txn)?;
    submit::check_pending_quotas(txn, home.serial, &submit.call.agent_id)?;
    // What people sign must not change under them, so being asked makes a new mirror.
    if let Some(mut told) = earlier.filter(|told| told.status.is_open()) {
        let reason = "its home now asks for our vote, which a new request stands for";
        close::withdraw(txn, &mut told, home.name.to_label(), Some(reason.into()))?;
    }
    let kind = Kind::Mirror(Box::new(Origin { info: info.clone(), approved: false }));
    let mut mirror = submit.request(txn, home.who(), kind);
    txn.put(table::MIRRORS, &(home.serial, info.id), &mirror.id);
    submit::count_submit(txn);
    lifecycle::begin(txn, &mut mirror, &submit.call.arguments);
    lifecycle::announce(txn, &mut mirror, Cause::OTHER)?;
    lifecycle::settle(txn, &mut mirror, Cause::OTHER)?;
    lifecycle::save(txn, &mut mirror);
    Ok(())
}

/// Takes a home's word on its request's status. A mirror that is still open follows it.
pub(super) fn follow(txn: &mut Txn<'_>, home: &Principal, id: Id, status: Status) -> Result<()> {
    let Some(mut mirror) = find(txn, home, id)? else { return Ok(()) };
    lifecycle::catch_up(txn, &mut mirror)?;
    let Kind::Mirror(origin) = &mut mirror.kind else { return Ok(()) };
    if !origin.info.status.is_open() {
        return Ok(());
    }
    origin.info.status = status;
    let (by, ours) = (home.name.to_label(), origin.approved);
    let on_its_word =
        |event| Entry { by: Some(by.clone()), authority: Some(Authority::Home.label()), ..Entry::new(event) };
    match (mirror.status, status) {
        (Status::Approved, Status::Pending) if !ours => lifecycle::lose_quorum(txn, &mut mirror)?,
        // Our vote may have reached the home at a time when it could not take it.
        (Status::Approved | Status::Denied, Status::Pending) => answer(txn, &mut mirror, Cause::OTHER)?,
        (Status::Pending, Status::Approved) => {
            mirror.decided = Some(Decided { by: by.clone(), at: txn.now, reason: None });
            (mirror.authority, mirror.expires_at) = (Some(Authority::Home), txn.now.plus(HOUR + GRACE));
            lifecycle::move_to(txn, &mut mirror, status, on_its_word(AuditEvent::QuorumMet), Cause::OTHER)?;
        }
        (here, _) if !here.is_open() || status.is_open() => {}
        (_, Status::Consumed) => {
            lifecycle::move_to(txn, &mut mirror, status, on_its_word(AuditEvent::Consumed), Cause::OTHER)?
        }
        _ => lifecycle::end(
            txn,
            &mut mirror,
            status,
            by,
            Some(format!("it was {status} at its home")),
            Cause::OTHER,
        )?,
    }
    lifecycle::save(txn, &mut mirror);
    Ok(())
}

/// Sends home the vote, if any, that a mirror's new status amounts to.
pub(crate) fn answer(txn: &mut Txn<'_>, mirror: &mut Request, cause: Cause) -> Result<()> {
    let Kind::Mirror(origin) = &mut mirror.kind else { return Ok(()) };
    let stance = match mirror.status {
        _ if !origin.info.answerable || !origin.info.status.is_open() => return Ok(()),
        Status::Approved if mirror.authority != Some(Authority::Home) => {
            Stance::of(Decision::Approve, mirror.effective_mode)
        }
        Status::Denied => Stance::Deny,
        _ if origin.approved => Stance::Withdraw,
        _ => return Ok(()),
    };
    let had_approved = std::mem::replace(&mut origin.approved, mirror.status == Status::Approved);
    // A voter's reason is meant for the agent. Our policy's is our own business.
    let reason = mirror.decided.as_ref().filter(|_| cause.vote).and_then(|decided| decided.reason.clone());
    if let (Some(mut peer), Some(_)) =
        (txn.view().get(table::PEERS, &origin.info.peer)?, mirror.requester.find(txn.view())?)
    {
        outgoing::enqueue(txn, &mut peer, mirror.id, News::Vote(stance, reason));
        // The home may refuse a denial, but never a withdrawal.
        if stance == Stance::Deny && had_approved {
            outgoing::enqueue(txn, &mut peer, mirror.id, News::Vote(Stance::Withdraw, None));
        }
    }
    Ok(())
}
