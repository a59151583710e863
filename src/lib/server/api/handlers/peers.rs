//! The routes that manage federation peers.

use countersign_core::api::{PeerInfo, PeerSpec};
use countersign_core::base::json::parse_body;
use countersign_core::commands::admin::prepare;
use countersign_core::model::{Change, Resource};
use countersign_core::{Name, Result};

use crate::server::api::{ApiCall, HttpResponse};

pub async fn list(call: ApiCall) -> Result<HttpResponse> {
    Ok(HttpResponse::json(&call.context.list_peers().await?))
}

pub async fn get(call: ApiCall) -> Result<HttpResponse> {
    let name: Name = call.existing(0)?;
    let etag = call.etag(Resource::Peer(name.clone()))?;
    Ok(HttpResponse::json(&call.context.get_peer(&name).await?).with_etag(etag))
}

pub async fn put(call: ApiCall) -> Result<HttpResponse> {
    let name = call.param::<Name>(0);
    let own_key = call.context.tenant_key()?.public();
    let change = call.change(move |body, _, _| {
        let name = name?;
        let spec: PeerSpec = parse_body(body)?;
        let peer = PeerInfo::disconnected(name.clone(), spec.clone().into(), 0);
        Ok((prepare::put_peer(name, spec, own_key)?, peer))
    });
    let (outcome, mut peer) = change.await?;

    // A peer that is only proposed cannot be read yet, and has no backlog.
    if let Ok(stored) = call.context.read(|view| view.peer(&peer.name)) {
        peer.backlog = stored.backlog;
    }
    Ok(HttpResponse::for_change(outcome, peer))
}

pub async fn delete(call: ApiCall) -> Result<HttpResponse> {
    let change = call.existing(0).map(|name| Change::DeletePeer { name });
    Ok(HttpResponse::for_deletion(call.delete(change).await?))
}
