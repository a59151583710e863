//! The state machine: the only authority.
//!
//! [`apply`] takes the state and one command, and returns the rows to change and the answer. It is
//! deterministic, since a command carries every outside fact: its id, the verified signature, the
//! policy's verdict. Applying it checks that those facts still hold.

use serde::{Deserialize, Serialize};

use crate::admin::{Change, Changed};
use crate::approval::wire::Decided;
use crate::approval::{self, Consume, Decide, Report, ReviewStep, Submit, close, lifecycle};
use crate::cluster::PlanStep;
use crate::federation::{Received, outgoing};
use crate::identity::{
    Bootstrap, Caller, CredentialRef, Listing, Placement, Provision, Redeem, Verified, directory, nonce,
};
use crate::notify::{self, Attempted, DeliveryId};
use crate::restore::{Recover, Restore};
use crate::state::{Source, Txn, View, Writes, table};
use crate::sweep::{RESULT_LIFE, Sweep};
use crate::transfer::Transfer;
use crate::{Code, Id, Label, Name, Refusal, Result, TenantId, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// A command that arrives twice is applied once, and gets the same answer both times.
    pub id: Id,
    pub tenant: TenantId,
    /// The tenant's placement epoch, as the proposer knew it.
    pub epoch: u64,
    pub op: Op,
}

/// Journals hold these by position: new variants go last, here and in the enums within.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    /// Done on the strength of an API key.
    Called(CredentialRef, Box<Called>),
    /// Done on the strength of a signature, which is spent whatever the answer.
    Signed(Box<Verified>, Box<Signed>),
    Redeem(Box<Redeem>),
    /// The node's own work. It is safe to repeat, so no result is kept.
    Chore(Chore),
    Bootstrap(Box<Bootstrap>),
    Provision(Box<Provision>),
    Transfer(Transfer),
    Plan(PlanStep),
    Restore(Box<Restore>),
    Recover(Recover),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Called {
    Submit(Box<Submit>),
    Consume(Box<Consume>),
    Report(Report),
    Cancel {
        id: Id,
        reason: Option<String>,
    },
    EndSession(Label),
    /// Records that the credential that came with the tenant has been used, as any command does.
    FirstUse,
    SignOut,
    RetryDelivery(DeliveryId),
    /// A peer's note, on the strength of the key that its link was opened with.
    Note(Box<Received>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Signed {
    Decide(Box<Decide>),
    /// A change, with the salt for its proposal should it need one.
    Change(Box<Change>, [u8; 16]),
    /// A call that was soundly signed but could not be read.
    Refuse(Refusal),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Chore {
    Sweep(Sweep),
    Review(ReviewStep),
    Attempted(Attempted),
    /// The peer has taken our notes up to this number.
    Sent {
        peer: Name,
        through: u64,
        refused: Option<String>,
    },
    /// The shards have done what this listing asked of them.
    Settled(Box<Listing>),
}

/// Replies are small, as each is kept for a while. The rest of an answer is read from the state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// There is more of the same to do: propose it again.
    More,
    Submitted {
        id: Id,
        created: bool,
        released: bool,
    },
    Decided(Decided),
    Changed(Box<Changed>),
    Redeemed {
        principal: Name,
    },
    Provisioned {
        owner_issued: bool,
    },
    Started {
        agent_issued: bool,
        invited: bool,
    },
    Recovered {
        principal: Name,
    },
}

impl Reply {
    /// For a reply that is not the kind that its command gives.
    pub fn unexpected<T>(&self) -> Result<T> {
        Code::Unavailable.refuse(format!("the state machine gave another kind of answer: {self:?}"))
    }

    pub(crate) fn more_if(more: bool) -> Self {
        if more { Self::More } else { Self::Done }
    }
}

pub type Answer = Result<Reply>;

/// A recent command's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done {
    pub(crate) at: Timestamp,
    answer: Answer,
}

/// What a command comes to. A refusal can have writes too: a spent nonce, a logged replay.
pub struct Step {
    pub writes: Writes,
    pub answer: Answer,
}

/// Applies `command` at the leader's time `now`. An `Err` is a fault: nothing changes, and the
/// command may be prepared again.
pub fn apply(source: &dyn Source, now: Timestamp, command: &Command) -> Result<Step> {
    let Command { id, tenant, epoch, op } = command;
    let made = |(txn, reply): (Txn<'_>, Reply)| Step { writes: txn.finish(), answer: Ok(reply) };
    let open = || {
        if Placement::serving(View::new(source, *tenant))? != *epoch {
            return Err(Placement::elsewhere());
        }
        Txn::open(source, *tenant, now, *id)
    };
    match op {
        Op::Called(credential, called) => once(open()?, *id, |txn| called.apply(txn, *credential)),
        Op::Signed(verified, signed) => once(open()?, *id, |txn| signed.apply(txn, verified)),
        Op::Redeem(redeem) => {
            once(open()?, *id, |txn| Ok(Reply::Redeemed { principal: redeem.apply(txn)?.name }))
        }
        Op::Chore(chore) => {
            let mut txn = open()?;
            let reply = chore.apply(&mut txn)?;
            Ok(made((txn, reply)))
        }
        Op::Bootstrap(bootstrap) => bootstrap.apply(source, now, *id).map(made),
        Op::Provision(provision) => provision.apply(source, now, *id).map(made),
        Op::Transfer(transfer) => transfer.apply(View::new(source, *tenant), *epoch),
        Op::Recover(recover) => once(open()?, *id, |txn| recover.apply(txn)),
        Op::Restore(restore) => {
            let mut txn = Txn::open(source, *tenant, now, *id)?;
            let reply = restore.apply(&mut txn)?;
            Ok(made((txn, reply)))
        }
        Op::Plan(step) => step.apply(View::new(source, TenantId::DEFAULT)),
    }
}

/// Runs `step` unless the command `id` has been applied, and keeps its answer.
fn once(mut txn: Txn<'_>, id: Id, step: impl FnOnce(&mut Txn<'_>) -> Answer) -> Result<Step> {
    if let Some(done) = txn.view().get(table::DONE, &id)? {
        return Ok(Step { writes: Writes::new(), answer: done.answer });
    }
    let answer = match step(&mut txn) {
        Err(fault) if fault.code.is_fault() => return Err(fault),
        answer => answer,
    };
    let done = Done { at: txn.now, answer };
    txn.put(table::DONE, &id, &done);
    txn.ledger.expect_chores(txn.now.plus(RESULT_LIFE));
    Ok(Step { writes: txn.finish(), answer: done.answer })
}

impl Called {
    fn apply(&self, txn: &mut Txn<'_>, credential: CredentialRef) -> Answer {
        let Caller { credential, principal } = Caller::admit(txn, credential)?;
        match self {
            Self::Submit(submit) => return submit.apply(txn, &principal),
            Self::EndSession(session) => {
                return close::end_session(txn, &principal, session).map(Reply::more_if);
            }
            Self::Consume(consume) => consume.apply(txn, &principal)?,
            Self::Report(report) => report.apply(txn, &principal)?,
            Self::Cancel { id, reason } => close::cancel(txn, &principal, *id, reason.as_ref())?,
            Self::FirstUse => {}
            Self::SignOut => crate::admin::sign_out(txn, credential)?,
            Self::RetryDelivery(id) => notify::retry(txn, &principal, *id)?,
            Self::Note(note) => note.apply(txn, &Caller { credential, principal })?,
        }
        Ok(Reply::Done)
    }
}

impl Signed {
    fn apply(&self, txn: &mut Txn<'_>, verified: &Verified) -> Answer {
        let caller = Caller::admit(txn, verified.credential())?;
        if let Err(refusal) = nonce::spend(txn, verified) {
            if let (Code::SignatureReplay, Self::Decide(decide)) = (refusal.code, self)
                && let Some(mut request) = approval::find(txn.view(), decide.id)?
                && request.is_visible_to(&caller.principal)
            {
                lifecycle::log_replay(
                    txn,
                    &mut request,
                    caller.principal.name.to_label(),
                    "reused_signature",
                    None,
                );
            }
            return Err(refusal);
        }
        match self {
            Self::Decide(decide) => decide.apply(txn, &caller, verified.evidence()).map(Reply::Decided),
            Self::Change(change, salt) => {
                let changed = txn.attempt(|txn| change.apply(txn, &caller, verified.evidence(), *salt))?;
                Ok(Reply::Changed(Box::new(changed)))
            }
            Self::Refuse(refusal) => Err(refusal.clone()),
        }
    }
}

impl Chore {
    fn apply(&self, txn: &mut Txn<'_>) -> Answer {
        match self {
            Self::Sweep(sweep) => return sweep.apply(txn).map(Reply::more_if),
            Self::Review(step) => step.apply(txn)?,
            Self::Attempted(attempt) => attempt.apply(txn)?,
            Self::Sent { peer, through, refused } => outgoing::sent(txn, peer, *through, refused.clone())?,
            Self::Settled(listing) => directory::settled(txn, listing)?,
        }
        Ok(Reply::Done)
    }
}
