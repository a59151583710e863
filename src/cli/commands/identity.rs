//! `countersign identity`: shows and rotates the tenant's signing key.

use anyhow::{Result, bail, ensure};
use countersign::client::Page as _;
use countersign_core::api::{PeerList, RotateKeyBody, peer_warning};
use countersign_core::{Name, RefusalCode};

use crate::cli::GlobalOptions;
use crate::cli::output::eprint_line;
use crate::cli::table::{FieldList, comma_list};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the tenant's name and public key
    Show,
    /// Replace the key that signs the tenant's receipts, checkpoints and votes for peers
    Rotate {
        /// Stop listing the old key at once, so that tool servers refuse the receipts that it signed
        #[arg(long)]
        leaked: bool,
        /// Go ahead although the tenant has peers, which must then pin the new key
        #[arg(long)]
        yes: bool,
    },
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::Show => show(options).await,
            Self::Rotate { leaked, yes } => rotate(options, leaked, yes).await,
        }
    }
}

pub(super) async fn show(options: &GlobalOptions) -> Result<()> {
    let response = options.user_client()?.get_tenant_identity().await?;
    options.print(&response, |identity| {
        FieldList::default()
            .field("Tenant", &identity.tenant)
            .field("Public key", identity.public_key)
            .optional("First key", identity.first_public_key)
            .print()
    })
}

async fn rotate(options: &GlobalOptions, leaked: bool, is_confirmed: bool) -> Result<()> {
    let pages = match options.user_client()?.list_all::<PeerList>().await {
        // The refusal names the role that listing peers needs, which is not enough to rotate.
        Err(error) if error.code() == Some(RefusalCode::Forbidden) => {
            bail!("this takes the role owner in every namespace: ask an owner")
        }
        result => result?,
    };
    let peers: Vec<Name> =
        pages.iter().flat_map(|page| page.value.items()).map(|peer| peer.name.clone()).collect();
    if let Some(warning) = peer_warning(&peers) {
        eprint_line(warning);
        ensure!(is_confirmed, "nothing was rotated: tell the peers, and run this again with --yes");
    }

    let client = options.signing_client()?;
    let change = client.rotate_key(&RotateKeyBody { leaked }).await?;
    let label = if change.proposal.is_some() { "Proposed public key" } else { "New public key" };
    options.print_change_with_details(&client, &change, "The signing key is rotated.", |key| {
        FieldList::default()
            .field(label, key.public_key)
            .optional("Send it to", (!key.peers.is_empty()).then(|| comma_list(&key.peers)))
            .print()
    })
}
