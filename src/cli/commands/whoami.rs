//! `countersign whoami`: shows the principal and the credential that commands will use.

use anyhow::Result;

use crate::cli::GlobalOptions;
use crate::cli::table::{FieldList, comma_list};

pub async fn run(options: &GlobalOptions) -> Result<()> {
    let client = options.user_client()?;
    let response = client.whoami().await?;
    options.print(&response, |me| {
        FieldList::default()
            .field("Principal", &me.principal)
            .field("Tenant", &me.tenant)
            .field("Roles", comma_list(&me.roles))
            .field("Namespaces", comma_list(&me.namespaces))
            .optional("Suspended", me.suspended.then_some("yes"))
            .field("Credential", me.credential)
            .field("Signing", me.signing)
            .field("Node", client.url())
            .print()
    })
}
