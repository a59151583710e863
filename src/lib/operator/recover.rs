//! Recovers a tenant whose owners are locked out, by having the node issue an invite for one of them.

use anyhow::{Context as _, Result};
use countersign_actors::{Host as _, SystemHost};
use countersign_core::{Id, MasterKey, Name, Secret, TenantId};
use serde::{Deserialize, Serialize};

use super::OperatorRequest;
use crate::server::config::Config;
use crate::server::data_dir::load_keyring;

/// The label that binds a ciphertext to this use.
const ENCRYPTION_PURPOSE: &str = "recovered";

/// The node's response to [`OperatorRequest::Recover`].
#[derive(Serialize, Deserialize)]
pub struct RecoveryInvite {
    /// The owner whom the invite is for.
    pub principal: Name,
    pub url: Secret,
}

impl RecoveryInvite {
    /// Encrypts the invite under the master key, for the response's body.
    pub fn encrypt(&self, master_key: &MasterKey) -> String {
        master_key.to_opaque(ENCRYPTION_PURPOSE, TenantId::DEFAULT, self)
    }
}

/// Asks the running node to invite `owner`, or the oldest owner of `tenant` if that is `None`.
pub async fn recover(config: &Config, tenant: Name, owner: Option<Name>) -> Result<RecoveryInvite> {
    let master_key = load_keyring(config)?.current().clone();
    let id = Id::new_v7(SystemHost.now(), rand::random());
    let request = OperatorRequest::Recover { id, tenant, owner, random: rand::random() };

    let body = request.send(config, &master_key).await?.text().await?;
    master_key
        .read_opaque(ENCRYPTION_PURPOSE, TenantId::DEFAULT, &body)
        .context("the answer is not that of a node with this master key")
}
