//! A browser's credential: enrolling it, signing in and signing out.
//!
//! A browser is never given its credential's API key. It signs in by naming its credential and signing that
//! request with its Ed25519 key, and gets a [cookie](super::cookie) in return.

use std::sync::Arc;

use countersign_actors::{CallContext, Freshness, Shard};
use countersign_cluster::Located;
use countersign_core::api::Redeemed;
use countersign_core::base::json::parse_body;
use countersign_core::base::token::TokenKind;
use countersign_core::machine::AuthenticatedOperation;
use countersign_core::model::{Caller, Invite};
use countersign_core::state::View;
use countersign_core::{Id, Name, RefusalCode, Result, Secret, Timestamp};
use serde::{Deserialize, Serialize};

use super::cookie;
use crate::server::api::authenticated::ClaimedCredential;
use crate::server::api::handlers::identity::{Redemption, redeem_with};
use crate::server::api::handlers::sso;
use crate::server::api::{Api, HttpRequest, HttpResponse, RequestHead, relay};

/// The largest body of a sign-in or sign-out, in bytes. Anyone may send one.
const MAX_BODY_SIZE: usize = 1 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InviteBody {
    code: Secret,
}

#[derive(Serialize)]
struct Invited {
    tenant: Name,
    principal: Name,
}

#[derive(Serialize)]
struct Enrolled {
    tenant: Name,
    principal: Name,
    credential: Id,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeviceBody {
    tenant: Name,
    credential: Id,
}

/// A request that a device has been shown to have signed.
struct SignedByDevice {
    head: RequestHead,
    context: CallContext,
    signed_at: Timestamp,
}

/// Says whom an invite is for, without using it up.
pub async fn preview_invite(api: Arc<Api>, mut request: HttpRequest) -> Result<HttpResponse> {
    cookie::require_same_origin(&request.head)?;
    let body = request.read_body(MAX_BODY_SIZE).await?;
    let InviteBody { code } = parse_body(&body)?;
    let tenant = TokenKind::InviteCode.tenant_of(code.expose());
    let id = api.node.id_key()?.token_id(code.expose());

    let now = api.node.context.host.now();
    let preview = move |view: View<'_>| {
        view.serving_epoch()?;
        view.require_invite_not_proposed(id)?;
        Ok(Invited { principal: view.redeemable_invite(id, now)?.holder.name, tenant: view.tenant()?.name })
    };
    match api.node.locate(tenant, async |shard| shard.read(tenant, preview).await).await? {
        Located::Local(invited) => Ok(HttpResponse::json(&invited)),
        Located::Remote(shard) => relay::forward(&api, shard, request.copy_with_body(body)).await,
        Located::NotFound => Err(Invite::not_found()),
    }
}

pub async fn enrol(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    cookie::require_same_origin(&request.head)?;
    let now = api.node.context.host.now();
    redeem_with(api, request, move |shard, redemption| enrol_or_repeat(shard, redemption, now)).await
}

pub async fn enrol_by_sso(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    cookie::require_same_origin(&request.head)?;
    let without_api_key = |Redeemed { tenant, principal, id, .. }| {
        HttpResponse::json(&Enrolled { tenant, principal, credential: id })
    };
    sso::enrol_with(api, request, without_api_key).await
}

/// A browser that lost the response sends the same invite and key again, and is told the same credential.
async fn enrol_or_repeat(shard: Arc<Shard>, redemption: Redemption, now: Timestamp) -> Result<HttpResponse> {
    let Redemption { tenant, command_id, command, .. } = redemption;
    let refusal = match shard.redeem(tenant, command_id, command.clone()).await {
        Ok((tenant, principal)) => {
            return Ok(HttpResponse::json(&Enrolled {
                tenant,
                principal,
                credential: command.credential.id,
            }));
        }
        Err(error) if error.is(RefusalCode::NotFound) => error,
        Err(error) => return Err(error),
    };

    let find_earlier = |view: View<'_>| {
        let device = view.redeemed_device(command.invite, &command.credential.key, now)?.ok_or(refusal)?;
        Ok(Enrolled { tenant: view.tenant()?.name, principal: device.holder.name, credential: device.id })
    };
    Ok(HttpResponse::json(&shard.read(tenant, find_earlier).await?))
}

/// The cookie is determined by what was signed, so replaying the request gains nothing. The signature is
/// therefore not spent, and signing in costs no write.
pub async fn sign_in(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    with_device_signature(&api, request, async |SignedByDevice { head, context, signed_at }| {
        let credential = ClaimedCredential { tenant: context.tenant_id(), id: context.caller.credential.id };
        Ok(cookie::set(&head, context.node_context().keyring.shared(), credential, signed_at))
    })
    .await
}

pub async fn sign_out(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    with_device_signature(&api, request, async |SignedByDevice { head, context, .. }| {
        context.execute(AuthenticatedOperation::SignOut).await?;
        Ok(cookie::clear(&head, context.caller.credential.id))
    })
    .await
}

/// Authenticates and admits a request that names a device, has its signature verified, and calls `handler`.
async fn with_device_signature<F: Future<Output = Result<HttpResponse>>>(
    api: &Api,
    mut request: HttpRequest,
    handler: impl FnOnce(SignedByDevice) -> F,
) -> Result<HttpResponse> {
    cookie::require_same_origin(&request.head)?;
    let body = request.read_body(MAX_BODY_SIZE).await?;
    let DeviceBody { tenant, credential } = parse_body(&body)?;
    let tenant = match api.node.read_directory(|view| view.directory_entry(&tenant)).await {
        Ok(entry) => entry.id,
        Err(error) if error.is(RefusalCode::NotFound) => return Err(Caller::unauthenticated()),
        Err(error) => return Err(error),
    };

    let authenticate = async |shard: Arc<Shard>| {
        shard.authenticate(tenant, Freshness::Current, |view| view.device_id(credential)).await
    };
    let context = match api.node.locate(tenant, authenticate).await? {
        Located::Local(context) => context,
        Located::Remote(shard) => return relay::forward(api, shard, request.copy_with_body(body)).await,
        Located::NotFound => return Err(Caller::unauthenticated()),
    };
    context.admit(body.len()).await?;

    let head = request.head;
    let signature = context.verify_without_spending(head.signed_payload(&head.path, body)?).await?;
    let signed_at = Timestamp::from_seconds(signature.evidence().timestamp);
    handler(SignedByDevice { head, context, signed_at }).await
}
