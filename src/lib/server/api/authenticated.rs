//! Takes a request with an API key from its head to its handler: authentication, routing to the tenant's
//! shard, admission, and reading the body.
//!
//! The body of an unauthenticated request is never read, and a large body is read only once it fits in its
//! tenant's budget.

use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use countersign_actors::{BODY_LIMIT, CallContext, ChangeOutcome, Freshness, NodeContext, Shard};
use countersign_cluster::{Located, Node};
use countersign_core::base::token::TokenKind;
use countersign_core::model::{AgentClaim, Caller, Change, NodeOperator, Principal, Resource, SignedPayload};
use countersign_core::{Error, Id, Label, Refusal, Result, TenantId, Timestamp};
use hyper::header::HeaderValue;
use serde::de::DeserializeOwned;

use super::handlers::console::cookie;
use super::route::{AuthenticatedHandler, Route};
use super::{Api, HttpRequest, HttpResponse, RequestHead, relay};

pub(super) const AGENT_HEADER: &str = "x-agent-id";

/// The credential that a request claims to have. It has not been looked up yet.
#[derive(Clone, Copy)]
pub(super) struct ClaimedCredential {
    pub tenant: TenantId,
    pub id: Id,
}

fn claimed_credential(head: &RequestHead, node: &Node) -> Result<ClaimedCredential> {
    if head.headers.contains_key(cookie::CREDENTIAL_HEADER) {
        return cookie::claimed_credential(head, &node.context);
    }
    let api_key = head.header("x-api-key").map_err(|_| Caller::unauthenticated())?;
    let api_key = api_key.or_else(|| bearer_token(head)).ok_or_else(Caller::unauthenticated)?;
    Ok(ClaimedCredential {
        tenant: TokenKind::ApiKey.tenant_of(api_key),
        id: node.id_key()?.token_id(api_key),
    })
}

fn bearer_token(head: &RequestHead) -> Option<&str> {
    let (scheme, token) = head.header("authorization").ok()??.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub(super) async fn handle(
    api: Arc<Api>,
    route: &Route,
    mut request: HttpRequest,
    handler: &AuthenticatedHandler,
) -> Result<HttpResponse> {
    let ClaimedCredential { tenant, id } = claimed_credential(&request.head, &api.node)?;
    let mut freshness = route.freshness;
    // Its permits cover the body while a second attempt waits at the barrier.
    let mut first_attempt = None;
    loop {
        let authenticate = async |shard: Arc<Shard>| shard.authenticate(tenant, freshness, |_| Ok(id)).await;
        let context = match api.node.locate(tenant, authenticate).await? {
            Located::Local(context) => Arc::new(context),
            // Boxed so that relaying does not enlarge the future of every local request.
            Located::Remote(shard) => return Box::pin(relay::forward(&api, shard, request)).await,
            Located::NotFound => return Err(Caller::unauthenticated()),
        };
        drop(first_attempt.take());

        let agent_ids = request.head.headers.get_all(AGENT_HEADER);
        let agent_claim = AgentClaim::from_header_values(agent_ids.iter().map(HeaderValue::as_bytes));
        if !route.accepts_anonymous_agents {
            agent_claim.require_identified()?;
        }
        route.check_query(&request.head)?;
        let body = admit_and_read_body(&context, &mut request).await?;
        let copy_for_retry = context.may_be_stale().then(|| Box::new(request.copy_with_body(body.clone())));

        let HttpRequest { head, path_params, .. } = request;
        let call =
            ApiCall { api: api.clone(), context: context.clone(), head, path_params, body, agent_claim };
        match (handler(call).await, copy_for_retry) {
            (Err(Error::Refused(_)), Some(copy)) if context.may_be_stale() => {
                request = *copy;
                freshness = Freshness::Current;
                first_attempt = Some(context);
            }
            (response, _) => {
                let response = response?;
                let response_permit = context.finish(response.buffered_size())?;
                return Ok(response.holding(response_permit));
            }
        }
    }
}

async fn admit_and_read_body(context: &CallContext, request: &mut HttpRequest) -> Result<Bytes> {
    let max_size = request.head.max_body_size(BODY_LIMIT)?;
    context.reserve_bytes(max_size).await?;
    let body = request.read_body(BODY_LIMIT).await?;
    context.admit(body.len()).await?;
    Ok(body)
}

/// A request that has been authenticated and admitted, as its handler receives it.
pub(super) struct ApiCall {
    pub api: Arc<Api>,
    pub context: Arc<CallContext>,
    pub head: RequestHead,
    pub path_params: Vec<String>,
    pub body: Bytes,
    pub agent_claim: AgentClaim,
}

impl ApiCall {
    pub fn principal(&self) -> &Principal {
        &self.context.caller.principal
    }

    pub fn node_operator(&self) -> Result<NodeOperator> {
        NodeOperator::authorize(self.context.tenant_id(), self.principal())
    }

    pub fn now(&self) -> Timestamp {
        self.context.node_context().host.now()
    }

    pub async fn json<T: DeserializeOwned + Send + 'static>(&self) -> Result<T> {
        self.context.parse(self.body.clone()).await
    }

    /// Parses a path parameter. A malformed one is `invalid`.
    pub fn param<T: FromStr<Err = Refusal>>(&self, index: usize) -> Result<T> {
        Ok(self.path_params[index].parse()?)
    }

    /// Parses a path parameter that names an existing thing. A malformed one is `not_found`.
    pub fn existing<T: FromStr<Err = Refusal>>(&self, index: usize) -> Result<T> {
        self.param(index).map_err(|error| Error::not_found(error.to_string()))
    }

    /// Read this before the resource itself. A change in between then fails `If-Match`, and is not overwritten.
    pub fn etag(&self, resource: Resource) -> Result<Option<Label>> {
        self.context.read(|view| view.etag(&view.tenant()?, &resource))
    }

    pub fn signed_payload(&self, target: &str) -> Result<SignedPayload> {
        self.head.signed_payload(target, self.body.clone())
    }

    /// Verifies the signature, and then makes or proposes the change that `parse` builds from the body.
    /// `parse` also returns whatever the response needs besides the outcome.
    ///
    /// Errors in path parameters belong inside `parse` too, so that a bad signature is reported first and
    /// a good one is spent.
    pub async fn change<T: Send + 'static>(
        &self,
        parse: impl FnOnce(&[u8], &Caller, &Arc<NodeContext>) -> Result<(Change, T)> + Send + 'static,
    ) -> Result<(ChangeOutcome, T)> {
        self.context
            .apply_change(self.signed_payload(&self.head.path)?, self.head.precondition()?, parse)
            .await
    }

    /// Like [`ApiCall::change`], for a change that the path describes completely.
    pub async fn delete(&self, change: Result<Change>) -> Result<ChangeOutcome> {
        let parse = |body: &[u8], _: &Caller, _: &Arc<NodeContext>| {
            if !body.is_empty() {
                return Err(Error::invalid("a DELETE takes no body"));
            }
            Ok((change?, ()))
        };
        Ok(self.change(parse).await?.0)
    }
}
