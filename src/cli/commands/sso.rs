//! `countersign sso`: manages a tenant's OpenID Connect provider, and the links of its subjects to principals.

use std::io::Read as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use countersign::client::Client;
use countersign::toml_file;
use countersign_core::api::{SsoInfo, SsoLinkBody, SsoMapping, SsoSpec};
use countersign_core::{Label, Name};

use crate::cli::GlobalOptions;
use crate::cli::duration::format_seconds;
use crate::cli::input::open_file_or_stdin;
use crate::cli::output::{eprint_line, print_line};
use crate::cli::table::{FieldList, Table, comma_list};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the provider, its mappings, and the voters who are not linked
    Show,
    /// Set the provider, or replace all of its settings
    Set {
        /// A TOML file with the fields of PUT /sso, or - for standard input
        file: PathBuf,
    },
    /// Stop new sign-ins. Those that exist last until they expire
    Delete,
    /// Have one of the provider's subjects sign in as an existing principal
    Link {
        name: Name,
        /// The `sub` of the person's ID tokens
        #[arg(allow_hyphen_values = true)]
        subject: Label,
        /// The provider's URL, in order to link before `sso set` [default: the tenant's provider]
        #[arg(long, value_name = "URL")]
        issuer: Option<Label>,
    },
    /// Remove a principal's link, and revoke the devices that signed in through it
    Unlink { name: Name },
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::Show => options.print(&options.user_client()?.get_sso().await?, print_settings),
            Self::Set { file } => {
                let spec = read_spec(&file).with_context(|| file.display().to_string())?;
                let client = options.signing_client()?;
                let change = client.put_sso(&spec).await?;
                options.print_change_with_details(
                    &client,
                    &change,
                    "Single sign-on is set.",
                    print_settings,
                )?;
                if change.proposal.is_none() {
                    warn_if_unusable(&client).await;
                }
                Ok(())
            }
            Self::Delete => {
                let client = options.signing_client()?;
                let change = client.delete_sso().await?;
                options.print_change(&client, &change, "Single sign-on is off.")
            }
            Self::Link { name, subject, issuer } => {
                let client = options.signing_client()?;
                let change =
                    client.link_sso(&name, &SsoLinkBody { subject: subject.clone(), issuer }).await?;
                options.print_change(&client, &change, &format!("The subject {subject} signs in as {name}, whose roles and groups now follow the token. It has no sso: principal any more."))
            }
            Self::Unlink { name } => {
                let client = options.signing_client()?;
                let change = client.unlink_sso(&name).await?;
                options.print_change(&client, &change, &format!("{name} is unlinked."))
            }
        }
    }
}

fn read_spec(path: &Path) -> Result<SsoSpec> {
    let mut text = String::new();
    open_file_or_stdin(path)?.take(MAX_FILE_BYTES).read_to_string(&mut text)?;
    toml_file::parse(&text)
}

/// The node does not call the provider until someone signs in, so a mistyped issuer would go unnoticed.
async fn warn_if_unusable(client: &Client) {
    let Ok(me) = client.whoami().await else { return };
    if let Err(error) = client.get_sso_provider(&me.tenant).await {
        eprint_line(format_args!("Warning: nobody can sign in yet, because {error}"));
    }
}

fn print_settings(sso: &SsoInfo) -> Result<()> {
    FieldList::default()
        .field("Issuer", &sso.issuer)
        .field("Client", &sso.client_id)
        .field("Secret", if sso.has_client_secret { "set" } else { "none" })
        .field("Redirect URI", &sso.redirect_uri)
        .field("Lifetime", format_seconds(sso.lifetime))
        .field("Scopes", comma_list(&sso.scopes))
        .field("Groups claim", &sso.groups_claim)
        .print()?;
    print_line("")?;
    let header = ["PROVIDER'S GROUP", "ROLES", "NAMESPACES", "GROUPS"];
    Table::new(header, sso.mappings.iter().map(mapping_row)).print("mappings")?;

    if sso.unlinked_voters.is_empty() {
        return Ok(());
    }
    print_line("")?;
    print_line(format_args!("These voters are not linked: {}.", comma_list(&sso.unlinked_voters)))?;
    print_line(
        "Each would be a second voter by signing in. Link them first: countersign sso link NAME SUBJECT",
    )
}

fn mapping_row(SsoMapping { group, roles, namespaces, groups }: &SsoMapping) -> [String; 4] {
    [
        group.to_string(),
        comma_list(roles.as_deref().unwrap_or_default()),
        comma_list(namespaces.as_deref().unwrap_or_default()),
        comma_list(groups.as_deref().unwrap_or_default()),
    ]
}
