//! The routes of the cluster, and of this node's health.

use std::num::NonZeroU64;
use std::sync::Arc;

use countersign_core::admin::Change;
use countersign_core::cluster::NodeId;
use countersign_core::cluster::wire::{NodeSet, NodeSpec};
use countersign_core::identity::Listing;
use countersign_core::json::read_body;
use countersign_core::{Code, Result};
use serde_json::json;

use super::{Api, Call, Keyed, Reply};

pub async fn health(_: Arc<Api>, _: Call) -> Result<Reply> {
    Ok(Reply::json(&json!({"status": "ok"})))
}

pub async fn readiness(api: Arc<Api>, _: Call) -> Result<Reply> {
    api.node.check_ready().await.map(|()| Reply::json(&json!({"status": "ready"})))
}

pub async fn show(call: Keyed) -> Result<Reply> {
    Listing::need_operator(call.context.tenant_id(), call.principal())?;
    Ok(Reply::json(&call.api.node.describe().await?))
}

fn node_of(call: &Keyed) -> Result<NodeId> {
    call.params[0]
        .parse()
        .map(NonZeroU64::get)
        .map_err(|_| Code::Invalid.because("a node's id is a whole number from 1"))
}

pub async fn put_node(call: Keyed) -> Result<Reply> {
    let id = node_of(&call);
    let changed = call.change(|body, _, _| {
        let (id, NodeSpec { address }) = (id?, read_body(body)?);
        Ok((Change::PutNode { id, address: address.clone() }, NodeSet { id, address }))
    });
    changed.await.and_then(|changed| Reply::changed(&changed, &changed.reply_data))
}

pub async fn delete_node(call: Keyed) -> Result<Reply> {
    Reply::removed(&call.remove(node_of(&call).map(|id| Change::DeleteNode { id })).await?)
}
