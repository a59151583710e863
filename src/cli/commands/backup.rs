//! `countersign backup` and `restore`.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use countersign::operator::archive::BackupSummary;
use countersign::operator::{self, RestoredTenant, SavedBackup};
use countersign::server::config::Config;
use countersign_core::Name;
use countersign_core::api::{CredentialInfo, PrincipalInfo};
use countersign_core::model::CredentialState;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::cli::GlobalOptions;
use crate::cli::output::{eprint_line, print_json, print_line, print_lines};
use crate::cli::signals::TerminationSignals;
use crate::cli::table::{Table, comma_list};

pub async fn back_up(options: &GlobalOptions, config: &Config, file: &Path) -> Result<()> {
    let mut signals = TerminationSignals::catch()?;
    let progress = spinner("{spinner} {bytes} copied")?;
    let on_progress = |bytes| progress.inc(bytes as u64);
    let SavedBackup { path, summary } = tokio::select! {
        _ = signals.recv() => bail!("the backup was interrupted, and nothing was saved"),
        saved = operator::back_up(config, file, &on_progress) => saved?,
    };
    progress.finish_and_clear();
    print_summary(options, &path, &summary, &format!("Tenants backed up to {}", path.display()))
}

pub fn verify(options: &GlobalOptions, config: &Config, file: &Path) -> Result<()> {
    let summary = operator::verify_backup(config, file)?;
    print_summary(
        options,
        file,
        &summary,
        &format!("{} is whole, and was made at {}. Tenants", file.display(), summary.made_at),
    )
}

/// Fails if the backup leaves a tenant out. `lead` comes before the number of tenants.
fn print_summary(options: &GlobalOptions, path: &Path, summary: &BackupSummary, lead: &str) -> Result<()> {
    let BackupSummary { made_at, holds_master_key, tenants, damaged, .. } = summary;
    if options.json {
        let output = json!({
            "file": path.to_string_lossy(),
            "made_at": made_at,
            "holds_master_key": holds_master_key,
            "tenants": tenants,
            "damaged": damaged,
        });
        print_json(&output.to_string())?;
    } else if *holds_master_key {
        print_line(format_args!(
            "{lead}: {tenants}. It holds the master key, so guard it as you guard the node."
        ))?;
    } else {
        print_line(format_args!("{lead}: {tenants}. Restoring it takes the master key."))?;
    }

    ensure!(damaged.is_empty(), "these tenants are not in it: {}", damaged.join("; "));
    Ok(())
}

pub async fn restore(options: &GlobalOptions, config: &Config, file: &Path) -> Result<()> {
    let progress = spinner("{spinner} {pos} parts restored")?;
    let restored = operator::restore(config, file, &|| progress.inc(1)).await?;
    progress.finish_and_clear();

    for tenant in &restored.summary.damaged {
        eprint_line(format_args!("Not in the backup: {tenant}"));
    }
    print_restored(options, restored.summary.tenants, &restored.tenants)
}

pub async fn restore_tenant(
    options: &GlobalOptions,
    config: &Config,
    file: &Path,
    name: &Name,
) -> Result<()> {
    let mut signals = TerminationSignals::catch()?;
    let interrupted = Box::pin(async move {
        signals.recv().await;
    });
    let progress = spinner("{spinner} {pos} parts restored")?;
    let restored = operator::restore_tenant(config, file, name, &|| progress.inc(1), interrupted).await?;
    progress.finish_and_clear();
    print_restored(options, 1, &[restored])
}

fn print_restored(options: &GlobalOptions, count: usize, tenants: &[RestoredTenant]) -> Result<()> {
    const SILENT: &str = "What is restored is silent: it sends no webhook, push or peer message until you run \
        `countersign activate` with the same config. In a drill, do not run that.";

    // A credential that was revoked after the backup works again, so the operator has to review them all.
    let credentials = active_credentials(tenants);
    if options.json {
        let credentials: Vec<_> = credentials.iter().map(ActiveCredential::to_json).collect();
        eprint_line(SILENT);
        return print_json(&json!({"credentials": credentials, "awaiting_activation": true}).to_string());
    }

    print_lines([
        &format!("Tenants restored: {count}. Their open requests, allow grants and invites have been ended."),
        "Repeat any erasure, and any rotation of a signing key, that was made after the backup.",
        "These credentials work again, with these roles. Take away anew whatever was taken away since:",
    ])?;
    let header = ["TENANT", "PRINCIPAL", "ROLES", "CREDENTIAL", "LABEL"];
    Table::new(header, credentials.iter().map(ActiveCredential::to_row)).print("credentials")?;
    print_line(SILENT)
}

fn spinner(template: &str) -> Result<ProgressBar> {
    Ok(ProgressBar::new_spinner().with_style(ProgressStyle::with_template(template)?))
}

/// A credential that works after a restore.
struct ActiveCredential<'a> {
    tenant: &'a Name,
    principal: &'a PrincipalInfo,
    credential: &'a CredentialInfo,
}

fn active_credentials(tenants: &[RestoredTenant]) -> Vec<ActiveCredential<'_>> {
    let mut active = Vec::new();
    for tenant in tenants {
        for principal in &tenant.principals {
            for credential in &principal.credentials {
                if credential.state == CredentialState::Active {
                    active.push(ActiveCredential { tenant: &tenant.name, principal, credential });
                }
            }
        }
    }
    active
}

impl ActiveCredential<'_> {
    fn to_json(&self) -> serde_json::Value {
        json!({"tenant": self.tenant, "principal": self.principal.name, "id": self.credential.id.to_string()})
    }

    fn to_row(&self) -> [String; 5] {
        [
            self.tenant.to_string(),
            self.principal.name.to_string(),
            comma_list(&self.principal.roles),
            self.credential.id.to_string(),
            self.credential.label.as_deref().unwrap_or_default().to_owned(),
        ]
    }
}
