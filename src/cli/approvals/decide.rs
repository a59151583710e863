//! `approvals approve` and `deny`. What is signed is the digest of what was shown, computed here.

use std::num::NonZeroU64;

use anyhow::{Context as _, Result};
use countersign_core::approval::wire::{Approval, Choice, DecideBody, Decided};
use countersign_core::approval::{Mode, Status};
use countersign_core::policy::Remember;
use countersign_core::{Digest, Id};

use super::show;
use crate::cli::duration::some_time;
use crate::cli::exit::{self, Exit};
use crate::cli::output::{note, say};
use crate::cli::table::list;
use crate::cli::{Context, fragment, passphrase};
use crate::client::{Client, checked_digest};

#[derive(clap::Args)]
pub struct Vote {
    /// Each request's id, or any part that is unique
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Why, for the agent and the record
    #[arg(long)]
    reason: Option<String>,
    /// Decide the same call again in future: once, session or forever
    #[arg(long, value_name = "HOW_LONG")]
    remember: Option<Remember>,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    vote: Vote,
    /// execute, or simulate to allow only a dry run
    #[arg(long)]
    mode: Option<Mode>,
    /// Let the vote lapse after this long, at most 1h
    #[arg(long, value_name = "DURATION", value_parser = some_time)]
    valid_for: Option<NonZeroU64>,
}

impl Approve {
    pub async fn run(self, context: &Context, client: Client) -> Result<()> {
        let Self { vote, mode, valid_for } = self;
        let body = DecideBody { mode, valid_for: valid_for.map(u64::from), ..vote.body(Choice::Approve) };
        vote.cast(context, client, body).await
    }
}

impl Vote {
    pub async fn deny(self, context: &Context, client: Client) -> Result<()> {
        self.cast(context, client, self.body(Choice::Deny)).await
    }

    fn body(&self, decision: Choice) -> DecideBody {
        let (remember, reason) = (self.remember, self.reason.clone());
        DecideBody { decision, remember, reason, mode: None, digest: None, valid_for: None }
    }

    /// Nothing is signed until every request has been shown. Then each vote succeeds or fails alone.
    async fn cast(&self, context: &Context, client: Client, body: DecideBody) -> Result<()> {
        let show = |line: String| {
            if !context.json {
                return say(line);
            }
            note(line);
            Ok(())
        };
        let mut shown: Vec<(Id, Digest)> = Vec::new();
        for id in &self.ids {
            let id = fragment::request(&client, id).await?;
            if shown.iter().all(|(earlier, _)| *earlier != id) {
                let request = client.approval(id).await?.value;
                shown.push((id, checked_digest(&request)?));
                show::whole(&client, &request).lines().chain(self.pins(&request)).try_for_each(show)?;
                show(String::new())?;
            }
        }

        let profile = context.person()?;
        if profile.needs_passphrase() {
            let count = if shown.len() == 1 {
                "this request".into()
            } else {
                format!("these {} requests", shown.len())
            };
            note(format_args!("Signing will {} {count}. Ctrl-C signs nothing.", body.decision));
        }
        let client = client.signing_with(passphrase::unlock(&profile)?);
        let mut worst = 0;
        for (id, digest) in shown {
            match client.decide(id, &DecideBody { digest: Some(digest), ..body.clone() }).await.context(id) {
                Ok(reply) => context.print(&reply, |decided| say(self.result(decided)))?,
                Err(error) => worst = worst.max(exit::explain(&error, context.json)),
            }
        }
        Err(Exit(worst).into())
    }

    /// Says so if remembering the vote would cover more than the call that is shown.
    fn pins(&self, request: &Approval) -> Option<String> {
        let shape = request.shape.as_ref().filter(|_| self.remember > Some(Remember::Once))?;
        Some(format!(
            "Remembering covers later calls whatever their arguments are, other than: {}",
            list(shape)
        ))
    }

    fn result(&self, decided: &Decided) -> String {
        let Decided { id, status, votes, quorum, remember, .. } = decided;
        let state = match status {
            Status::Pending => return format!("{id} has your vote, and {votes} of {quorum} approvals."),
            // Only a proposal is consumed by its deciding vote.
            Status::Consumed => "approved, and its change is made",
            status => status.as_str(),
        };
        match self.remember {
            Some(_) => format!("{id} is {state}. Remembered: {remember}."),
            None => format!("{id} is {state}."),
        }
    }
}
