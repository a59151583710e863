//! The quotas that can refuse a new request or a large change.

use super::indexes;
use crate::model::{Status, TenantCounters, TenantQuotas};
use crate::state::Txn;
use crate::{Error, RefusalCode, Result, Serial, Timestamp};

fn exceeded(quota: &str, limit: u64, remedy: &str) -> Error {
    Error::refused(RefusalCode::QuotaExceeded, format!("the quota {quota} ({limit}) is used up: {remedy}"))
}

/// Checks the quotas that apply to every submit. `size` is what the request would count for in storage.
pub(super) fn check_rate_and_storage(
    counters: &TenantCounters,
    quotas: &TenantQuotas,
    size: u64,
    now: Timestamp,
) -> Result<()> {
    if let Some(limit) = quotas.submits_per_second
        && counters.submits_in(now) >= limit
    {
        return Err(exceeded("submits_per_second", limit, "slow down"));
    }
    check_storage(counters.stored_bytes + size, quotas)
}

pub(crate) fn check_storage(stored_bytes: u64, quotas: &TenantQuotas) -> Result<()> {
    if let Some(limit) = quotas.stored_bytes
        && stored_bytes > limit
    {
        return Err(exceeded("stored_bytes", limit, "ask the operator for more, or for a shorter retain"));
    }
    Ok(())
}

/// Checks the quotas for a request that would become pending.
pub(crate) fn check_pending(txn: &Txn<'_>, requester: Serial, agent_id: &str) -> Result<()> {
    let limit = txn.tenant().settings.quotas.pending;
    if txn.counters.count(Status::Pending) >= limit {
        return Err(exceeded("pending", limit, "wait until some are decided"));
    }
    check_pending_per_agent(txn, requester, agent_id, 0)
}

/// `allowance` is by how many requests the quota may be exceeded.
pub(crate) fn check_pending_per_agent(
    txn: &Txn<'_>,
    requester: Serial,
    agent_id: &str,
    allowance: u64,
) -> Result<()> {
    let limit = txn.tenant().settings.quotas.pending_per_agent;
    if indexes::pending_of_agent(txn, requester, agent_id)? >= limit.saturating_add(allowance) {
        return Err(exceeded("pending_per_agent", limit, "wait until some are decided, or cancel some"));
    }
    Ok(())
}
