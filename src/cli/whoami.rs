//! `whoami`

use anyhow::Result;

use super::Context;
use super::table::{Fields, list};

pub async fn run(context: &Context) -> Result<()> {
    let client = context.reader()?;
    context.print(&client.me().await?, |me| {
        Fields::default()
            .with("Principal", &me.principal)
            .with("Tenant", &me.tenant)
            .with("Roles", list(&me.roles))
            .with("Namespaces", list(&me.namespaces))
            .with("Credential", me.credential)
            .with("Signing", me.signing)
            .with("Node", client.url())
            .print()
    })
}
