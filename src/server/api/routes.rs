//! Every route, in one table.

use std::sync::Arc;

use countersign_core::name::quote;
use countersign_core::{Code, Result};
use futures_util::future::BoxFuture;
use hyper::{Method, header};

use super::{
    Api, Call, Head, Keyed, Reply, a2a, approvals, audit, cluster, identity, notify, peers, policy, stream,
    tenants,
};

pub(super) type Answer = BoxFuture<'static, Result<Reply>>;

pub(super) enum Handler {
    /// Takes no API key, and reads its own body.
    Open(fn(Arc<Api>, Call) -> Answer),
    Keyed(fn(Keyed) -> Answer),
}

pub struct Route {
    pub method: Method,
    /// A part in braces stands for any.
    pub path: &'static str,
    pub takes_query: bool,
    pub(super) handler: Handler,
}

/// A `?` after the path says that the handler reads a query string. Other routes refuse one.
macro_rules! routes {
    ($($method:ident $path:literal $(? $($query:lifetime)?)? => $kind:ident($handle:path);)+) => {
        &[$(Route {
            method: Method::$method,
            path: $path,
            takes_query: routes!(@has $(? $($query)?)?),
            handler: routes!(@$kind $handle),
        }),+]
    };
    (@has ?) => { true };
    (@has) => { false };
    (@open $handle:path) => { Handler::Open(|api, call| Box::pin($handle(api, call))) };
    (@keyed $handle:path) => { Handler::Keyed(|call| Box::pin($handle(call))) };
}

/// A path belongs to the first pattern that it matches.
pub static ROUTES: &[Route] = routes! {
    POST "/api/v1/approvals" => keyed(approvals::submit);
    GET "/api/v1/approvals" ? => keyed(approvals::list);
    GET "/api/v1/approvals/stream" => keyed(stream::subscribe);
    POST "/api/v1/approvals/batch" => keyed(approvals::batch);
    POST "/api/v1/approvals/{id}" => keyed(approvals::decide);
    GET "/api/v1/approvals/{id}" ? => keyed(approvals::show);
    POST "/api/v1/approvals/{id}/consume" => keyed(approvals::consume);
    POST "/api/v1/approvals/{id}/outcome" => keyed(approvals::outcome);
    POST "/api/v1/approvals/{id}/cancel" => keyed(approvals::cancel);
    GET "/api/v1/pending" ? => keyed(approvals::pending);
    DELETE "/api/v1/sessions/{session}" => keyed(approvals::end_session);

    GET "/api/v1/me" => keyed(identity::me);
    GET "/api/v1/identity" => keyed(identity::tenant);
    GET "/api/v1/principals" ? => keyed(identity::list);
    GET "/api/v1/principals/{name}" => keyed(identity::show);
    PUT "/api/v1/principals/{name}" => keyed(identity::put);
    DELETE "/api/v1/principals/{name}" => keyed(identity::delete);
    POST "/api/v1/principals/{name}/credentials" => keyed(identity::issue);
    DELETE "/api/v1/principals/{name}/credentials/{id}" => keyed(identity::revoke);
    POST "/api/v1/principals/{name}/invites" => keyed(identity::invite);
    POST "/api/v1/invites/redeem" => open(identity::redeem);

    GET "/api/v1/policy" => keyed(policy::show);
    PUT "/api/v1/policy" => keyed(policy::put);
    POST "/api/v1/policy/test" => keyed(policy::test);
    GET "/api/v1/grants" ? => keyed(policy::list_grants);
    POST "/api/v1/grants" => keyed(policy::create_grant);
    GET "/api/v1/grants/{id}" => keyed(policy::show_grant);
    DELETE "/api/v1/grants/{id}" => keyed(policy::revoke_grant);

    GET "/api/v1/audit" ? => keyed(audit::list);
    GET "/api/v1/audit/checkpoint" => keyed(audit::checkpoint);
    GET "/api/v1/audit/proof" ? => keyed(audit::proof);
    GET "/api/v1/audit/summary" ? => keyed(audit::summary);

    GET "/api/v1/webhooks" => keyed(notify::list);
    PUT "/api/v1/webhooks/{name}" => keyed(notify::put);
    DELETE "/api/v1/webhooks/{name}" => keyed(notify::delete);
    POST "/api/v1/webhooks/{name}/test" => keyed(notify::test);
    GET "/api/v1/deliveries" ? => keyed(notify::deliveries);
    POST "/api/v1/deliveries/{id}/retry" => keyed(notify::retry);

    GET "/api/v1/peers" => keyed(peers::list);
    PUT "/api/v1/peers/{name}" => keyed(peers::put);
    DELETE "/api/v1/peers/{name}" => keyed(peers::delete);

    GET "/.well-known/agent-card.json" => open(a2a::card);
    POST "/a2a" ? => keyed(a2a::call);

    GET "/api/v1/tenants" ? => keyed(tenants::list);
    GET "/api/v1/tenants/{name}" => keyed(tenants::show);
    PUT "/api/v1/tenants/{name}" => keyed(tenants::put);
    DELETE "/api/v1/tenants/{name}" => keyed(tenants::delete);
    GET "/api/v1/tenants/{name}/jwks.json" => open(tenants::jwks);

    GET "/api/v1/cluster" => keyed(cluster::show);
    PUT "/api/v1/cluster/nodes/{id}" => keyed(cluster::put_node);
    DELETE "/api/v1/cluster/nodes/{id}" => keyed(cluster::delete_node);
    GET "/api/v1/openapi.json" => open(super::openapi::show);
    GET "/healthz" => open(cluster::health);
    GET "/readyz" => open(cluster::readiness);
    GET "/metrics" => open(super::metrics::show);
    POST "/operator" => open(super::operator::order);
};

impl Route {
    fn matches(&self, path: &str) -> bool {
        let mut given = path.as_bytes().split(|&byte| byte == b'/');
        let fits = |part: &[u8]| {
            given.next().is_some_and(|given| given == part || (part.starts_with(b"{") && !given.is_empty()))
        };
        self.path.as_bytes().split(|&byte| byte == b'/').all(fits) && given.next().is_none()
    }

    fn params(&self, path: &str) -> Result<Vec<String>> {
        let open = self.path.split('/').zip(path.split('/')).filter(|(part, _)| part.starts_with('{'));
        let decoded = open
            .map(|(_, given)| percent_encoding::percent_decode_str(given).decode_utf8().map(String::from));
        decoded.collect::<Result<_, _>>().map_err(|_| Code::Invalid.because("the path is not UTF-8"))
    }

    pub(super) fn check_query(&self, head: &Head) -> Result<()> {
        if self.takes_query || head.query.is_empty() {
            return Ok(());
        }
        Code::Invalid.refuse(format!(
            "{} {} takes no query string: leave out {}",
            self.method,
            self.path,
            quote(&head.query)
        ))
    }
}

/// The route of a call with the open parts of its path, or the reply that it gets for having none.
pub(super) fn find(head: &Head) -> Result<(&'static Route, Vec<String>), Box<Reply>> {
    let Some(first) = ROUTES.iter().position(|route| route.matches(&head.path)) else {
        return Err(Box::new(
            Code::NotFound
                .because(format!("there is no route {}: see /api/v1/openapi.json", quote(&head.path)))
                .into(),
        ));
    };
    let routes = || ROUTES[first..].iter().filter(|route| route.path == ROUTES[first].path);
    let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
    let Some(route) = routes().find(|route| route.method == method) else {
        let allowed = routes().map(|route| route.method.as_str()).collect::<Vec<_>>().join(", ");
        let reply = Reply::from(Code::MethodNotAllowed.because(format!("this route takes only {allowed}")));
        return Err(Box::new(reply.with_made(header::ALLOW, allowed)));
    };
    Ok((route, route.params(&head.path).map_err(|refusal| Box::new(refusal.into()))?))
}
