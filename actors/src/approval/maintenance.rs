//! A tenant's background work: sweeps and reviews.
//!
//! A *sweep* records the deadlines that have passed and prunes old rows. A *review* judges the open
//! requests again after a change, such as a new policy. Both are committed as a series of commands
//! that each do bounded work, so that other tenants' commands can run in between.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::approval::ReviewStep;
use countersign_core::machine::{Chore, Reply};
use countersign_core::{Code, Result};

use crate::tenant::{TenantContext, WorkKind};

/// The pause after a round that failed or made no progress, which prevents a busy loop. A sweep makes
/// no progress if, for example, this node's clock is ahead of the clock that stamps the command.
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// Runs one round of maintenance. If an API call is waiting for the round, it ends without a pause.
pub(super) async fn run_round(tenant: &Arc<TenantContext>, has_waiters: bool) -> Result<()> {
    let result = match sweep_if_due(tenant, has_waiters).await {
        Ok(()) => finish_review(tenant).await,
        Err(error) => Err(error),
    };

    if result.is_err() && !has_waiters {
        tokio::time::sleep(RETRY_DELAY).await;
    }
    result
}

async fn sweep_if_due(tenant: &TenantContext, has_waiters: bool) -> Result<()> {
    let next_sweep = || tenant.read(|view| Ok(view.ledger()?.next_sweep()));
    let Some(due) = next_sweep()? else { return Ok(()) };
    if due > tenant.node().host.now() {
        return Ok(());
    }

    loop {
        let sweep = tenant.shard.sweep_command();
        if tenant.commit_maintenance(Chore::Sweep(sweep)).await? != Reply::More {
            break;
        }
    }

    if !has_waiters && next_sweep()? == Some(due) {
        tokio::time::sleep(RETRY_DELAY).await;
    }
    Ok(())
}

async fn finish_review(tenant: &Arc<TenantContext>) -> Result<()> {
    while let Some(policy_version) = policy_version_under_review(tenant)? {
        let policy = tenant.policy(policy_version).await?;
        let prepare = move |tenant: &TenantContext| tenant.read(|view| ReviewStep::prepare(view, &policy));
        let Some(step) = tenant.run_blocking(WorkKind::Compute, prepare).await? else { continue };

        // An outdated step changes nothing, and the next iteration prepares it again.
        if let Err(error) = tenant.commit_maintenance(Chore::Review(step)).await
            && error.code != Code::Outdated
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Returns the current version of the policy if a review is in progress.
fn policy_version_under_review(tenant: &TenantContext) -> Result<Option<u64>> {
    tenant.read(|view| match view.ledger()?.review {
        Some(_) => Ok(Some(view.tenant()?.policy_version)),
        None => Ok(None),
    })
}
