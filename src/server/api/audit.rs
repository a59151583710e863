//! The routes of the audit log. They also answer for a tenant that has failed its seals, since the
//! log is what its auditor then needs. Each entry is still checked as it is read.

use countersign_core::Result;
use countersign_core::audit::{self, Summing};

use super::{Keyed, Reply};

pub async fn list(call: Keyed) -> Result<Reply> {
    let query = call.head.query()?;
    call.context
        .scan_unchecked(move |view, caller| Ok(Reply::json(&audit::list(view, &caller.principal, &query)?)))
        .await
}

pub async fn checkpoint(call: Keyed) -> Result<Reply> {
    let key = call.context.tenant_key()?.clone();
    call.context
        .scan_unchecked(move |view, caller| audit::checkpoint(view, &caller.principal, &key))
        .await
        .map(Reply::text)
}

pub async fn proof(call: Keyed) -> Result<Reply> {
    let query = call.head.query()?;
    call.context
        .scan_unchecked(move |view, caller| Ok(Reply::json(&audit::prove(view, &caller.principal, &query)?)))
        .await
}

pub async fn summary(call: Keyed) -> Result<Reply> {
    let (query, now) = (call.head.query()?, call.context.node_context().host.now());
    let mut summing = call
        .context
        .scan_unchecked(move |view, caller| Summing::start(view, &caller.principal, &query, now))
        .await?;
    while !summing.is_done() {
        summing = call.context.scan_unchecked(|view, _| summing.advance(view)).await?;
    }
    Ok(Reply::json(&summing.finish()))
}
