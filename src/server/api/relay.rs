//! Passes a call, whole and unread, to a node that serves its tenant's shard.
//!
//! Each way the pipe carries a head, and then the body's chunks up to an empty one.

use std::sync::Arc;

use bytes::Bytes;
use countersign_cluster::{FrameReceiver, FrameSender, FrameStream};
use countersign_core::identity::Placement;
use countersign_core::{Code, Refusal, Result};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt as _, TryStreamExt as _};
use hyper::{HeaderMap, Method, StatusCode};

use super::{Api, Body, Call, Head, Reply};

type Headers = Vec<(String, Bytes)>;
/// The method, path and query.
type CallHead = (String, String, String, Headers);
/// The status, and the body unless it is a stream.
type ReplyHead = (u16, Headers, Option<Bytes>);

fn pack(headers: &HeaderMap) -> Headers {
    headers.iter().map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes()))).collect()
}

fn unpack(headers: Headers) -> HeaderMap {
    headers
        .into_iter()
        .filter_map(|(name, value)| Some((name.try_into().ok()?, value[..].try_into().ok()?)))
        .collect()
}

async fn pour(sender: &mut FrameSender, mut chunks: impl Stream<Item = Result<Bytes>> + Unpin) -> Result<()> {
    while let Some(chunk) = chunks.next().await {
        if chunk != Ok(Bytes::new()) {
            sender.send(&chunk).await?;
        }
    }
    sender.send(&Ok::<_, Refusal>(Bytes::new())).await
}

fn draw(receiver: FrameReceiver) -> BoxStream<'static, Result<Bytes>> {
    let next = async |mut receiver: FrameReceiver| {
        Ok(Some(receiver.receive::<Result<Bytes>>().await??)
            .filter(|chunk| !chunk.is_empty())
            .map(|chunk| (chunk, receiver)))
    };
    futures_util::stream::try_unfold(receiver, next).boxed()
}

pub(super) async fn pass_on(api: &Api, shard: u32, Call { head, body, relayed, .. }: Call) -> Result<Reply> {
    if relayed {
        return Err(Placement::elsewhere());
    }
    let FrameStream { mut sender, mut receiver } = api.node.open_relay(shard).await?;
    let reads = head.method == Method::GET;
    let sending = async {
        let head: CallHead = (head.method.to_string(), head.path, head.query, pack(&head.headers));
        sender.send(&head).await.and(pour(&mut sender, body).await).ok();
        std::future::pending().await
    };
    // The reply may come before the body has been read, as a refusal does.
    let replied: Result<ReplyHead> = tokio::select! {
        biased;
        never = sending => never,
        replied = receiver.receive() => replied,
        // A long-poll, like a stream, would keep this node from stopping.
        () = api.node.draining(), if reads => return Code::Unavailable.refuse("the node is stopping: try another"),
    };
    let (status, headers, whole) = replied.map_err(|fault| {
        Code::Unavailable.because(format!(
            "the node that serves this tenant was lost ({fault}), so a write may or may not have happened"
        ))
    })?;
    let chunks = draw(receiver).filter_map(async |chunk| chunk.ok());
    let stream = || Body::Stream(chunks.take_until(api.node.draining()).boxed());
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    Ok(Reply { status, headers: unpack(headers), body: whole.map_or_else(stream, Body::Whole) })
}

pub(super) async fn answer_all(api: Arc<Api>) {
    while let Some(pipe) = api.node.accept_relay().await {
        tokio::spawn(answer(api.clone(), pipe));
    }
}

async fn answer(api: Arc<Api>, FrameStream { mut sender, mut receiver }: FrameStream) -> Result<()> {
    let (method, path, query, headers): CallHead = receiver.receive().await?;
    let head = Head { method: method.parse().unwrap_or_default(), path, query, headers: unpack(headers) };
    let (abandoned, _under_way) = (sender.stopped(), api.relayed.read().await);
    let answered = async {
        let Reply { status, headers, body } = api
            .clone()
            .answer(Call { relayed: true, ..Call::new(head, draw(receiver).into_stream().boxed()) })
            .await;
        let head = |whole| -> ReplyHead { (status.as_u16(), pack(&headers), whole) };
        match body {
            Body::Whole(whole) => sender.send(&head(Some(whole))).await,
            Body::Stream(chunks) => {
                sender.send(&head(None)).await.and(pour(&mut sender, chunks.map(Ok)).await)
            }
        }
    };
    tokio::select! {
        biased;
        answered = answered => answered?,
        () = abandoned => return Ok(()),
    }
    sender.finish().await;
    Ok(())
}
