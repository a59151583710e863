//! The table of every route. Both request handling and the OpenAPI document are driven by it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use countersign_core::api::*;
use countersign_core::base::text::quote;
use countersign_core::{Error, Id, Json, Label, Name, RefusalCode};
use hyper::{Method, header};

use super::handlers::{
    a2a, approvals, audit, cluster, console, grants, identity, metrics, notify, operator, peers, policy, sso,
    suspensions, tenants,
};
use super::route::{Content, Route, json};
use super::{HttpResponse, RequestHead, openapi};

const GET: Method = Method::GET;
const POST: Method = Method::POST;
const PUT: Method = Method::PUT;
const DELETE: Method = Method::DELETE;

/// A path belongs to the first pattern that it matches, so `/approvals/stream` comes before `/approvals/{id}`.
pub(super) static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let groups = [
        approval_routes(),
        identity_routes(),
        sso_routes(),
        suspension_routes(),
        policy_routes(),
        audit_routes(),
        outbound_routes(),
        operator_routes(),
        other_protocol_routes(),
        vec![Route::public(POST, "/w/{tenant}/console/device/sso", console::enrol_by_sso)],
        console_routes("/console"),
        console_routes("/w/{tenant}/console"),
    ];
    groups.into_iter().flatten().collect()
});

fn approval_routes() -> Vec<Route> {
    vec![
        Route::authenticated(POST, "/api/v1/approvals", approvals::submit)
            .without_barrier()
            .operation("submit", "Ask to make a call")
            .header::<Label>("Idempotency-Key", "The same key and call find the same request")
            .header::<Label>("X-Agent-Id", "The agent that the principal submits for")
            .body(json::<SubmitBody>())
            .response(200, json::<Approval>(), "The request that this Idempotency-Key made before")
            .created::<Approval>(),
        Route::authenticated(GET, "/api/v1/approvals", approvals::list)
            .operation("listApprovals", "List requests")
            .query::<ListQuery>()
            .ok::<ApprovalList>(),
        Route::authenticated(GET, "/api/v1/approvals/stream", approvals::stream)
            .operation("streamApprovals", "Follow requests as server-sent events")
            .anonymous_agents()
            .header::<String>("Last-Event-ID", "Resumes after this event")
            .response(200, Content::Events, r#"The data of each event is a FrameData, or {"lagged":true}"#),
        Route::authenticated(POST, "/api/v1/approvals/batch", approvals::decide_batch)
            .operation("decideBatch", "Send many decisions, each signed by itself")
            .body(json::<BatchBody>())
            .ok::<BatchReply>(),
        Route::signed(POST, "/api/v1/approvals/{id}", approvals::decide)
            .without_barrier()
            .operation("decide", "Approve or deny a request. The signature's target is the id")
            .body(json::<DecideBody>())
            .ok::<Decided>(),
        Route::authenticated(GET, "/api/v1/approvals/{id}", approvals::get)
            .operation("getApproval", "Read a request, or wait for its decision")
            .query::<WaitQuery>()
            .ok::<Approval>(),
        Route::authenticated(POST, "/api/v1/approvals/{id}/consume", approvals::consume)
            .without_barrier()
            .operation("consume", "Release an approved call, once")
            .body(json::<ConsumeBody>())
            .ok::<Consumed>(),
        Route::authenticated(POST, "/api/v1/approvals/{id}/outcome", approvals::report_outcome)
            .without_barrier()
            .operation("reportOutcome", "Record how a released call went")
            .body(json::<OutcomeBody>())
            .ok::<Approval>(),
        Route::authenticated(POST, "/api/v1/approvals/{id}/cancel", approvals::cancel)
            .operation("cancel", "End an open request")
            .body(json::<CancelBody>())
            .ok::<Approval>(),
        Route::signed(POST, "/api/v1/approvals/{id}/erase", approvals::erase)
            .operation("erase", "Erase the contents of a closed request")
            .body(json::<EraseBody>())
            .ok::<Approval>()
            .or_only_proposed(),
        Route::authenticated(GET, "/api/v1/pending", approvals::list_pending)
            .operation("listPending", "The snapshot for clients of the stream, oldest first")
            .query::<PendingQuery>()
            .ok::<PendingList>(),
        Route::authenticated(DELETE, "/api/v1/sessions/{session}", approvals::end_session)
            .operation(
                "endSession",
                "Cancel the caller's open requests in a session, and end what was remembered for it",
            )
            .no_content(),
    ]
}

fn identity_routes() -> Vec<Route> {
    vec![
        Route::authenticated(GET, "/api/v1/me", identity::me)
            .operation("getMe", "Whose key this is")
            .ok::<Me>(),
        Route::authenticated(GET, "/api/v1/identity", identity::tenant_identity)
            .operation("getIdentity", "The tenant's name and public key")
            .ok::<TenantIdentity>(),
        Route::signed(POST, "/api/v1/identity/rotate", identity::rotate_key)
            .operation(
                "rotateKey",
                "Replace the tenant's signing key. Its peers must pin the new key by hand",
            )
            .body(json::<RotateKeyBody>())
            .ok::<RotatedKey>()
            .or_proposed::<RotatedKey>(),
        Route::authenticated(GET, "/api/v1/principals", identity::list_principals)
            .operation("listPrincipals", "List principals")
            .query::<PrincipalQuery>()
            .ok::<PrincipalList>(),
        Route::authenticated(GET, "/api/v1/principals/{name}", identity::get_principal)
            .operation("getPrincipal", "Read a principal")
            .ok::<PrincipalInfo>(),
        Route::signed(PUT, "/api/v1/principals/{name}", identity::put_principal)
            .operation("putPrincipal", "Create or replace a principal")
            .body(json::<PrincipalSpec>())
            .ok::<PrincipalInfo>()
            .created::<PrincipalInfo>()
            .or_proposed::<PrincipalInfo>(),
        Route::signed(DELETE, "/api/v1/principals/{name}", identity::delete_principal)
            .operation("deletePrincipal", "Delete a principal, with its credentials and open requests")
            .conditional()
            .deleted_or_proposed(),
        Route::signed(POST, "/api/v1/principals/{name}/credentials", identity::issue_credential)
            .operation("issueCredential", "Issue a credential. Its secrets are shown once")
            .body(json::<CredentialSpec>())
            .created::<IssuedCredential>()
            .or_proposed::<IssuedCredential>(),
        Route::signed(DELETE, "/api/v1/principals/{name}/credentials/{id}", identity::revoke_credential)
            .operation("revokeCredential", "Revoke a credential, with the devices that descend from it")
            .no_content(),
        Route::signed(POST, "/api/v1/principals/{name}/credentials/{id}/revoke", identity::revoke_and_keep)
            .operation("revokeCredentialAndKeep", "Revoke a credential, and keep some of its devices")
            .body(json::<RevokeBody>())
            .no_content(),
        Route::authenticated(GET, "/api/v1/principals/{name}/credentials/{id}/label", identity::get_label)
            .operation("getCredentialLabel", "Read a credential's label")
            .ok::<LabelBody>(),
        Route::signed(PUT, "/api/v1/principals/{name}/credentials/{id}/label", identity::label_credential)
            .operation("labelCredential", "Rename a credential")
            .body(json::<LabelBody>())
            .no_content(),
        Route::signed(POST, "/api/v1/principals/{name}/invites", identity::invite)
            .operation("invite", "Invite a device of this principal")
            .body(json::<InviteSpec>())
            .created::<IssuedInvite>()
            .or_proposed::<IssuedInvite>(),
        Route::signed(DELETE, "/api/v1/principals/{name}/invites/{id}", identity::withdraw_invite)
            .operation("withdrawInvite", "Withdraw an invite that has not been redeemed")
            .no_content(),
        Route::authenticated(GET, "/api/v1/invites", identity::list_invites)
            .operation("listInvites", "List the invites that can be redeemed")
            .query::<PageQuery<Id>>()
            .ok::<InviteList>(),
        Route::public(POST, "/api/v1/invites/redeem", identity::redeem)
            .operation("redeemInvite", "Turn an invite and a public key into a credential")
            .body(json::<RedeemBody>())
            .created::<Redeemed>(),
    ]
}

fn sso_routes() -> Vec<Route> {
    vec![
        Route::authenticated(GET, "/api/v1/sso", sso::get)
            .operation("getSso", "Read the single sign-on settings, and the voters who are not linked")
            .ok::<SsoInfo>(),
        Route::signed(PUT, "/api/v1/sso", sso::put)
            .operation("putSso", "Set the tenant's OpenID Connect provider")
            .body(json::<SsoSpec>())
            .ok::<SsoInfo>()
            .created::<SsoInfo>()
            .or_proposed::<SsoInfo>(),
        Route::signed(DELETE, "/api/v1/sso", sso::delete)
            .operation("deleteSso", "Stop new single sign-ons")
            .conditional()
            .deleted_or_proposed(),
        Route::authenticated(GET, "/api/v1/principals/{name}/sso", sso::get_link)
            .operation("getSsoLink", "Read the subject that signs in as this principal")
            .ok::<SsoSubject>(),
        Route::signed(PUT, "/api/v1/principals/{name}/sso", sso::link)
            .operation("linkSso", "Have a subject of the provider sign in as this principal")
            .body(json::<SsoLinkBody>())
            .ok::<SsoSubject>()
            .or_proposed::<SsoSubject>(),
        Route::signed(DELETE, "/api/v1/principals/{name}/sso", sso::unlink)
            .operation("unlinkSso", "Remove a principal's link, and revoke the devices that it enrolled")
            .conditional()
            .deleted_or_proposed(),
        Route::public(GET, "/api/v1/tenants/{name}/sso", sso::provider)
            .operation("getSsoProvider", "Where and how to start a sign-in")
            .ok::<SsoProvider>(),
        Route::public(POST, "/api/v1/tenants/{name}/sso/enrol", sso::enrol)
            .operation("enrolBySso", "Turn an ID token and a public key into a credential")
            .body(json::<SsoEnrolBody>())
            .created::<Redeemed>(),
    ]
}

fn suspension_routes() -> Vec<Route> {
    let suspend = |path| {
        Route::signed(POST, path, suspensions::suspend).body(json::<SuspendBody>()).ok::<SuspensionState>()
    };
    let resume = |path| {
        Route::signed(POST, path, suspensions::resume)
            .body(json::<EmptyBody>())
            .ok::<SuspensionState>()
            .or_proposed::<SuspensionState>()
    };
    vec![
        suspend("/api/v1/suspend")
            .operation("suspendTenant", "Refuse the submits and consumes of every agent"),
        resume("/api/v1/resume").operation("resumeTenant", "End the suspension of every agent"),
        suspend("/api/v1/principals/{name}/suspend")
            .operation("suspendPrincipal", "Refuse a principal's submits and consumes"),
        resume("/api/v1/principals/{name}/resume")
            .operation("resumePrincipal", "End a principal's suspension"),
        Route::authenticated(GET, "/api/v1/suspensions", suspensions::list)
            .operation("listSuspensions", "List the suspensions in force")
            .query::<PageQuery<Label>>()
            .ok::<SuspensionList>(),
    ]
}

fn policy_routes() -> Vec<Route> {
    vec![
        Route::authenticated(GET, "/api/v1/policy", policy::get)
            .operation("getPolicy", "Read the policy in force, or an earlier version")
            .query::<PolicyQuery>()
            .response(200, Content::Text, "The policy in TOML. The ETag is its version"),
        Route::signed(PUT, "/api/v1/policy", policy::put)
            .operation("putPolicy", "Replace the policy with this TOML")
            .body(Content::Text)
            .ok::<PolicyVersion>()
            .or_proposed::<PolicyVersion>(),
        Route::authenticated(POST, "/api/v1/policy/test", policy::test)
            .operation("testPolicy", "Judge a call without submitting it")
            .body(json::<TestBody>())
            .ok::<TestReply>(),
        Route::authenticated(POST, "/api/v1/policy/preview", policy::preview)
            .operation(
                "previewPolicy",
                "Say what setting this TOML would do to the open requests and the grants",
            )
            .body(Content::Text)
            .ok::<PolicyPreview>(),
        Route::authenticated(POST, "/api/v1/policy/replay", policy::replay)
            .operation("replayPolicy", "Find the past calls that this TOML would have judged differently")
            .query::<ReplayQuery>()
            .body(Content::Text)
            .ok::<PolicyReplay>(),
        Route::authenticated(GET, "/api/v1/policy/history", policy::history)
            .operation("listPolicyHistory", "List the versions of the policy")
            .query::<PolicyHistoryQuery>()
            .ok::<PolicyHistory>(),
        Route::authenticated(GET, "/api/v1/grants", grants::list)
            .operation("listGrants", "List grants and remembered decisions")
            .query::<GrantQuery>()
            .ok::<GrantList>(),
        Route::signed(POST, "/api/v1/grants", grants::create)
            .operation("createGrant", "Approve a bounded set of calls ahead of time")
            .body(json::<GrantSpec>())
            .created::<GrantInfo>()
            .or_proposed::<GrantInfo>(),
        Route::authenticated(GET, "/api/v1/grants/{id}", grants::get)
            .operation("getGrant", "Read a grant")
            .ok::<GrantInfo>(),
        Route::signed(DELETE, "/api/v1/grants/{id}", grants::revoke)
            .operation("revokeGrant", "Revoke a grant")
            .deleted_or_proposed(),
    ]
}

fn audit_routes() -> Vec<Route> {
    vec![
        Route::authenticated(GET, "/api/v1/audit", audit::list)
            .operation("listAudit", "Read the audit log")
            .query::<AuditQuery>()
            .ok::<AuditList>(),
        Route::authenticated(GET, "/api/v1/audit/checkpoint", audit::checkpoint)
            .operation("getCheckpoint", "Sign the log's size and root")
            .response(200, Content::Text, "A signed note"),
        Route::authenticated(GET, "/api/v1/audit/proof", audit::proof)
            .operation("getProof", "Prove inclusion, with index, or consistency, with old_size")
            .query::<ProofQuery>()
            .ok::<Proof>(),
        Route::authenticated(GET, "/api/v1/audit/bundle/{id}", audit::bundle)
            .operation("getBundle", "The evidence for one request, to be checked offline")
            .ok::<Bundle>(),
        Route::authenticated(GET, "/api/v1/audit/summary", audit::summary)
            .operation("getSummary", "How the gate is being used")
            .query::<SummaryQuery>()
            .ok::<Summary>(),
    ]
}

/// Webhooks, Web Push and peers.
fn outbound_routes() -> Vec<Route> {
    vec![
        Route::authenticated(GET, "/api/v1/webhooks", notify::list_webhooks)
            .operation("listWebhooks", "List webhooks")
            .ok::<WebhookList>(),
        Route::authenticated(GET, "/api/v1/webhooks/{name}", notify::get_webhook)
            .operation("getWebhook", "Read a webhook")
            .ok::<WebhookInfo>(),
        Route::signed(PUT, "/api/v1/webhooks/{name}", notify::put_webhook)
            .operation("putWebhook", "Create or replace a webhook")
            .body(json::<WebhookSpec>())
            .ok::<WebhookInfo>()
            .created::<WebhookInfo>()
            .or_proposed::<WebhookInfo>(),
        Route::signed(DELETE, "/api/v1/webhooks/{name}", notify::delete_webhook)
            .operation("deleteWebhook", "Delete a webhook")
            .conditional()
            .deleted_or_proposed(),
        Route::authenticated(POST, "/api/v1/webhooks/{name}/test", notify::test_webhook)
            .operation("testWebhook", "Send a test message")
            .ok::<WebhookTest>(),
        Route::signed(POST, "/api/v1/webhooks/{name}/rotate", notify::rotate_webhook_secret)
            .operation("rotateWebhookSecret", "Replace a webhook's secret. Both sign for a while")
            .body(json::<RotateSecretBody>())
            .ok::<RotatedSecret>()
            .or_proposed::<RotatedSecret>(),
        Route::authenticated(GET, "/api/v1/push", notify::get_push)
            .operation("getPush", "The tenant's VAPID key, and whether the caller's device gets pushes")
            .ok::<PushInfo>(),
        Route::authenticated(PUT, "/api/v1/push", notify::subscribe_push)
            .operation("subscribePush", "Push to the caller's device")
            .body(json::<PushSpec>())
            .ok::<PushInfo>(),
        Route::authenticated(DELETE, "/api/v1/push", notify::unsubscribe_push)
            .operation("unsubscribePush", "Stop pushing to the caller's device")
            .no_content(),
        Route::authenticated(GET, "/api/v1/deliveries", notify::list_deliveries)
            .operation("listDeliveries", "List webhook deliveries")
            .query::<DeliveryQuery>()
            .ok::<DeliveryList>(),
        Route::authenticated(POST, "/api/v1/deliveries/{id}/retry", notify::retry_delivery)
            .operation("retryDelivery", "Queue a failed delivery again")
            .ok::<Retried>(),
        Route::authenticated(GET, "/api/v1/peers", peers::list)
            .operation("listPeers", "List federation peers")
            .ok::<PeerList>(),
        Route::authenticated(GET, "/api/v1/peers/{name}", peers::get)
            .operation("getPeer", "Read a peer, and test the link to it")
            .ok::<PeerInfo>(),
        Route::signed(PUT, "/api/v1/peers/{name}", peers::put)
            .operation("putPeer", "Add or replace a peer")
            .body(json::<PeerSpec>())
            .ok::<PeerInfo>()
            .created::<PeerInfo>()
            .or_proposed::<PeerInfo>(),
        Route::signed(DELETE, "/api/v1/peers/{name}", peers::delete)
            .operation("deletePeer", "Remove a peer")
            .conditional()
            .deleted_or_proposed(),
    ]
}

/// Tenants, the cluster, and the node itself.
fn operator_routes() -> Vec<Route> {
    vec![
        Route::authenticated(GET, "/api/v1/tenants", tenants::list)
            .operation("listTenants", "List tenants")
            .query::<PageQuery<Name>>()
            .ok::<TenantList>(),
        Route::authenticated(GET, "/api/v1/tenants/{name}", tenants::get)
            .operation("getTenant", "Read a tenant's settings and usage")
            .ok::<TenantInfo>(),
        Route::signed(PUT, "/api/v1/tenants/{name}", tenants::put)
            .operation("putTenant", "Create, change or move a tenant")
            .body(json::<TenantSpec>())
            .ok::<TenantInfo>()
            .created::<TenantInfo>()
            .response(202, json::<TenantInfo>(), "It is moving, or waits for `approval`"),
        Route::signed(DELETE, "/api/v1/tenants/{name}", tenants::delete)
            .operation("deleteTenant", "Delete a tenant and all its data")
            .conditional()
            .deleted_or_proposed(),
        Route::public(GET, "/api/v1/tenants/{name}/jwks.json", tenants::jwks)
            .operation("getKeys", "The keys that verify a tenant's receipts")
            .ok::<KeySet>(),
        Route::authenticated(GET, "/api/v1/cluster", cluster::get)
            .operation("getCluster", "Show nodes and shards")
            .ok::<ClusterInfo>(),
        Route::authenticated(GET, "/api/v1/cluster/nodes/{id}", cluster::get_node)
            .operation("getNode", "Read a node's address")
            .ok::<NodeSet>(),
        Route::signed(PUT, "/api/v1/cluster/nodes/{id}", cluster::put_node)
            .operation("putNode", "Add a node, or change its address")
            .body(json::<NodeSpec>())
            .ok::<NodeSet>()
            .created::<NodeSet>()
            .or_proposed::<NodeSet>(),
        Route::signed(DELETE, "/api/v1/cluster/nodes/{id}", cluster::delete_node)
            .operation("deleteNode", "Remove a node")
            .conditional()
            .deleted_or_proposed(),
        Route::public(GET, "/api/v1/openapi.json", openapi::get)
            .operation("getOpenApi", "This document")
            .ok::<BTreeMap<String, Json>>(),
        Route::public(GET, "/healthz", cluster::health)
            .operation("getHealth", "Whether the process answers")
            .ok::<Health>(),
        Route::public(GET, "/readyz", cluster::readiness)
            .operation("getReadiness", "Whether the node can serve calls")
            .ok::<Health>(),
    ]
}

/// The routes that other specifications describe, or that only this program calls.
fn other_protocol_routes() -> Vec<Route> {
    vec![
        Route::public(GET, "/.well-known/agent-card.json", a2a::agent_card),
        Route::authenticated(POST, "/a2a", a2a::rpc).any_query(),
        Route::public(GET, "/metrics", metrics::get),
        Route::public(POST, "/operator", operator::execute),
        Route::public(GET, "/", console::redirect).any_query(),
    ]
}

fn console_routes(base: &str) -> Vec<Route> {
    let routes = [
        Route::public(GET, base, console::redirect),
        Route::public(POST, &format!("{base}/device/invite"), console::preview_invite),
        Route::public(POST, &format!("{base}/device/enrol"), console::enrol),
        Route::public(POST, &format!("{base}/device/renew"), console::sign_in),
        Route::public(POST, &format!("{base}/device/sign-out"), console::sign_out),
        Route::public(GET, &format!("{base}/{{*file}}"), console::file),
    ];
    routes.into_iter().map(Route::any_query).collect()
}

pub(super) enum NoRoute {
    UnknownPath(String),
    WrongMethod { allowed: String },
}

impl NoRoute {
    pub fn into_response(self) -> HttpResponse {
        match self {
            Self::UnknownPath(path) => {
                Error::not_found(format!("there is no route {}: see /api/v1/openapi.json", quote(&path)))
                    .into()
            }
            Self::WrongMethod { allowed } => {
                let error =
                    Error::refused(RefusalCode::MethodNotAllowed, format!("this route takes only {allowed}"));
                HttpResponse::from(error).with_computed_header(header::ALLOW, allowed)
            }
        }
    }
}

pub(super) fn find(head: &RequestHead) -> Result<&'static Route, NoRoute> {
    let Some(first) = ROUTES.iter().position(|route| route.matches_path(&head.path)) else {
        return Err(NoRoute::UnknownPath(head.path.clone()));
    };
    let same_path = || ROUTES[first..].iter().filter(|route| route.path == ROUTES[first].path);
    let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
    same_path().find(|route| route.method == method).ok_or_else(|| {
        let allowed: Vec<_> = same_path().map(|route| route.method.as_str()).collect();
        NoRoute::WrongMethod { allowed: allowed.join(", ") }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_api_route_is_in_the_openapi_document_with_a_response() {
        for route in ROUTES.iter().filter(|route| route.path.starts_with("/api/")) {
            let is_documented = route.doc.operation_id.is_some() && !route.doc.responses.is_empty();
            assert!(is_documented, "{} {}", route.method, route.path);
        }
    }

    #[test]
    fn no_route_is_hidden_by_an_earlier_pattern() {
        for route in ROUTES.iter() {
            let path = route.path.replace(['{', '}', '*'], "");
            let head = RequestHead {
                method: route.method.clone(),
                path,
                query: "".into(),
                headers: Default::default(),
            };
            assert!(find(&head).is_ok_and(|found| std::ptr::eq(found, route)), "{}", route.path);
        }
    }
}
