//! The routes of single sign-on.

use std::sync::Arc;

use bytes::Bytes;
use countersign_actors::Shard;
use countersign_cluster::Located;
use countersign_core::api::{Redeemed, SsoEnrolBody, SsoProvider, SsoSpec, SsoSubject, sso_redirect_uri};
use countersign_core::base::json::parse_body;
use countersign_core::base::token::TokenKind;
use countersign_core::commands::admin::prepare;
use countersign_core::model::{Change, NewCredential, Resource, StoredSso, VerificationKey};
use countersign_core::state::View;
use countersign_core::{Error, Name, Result, TenantId, queries};

use crate::server::api::{Api, ApiCall, HttpRequest, HttpResponse, relay};

/// The largest body of an enrolment, in bytes. Anyone may send one, and a token can list many groups.
const MAX_ENROL_BODY_SIZE: usize = 64 << 10;

pub async fn get(call: ApiCall) -> Result<HttpResponse> {
    let public_url = call.context.node_context().settings.public_url.clone();
    let etag = call.etag(Resource::Sso)?;
    let info = call.context.scan(move |view, caller| queries::sso::get(view, &caller.principal, &public_url));
    Ok(HttpResponse::json(&info.await?).with_etag(etag))
}

pub async fn put(call: ApiCall) -> Result<HttpResponse> {
    let change = call.change(|body, _, _| {
        let config = parse_body::<SsoSpec>(body)?.into_config()?;
        let settings = config.settings.clone();
        Ok((Change::PutSso(config), settings))
    });
    let (outcome, settings) = change.await?;

    let public_url = call.context.node_context().settings.public_url.clone();
    let info = call.context.scan(move |view, _| queries::sso::render(view, settings, &public_url)).await?;
    Ok(HttpResponse::for_change(outcome, info))
}

pub async fn delete(call: ApiCall) -> Result<HttpResponse> {
    Ok(HttpResponse::for_deletion(call.delete(Ok(Change::DeleteSso)).await?))
}

pub async fn get_link(call: ApiCall) -> Result<HttpResponse> {
    let name: Name = call.existing(0)?;
    let etag = call.etag(Resource::SsoLink(name.clone()))?;
    let link =
        call.context.compute(move |view, caller| queries::sso::get_link(view, &caller.principal, &name));
    Ok(HttpResponse::json(&link.await?).with_etag(etag))
}

pub async fn link(call: ApiCall) -> Result<HttpResponse> {
    let principal = call.existing(0);
    let context = call.context.clone();
    let change = call.change(move |body, caller, _| {
        let identity = context.read(|view| prepare::sso_identity(view, body, &caller.principal))?;
        Ok((
            Change::LinkSso { principal: principal?, identity: identity.clone() },
            SsoSubject::from(identity),
        ))
    });
    let (outcome, subject) = change.await?;
    Ok(HttpResponse::for_change(outcome, subject))
}

pub async fn unlink(call: ApiCall) -> Result<HttpResponse> {
    let change = call.existing(0).map(|principal| Change::UnlinkSso { principal });
    Ok(HttpResponse::for_deletion(call.delete(change).await?))
}

pub async fn provider(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    with_sso(&api, request, Bytes::new(), async |tenant| {
        let client = api.providers.client(&api.node.context, tenant.id, &tenant.sso)?;
        let settings = &tenant.sso.config.settings;
        let scopes = settings.scopes.iter().map(|scope| scope.as_str()).filter(|&scope| scope != "openid");
        Ok(HttpResponse::json(&SsoProvider {
            issuer: settings.issuer.clone(),
            authorization_endpoint: client.authorization_endpoint().await?,
            client_id: settings.client_id.clone(),
            scope: ["openid"].into_iter().chain(scopes).collect::<Vec<_>>().join(" "),
            redirect_uri: sso_redirect_uri(&api.node.context.settings.public_url, &tenant.name),
        }))
    })
    .await
}

pub async fn enrol(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    enrol_with(api, request, |enrolled| HttpResponse::json(&enrolled).created_if(true)).await
}

/// Enrols the key in the body of `request`, and has `respond` render the new credential.
pub async fn enrol_with(
    api: Arc<Api>,
    mut request: HttpRequest,
    respond: fn(Redeemed) -> HttpResponse,
) -> Result<HttpResponse> {
    let body = request.read_body(MAX_ENROL_BODY_SIZE).await?;
    let SsoEnrolBody { id_token, code, code_verifier, public_key, label } = parse_body(&body)?;
    let node = &api.node.context;

    with_sso(&api, request, body, async |TenantWithSso { id: tenant, name, shard, sso }| {
        let client = api.providers.client(node, tenant, &sso)?;
        let token = match (id_token, code, code_verifier) {
            (Some(token), None, None) => token,
            (None, Some(code), Some(verifier)) => {
                client.exchange(&code, &verifier, &sso_redirect_uri(&node.settings.public_url, &name)).await?
            }
            _ => return Err(Error::invalid("send either id_token, or code with code_verifier")),
        };
        let token = client.verify(&token).await?;

        let api_key = TokenKind::ApiKey.mint(tenant, node.host.random());
        let id = node.id_key()?.token_id(api_key.expose());
        let credential = NewCredential { id, key: VerificationKey::Ed25519(public_key), label };
        let principal = shard.sign_in(tenant, &sso, &token, credential).await?;
        Ok(respond(Redeemed { tenant: name, principal, id, api_key }))
    })
    .await
}

struct TenantWithSso {
    id: TenantId,
    name: Name,
    shard: Arc<Shard>,
    sso: StoredSso,
}

/// Calls `handler` on the node that serves the tenant in the path.
async fn with_sso(
    api: &Api,
    request: HttpRequest,
    body: Bytes,
    handler: impl AsyncFnOnce(TenantWithSso) -> Result<HttpResponse>,
) -> Result<HttpResponse> {
    let name: Name =
        request.path_params[0].parse().map_err(|_| Error::not_found("there is no such tenant"))?;
    let id = api.node.read_directory(|view| view.directory_entry(&name)).await?.id;

    let read_sso = |view: View<'_>| view.serving_epoch().and_then(|_| view.sso());
    let find = async |shard: Arc<Shard>| Ok((shard.read(id, read_sso).await?, shard));
    match api.node.locate(id, find).await? {
        Located::Local((sso, shard)) => handler(TenantWithSso { id, name, shard, sso }).await,
        Located::Remote(shard) => relay::forward(api, shard, request.copy_with_body(body)).await,
        Located::NotFound => Err(Error::not_found(format!("there is no tenant {name}"))),
    }
}
