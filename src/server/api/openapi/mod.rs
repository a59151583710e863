//! The OpenAPI 3.1 document, written out from `routes.toml` and `schemas.toml`.
//!
//! Those files give a type in short: the name of a schema, `[T]` for an array, `{T}` for a map, `T?` for
//! what may be null or left out, and `A+B` for both at once. A description may follow after a space.
//! Words and error codes come from `core`, so they cannot fall behind it.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use countersign_core::{Code, Result, approval, audit, identity, notify, policy, state};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Api, Body, Call, Reply};

/// Names, each with a type in short.
type Fields = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Operation {
    id: String,
    summary: String,
    #[serde(default)]
    auth: Auth,
    #[serde(default)]
    query: Fields,
    #[serde(default)]
    headers: Fields,
    body: Option<String>,
    replies: Fields,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Auth {
    None,
    #[default]
    Key,
    Signed,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Schemas {
    security: Value,
    plain: Map<String, Value>,
    body: BTreeMap<String, Fields>,
    reply: BTreeMap<String, Fields>,
}

pub async fn show(_: Arc<Api>, _: Call) -> Result<Reply> {
    static TEXT: LazyLock<Bytes> = LazyLock::new(|| document().to_string().into());
    Ok(Reply::new("application/json", Body::Whole(TEXT.clone())))
}

fn document() -> Value {
    let routes: BTreeMap<String, Operation> =
        toml::from_str(include_str!("routes.toml")).expect("routes.toml is sound");
    let Schemas { security, plain: mut schemas, body, reply } =
        toml::from_str(include_str!("schemas.toml")).expect("schemas.toml is sound");

    let mut paths = json!({});
    for (route, operation) in &routes {
        let (method, path) = route.split_once(' ').expect("a route is a method and a path");
        paths[path][method.to_lowercase()] = operation.describe(method, path);
    }
    for (name, fields) in body {
        schemas.insert(name, with(object(&fields), "additionalProperties", false));
    }
    schemas.extend(reply.into_iter().map(|(name, fields)| (name, object(&fields))));
    schemas.extend(words());
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "countersign",
            "summary": "An approval gate for AI agents",
            "description": "An agent submits a call, people decide, and the agent consumes the approval to get \
                a receipt. Only a receipt permits running the call. Words are read in any letter case.",
            "version": env!("CARGO_PKG_VERSION"),
        },
        "paths": paths,
        "components": {"schemas": schemas, "responses": errors(), "securitySchemes": security},
    })
}

impl Operation {
    fn describe(&self, method: &str, path: &str) -> Value {
        let open = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameters = (open.map(|name| parameter("path", name, "Label")))
            .chain(self.query.iter().map(|(name, short)| parameter("query", name, short)))
            .chain(self.headers.iter().map(|(name, short)| parameter("header", name, short)));

        let (keyed, named) = (self.auth != Auth::None, path.contains('{'));
        let errors: [(&[&str], bool); 5] = [
            (&["400", "503"], true),
            (&["401", "403", "429"], keyed || self.body.is_some()),
            (&["404"], named || !self.query.is_empty() || self.body.is_some()),
            (&["408", "413"], keyed || self.body.is_some()),
            (&["409"], method != "GET"),
        ];
        let mut responses = json!({});
        for status in errors.iter().filter(|(_, applies)| *applies).flat_map(|(statuses, _)| *statuses) {
            responses[*status] = json!({"$ref": format!("#/components/responses/Error{status}")});
        }
        for (status, short) in &self.replies {
            responses[status] = response(status, short);
        }

        let security = ["apiKey", "bearer"].into_iter().filter_map(|key| match self.auth {
            Auth::None => None,
            Auth::Key => Some(json!({key: []})),
            Auth::Signed => Some(json!({key: [], "timestamp": [], "signature": []})),
        });
        let operation = json!({
            "operationId": self.id,
            "summary": self.summary,
            "security": Value::from_iter(security),
            "parameters": Value::from_iter(parameters),
            "responses": responses,
        });
        match &self.body {
            Some(kind) => with(operation, "requestBody", json!({"required": true, "content": content(kind)})),
            None => operation,
        }
    }
}

fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}

/// A type in short, and its description.
fn split(short: &str) -> (&str, Option<&str>) {
    short.split_once(' ').map_or((short, None), |(kind, description)| (kind, Some(description)))
}

fn described(value: Value, short: &str) -> Value {
    match split(short).1 {
        Some(description) => with(value, "description", description),
        None => value,
    }
}

fn schema(kind: &str) -> Value {
    let within = |open: char, close: char| kind.strip_prefix(open)?.strip_suffix(close);
    if let Some(kind) = kind.strip_suffix('?') {
        json!({"anyOf": [schema(kind), {"type": "null"}]})
    } else if let Some(item) = within('[', ']') {
        json!({"type": "array", "items": schema(item)})
    } else if let Some(member) = within('{', '}') {
        json!({"type": "object", "additionalProperties": schema(member)})
    } else if kind.contains('+') {
        json!({"allOf": Value::from_iter(kind.split('+').map(schema))})
    } else if matches!(kind, "string" | "boolean" | "number" | "object") {
        json!({"type": kind})
    } else {
        json!({"$ref": format!("#/components/schemas/{kind}")})
    }
}

fn object(fields: &Fields) -> Value {
    let required = fields.iter().filter(|(_, short)| !split(short).0.ends_with('?'));
    let properties =
        fields.iter().map(|(name, short)| (name.as_str(), described(schema(split(short).0), short)));
    json!({
        "type": "object",
        "required": Value::from_iter(required.map(|(name, _)| name.as_str())),
        "properties": Value::from_iter(properties),
    })
}

fn parameter(place: &str, name: &str, short: &str) -> Value {
    let kind = split(short).0;
    let (required, schema) = (!kind.ends_with('?'), schema(kind.trim_end_matches('?')));
    described(json!({"in": place, "name": name, "required": required, "schema": schema}), short)
}

/// `text` and `events` are not JSON, and `|` joins the forms that one reply can take.
fn content(kinds: &str) -> Value {
    Value::from_iter(kinds.split('|').map(|kind| match kind {
        "text" => ("text/plain", json!({"schema": schema("string")})),
        "events" => ("text/event-stream", json!({"schema": schema("string")})),
        _ => ("application/json", json!({"schema": schema(kind)})),
    }))
}

fn response(status: &str, short: &str) -> Value {
    let usual = match status {
        "201" => "Created",
        "202" => "Proposed: it takes effect once `approval` is approved",
        _ => "Done",
    };
    let response = described(json!({"description": usual}), short);
    match split(short).0 {
        "nothing" => response,
        kinds => with(response, "content", content(kinds)),
    }
}

/// A response for each status that a refusal can have, with the codes that lead to it.
fn errors() -> Value {
    let mut codes = BTreeMap::<_, Vec<_>>::new();
    for &code in Code::ALL.iter().filter(|&&code| code.public() == code) {
        codes.entry(Reply::from(code.because("")).status).or_default().push(code);
    }
    Value::from_iter(codes.into_iter().map(|(status, codes)| {
        let body = with(schema("Error"), "properties", json!({"code": {"enum": codes}}));
        let response =
            json!({"description": status.canonical_reason(), "content": {"application/json": {"schema": body}}});
        (format!("Error{}", status.as_str()), response)
    }))
}

fn words() -> impl Iterator<Item = (String, Value)> {
    [
        ("ActionClass", json!(policy::ActionClass::ALL)),
        ("AuditEvent", json!(audit::AuditEvent::ALL)),
        ("Choice", json!(approval::wire::Choice::ALL)),
        ("CredentialState", json!(identity::CredentialState::ALL)),
        ("Decision", json!(approval::Decision::ALL)),
        ("DeliveryState", json!(notify::DeliveryState::ALL)),
        ("Effect", json!(policy::Effect::ALL)),
        ("EventKind", json!(approval::EventKind::ALL)),
        ("Format", json!(notify::Format::ALL)),
        ("GrantStatus", json!(policy::grant::GrantStatus::ALL)),
        ("Mode", json!(approval::Mode::ALL)),
        ("Order", json!(state::Order::ALL)),
        ("OutcomeState", json!(approval::OutcomeState::ALL)),
        ("Remember", json!(policy::Remember::ALL)),
        ("RiskTier", json!(policy::RiskTier::ALL)),
        ("Role", json!(identity::Role::ALL)),
        ("Signing", json!(identity::wire::Signing::ALL)),
        ("Status", json!(approval::Status::ALL)),
        ("Step", json!(audit::wire::Step::ALL)),
    ]
    .into_iter()
    .map(|(name, words)| (name.to_owned(), json!({"type": "string", "enum": words})))
}
