//! What a remembered decision holds fixed about a call.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::approval::Request;
use crate::state::encode;
use crate::{Digest, Id, Json, Label};

/// The arguments of a call, or the named ones of them, as a hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// `None` pins them all.
    pub shape: Option<Vec<String>>,
    values: Digest,
}

impl Pin {
    pub(super) fn new(shape: Option<&Vec<String>>, arguments: &Json) -> Self {
        let whole = || Self { shape: None, values: Digest::of(arguments.as_str().as_bytes()) };
        let Some(names) = shape else { return whole() };
        let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(arguments.as_str()) else {
            return whole();
        };
        let values: Vec<_> = names.iter().map(|name| members.get(name).map(|value| value.get())).collect();
        // A shape that names nothing in this call, as through a typing slip, would pin nothing.
        if !names.is_empty() && values.iter().all(Option::is_none) {
            return whole();
        }
        Self { shape: Some(names.clone()), values: Digest::of(&encode(&values)) }
    }

    /// Its two parts of a key in the index of standing grants.
    pub(super) fn key(&self) -> (Id, Id) {
        (Digest::of(&encode(&self.shape)).short(), self.values.short())
    }
}

/// The one kind of call that a remembered decision is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub action: Label,
    pub namespace: Label,
    /// In lower case.
    pub agent_id: Label,
}

impl Scope {
    pub(super) fn of(request: &Request) -> Self {
        let agent_id = Label::composed(request.agent_id.to_lowercase());
        Self { action: request.action.clone(), namespace: request.namespace.clone(), agent_id }
    }

    pub(super) fn key(&self) -> Id {
        Digest::of(&encode(self)).short()
    }
}
