//! One route: how requests are matched to it, who handles them, and how the OpenAPI document describes it.

use std::sync::Arc;

use countersign_actors::Freshness;
use countersign_core::base::text::quote;
use countersign_core::{Error, Result};
use futures_util::future::BoxFuture;
use hyper::Method;
use percent_encoding::percent_decode_str;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::{Api, ApiCall, HttpRequest, HttpResponse, RequestHead};

type ResponseFuture = BoxFuture<'static, Result<HttpResponse>>;
pub(super) type AuthenticatedHandler = dyn Fn(ApiCall) -> ResponseFuture + Send + Sync;

pub(super) enum Handler {
    /// Takes no API key, and reads the body itself.
    Public(Box<dyn Fn(Arc<Api>, HttpRequest) -> ResponseFuture + Send + Sync>),
    Authenticated(Box<AuthenticatedHandler>),
}

/// Produces the JSON Schema of a type. It runs only when the OpenAPI document is first requested.
pub(super) type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

/// The content of a request or response body.
#[derive(Clone, Copy)]
pub(super) enum Content {
    None,
    Text,
    Events,
    Json(SchemaOf),
    /// An object with the fields of this type and a proposal.
    JsonWithProposal(SchemaOf),
}

pub(super) fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
}

pub(super) struct HeaderDoc {
    pub name: &'static str,
    pub description: &'static str,
    pub schema: SchemaOf,
}

pub(super) struct ResponseDoc {
    pub status: u16,
    pub description: &'static str,
    pub content: Content,
}

/// What the OpenAPI document says about a route. A route without an `operation_id` is not in the document.
pub(super) struct RouteDoc {
    pub operation_id: Option<&'static str>,
    pub summary: &'static str,
    pub is_signed: bool,
    pub is_conditional: bool,
    pub query: Option<SchemaOf>,
    pub headers: Vec<HeaderDoc>,
    pub body: Content,
    pub responses: Vec<ResponseDoc>,
}

pub(super) struct Route {
    pub method: Method,
    /// A segment such as `{id}` matches any one segment. A final `{*rest}` matches whatever is left.
    pub path: String,
    pub handler: Handler,
    accepts_query: bool,
    pub accepts_anonymous_agents: bool,
    pub freshness: Freshness,
    pub doc: RouteDoc,
}

/// Building a route.
impl Route {
    /// A route that takes an API key.
    pub fn authenticated<F>(method: Method, path: &str, handler: fn(ApiCall) -> F) -> Self
    where
        F: Future<Output = Result<HttpResponse>> + Send + 'static,
    {
        Self::new(method, path, Handler::Authenticated(Box::new(move |call| Box::pin(handler(call)))))
    }

    /// A route that takes an API key and a signature. The handler has the signature verified.
    pub fn signed<F>(method: Method, path: &str, handler: fn(ApiCall) -> F) -> Self
    where
        F: Future<Output = Result<HttpResponse>> + Send + 'static,
    {
        let mut route = Self::authenticated(method, path, handler);
        route.doc.is_signed = true;
        route
    }

    /// A route that takes no API key.
    pub fn public<F>(method: Method, path: &str, handler: fn(Arc<Api>, HttpRequest) -> F) -> Self
    where
        F: Future<Output = Result<HttpResponse>> + Send + 'static,
    {
        Self::new(
            method,
            path,
            Handler::Public(Box::new(move |api, request| Box::pin(handler(api, request)))),
        )
    }

    fn new(method: Method, path: &str, handler: Handler) -> Self {
        let doc = RouteDoc {
            operation_id: None,
            summary: "",
            is_signed: false,
            is_conditional: method == Method::PUT,
            query: None,
            headers: Vec::new(),
            body: Content::None,
            responses: Vec::new(),
        };
        Self {
            method,
            path: path.into(),
            handler,
            accepts_query: false,
            accepts_anonymous_agents: false,
            freshness: Freshness::Current,
            doc,
        }
    }

    pub fn operation(mut self, id: &'static str, summary: &'static str) -> Self {
        self.doc.operation_id = Some(id);
        self.doc.summary = summary;
        self
    }

    /// Accepts a query with the fields of `T`. By default a route refuses any query.
    pub fn query<T: JsonSchema>(mut self) -> Self {
        self.doc.query = Some(T::json_schema);
        self.any_query()
    }

    pub fn any_query(self) -> Self {
        Self { accepts_query: true, ..self }
    }

    /// Passes callers with an anonymous `X-Agent-Id` to the handler. By default a route refuses them.
    pub fn anonymous_agents(self) -> Self {
        Self { accepts_anonymous_agents: true, ..self }
    }

    /// Skips the read barrier. The handler must commit one command, and reply only from what that left.
    pub fn without_barrier(self) -> Self {
        Self { freshness: Freshness::Local, ..self }
    }

    /// Documents that a `DELETE` honours `If-Match`, as every `PUT` does.
    pub fn conditional(mut self) -> Self {
        self.doc.is_conditional = true;
        self
    }

    /// Documents an optional header.
    pub fn header<T: JsonSchema>(mut self, name: &'static str, description: &'static str) -> Self {
        self.doc.headers.push(HeaderDoc { name, description, schema: SchemaGenerator::subschema_for::<T> });
        self
    }

    pub fn body(mut self, content: Content) -> Self {
        self.doc.body = content;
        self
    }

    pub fn response(mut self, status: u16, content: Content, description: &'static str) -> Self {
        self.doc.responses.push(ResponseDoc { status, description, content });
        self
    }

    pub fn ok<T: JsonSchema>(self) -> Self {
        self.response(200, json::<T>(), "Done")
    }

    pub fn created<T: JsonSchema>(self) -> Self {
        self.response(201, json::<T>(), "Created")
    }

    pub fn no_content(self) -> Self {
        self.response(204, Content::None, "Done")
    }

    /// Documents that the change may become a proposal, and then responds with a `T` and that proposal.
    pub fn or_proposed<T: JsonSchema>(self) -> Self {
        self.response(202, Content::JsonWithProposal(SchemaGenerator::subschema_for::<T>), PROPOSED)
    }

    /// Documents the responses of a deletion that may become a proposal.
    pub fn deleted_or_proposed(self) -> Self {
        self.no_content().or_only_proposed()
    }

    /// Documents the response of a change that, as a proposal, returns nothing but that proposal.
    pub fn or_only_proposed(self) -> Self {
        self.response(202, json::<countersign_core::api::Proposed>(), PROPOSED)
    }
}

const PROPOSED: &str = "Proposed: it takes effect once `approval` is approved";

/// Matching a request.
impl Route {
    pub fn matches_path(&self, path: &str) -> bool {
        let mut segments = path.as_bytes().split(|&byte| byte == b'/');
        for pattern in self.path.as_bytes().split(|&byte| byte == b'/') {
            let Some(segment) = segments.next() else { return false };
            match pattern {
                [b'{', b'*', ..] => return true,
                [b'{', ..] if !segment.is_empty() => {}
                _ if pattern == segment => {}
                _ => return false,
            }
        }
        segments.next().is_none()
    }

    /// The decoded parts of a matching `path` that stand where the route has placeholders.
    pub fn path_params(&self, path: &str) -> Result<Vec<String>> {
        let mut params = Vec::new();
        if !self.path.contains('{') {
            return Ok(params);
        }
        let segments = path.splitn(self.path.split('/').count(), '/');
        for (pattern, segment) in self.path.split('/').zip(segments) {
            if pattern.starts_with('{') {
                let decoded = percent_decode_str(segment).decode_utf8();
                params.push(decoded.map_err(|_| Error::invalid("the path is not UTF-8"))?.into_owned());
            }
        }
        Ok(params)
    }

    pub fn check_query(&self, head: &RequestHead) -> Result<()> {
        if self.accepts_query || head.query.is_empty() {
            return Ok(());
        }
        let query = quote(&head.query);
        Err(Error::invalid(format!("{} {} takes no query string: leave out {query}", self.method, self.path)))
    }
}
