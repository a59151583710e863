//! `countersign backup`, `restore`, `activate`, `compact`, `recover` and `rotate-signing-keys`, which use the node's
//! config and master key.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use countersign::operator::{self, SigningKeyAction, SigningKeyOutcome};
use countersign::server::config::Config;
use countersign_core::Name;
use countersign_core::api::peer_warning;
use serde_json::json;

use super::backup;
use crate::cli::GlobalOptions;
use crate::cli::output::{eprint_line, print_json, print_line};
use crate::cli::table::comma_list;

#[derive(clap::Args)]
pub struct NodeArgs {
    /// The node's config, as for `serve`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy a running node, or its whole cluster, to a file
    Backup {
        /// Where to save it. An earlier backup there is replaced once this one is whole
        file: PathBuf,
        /// Make no backup, but check offline that this file is a whole one
        #[arg(long)]
        verify: bool,
        #[command(flatten)]
        node: NodeArgs,
    },
    /// Fill an empty data folder from a backup, or bring one deleted tenant back
    Restore {
        /// What `backup` saved
        file: PathBuf,
        /// Restore only this tenant, into the running node or its cluster
        #[arg(long, value_name = "NAME")]
        tenant: Option<Name>,
        #[command(flatten)]
        node: NodeArgs,
    },
    /// Let a restored node or tenant send webhooks, pushes and peer messages
    Activate {
        /// Only this tenant
        #[arg(long, value_name = "NAME")]
        tenant: Option<Name>,
        #[command(flatten)]
        node: NodeArgs,
    },
    /// Rewrite the files of a running node, or of its whole cluster, under fresh keys
    ///
    /// This removes what was erased or deleted, gives its space back, and finishes a change of master key.
    Compact {
        #[command(flatten)]
        node: NodeArgs,
    },
    /// Invite an owner of a tenant that is locked out, by the master key
    Recover {
        tenant: Name,
        /// Which owner [default: the oldest]
        #[arg(long)]
        owner: Option<Name>,
        #[command(flatten)]
        node: NodeArgs,
    },
    /// Give every tenant a new signing key, by the master key
    RotateSigningKeys {
        /// Only this tenant
        tenant: Option<Name>,
        /// Stop listing the old keys at once, so that tool servers refuse the receipts that they signed
        #[arg(long)]
        leaked: bool,
        /// Go ahead although tenants have peers, which must then pin the new keys
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        node: NodeArgs,
    },
}

impl NodeArgs {
    fn load_config(&self) -> Result<Config> {
        Config::load(self.config.as_deref(), std::env::vars_os())
    }
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::Backup { file, verify: true, node } => backup::verify(options, &node.load_config()?, &file),
            Self::Backup { file, node, .. } => backup::back_up(options, &node.load_config()?, &file).await,
            Self::Restore { file, tenant: Some(name), node } => {
                backup::restore_tenant(options, &node.load_config()?, &file, &name).await
            }
            Self::Restore { file, node, .. } => backup::restore(options, &node.load_config()?, &file).await,
            Self::Activate { tenant, node } => activate(options, &node.load_config()?, tenant).await,
            Self::Compact { node } => compact(options, &node.load_config()?).await,
            Self::Recover { tenant, owner, node } => {
                recover(options, &node.load_config()?, tenant, owner).await
            }
            Self::RotateSigningKeys { tenant, leaked, yes, node } => {
                let config = node.load_config()?;
                if !yes {
                    ensure_no_peers(&config, tenant.clone()).await?;
                }
                rotate_signing_keys(options, &config, tenant, leaked).await
            }
        }
    }
}

async fn activate(options: &GlobalOptions, config: &Config, only: Option<Name>) -> Result<()> {
    let activated = operator::activate(config, only).await?;
    if options.json {
        return print_json(&json!({"activated": activated}).to_string());
    }
    match activated.len() {
        0 => print_line("Nothing was waiting to be activated."),
        count => print_line(format_args!(
            "Tenants activated: {count}. They now send webhooks, pushes and peer messages."
        )),
    }
}

async fn compact(options: &GlobalOptions, config: &Config) -> Result<()> {
    let nodes =
        operator::compact(config, |node| eprint_line(format_args!("Node {node} is compacted."))).await?;
    if options.json {
        return print_json(&json!({"nodes": nodes}).to_string());
    }
    print_line("Every replica has been rewritten under fresh keys.")?;
    if !config.old_key_files.is_empty() {
        print_line(
            "No file of the cluster is under an old master key now. Only older backups need those keys.",
        )?;
    }
    Ok(())
}

async fn recover(options: &GlobalOptions, config: &Config, tenant: Name, owner: Option<Name>) -> Result<()> {
    let invite = operator::recover(config, tenant, owner).await?;
    if options.json {
        return print_json(&serde_json::to_string(&invite)?);
    }
    eprint_line(format_args!(
        "This invite is for {}. It is good once, for 24 hours, and is in the audit log.",
        invite.principal
    ));
    print_line(invite.url.expose())
}

/// Warns of each tenant whose links a rotation would interrupt, and fails if there may be any.
async fn ensure_no_peers(config: &Config, only: Option<Name>) -> Result<()> {
    let mut has_warned = false;
    let warn = |SigningKeyOutcome { tenant, peers, error, .. }| {
        let unknown = error.map(|error| format!("Its peers cannot be listed: {error}"));
        if let Some(warning) = unknown.or_else(|| peer_warning(&peers)) {
            eprint_line(format_args!("{tenant}: {warning}"));
            has_warned = true;
        }
        Ok(())
    };
    operator::for_signing_keys(config, only, SigningKeyAction::ListPeers, warn).await?;

    ensure!(!has_warned, "nothing was rotated: tell these tenants, and run this again with --yes");
    Ok(())
}

/// Each key is printed as soon as it is known, so that a later failure does not hide what has changed.
async fn rotate_signing_keys(
    options: &GlobalOptions,
    config: &Config,
    only: Option<Name>,
    leaked: bool,
) -> Result<()> {
    let mut failed = Vec::new();
    let print = |outcome: SigningKeyOutcome| {
        let SigningKeyOutcome { tenant, public_key, peers, error } = &outcome;
        if error.is_some() {
            failed.push(tenant.clone());
        }
        match public_key {
            _ if options.json => print_json(&serde_json::to_string(&outcome)?),
            Some(key) if peers.is_empty() => print_line(format_args!("{tenant}: {key}")),
            Some(key) => print_line(format_args!("{tenant}: {key} (send it to {})", comma_list(peers))),
            None => print_line(format_args!("{tenant}: failed: {}", error.as_deref().unwrap_or_default())),
        }
    };
    operator::for_signing_keys(config, only, SigningKeyAction::Rotate { leaked }, print).await?;

    ensure!(
        failed.is_empty(),
        "these tenants may still have their old keys, so run this again for each: {}",
        comma_list(&failed)
    );
    Ok(())
}
