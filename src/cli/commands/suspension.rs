//! `countersign suspend`, `resume` and `suspensions`: the stop button.

use anyhow::Result;
use countersign_core::Name;
use countersign_core::api::{SuspendBody, SuspensionInfo, SuspensionList};

use crate::cli::GlobalOptions;
use crate::cli::table::or_dash;

const EVERY_AGENT: &str = "Every agent";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Refuse the calls of one agent, or of every agent, until an owner resumes it
    Suspend {
        /// A principal, or peer:NAME [default: every agent]
        #[arg(value_parser = Name::parse_principal)]
        name: Option<Name>,
        /// Tell the other people why
        #[arg(long)]
        reason: Option<String>,
    },
    /// End a suspension
    Resume {
        /// A principal, or peer:NAME [default: the suspension of every agent]
        #[arg(value_parser = Name::parse_principal)]
        name: Option<Name>,
    },
    /// List the suspensions in force
    Suspensions,
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::Suspend { name, reason } => {
                let client = options.signing_client()?;
                let change = client.suspend(name.as_ref(), &SuspendBody { reason }).await?;
                let subject = name.as_deref().unwrap_or(EVERY_AGENT);
                let message = format!(
                    "{subject} is suspended. Receipts already issued stay valid for up to 5 minutes."
                );
                options.print_change(&client, &change, &message)
            }
            Self::Resume { name } => {
                let client = options.signing_client()?;
                let change = client.resume(name.as_ref()).await?;
                let message = match name {
                    None => "Agents are resumed, except those that are suspended by name.".to_owned(),
                    Some(name) if change.response.suspended => {
                        format!("{name} stays suspended with every other agent, until `countersign resume`.")
                    }
                    Some(name) => format!("{name} is resumed."),
                };
                options.print_change(&client, &change, &message)
            }
            Self::Suspensions => {
                let header = ["SUSPENDED", "BY", "SINCE", "REASON"];
                options.print_collection::<SuspensionList, _>(header, suspension_row).await
            }
        }
    }
}

fn suspension_row(SuspensionInfo { principal, by, at, reason }: &SuspensionInfo) -> [String; 4] {
    [
        principal.as_deref().unwrap_or(EVERY_AGENT).to_owned(),
        by.to_string(),
        at.to_string(),
        or_dash(reason.as_ref()),
    ]
}
