//! A method on [`Client`] for each API route that the program's commands use.

use std::fmt::Display;
use std::time::Duration;

use countersign_core::api::{
    Approval, ApprovalList, AuditList, AuditQuery, CancelBody, ClusterInfo, ConsumeBody, Consumed,
    CredentialSpec, DecideBody, Decided, DeliveryList, DeliveryQuery, EmptyBody, EraseBody, GrantInfo,
    GrantList, GrantSpec, InviteInfo, InviteList, InviteSpec, IssuedCredential, IssuedInvite, LabelBody,
    ListQuery, MAX_WAIT, Me, NodeSet, NodeSpec, OutcomeBody, PageQuery, PeerInfo, PeerList, PeerSpec,
    PendingList, PendingQuery, PolicyHistory, PolicyHistoryQuery, PolicyPreview, PolicyQuery, PolicyReplay,
    PolicyVersion, PrincipalInfo, PrincipalList, PrincipalQuery, PrincipalSpec, RedeemBody, Redeemed,
    ReplayQuery, RevokeBody, RotateKeyBody, RotateSecretBody, RotatedKey, RotatedSecret, SsoInfo,
    SsoLinkBody, SsoProvider, SsoSpec, SsoSubject, SubmitBody, Summary, SummaryQuery, SuspendBody,
    SuspensionInfo, SuspensionList, SuspensionState, TenantIdentity, TenantInfo, TenantList, TenantSpec,
    TestBody, TestReply, WaitQuery, WebhookInfo, WebhookList, WebhookSpec, WebhookTest,
};
use countersign_core::model::NodeId;
use countersign_core::{Id, Label, Name};
use futures_util::future::LocalBoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::request::ApiRequest;
use super::{ApiResponse, ChangeResponse, Client, Error, Result};

/// The extra time that a node gets to search a long history, or to wait for a webhook's receiver.
const SLOW_ROUTE_TIMEOUT: Duration = Duration::from_secs(30);

/// One page of a collection whose list route takes no filters.
pub trait Page: DeserializeOwned {
    /// The collection's name, which is also its path.
    const COLLECTION: &str;
    type Item;

    /// The cursor of the next page, or `None` on the last page.
    fn next_cursor(&self) -> Option<String>;
    fn items(&self) -> &[Self::Item];
}

/// Implements [`Page`] for a list type whose items are in a field that is named after the collection.
macro_rules! impl_page {
    ($list:ty, $collection:ident, $item:ty) => {
        impl Page for $list {
            const COLLECTION: &str = stringify!($collection);
            type Item = $item;

            fn next_cursor(&self) -> Option<String> {
                self.next.as_ref().map(ToString::to_string)
            }

            fn items(&self) -> &[$item] {
                &self.$collection
            }
        }
    };
}

impl_page!(GrantList, grants, GrantInfo);
impl_page!(InviteList, invites, InviteInfo);
impl_page!(SuspensionList, suspensions, SuspensionInfo);
impl_page!(PeerList, peers, PeerInfo);
impl_page!(PrincipalList, principals, PrincipalInfo);
impl_page!(TenantList, tenants, TenantInfo);
impl_page!(WebhookList, webhooks, WebhookInfo);

/// Percent-encodes free text as one segment of a URL's path.
fn encode_path_segment(text: &str) -> Result<String> {
    if matches!(text, "" | "." | "..") {
        return Err(Error::InvalidInput(format!("{text:?} cannot stand in a URL's path")));
    }
    // Form encoding writes a space as `+`, which in a path would be a literal plus sign.
    let encoded: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
    Ok(encoded.replace('+', "%20"))
}

fn suspension_path(principal: Option<&Name>, verb: &str) -> String {
    match principal {
        Some(name) => format!("/principals/{name}/{verb}"),
        None => format!("/{verb}"),
    }
}

/// Approval requests.
impl Client {
    /// Submits with the same `idempotency_key` create only one request.
    pub async fn submit(&self, body: &SubmitBody, idempotency_key: &Label) -> Result<ApiResponse<Approval>> {
        let request = ApiRequest::post("/approvals")
            .json(body)?
            .header("idempotency-key", idempotency_key)?
            .idempotent();
        self.fetch_json(request).await
    }

    pub async fn get_approval(&self, id: Id) -> Result<ApiResponse<Approval>> {
        self.fetch_json(ApiRequest::get(format!("/approvals/{id}"))).await
    }

    /// Long-polls a request. Returns when it is no longer pending, or after `seconds`.
    pub async fn poll_approval(&self, id: Id, seconds: u64) -> Result<ApiResponse<Approval>> {
        let seconds = seconds.min(MAX_WAIT);
        let request =
            ApiRequest::get(format!("/approvals/{id}")).query(&WaitQuery { wait: Some(seconds) })?;
        self.fetch_json(request.extend_timeout(Duration::from_secs(seconds))).await
    }

    pub async fn list_approvals(&self, query: &ListQuery) -> Result<ApiResponse<ApprovalList>> {
        let request = ApiRequest::get("/approvals").query(query)?.extend_timeout(SLOW_ROUTE_TIMEOUT);
        self.fetch_json(request).await
    }

    pub async fn list_pending(&self, query: &PendingQuery) -> Result<ApiResponse<PendingList>> {
        let request = ApiRequest::get("/pending").query(query)?;
        self.fetch_json(request).await
    }

    pub async fn decide(&self, id: Id, body: &DecideBody) -> Result<ApiResponse<Decided>> {
        let request = ApiRequest::post(format!("/approvals/{id}")).json(body)?.signed_over(id);
        self.fetch_json(request).await
    }

    pub async fn consume(&self, id: Id, body: &ConsumeBody) -> Result<ApiResponse<Consumed>> {
        let request = ApiRequest::post(format!("/approvals/{id}/consume")).json(body)?.idempotent();
        self.fetch_json(request).await
    }

    pub async fn report_outcome(&self, id: Id, body: &OutcomeBody) -> Result<ApiResponse> {
        let request = ApiRequest::post(format!("/approvals/{id}/outcome")).json(body)?.idempotent();
        self.fetch_text(request).await
    }

    pub async fn cancel(&self, id: Id, reason: Option<String>) -> Result<ApiResponse<Approval>> {
        let request = ApiRequest::post(format!("/approvals/{id}/cancel")).json(&CancelBody { reason })?;
        self.fetch_json(request).await
    }

    /// The response's text is the erased request, unless the erasure became a proposal.
    pub async fn erase(&self, id: Id) -> Result<ChangeResponse> {
        let request = ApiRequest::post(format!("/approvals/{id}/erase")).json(&EraseBody {})?.signed();
        ChangeResponse::new(self.fetch_text(request.extend_timeout(SLOW_ROUTE_TIMEOUT)).await?)
    }
}

/// The audit log.
impl Client {
    #[inline(never)]
    pub fn list_audit_entries<'a>(
        &'a self,
        query: &'a AuditQuery,
    ) -> LocalBoxFuture<'a, Result<ApiResponse<AuditList>>> {
        Box::pin(async move {
            let request = ApiRequest::get("/audit").query(query)?.extend_timeout(SLOW_ROUTE_TIMEOUT);
            self.fetch_json(request).await
        })
    }

    /// The response's text is the checkpoint, in the signed note format.
    pub async fn get_checkpoint(&self) -> Result<ApiResponse> {
        self.fetch_text(ApiRequest::get("/audit/checkpoint")).await
    }

    /// The response's text is the bundle.
    pub async fn get_bundle(&self, id: Id) -> Result<ApiResponse> {
        self.fetch_text(ApiRequest::get(format!("/audit/bundle/{id}")).extend_timeout(SLOW_ROUTE_TIMEOUT))
            .await
    }

    /// This route has a long timeout, because the node reads every entry that it has yet to summarise.
    pub async fn get_audit_summary(&self, query: &SummaryQuery) -> Result<ApiResponse<Summary>> {
        let request = ApiRequest::get("/audit/summary").query(query)?.extend_timeout(10 * SLOW_ROUTE_TIMEOUT);
        self.fetch_json(request).await
    }
}

/// Identity and administration.
impl Client {
    async fn signed_change<T: DeserializeOwned>(
        &self,
        request: ApiRequest,
        body: &impl Serialize,
    ) -> Result<ChangeResponse<T>> {
        let request = request.json(body)?.signed();
        ChangeResponse::new(self.fetch_json(request).await?)
    }

    async fn signed_delete(&self, path: impl Display) -> Result<ChangeResponse> {
        let request = ApiRequest::delete(path).signed();
        ChangeResponse::new(self.fetch_text(request).await?)
    }

    /// Fetches every page of a collection.
    pub async fn list_all<P: Page>(&self) -> Result<Vec<ApiResponse<P>>> {
        let mut pages = Vec::new();
        let mut query = PageQuery { limit: None, cursor: None };
        loop {
            let request = ApiRequest::get(format!("/{}", P::COLLECTION)).query(&query)?;
            let page = self.fetch_json::<P>(request).await?;
            query.cursor = page.next_cursor();
            pages.push(page);
            if query.cursor.is_none() {
                return Ok(pages);
            }
        }
    }

    pub async fn whoami(&self) -> Result<ApiResponse<Me>> {
        self.fetch_json(ApiRequest::get("/me")).await
    }

    pub async fn get_tenant_identity(&self) -> Result<ApiResponse<TenantIdentity>> {
        self.fetch_json(ApiRequest::get("/identity")).await
    }

    pub async fn rotate_key(&self, body: &RotateKeyBody) -> Result<ChangeResponse<RotatedKey>> {
        self.signed_change(ApiRequest::post("/identity/rotate"), body).await
    }

    pub async fn list_principals(&self, query: &PrincipalQuery) -> Result<ApiResponse<PrincipalList>> {
        self.fetch_json(ApiRequest::get("/principals").query(query)?).await
    }

    pub async fn get_principal(&self, name: &Name) -> Result<ApiResponse<PrincipalInfo>> {
        self.fetch_json(ApiRequest::get(format!("/principals/{name}"))).await
    }

    pub async fn put_principal(
        &self,
        name: &Name,
        spec: &PrincipalSpec,
    ) -> Result<ChangeResponse<PrincipalInfo>> {
        self.signed_change(ApiRequest::put(format!("/principals/{name}")), spec).await
    }

    pub async fn delete_principal(&self, name: &Name) -> Result<ChangeResponse> {
        self.signed_delete(format!("/principals/{name}")).await
    }

    pub async fn issue_credential(
        &self,
        name: &Name,
        spec: &CredentialSpec,
    ) -> Result<ChangeResponse<IssuedCredential>> {
        self.signed_change(ApiRequest::post(format!("/principals/{name}/credentials")), spec).await
    }

    /// The devices that descend from the credential end with it, except those in `keep`.
    pub async fn revoke_credential(&self, name: &Name, id: Id, keep: Vec<Id>) -> Result<ChangeResponse> {
        let path = format!("/principals/{name}/credentials/{id}");
        if keep.is_empty() {
            return self.signed_delete(path).await;
        }
        let request =
            ApiRequest::post(format!("{path}/revoke")).json(&RevokeBody { keep: Some(keep) })?.signed();
        ChangeResponse::new(self.fetch_text(request).await?)
    }

    pub async fn label_credential(&self, name: &Name, id: Id, label: Label) -> Result<ChangeResponse> {
        let request = ApiRequest::put(format!("/principals/{name}/credentials/{id}/label"));
        ChangeResponse::new(self.fetch_text(request.json(&LabelBody { label })?.signed()).await?)
    }

    pub async fn withdraw_invite(&self, name: &Name, id: Id) -> Result<ChangeResponse> {
        self.signed_delete(format!("/principals/{name}/invites/{id}")).await
    }

    /// Without a `name`, this and [`Client::resume`] apply to every agent.
    pub async fn suspend(
        &self,
        name: Option<&Name>,
        body: &SuspendBody,
    ) -> Result<ChangeResponse<SuspensionState>> {
        self.signed_change(ApiRequest::post(suspension_path(name, "suspend")), body).await
    }

    pub async fn resume(&self, name: Option<&Name>) -> Result<ChangeResponse<SuspensionState>> {
        self.signed_change(ApiRequest::post(suspension_path(name, "resume")), &EmptyBody {}).await
    }

    pub async fn create_invite(
        &self,
        name: &Name,
        spec: &InviteSpec,
    ) -> Result<ChangeResponse<IssuedInvite>> {
        self.signed_change(ApiRequest::post(format!("/principals/{name}/invites")), spec).await
    }

    pub async fn redeem_invite(&self, body: &RedeemBody) -> Result<ApiResponse<Redeemed>> {
        let request = ApiRequest::post("/invites/redeem").json(body)?;
        self.fetch_json(request).await
    }

    pub async fn get_tenant(&self, name: &Name) -> Result<ApiResponse<TenantInfo>> {
        self.fetch_json(ApiRequest::get(format!("/tenants/{name}"))).await
    }

    pub async fn put_tenant(&self, name: &Name, spec: &TenantSpec) -> Result<ChangeResponse<TenantInfo>> {
        self.signed_change(ApiRequest::put(format!("/tenants/{name}")), spec).await
    }

    pub async fn delete_tenant(&self, name: &Name) -> Result<ChangeResponse> {
        self.signed_delete(format!("/tenants/{name}")).await
    }

    /// The response's text is the policy's TOML, and its `etag` is the policy's version.
    pub async fn get_policy(&self, query: &PolicyQuery) -> Result<ApiResponse> {
        self.fetch_text(ApiRequest::get("/policy").query(query)?.extend_timeout(SLOW_ROUTE_TIMEOUT)).await
    }

    pub async fn list_policy_history(
        &self,
        query: &PolicyHistoryQuery,
    ) -> Result<ApiResponse<PolicyHistory>> {
        self.fetch_json(ApiRequest::get("/policy/history").query(query)?.extend_timeout(SLOW_ROUTE_TIMEOUT))
            .await
    }

    pub async fn preview_policy(&self, text: String) -> Result<ApiResponse<PolicyPreview>> {
        let request = ApiRequest::post("/policy/preview").body("application/toml", text).read_only();
        self.fetch_json(request.extend_timeout(SLOW_ROUTE_TIMEOUT)).await
    }

    pub async fn replay_policy(
        &self,
        text: String,
        query: &ReplayQuery,
    ) -> Result<ApiResponse<PolicyReplay>> {
        let request =
            ApiRequest::post("/policy/replay").query(query)?.body("application/toml", text).read_only();
        self.fetch_json(request.extend_timeout(SLOW_ROUTE_TIMEOUT)).await
    }

    /// With `in_force`, the node refuses the change unless that version is in force.
    pub async fn put_policy(
        &self,
        text: String,
        in_force: Option<u64>,
    ) -> Result<ChangeResponse<PolicyVersion>> {
        let mut request = ApiRequest::put("/policy").body("application/toml", text).signed();
        if let Some(version) = in_force {
            request = request.header("if-match", &format!("\"{version}\""))?;
        }
        ChangeResponse::new(self.fetch_json(request).await?)
    }

    pub async fn test_policy(&self, body: &TestBody) -> Result<ApiResponse<TestReply>> {
        let request = ApiRequest::post("/policy/test").json(body)?.read_only();
        self.fetch_json(request).await
    }

    pub async fn get_grant(&self, id: Id) -> Result<ApiResponse<GrantInfo>> {
        self.fetch_json(ApiRequest::get(format!("/grants/{id}"))).await
    }

    pub async fn create_grant(&self, spec: &GrantSpec) -> Result<ChangeResponse<GrantInfo>> {
        self.signed_change(ApiRequest::post("/grants"), spec).await
    }

    pub async fn revoke_grant(&self, id: Id) -> Result<ChangeResponse> {
        self.signed_delete(format!("/grants/{id}")).await
    }

    pub async fn get_sso(&self) -> Result<ApiResponse<SsoInfo>> {
        self.fetch_json(ApiRequest::get("/sso")).await
    }

    pub async fn get_sso_provider(&self, tenant: &Name) -> Result<ApiResponse<SsoProvider>> {
        self.fetch_json(ApiRequest::get(format!("/tenants/{tenant}/sso")).extend_timeout(SLOW_ROUTE_TIMEOUT))
            .await
    }

    pub async fn put_sso(&self, spec: &SsoSpec) -> Result<ChangeResponse<SsoInfo>> {
        self.signed_change(ApiRequest::put("/sso"), spec).await
    }

    pub async fn delete_sso(&self) -> Result<ChangeResponse> {
        self.signed_delete("/sso").await
    }

    pub async fn link_sso(&self, name: &Name, link: &SsoLinkBody) -> Result<ChangeResponse<SsoSubject>> {
        self.signed_change(ApiRequest::put(format!("/principals/{name}/sso")), link).await
    }

    pub async fn unlink_sso(&self, name: &Name) -> Result<ChangeResponse> {
        self.signed_delete(format!("/principals/{name}/sso")).await
    }

    pub async fn rotate_webhook_secret(
        &self,
        name: &Name,
        body: &RotateSecretBody,
    ) -> Result<ChangeResponse<RotatedSecret>> {
        self.signed_change(ApiRequest::post(format!("/webhooks/{name}/rotate")), body).await
    }

    pub async fn put_webhook(&self, name: &Name, spec: &WebhookSpec) -> Result<ChangeResponse<WebhookInfo>> {
        self.signed_change(ApiRequest::put(format!("/webhooks/{name}")), spec).await
    }

    pub async fn delete_webhook(&self, name: &Name) -> Result<ChangeResponse> {
        self.signed_delete(format!("/webhooks/{name}")).await
    }

    pub async fn test_webhook(&self, name: &Name) -> Result<ApiResponse<WebhookTest>> {
        let request = ApiRequest::post(format!("/webhooks/{name}/test")).extend_timeout(SLOW_ROUTE_TIMEOUT);
        self.fetch_json(request).await
    }

    pub async fn list_deliveries(&self, query: &DeliveryQuery) -> Result<ApiResponse<DeliveryList>> {
        let request = ApiRequest::get("/deliveries").query(query)?.extend_timeout(SLOW_ROUTE_TIMEOUT);
        self.fetch_json(request).await
    }

    pub async fn retry_delivery(&self, id: &str) -> Result<ApiResponse> {
        self.fetch_text(ApiRequest::post(format!("/deliveries/{}/retry", encode_path_segment(id)?))).await
    }

    pub async fn put_peer(&self, name: &Name, spec: &PeerSpec) -> Result<ChangeResponse<PeerInfo>> {
        self.signed_change(ApiRequest::put(format!("/peers/{name}")), spec).await
    }

    pub async fn delete_peer(&self, name: &Name) -> Result<ChangeResponse> {
        self.signed_delete(format!("/peers/{name}")).await
    }

    pub async fn get_cluster(&self) -> Result<ApiResponse<ClusterInfo>> {
        self.fetch_json(ApiRequest::get("/cluster")).await
    }

    pub async fn put_node(&self, id: NodeId, spec: &NodeSpec) -> Result<ChangeResponse<NodeSet>> {
        self.signed_change(ApiRequest::put(format!("/cluster/nodes/{id}")), spec).await
    }

    pub async fn delete_node(&self, id: NodeId) -> Result<ChangeResponse> {
        self.signed_delete(format!("/cluster/nodes/{id}")).await
    }
}
