//! The JSON of the routes that manage peers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::PublicKey;
use crate::model::{PeerSettings, Role};
use crate::{Name, Pattern};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PeerSpec {
    /// The QUIC addresses of the peer's nodes, as `host:port`.
    pub addresses: Vec<String>,
    /// The name of the peer's tenant on those nodes.
    pub tenant: Name,
    pub public_key: PublicKey,
    pub roles: Vec<Role>,
    pub namespaces: Vec<Pattern>,
    /// Tells the peer only about the requests that it is asked to vote on, and not about all in its namespaces.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_asked: bool,
}

impl From<PeerSpec> for PeerSettings {
    fn from(PeerSpec { addresses, tenant, public_key, roles, namespaces, only_asked }: PeerSpec) -> Self {
        Self { addresses, tenant, public_key, roles, namespaces, only_asked: only_asked.then_some(true) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PeerInfo {
    pub name: Name,
    pub addresses: Vec<String>,
    pub tenant: Name,
    pub public_key: PublicKey,
    pub roles: Vec<Role>,
    pub namespaces: Vec<Pattern>,
    #[serde(default)]
    pub only_asked: bool,
    pub connected: bool,
    /// How many messages the peer has yet to accept.
    pub backlog: u64,
    /// Why the connection is down, or else why the peer last refused a message since it was configured.
    pub last_error: Option<String>,
}

impl PeerInfo {
    pub fn disconnected(name: Name, settings: PeerSettings, backlog: u64) -> Self {
        let PeerSettings { addresses, tenant, public_key, roles, namespaces, only_asked } = settings;
        Self {
            name,
            addresses,
            tenant,
            public_key,
            roles,
            namespaces,
            only_asked: only_asked == Some(true),
            connected: false,
            backlog,
            last_error: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PeerList {
    pub peers: Vec<PeerInfo>,
    pub next: Option<Name>,
}
