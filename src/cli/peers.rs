//! `peers`

use anyhow::Result;
use countersign_core::federation::wire::{PeerInfo, PeerList, PeerSpec};
use countersign_core::identity::{PublicKey, Role};
use countersign_core::{Name, Pattern};

use super::Context;
use super::table::{Fields, list};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show this tenant's name and public key, which a peer pins
    Identity,
    /// List peers, and why a link is down
    List,
    /// Create one, or replace all of its settings
    Set {
        name: Name,
        /// The QUIC addresses of its nodes
        #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',', alias = "address")]
        addresses: Vec<String>,
        /// Its tenant's name, from its `peers identity`
        #[arg(long, default_value = "default")]
        tenant: Name,
        /// Its public key, from its `peers identity`
        #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
        public_key: PublicKey,
        /// What it may do here: any of viewer, approver, agent
        #[arg(long, required = true, value_delimiter = ',', alias = "role")]
        roles: Vec<Role>,
        /// Where it may do that
        #[arg(long, required = true, value_name = "PATTERNS", value_delimiter = ',', alias = "namespace")]
        namespaces: Vec<Pattern>,
    },
    /// Delete one
    Delete { name: Name },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Identity => context.print(&context.reader()?.identity().await?, |identity| {
                Fields::default()
                    .with("Tenant", &identity.tenant)
                    .with("Public key", identity.public_key)
                    .print()
            }),
            Self::List => {
                let header = ["NAME", "STATE", "BACKLOG", "ROLES", "NAMESPACES", "ADDRESSES", "LAST ERROR"];
                context.print_all::<PeerList, _>(header, row).await
            }
            Self::Set { name, addresses, tenant, public_key, roles, namespaces } => {
                let spec = PeerSpec { addresses, tenant, public_key, roles, namespaces };
                let client = context.signer()?;
                let done = format!("The peer {name} is set. Rules name it as {}.", name.as_peer());
                context.print_change(&client, &client.put_peer(&name, &spec).await?, &done, |_| Ok(()))
            }
            Self::Delete { name } => {
                let (client, done) = (context.signer()?, format!("The peer {name} is deleted."));
                context.print_change(&client, &client.delete_peer(&name).await?, &done, |()| Ok(()))
            }
        }
    }
}

fn row(peer: &PeerInfo) -> [String; 7] {
    [
        peer.name.to_string(),
        if peer.connected { "up" } else { "down" }.into(),
        peer.backlog.to_string(),
        list(&peer.roles),
        list(&peer.namespaces),
        list(&peer.addresses),
        list(&peer.last_error),
    ]
}
