//! Looking up entity tags.

use crate::base::encoding::encode;
use crate::base::root_key::hmac;
use crate::model::{DirectoryState, Resource, Tenant};
use crate::state::{View, table};
use crate::{Label, Result};

impl View<'_> {
    /// A tag that changes with whatever a `PUT` of `resource` sets, or `None` if the resource does not exist.
    pub fn etag(self, tenant: &Tenant, resource: &Resource) -> Result<Option<Label>> {
        let contents = match resource {
            Resource::Policy => return Ok(Some(Label::unchecked(tenant.policy_version.to_string()))),
            Resource::Principal(name) => self
                .get(table::PRINCIPALS, name)?
                .map(|principal| encode(&(principal.serial, principal.settings()))),
            Resource::CredentialLabel(id) => self
                .get(table::CREDENTIALS, id)?
                .and_then(|credential| credential.label)
                .map(|label| encode(&label)),
            Resource::Sso => self.get(table::SSO, &())?.map(|sso| encode(&sso.config)),
            Resource::SsoLink(name) => self
                .get(table::PRINCIPALS, name)?
                .and_then(|principal| principal.sso)
                .map(|link| encode(&link)),
            Resource::Webhook(name) => self
                .get(table::WEBHOOKS, name)?
                .map(|webhook| encode(&(webhook.serial, webhook.config.settings, webhook.config.target))),
            Resource::Push(device) => {
                self.get(table::PUSH_SUBSCRIPTIONS, device)?.map(|subscription| encode(&subscription.serial))
            }
            Resource::Peer(name) => self.get(table::PEERS, name)?.map(|peer| encode(&peer.settings)),
            Resource::Tenant(name) => self.get(table::DIRECTORY, name)?.map(|entry| {
                let shard = if let DirectoryState::Moving { to } = entry.state { to } else { entry.shard };
                encode(&(entry.id, entry.settings, shard))
            }),
            Resource::Node(id) => self.cluster_plan()?.nodes.get(id).map(encode),
        };
        // The hash is keyed, because the contents can include a secret that could otherwise be guessed.
        let tag_of =
            |contents: &[u8]| hex::encode(&hmac(&tenant.signing_key.0, &[b"entity tag", contents])[..16]);
        Ok(contents.map(|contents| Label::unchecked(tag_of(&contents))))
    }
}
