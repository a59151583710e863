//! `backup`, `restore` and `recover`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use countersign_core::Name;
use countersign_core::identity::CredentialState;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::Context;
use super::output::{self, note, say};
use super::table::{Table, list};
use crate::operator;
use crate::server::config::Config;

#[derive(clap::Args)]
pub struct Settings {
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
        #[command(flatten)]
        settings: Settings,
    },
    /// Fill an empty data folder from a backup
    Restore {
        /// What `backup` saved
        file: PathBuf,
        #[command(flatten)]
        settings: Settings,
    },
    /// Invite an owner of a tenant that is locked out, by the master key
    Recover {
        tenant: Name,
        /// Which owner [default: the oldest]
        #[arg(long)]
        owner: Option<Name>,
        #[command(flatten)]
        settings: Settings,
    },
}

fn spinner(template: &str) -> Result<ProgressBar> {
    Ok(ProgressBar::new_spinner().with_style(ProgressStyle::with_template(template)?))
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (Self::Backup { settings, .. } | Self::Restore { settings, .. } | Self::Recover { settings, .. }) =
            &self;
        let config = Config::load(settings.config.as_deref(), std::env::vars_os())?;
        match self {
            Self::Backup { file, .. } => {
                let bar = spinner("{spinner} {bytes} copied")?;
                let (file, contents) =
                    operator::back_up(&config, &file, |bytes| bar.inc(bytes as u64)).await?;
                bar.finish_and_clear();
                let key = if config.key_file.is_some() {
                    "Restoring it takes the master key"
                } else {
                    "It holds the master key"
                };
                match context.json {
                    true => output::json(
                        &json!({"file": file.to_string_lossy(), "tenants": contents.tenants, "damaged": contents.damaged}).to_string(),
                    )?,
                    false => say(format_args!(
                        "Tenants backed up to {}: {}. {key}.",
                        file.display(),
                        contents.tenants
                    ))?,
                }
                ensure!(
                    contents.damaged.is_empty(),
                    "these tenants are not in it: {}",
                    contents.damaged.join("; ")
                );
                Ok(())
            }
            Self::Restore { file, .. } => {
                let bar = spinner("{spinner} {pos} parts restored")?;
                let (contents, revived) = operator::restore(&config, &file, || bar.inc(1)).await?;
                bar.finish_and_clear();
                contents.damaged.iter().for_each(|tenant| note(format_args!("Not in the backup: {tenant}")));
                let mut rows = Vec::new();
                for (tenant, principal) in revived
                    .iter()
                    .flat_map(|(tenant, all)| all.iter().map(move |principal| (tenant, principal)))
                {
                    let active = principal
                        .credentials
                        .iter()
                        .filter(|credential| credential.state == CredentialState::Active);
                    rows.extend(active.map(|it| {
                        [
                            tenant.to_string(),
                            principal.name.to_string(),
                            list(&principal.roles),
                            it.id.to_string(),
                            it.label.as_deref().unwrap_or("").into(),
                        ]
                    }));
                }
                if context.json {
                    let row = |[tenant, principal, _, id, _]: [String; 5]| json!({"tenant": tenant, "principal": principal, "id": id});
                    return output::json(
                        &json!({"credentials": rows.into_iter().map(row).collect::<Vec<_>>()}).to_string(),
                    );
                }
                say(format_args!(
                    "Tenants restored: {}. Their open requests, allow grants and invites have been ended.",
                    contents.tenants
                ))?;
                say(
                    "These credentials work again, with these roles. Take away anew whatever was taken away since:",
                )?;
                Table::new(["TENANT", "PRINCIPAL", "ROLES", "CREDENTIAL", "LABEL"], rows).print("credentials")
            }
            Self::Recover { tenant, owner, .. } => {
                let recovered = operator::recover(&config, tenant, owner).await?;
                if context.json {
                    return output::json(&serde_json::to_string(&recovered)?);
                }
                note(format_args!(
                    "This invite is for {}. It is good once, for 24 hours, and is in the audit log.",
                    recovered.principal
                ));
                say(recovered.url.expose())
            }
        }
    }
}
