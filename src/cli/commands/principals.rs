//! `countersign principals`: manages people and agents, with their credentials and invites.

use std::io::{IsTerminal as _, stdout};
use std::num::NonZeroU64;

use anyhow::Result;
use countersign_core::api::{
    CredentialInfo, CredentialSpec, InviteSpec, IssuedCredential, IssuedInvite, PrincipalInfo, PrincipalList,
    PrincipalSpec,
};
use countersign_core::base::PublicKey;
use countersign_core::model::{Role, Signing};
use countersign_core::{Id, Label, Name, Pattern, Secret};

use crate::cli::duration::parse_nonzero_seconds;
use crate::cli::output::{eprint_line, print_line};
use crate::cli::table::{FieldList, Table, comma_list, or_dash};
use crate::cli::{GlobalOptions, partial_id, qr_code};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List people and agents
    List,
    /// Show one, with its credentials
    Show { name: Name },
    /// Create one, or replace all of its settings
    Set {
        name: Name,
        /// Any of agent, viewer, operator, approver, auditor, owner
        #[arg(long, required = true, value_delimiter = ',', alias = "role")]
        roles: Vec<Role>,
        /// Where it may act [default: *]
        #[arg(long, value_name = "PATTERNS", value_delimiter = ',', alias = "namespace")]
        namespaces: Option<Vec<Pattern>>,
        /// The agent ids that it may submit under
        #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
        acts_as: Option<Vec<Pattern>>,
    },
    /// Delete one, revoking its credentials and cancelling its open requests
    Delete { name: Name },
    /// Make a link that enrols one device or browser, once
    Invite {
        name: Name,
        /// How long the credential works once the invite is redeemed
        #[arg(long, value_name = "DURATION", value_parser = parse_nonzero_seconds)]
        lifetime: Option<NonZeroU64>,
    },
    /// Issue a credential: an API key, and perhaps a way to sign
    Issue {
        name: Name,
        /// none, hmac or ed25519 [default: none, or ed25519 with --public-key]
        #[arg(long)]
        signing: Option<Signing>,
        /// An Ed25519 public key, in base64url
        #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
        public_key: Option<PublicKey>,
        /// What to call it in lists
        #[arg(long)]
        label: Option<Label>,
    },
    /// Revoke a credential; its votes stop counting
    Revoke {
        name: Name,
        /// The credential's id, or any part that is unique
        credential: String,
    },
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::List => {
                let header = ["NAME", "ROLES", "NAMESPACES", "ACTS AS", "CREDENTIALS"];
                options.print_collection::<PrincipalList, _>(header, principal_row).await
            }
            Self::Show { name } => {
                let response = options.user_client()?.get_principal(&name).await?;
                options.print(&response, print_principal)
            }
            Self::Set { name, roles, namespaces, acts_as } => {
                let client = options.signing_client()?;
                let spec = PrincipalSpec { roles, namespaces, acts_as };
                let change = client.put_principal(&name, &spec).await?;

                let roles = comma_list(&change.response.roles);
                let namespaces = comma_list(&change.response.namespaces);
                let message = format!("{name} is {roles} in the namespaces {namespaces}.");
                options.print_change(&client, &change, &message)
            }
            Self::Delete { name } => {
                let client = options.signing_client()?;
                let change = client.delete_principal(&name).await?;
                options.print_change(&client, &change, &format!("{name} is deleted."))
            }
            Self::Invite { name, lifetime } => {
                let client = options.signing_client()?;
                let change = client.create_invite(&name, &InviteSpec { lifetime }).await?;
                let message = format!("{name} opens this link, or gives it to `countersign login`.");
                options.print_change_with_details(&client, &change, &message, print_invite)
            }
            Self::Issue { name, signing, public_key, label } => {
                let client = options.signing_client()?;
                let signing = signing.or(public_key.map(|_| Signing::Ed25519));
                let spec = CredentialSpec { signing, public_key, label };
                let change = client.issue_credential(&name, &spec).await?;
                let message = format!("{name} has a new credential.");
                options.print_change_with_details(&client, &change, &message, print_issued_credential)
            }
            Self::Revoke { name, credential } => {
                let id = resolve_credential(options, &name, &credential).await?;
                let client = options.signing_client()?;
                let change = client.revoke_credential(&name, id).await?;
                options.print_change(&client, &change, &format!("The credential {id} is revoked."))
            }
        }
    }
}

async fn resolve_credential(options: &GlobalOptions, principal: &Name, part: &str) -> Result<Id> {
    if let Ok(id) = part.trim().parse() {
        return Ok(id);
    }
    let principal = options.user_client()?.get_principal(principal).await?;
    let ids = principal.credentials.iter().map(|credential| credential.id);
    partial_id::find_unique("credential", part, ids)
}

fn print_invite(invite: &IssuedInvite) -> Result<()> {
    FieldList::default().field("Invite", invite.url.expose()).field("Expires", invite.expires_at).print()?;
    if !stdout().is_terminal() {
        return Ok(());
    }

    qr_code::print(&invite.qr_code)?;
    if !invite.url.expose().starts_with("https:") {
        eprint_line("A phone can use this link only once the node has an HTTPS address as its public_url.");
    }
    Ok(())
}

pub fn print_issued_credential(issued: &IssuedCredential) -> Result<()> {
    FieldList::default()
        .field("Credential", issued.id)
        .field("API key", issued.api_key.expose())
        .optional("Secret", issued.secret.as_ref().map(Secret::expose))
        .print()?;
    print_line("Keep this now: it is not shown again.")
}

fn principal_row(principal: &PrincipalInfo) -> [String; 5] {
    let PrincipalInfo { name, roles, namespaces, acts_as, credentials } = principal;
    [
        name.to_string(),
        comma_list(roles),
        comma_list(namespaces),
        comma_list(acts_as),
        credentials.len().to_string(),
    ]
}

fn print_principal(principal: &PrincipalInfo) -> Result<()> {
    FieldList::default()
        .field("Principal", &principal.name)
        .field("Roles", comma_list(&principal.roles))
        .field("Namespaces", comma_list(&principal.namespaces))
        .field("Acts as", comma_list(&principal.acts_as))
        .print()?;
    print_line("")?;

    let header = ["CREDENTIAL", "STATE", "SIGNING", "LABEL", "ISSUED BY", "CREATED", "EXPIRES"];
    Table::new(header, principal.credentials.iter().map(credential_row)).print("credentials")
}

fn credential_row(credential: &CredentialInfo) -> [String; 7] {
    [
        credential.id.to_string(),
        credential.state.to_string(),
        credential.signing.to_string(),
        or_dash(credential.label.as_ref()),
        credential.issued_by.to_string(),
        credential.created_at.to_string(),
        or_dash(credential.expires_at),
    ]
}
