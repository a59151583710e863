//! Chooses the key that this node presents in a handshake, from the server name (SNI) that the client sent.
//!
//! `cluster.countersign` selects the cluster key. `<hash>.countersign` selects the signing key of the tenant
//! whose name has that hash.

use std::fmt;
use std::sync::{Arc, OnceLock};

use countersign_core::base::TenantKey;
use countersign_core::model::tenant_name_hash;
use countersign_core::{Id, Keyring, Name};

pub(crate) const CLUSTER_SERVER_NAME: &str = "cluster.countersign";
const SERVER_NAME_SUFFIX: &str = ".countersign";

/// Finds a tenant's signing key from the hash of the tenant's name.
type TenantKeyLookup = Box<dyn Fn(Id) -> Option<Arc<TenantKey>> + Send + Sync>;

pub(crate) struct ServerKeys {
    /// The cluster key. Every node that has the master key derives the same one.
    pub cluster: Arc<TenantKey>,
    /// Set once the node exists, because the lookup reads the node's directory.
    pub tenant_lookup: OnceLock<TenantKeyLookup>,
}

impl ServerKeys {
    pub(super) fn new(keyring: &Keyring) -> Self {
        let seed = keyring.keyed_hash("cluster", b"").0;
        let cluster = Arc::new(TenantKey::from_seed(Name::from_static("cluster"), &seed));
        Self { cluster, tenant_lookup: OnceLock::new() }
    }

    pub(super) fn for_server_name(&self, server_name: &str) -> Option<Arc<TenantKey>> {
        if server_name == CLUSTER_SERVER_NAME {
            return Some(self.cluster.clone());
        }

        let lookup = self.tenant_lookup.get()?;
        lookup(tenant_hash_in(server_name)?)
    }
}

// rustls requires `Debug`, and a derived one would print secrets.
impl fmt::Debug for ServerKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keys")
    }
}

pub(crate) fn tenant_server_name(tenant: &Name) -> String {
    format!("{}{SERVER_NAME_SUFFIX}", tenant_name_hash(tenant))
}

/// Extracts the hash from a name that [`tenant_server_name`] made.
pub(crate) fn tenant_hash_in(server_name: &str) -> Option<Id> {
    server_name.strip_suffix(SERVER_NAME_SUFFIX)?.parse().ok()
}
