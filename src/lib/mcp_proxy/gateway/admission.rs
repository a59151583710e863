//! Decides who may use the gateway: a live key of an agent, in the gateway's tenant and namespace.
//!
//! Any other key would be judged by a policy that the owner of the server's credentials did not write.

use std::time::Duration;

use countersign_core::model::Role;
use countersign_core::{Id, Label, Name, RefusalCode, Secret};
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, ORIGIN};
use tokio::time::sleep;

use super::{GatewayConfig, Rejection};
use crate::client::Client;
use crate::server::api::RequestHead;

/// How often the key of an open stream is checked again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

pub struct Admission {
    node: Client,
    allowed_origins: Vec<String>,
    tenant: Name,
    namespace: Label,
}

pub struct Admitted {
    pub credential: Id,
    /// A client of the node that has the caller's key.
    pub client: Client,
}

impl Admission {
    pub fn new(config: GatewayConfig, namespace: Option<Label>) -> Self {
        let GatewayConfig { node, allowed_origins, tenant, .. } = config;
        Self { node, allowed_origins, tenant, namespace: namespace.unwrap_or(Label::from_static("default")) }
    }

    pub async fn admit(&self, head: &RequestHead) -> Result<Admitted, Rejection> {
        let mut origins = head.headers.get_all(ORIGIN).into_iter();
        if origins.any(|origin| self.allowed_origins.iter().all(|allowed| origin != allowed)) {
            return Err(Rejection::new(StatusCode::FORBIDDEN, "this Origin is not listed in --allow-origin"));
        }
        let client =
            bearer_token(head).and_then(|key| self.node.with_api_key(&key).ok()).ok_or_else(|| {
                Rejection::new(
                    StatusCode::UNAUTHORIZED,
                    "send a countersign API key, as Authorization: Bearer KEY",
                )
            })?;
        Ok(Admitted { credential: self.check_key(&client).await?, client })
    }

    /// Returns once the node refuses the key. A node that cannot be reached ends no stream.
    pub async fn wait_until_refused(&self, client: &Client) {
        loop {
            sleep(RECHECK_INTERVAL).await;
            if self.check_key(client).await.is_err_and(|rejection| rejection.status.is_client_error()) {
                return;
            }
        }
    }

    async fn check_key(&self, client: &Client) -> Result<Id, Rejection> {
        let me = client.whoami().await.map_err(|error| match error.code() {
            Some(RefusalCode::Unauthenticated) => {
                Rejection::new(StatusCode::UNAUTHORIZED, "this API key is unknown, revoked or expired")
            }
            Some(RefusalCode::Forbidden) => Rejection::new(StatusCode::FORBIDDEN, error),
            _ => {
                Rejection::new(StatusCode::SERVICE_UNAVAILABLE, format!("the key cannot be checked: {error}"))
            }
        })?;

        let reason = if me.tenant != self.tenant {
            "this key is not of the tenant that the gateway serves".into()
        } else if !me.roles.iter().any(|role| role.includes(Role::Agent)) {
            format!("{} lacks the role agent", me.principal)
        } else if !me.namespaces.iter().any(|pattern| pattern.matches(&self.namespace)) {
            format!("{} may not act in the namespace {}", me.principal, self.namespace)
        } else if me.suspended {
            format!("{} is suspended", me.principal)
        } else {
            return Ok(me.credential);
        };
        Err(Rejection::new(StatusCode::FORBIDDEN, reason))
    }
}

fn bearer_token(head: &RequestHead) -> Option<Secret> {
    let (scheme, token) = head.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().to_owned().into())
}
