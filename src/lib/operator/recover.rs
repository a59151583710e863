//! Recovers a tenant whose owners are locked out, by having the node issue an invite for one of them.

use anyhow::Result;
use countersign_actors::{Host as _, SystemHost};
use countersign_core::{Id, Name, Secret};
use serde::{Deserialize, Serialize};

use super::OperatorRequest;
use crate::server::config::Config;
use crate::server::data_dir::load_keyring;

/// The node's response to [`OperatorRequest::Recover`].
#[derive(Serialize, Deserialize)]
pub struct RecoveryInvite {
    /// The owner whom the invite is for.
    pub principal: Name,
    pub url: Secret,
}

/// Asks the running node to invite `owner`, or the oldest owner of `tenant` if that is `None`.
pub async fn recover(config: &Config, tenant: Name, owner: Option<Name>) -> Result<RecoveryInvite> {
    let master_key = load_keyring(config)?.current().clone();
    let id = Id::new_v7(SystemHost.now(), rand::random());
    let request = OperatorRequest::Recover { id, tenant, owner, random: rand::random() };
    request.ask(config, &master_key, Vec::new()).await
}
