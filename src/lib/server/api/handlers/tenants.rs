//! The routes that manage tenants, and the public route for a tenant's keys.

use std::sync::Arc;

use bytes::Bytes;
use countersign_cluster::{Located, Provisioned};
use countersign_core::api::{KeySet, TenantInfo, TenantList, TenantSpec};
use countersign_core::base::json::parse_body;
use countersign_core::commands::admin::prepare;
use countersign_core::model::{Change, ChangeEffect, Resource};
use countersign_core::queries::tenant::{self, Page};
use countersign_core::state::View;
use countersign_core::{Error, Name, Result};
use futures_util::{StreamExt as _, stream};
use hyper::StatusCode;

use crate::server::api::{Api, ApiCall, HttpRequest, HttpResponse, relay};

/// For how many tenants the shards are asked for their usage at the same time.
const USAGE_CONCURRENCY: usize = 256;

const POLICY_NOT_PROPOSED: &str = "the policy is not part of the proposal, and was not set";
const POLICY_KEPT: &str =
    "the policy was not set, because the tenant is in use or moving: its own owners set it";

pub async fn list(call: ApiCall) -> Result<HttpResponse> {
    let operator = call.node_operator()?;
    let query = call.head.query()?;
    let Page { rows, next } = call.context.scan(move |view, _| tenant::list(view, operator, &query)).await?;
    let with_usage = stream::iter(rows).map(|entry| call.api.node.tenant_info(entry));
    let tenants = with_usage.buffered(USAGE_CONCURRENCY).collect().await;
    Ok(HttpResponse::json(&TenantList { tenants, next }))
}

pub async fn get(call: ApiCall) -> Result<HttpResponse> {
    let operator = call.node_operator()?;
    let name: Name = call.existing(0)?;
    let etag = call.etag(Resource::Tenant(name.clone()))?;
    let entry = call.context.read(|view| tenant::get(view, operator, &name))?;
    Ok(HttpResponse::json(&call.api.node.tenant_info(entry).await).with_etag(etag))
}

pub async fn put(call: ApiCall) -> Result<HttpResponse> {
    let name = call.param::<Name>(0);
    let operator = call.node_operator();
    let node = call.api.node.clone();
    let change = call.change(move |body, _, _| {
        let name = name?;
        let mut spec: TenantSpec = parse_body(body)?;
        let if_new = Box::new(node.new_directory_entry(operator?, name.clone())?);
        let policy = spec.policy.take().map(prepare::first_policy).transpose()?;
        Ok((Change::PutTenant { name, update: spec.into(), if_new }, policy))
    });
    let (outcome, policy) = change.await?;
    let (policy, policy_warning) = policy.unzip();
    let ChangeEffect::Tenant(entry) = outcome.effect else { return Err(outcome.effect.unexpected()) };

    let info = match outcome.approval {
        Some(approval) => {
            let warning = policy.map(|_| POLICY_NOT_PROPOSED.into());
            TenantInfo { approval: Some(approval), warning, ..TenantInfo::new(entry, None) }
        }
        None => {
            let Provisioned { owner, kept_own_policy } =
                call.api.node.apply_directory_entry(&entry, policy).await?;
            let warning = if kept_own_policy {
                Some(POLICY_KEPT.into())
            } else {
                owner.as_ref().and(policy_warning.flatten())
            };
            TenantInfo { owner, warning, ..call.api.node.tenant_info(entry).await }
        }
    };
    let response = HttpResponse::json(&info).with_etag(outcome.etag);
    if info.approval.is_some() || info.moving_to.is_some() {
        return Ok(response.with_status(StatusCode::ACCEPTED));
    }
    Ok(response.created_if(info.owner.is_some()))
}

pub async fn delete(call: ApiCall) -> Result<HttpResponse> {
    let outcome = call.delete(call.existing(0).map(|name| Change::DeleteTenant { name })).await?;
    let ChangeEffect::Tenant(entry) = &outcome.effect else { return Err(outcome.effect.unexpected()) };
    if outcome.approval.is_none() {
        call.api.node.apply_directory_entry(entry, None).await?;
    }
    Ok(HttpResponse::for_deletion(outcome))
}

/// The keys are read from the tenant's own shard, because the directory lags behind a rotation.
pub async fn jwks(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    let name = request.path_params[0].parse().map_err(|_| Error::not_found("there is no such tenant"))?;
    let tenant = api.node.read_directory(|view| view.directory_entry(&name)).await?.id;

    let read_keys = |view: View<'_>| {
        view.serving_epoch()?;
        Ok(KeySet::of(&view.tenant()?, api.node.context.host.now()))
    };
    match api.node.locate(tenant, async |shard| shard.read_unchecked(tenant, read_keys).await).await? {
        Located::Local(keys) => Ok(HttpResponse::json(&keys)),
        Located::Remote(shard) => relay::forward(&api, shard, request.copy_with_body(Bytes::new())).await,
        Located::NotFound => Err(Error::not_found(format!("there is no tenant {name}"))),
    }
}
