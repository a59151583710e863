//! Serves the console's files from inside the binary, with headers that let a page load nothing else.

use std::sync::{Arc, LazyLock};

use countersign_core::base::text::quote;
use countersign_core::{Digest, Error, Result};
use hyper::StatusCode;
use hyper::header::{self, HeaderName};

use crate::hook::STARTER_POLICY;
use crate::server::api::{Api, Body, HttpRequest, HttpResponse};

/// Text can never become markup, no inline script runs, and no other origin is loaded or frames the page.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; manifest-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types service-worker";

/// Each of these paths is served as `index.html`, whose script chooses the page from the URL.
const PAGES: &[&str] = &["", "approvals", "grants", "policy", "people", "audit", "system", "account", "sso"];
/// A service worker can control only the pages in its own folder.
const SERVICE_WORKER: &str = "service-worker.js";

macro_rules! embed {
    ($($name:literal)+) => {
        &[("starter.toml", STARTER_POLICY.as_bytes()), $(($name, include_bytes!(concat!("../../../../console/", $name)))),+]
    };
}

/// The name and contents of each file. The Policy page offers the starter policy as a draft.
static FILES: &[(&str, &[u8])] = embed! {
    "icon.png" "icon.svg" "index.html" "layout.js" "main.js" "manifest.json" "service-worker.js"
    "client/clock.js" "client/collection.js" "client/devices.js" "client/enrol.js" "client/http.js"
    "client/live-updates.js" "client/push.js" "client/resource.js" "client/session.js" "client/sso.js"
    "inbox/bars.js" "inbox/batch.js" "inbox/filters.js" "inbox/list.js" "inbox/page.js" "inbox/row.js"
    "inbox/search.js"
    "pages/account.js" "pages/audit-charts.js" "pages/audit.js" "pages/credentials.js" "pages/grants.js"
    "pages/invites.js" "pages/lockout.js" "pages/people.js" "pages/policy-tester.js" "pages/policy.js"
    "pages/principal-form.js" "pages/proposals.js" "pages/sign-in.js" "pages/suspensions.js" "pages/system.js"
    "pages/push.js" "pages/sso.js" "pages/webhooks.js"
    "request/bundle.js" "request/policy-preview.js"
    "request/call.js" "request/details.js" "request/diff-view.js" "request/effects.js" "request/history.js"
    "request/json-view.js" "request/quorum.js" "request/remember.js" "request/review.js" "request/state.js"
    "request/view.js" "request/vote-controls.js" "request/vote.js"
    "style/base.css" "style/inbox.css" "style/pages.css" "style/request.css"
    "text/audit-entry.js" "text/diff.js" "text/encoding.js" "text/format.js" "text/json.js" "text/time.js"
    "text/untrusted.js"
    "ui/action.js" "ui/click-guard.js" "ui/components.js" "ui/dialog.js" "ui/dom.js" "ui/form.js"
    "ui/notifications.js" "ui/qr-code.js" "ui/resource-view.js" "ui/router.js" "ui/secret-dialog.js"
};

/// All files share one `ETag`, so that a browser never mixes the modules of two versions.
static ETAG: LazyLock<String> = LazyLock::new(|| {
    let contents: Vec<_> = FILES.iter().map(|&(_, contents)| contents).collect();
    format!("\"{}\"", Digest::of_parts(&contents).truncate())
});

fn find(path: &str) -> Option<(&'static str, &'static [u8])> {
    let wanted = match path {
        SERVICE_WORKER => path,
        _ if PAGES.contains(&path) => "index.html",
        _ => path.strip_prefix("assets/")?,
    };
    FILES.iter().copied().find(|(name, _)| *name == wanted)
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("toml") => "text/plain; charset=utf-8",
        Some("json") => "application/manifest+json",
        Some("png") => "image/png",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}

pub async fn file(_: Arc<Api>, mut request: HttpRequest) -> Result<HttpResponse> {
    let path = request.path_params.pop().unwrap_or_default();
    let Some((name, contents)) = find(&path) else {
        let path = quote(&format!("/{path}"));
        return Err(Error::not_found(format!("the console has no page {path}: start at /console/")));
    };

    // A proxy that compresses responses puts `W/` before the tag.
    let is_cached = matches!(request.head.header("if-none-match"), Ok(Some(tags)) if tags.contains(&*ETAG));
    let response = if is_cached {
        HttpResponse::no_content().with_status(StatusCode::NOT_MODIFIED)
    } else {
        HttpResponse::new(content_type(name), Body::Whole(contents.into()))
    };
    Ok(response
        .with_computed_header(header::ETAG, ETAG.clone())
        .with_header(header::CACHE_CONTROL, "no-cache")
        .with_header(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY)
        .with_header(header::X_FRAME_OPTIONS, "DENY")
        .with_header(header::REFERRER_POLICY, "same-origin")
        .with_header(HeaderName::from_static("cross-origin-opener-policy"), "same-origin")
        .with_header(HeaderName::from_static("cross-origin-resource-policy"), "same-origin"))
}
