//! The routes of principals, credentials and invites, and of the tenant's own key.

use std::sync::Arc;

use countersign_actors::Shard;
use countersign_cluster::Located;
use countersign_core::api::{
    InviteSpec, IssuedInvite, LabelBody, PrincipalInfo, PrincipalSpec, RedeemBody, Redeemed, RotateKeyBody,
    RotatedKey, TenantIdentity, invite_url,
};
use countersign_core::base::SecretKey;
use countersign_core::base::json::parse_body;
use countersign_core::base::token::TokenKind;
use countersign_core::commands::admin::prepare;
use countersign_core::commands::identity::{Redeem, mint_credential};
use countersign_core::model::{
    Change, ChangeEffect, Invite, NewCredential, PrincipalSettings, Resource, VerificationKey,
};
use countersign_core::queries::identity;
use countersign_core::{Id, Name, Result, Secret, TenantId};

use crate::server::api::{Api, ApiCall, HttpRequest, HttpResponse, qr_code, relay};

/// The largest body of a redemption, in bytes. Anyone may send one.
const MAX_REDEEM_BODY_SIZE: usize = 8 << 10;

pub async fn me(call: ApiCall) -> Result<HttpResponse> {
    let context = &call.context;
    Ok(HttpResponse::json(
        &context.read(|view| identity::me(view, &context.caller, context.accepts_nonces()))?,
    ))
}

pub async fn tenant_identity(call: ApiCall) -> Result<HttpResponse> {
    Ok(HttpResponse::json(&TenantIdentity::from(&*call.context.tenant_key()?)))
}

pub async fn rotate_key(call: ApiCall) -> Result<HttpResponse> {
    let tenant = call.context.tenant.clone();
    let change = call.change(move |body, _, node| {
        let RotateKeyBody { leaked } = parse_body(body)?;
        let seed = SecretKey(node.host.random());
        let rotated = RotatedKey::new(&tenant.key_from_seed(&seed), tenant.peers.clone());
        Ok((Change::RotateKey { seed, leaked }, rotated))
    });
    let (outcome, rotated) = change.await?;
    Ok(HttpResponse::for_change(outcome, rotated))
}

pub async fn list_principals(call: ApiCall) -> Result<HttpResponse> {
    let query = call.head.query()?;
    let now = call.now();
    call.context
        .scan(move |view, caller| {
            Ok(HttpResponse::json(&identity::list_principals(view, &caller.principal, &query, now)?))
        })
        .await
}

pub async fn get_principal(call: ApiCall) -> Result<HttpResponse> {
    let name: Name = call.existing(0)?;
    let etag = call.etag(Resource::Principal(name.clone()))?;
    let now = call.now();
    call.context
        .compute(move |view, caller| {
            Ok(HttpResponse::json(&identity::get_principal(view, &caller.principal, &name, now)?)
                .with_etag(etag))
        })
        .await
}

pub async fn put_principal(call: ApiCall) -> Result<HttpResponse> {
    let name = call.param::<Name>(0);
    let change = call.change(|body, _, _| {
        let name = name?;
        let settings = PrincipalSettings::from(parse_body::<PrincipalSpec>(body)?);
        let requested = PrincipalInfo::without_credentials(name.clone(), settings.clone());
        Ok((Change::PutPrincipal { name, settings }, requested))
    });
    let (outcome, mut principal) = change.await?;

    // A principal that is only proposed cannot be read yet, and has no credentials.
    let stored = call
        .context
        .read(|view| identity::get_principal(view, call.principal(), &principal.name, call.now()));
    if let Ok(stored) = stored {
        principal.sso = stored.sso;
        principal.suspended = stored.suspended;
        principal.credentials = stored.credentials;
    }
    Ok(HttpResponse::for_change(outcome, principal))
}

pub async fn delete_principal(call: ApiCall) -> Result<HttpResponse> {
    let change = call.existing(0).map(|name| Change::DeletePrincipal { name });
    Ok(HttpResponse::for_deletion(call.delete(change).await?))
}

pub async fn issue_credential(call: ApiCall) -> Result<HttpResponse> {
    let principal = call.existing(0);
    let tenant = call.context.tenant_id();
    let change = call.change(move |body, _, node| {
        let (credential, issued) =
            mint_credential(parse_body(body)?, node.id_key()?, tenant, || node.host.random())?;
        Ok((Change::IssueCredential { principal: principal?, credential }, issued))
    });
    let (outcome, issued) = change.await?;
    Ok(HttpResponse::for_change(outcome, issued))
}

/// The principal in the path, and the id of one of its credentials or invites.
fn principal_and_id(call: &ApiCall) -> Result<(Name, Id)> {
    Ok((call.existing(0)?, call.existing(1)?))
}

pub async fn revoke_credential(call: ApiCall) -> Result<HttpResponse> {
    let change =
        principal_and_id(&call).map(|(principal, id)| Change::RevokeCredential { principal, id, keep: None });
    Ok(HttpResponse::for_deletion(call.delete(change).await?))
}

pub async fn revoke_and_keep(call: ApiCall) -> Result<HttpResponse> {
    let path = principal_and_id(&call);
    let change = call.change(|body, _, _| {
        let (principal, id) = path?;
        Ok((prepare::revoke_credential(principal, id, body)?, ()))
    });
    change.await?;
    Ok(HttpResponse::no_content())
}

pub async fn get_label(call: ApiCall) -> Result<HttpResponse> {
    let (name, id) = principal_and_id(&call)?;
    let etag = call.etag(Resource::CredentialLabel(id))?;
    let now = call.now();
    let label = call
        .context
        .compute(move |view, caller| identity::get_label(view, &caller.principal, &name, id, now));
    Ok(HttpResponse::json(&label.await?).with_etag(etag))
}

pub async fn label_credential(call: ApiCall) -> Result<HttpResponse> {
    let path = principal_and_id(&call);
    let change = call.change(|body, _, _| {
        let (principal, id) = path?;
        let LabelBody { label } = parse_body(body)?;
        Ok((Change::LabelCredential { principal, id, label }, ()))
    });
    let (outcome, ()) = change.await?;
    Ok(HttpResponse::no_content().with_etag(outcome.etag))
}

pub async fn list_invites(call: ApiCall) -> Result<HttpResponse> {
    let query = call.head.query()?;
    let now = call.now();
    call.context
        .scan(move |view, caller| {
            Ok(HttpResponse::json(&identity::list_invites(view, &caller.principal, &query, now)?))
        })
        .await
}

pub async fn withdraw_invite(call: ApiCall) -> Result<HttpResponse> {
    let change = principal_and_id(&call).map(|(principal, id)| Change::WithdrawInvite { principal, id });
    Ok(HttpResponse::for_deletion(call.delete(change).await?))
}

pub async fn invite(call: ApiCall) -> Result<HttpResponse> {
    let principal = call.existing(0);
    let tenant_id = call.context.tenant_id();
    let tenant_name = call.context.tenant.name.clone();
    let change = call.change(move |body, _, node| {
        let lifetime = parse_body::<InviteSpec>(body)?.lifetime.map(u64::from);
        let code = TokenKind::InviteCode.mint(tenant_id, node.host.random());
        let id = node.id_key()?.token_id(code.expose());
        let url = invite_url(&node.settings.public_url, &tenant_name, &code);
        // Encoding is slow, so it belongs in this closure, which runs off the HTTP threads.
        let qr_code = qr_code::encode(url.expose());
        Ok((Change::Invite { principal: principal?, id, lifetime }, (code, url, qr_code)))
    });
    let (outcome, (code, url, qr_code)) = change.await?;

    let ChangeEffect::Invite { expires_at } = outcome.effect else { return Err(outcome.effect.unexpected()) };
    Ok(HttpResponse::for_change(outcome, IssuedInvite { code, url, qr_code, expires_at }))
}

pub async fn redeem(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    let redeem = |shard: Arc<Shard>, Redemption { tenant, command_id, command, api_key }| async move {
        let id = command.credential.id;
        let (tenant, principal) = shard.redeem(tenant, command_id, command).await?;
        Ok(HttpResponse::json(&Redeemed { tenant, principal, id, api_key }))
    };
    redeem_with(api, request, redeem).await
}

/// A redemption that is ready to be committed.
#[derive(Clone)]
pub struct Redemption {
    pub tenant: TenantId,
    pub command_id: Id,
    pub command: Redeem,
    pub api_key: Secret,
}

/// Parses a redemption, and calls `redeem` on the node that serves the invite's tenant.
pub async fn redeem_with<F: Future<Output = Result<HttpResponse>>>(
    api: Arc<Api>,
    mut request: HttpRequest,
    redeem: impl Fn(Arc<Shard>, Redemption) -> F,
) -> Result<HttpResponse> {
    let node = &api.node.context;
    let body = request.read_body(MAX_REDEEM_BODY_SIZE).await?;
    let RedeemBody { code, public_key, label } = parse_body(&body)?;

    let tenant = TokenKind::InviteCode.tenant_of(code.expose());
    let api_key = TokenKind::ApiKey.mint(tenant, node.host.random());
    let id = api.node.id_key()?.token_id(api_key.expose());
    let command = Redeem {
        invite: api.node.id_key()?.token_id(code.expose()),
        credential: NewCredential { id, key: VerificationKey::Ed25519(public_key), label },
    };
    let redemption = Redemption { tenant, command_id: node.host.new_id(), command, api_key };

    match api.node.locate(tenant, |shard| redeem(shard, redemption.clone())).await? {
        Located::Local(response) => Ok(response.created_if(true)),
        Located::Remote(shard) => relay::forward(&api, shard, request.copy_with_body(body)).await,
        Located::NotFound => Err(Invite::not_found()),
    }
}
