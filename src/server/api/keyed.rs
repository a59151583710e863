//! A call with an API key, from its head to its handler.
//!
//! A stranger's body is never read, and a tenant's large one only within that tenant's budget.

use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use countersign_actors::{BODY_LIMIT, CallContext, ChangeOutcome, NodeContext, Permit};
use countersign_cluster::Located;
use countersign_core::admin::Change;
use countersign_core::identity::token::Token;
use countersign_core::identity::{Caller, Principal, SignedCall, is_anonymous};
use countersign_core::{Code, Id, Refusal, Result, TenantId, Timestamp};
use serde::de::DeserializeOwned;

use super::console::cookie;
use super::routes::{Answer, Route};
use super::{Api, Call, Head, Reply, relay};

pub(super) const AGENT_HEADER: &str = "x-agent-id";

/// A connection buffers a body this small anyway, so it is read before the call is admitted. One that
/// is slow then takes no room, and a refusal leaves the connection fit for the next call.
const BUFFERED_BODY: usize = 4 << 10;

pub(super) struct Keyed {
    pub api: Arc<Api>,
    pub context: Arc<CallContext>,
    pub head: Head,
    pub params: Vec<String>,
    pub body: Bytes,
    /// Whether its `X-Agent-Id` says that it is nobody in particular.
    pub anonymous: bool,
}

/// The tenant and the id of the credential that a call claims.
fn claimed(head: &Head, node_context: &NodeContext) -> Result<(TenantId, Id)> {
    if head.headers.contains_key(cookie::HEADER) {
        return cookie::claimed(head, node_context);
    }
    let bearer = || {
        let (scheme, key) = head.header("authorization").ok()??.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| key.trim())
    };
    let key = head
        .header("x-api-key")
        .map_err(|_| Caller::unknown())?
        .or_else(bearer)
        .ok_or_else(Caller::unknown)?;
    Ok((Token::ApiKey.tenant(key), node_context.vault.id_of(key)))
}

/// Reads a call's body, and makes room for the call.
async fn admit(context: &CallContext, call: &mut Call) -> Result<(Bytes, Permit)> {
    let size = call.head.body_size(BODY_LIMIT)?;
    if size <= BUFFERED_BODY {
        return Ok((call.read_body(size).await?, context.admit(size).await?));
    }
    let mut pass = context.admit(size).await?;
    let body = call.read_body(BODY_LIMIT).await?;
    pass.shrink_to(body.len());
    Ok((body, pass))
}

impl Keyed {
    pub async fn answer(
        api: Arc<Api>,
        route: &Route,
        mut call: Call,
        handle: fn(Self) -> Answer,
    ) -> Result<Reply> {
        let (tenant, credential) = claimed(&call.head, &api.node.context)?;
        let context = match api
            .node
            .locate(tenant, async |shard| shard.authenticate(tenant, |_| Ok(credential)).await)
            .await?
        {
            Located::Local(context) => Arc::new(context),
            Located::Remote(shard) => return Box::pin(relay::pass_on(&api, shard, call)).await,
            Located::NotFound => return Err(Caller::unknown()),
        };
        let anonymous = call.head.headers.get_all(AGENT_HEADER).iter().any(|id| is_anonymous(id.as_bytes()));
        if anonymous && !route.path.ends_with("/stream") {
            return Code::AgentIdRefused.refuse(
                "an X-Agent-Id that is empty or starts with host: is anonymous: send a real one, or none",
            );
        }
        route.check_query(&call.head)?;
        let (body, pass) = admit(&context, &mut call).await?;
        context.hold_permit(pass);
        let call =
            Self { api, context: context.clone(), head: call.head, params: call.params, body, anonymous };
        let reply = handle(call).await?;
        let room = context.finish(reply.size()).await?;
        Ok(reply.keeping(room))
    }

    pub fn principal(&self) -> &Principal {
        &self.context.caller.principal
    }

    pub fn now(&self) -> Timestamp {
        self.context.node_context().host.now()
    }

    pub async fn json<T: DeserializeOwned + Send + 'static>(&self) -> Result<T> {
        self.context.parse(self.body.clone()).await
    }

    /// An open part of the path, as what it should be.
    pub fn param<T: FromStr<Err = Refusal>>(&self, at: usize) -> Result<T> {
        self.params[at].parse()
    }

    /// An open part of the path that names something, which does not exist if it is no such name.
    pub fn named<T: FromStr<Err = Refusal>>(&self, at: usize) -> Result<T> {
        self.param(at).map_err(|refusal| Code::NotFound.because(refusal.message))
    }

    /// This call as one that is signed over `target`.
    pub fn signed(&self, target: &str) -> Result<SignedCall> {
        self.head.signed(target, self.body.clone())
    }

    /// Makes or proposes the change that `read` finds in the body, once the signature is checked.
    pub async fn change<T: Send + 'static>(
        &self,
        read: impl FnOnce(&[u8], &Caller, &Arc<NodeContext>) -> Result<(Change, T)> + Send + 'static,
    ) -> Result<ChangeOutcome<T>> {
        self.context.apply_change(self.signed(&self.head.path)?, read).await
    }

    /// Makes or proposes a change that is all in the path.
    pub async fn remove(&self, change: Result<Change>) -> Result<ChangeOutcome<()>> {
        self.change(|body, _, _| {
            if body.is_empty() { Ok((change?, ())) } else { Code::Invalid.refuse("a DELETE takes no body") }
        })
        .await
    }
}
