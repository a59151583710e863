//! A bundle: the evidence for one request, in a file that can be checked offline.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::EntryLine;
use crate::model::DigestInput;
use crate::{Digest, Id, Json, Label, Name};

/// The evidence for one request.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    pub request: Id,
    /// Null if the request has been erased or removed.
    #[serde(deserialize_with = "Option::deserialize")]
    pub call: Option<BundledCall>,
    /// The request's entries and those that they rest on, in the order of the log. Each has its whole inclusion proof.
    pub entries: Vec<EntryLine>,
    /// The signed note that the proofs lead to.
    pub checkpoint: String,
    /// The tenant's signature on which parts the bundle has, so that none can be left out later.
    pub signature: String,
}

/// What the digest of a call covers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BundledCall {
    pub action: Label,
    pub agent_id: Label,
    pub arguments: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<BTreeMap<String, Json>>")]
    pub context: Option<Json>,
    pub namespace: Label,
    pub salt: String,
    pub tenant: Name,
}

impl BundledCall {
    pub fn digest(&self) -> Digest {
        let Self { action, agent_id, arguments, context, namespace, salt, tenant } = self;
        DigestInput { action, agent_id, arguments, context: context.as_ref(), namespace, salt, tenant }
            .digest()
    }
}

impl Bundle {
    /// The text that `signature` covers. `indexes` are those of its entries, whose contents the proofs cover.
    pub(crate) fn signed_text(&self, indexes: impl Iterator<Item = u64>) -> String {
        let checkpoint = Digest::of(self.checkpoint.as_bytes());
        let call = self.call.as_ref().map_or("none".into(), |call| call.digest().to_string());
        let indexes: Vec<_> = indexes.map(|index| index.to_string()).collect();
        format!("countersign bundle v1\n{checkpoint}\n{}\n{call}\n{}\n", self.request, indexes.join(","))
    }
}
