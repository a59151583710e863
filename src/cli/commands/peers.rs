//! `countersign peers`: manages federation links to the tenants of other organisations.

use anyhow::Result;
use countersign_core::api::{PeerInfo, PeerList, PeerSpec};
use countersign_core::base::PublicKey;
use countersign_core::model::Role;
use countersign_core::{Name, Pattern};

use crate::cli::GlobalOptions;
use crate::cli::table::{comma_list, or_dash};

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
        /// Tell it only about the requests that it is asked to vote on
        #[arg(long)]
        only_asked: bool,
    },
    /// Delete one
    Delete { name: Name },
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::Identity => super::identity::show(options).await,
            Self::List => {
                let header = ["NAME", "STATE", "BACKLOG", "ROLES", "NAMESPACES", "ADDRESSES", "LAST ERROR"];
                options.print_collection::<PeerList, _>(header, peer_row).await
            }
            Self::Set { name, addresses, tenant, public_key, roles, namespaces, only_asked } => {
                let client = options.signing_client()?;
                let spec = PeerSpec { addresses, tenant, public_key, roles, namespaces, only_asked };
                let change = client.put_peer(&name, &spec).await?;
                let message = format!("The peer {name} is set. Rules name it as {}.", name.as_peer());
                options.print_change(&client, &change, &message)
            }
            Self::Delete { name } => {
                let client = options.signing_client()?;
                let change = client.delete_peer(&name).await?;
                options.print_change(&client, &change, &format!("The peer {name} is deleted."))
            }
        }
    }
}

fn peer_row(peer: &PeerInfo) -> [String; 7] {
    [
        peer.name.to_string(),
        if peer.connected { "up" } else { "down" }.into(),
        peer.backlog.to_string(),
        comma_list(&peer.roles),
        comma_list(&peer.namespaces) + if peer.only_asked { " (only when asked)" } else { "" },
        comma_list(&peer.addresses),
        or_dash(peer.last_error.as_ref()),
    ]
}
