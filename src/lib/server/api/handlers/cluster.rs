//! The routes of the cluster, and of this node's health.

use std::num::NonZeroU64;
use std::sync::Arc;

use countersign_core::api::{Health, NodeSet, NodeSpec};
use countersign_core::base::json::parse_body;
use countersign_core::model::{Change, NodeId};
use countersign_core::{Error, Result};

use crate::server::api::{Api, ApiCall, HttpRequest, HttpResponse};

pub async fn health(_: Arc<Api>, _: HttpRequest) -> Result<HttpResponse> {
    Ok(HttpResponse::json(&Health { status: "ok" }))
}

pub async fn readiness(api: Arc<Api>, _: HttpRequest) -> Result<HttpResponse> {
    api.node.check_ready().await?;
    Ok(HttpResponse::json(&Health { status: "ready" }))
}

pub async fn get(call: ApiCall) -> Result<HttpResponse> {
    Ok(HttpResponse::json(&call.api.node.describe(call.node_operator()?).await?))
}

fn node_id(call: &ApiCall) -> Result<NodeId> {
    let id = call.path_params[0].parse::<NonZeroU64>();
    id.map(NonZeroU64::get).map_err(|_| Error::invalid("a node's id is a whole number from 1"))
}

pub async fn put_node(call: ApiCall) -> Result<HttpResponse> {
    let id = node_id(&call);
    let change = call.change(|body, _, _| {
        let id = id?;
        let NodeSpec { address } = parse_body(body)?;
        Ok((Change::PutNode { id, address: address.clone() }, NodeSet { id, address }))
    });
    let (outcome, node) = change.await?;
    Ok(HttpResponse::for_change(outcome, node))
}

pub async fn delete_node(call: ApiCall) -> Result<HttpResponse> {
    let change = node_id(&call).map(|id| Change::DeleteNode { id });
    Ok(HttpResponse::for_deletion(call.delete(change).await?))
}
