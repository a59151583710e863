//! The routes of policy and grants.

use std::sync::Arc;

use countersign_core::admin::{Change, Enacted};
use countersign_core::identity::Role;
use countersign_core::json::read_body;
use countersign_core::policy::grant;
use countersign_core::policy::wire::{PolicyVersion, TestBody, TestReply};
use countersign_core::policy::{NewGrant, Policy};
use countersign_core::{Code, Result};
use hyper::header;

use super::{Keyed, Reply};

pub async fn show(call: Keyed) -> Result<Reply> {
    let (text, version) = call.context.read(|view| Policy::show(view, call.principal()))?;
    Ok(Reply::text(text).with_made(header::ETAG, format!("\"{version}\"")))
}

pub async fn put(call: Keyed) -> Result<Reply> {
    let changed = call.change(|body, caller, _| {
        // Only to spare the compiling: the state machine decides.
        caller.principal.need_everywhere(Role::Owner)?;
        let text = str::from_utf8(body).map_err(|error| {
            let line = body[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Code::Invalid.because(format!("line {line}: it is not UTF-8: save the policy as that"))
        })?;
        Ok((Change::SetPolicy { outline: Policy::compile(text)?.outline(), text: text.into() }, ()))
    });
    let changed = changed.await?;
    let version = if let Enacted::Policy { version } = changed.enacted { version } else { 0 };
    Reply::changed(&changed, &PolicyVersion { version })
}

pub async fn test(call: Keyed) -> Result<Reply> {
    Policy::need_reader(call.principal())?;
    let (body, in_force) = (call.json::<TestBody>().await?, call.context.policy().await?);
    let judged = call.context.compute(move |_, caller| {
        let policy = body
            .policy
            .as_deref()
            .map_or(Ok(in_force), |candidate| Policy::compile(candidate).map(Arc::new))?;
        Ok(policy.judge(&body.call(caller.principal.name.to_label())?))
    });
    Ok(Reply::json(&TestReply::from(judged.await?)))
}

pub async fn list_grants(call: Keyed) -> Result<Reply> {
    let (query, now) = (call.head.query()?, call.now());
    call.context
        .scan(move |view, caller| Ok(Reply::json(&grant::list(view, &caller.principal, &query, now)?)))
        .await
}

pub async fn show_grant(call: Keyed) -> Result<Reply> {
    let id = call.named(0)?;
    Ok(Reply::json(
        &call.context.read(|view| grant::find_visible(view, call.principal(), id))?.info(call.now()),
    ))
}

pub async fn create_grant(call: Keyed) -> Result<Reply> {
    let changed = call.change(|body, _, node_context| {
        Ok((Change::CreateGrant(NewGrant { id: node_context.host.new_id(), spec: read_body(body)? }), ()))
    });
    let changed = changed.await?;
    match &changed.enacted {
        Enacted::Grant(grant) => Reply::changed(&changed, grant),
        _ => Reply::removed(&changed),
    }
}

pub async fn revoke_grant(call: Keyed) -> Result<Reply> {
    Reply::removed(&call.remove(call.named(0).map(|id| Change::RevokeGrant { id })).await?)
}
