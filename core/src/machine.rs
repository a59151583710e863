//! The state machine, which is the only authority in the system.
//!
//! [`apply`] takes the state and one command, and returns the rows to write and the command's result.
//!
//! - **It is deterministic.** A command carries every outside fact that it needs, such as its id, a
//!   verified signature or the policy's verdict, and the leader supplies the time. So every replica, and
//!   every replay of the journal, computes the same writes.
//! - **It trusts no stale fact.** The node does the costly work before it proposes a command, and the
//!   state may change in between. Applying a command checks that its facts still hold.
//! - **A command that arrives twice is applied once.** Either its result is stored under its id, or it is
//!   safe to repeat.

use serde::{Deserialize, Serialize};

use crate::commands::Applied;
use crate::commands::admin;
use crate::commands::approval::{self, Consume, ReportOutcome, Submit};
use crate::commands::cluster::PlanUpdate;
use crate::commands::identity::{self, Redeem};
use crate::commands::notify::{self, DeliveryAttempt};
use crate::commands::outbox::peers;
use crate::commands::peer_message::ReceivedMessage;
use crate::commands::reevaluate::ReevaluationChunk;
use crate::commands::restore::{Recover, Restore};
use crate::commands::sweep::Sweep;
use crate::commands::tenant::{self, Bootstrap, Provision, Transfer};
use crate::commands::vote::CastVote;
use crate::model::{
    Change, CommandOutput, CredentialRef, DeliveryId, DirectoryEntry, Placement, StoredResult,
    VerifiedSignature,
};
use crate::state::{Source, Txn, View, Writes, table};
use crate::{Error, Id, Label, Name, Refusal, RefusalCode, Result, TenantId, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub id: Id,
    pub tenant: TenantId,
    /// The tenant's placement epoch as the proposer knew it. It fences off commands from before a move.
    pub epoch: u64,
    pub operation: Operation,
}

/// The journal stores variants by position, so new ones go last, here and in the enums below.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    /// An API key authorizes the operation.
    Authenticated(CredentialRef, Box<AuthenticatedOperation>),
    /// A signature authorizes the operation. The signature is spent even if the operation is refused.
    Signed(Box<VerifiedSignature>, Box<SignedOperation>),
    Redeem(Box<Redeem>),
    Maintenance(Maintenance),
    Bootstrap(Box<Bootstrap>),
    Provision(Box<Provision>),
    Transfer(Transfer),
    UpdatePlan(PlanUpdate),
    Restore(Box<Restore>),
    Recover(Recover),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AuthenticatedOperation {
    Submit(Box<Submit>),
    Consume(Box<Consume>),
    ReportOutcome(ReportOutcome),
    Cancel {
        id: Id,
        reason: Option<String>,
    },
    EndSession(Label),
    /// Does only what every command does: it records that a tenant's first credential has been used.
    MarkUsed,
    SignOut,
    RetryDelivery(DeliveryId),
    /// The credential is the pinned key with which the peer opened its connection.
    PeerMessage(Box<ReceivedMessage>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SignedOperation {
    Vote(Box<CastVote>),
    /// `salt` is for the digest of the proposal, if the change needs one.
    Change {
        change: Box<Change>,
        salt: [u8; 16],
    },
    /// Only spends the signature of an API call that was validly signed but had to be refused.
    Refuse(Refusal),
}

/// The node's own background work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Maintenance {
    Sweep(Sweep),
    Reevaluate(ReevaluationChunk),
    RecordDeliveryAttempt(DeliveryAttempt),
    /// The peer has received our messages up to the number `through`.
    AcknowledgePeerMessages {
        peer: Name,
        through: u64,
        /// Why the peer refused one of them.
        refusal: Option<String>,
    },
    /// The shards have done what this directory entry asked of them.
    MarkReconciled(Box<DirectoryEntry>),
}

/// Applies `command` at the leader's time `now`.
///
/// A refusal is a normal result, and can come with writes, such as a spent nonce. An `Err` means that
/// nothing changes.
pub fn apply(source: &dyn Source, now: Timestamp, command: &Command) -> Result<Applied> {
    let view = View::new(source, command.tenant);
    let begin = || {
        if view.serving_epoch()? != command.epoch {
            return Err(Placement::not_served_here());
        }
        Txn::begin(view, now, command.id)
    };

    match &command.operation {
        Operation::Authenticated(credential, operation) => {
            apply_once(begin()?, command.id, |txn| operation.apply(txn, *credential))
        }
        Operation::Signed(signature, operation) => {
            apply_once(begin()?, command.id, |txn| operation.apply(txn, signature))
        }
        Operation::Redeem(redeem) => apply_once(begin()?, command.id, |txn| redeem.apply(txn)),
        Operation::Recover(recover) => apply_once(begin()?, command.id, |txn| recover.apply(txn)),

        // The remaining operations are safe to repeat.
        Operation::Maintenance(maintenance) => {
            let mut txn = begin()?;
            let output = maintenance.apply(&mut txn)?;
            Ok(Applied::new(txn, output))
        }
        Operation::Bootstrap(bootstrap) => bootstrap.apply(source, now, command.id),
        Operation::Provision(provision) => provision.apply(source, now, command.id),
        Operation::Transfer(transfer) => transfer.apply(view, command.epoch),
        Operation::UpdatePlan(update) => update.apply(View::new(source, TenantId::DEFAULT)),
        Operation::Restore(restore) => {
            let mut txn = Txn::begin(view, now, command.id)?;
            let output = restore.apply(&mut txn)?;
            Ok(Applied::new(txn, output))
        }
    }
}

/// Runs `operation` and stores its result, or returns the stored result if the command has run before.
fn apply_once(
    mut txn: Txn<'_>,
    command_id: Id,
    operation: impl FnOnce(&mut Txn<'_>) -> Result<CommandOutput>,
) -> Result<Applied> {
    if let Some(stored) = txn.view().get(table::RESULTS, &command_id)? {
        return Ok(Applied { writes: Writes::new(), result: stored.result });
    }

    let result = match operation(&mut txn) {
        Ok(output) => Ok(output),
        Err(Error::Refused(refusal)) => Err(refusal),
        Err(error) => return Err(error),
    };
    let stored = StoredResult { at: txn.now, result };
    txn.put(table::RESULTS, &command_id, &stored);
    txn.counters.schedule_prune(txn.now.plus_seconds(StoredResult::LIFETIME));
    Ok(Applied { writes: txn.into_writes(), result: stored.result })
}

impl AuthenticatedOperation {
    fn apply(&self, txn: &mut Txn<'_>, credential: CredentialRef) -> Result<CommandOutput> {
        let caller = identity::reauthenticate(txn, credential)?;
        let principal = &caller.principal;
        match self {
            Self::Submit(submit) => return submit.apply(txn, principal),
            Self::EndSession(session) => return approval::end_session(txn, principal, session),
            Self::Consume(consume) => consume.apply(txn, principal)?,
            Self::ReportOutcome(report) => report.apply(txn, principal)?,
            Self::Cancel { id, reason } => approval::cancel(txn, principal, *id, reason.as_deref())?,
            Self::MarkUsed => {}
            Self::SignOut => admin::sign_out(txn, caller.credential)?,
            Self::RetryDelivery(id) => notify::retry_delivery(txn, principal, *id)?,
            Self::PeerMessage(message) => message.apply(txn, &caller)?,
        }
        Ok(CommandOutput::Done)
    }
}

impl SignedOperation {
    fn apply(&self, txn: &mut Txn<'_>, signature: &VerifiedSignature) -> Result<CommandOutput> {
        let caller = identity::reauthenticate(txn, signature.credential())?;
        if let Err(error) = identity::spend_nonce(txn, signature.nonce()) {
            if let Self::Vote(vote) = self
                && error.is(RefusalCode::SignatureReplay)
            {
                vote.log_replay(txn, &caller)?;
            }
            return Err(error);
        }

        let evidence = signature.evidence();
        match self {
            Self::Vote(vote) => Ok(CommandOutput::Voted(vote.apply(txn, &caller, evidence)?)),
            Self::Change { change, salt } => {
                let output = admin::execute_or_propose(txn, change, &caller, evidence, *salt)?;
                Ok(CommandOutput::Changed(Box::new(output)))
            }
            Self::Refuse(refusal) => Err(refusal.clone().into()),
        }
    }
}

impl Maintenance {
    fn apply(&self, txn: &mut Txn<'_>) -> Result<CommandOutput> {
        match self {
            Self::Sweep(sweep) => return sweep.apply(txn),
            Self::Reevaluate(chunk) => chunk.apply(txn)?,
            Self::RecordDeliveryAttempt(attempt) => attempt.apply(txn)?,
            Self::AcknowledgePeerMessages { peer, through, refusal } => {
                peers::acknowledge(txn, peer, *through, refusal.clone())?;
            }
            Self::MarkReconciled(entry) => tenant::mark_reconciled(txn, entry)?,
        }
        Ok(CommandOutput::Done)
    }
}
