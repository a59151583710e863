//! `countersign principals revoke`: revokes a credential, and settles which of its devices go on working.

use anyhow::Result;
use countersign_core::api::{CredentialInfo, PrincipalInfo};
use countersign_core::model::CredentialState;
use countersign_core::{Id, Name};

use super::lockout::confirm_if_locked_out;
use crate::cli::input::ask_yes_or_no;
use crate::cli::output::eprint_line;
use crate::cli::{GlobalOptions, partial_id};

pub async fn run(options: &GlobalOptions, name: &Name, credential: &str, keep: &[String]) -> Result<()> {
    let client = options.signing_client()?;
    let principal = client.get_principal(name).await?.value;
    let id = resolve_credential(&principal, credential)?;

    let mut keep =
        keep.iter().map(|part| resolve_credential(&principal, part)).collect::<Result<Vec<_>>>()?;
    let signer = client.whoami().await?.credential;
    if principal.revoked_with(id, &keep).iter().any(|device| device.id == signer) {
        eprint_line("The credential that you are signing with descends from this one, and is kept.");
        keep.push(signer);
    }
    ask_which_to_keep(&principal, id, &mut keep)?;

    let ending: Vec<_> =
        principal.revoked_with(id, &keep).iter().map(|device| device.id).chain([id]).collect();
    confirm_if_locked_out(&client, name, |owner| owner.credentials.retain(|held| !ending.contains(&held.id)))
        .await?;

    let change = client.revoke_credential(name, id, keep).await?;
    options.print_change(&client, &change, &format!("The credential {id} is revoked."))
}

/// A whole id is taken as it is, because a credential that ended long ago is not listed.
pub fn resolve_credential(principal: &PrincipalInfo, part: &str) -> Result<Id> {
    if let Ok(id) = part.trim().parse() {
        return Ok(id);
    }
    partial_id::find_unique("credential", part, principal.credentials.iter().map(|credential| credential.id))
}

/// Names each working device that would end with `id`. In a terminal, the user can keep it.
fn ask_which_to_keep(principal: &PrincipalInfo, id: Id, keep: &mut Vec<Id>) -> Result<()> {
    for device in principal.revoked_with(id, keep) {
        // Keeping a device also keeps those that it invited.
        let still_ends = principal.revoked_with(id, keep).iter().any(|other| other.id == device.id);
        if !still_ends || device.state != CredentialState::Active {
            continue;
        }
        eprint_line(format_args!("{} ends with it, unless it is named by --keep.", describe(device)));
        if ask_yes_or_no("Do you know this device, and want to keep it?")?.unwrap_or(false) {
            keep.push(device.id);
        }
    }
    Ok(())
}

fn describe(CredentialInfo { id, label, created_at, .. }: &CredentialInfo) -> String {
    format!("The device {} ({id}, added {created_at})", label.as_deref().unwrap_or("without a name"))
}
