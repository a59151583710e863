//! The routes of federation peers.

use countersign_core::admin::Change;
use countersign_core::federation::find_peer;
use countersign_core::federation::wire::{PeerInfo, PeerSpec};
use countersign_core::json::read_body;
use countersign_core::{Name, Result};

use super::{Keyed, Reply};

pub async fn list(call: Keyed) -> Result<Reply> {
    Ok(Reply::json(&call.context.list_peers().await?))
}

pub async fn put(call: Keyed) -> Result<Reply> {
    let (name, own) = (call.param::<Name>(0), call.context.tenant_key()?.public());
    let changed = call.change(move |body, _, _| {
        let (name, spec) = (name?, read_body::<PeerSpec>(body)?);
        spec.check_foreign(own)?;
        Ok((Change::PutPeer { name: name.clone(), spec: spec.clone() }, (name, spec)))
    });
    let changed = changed.await?;
    let (name, spec) = changed.reply_data.clone();
    let backlog = call.context.read(|view| find_peer(view, &name)).map_or(0, |peer| peer.backlog);
    Reply::changed(&changed, &PeerInfo::new(name, spec, backlog))
}

pub async fn delete(call: Keyed) -> Result<Reply> {
    Reply::removed(&call.remove(call.named(0).map(|name| Change::DeletePeer { name })).await?)
}
