//! What each command does to the state.
//!
//! Most commands come in two halves. `prepare` runs before the command is proposed, on any thread, and
//! does the costly work: parsing, hashing and judging. `apply` runs on the writer that all tenants share,
//! so it does a bounded amount of work. It checks first and writes afterwards, because the writes of a
//! refused command are kept.
//!
//! The modules are listed from the top down, and each uses only those below it:
//!
//! ```text
//! dry_run  policy_preview                      what commands would do, on a transaction that is thrown away
//! peer_message  reevaluate  sweep  restore     commands that span several subjects
//! vote  sign_in                                a vote, which may pass a proposal; single sign-on
//! admin                                        administrative changes and proposals
//! federation  tenant  cluster  notify  policy  sso  audit_summary
//! identity                                     principals, credentials, invites and nonces
//! approval                                     a request's transitions: submit, consume and close
//! grant
//! outbox                                       the queues for webhooks and peers
//! audit  authorization  deadlines  quorum      building blocks
//! ```

pub mod admin;
pub mod approval;
mod audit;
pub mod audit_summary;
mod authorization;
pub mod cluster;
mod deadlines;
pub mod dry_run;
mod federation;
pub(crate) mod grant;
pub mod identity;
pub mod notify;
pub(crate) mod outbox;
pub mod peer_message;
mod policy;
pub mod policy_preview;
mod quorum;
pub mod reevaluate;
pub mod restore;
pub mod sign_in;
pub mod sso;
pub mod sweep;
pub mod tenant;
pub mod vote;

use crate::TenantId;
use crate::model::{CommandOutput, CommandResult, TenantCounters};
use crate::state::{Txn, Writes};

/// The effect of one command.
pub struct Applied {
    pub writes: Writes,
    /// The tenant's new counters, which the state machine turns into a row.
    pub(crate) counters: Option<(TenantId, TenantCounters)>,
    pub result: CommandResult,
    /// Whether the writes remove data that must also disappear from the disk, by a compaction.
    pub erases: bool,
}

impl Applied {
    /// The effect of a command that needed no transaction.
    pub(crate) fn of_writes(writes: Writes, result: CommandResult) -> Self {
        Self { writes, counters: None, result, erases: false }
    }

    pub(crate) fn new(txn: Txn<'_>, output: CommandOutput) -> Self {
        Self::with_result(txn, Ok(output))
    }

    pub(crate) fn with_result(txn: Txn<'_>, result: CommandResult) -> Self {
        let erases = txn.erases;
        let tenant = txn.tenant_id;
        let (writes, counters) = txn.finish();
        Self { writes, counters: Some((tenant, counters)), result, erases }
    }
}
