//! The digests in `digests.json`, which the tests of Python, TypeScript and the console check too.
//!
//! A vector has a call as JSON text, its canonical form, and the SHA-256 of that form.

use countersign_core::Json;
use countersign_core::model::DigestInput;
use serde::Deserialize;

#[derive(Deserialize)]
struct Vector {
    name: String,
    call: String,
    canonical: String,
    digest: String,
}

#[derive(Deserialize)]
struct Call {
    action: String,
    agent_id: String,
    arguments: Json,
    context: Option<Json>,
    namespace: String,
    salt: String,
    tenant: String,
}

#[test]
fn each_call_has_the_digest_of_its_vector() {
    let vectors: Vec<Vector> = serde_json::from_str(include_str!("digests.json")).unwrap();
    assert!(!vectors.is_empty());

    for Vector { name, call, canonical, digest } in vectors {
        assert_eq!(Json::parse(call.as_bytes()).unwrap().as_str(), canonical, "{name}");

        let Call { action, agent_id, arguments, context, namespace, salt, tenant } =
            &serde_json::from_str(&call).unwrap();
        let input =
            DigestInput { action, agent_id, arguments, context: context.as_ref(), namespace, salt, tenant };
        assert_eq!(input.digest().to_string(), digest, "{name}");
    }
}
