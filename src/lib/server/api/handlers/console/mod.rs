//! The web console: its files, and the API calls that only a browser makes.
//!
//! The console is served under `/console/` and `/w/<tenant>/console/`. It is the same for every tenant, so a
//! page reveals nothing to a stranger. Pages use relative URLs, so `public_url` may have a path.

pub mod cookie;
mod device;
mod files;

use std::sync::Arc;

use countersign_core::Result;
use hyper::{StatusCode, header};

pub use self::device::{enrol, enrol_by_sso, preview_invite, sign_in, sign_out};
pub use self::files::file;
use crate::server::api::{Api, HttpRequest, HttpResponse};

/// Sends `/` and `…/console` to `…/console/`.
pub async fn redirect(_: Arc<Api>, _: HttpRequest) -> Result<HttpResponse> {
    Ok(HttpResponse::no_content().with_status(StatusCode::FOUND).with_header(header::LOCATION, "console/"))
}
