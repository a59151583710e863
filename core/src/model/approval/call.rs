//! The call that an agent wants to make, and the digest that people sign.

use minicbor::{Decode, Encode};

use crate::base::json::string_literal;
use crate::{Digest, Id, Json, Label};

/// The `namespace` and `session` of a call that names none.
pub const DEFAULT_LABEL: Label = Label::from_static("default");

crate::string_enum! {
    /// Whether a call is a dry run or is run for real. The weaker mode sorts first.
    #[derive(Default)]
    pub enum Mode {
        Simulate = "simulate",
        #[default]
        Execute = "execute",
    }
}

/// Everything about a call that policy can see.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Call {
    #[n(0)]
    pub action: Label,
    #[n(1)]
    pub arguments: Json,
    #[n(2)]
    pub namespace: Label,
    #[n(3)]
    pub agent_id: Label,
    #[n(4)]
    pub requested_by: Label,
    #[n(5)]
    pub mode: Mode,
    /// For a peer's call, its [`Origin`](super::Origin) as JSON.
    #[n(6)]
    pub origin: Option<Json>,
    /// What the gating client observed about where the call runs. The node cannot check it.
    #[n(7)]
    pub context: Option<Json>,
}

/// What the digest of a call covers.
pub struct DigestInput<'a> {
    pub action: &'a str,
    pub agent_id: &'a str,
    pub arguments: &'a Json,
    pub context: Option<&'a Json>,
    pub namespace: &'a str,
    pub salt: &'a str,
    pub tenant: &'a str,
}

impl DigestInput<'_> {
    /// The SHA-256 of these fields as one canonical JSON object. An absent context is left out.
    pub fn digest(&self) -> Digest {
        // The arguments can be large and are canonical already, so they are hashed where they are.
        let head = format!(
            r#"{{"action":{},"agent_id":{},"arguments":"#,
            string_literal(self.action),
            string_literal(self.agent_id)
        );
        let tail = format!(
            r#","namespace":{},"salt":{},"tenant":{}}}"#,
            string_literal(self.namespace),
            string_literal(self.salt),
            string_literal(self.tenant)
        );
        let (context_key, context) =
            self.context.map_or(("", ""), |context| (r#","context":"#, context.as_str()));
        Digest::of_concatenation(
            &[&head, self.arguments.as_str(), context_key, context, &tail].map(str::as_bytes),
        )
    }
}

/// Stands for a session in the keys of indexes.
pub(crate) fn session_hash(session: &str) -> Id {
    Digest::of(session.as_bytes()).truncate()
}

/// A hash of what a consume must present again. It has no salt, so it must never leave the node.
pub(crate) fn call_fingerprint(
    action: &str,
    arguments: &Json,
    namespace: &str,
    context: Option<&Json>,
) -> Digest {
    let mut parts = vec![action.as_bytes(), arguments.as_str().as_bytes(), namespace.as_bytes()];
    parts.extend(context.map(|context| context.as_str().as_bytes()));
    Digest::of_parts(&parts)
}
