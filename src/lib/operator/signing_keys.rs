//! Has a running node rotate the signing keys of its cluster's tenants, one page of tenants at a time.

use anyhow::Result;
use countersign_actors::{Host as _, SystemHost};
use countersign_core::base::PublicKey;
use countersign_core::{Digest, Id, Name, TenantId, Timestamp};
use serde::{Deserialize, Serialize};

use super::OperatorRequest;
use crate::server::config::Config;
use crate::server::data_dir::load_keyring;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum SigningKeyAction {
    /// Changes nothing, and reports the peers whose links a rotation would interrupt.
    ListPeers,
    Rotate {
        leaked: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum TenantSelection {
    Only(Name),
    /// The page of tenants that follows this name, or else the first page.
    PageAfter(Option<Name>),
}

#[derive(Serialize, Deserialize)]
pub struct SigningKeyRequest {
    pub action: SigningKeyAction,
    pub tenants: TenantSelection,
    made_at: Timestamp,
    random: [u8; 16],
}

impl SigningKeyRequest {
    /// The request fixes the id of each tenant's command, so a duplicate of it rotates nothing again.
    pub fn command_id(&self, tenant: TenantId) -> Id {
        let hash = Digest::of_parts(&[&self.random, &tenant.0]);
        Id::new_v7(self.made_at, std::array::from_fn(|index| hash.0[index]))
    }
}

/// What happened in one tenant.
#[derive(Serialize, Deserialize)]
pub struct SigningKeyOutcome {
    pub tenant: Name,
    /// The new key, if the key was rotated.
    pub public_key: Option<PublicKey>,
    pub peers: Vec<Name>,
    pub error: Option<String>,
}

/// The node's response to a [`SigningKeyRequest`].
#[derive(Serialize, Deserialize)]
pub struct SigningKeyPage {
    pub outcomes: Vec<SigningKeyOutcome>,
    /// The name that the next page follows, if there may be one.
    pub next: Option<Name>,
}

/// Carries out `action` in the tenant `only`, or in every tenant if that is `None`. A tenant that fails does
/// not stop the others.
pub async fn for_signing_keys(
    config: &Config,
    only: Option<Name>,
    action: SigningKeyAction,
    mut on_outcome: impl FnMut(SigningKeyOutcome) -> Result<()>,
) -> Result<()> {
    let master_key = load_keyring(config)?.current().clone();
    let mut tenants = only.map_or(TenantSelection::PageAfter(None), TenantSelection::Only);
    loop {
        let request =
            SigningKeyRequest { action, tenants, made_at: SystemHost.now(), random: rand::random() };
        let page: SigningKeyPage =
            OperatorRequest::SigningKeys(request).ask(config, &master_key, Vec::new()).await?;

        for outcome in page.outcomes {
            on_outcome(outcome)?;
        }
        if page.next.is_none() {
            return Ok(());
        }
        tenants = TenantSelection::PageAfter(page.next);
    }
}
