//! The console's files, from inside the binary, under headers that let a page load nothing else.

use std::sync::LazyLock;

use countersign_core::Digest;
use hyper::StatusCode;
use hyper::header::{self, HeaderName};

use crate::server::api::{Body, Head, Reply};

/// No markup can be made from text, nothing runs inline, and no other origin is loaded or frames it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Each of these is `index.html`, whose script reads the address.
const PAGES: &[&str] = &["", "approvals", "grants", "policy", "people", "audit", "system", "account"];

macro_rules! embed {
    ($($name:literal)+) => { &[$(($name, include_str!(concat!("../../../console/", $name)))),+] };
}

static FILES: &[(&str, &str)] = embed! {
    "icon.svg" "index.html" "layout.js" "main.js"
    "client/clock.js" "client/devices.js" "client/enrol.js" "client/http.js" "client/live-updates.js"
    "client/refresher.js" "client/session.js"
    "inbox/batch.js" "inbox/filters.js" "inbox/list.js" "inbox/page.js" "inbox/row.js"
    "inbox/selection-bar.js"
    "pages/account.js" "pages/audit-charts.js" "pages/audit.js" "pages/change-notice.js"
    "pages/credentials.js" "pages/grants.js" "pages/people.js" "pages/policy-tester.js" "pages/policy.js"
    "pages/sign-in.js" "pages/system.js"
    "request/call.js" "request/details.js" "request/diff-view.js" "request/history.js"
    "request/json-view.js" "request/quorum.js" "request/remember.js" "request/review.js" "request/state.js"
    "request/view.js" "request/vote-controls.js" "request/vote.js"
    "style/base.css" "style/inbox.css" "style/pages.css" "style/request.css"
    "text/diff.js" "text/encoding.js" "text/format.js" "text/json.js" "text/time.js" "text/untrusted.js"
    "ui/async.js" "ui/click-guard.js" "ui/components.js" "ui/dialog.js" "ui/dom.js" "ui/notifications.js"
    "ui/paginator.js" "ui/router.js"
};

/// One tag for them all, so that a browser never mixes the modules of two versions.
static TAG: LazyLock<String> = LazyLock::new(|| {
    let texts: Vec<_> = FILES.iter().map(|(_, text)| text.as_bytes()).collect();
    format!("\"{}\"", Digest::of_parts(&texts).short())
});

pub(super) fn serve(head: &Head, place: &str) -> Option<Reply> {
    let wanted = if PAGES.contains(&place) { "index.html" } else { place.strip_prefix("assets/")? };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    // A proxy that compresses puts `W/` before the tag.
    let cached = head.header("if-none-match").is_ok_and(|tags| tags.is_some_and(|tags| tags.contains(&*TAG)));
    let reply = if cached {
        Reply::empty().with_status(StatusCode::NOT_MODIFIED)
    } else {
        Reply::new(content_type, Body::Whole((*text).into()))
    };
    Some(
        reply
            .with_made(header::ETAG, TAG.clone())
            .with(header::CACHE_CONTROL, "no-cache")
            .with(header::CONTENT_SECURITY_POLICY, POLICY)
            .with(header::X_FRAME_OPTIONS, "DENY")
            .with(header::REFERRER_POLICY, "same-origin")
            .with(HeaderName::from_static("cross-origin-opener-policy"), "same-origin")
            .with(HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    )
}
