//! A browser's credential: enrolling it, signing in and signing out.
//!
//! A browser is never given its credential's API key. It signs in by naming its credential and signing that
//! request with its Ed25519 key, and gets a [cookie](super::cookie) in return.

use std::sync::Arc;

use countersign_actors::{CallContext, Freshness, Shard};
use countersign_cluster::Located;
use countersign_core::api::Redeemed;
use countersign_core::base::json::parse_body;
use countersign_core::machine::AuthenticatedOperation;
use countersign_core::model::Caller;
use countersign_core::{Id, Name, RefusalCode, Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::cookie;
use crate::server::api::authenticated::ClaimedCredential;
use crate::server::api::handlers::identity::redeem_and_render;
use crate::server::api::{Api, HttpRequest, HttpResponse, RequestHead, relay};

/// The largest body of a sign-in or sign-out, in bytes. Anyone may send one.
const MAX_BODY_SIZE: usize = 1 << 10;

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

pub async fn enrol(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    cookie::require_same_origin(&request.head)?;
    let without_api_key = |Redeemed { tenant, principal, id, .. }| {
        HttpResponse::json(&Enrolled { tenant, principal, credential: id })
    };
    redeem_and_render(api, request, without_api_key).await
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
