//! Lets restored tenants send webhooks, pushes and peer messages again.

use anyhow::Result;
use countersign_core::Name;

use super::OperatorRequest;
use crate::server::config::Config;
use crate::server::data_dir::load_keyring;

/// Activates the tenant `only`, or else every tenant. Returns the names of those that were silent.
pub async fn activate(config: &Config, only: Option<Name>) -> Result<Vec<Name>> {
    OperatorRequest::Activate(only).ask(config, load_keyring(config)?.current(), Vec::new()).await
}
