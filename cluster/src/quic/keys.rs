//! Chooses the key that this node presents in a handshake, from the server name (SNI) that the client sent.
//!
//! Each master key yields a *cluster key*. `<fingerprint>.cluster.countersign` selects the cluster key of
//! the master key with that fingerprint. `<hash>.countersign` selects the signing key of the tenant whose
//! name has that hash.

use std::fmt;
use std::sync::{Arc, OnceLock};

use countersign_actors::Keyring;
use countersign_core::base::{PublicKey, SecretKey, TenantKey};
use countersign_core::model::tenant_name_hash;
use countersign_core::{Digest, Id, MasterKey, Name};

const CLUSTER_SERVER_NAME_SUFFIX: &str = "cluster.countersign";
const SERVER_NAME_SUFFIX: &str = ".countersign";

/// Finds a tenant's signing key from the hash of the tenant's name.
type TenantKeyLookup = Box<dyn Fn(Id) -> Option<Arc<TenantKey>> + Send + Sync>;

pub(crate) struct ClusterKey {
    pub key: Arc<TenantKey>,
    /// The server name that asks another node for the same key.
    pub server_name: String,
    master_key: Digest,
}

impl ClusterKey {
    fn derive(master_key: &MasterKey) -> Self {
        let seed = SecretKey(master_key.keyed_hash("cluster", b"").0);
        Self {
            key: Arc::new(TenantKey::from_seed(Name::from_static("cluster"), &seed)),
            server_name: format!("{}.{CLUSTER_SERVER_NAME_SUFFIX}", master_key.fingerprint().truncate()),
            master_key: master_key.fingerprint(),
        }
    }
}

pub(crate) struct ServerKeys {
    keyring: Arc<Keyring>,
    /// One for each key of the keyring, starting with the current one.
    cluster_keys: Vec<ClusterKey>,
    /// Set once the node exists, because the lookup reads the node's directory.
    pub tenant_lookup: OnceLock<TenantKeyLookup>,
}

impl ServerKeys {
    pub(super) fn new(keyring: Arc<Keyring>) -> Self {
        let cluster_keys = keyring.all().iter().map(ClusterKey::derive).collect();
        Self { keyring, cluster_keys, tenant_lookup: OnceLock::new() }
    }

    /// The keys that admit a node to the cluster now, starting with the current one.
    pub fn trusted_cluster_keys(&self) -> impl Iterator<Item = &ClusterKey> {
        let is_trusted =
            |key: &&ClusterKey| self.keyring.trusted().any(|trusted| trusted.fingerprint() == key.master_key);
        self.cluster_keys.iter().filter(is_trusted)
    }

    pub fn is_trusted_cluster_key(&self, key: PublicKey) -> bool {
        self.trusted_cluster_keys().any(|trusted| trusted.key.public() == key)
    }

    pub(super) fn for_server_name(&self, server_name: &str) -> Option<Arc<TenantKey>> {
        if server_name.ends_with(CLUSTER_SERVER_NAME_SUFFIX) {
            // Presenting another key than the one asked for lets the client report what is wrong.
            let requested = self.trusted_cluster_keys().find(|key| key.server_name == server_name);
            return Some(requested.unwrap_or(&self.cluster_keys[0]).key.clone());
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
