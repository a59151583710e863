//! The call that an agent wants to make, and the digest that people sign.

use serde::{Deserialize, Serialize};

use super::Mode;
use crate::json::string;
use crate::{Digest, Json, Label};

/// What `namespace` and `session` are unless the agent says.
pub(crate) const DEFAULT: Label = Label::fixed("default");

/// All that policy may look at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub action: Label,
    pub arguments: Json,
    pub namespace: Label,
    pub agent_id: Label,
    pub requested_by: Label,
    pub mode: Mode,
    /// Where a peer's request came from.
    pub origin: Option<Json>,
}

/// The SHA-256 of the canonical `{action, agent_id, arguments, namespace, salt, tenant}`.
pub fn digest(
    action: &str,
    agent_id: &str,
    arguments: &Json,
    namespace: &str,
    salt: &str,
    tenant: &str,
) -> Digest {
    let [action, agent_id, namespace, salt, tenant] = [action, agent_id, namespace, salt, tenant].map(string);
    let head = format!(r#"{{"action":{action},"agent_id":{agent_id},"arguments":"#);
    let tail = format!(r#","namespace":{namespace},"salt":{salt},"tenant":{tenant}}}"#);
    Digest::of_concatenation(&[head.as_bytes(), arguments.as_str().as_bytes(), tail.as_bytes()])
}

/// A hash of what a consume must present again. It has no salt, so it never leaves the store.
pub(crate) fn fingerprint(action: &str, arguments: &Json, namespace: &str) -> Digest {
    Digest::of_parts(&[action.as_bytes(), arguments.as_str().as_bytes(), namespace.as_bytes()])
}
