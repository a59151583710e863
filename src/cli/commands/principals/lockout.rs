//! Warns before a change after which no owner could sign.

use anyhow::{Result, ensure};
use countersign::client::Client;
use countersign_core::Name;
use countersign_core::api::{PrincipalInfo, PrincipalQuery};
use countersign_core::model::Role;

use crate::cli::input::ask_yes_or_no;
use crate::cli::output::eprint_line;

/// `change` edits the principal `name` as the change would. In a terminal, the user must confirm a lockout.
pub async fn confirm_if_locked_out(
    client: &Client,
    name: &Name,
    change: impl FnOnce(&mut PrincipalInfo),
) -> Result<()> {
    // Only an owner may list the owners, and only an owner can lock them out.
    let query = PrincipalQuery { role: Some(Role::Owner), ..PrincipalQuery::default() };
    let Ok(response) = client.list_principals(&query).await else { return Ok(()) };
    let mut owners = response.value;

    let Some(changed) = owners.principals.iter_mut().find(|owner| owner.name == *name) else { return Ok(()) };
    change(changed);
    if owners.next.is_some() || owners.principals.iter().any(PrincipalInfo::is_owner_who_can_sign) {
        return Ok(());
    }

    eprint_line(
        "Warning: after this, no owner can sign. Only `countersign recover` on the node's machine would let one back in.",
    );
    ensure!(ask_yes_or_no("Go on?")?.unwrap_or(true), "nothing was changed");
    Ok(())
}
