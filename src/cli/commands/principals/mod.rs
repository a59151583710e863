//! `countersign principals`: manages people and agents, with their credentials and invites.

mod lockout;
mod revoke;

use std::collections::BTreeMap;
use std::io::{IsTerminal as _, stdout};
use std::num::NonZeroU64;

use anyhow::Result;
use countersign_core::api::{
    CredentialInfo, CredentialSpec, InviteInfo, InviteList, InviteSpec, IssuedCredential, IssuedInvite,
    PrincipalInfo, PrincipalList, PrincipalSpec,
};
use countersign_core::base::PublicKey;
use countersign_core::model::{Role, Signing};
use countersign_core::{Label, Name, Pattern, Secret};

use self::lockout::confirm_if_locked_out;
use self::revoke::resolve_credential;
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
        /// The groups that rules can name as group:NAME
        #[arg(long, value_delimiter = ',', alias = "group")]
        groups: Option<Vec<Name>>,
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
    /// List the invites that can be redeemed
    Invites,
    /// Withdraw an invite
    Withdraw {
        /// The invite's id, or any part that is unique
        invite: String,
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
    /// Rename a credential
    Label {
        name: Name,
        /// The credential's id, or any part that is unique
        credential: String,
        label: Label,
    },
    /// Revoke a credential and the devices that it invited; their votes stop counting
    Revoke {
        name: Name,
        /// The credential's id, or any part that is unique
        credential: String,
        /// Devices that it invited and that are to go on working. The one that signs is always kept
        #[arg(long, value_name = "CREDENTIALS", value_delimiter = ',')]
        keep: Vec<String>,
    },
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::List => {
                let header = ["NAME", "ROLES", "NAMESPACES", "ACTS AS", "CREDENTIALS", "GROUPS"];
                options.print_collection::<PrincipalList, _>(header, principal_row).await
            }
            Self::Show { name } => {
                let response = options.user_client()?.get_principal(&name).await?;
                options.print(&response, print_principal)
            }
            Self::Set { name, roles, namespaces, acts_as, groups } => {
                let client = options.signing_client()?;
                let spec = PrincipalSpec { roles, namespaces, acts_as, groups };
                let edit = |owner: &mut PrincipalInfo| {
                    owner.roles = spec.roles.clone();
                    owner.namespaces = spec.namespaces.clone().unwrap_or(vec![Pattern::ANY]);
                };
                confirm_if_locked_out(&client, &name, edit).await?;
                let change = client.put_principal(&name, &spec).await?;

                let roles = comma_list(&change.response.roles);
                let namespaces = comma_list(&change.response.namespaces);
                let message = format!("{name} is {roles} in the namespaces {namespaces}.");
                options.print_change(&client, &change, &message)
            }
            Self::Delete { name } => {
                let client = options.signing_client()?;
                confirm_if_locked_out(&client, &name, |owner| owner.credentials.clear()).await?;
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
            Self::Invites => {
                let header = ["INVITE", "FOR", "MADE BY", "EXPIRES"];
                options.print_collection::<InviteList, _>(header, invite_row).await
            }
            Self::Withdraw { invite } => withdraw_invite(options, &invite).await,
            Self::Label { name, credential, label } => {
                let client = options.signing_client()?;
                let id = resolve_credential(&client.get_principal(&name).await?.value, &credential)?;
                let change = client.label_credential(&name, id, label).await?;
                options.print_change(&client, &change, &format!("The credential {id} is renamed."))
            }
            Self::Revoke { name, credential, keep } => revoke::run(options, &name, &credential, &keep).await,
        }
    }
}

async fn withdraw_invite(options: &GlobalOptions, part: &str) -> Result<()> {
    let client = options.signing_client()?;
    let pages = client.list_all::<InviteList>().await?;
    let invites = pages.iter().flat_map(|page| &page.invites);
    let holders: BTreeMap<_, _> = invites.map(|invite| (invite.id, &invite.principal)).collect();

    let id = partial_id::find_unique("invite", part, holders.keys().copied())?;
    let change = client.withdraw_invite(holders[&id], id).await?;
    options.print_change(&client, &change, &format!("The invite for {} is withdrawn.", holders[&id]))
}

fn invite_row(InviteInfo { id, principal, created_by, expires_at, .. }: &InviteInfo) -> [String; 4] {
    [id.to_string(), principal.to_string(), created_by.to_string(), expires_at.to_string()]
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

fn principal_row(principal: &PrincipalInfo) -> [String; 6] {
    let PrincipalInfo { name, roles, namespaces, acts_as, groups, suspended, credentials, .. } = principal;
    [
        name.to_string(),
        comma_list(roles) + if *suspended { " (suspended)" } else { "" },
        comma_list(namespaces),
        comma_list(acts_as),
        credentials.len().to_string(),
        comma_list(groups),
    ]
}

fn print_principal(principal: &PrincipalInfo) -> Result<()> {
    FieldList::default()
        .field("Principal", &principal.name)
        .field("Roles", comma_list(&principal.roles))
        .field("Namespaces", comma_list(&principal.namespaces))
        .field("Acts as", comma_list(&principal.acts_as))
        .field("Groups", comma_list(&principal.groups))
        .optional(
            "Signs in as",
            principal.sso.as_ref().map(|sso| format!("{} at {}", sso.subject, sso.issuer)),
        )
        .optional("Suspended", principal.suspended.then_some("yes"))
        .print()?;
    print_line("")?;

    let header = ["CREDENTIAL", "STATE", "SIGNING", "LABEL", "ISSUED BY", "CREATED", "EXPIRES"];
    Table::new(header, principal.credentials.iter().map(credential_row)).print("credentials")
}

fn credential_row(credential: &CredentialInfo) -> [String; 7] {
    [
        credential.id.to_string(),
        credential.state.to_string()
            + if credential.outlived.is_some() { ", outlived its inviter" } else { "" },
        credential.signing.to_string(),
        or_dash(credential.label.as_ref()),
        credential.issued_by.to_string(),
        credential.created_at.to_string(),
        or_dash(credential.expires_at),
    ]
}
