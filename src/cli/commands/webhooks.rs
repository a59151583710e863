//! `countersign webhooks`: manages the URLs that a tenant's notifications are posted to.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use countersign_core::api::{RotateSecretBody, WebhookInfo, WebhookList, WebhookSpec};
use countersign_core::base::time::parse_duration;
use countersign_core::model::{AuditEvent, Detail, Format};
use countersign_core::{Name, Secret};

use crate::cli::GlobalOptions;
use crate::cli::output::print_line;
use crate::cli::table::{comma_list, or_dash};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List webhooks
    List,
    /// Create one, or replace all of its settings
    Set {
        name: Name,
        /// Where to post
        url: String,
        /// Such as APPROVAL_REQUEST_CREATED [default: all, or for Slack those that need a person]
        #[arg(long, value_delimiter = ',', alias = "event")]
        events: Option<Vec<AuditEvent>>,
        /// standard or slack
        #[arg(long)]
        format: Option<Format>,
        /// metadata, or call to add the action, agent, amount and description [default: metadata]
        #[arg(long)]
        detail: Option<Detail>,
        /// A header to send; may be repeated
        #[arg(long = "header", value_name = "NAME: VALUE")]
        headers: Vec<String>,
    },
    /// Replace one's signing secret. Messages carry both signatures for a while
    Rotate {
        name: Name,
        /// How long the old secret goes on signing [default: 1d]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        overlap: Option<u64>,
    },
    /// Send one a test message
    Test { name: Name },
    /// Delete one
    Delete { name: Name },
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::List => {
                let header = ["NAME", "FORMAT", "TO", "HEADERS", "EVENTS"];
                options.print_collection::<WebhookList, _>(header, webhook_row).await
            }
            Self::Set { name, url, events, format, detail, headers } => {
                let headers = Some(parse_headers(&headers)?);
                let spec = WebhookSpec { url: url.into(), events, format, headers, detail };
                let client = options.signing_client()?;
                let change = client.put_webhook(&name, &spec).await?;
                let message = format!("The webhook {name} is set.");
                options.print_change_with_details(&client, &change, &message, print_signing_secret)
            }
            Self::Rotate { name, overlap } => {
                let client = options.signing_client()?;
                let change = client.rotate_webhook_secret(&name, &RotateSecretBody { overlap }).await?;
                let message = format!("The webhook {name} has a new secret.");
                options.print_change_with_details(&client, &change, &message, |rotated| {
                    print_secret(&rotated.secret)
                })
            }
            Self::Test { name } => {
                let response = options.user_client()?.test_webhook(&name).await?;
                options.print(
                    &response,
                    |test| if test.delivered { print_line("Delivered.") } else { Ok(()) },
                )?;
                ensure!(
                    response.delivered,
                    "the test message was not delivered: {}",
                    or_dash(response.error.as_ref())
                );
                Ok(())
            }
            Self::Delete { name } => {
                let client = options.signing_client()?;
                let change = client.delete_webhook(&name).await?;
                options.print_change(&client, &change, &format!("The webhook {name} is deleted."))
            }
        }
    }
}

fn parse_headers(lines: &[String]) -> Result<BTreeMap<String, Secret>> {
    let mut headers = BTreeMap::new();
    for line in lines {
        let (name, value) = line.split_once(':').context("--header: write it as 'NAME: VALUE'")?;
        let earlier = headers.insert(name.trim().to_ascii_lowercase(), value.trim().into());
        ensure!(earlier.is_none(), "--header: {name} is given twice; join its values with a comma");
    }
    Ok(headers)
}

fn print_signing_secret(webhook: &WebhookInfo) -> Result<()> {
    webhook.secret.as_ref().map_or(Ok(()), print_secret)
}

fn print_secret(secret: &Secret) -> Result<()> {
    print_line(format_args!("Its signing secret, which is not shown again: {}", secret.expose()))
}

fn webhook_row(webhook: &WebhookInfo) -> [String; 5] {
    [
        webhook.name.to_string(),
        webhook.format.to_string()
            + if webhook.detail == Some(Detail::Call) { ", with the call" } else { "" },
        webhook.origin.clone() + if webhook.disabled_at.is_some() { " (disabled after a 410)" } else { "" },
        comma_list(&webhook.header_names),
        comma_list(&webhook.events),
    ]
}
