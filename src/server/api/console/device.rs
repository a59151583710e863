//! A browser's credential, from enrolment to signing out. Its API key is never sent to anyone.

use std::sync::Arc;

use countersign_actors::Shard;
use countersign_cluster::Located;
use countersign_core::identity::wire::Redeemed;
use countersign_core::identity::{Caller, Placement, authenticate, find_listing};
use countersign_core::json::read_body;
use countersign_core::machine::Called;
use countersign_core::state::View;
use countersign_core::{Code, Id, Name, Result, TenantId, Timestamp};
use futures_util::StreamExt as _;
use serde::{Deserialize, Serialize};

use super::cookie;
use crate::server::api::{Api, Call, Head, Reply, identity, relay};

/// The most bytes in the body of a call that anyone may send.
const BODY_LIMIT: usize = 1 << 10;

#[derive(Serialize)]
struct Enrolled {
    tenant: Name,
    principal: Name,
    credential: Id,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Claim {
    tenant: Name,
    credential: Id,
}

/// A claim that the credential's own key has signed.
struct Proven {
    shard: Arc<Shard>,
    tenant: TenantId,
    credential: Id,
    signed_at: Timestamp,
}

pub(super) async fn enrol(api: Arc<Api>, call: Call) -> Result<Reply> {
    cookie::need_same_origin(&call.head)?;
    let render =
        |Redeemed { tenant, principal, id, .. }| Reply::json(&Enrolled { tenant, principal, credential: id });
    identity::redeem_as(api, call, render).await
}

/// The cookie follows from what was signed, so a repeat of the call gains nothing, and the
/// signature need not be spent by a write.
pub(super) async fn renew(api: Arc<Api>, call: Call) -> Result<Reply> {
    let vault = api.node.context.vault.clone();
    let set = |head: Head, Proven { tenant, credential, signed_at, .. }| async move {
        Ok(cookie::set(&head, &vault, tenant, credential, signed_at))
    };
    prove(&api, call, set).await
}

pub(super) async fn sign_out(api: Arc<Api>, call: Call) -> Result<Reply> {
    let end = |head: Head, Proven { shard, tenant, credential, .. }| async move {
        shard.authenticate(tenant, |_| Ok(credential)).await?.execute(Called::SignOut).await?;
        Ok(cookie::clear(&head, credential))
    };
    prove(&api, call, end).await
}

async fn prove<F: Future<Output = Result<Reply>>>(
    api: &Api,
    mut call: Call,
    then: impl FnOnce(Head, Proven) -> F,
) -> Result<Reply> {
    cookie::need_same_origin(&call.head)?;
    let (body, node_context) = (call.read_body(BODY_LIMIT).await?, &api.node.context);
    let Claim { tenant, credential } = read_body(&body)?;
    let tenant = match api.node.read_directory(|view| find_listing(view, &tenant)).await {
        Err(refusal) if refusal.code == Code::NotFound => return Err(Caller::unknown()),
        listing => listing?.id,
    };
    let find = move |view: View<'_>| {
        Placement::serving(view)?;
        authenticate(view, credential, node_context.host.now())
    };
    // Even in a tenant that has failed its seals, people must be able to sign in and read why.
    let open = move |shard: Arc<Shard>| async move { Ok((shard.read_unchecked(tenant, find).await?, shard)) };
    let (caller, shard) = match api.node.locate(tenant, open).await? {
        Located::Local(found) => found,
        Located::Remote(shard) => {
            let body = futures_util::stream::iter([Ok(body)]).boxed();
            return relay::pass_on(api, shard, Call { body, ..call }).await;
        }
        Located::NotFound => return Err(Caller::unknown()),
    };
    // The secret of an HMAC credential is not enough to act without its API key.
    caller.credential.signer.public_key().ok_or_else(Caller::unknown)?;
    let signed = call.head.signed(&call.head.path, body)?;
    let verified = signed.verify(&caller.credential, &node_context.vault, tenant, node_context.host.now())?;
    let signed_at = Timestamp::from_seconds(verified.evidence().timestamp);
    then(call.head, Proven { shard, tenant, credential, signed_at }).await
}
