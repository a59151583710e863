//! A tenant's background work: sweeps, re-evaluations and upkeep.
//!
//! A *sweep* records the deadlines that have passed and prunes old rows. A *re-evaluation* judges the open
//! requests again after a change, such as a new policy. *Upkeep* ends obsolete grants and indexes closed
//! requests. All are committed as a series of commands that each do bounded work, so that other tenants'
//! commands can run in between. A round records every deadline that has passed, and then does one chunk of
//! each of the other two. Unless an API call is waiting, it also summarises one block of the audit log.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::Result;
use countersign_core::commands::audit_summary::StoreSummaryBlock;
use countersign_core::commands::reevaluate::ReevaluationChunk;
use countersign_core::machine::Maintenance;
use countersign_core::model::CommandOutput;

use crate::tenant::{TenantContext, WorkKind};

/// The pause after a round that failed or made no progress, which prevents a busy loop. A sweep makes
/// no progress if, for example, this node's clock is ahead of the clock that stamps the command.
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// Runs one round of maintenance. If an API call is waiting for the round, it ends without a pause.
pub(super) async fn run_round(tenant: &Arc<TenantContext>, has_waiters: bool) -> Result<()> {
    let round = async {
        sweep_if_due(tenant, has_waiters).await?;
        reevaluate_chunk(tenant).await?;
        if tenant.read(|view| view.counters())?.needs_upkeep() {
            tenant.commit_maintenance(Maintenance::Upkeep).await?;
        }
        if !has_waiters {
            summarize_block(tenant).await?;
        }
        Ok(())
    };
    let result = round.await;

    if result.is_err() && !has_waiters {
        tokio::time::sleep(RETRY_DELAY).await;
    }
    result
}

async fn sweep_if_due(tenant: &TenantContext, has_waiters: bool) -> Result<()> {
    let next_sweep = || tenant.read(|view| Ok(view.counters()?.next_sweep(tenant.node().host.now())));
    let Some(due) = next_sweep()? else { return Ok(()) };
    if due > tenant.node().host.now() {
        return Ok(());
    }

    loop {
        let sweep = tenant.shard.sweep_command();
        if tenant.commit_maintenance(Maintenance::Sweep(sweep)).await? != CommandOutput::MoreToDo {
            break;
        }
    }

    if !has_waiters && next_sweep()? == Some(due) {
        tokio::time::sleep(RETRY_DELAY).await;
    }
    Ok(())
}

async fn reevaluate_chunk(tenant: &Arc<TenantContext>) -> Result<()> {
    let Some(policy_version) = policy_version_to_reevaluate(tenant)? else { return Ok(()) };
    let policy = tenant.policy(policy_version).await?;
    let prepare = move |tenant: &TenantContext| tenant.read(|view| ReevaluationChunk::prepare(view, &policy));
    let Some(chunk) = tenant.run_blocking(WorkKind::Background, prepare).await? else { return Ok(()) };

    match tenant.commit_maintenance(Maintenance::Reevaluate(chunk)).await {
        // An outdated chunk changes nothing, and the next round prepares it again.
        Err(error) if !error.is_outdated() => Err(error),
        _ => Ok(()),
    }
}

async fn summarize_block(tenant: &Arc<TenantContext>) -> Result<()> {
    if !tenant.node().can_summarize(&tenant.read(|view| view.counters())?) {
        return Ok(());
    }
    let prepare = |tenant: &TenantContext| tenant.read(StoreSummaryBlock::prepare);
    if let Some(store) = tenant.run_blocking(WorkKind::Background, prepare).await? {
        tenant.commit_maintenance(Maintenance::StoreSummaryBlock(Box::new(store))).await?;
    }
    Ok(())
}

/// Returns the current version of the policy if a re-evaluation is in progress.
fn policy_version_to_reevaluate(tenant: &TenantContext) -> Result<Option<u64>> {
    tenant.read(|view| match view.counters()?.reevaluation {
        Some(_) => Ok(Some(view.tenant()?.policy_version)),
        None => Ok(None),
    })
}
