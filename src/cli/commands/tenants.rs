//! `countersign tenants`: manages tenants, with their quotas and their placement in shards.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use countersign_core::Name;
use countersign_core::api::{QuotaSpec, TenantInfo, TenantList, TenantSpec};
use countersign_core::base::time::parse_duration;

use super::policy::PolicyFile;
use super::principals::print_issued_credential;
use crate::cli::GlobalOptions;
use crate::cli::duration::format_seconds;
use crate::cli::output::{eprint_line, print_line};
use crate::cli::table::{FieldList, or_dash};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List tenants
    List,
    /// Show one's settings and usage
    Show { name: Name },
    /// Create one, or change the settings that are given
    Set(SetArgs),
    /// Delete one, with all its data
    Delete { name: Name },
}

#[derive(clap::Args)]
pub struct SetArgs {
    name: Name,
    /// The most pending requests
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pending: Option<u64>,
    /// The most pending requests of one agent
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pending_per_agent: Option<u64>,
    /// The most open streams
    #[arg(long, value_name = "N", value_parser = parse_count)]
    subscribers: Option<u64>,
    /// The most submits in a second, or none for no limit. 0 refuses every submit
    #[arg(long, value_name = "N", value_parser = parse_count_limit)]
    submits_per_second: Option<Limit>,
    /// The most bytes stored, or none
    #[arg(long, value_name = "N", value_parser = parse_count_limit)]
    stored_bytes: Option<Limit>,
    /// How long closed requests are kept, at least 7d, or none to keep them for ever
    #[arg(long, value_name = "DURATION", value_parser = parse_duration_limit)]
    retain: Option<Limit>,
    /// The shard to place it in, or move it to
    #[arg(long, value_name = "N")]
    shard: Option<u32>,
    /// The policy that it starts with. A tenant that is in use keeps its own
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

/// The value of a setting that can be unset. The alias keeps clap from making the flag's value optional.
type Limit = Option<u64>;

/// The word that unsets a [`Limit`].
const NO_LIMIT: &str = "none";

fn parse_count(text: &str) -> Result<u64> {
    text.parse().context("use a whole number: this quota cannot be unset")
}

fn parse_count_limit(text: &str) -> Result<Limit> {
    if text.eq_ignore_ascii_case(NO_LIMIT) {
        return Ok(None);
    }
    Ok(Some(text.parse().context("use a whole number, or none")?))
}

fn parse_duration_limit(text: &str) -> Result<Limit> {
    if text.eq_ignore_ascii_case(NO_LIMIT) {
        return Ok(None);
    }
    Ok(Some(parse_duration(text).context("use a duration such as 90d, or none to keep requests for ever")?))
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::List => {
                let header = ["NAME", "SHARD", "PENDING", "REQUESTS", "BYTES", "ERROR"];
                options.print_collection::<TenantList, _>(header, tenant_row).await
            }
            Self::Show { name } => {
                let response = options.user_client()?.get_tenant(&name).await?;
                options.print(&response, print_tenant)
            }
            Self::Set(args) => args.run(options).await,
            Self::Delete { name } => {
                let client = options.signing_client()?;
                let change = client.delete_tenant(&name).await?;
                options.print_change(&client, &change, &format!("The tenant {name} is deleted."))
            }
        }
    }
}

impl SetArgs {
    async fn run(self, options: &GlobalOptions) -> Result<()> {
        let name = &self.name;
        let spec = self.to_spec()?;
        let client = options.signing_client()?;
        let change = client.put_tenant(name, &spec).await?;
        if let Some(warning) = &change.response.warning {
            eprint_line(format_args!("Warning: {warning}."));
        }

        let message = match change.response.moving_to {
            Some(target) => format!(
                "The tenant {name} is moving to shard {target}: follow it with `countersign tenants show`."
            ),
            None => format!("The tenant {name} is set, in shard {}.", change.response.shard),
        };
        options.print_change_with_details(&client, &change, &message, print_owner_credential)
    }

    fn to_spec(&self) -> Result<TenantSpec> {
        let quotas = QuotaSpec {
            pending: self.pending,
            pending_per_agent: self.pending_per_agent,
            subscribers: self.subscribers,
            submits_per_second: self.submits_per_second,
            stored_bytes: self.stored_bytes,
        };
        let changes_quotas = quotas != QuotaSpec::default();
        let policy = self.policy.as_deref().map(PolicyFile::load).transpose()?.map(|file| file.text);
        Ok(TenantSpec {
            quotas: changes_quotas.then_some(quotas),
            retain: self.retain,
            shard: self.shard,
            policy,
        })
    }
}

fn print_owner_credential(tenant: &TenantInfo) -> Result<()> {
    let Some(credential) = &tenant.owner else { return Ok(()) };
    print_line(
        "It is new or unused, so its owner, admin, gets this credential in place of any earlier one:",
    )?;
    print_issued_credential(credential)
}

fn describe_shard(tenant: &TenantInfo) -> String {
    match tenant.moving_to {
        Some(target) => format!("{}, moving to {target}", tenant.shard),
        None => tenant.shard.to_string(),
    }
}

fn tenant_row(tenant: &TenantInfo) -> [String; 6] {
    let usage = tenant.usage.as_ref();
    [
        tenant.name.to_string(),
        describe_shard(tenant),
        or_dash(usage.map(|usage| usage.pending)),
        or_dash(usage.map(|usage| usage.requests)),
        or_dash(usage.map(|usage| usage.stored_bytes)),
        or_dash(tenant.error.as_ref()),
    ]
}

fn print_tenant(tenant: &TenantInfo) -> Result<()> {
    let quotas = &tenant.quotas;
    let usage = tenant.usage.as_ref();
    FieldList::default()
        .field("Tenant", &tenant.name)
        .field("Id", tenant.id)
        .optional("Error", tenant.error.as_ref())
        .field("Shard", describe_shard(tenant))
        .field("Retains", tenant.retain.map_or("for ever".into(), format_seconds))
        .optional("Pending", usage.map(|usage| usage.pending))
        .optional("Requests", usage.map(|usage| usage.requests))
        .optional("Stored bytes", usage.map(|usage| usage.stored_bytes))
        .optional("Audit entries", usage.map(|usage| usage.audit_entries))
        .field("Quotas", format_args!("{} pending", quotas.pending))
        .field("", format_args!("{} pending per agent", quotas.pending_per_agent))
        .field("", format_args!("{} subscribers", quotas.subscribers))
        .optional("", quotas.submits_per_second.map(|limit| format!("{limit} submits per second")))
        .optional("", quotas.stored_bytes.map(|limit| format!("{limit} stored bytes")))
        .print()
}
