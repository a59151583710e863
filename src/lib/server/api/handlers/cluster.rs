//! The routes of the cluster, and of this node's health.

use std::sync::Arc;

use countersign_core::api::{Health, NodeSet, NodeSpec};
use countersign_core::base::json::parse_body;
use countersign_core::model::{Change, NodeId, Resource};
use countersign_core::queries::tenant;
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
    call.path_params[0].parse().map_err(|_| Error::invalid("a node's id is a whole number"))
}

pub async fn get_node(call: ApiCall) -> Result<HttpResponse> {
    let operator = call.node_operator()?;
    let id = node_id(&call)?;
    let etag = call.etag(Resource::Node(id))?;
    Ok(HttpResponse::json(&call.context.read(|view| tenant::get_node(view, operator, id))?).with_etag(etag))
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
