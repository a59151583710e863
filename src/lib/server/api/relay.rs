//! Relays an HTTP request, without interpreting it, to a node that serves its tenant's shard.
//!
//! The relay is one QUIC stream. In each direction it carries a head, and then the chunks of the body up to
//! an empty chunk. A response that is not a stream has its whole body in its head.
//!
//! A large request body is sent only when the serving node asks for it, which is after admission. All relayed
//! requests share one connection, so bodies that wait unread would use up its window and stall other tenants.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use countersign_actors::SMALL_BYTES;
use countersign_cluster::{FrameReceiver, FrameSender, FrameStream};
use countersign_core::model::Placement;
use countersign_core::{Error, Result};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt as _};
use hyper::header::TRANSFER_ENCODING;
use hyper::{HeaderMap, Method, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};

use super::{Api, Body, HttpRequest, HttpResponse, RequestHead};

#[derive(Serialize, Deserialize)]
struct RelayedRequestHead {
    method: String,
    path: String,
    query: String,
    headers: RelayedHeaders,
}

/// What the serving node sends before the chunks of a response.
#[derive(Serialize, Deserialize)]
enum Answer {
    SendBody,
    Response(RelayedResponseHead),
}

#[derive(Serialize, Deserialize)]
struct RelayedResponseHead {
    status: u16,
    headers: RelayedHeaders,
    /// `None` if the body follows in chunks.
    body: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct RelayedHeaders(Vec<(String, Bytes)>);

impl From<&HeaderMap> for RelayedHeaders {
    fn from(headers: &HeaderMap) -> Self {
        Self(
            headers
                .iter()
                .map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes())))
                .collect(),
        )
    }
}

impl From<RelayedHeaders> for HeaderMap {
    fn from(RelayedHeaders(headers): RelayedHeaders) -> Self {
        let parse =
            |(name, value): (String, Bytes)| Some((name.try_into().ok()?, value[..].try_into().ok()?));
        headers.into_iter().filter_map(parse).collect()
    }
}

async fn send_body(
    sender: &mut FrameSender,
    mut chunks: impl Stream<Item = Result<Bytes>> + Unpin,
) -> Result<()> {
    let end_of_body: Result<Bytes> = Ok(Bytes::new());
    while let Some(chunk) = chunks.next().await {
        if chunk != end_of_body {
            sender.send(&chunk).await?;
        }
    }
    sender.send(&end_of_body).await
}

fn receive_body(receiver: FrameReceiver) -> BoxStream<'static, Result<Bytes>> {
    let next_chunk = async |mut receiver: FrameReceiver| {
        let chunk = receiver.receive::<Result<Bytes>>().await??;
        Ok(if chunk.is_empty() { None } else { Some((chunk, receiver)) })
    };
    stream::try_unfold(receiver, next_chunk).boxed()
}

/// Sends `request` to a node that serves `shard`, and returns that node's response.
pub(super) async fn forward(api: &Api, shard: u32, request: HttpRequest) -> Result<HttpResponse> {
    if request.is_relayed {
        return Err(Placement::not_served_here());
    }
    let FrameStream { mut sender, mut receiver } = api.node.open_relay(shard).await?;
    let is_read = request.head.method == Method::GET;

    // The response can arrive before the whole body has been sent, as a refusal does. So sending runs
    // alongside receiving, and a failure to send shows up as a failure to receive.
    let body_wanted = Notify::new();
    let sending = async {
        let _ = send_request(&mut sender, request, &body_wanted).await;
        std::future::pending().await
    };
    let receiving = async {
        loop {
            match receiver.receive().await? {
                Answer::SendBody => body_wanted.notify_one(),
                Answer::Response(head) => return Ok(head),
            }
        }
    };
    let received: Result<RelayedResponseHead> = tokio::select! {
        biased;
        never = sending => never,
        received = receiving => received,
        // A long poll would otherwise keep this node from stopping.
        () = api.node.draining(), if is_read => return Err(Error::unavailable("the node is stopping: try another")),
    };
    let head = received.map_err(|error| {
        Error::unavailable(format!(
            "the node that serves this tenant was lost ({error}), so a write may or may not have happened"
        ))
    })?;

    let body = match head.body {
        Some(whole) => Body::Whole(whole),
        None => {
            let chunks = receive_body(receiver).filter_map(async |chunk| chunk.ok());
            Body::Stream(chunks.take_until(api.node.draining()).boxed())
        }
    };
    let status = StatusCode::from_u16(head.status).unwrap_or(StatusCode::BAD_GATEWAY);
    Ok(HttpResponse { status, headers: head.headers.into(), body })
}

fn has_large_body(head: &RequestHead) -> bool {
    head.max_body_size(SMALL_BYTES).is_err() || head.headers.contains_key(TRANSFER_ENCODING)
}

async fn send_request(sender: &mut FrameSender, request: HttpRequest, body_wanted: &Notify) -> Result<()> {
    let HttpRequest { head, body, .. } = request;
    let must_be_asked = has_large_body(&head);
    let head = RelayedRequestHead {
        method: head.method.to_string(),
        path: head.path,
        query: head.query,
        headers: (&head.headers).into(),
    };
    sender.send(&head).await?;
    if must_be_asked {
        body_wanted.notified().await;
    }
    send_body(sender, body).await
}

/// Answers the requests that other nodes relay to this one.
pub(super) async fn serve(api: Arc<Api>) {
    while let Some(stream) = api.node.accept_relay().await {
        tokio::spawn(serve_one(api.clone(), stream));
    }
}

async fn serve_one(api: Arc<Api>, FrameStream { mut sender, mut receiver }: FrameStream) -> Result<()> {
    let RelayedRequestHead { method, path, query, headers } = receiver.receive().await?;
    let head =
        RequestHead { method: method.parse().unwrap_or_default(), path, query, headers: headers.into() };
    let must_ask = has_large_body(&head);
    let (first_read, body_is_read) = oneshot::channel();
    let body = stream::once(async {
        let _ = first_read.send(());
        receive_body(receiver)
    });
    let request = HttpRequest { is_relayed: true, ..HttpRequest::new(head, body.flatten().boxed()) };

    let client_is_gone = sender.stopped();
    let _in_progress = api.relayed_requests.read().await;
    let respond = async {
        let mut handling = pin!(api.clone().handle(request));
        let response = tokio::select! {
            biased;
            response = &mut handling => response,
            Ok(()) = body_is_read, if must_ask => {
                sender.send(&Answer::SendBody).await?;
                handling.await
            }
        };
        send_response(&mut sender, response).await
    };
    tokio::select! {
        biased;
        result = respond => result?,
        () = client_is_gone => return Ok(()),
    }
    sender.finish().await;
    Ok(())
}

async fn send_response(sender: &mut FrameSender, response: HttpResponse) -> Result<()> {
    let head = RelayedResponseHead {
        status: response.status.as_u16(),
        headers: (&response.headers).into(),
        body: None,
    };
    match response.body {
        Body::Whole(whole) => {
            sender.send(&Answer::Response(RelayedResponseHead { body: Some(whole), ..head })).await
        }
        Body::Stream(chunks) => {
            sender.send(&Answer::Response(head)).await?;
            send_body(sender, chunks.map(Ok)).await
        }
    }
}
