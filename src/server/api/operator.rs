//! The route of `backup` and `recover`, which the master key authorises.

use std::sync::Arc;

use countersign_core::identity::token::Token;
use countersign_core::restore::Recover;
use countersign_core::{Code, Result};
use futures_util::StreamExt as _;

use super::{Api, Body, Call, Reply, invite_url};
use crate::operator::{OperatorRequest, RecoveryInvite, archive};

/// The most bytes in an order.
const ORDER_LIMIT: usize = 2048;

pub async fn order(api: Arc<Api>, mut call: Call) -> Result<Reply> {
    let node_context = api.node.context.clone();
    match OperatorRequest::decrypt(
        &node_context.vault,
        &call.read_body(ORDER_LIMIT).await?,
        node_context.host.now(),
    )? {
        OperatorRequest::BackUp(id) => {
            api.node.check_serving()?;
            let alone = api
                .backing_up
                .clone()
                .try_lock_owned()
                .map_err(|_| Code::Overloaded.because("a backup is under way: wait for it"))?;
            tracing::info!("a backup is being taken");
            let (parts, mut sent) = tokio::sync::mpsc::channel(2);
            tokio::spawn(async move { (api.node.back_up(parts).await, drop(alone)) });
            let parts = futures_util::stream::poll_fn(move |context| sent.poll_recv(context)).enumerate();
            let frames = parts.map(move |(number, part)| {
                archive::encode_part(&node_context.vault, id, number as u64, &part).into()
            });
            Ok(Reply::new("application/octet-stream", Body::Stream(frames.boxed())))
        }
        OperatorRequest::Recover { id: command, tenant, owner, random } => {
            let mut code = "".into();
            let recover = |id| {
                code = Token::InviteCode.mint(id, random);
                Recover { owner, invite: node_context.vault.id_of(code.expose()) }
            };
            let principal = api.node.recover(command, &tenant, recover).await?;
            tracing::warn!(%tenant, %principal, "an owner was invited by the master key");
            Ok(Reply::text(
                RecoveryInvite {
                    principal,
                    url: invite_url(&node_context.settings.public_url, &tenant, &code),
                }
                .encrypt(&node_context.vault),
            ))
        }
    }
}
