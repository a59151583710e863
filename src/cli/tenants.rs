//! `tenants`

use anyhow::Result;
use countersign_core::Name;
use countersign_core::identity::wire::{QuotaSpec, TenantInfo, TenantList, TenantSpec};
use countersign_core::time::parse_duration;

use super::Context;
use super::duration::span;
use super::output::say;
use super::principals::show_issued;
use super::table::{Fields, list};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List tenants
    List,
    /// Show one's settings and usage
    Show { name: Name },
    /// Create one, or change the settings that are given
    Set(Set),
    /// Delete one, with all its data
    Delete { name: Name },
}

#[derive(clap::Args)]
pub struct Set {
    name: Name,
    /// The most pending requests
    #[arg(long, value_name = "N")]
    pending: Option<u64>,
    /// The most pending requests of one agent
    #[arg(long, value_name = "N")]
    pending_per_agent: Option<u64>,
    /// The most open streams
    #[arg(long, value_name = "N")]
    subscribers: Option<u64>,
    /// The most submits in a second
    #[arg(long, value_name = "N")]
    submits_per_second: Option<u64>,
    /// The most bytes stored
    #[arg(long, value_name = "N")]
    stored_bytes: Option<u64>,
    /// How long closed requests are kept, at least 7d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retain: Option<u64>,
    /// The shard to place it in, or move it to
    #[arg(long, value_name = "N")]
    shard: Option<u32>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::List => {
                context
                    .print_all::<TenantList, _>(
                        ["NAME", "SHARD", "PENDING", "REQUESTS", "BYTES", "ERROR"],
                        row,
                    )
                    .await
            }
            Self::Show { name } => context.print(&context.reader()?.tenant(&name).await?, show),
            Self::Set(set) => set.run(context).await,
            Self::Delete { name } => {
                let (client, done) = (context.signer()?, format!("The tenant {name} is deleted."));
                context.print_change(&client, &client.delete_tenant(&name).await?, &done, |()| Ok(()))
            }
        }
    }
}

impl Set {
    async fn run(self, context: &Context) -> Result<()> {
        let Self {
            name,
            pending,
            pending_per_agent,
            subscribers,
            submits_per_second,
            stored_bytes,
            retain,
            shard,
        } = self;
        let quotas = QuotaSpec { pending, pending_per_agent, subscribers, submits_per_second, stored_bytes };
        let spec = TenantSpec { quotas: (quotas != QuotaSpec::default()).then_some(quotas), retain, shard };
        let client = context.signer()?;
        let change = client.put_tenant(&name, &spec).await?;
        let done = match change.reply.moving_to {
            Some(to) => format!(
                "The tenant {name} is moving to shard {to}: follow it with `countersign tenants show`."
            ),
            None => format!("The tenant {name} is set, in shard {}.", change.reply.shard),
        };
        context.print_change(&client, &change, &done, |tenant| match &tenant.owner {
            Some(owner) => say(
                "It is new or unused, so its owner, admin, gets this credential in place of any earlier one:",
            )
            .and_then(|()| show_issued(owner)),
            None => Ok(()),
        })
    }
}

fn place(tenant: &TenantInfo) -> String {
    tenant.moving_to.map_or(tenant.shard.to_string(), |to| format!("{}, moving to {to}", tenant.shard))
}

fn row(tenant: &TenantInfo) -> [String; 6] {
    let usage = tenant.usage.as_ref();
    [
        tenant.name.to_string(),
        place(tenant),
        list(usage.map(|usage| usage.pending)),
        list(usage.map(|usage| usage.requests)),
        list(usage.map(|usage| usage.stored_bytes)),
        list(&tenant.error),
    ]
}

fn show(tenant: &TenantInfo) -> Result<()> {
    let (quotas, usage) = (&tenant.quotas, tenant.usage.as_ref());
    Fields::default()
        .with("Tenant", &tenant.name)
        .with("Id", tenant.id)
        .maybe("Error", tenant.error.as_ref())
        .with("Shard", place(tenant))
        .with("Retains", tenant.retain.map_or("for ever".into(), span))
        .maybe("Pending", usage.map(|usage| usage.pending))
        .maybe("Requests", usage.map(|usage| usage.requests))
        .maybe("Stored bytes", usage.map(|usage| usage.stored_bytes))
        .maybe("Audit entries", usage.map(|usage| usage.audit_entries))
        .with("Quotas", format_args!("{} pending", quotas.pending))
        .with("", format_args!("{} pending per agent", quotas.pending_per_agent))
        .with("", format_args!("{} subscribers", quotas.subscribers))
        .maybe("", quotas.submits_per_second.map(|most| format!("{most} submits per second")))
        .maybe("", quotas.stored_bytes.map(|most| format!("{most} stored bytes")))
        .print()
}
