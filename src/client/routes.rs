//! One method for each route that the program's own commands use.

use std::fmt::Display;
use std::time::Duration;

use countersign_core::approval::wire::{
    Approval, ApprovalList, CancelBody, ConsumeBody, Consumed, DecideBody, Decided, ListQuery, OutcomeBody,
    PendingList, PendingQuery, SubmitBody, WAIT_LIMIT, WaitQuery,
};
use countersign_core::audit::wire::{AuditList, AuditQuery, Summary, SummaryQuery};
use countersign_core::cluster::NodeId;
use countersign_core::cluster::wire::{ClusterInfo, NodeSet, NodeSpec};
use countersign_core::federation::wire::{PeerInfo, PeerList, PeerSpec};
use countersign_core::identity::wire::{
    CredentialSpec, InviteSpec, IssuedCredential, IssuedInvite, Me, PrincipalInfo, PrincipalList,
    PrincipalSpec, RedeemBody, Redeemed, TenantIdentity, TenantInfo, TenantList, TenantSpec,
};
use countersign_core::notify::wire::{
    DeliveryList, DeliveryQuery, WebhookInfo, WebhookList, WebhookSpec, WebhookTest,
};
use countersign_core::page::PageQuery;
use countersign_core::policy::wire::{GrantInfo, GrantList, GrantSpec, PolicyVersion, TestBody, TestReply};
use countersign_core::{Id, Label, Name};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Call, Change, Client, Error, Reply, Result};

/// What a node may take to search a long history, or to hear from a webhook's receiver.
const SLOW: Duration = Duration::from_secs(30);

/// A page of a collection that has no filters.
pub trait Paged: DeserializeOwned {
    const PATH: &str;
    type Row;

    fn next(&self) -> Option<String>;
    fn rows(&self) -> &[Self::Row];
}

macro_rules! paged {
    ($($list:ty: $rows:ident of $row:ty),+) => {$(
        impl Paged for $list {
            const PATH: &str = concat!("/", stringify!($rows));
            type Row = $row;

            fn next(&self) -> Option<String> {
                self.next.as_ref().map(ToString::to_string)
            }

            fn rows(&self) -> &[$row] {
                &self.$rows
            }
        }
    )+};
}

paged!(
    GrantList: grants of GrantInfo,
    PeerList: peers of PeerInfo,
    PrincipalList: principals of PrincipalInfo,
    TenantList: tenants of TenantInfo,
    WebhookList: webhooks of WebhookInfo
);

/// Free text as one segment of a path.
fn segment(text: &str) -> Result<String> {
    if matches!(text, "" | "." | "..") {
        return Err(Error::Unusable(format!("{text:?} cannot stand in a URL's path")));
    }
    Ok(url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20"))
}

/// Requests.
impl Client {
    /// Two submits under one `key` are one request.
    pub async fn submit(&self, body: &SubmitBody, key: &Label) -> Result<Reply<Approval>> {
        self.fetch(Call::post("/approvals").json(body)?.header("idempotency-key", key)?.repeatable()).await
    }

    pub async fn approval(&self, id: Id) -> Result<Reply<Approval>> {
        self.fetch(Call::get(format!("/approvals/{id}"))).await
    }

    /// The request once it is not pending, or as it stands after `seconds`.
    pub async fn wait(&self, id: Id, seconds: u64) -> Result<Reply<Approval>> {
        let seconds = seconds.min(WAIT_LIMIT);
        let call = Call::get(format!("/approvals/{id}")).query(&WaitQuery { wait: Some(seconds) })?;
        self.fetch(call.slow(Duration::from_secs(seconds))).await
    }

    pub async fn approvals(&self, query: &ListQuery) -> Result<Reply<ApprovalList>> {
        self.fetch(Call::get("/approvals").query(query)?.slow(SLOW)).await
    }

    pub async fn pending(&self, query: &PendingQuery) -> Result<Reply<PendingList>> {
        self.fetch(Call::get("/pending").query(query)?).await
    }

    pub async fn decide(&self, id: Id, body: &DecideBody) -> Result<Reply<Decided>> {
        self.fetch(Call::post(format!("/approvals/{id}")).json(body)?.signed_for(id)).await
    }

    pub async fn consume(&self, id: Id, body: &ConsumeBody) -> Result<Reply<Consumed>> {
        self.fetch(Call::post(format!("/approvals/{id}/consume")).json(body)?.repeatable()).await
    }

    pub async fn report(&self, id: Id, body: &OutcomeBody) -> Result<Reply> {
        self.send(Call::post(format!("/approvals/{id}/outcome")).json(body)?.repeatable()).await
    }

    pub async fn cancel(&self, id: Id, reason: Option<String>) -> Result<Reply<Approval>> {
        self.fetch(Call::post(format!("/approvals/{id}/cancel")).json(&CancelBody { reason })?).await
    }
}

/// The audit log.
impl Client {
    pub async fn audit(&self, query: &AuditQuery) -> Result<Reply<AuditList>> {
        self.fetch(Call::get("/audit").query(query)?.slow(SLOW)).await
    }

    /// The reply's text is the signed note.
    pub async fn checkpoint(&self) -> Result<Reply> {
        self.send(Call::get("/audit/checkpoint")).await
    }

    /// A summary reads every entry in its span.
    pub async fn summary(&self, query: &SummaryQuery) -> Result<Reply<Summary>> {
        self.fetch(Call::get("/audit/summary").query(query)?.slow(10 * SLOW)).await
    }
}

/// Identity and administration.
impl Client {
    async fn change<T: DeserializeOwned>(&self, call: Call, body: &impl Serialize) -> Result<Change<T>> {
        Change::of(self.fetch(call.json(body)?.signed()).await?)
    }

    async fn remove(&self, path: impl Display) -> Result<Change> {
        Change::of(self.send(Call::delete(path).signed()).await?)
    }

    /// One page of principals, tenants, grants, webhooks or peers.
    pub async fn page<P: Paged>(&self, cursor: Option<String>) -> Result<Reply<P>> {
        self.fetch(Call::get(P::PATH).query(&PageQuery { limit: None, cursor })?).await
    }

    /// Every page of one of those collections.
    pub async fn pages<P: Paged>(&self) -> Result<Vec<Reply<P>>> {
        let mut pages = vec![self.page::<P>(None).await?];
        while let Some(cursor) = pages.last().and_then(|page| page.next()) {
            pages.push(self.page(Some(cursor)).await?);
        }
        Ok(pages)
    }

    pub async fn me(&self) -> Result<Reply<Me>> {
        self.fetch(Call::get("/me")).await
    }

    pub async fn identity(&self) -> Result<Reply<TenantIdentity>> {
        self.fetch(Call::get("/identity")).await
    }

    pub async fn principal(&self, name: &Name) -> Result<Reply<PrincipalInfo>> {
        self.fetch(Call::get(format!("/principals/{name}"))).await
    }

    pub async fn put_principal(&self, name: &Name, spec: &PrincipalSpec) -> Result<Change<PrincipalInfo>> {
        self.change(Call::put(format!("/principals/{name}")), spec).await
    }

    pub async fn delete_principal(&self, name: &Name) -> Result<Change> {
        self.remove(format!("/principals/{name}")).await
    }

    pub async fn issue_credential(
        &self,
        name: &Name,
        spec: &CredentialSpec,
    ) -> Result<Change<IssuedCredential>> {
        self.change(Call::post(format!("/principals/{name}/credentials")), spec).await
    }

    pub async fn revoke_credential(&self, name: &Name, id: Id) -> Result<Change> {
        self.remove(format!("/principals/{name}/credentials/{id}")).await
    }

    pub async fn invite(&self, name: &Name, spec: &InviteSpec) -> Result<Change<IssuedInvite>> {
        self.change(Call::post(format!("/principals/{name}/invites")), spec).await
    }

    pub async fn redeem(&self, body: &RedeemBody) -> Result<Reply<Redeemed>> {
        self.fetch(Call::post("/invites/redeem").json(body)?).await
    }

    pub async fn tenant(&self, name: &Name) -> Result<Reply<TenantInfo>> {
        self.fetch(Call::get(format!("/tenants/{name}"))).await
    }

    pub async fn put_tenant(&self, name: &Name, spec: &TenantSpec) -> Result<Change<TenantInfo>> {
        self.change(Call::put(format!("/tenants/{name}")), spec).await
    }

    pub async fn delete_tenant(&self, name: &Name) -> Result<Change> {
        self.remove(format!("/tenants/{name}")).await
    }

    /// The reply's text is the TOML, and its `etag` the version.
    pub async fn policy(&self) -> Result<Reply> {
        self.send(Call::get("/policy")).await
    }

    pub async fn put_policy(&self, text: String) -> Result<Change<PolicyVersion>> {
        Change::of(self.fetch(Call::put("/policy").body("application/toml", text).signed()).await?)
    }

    pub async fn test_policy(&self, body: &TestBody) -> Result<Reply<TestReply>> {
        self.fetch(Call::post("/policy/test").json(body)?.read_only()).await
    }

    pub async fn grant(&self, id: Id) -> Result<Reply<GrantInfo>> {
        self.fetch(Call::get(format!("/grants/{id}"))).await
    }

    pub async fn create_grant(&self, spec: &GrantSpec) -> Result<Change<GrantInfo>> {
        self.change(Call::post("/grants"), spec).await
    }

    pub async fn revoke_grant(&self, id: Id) -> Result<Change> {
        self.remove(format!("/grants/{id}")).await
    }

    pub async fn put_webhook(&self, name: &Name, spec: &WebhookSpec) -> Result<Change<WebhookInfo>> {
        self.change(Call::put(format!("/webhooks/{name}")), spec).await
    }

    pub async fn delete_webhook(&self, name: &Name) -> Result<Change> {
        self.remove(format!("/webhooks/{name}")).await
    }

    pub async fn test_webhook(&self, name: &Name) -> Result<Reply<WebhookTest>> {
        self.fetch(Call::post(format!("/webhooks/{name}/test")).slow(SLOW)).await
    }

    pub async fn deliveries(&self, query: &DeliveryQuery) -> Result<Reply<DeliveryList>> {
        self.fetch(Call::get("/deliveries").query(query)?.slow(SLOW)).await
    }

    pub async fn retry_delivery(&self, id: &str) -> Result<Reply> {
        self.send(Call::post(format!("/deliveries/{}/retry", segment(id)?))).await
    }

    pub async fn put_peer(&self, name: &Name, spec: &PeerSpec) -> Result<Change<PeerInfo>> {
        self.change(Call::put(format!("/peers/{name}")), spec).await
    }

    pub async fn delete_peer(&self, name: &Name) -> Result<Change> {
        self.remove(format!("/peers/{name}")).await
    }

    pub async fn cluster(&self) -> Result<Reply<ClusterInfo>> {
        self.fetch(Call::get("/cluster")).await
    }

    pub async fn put_node(&self, id: NodeId, spec: &NodeSpec) -> Result<Change<NodeSet>> {
        self.change(Call::put(format!("/cluster/nodes/{id}")), spec).await
    }

    pub async fn delete_node(&self, id: NodeId) -> Result<Change> {
        self.remove(format!("/cluster/nodes/{id}")).await
    }
}
