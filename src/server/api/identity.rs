//! The routes of principals, credentials and invites.

use std::sync::Arc;

use countersign_cluster::Located;
use countersign_core::admin::{Change, Enacted};
use countersign_core::audit::verifier_key;
use countersign_core::identity::token::Token;
use countersign_core::identity::wire::{
    CredentialSpec, InviteSpec, IssuedInvite, Me, PrincipalInfo, PrincipalSpec, RedeemBody, Redeemed,
    TenantIdentity,
};
use countersign_core::identity::{NewCredential, Redeem, Signer, list_principals, show_principal};
use countersign_core::json::read_body;
use countersign_core::{Name, Result, Secret};
use futures_util::StreamExt as _;

use super::{Api, Call, Keyed, Reply, relay};

/// The most bytes in the body of a redemption, which anyone may send.
const REDEEM_LIMIT: usize = 8 << 10;

/// The code is in the fragment, so that it reaches no server's log.
pub fn invite_url(public_url: &str, tenant: &Name, code: &Secret) -> Secret {
    format!("{public_url}/w/{tenant}/console/#invite={}", code.expose()).into()
}

pub async fn me(call: Keyed) -> Result<Reply> {
    let (credential, principal) = (&call.context.caller.credential, call.principal().clone());
    let (tenant, signing) = (call.context.tenant.name.clone(), credential.signer.kind());
    let (roles, namespaces) = (principal.roles, principal.namespaces);
    Ok(Reply::json(&Me {
        tenant,
        principal: principal.name,
        credential: credential.id,
        roles,
        namespaces,
        signing,
    }))
}

pub async fn tenant(call: Keyed) -> Result<Reply> {
    Ok(Reply::json(&TenantIdentity {
        tenant: call.context.tenant.name.clone(),
        public_key: call.context.tenant_key()?.public(),
        verifier_key: verifier_key(call.context.tenant_key()?),
    }))
}

pub async fn list(call: Keyed) -> Result<Reply> {
    let (query, now) = (call.head.query()?, call.now());
    call.context
        .scan(move |view, caller| Ok(Reply::json(&list_principals(view, &caller.principal, &query, now)?)))
        .await
}

pub async fn show(call: Keyed) -> Result<Reply> {
    let name = call.named(0)?;
    Ok(Reply::json(&call.context.read(|view| show_principal(view, call.principal(), &name, call.now()))?))
}

pub async fn put(call: Keyed) -> Result<Reply> {
    let name = call.param::<Name>(0);
    let changed = call.change(|body, _, _| {
        let (name, spec) = (name?, read_body::<PrincipalSpec>(body)?.filled());
        Ok((Change::PutPrincipal { name: name.clone(), spec: spec.clone() }, (name, spec)))
    });
    let changed = changed.await?;
    let (name, PrincipalSpec { roles, namespaces, acts_as }) = changed.reply_data.clone();
    let stored = call.context.read(|view| show_principal(view, call.principal(), &name, call.now()));
    let credentials = stored.map(|stored| stored.credentials).unwrap_or_default();
    let (namespaces, acts_as) = (namespaces.unwrap_or_default(), acts_as.unwrap_or_default());
    Reply::changed(&changed, &PrincipalInfo { name, roles, namespaces, acts_as, credentials })
}

pub async fn delete(call: Keyed) -> Result<Reply> {
    Reply::removed(&call.remove(call.named(0).map(|name| Change::DeletePrincipal { name })).await?)
}

pub async fn issue(call: Keyed) -> Result<Reply> {
    let (principal, tenant) = (call.named(0), call.context.tenant_id());
    let changed = call.change(move |body, _, node_context| {
        let (credential, issued) = read_body::<CredentialSpec>(body)?.mint(
            &node_context.vault,
            tenant,
            [(); 2].map(|()| node_context.host.random()),
        )?;
        Ok((Change::IssueCredential { principal: principal?, credential }, issued))
    });
    changed.await.and_then(|changed| Reply::changed(&changed, &changed.reply_data))
}

pub async fn revoke(call: Keyed) -> Result<Reply> {
    let change =
        call.named(0).and_then(|principal| Ok(Change::RevokeCredential { principal, id: call.named(1)? }));
    Reply::removed(&call.remove(change).await?)
}

pub async fn invite(call: Keyed) -> Result<Reply> {
    let (principal, node_context) = (call.named(0), call.context.node_context());
    let code = Token::InviteCode.mint(call.context.tenant_id(), node_context.host.random());
    let id = node_context.vault.id_of(code.expose());
    let changed = call.change(move |body, _, _| {
        let lifetime = read_body::<InviteSpec>(body)?.lifetime.map(u64::from);
        Ok((Change::Invite { principal: principal?, id, lifetime }, ()))
    });
    let changed = changed.await?;
    let expires_at =
        if let Enacted::Invite { expires_at } = changed.enacted { expires_at } else { call.now() };
    let url = invite_url(&node_context.settings.public_url, &call.context.tenant.name, &code);
    Reply::changed(&changed, &IssuedInvite { code, url, expires_at })
}

pub async fn redeem(api: Arc<Api>, call: Call) -> Result<Reply> {
    redeem_as(api, call, |redeemed| Reply::json(&redeemed)).await
}

/// Redeems an invite, and tells the caller as much of the new credential as `render` does.
pub async fn redeem_as(api: Arc<Api>, mut call: Call, render: fn(Redeemed) -> Reply) -> Result<Reply> {
    let (body, node_context) = (call.read_body(REDEEM_LIMIT).await?, &api.node.context);
    let RedeemBody { code, public_key, label } = read_body(&body)?;
    let tenant = Token::InviteCode.tenant(code.expose());
    let api_key = Token::ApiKey.mint(tenant, node_context.host.random());
    let credential = NewCredential {
        id: node_context.vault.id_of(api_key.expose()),
        signer: Signer::Ed25519(public_key),
        label,
    };
    let redeem = Redeem { invite: node_context.vault.id_of(code.expose()), credential };
    let command = node_context.host.new_id();
    match api.node.locate(tenant, async |shard| shard.redeem(tenant, command, redeem.clone()).await).await? {
        Located::Local((tenant, principal)) => {
            Ok(render(Redeemed { tenant, principal, id: redeem.credential.id, api_key }).created_if(true))
        }
        Located::Remote(shard) => {
            relay::pass_on(&api, shard, Call { body: futures_util::stream::iter([Ok(body)]).boxed(), ..call })
                .await
        }
        Located::NotFound => Err(Redeem::unknown()),
    }
}
