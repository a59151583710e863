//! The things that can be `PUT`, and the conditions that a change can set on their entity tags.

use minicbor::{Decode, Encode};

use super::{DeviceKey, NodeId};
use crate::{Error, Id, Label, Name, RefusalCode, Result};

pub enum Resource {
    Policy,
    Principal(Name),
    CredentialLabel(Id),
    Sso,
    SsoLink(Name),
    Webhook(Name),
    Push(DeviceKey),
    Peer(Name),
    Tenant(Name),
    Node(NodeId),
}

/// The headers `If-Match` and `If-None-Match`. Each tag is without its quotes, and `*` matches any tag.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Precondition {
    #[n(0)]
    pub if_match: Option<Vec<Label>>,
    #[n(1)]
    pub if_none_match: Option<Vec<Label>>,
}

impl Precondition {
    /// `current` is the resource's tag, or `None` if the resource does not exist.
    pub(crate) fn check(&self, current: Option<&Label>) -> Result<()> {
        let matches = |tags: &Vec<Label>| {
            current.is_some_and(|current| tags.iter().any(|tag| tag == current || tag.as_str() == "*"))
        };
        let problem = if !self.if_match.as_ref().is_none_or(matches) {
            "If-Match: it has changed since it was read, or does not exist: read it again"
        } else if self.if_none_match.as_ref().is_some_and(matches) {
            "If-None-Match: it exists already"
        } else {
            return Ok(());
        };
        Err(Error::refused(RefusalCode::PreconditionFailed, problem))
    }
}
