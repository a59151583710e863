//! The OpenAPI document is held to the table of routes. `tests/interop` holds it to the replies.

use std::collections::{BTreeMap, BTreeSet};

use countersign::server::api::ROUTES;

use super::*;

async fn document(node: &Node) -> Value {
    node.admin().open("/api/v1/openapi.json").await.expect(200)
}

/// Each operation, by its method and path.
fn operations(document: &Value) -> BTreeMap<(String, String), &Value> {
    let mut operations = BTreeMap::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            operations.insert((method.to_uppercase(), path.clone()), operation);
        }
    }
    operations
}

#[tokio::test]
async fn the_document_has_every_route_and_no_other() {
    let document = document(&Node::start().await).await;
    let takes_query =
        |operation: &Value| operation["parameters"].as_array().unwrap().iter().any(|it| it["in"] == "query");
    let documented: BTreeSet<_> =
        operations(&document).into_iter().map(|(route, operation)| (route, takes_query(operation))).collect();
    let served: BTreeSet<_> = (ROUTES.iter())
        .filter(|route| route.path.starts_with("/api/v1/") || ["/healthz", "/readyz"].contains(&route.path))
        .map(|route| ((route.method.to_string(), route.path.to_owned()), route.takes_query))
        .collect();
    let differing: Vec<_> = served.symmetric_difference(&documented).collect();
    assert!(differing.is_empty(), "routes.rs and openapi/routes.toml differ on {differing:?}");
}

#[tokio::test]
async fn every_reference_resolves_and_no_operation_id_repeats() {
    let document = document(&Node::start().await).await;
    let spelled = document.to_string();
    let references: Vec<_> = spelled.split(r##""$ref":"#"##).skip(1).collect();
    assert!(!references.is_empty());
    for rest in references {
        let pointer = rest.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "nothing is at {pointer}");
    }
    let operations = operations(&document);
    let ids: BTreeSet<_> = operations.values().map(|operation| text(&operation["operationId"])).collect();
    assert_eq!(ids.len(), operations.len());
}
