//! Derives the OpenAPI 3.1 document from the route table and the API's Rust types.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use countersign_core::api::{ErrorBody, ErrorCode, FrameData, Proposed};
use countersign_core::{Label, Result};
use hyper::Method;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform as _};
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::response::status_of;
use super::route::{Content, Handler, Route, SchemaOf};
use super::routes::ROUTES;
use super::{Api, Body, HttpRequest, HttpResponse};

pub async fn get(_: Arc<Api>, _: HttpRequest) -> Result<HttpResponse> {
    static DOCUMENT: LazyLock<Bytes> = LazyLock::new(|| document().to_string().into());
    Ok(HttpResponse::new("application/json", Body::Whole(DOCUMENT.clone())))
}

/// One Rust type can have two schemas. An `Option` may be left out of a request, but a response always
/// has the field, unless serde is told to skip it.
struct Generators {
    requests: SchemaGenerator,
    responses: SchemaGenerator,
}

fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.definitions_path = "/components/schemas".into();
    });
    let mut generators = Generators {
        requests: settings.clone().for_deserialize().into_generator(),
        responses: settings.for_serialize().into_generator(),
    };

    let mut paths = json!({});
    for route in ROUTES.iter().filter(|route| route.doc.operation_id.is_some()) {
        paths[&route.path][route.method.as_str().to_lowercase()] = operation(route, &mut generators);
    }
    let responses = error_responses(&mut generators.responses);
    // OpenAPI 3.1 has no way to refer to the schema of a server-sent event, so it is only listed.
    generators.responses.subschema_for::<FrameData>();

    let mut schemas = generators.requests.take_definitions(true);
    schemas.extend(generators.responses.take_definitions(true));
    let schemas: Map<_, _> = schemas.into_iter().map(|(name, schema)| (name, tidy(schema))).collect();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "countersign",
            "summary": "An approval gate for AI agents",
            "description": "An agent submits a call, people decide, and the agent consumes the approval to get \
                a receipt. Only a receipt permits running the call. The values of enums are read in any letter case.",
            "version": env!("CARGO_PKG_VERSION"),
        },
        "paths": paths,
        "components": {"schemas": schemas, "responses": responses, "securitySchemes": security_schemes()},
    })
}

/// Removes what only makes sense in Rust: formats such as `uint64`, and the line breaks of doc comments.
fn tidy(schema: Value) -> Value {
    let mut schema = Schema::try_from(schema).expect("a schema is an object");
    let tidy_one = |schema: &mut Schema| {
        if schema.get("format").and_then(Value::as_str).is_some_and(|format| format.starts_with("uint")) {
            schema.remove("format");
        }
        if let Some(Value::String(description)) = schema.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    };
    RecursiveTransform(tidy_one).transform(&mut schema);
    schema.to_value()
}

fn operation(route: &Route, generators: &mut Generators) -> Value {
    let doc = &route.doc;
    let mut responses = json!({});
    for status in error_statuses(route) {
        responses[status.to_string()] = json!({"$ref": format!("#/components/responses/Error{status}")});
    }
    for response in &doc.responses {
        let status = response.status.to_string();
        responses[&status] = json!({"description": response.description});
        if let Some(content) = content(response.content, &mut generators.responses) {
            responses[&status]["content"] = content;
        }
    }

    let mut operation = json!({
        "operationId": doc.operation_id,
        "summary": doc.summary,
        "security": security(route),
        "parameters": parameters(route, &mut generators.requests),
        "responses": responses,
    });
    if let Some(content) = content(doc.body, &mut generators.requests) {
        operation["requestBody"] = json!({"required": true, "content": content});
    }
    operation
}

fn content(content: Content, generator: &mut SchemaGenerator) -> Option<Value> {
    let (media_type, schema) = match content {
        Content::None => return None,
        Content::Text => ("text/plain", json!({"type": "string"})),
        Content::Events => ("text/event-stream", json!({"type": "string"})),
        Content::Json(schema_of) => ("application/json", schema_of(generator).to_value()),
        Content::JsonWithProposal(schema_of) => (
            "application/json",
            json!({"allOf": [schema_of(generator), generator.subschema_for::<Proposed>()]}),
        ),
    };
    Some(json!({media_type: {"schema": schema}}))
}

fn parameters(route: &Route, generator: &mut SchemaGenerator) -> Vec<Value> {
    let mut parameters = Vec::new();
    for name in route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')) {
        let schema = generator.subschema_for::<Label>();
        parameters.push(json!({"in": "path", "name": name, "required": true, "schema": schema}));
    }
    if let Some(query) = route.doc.query {
        parameters.extend(query_parameters(query, generator));
    }
    if route.doc.is_conditional {
        for (name, description) in [
            ("If-Match", "Refuses the change unless this is the current ETag"),
            ("If-None-Match", "With *, refuses the change if the resource exists"),
        ] {
            let schema = json!({"type": "string"});
            parameters.push(json!({"in": "header", "name": name, "description": description, "required": false, "schema": schema}));
        }
    }
    for header in &route.doc.headers {
        parameters.push(json!({
            "in": "header",
            "name": header.name,
            "description": header.description,
            "required": false,
            "schema": (header.schema)(generator),
        }));
    }
    parameters
}

/// One optional parameter for each field of a query's type.
fn query_parameters(query: SchemaOf, generator: &mut SchemaGenerator) -> Vec<Value> {
    let query = tidy(query(generator).to_value());
    let mut parameters = Vec::new();
    for (name, field) in query["properties"].as_object().expect("a query is a struct") {
        let mut parameter = json!({"in": "query", "name": name, "required": false});
        let mut schema = field.as_object().expect("a schema is an object").clone();
        if let Some(description) = schema.remove("description") {
            parameter["description"] = description;
        }
        parameter["schema"] = without_null(schema);
        parameters.push(parameter);
    }
    parameters
}

/// The schema of an `Option` also allows `null`, which a query string cannot express.
fn without_null(mut schema: Map<String, Value>) -> Value {
    if let Some(Value::Array(mut alternatives)) = schema.remove("anyOf") {
        return alternatives.swap_remove(0);
    }
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".into(), types[0].clone());
    }
    schema.into()
}

/// The statuses with which a route can fail.
fn error_statuses(route: &Route) -> Vec<u16> {
    let is_authenticated = matches!(route.handler, Handler::Authenticated(_));
    let has_body = !matches!(route.doc.body, Content::None);

    let mut statuses = vec![400, 503];
    if is_authenticated || has_body {
        statuses.extend([401, 403, 408, 413, 429]);
    }
    if route.path.contains('{') || route.path.ends_with("/sso") || route.doc.query.is_some() || has_body {
        statuses.push(404);
    }
    if route.method != Method::GET {
        statuses.push(409);
    }
    if route.doc.is_conditional {
        statuses.push(412);
    }
    statuses
}

/// A shared response for each error status, which lists the codes that lead to that status.
fn error_responses(generator: &mut SchemaGenerator) -> Value {
    let mut codes_by_status = BTreeMap::<_, Vec<_>>::new();
    for code in ErrorCode::all() {
        codes_by_status.entry(status_of(code)).or_default().push(code);
    }

    let mut responses = json!({});
    for (status, codes) in codes_by_status {
        let mut schema = generator.subschema_for::<ErrorBody>().to_value();
        schema["properties"] = json!({"code": {"enum": codes}});
        responses[format!("Error{}", status.as_str())] = json!({
            "description": status.canonical_reason(),
            "content": {"application/json": {"schema": schema}},
        });
    }
    responses
}

fn security(route: &Route) -> Value {
    match route.handler {
        Handler::Public(_) => json!([]),
        Handler::Authenticated(_) if route.doc.is_signed => json!([
            {"apiKey": [], "timestamp": [], "signature": []},
            {"bearer": [], "timestamp": [], "signature": []},
        ]),
        Handler::Authenticated(_) => json!([{"apiKey": []}, {"bearer": []}]),
    }
}

fn security_schemes() -> Value {
    json!({
        "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
        "bearer": {"type": "http", "scheme": "bearer", "description": "The API key"},
        "timestamp": {"type": "apiKey", "in": "header", "name": "X-AI-Memory-Timestamp", "description": "Unix seconds"},
        "signature": {
            "type": "apiKey",
            "in": "header",
            "name": "X-AI-Memory-Signature",
            "description": "`sha256=HEX` or `ed25519=BASE64URL`, over `TIMESTAMP.METHOD.TARGET.BODY`. The target is \
                the path, or for a decision the request's id. An HMAC's key is the SHA-256 of the secret. \
                With the header `X-AI-Memory-Nonce`, the signed bytes start with `v2.NONCE.`.",
        },
    })
}
