//! `principals`, with their credentials and invites.

use std::num::NonZeroU64;

use anyhow::Result;
use countersign_core::identity::wire::{
    CredentialInfo, CredentialSpec, InviteSpec, IssuedCredential, PrincipalInfo, PrincipalList,
    PrincipalSpec, Signing,
};
use countersign_core::identity::{PublicKey, Role};
use countersign_core::{Label, Name, Pattern, Secret};

use super::duration::some_time;
use super::output::say;
use super::table::{Fields, Table, list};
use super::{Context, fragment};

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
        #[arg(long, value_name = "DURATION", value_parser = some_time)]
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
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::List => {
                let header = ["NAME", "ROLES", "NAMESPACES", "ACTS AS", "CREDENTIALS"];
                context.print_all::<PrincipalList, _>(header, row).await
            }
            Self::Show { name } => context.print(&context.reader()?.principal(&name).await?, show),
            Self::Set { name, roles, namespaces, acts_as } => {
                let client = context.signer()?;
                let change =
                    client.put_principal(&name, &PrincipalSpec { roles, namespaces, acts_as }).await?;
                let set = &change.reply;
                let done =
                    format!("{name} is {} in the namespaces {}.", list(&set.roles), list(&set.namespaces));
                context.print_change(&client, &change, &done, |_| Ok(()))
            }
            Self::Delete { name } => {
                let (client, done) = (context.signer()?, format!("{name} is deleted."));
                context.print_change(&client, &client.delete_principal(&name).await?, &done, |()| Ok(()))
            }
            Self::Invite { name, lifetime } => {
                let client = context.signer()?;
                let change = client.invite(&name, &InviteSpec { lifetime }).await?;
                let done = format!("{name} opens this link, or gives it to `countersign login`.");
                context.print_change(&client, &change, &done, |invite| {
                    Fields::default()
                        .with("Invite", invite.url.expose())
                        .with("Expires", invite.expires_at)
                        .print()
                })
            }
            Self::Issue { name, signing, public_key, label } => {
                let client = context.signer()?;
                let signing = signing.or(public_key.map(|_| Signing::Ed25519));
                let change =
                    client.issue_credential(&name, &CredentialSpec { signing, public_key, label }).await?;
                context.print_change(&client, &change, &format!("{name} has a new credential."), show_issued)
            }
            Self::Revoke { name, credential } => {
                let id = match credential.trim().parse() {
                    Ok(id) => id,
                    Err(_) => {
                        let principal = context.reader()?.principal(&name).await?;
                        fragment::pick(
                            "credential",
                            &credential,
                            principal.credentials.iter().map(|held| held.id),
                        )?
                    }
                };
                let (client, done) = (context.signer()?, format!("The credential {id} is revoked."));
                context.print_change(&client, &client.revoke_credential(&name, id).await?, &done, |()| Ok(()))
            }
        }
    }
}

pub fn show_issued(issued: &IssuedCredential) -> Result<()> {
    Fields::default()
        .with("Credential", issued.id)
        .with("API key", issued.api_key.expose())
        .maybe("Secret", issued.secret.as_ref().map(Secret::expose))
        .print()?;
    say("Keep this now: it is not shown again.")
}

fn row(principal: &PrincipalInfo) -> [String; 5] {
    let PrincipalInfo { name, roles, namespaces, acts_as, credentials } = principal;
    [name.to_string(), list(roles), list(namespaces), list(acts_as), credentials.len().to_string()]
}

fn show(principal: &PrincipalInfo) -> Result<()> {
    Fields::default()
        .with("Principal", &principal.name)
        .with("Roles", list(&principal.roles))
        .with("Namespaces", list(&principal.namespaces))
        .with("Acts as", list(&principal.acts_as))
        .print()?;
    say("")?;
    let row = |credential: &CredentialInfo| {
        let CredentialInfo { id, state, signing, label, issued_by, created_at, expires_at, .. } = credential;
        let (id, state, signing) = (id.to_string(), state.to_string(), signing.to_string());
        [id, state, signing, list(label), issued_by.to_string(), created_at.to_string(), list(expires_at)]
    };
    let header = ["CREDENTIAL", "STATE", "SIGNING", "LABEL", "ISSUED BY", "CREATED", "EXPIRES"];
    Table::new(header, principal.credentials.iter().map(row)).print("credentials")
}
