//! The cookie that a browser uses in place of an API key.
//!
//! The cookie counts only if the browser says that the request came from this origin, and the request names
//! its credential in [`CREDENTIAL_HEADER`]. Browsers also send the cookie to servers on other ports of this
//! host, but it does not reveal the credential's id, so it is of no use to them. Nothing here depends on
//! which node or host name a request reached, so the cookie works behind a proxy and through a relay.

use countersign_actors::NodeContext;
use countersign_core::base::time::HOUR;
use countersign_core::model::Caller;
use countersign_core::{Digest, Error, Id, MasterKey, RefusalCode, Result, Timestamp};
use hyper::header;

use crate::server::api::authenticated::ClaimedCredential;
use crate::server::api::{HttpResponse, RequestHead};

/// Names the credential that a page acts with.
pub const CREDENTIAL_HEADER: &str = "x-countersign-console";

/// For how many seconds a cookie is valid, counted from the signature that obtained it.
const LIFETIME: u64 = HOUR;
const ENCRYPTION_PURPOSE: &str = "console cookie";

/// Refuses a request from another origin's page. Scripts cannot set this header, and every browser that
/// can sign with Ed25519 sends it.
pub(super) fn require_same_origin(head: &RequestHead) -> Result<()> {
    if head.header("sec-fetch-site")? == Some("same-origin") {
        return Ok(());
    }
    Err(Error::forbidden(
        "only the console's own pages may make this call: it needs Sec-Fetch-Site: same-origin, which a \
         proxy must pass on",
    ))
}

/// Each credential has its own cookie, since a browser may be signed in to several tenants and nodes.
fn cookie_name(credential_id: Id) -> String {
    format!("countersign-{}", hex::encode(&Digest::of(&credential_id.0).0[..8]))
}

fn encode(
    master_key: &MasterKey,
    ClaimedCredential { tenant, id }: ClaimedCredential,
    signed_at: Timestamp,
) -> String {
    let expires_at = signed_at.plus_seconds(LIFETIME);
    format!("{tenant}.{}", master_key.to_opaque(ENCRYPTION_PURPOSE, tenant, &(id, expires_at)))
}

/// `None` unless `value` is an unexpired cookie of the credential `id`.
fn decode(master_key: &MasterKey, value: &str, id: Id, now: Timestamp) -> Option<ClaimedCredential> {
    let (tenant, encrypted) = value.split_once('.')?;
    let tenant = tenant.parse().ok()?;
    let (owner, expires_at): (Id, Timestamp) =
        master_key.read_opaque(ENCRYPTION_PURPOSE, tenant, encrypted)?;
    (owner == id && now < expires_at).then_some(ClaimedCredential { tenant, id })
}

fn set_cookie(head: &RequestHead, credential_id: Id, value: &str, max_age: u64) -> HttpResponse {
    // Only the browser knows whether it reached a proxy over TLS.
    let is_https = matches!(head.header("origin"), Ok(Some(origin)) if origin.starts_with("https:"));
    let secure = if is_https { "; Secure" } else { "" };
    let name = cookie_name(credential_id);
    let cookie = format!("{name}={value}; Path=/; Max-Age={max_age}; HttpOnly; SameSite=Strict{secure}");
    HttpResponse::no_content().with_computed_header(header::SET_COOKIE, cookie)
}

pub(super) fn set(
    head: &RequestHead,
    master_key: &MasterKey,
    credential: ClaimedCredential,
    signed_at: Timestamp,
) -> HttpResponse {
    set_cookie(head, credential.id, &encode(master_key, credential, signed_at), LIFETIME)
}

pub(super) fn clear(head: &RequestHead, credential_id: Id) -> HttpResponse {
    set_cookie(head, credential_id, "", 0)
}

/// The credential of a request that has [`CREDENTIAL_HEADER`].
pub fn claimed_credential(head: &RequestHead, node: &NodeContext) -> Result<ClaimedCredential> {
    require_same_origin(head)?;
    let Ok(Some(id)) = head.parse_header(CREDENTIAL_HEADER) else { return Err(Caller::unauthenticated()) };

    // Other programs on this host set cookies too, and theirs need not be UTF-8.
    let prefix = format!("{}=", cookie_name(id));
    let cookie_headers = head.headers.get_all(header::COOKIE).into_iter();
    cookie_headers
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
        .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(&prefix))
        .find_map(|value| node.keyring.trusted().find_map(|key| decode(key, value, id, node.host.now())))
        .ok_or_else(|| {
            let message = "the console's cookie is missing or expired: allow cookies, and reload";
            Error::refused(RefusalCode::Unauthenticated, message)
        })
}

#[cfg(test)]
mod tests {
    use countersign_core::TenantId;

    use super::*;

    #[test]
    fn a_cookie_is_valid_only_for_its_tenant_credential_and_hour() {
        let master_key = MasterKey::parse(&[b'k'; 32]).unwrap();
        let tenant = TenantId([7; 8]);
        let id = Id([1; 16]);
        let start = Timestamp::from_seconds(1000);
        let tenant_of =
            |cookie: &str, id, now| decode(&master_key, cookie, id, now).map(|claimed| claimed.tenant);

        let cookie = encode(&master_key, ClaimedCredential { tenant, id }, start);
        assert_eq!(tenant_of(&cookie, id, start.plus_seconds(LIFETIME - 1)), Some(tenant));
        assert_eq!(tenant_of(&cookie, id, start.plus_seconds(LIFETIME)), None);
        assert_eq!(tenant_of(&cookie, Id([2; 16]), start), None);
        let for_other_tenant = cookie.replacen(&tenant.to_string(), &TenantId::DEFAULT.to_string(), 1);
        assert_eq!(tenant_of(&for_other_tenant, id, start), None);
    }
}
