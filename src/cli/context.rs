//! What every command is given: whose credential to use, and whether its reader is a script.

use anyhow::Result;

use super::output::{self, note, say};
use super::passphrase;
use super::table::Table;
use crate::client::{Change, Client, Paged, Profile, Reply, profile};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Context {
    /// Use this saved credential, whatever COUNTERSIGN_* says
    #[arg(long, global = true, value_name = "NAME")]
    pub profile: Option<String>,
    /// Print the node's reply as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Context {
    /// The credential of a command that a person runs.
    pub fn person(&self) -> Result<Profile> {
        Profile::find(self.profile.as_deref(), profile::PERSON)
    }

    /// A person's client, for reading.
    pub fn reader(&self) -> Result<Client> {
        self.person()?.client()
    }

    /// A person's client, for signing. This asks for the passphrase, if the key has one.
    pub fn signer(&self) -> Result<Client> {
        let profile = self.person()?;
        Ok(profile.client()?.signing_with(passphrase::unlock(&profile)?))
    }

    /// The client of a command that an agent runs.
    pub fn agent(&self) -> Result<Client> {
        Profile::find(self.profile.as_deref(), profile::AGENT)?.client()
    }

    /// Prints the reply's JSON for a script, or else has `show` print it for a person.
    pub fn print<T>(&self, reply: &Reply<T>, show: impl FnOnce(&T) -> Result<()>) -> Result<()> {
        if self.json { output::json(&reply.text) } else { show(&reply.value) }
    }

    /// Prints a whole collection: as one table, or as a line of JSON for each page.
    pub async fn print_all<P: Paged, const N: usize>(
        &self,
        header: [&str; N],
        row: impl Fn(&P::Row) -> [String; N],
    ) -> Result<()> {
        let pages = self.reader()?.pages::<P>().await?;
        if self.json {
            return pages.iter().try_for_each(|page| output::json(&page.text));
        }
        let rows = pages.iter().flat_map(|page| page.rows()).map(row);
        Table::new(header, rows).print(P::PATH.trim_start_matches('/'))
    }

    /// Prints a change: `done` if it was made, or else the approval that it waits for. `issued` prints
    /// whatever it hands over, which is shown only this once in either case.
    pub fn print_change<T>(
        &self,
        client: &Client,
        change: &Change<T>,
        done: &str,
        issued: impl FnOnce(&T) -> Result<()>,
    ) -> Result<()> {
        let Some(proposal) = &change.proposal else {
            return self.print(&change.reply, |value| say(done).and_then(|()| issued(value)));
        };
        let (quorum, id) = (&proposal.quorum, proposal.id);
        let lines = [
            format!(
                "Proposed, and not yet in effect: it has {} of {} approvals.",
                quorum.received, quorum.required
            ),
            format!("Others approve it with `countersign approvals approve {id}`, or at"),
            client.review_link(proposal),
        ];
        for line in lines.iter().chain(&quorum.reason) {
            if self.json { note(line) } else { say(line)? }
        }
        self.print(&change.reply, issued)
    }
}
