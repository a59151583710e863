//! Checks that the OpenAPI document is consistent. `tests/interop` checks it against real replies.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::harness::*;

async fn fetch_document() -> Value {
    let node = Node::start().await;
    node.admin().get_public("/api/v1/openapi.json").await.expect(200)
}

/// Each operation, under a key such as `GET /api/v1/me`.
fn operations(document: &Value) -> BTreeMap<String, &Value> {
    let mut operations = BTreeMap::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            operations.insert(format!("{} {path}", method.to_uppercase()), operation);
        }
    }
    operations
}

#[tokio::test]
async fn every_reference_resolves() {
    let document = fetch_document().await;
    let text = document.to_string();

    let pointers: Vec<_> =
        text.split(r##""$ref":"#"##).skip(1).map(|rest| rest.split('"').next().unwrap()).collect();

    assert!(!pointers.is_empty());
    for pointer in pointers {
        assert!(document.pointer(pointer).is_some(), "nothing is at {pointer}");
    }
}

#[tokio::test]
async fn operation_ids_are_unique() {
    let document = fetch_document().await;
    let operations = operations(&document);

    let ids: BTreeSet<_> = operations.values().map(|operation| string(&operation["operationId"])).collect();

    assert_eq!(ids.len(), operations.len());
}
