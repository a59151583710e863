//! The routes of the audit log.
//!
//! They also serve a tenant that has failed its integrity check, because that is when its auditor needs the
//! log. The MAC of each entry is still verified as it is read.

use countersign_core::Result;
use countersign_core::queries::audit::{self, BundleBuilder, SummaryBuilder};

use crate::server::api::{ApiCall, HttpResponse};

pub async fn list(call: ApiCall) -> Result<HttpResponse> {
    let query = call.head.query()?;
    call.context
        .scan_unchecked(move |view, caller| {
            Ok(HttpResponse::json(&audit::list(view, &caller.principal, &query)?))
        })
        .await
}

pub async fn checkpoint(call: ApiCall) -> Result<HttpResponse> {
    let note = call.context.scan_unchecked(|view, caller| audit::checkpoint(view, &caller.principal));
    Ok(HttpResponse::text(note.await?))
}

pub async fn proof(call: ApiCall) -> Result<HttpResponse> {
    let query = call.head.query()?;
    let proof =
        call.context.scan_unchecked(move |view, caller| audit::prove(view, &caller.principal, &query));
    Ok(HttpResponse::json(&proof.await?))
}

pub async fn summary(call: ApiCall) -> Result<HttpResponse> {
    let query = call.head.query()?;
    let now = call.now();
    let mut builder = call
        .context
        .scan_unchecked(move |view, caller| SummaryBuilder::start(view, &caller.principal, &query, now))
        .await?;
    while !builder.is_done() {
        builder = call.context.scan_unchecked(|view, _| builder.read_chunk(view)).await?;
    }
    Ok(HttpResponse::json(&builder.finish()))
}

pub async fn bundle(call: ApiCall) -> Result<HttpResponse> {
    let id = call.existing(0)?;
    let context = &call.context;
    let mut builder =
        context.scan(move |view, caller| BundleBuilder::start(view, &caller.principal, id)).await?;
    while !builder.is_done() {
        builder = context.scan(|view, _| builder.read_chunk(view)).await?;
    }
    context.scan(|view, _| Ok(HttpResponse::json(&builder.finish(view)?))).await
}
