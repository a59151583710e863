//! The warp filter that converts between warp's types and those of an API.
//!
//! The filter matches every request. Routing is done by the API, which has the route table.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use bytes::{Buf, Bytes};
use countersign_core::Error;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt as _, TryStreamExt as _};
use hyper::header::{CONNECTION, HeaderValue};
use warp::filters::BoxedFilter;
use warp::path::FullPath;
use warp::reply::Response;
use warp::{Filter as _, Reply as _};

use crate::server::api::{Body, HttpRequest, HttpResponse, RequestHead};

pub type ApiFilter = BoxedFilter<(Response,)>;

pub fn api_filter<A, F>(api: Arc<A>, handle: fn(Arc<A>, HttpRequest) -> F) -> ApiFilter
where
    A: Send + Sync + 'static,
    F: Future<Output = HttpResponse> + Send + 'static,
{
    let query_or_empty = warp::query::raw().or(warp::any().map(String::new)).unify();
    warp::method()
        .and(warp::path::full())
        .and(query_or_empty)
        .and(warp::header::headers_cloned())
        .map(|method, path: FullPath, query, headers| RequestHead {
            method,
            path: path.as_str().into(),
            query,
            headers,
        })
        .and(warp::body::stream())
        .then(move |head, body| {
            let api = api.clone();
            handle_request(move |request| handle(api, request), head, body)
        })
        .boxed()
}

async fn handle_request<F: Future<Output = HttpResponse>>(
    handle: impl FnOnce(HttpRequest) -> F,
    head: RequestHead,
    body: impl Stream<Item = Result<impl Buf, warp::Error>> + Send + 'static,
) -> Response {
    let body_unread = Arc::new(AtomicBool::new(head.has_body()));
    let body = convert_request_body(body, body_unread.clone());
    let mut reply = handle(HttpRequest::new(head, body)).await;

    // hyper closes a connection whose request body was not read to its end. Without this header, the
    // client would send its next request on that connection and lose it.
    if body_unread.load(Ordering::Relaxed) {
        reply.headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }

    let mut response = response_with_body(reply.body);
    *response.status_mut() = reply.status;
    *response.headers_mut() = reply.headers;
    response
}

/// Converts the body to the API's stream type, and clears `body_unread` when that stream reaches its end.
fn convert_request_body(
    body: impl Stream<Item = Result<impl Buf, warp::Error>> + Send + 'static,
    body_unread: Arc<AtomicBool>,
) -> BoxStream<'static, countersign_core::Result<Bytes>> {
    let on_end = stream::poll_fn(move |_| {
        body_unread.store(false, Ordering::Relaxed);
        Poll::Ready(None)
    });
    body.map_ok(|mut chunk| chunk.copy_to_bytes(chunk.remaining()))
        .map_err(|error| Error::invalid(format!("the body cannot be read: {error}")))
        .chain(on_end)
        .boxed()
}

fn response_with_body(body: Body) -> Response {
    match body {
        Body::Whole(bytes) => Response::new(bytes.into()),
        Body::Stream(chunks) => {
            // warp requires a stream that is `Sync`, which the mutex provides.
            let chunks = parking_lot::Mutex::new(chunks);
            let chunks = stream::poll_fn(move |context| chunks.lock().poll_next_unpin(context));
            warp::reply::stream(chunks.map(Ok::<_, Infallible>)).into_response()
        }
    }
}
