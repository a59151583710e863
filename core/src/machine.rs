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
//! - **A command means the same for ever.** New behaviour is a new variant or field, with a new [`VERSION`].

use minicbor::{Decode, Encode};

use crate::base::SecretKey;
use crate::base::encoding::encode;
use crate::commands::Applied;
use crate::commands::approval::{self, Consume, ReportOutcome, Submit};
use crate::commands::audit_summary::StoreSummaryBlock;
use crate::commands::cluster::PlanUpdate;
use crate::commands::identity::{self, Redeem};
use crate::commands::notify::{self, DeliveryAttempt, RecordPushes, SubscribePush};
use crate::commands::outbox::peers;
use crate::commands::peer_message::ReceivedMessage;
use crate::commands::reevaluate::ReevaluationChunk;
use crate::commands::restore::{self, Recover, Restore};
use crate::commands::sign_in::SignIn;
use crate::commands::sweep::Sweep;
use crate::commands::tenant::{self, Bootstrap, OperatorKeyRotation, Provision, Transfer};
use crate::commands::vote::CastVote;
use crate::commands::{admin, grant};
use crate::model::{
    Change, CommandOutput, CredentialRef, DeliveryId, DirectoryEntry, PeerSettings, Placement, PolicySummary,
    Precondition, PrincipalSettings, Role, StoredResult, TenantCounters, VerifiedSignature,
};
use crate::state::{Source, Txn, View, Writes, table};
use crate::{Error, Id, Label, Name, Refusal, RefusalCode, Result, TenantId, Timestamp};

/// The version of the commands that a node proposes before it has learnt what the other nodes know.
pub const BASE_VERSION: u32 = 1;
/// The newest version of the commands that this release knows. See [`Command::version`].
pub const VERSION: u32 = 4;
/// The first version in which a tenant is copied while it is served.
pub const LIVE_COPY_VERSION: u32 = 3;
/// The first version in which the audit log is summarised in blocks.
pub const SUMMARY_BLOCKS_VERSION: u32 = 3;
/// The first version in which a new policy can come with the rows of its rules.
pub const RULE_ROWS_VERSION: u32 = 3;
/// The first version that records a receiver's `Retry-After`, and disables a webhook on 410.
pub const RECEIVER_ANSWER_VERSION: u32 = 4;
/// The version from which the evidence of a signature can have a nonce.
pub const SIGNER_NONCE_VERSION: u32 = 4;
/// The first version in which backups are logged, and a restored tenant is silent until it is activated.
pub const SAFE_RESTORE_VERSION: u32 = 4;
/// The newest version that changed what existing operations do. See [`Command::rules_version`].
pub const RULES_VERSION: u32 = 4;

#[derive(Clone, Debug, Encode, Decode)]
pub struct Command {
    #[n(0)]
    pub id: Id,
    #[n(1)]
    pub tenant: TenantId,
    /// The tenant's placement epoch as the proposer knew it. It fences off commands from before a move.
    #[n(2)]
    pub epoch: u64,
    #[n(3)]
    pub operation: Operation,
    /// The version whose rules apply to the operation. `None` means those from before version 4.
    ///
    /// From version 4, an approved request returns to pending as soon as it loses its quorum, and not only at
    /// its consume. More is recorded too, such as who revoked a grant and which invites are proposed.
    /// A `PUT` that changes nothing does nothing, and a peer's superseded message is refused.
    #[n(4)]
    pub rules_version: Option<u32>,
}

crate::serde_as_cbor!(Command);

impl Command {
    pub fn new(id: Id, tenant: TenantId, epoch: u64, operation: Operation) -> Self {
        Self { id, tenant, epoch, operation, rules_version: None }
    }

    /// The version that a replica must know in order to apply this command. A node proposes a command only
    /// once every node of its cluster knows that version.
    pub fn version(&self) -> u32 {
        let of_operation = match &self.operation {
            // This stops an older node that joins the cluster later, before it meets any newer record.
            Operation::UpdatePlan(PlanUpdate::Agree { version, .. }) => *version,
            Operation::Signed(signature, operation) if signature.evidence().nonce.is_some() => {
                operation.version().max(SIGNER_NONCE_VERSION)
            }
            Operation::Signed(_, operation) => operation.version(),
            Operation::Transfer(Transfer::Copy(_)) => LIVE_COPY_VERSION,
            Operation::Maintenance(Maintenance::StoreSummaryBlock(_)) => SUMMARY_BLOCKS_VERSION,
            Operation::SignIn(_)
            | Operation::Maintenance(Maintenance::RecordPushes(_) | Maintenance::NoteSuperseded { .. }) => 4,
            Operation::Provision(provision) if provision.policy.is_some() => 4,
            Operation::Restore(restore) if restore.silences.is_some() => SAFE_RESTORE_VERSION,
            Operation::LogBackup { .. }
            | Operation::BeginTenantRestore(_)
            | Operation::Maintenance(
                Maintenance::Activate
                | Maintenance::RenewTenantRestore(_)
                | Maintenance::AbandonTenantRestore(_),
            ) => SAFE_RESTORE_VERSION,
            Operation::Maintenance(Maintenance::RecordDeliveryAttempt(attempt))
                if attempt.answer.is_some() =>
            {
                RECEIVER_ANSWER_VERSION
            }
            Operation::Authenticated(_, operation) => match **operation {
                AuthenticatedOperation::SubscribePush(_) | AuthenticatedOperation::UnsubscribePush => 4,
                _ => BASE_VERSION,
            },
            _ => BASE_VERSION,
        };
        of_operation.max(self.rules_version.unwrap_or(BASE_VERSION))
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub enum Operation {
    /// An API key authorizes the operation.
    #[n(0)]
    Authenticated(#[n(0)] CredentialRef, #[n(1)] Box<AuthenticatedOperation>),
    /// A signature authorizes the operation. The signature is spent even if the operation is refused.
    #[n(1)]
    Signed(#[n(0)] Box<VerifiedSignature>, #[n(1)] Box<SignedOperation>),
    #[n(2)]
    Redeem(#[n(0)] Box<Redeem>),
    #[n(3)]
    Maintenance(#[n(0)] Maintenance),
    #[n(4)]
    Bootstrap(#[n(0)] Box<Bootstrap>),
    #[n(5)]
    Provision(#[n(0)] Box<Provision>),
    #[n(6)]
    Transfer(#[n(0)] Transfer),
    #[n(7)]
    UpdatePlan(#[n(0)] PlanUpdate),
    #[n(8)]
    Restore(#[n(0)] Box<Restore>),
    #[n(9)]
    Recover(#[n(0)] Recover),
    #[n(10)]
    RotateKey(#[n(0)] OperatorKeyRotation),
    /// An operation from a journal of format 1. See [`Txn::is_migrated`].
    #[n(11)]
    Migrated(#[n(0)] Box<Operation>),
    #[n(12)]
    SignIn(#[n(0)] Box<SignIn>),
    #[n(13)]
    LogBackup {
        #[n(0)]
        backup: Id,
        #[n(1)]
        holds_master_key: bool,
    },
    /// Lists a deleted tenant again, while its rows are loaded from a backup.
    #[n(14)]
    BeginTenantRestore(#[n(0)] Box<DirectoryEntry>),
}

#[derive(Clone, Debug, Encode, Decode)]
pub enum AuthenticatedOperation {
    #[n(0)]
    Submit(#[n(0)] Box<Submit>),
    #[n(1)]
    Consume(#[n(0)] Box<Consume>),
    #[n(2)]
    ReportOutcome(#[n(0)] ReportOutcome),
    #[n(3)]
    Cancel {
        #[n(0)]
        id: Id,
        #[n(1)]
        reason: Option<String>,
    },
    #[n(4)]
    EndSession(#[n(0)] Label),
    /// Does only what every command does: it records that a tenant's first credential has been used.
    #[n(5)]
    MarkUsed,
    #[n(6)]
    SignOut,
    #[n(7)]
    RetryDelivery(#[n(0)] DeliveryId),
    /// The credential is the pinned key with which the peer opened its connection.
    #[n(8)]
    PeerMessage(#[n(0)] Box<ReceivedMessage>),
    #[n(9)]
    SubscribePush(#[n(0)] Box<SubscribePush>),
    #[n(10)]
    UnsubscribePush,
}

#[derive(Clone, Debug, Encode, Decode)]
pub enum SignedOperation {
    #[n(0)]
    Vote(#[n(0)] Box<CastVote>),
    /// `salt` is for the digest of the proposal, if the change needs one.
    #[n(1)]
    Change {
        #[n(0)]
        change: Box<Change>,
        #[cbor(n(1), with = "minicbor::bytes")]
        salt: [u8; 16],
        #[n(2)]
        precondition: Option<Precondition>,
    },
    /// Only spends the signature of an API call that was validly signed but had to be refused.
    #[n(2)]
    Refuse(#[n(0)] Refusal),
}

/// The node's own background work.
#[derive(Clone, Debug, Encode, Decode)]
pub enum Maintenance {
    #[n(0)]
    Sweep(#[n(0)] Sweep),
    #[n(1)]
    Reevaluate(#[n(0)] ReevaluationChunk),
    #[n(2)]
    RecordDeliveryAttempt(#[n(0)] DeliveryAttempt),
    /// The peer has received our messages up to the number `through`.
    #[n(3)]
    AcknowledgePeerMessages {
        #[n(0)]
        peer: Name,
        #[n(1)]
        through: u64,
        /// Why the peer refused one of them.
        #[n(2)]
        refusal: Option<String>,
        /// The requests that the peer refused because its release does not know `context`.
        #[n(3)]
        needs_upgrade_for: Option<Vec<Id>>,
    },
    /// The shards have done what this directory entry asked of them.
    #[n(4)]
    MarkReconciled(#[n(0)] Box<DirectoryEntry>),
    /// Copies a tenant's rotated signing key to the directory.
    #[n(5)]
    UpdateDirectoryKey {
        #[n(0)]
        tenant: TenantId,
        #[n(1)]
        generation: u64,
        #[n(2)]
        seed: SecretKey,
    },
    /// The directory has this generation of the tenant's signing key.
    #[n(6)]
    MarkKeyPublished {
        #[n(0)]
        generation: u64,
    },
    /// Reviews one chunk of the grants, and indexes one chunk of the closed requests.
    #[n(7)]
    Upkeep,
    #[n(8)]
    StoreSummaryBlock(#[n(0)] Box<StoreSummaryBlock>),
    #[n(9)]
    RecordPushes(#[n(0)] RecordPushes),
    /// The peer has refused our messages of this epoch, because it has had some of a later one.
    #[n(10)]
    NoteSuperseded {
        #[n(0)]
        peer: Name,
        #[n(1)]
        epoch: u64,
    },
    /// Ends the silence of a restored tenant.
    #[n(11)]
    Activate,
    #[n(12)]
    RenewTenantRestore(#[n(0)] Box<DirectoryEntry>),
    #[n(13)]
    AbandonTenantRestore(#[n(0)] Box<DirectoryEntry>),
}

/// Applies `command` at the leader's time `now`.
///
/// A refusal is a normal result, and can come with writes, such as a spent nonce. An `Err` means that
/// nothing changes.
pub fn apply(source: &dyn Source, now: Timestamp, command: &Command) -> Result<Applied> {
    let mut counters = HeldCounters::default();
    let mut applied = counters.apply(source, now, command)?;
    applied.writes.extend(counters.release());
    Ok(applied)
}

/// A tenant's counters, kept decoded across a run of its API calls so that their row is written only once.
#[derive(Default)]
pub struct HeldCounters(Option<(TenantId, TenantCounters)>);

impl HeldCounters {
    /// Whether `command` can continue the run. If not, store the result of [`HeldCounters::release`] first.
    pub fn can_apply(&self, command: &Command) -> bool {
        let is_api_call = matches!(command.operation, Operation::Authenticated(..) | Operation::Signed(..));
        self.0.as_ref().is_none_or(|(tenant, _)| is_api_call && *tenant == command.tenant)
    }

    /// Like [`apply`], but holds the counters back from the writes.
    pub fn apply(&mut self, source: &dyn Source, now: Timestamp, command: &Command) -> Result<Applied> {
        assert!(self.can_apply(command), "the command would read outdated counters");
        let held = self.0.as_ref().map(|(_, counters)| counters);
        let mut applied = apply_operation(source, held, now, command, &command.operation)?;
        if let Some(changed) = applied.counters.take() {
            self.0 = Some(changed);
        }
        Ok(applied)
    }

    /// Ends the run, and returns the row to write.
    pub fn release(&mut self) -> Writes {
        let to_row = |(tenant, counters)| (table::COUNTERS.key(tenant, &()), Some(encode(&counters)));
        self.0.take().into_iter().map(to_row).collect()
    }
}

fn apply_operation(
    source: &dyn Source,
    held_counters: Option<&TenantCounters>,
    now: Timestamp,
    command: &Command,
    operation: &Operation,
) -> Result<Applied> {
    let view = View::new(source, command.tenant);
    let begin_in_any_placement = || {
        let mut txn = match held_counters {
            Some(counters) => Txn::with_counters(view, now, command.id, counters.clone())?,
            None => Txn::begin(view, now, command.id)?,
        };
        txn.is_migrated = matches!(command.operation, Operation::Migrated(_));
        txn.has_v4_rules = command.rules_version >= Some(4);
        if !txn.is_migrated {
            txn.counters.observe_clock(now);
        }
        Ok::<_, Error>(txn)
    };
    let begin = || {
        if view.serving_epoch()? != command.epoch {
            return Err(Placement::not_served_here());
        }
        begin_in_any_placement()
    };

    match operation {
        Operation::Migrated(operation) => apply_operation(source, held_counters, now, command, operation),
        Operation::Authenticated(credential, operation) => {
            apply_once(begin()?, command.id, |txn| operation.apply(txn, *credential))
        }
        Operation::Signed(signature, operation) => {
            apply_once(begin()?, command.id, |txn| operation.apply(txn, signature))
        }
        Operation::Redeem(redeem) => apply_once(begin()?, command.id, |txn| redeem.apply(txn)),
        Operation::SignIn(sign_in) => apply_once(begin()?, command.id, |txn| sign_in.apply(txn)),
        Operation::Recover(recover) => apply_once(begin()?, command.id, |txn| recover.apply(txn)),
        Operation::RotateKey(rotation) => apply_once(begin()?, command.id, |txn| rotation.apply(txn)),
        Operation::LogBackup { backup, holds_master_key } => {
            apply_once(begin()?, command.id, |txn| restore::log_backup(txn, *backup, *holds_master_key))
        }
        Operation::BeginTenantRestore(entry) => {
            apply_once(begin()?, command.id, |txn| tenant::directory::begin_restore(txn, entry))
        }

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
            let mut txn = begin_in_any_placement()?;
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
        return Ok(Applied::of_writes(Writes::new(), stored.result));
    }

    let result = match operation(&mut txn) {
        Ok(output) => Ok(output),
        Err(Error::Refused(refusal)) => Err(refusal),
        Err(error) => return Err(error),
    };
    let stored = StoredResult { at: txn.now, result };
    txn.put(table::RESULTS, &command_id, &stored);
    txn.counters.schedule_prune(txn.now.plus_seconds(StoredResult::LIFETIME));
    Ok(Applied::with_result(txn, stored.result))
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
            Self::SubscribePush(subscribe) => subscribe.apply(txn, &caller)?,
            Self::UnsubscribePush => notify::unsubscribe(txn, caller.device_key())?,
        }
        Ok(CommandOutput::Done)
    }
}

impl SignedOperation {
    fn version(&self) -> u32 {
        let Self::Change { change, precondition, .. } = self else { return BASE_VERSION };
        match &**change {
            _ if precondition.is_some() => 4,
            Change::PutPrincipal { settings, .. } if settings.roles.contains(&Role::AuditReader) => 4,
            Change::Suspend { .. }
            | Change::Resume { .. }
            | Change::WithdrawInvite { .. }
            | Change::LabelCredential { .. }
            | Change::RotateWebhookSecret { .. }
            | Change::PutSso(_)
            | Change::DeleteSso
            | Change::LinkSso { .. }
            | Change::UnlinkSso { .. }
            | Change::PutPrincipal { settings: PrincipalSettings { groups: Some(_), .. }, .. }
            | Change::PutPeer { settings: PeerSettings { only_asked: Some(_), .. }, .. }
            | Change::RevokeCredential { keep: Some(_), .. } => 4,
            Change::PutWebhook { config, .. } if config.settings.needs_version_4() => 4,
            Change::SetPolicy { summary: PolicySummary { min_version: Some(version), .. }, .. } => *version,
            Change::SetPolicy { summary, .. } if summary.rule_rows.is_some() => RULE_ROWS_VERSION,
            // Every release of format 2 knows version 2. These two changes have it so that the simulation can
            // play a release that does not, and so test a rolling upgrade.
            Change::Erase(_) => 2,
            Change::PutTenant { update, .. } if update.unset.is_some() => 2,
            _ => BASE_VERSION,
        }
    }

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
            Self::Change { change, salt, precondition } => {
                let output =
                    admin::execute_or_propose(txn, change, &caller, evidence, precondition.as_ref(), *salt)?;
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
            Self::AcknowledgePeerMessages { peer, through, refusal, needs_upgrade_for } => {
                for id in needs_upgrade_for.iter().flatten() {
                    approval::note_outdated_peer(txn, *id, peer)?;
                }
                peers::acknowledge(txn, peer, *through, refusal.clone())?;
            }
            Self::MarkReconciled(entry) => tenant::mark_reconciled(txn, entry)?,
            Self::UpdateDirectoryKey { tenant, generation, seed } => {
                tenant::directory::update_key(txn, *tenant, *generation, seed)?;
            }
            Self::MarkKeyPublished { generation } => tenant::mark_key_published(txn, *generation),
            Self::RecordPushes(record) => record.apply(txn)?,
            Self::NoteSuperseded { peer, epoch } => peers::note_superseded(txn, peer, *epoch)?,
            Self::Activate => restore::activate(txn),
            Self::RenewTenantRestore(entry) => tenant::directory::renew_restore(txn, entry)?,
            Self::AbandonTenantRestore(entry) => tenant::directory::abandon_restore(txn, entry)?,
            Self::StoreSummaryBlock(store) => store.apply(txn),
            Self::Upkeep => {
                grant::continue_review(txn)?;
                approval::history::index_next(txn)?;
            }
        }
        Ok(CommandOutput::Done)
    }
}
