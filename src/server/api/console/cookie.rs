//! The cookie that stands in for a browser's API key.
//!
//! It counts only on a call that the browser says came from this origin, and that names its
//! credential in [`HEADER`]. The cookie does not reveal that name, so it is of no use to a server
//! on another port of this host, to which browsers send it too. Nothing here depends on the node or
//! the host name that a call reached, so it holds behind a proxy and across a relay.

use countersign_actors::NodeContext;
use countersign_core::identity::Caller;
use countersign_core::time::HOUR;
use countersign_core::{Code, Digest, Id, Result, TenantId, Timestamp, Vault};
use hyper::header;

use crate::server::api::{Head, Reply};

/// Names the credential that a page acts with.
pub const HEADER: &str = "x-countersign-console";

/// Seconds for which a cookie works, from the signature that fetched it.
const LIFE: u64 = HOUR;
const PURPOSE: &str = "console cookie";

/// Refuses what another origin's page sent. Script cannot set this header, and every browser that
/// can sign sends it.
pub(super) fn need_same_origin(head: &Head) -> Result<()> {
    if head.header("sec-fetch-site")? == Some("same-origin") {
        return Ok(());
    }
    Code::Forbidden.refuse(
        "only the console's own pages may make this call: it needs Sec-Fetch-Site: same-origin, which a \
         proxy must pass on",
    )
}

/// One browser may be signed in to several tenants, and to several nodes on one host.
fn name(credential: Id) -> String {
    format!("countersign-{}", hex::encode(&Digest::of(&credential.0).0[..8]))
}

fn value(vault: &Vault, tenant: TenantId, credential: Id, signed_at: Timestamp) -> String {
    format!("{tenant}.{}", vault.opaque(PURPOSE, tenant, &(credential, signed_at.plus(LIFE))))
}

fn read(vault: &Vault, value: &str, credential: Id, now: Timestamp) -> Option<TenantId> {
    let (tenant, sealed) = value.split_once('.')?;
    let tenant = tenant.parse().ok()?;
    let (holder, expires_at): (Id, Timestamp) = vault.read_opaque(PURPOSE, tenant, sealed)?;
    (holder == credential && now < expires_at).then_some(tenant)
}

fn reply_with(head: &Head, credential: Id, value: &str, life: u64) -> Reply {
    // Only the browser knows whether a proxy spoke TLS to it.
    let over_tls =
        head.header("origin").is_ok_and(|origin| origin.is_some_and(|it| it.starts_with("https:")));
    let secure = if over_tls { "; Secure" } else { "" };
    let cookie =
        format!("{}={value}; Path=/; Max-Age={life}; HttpOnly; SameSite=Strict{secure}", name(credential));
    Reply::empty().with_made(header::SET_COOKIE, cookie)
}

pub(super) fn set(
    head: &Head,
    vault: &Vault,
    tenant: TenantId,
    credential: Id,
    signed_at: Timestamp,
) -> Reply {
    reply_with(head, credential, &value(vault, tenant, credential, signed_at), LIFE)
}

pub(super) fn clear(head: &Head, credential: Id) -> Reply {
    reply_with(head, credential, "", 0)
}

/// The tenant and the id of the credential that a call with [`HEADER`] claims.
pub fn claimed(head: &Head, node_context: &NodeContext) -> Result<(TenantId, Id)> {
    need_same_origin(head)?;
    let credential = head.parse_header(HEADER).ok().flatten().ok_or_else(Caller::unknown)?;
    let start = format!("{}=", name(credential));
    // Other programs on this host set cookies too, and theirs need not be text.
    let cookies = head.headers.get_all(header::COOKIE).into_iter();
    let tenant = cookies
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
        .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(&start))
        .find_map(|value| read(&node_context.vault, value, credential, node_context.host.now()));
    tenant.map(|tenant| (tenant, credential)).ok_or_else(|| {
        Code::Unauthenticated.because("the console's cookie is missing or expired: allow cookies, and reload")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_holds_only_for_its_tenant_credential_and_hour() {
        let vault = Vault::new(&[b'k'; 32]).unwrap();
        let (tenant, credential, start) = (TenantId([7; 8]), Id([1; 16]), Timestamp::from_seconds(1000));
        let cookie = value(&vault, tenant, credential, start);
        assert_eq!(read(&vault, &cookie, credential, start.plus(LIFE - 1)), Some(tenant));
        assert_eq!(read(&vault, &cookie, credential, start.plus(LIFE)), None);
        assert_eq!(read(&vault, &cookie, Id([2; 16]), start), None);
        let moved = cookie.replacen(&tenant.to_string(), &TenantId::DEFAULT.to_string(), 1);
        assert_eq!(read(&vault, &moved, credential, start), None);
    }
}
