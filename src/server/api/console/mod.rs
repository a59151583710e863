//! The console: its files, and the three calls that only a browser makes.
//!
//! All of it is under `/console/` and `/w/<tenant>/console/`, and is the same for every tenant, so
//! a page tells a stranger nothing. Pages use relative addresses, so `public_url` may have a path.

pub(super) mod cookie;
mod device;
mod files;

use std::sync::Arc;

use countersign_core::name::quote;
use countersign_core::{Code, Result};
use hyper::{Method, StatusCode, header};

use super::{Api, Call, Reply};

/// Whether the console answers for this path.
pub(super) fn serves(path: &str) -> bool {
    path == "/" || within(path).is_some()
}

/// What follows `/console` in a path.
fn within(path: &str) -> Option<&str> {
    let path = match path.strip_prefix("/w/") {
        Some(rest) => &rest[rest.find('/').filter(|&end| end > 0)?..],
        None => path,
    };
    path.strip_prefix("/console").filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(super) async fn answer(api: Arc<Api>, call: Call) -> Result<Reply> {
    let (head, place) = (&call.head, within(&call.head.path).unwrap_or_default());
    let (allowed, methods): (_, &[Method]) = if place.starts_with("/device/") {
        ("POST", &[Method::POST])
    } else {
        ("GET", &[Method::GET, Method::HEAD])
    };
    if !methods.contains(&head.method) {
        let refusal = Code::MethodNotAllowed.because(format!("this route takes only {allowed}"));
        return Ok(Reply::from(refusal).with(header::ALLOW, allowed));
    }
    match place {
        "" => Ok(Reply::empty().with_status(StatusCode::FOUND).with(header::LOCATION, "console/")),
        "/device/enrol" => device::enrol(api, call).await,
        "/device/renew" => device::renew(api, call).await,
        "/device/sign-out" => device::sign_out(api, call).await,
        _ => files::serve(head, &place[1..]).ok_or_else(|| {
            Code::NotFound.because(format!("the console has no page {}: start at /console/", quote(place)))
        }),
    }
}
