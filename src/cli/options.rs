//! The global options. `--profile` selects a command's credential, and `--json` its output format.

use std::fmt::Display;

use anyhow::Result;
use countersign::client::profile::{AGENT_PROFILE, USER_PROFILE};
use countersign::client::{ApiResponse, ChangeResponse, Client, Page, Profile};
use countersign::environment;

use super::output::{eprint_line, print_json, print_line};
use super::passphrase;
use super::table::Table;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// Use this saved credential, whatever COUNTERSIGN_* says
    #[arg(long, global = true, value_name = "NAME")]
    pub profile: Option<String>,
    /// Print the node's reply as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// Credentials.
impl GlobalOptions {
    /// The credential for a command that a person runs.
    pub fn user_profile(&self) -> Result<Profile> {
        Profile::resolve(self.profile.as_deref(), USER_PROFILE)
    }

    /// Whether the user has named a credential or has saved one. A user of the console alone has not.
    pub fn has_user_profile(&self) -> Result<bool> {
        let has_variable = environment::read("COUNTERSIGN_API_KEY")?.is_some();
        Ok(self.profile.is_some() || has_variable || Profile::path(USER_PROFILE)?.exists())
    }

    /// A person's client, for the routes that need no signature.
    pub fn user_client(&self) -> Result<Client> {
        self.user_profile()?.client()
    }

    /// A person's client that can sign. This prompts for the passphrase if the key is encrypted.
    pub fn signing_client(&self) -> Result<Client> {
        let profile = self.user_profile()?;
        let client = profile.client()?;
        Ok(client.with_signing_secret(passphrase::unlock(&profile)?))
    }

    /// The client for a command that an agent runs.
    pub fn agent_client(&self) -> Result<Client> {
        Profile::resolve(self.profile.as_deref(), AGENT_PROFILE)?.client()
    }

    /// A client of the agent's node, without the agent's key.
    pub fn anonymous_agent_client(&self) -> Result<Client> {
        Ok(Client::anonymous(&Profile::resolve_url(self.profile.as_deref(), AGENT_PROFILE)?)?)
    }
}

/// Output.
impl GlobalOptions {
    /// With `--json`, prints the response as it was received. Otherwise, calls `print_text`.
    pub fn print<T>(
        &self,
        response: &ApiResponse<T>,
        print_text: impl FnOnce(&T) -> Result<()>,
    ) -> Result<()> {
        if self.json { print_json(&response.text) } else { print_text(&response.value) }
    }

    /// Prints a line for people. With `--json` it goes to standard error, so that the output stays JSON.
    pub fn print_message(&self, line: impl Display) -> Result<()> {
        if self.json {
            eprint_line(line);
            Ok(())
        } else {
            print_line(line)
        }
    }

    /// Fetches a whole collection, and prints it as one table, or as a line of JSON for each page.
    pub async fn print_collection<P: Page, const N: usize>(
        &self,
        header: [&str; N],
        to_row: impl Fn(&P::Item) -> [String; N],
    ) -> Result<()> {
        let pages = self.user_client()?.list_all::<P>().await?;
        if self.json {
            for page in &pages {
                print_json(&page.text)?;
            }
            return Ok(());
        }
        let rows = pages.iter().flat_map(|page| page.items()).map(to_row);
        Table::new(header, rows).print(P::COLLECTION)
    }

    /// Prints `applied_message` if the change was applied, and otherwise the proposal that it waits on.
    pub fn print_change<T>(
        &self,
        client: &Client,
        change: &ChangeResponse<T>,
        applied_message: &str,
    ) -> Result<()> {
        self.print_change_with_details(client, change, applied_message, |_| Ok(()))
    }

    /// Like [`Self::print_change`], followed by `print_details`. The details are printed even for a
    /// proposal, because a secret in the response is never shown again.
    pub fn print_change_with_details<T>(
        &self,
        client: &Client,
        change: &ChangeResponse<T>,
        applied_message: &str,
        print_details: impl FnOnce(&T) -> Result<()>,
    ) -> Result<()> {
        if let Some(proposal) = &change.proposal {
            let quorum = &proposal.quorum;
            self.print_message(format_args!(
                "Proposed, and not yet in effect: it has {} of {} approvals.",
                quorum.received, quorum.required
            ))?;
            self.print_message(format_args!(
                "Others approve it with `countersign approvals approve {}`, or at",
                proposal.id
            ))?;
            self.print_message(client.review_link(proposal))?;
            if let Some(reason) = &quorum.reason {
                self.print_message(reason)?;
            }
        } else if !self.json {
            print_line(applied_message)?;
        }
        self.print(&change.response, print_details)
    }
}
