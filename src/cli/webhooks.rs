//! `webhooks`

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use countersign_core::audit::AuditEvent;
use countersign_core::notify::Format;
use countersign_core::notify::wire::{WebhookInfo, WebhookList, WebhookSpec};
use countersign_core::{Name, Secret};

use super::Context;
use super::output::say;
use super::table::list;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List webhooks
    List,
    /// Create one, or replace all of its settings
    Set {
        name: Name,
        /// Where to post
        url: String,
        /// Such as APPROVAL_REQUEST_CREATED [default: all]
        #[arg(long, value_delimiter = ',', alias = "event")]
        events: Option<Vec<AuditEvent>>,
        /// standard or slack
        #[arg(long)]
        format: Option<Format>,
        /// A header to send; may be repeated
        #[arg(long = "header", value_name = "NAME: VALUE")]
        headers: Vec<String>,
    },
    /// Send one a test message
    Test { name: Name },
    /// Delete one
    Delete { name: Name },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::List => {
                context.print_all::<WebhookList, _>(["NAME", "FORMAT", "TO", "HEADERS", "EVENTS"], row).await
            }
            Self::Set { name, url, events, format, headers } => {
                let spec =
                    WebhookSpec { url: url.into(), events, format, headers: Some(read_headers(&headers)?) };
                let client = context.signer()?;
                let change = client.put_webhook(&name, &spec).await?;
                context.print_change(&client, &change, &format!("The webhook {name} is set."), |webhook| {
                    let Some(secret) = &webhook.secret else { return Ok(()) };
                    say(format_args!("Its signing secret, which is not shown again: {}", secret.expose()))
                })
            }
            Self::Test { name } => {
                let reply = context.reader()?.test_webhook(&name).await?;
                context.print(&reply, |test| if test.delivered { say("Delivered.") } else { Ok(()) })?;
                ensure!(reply.delivered, "the test message was not delivered: {}", list(&reply.error));
                Ok(())
            }
            Self::Delete { name } => {
                let (client, done) = (context.signer()?, format!("The webhook {name} is deleted."));
                context.print_change(&client, &client.delete_webhook(&name).await?, &done, |()| Ok(()))
            }
        }
    }
}

fn read_headers(lines: &[String]) -> Result<BTreeMap<String, Secret>> {
    let mut headers = BTreeMap::new();
    for line in lines {
        let (name, value) = line.split_once(':').context("--header: write it as 'NAME: VALUE'")?;
        let earlier = headers.insert(name.trim().to_ascii_lowercase(), value.trim().into());
        ensure!(earlier.is_none(), "--header: {name} is given twice; join its values with a comma");
    }
    Ok(headers)
}

fn row(WebhookInfo { name, settings, .. }: &WebhookInfo) -> [String; 5] {
    let (format, origin) = (settings.format.to_string(), settings.origin.clone());
    [name.to_string(), format, origin, list(&settings.header_names), list(&settings.events)]
}
