//! `countersign review`: shows each request that waits for the user's vote, and takes one key as the answer.
//!
//! The key is unlocked once. A vote signs the digest of the call that is on the screen, and a key counts
//! only if it was pressed after that call had been shown for long enough to be noticed.

mod call;
mod choice;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use countersign::client::stream::{StreamItem, Subscription};
use countersign::client::{self, Client, verified_digest};
use countersign_core::Id;
use countersign_core::api::{Approval, DecideBody};
use countersign_core::model::Status;
use tokio::sync::mpsc;
use tokio::time::timeout;

use self::choice::{Answer, Choice, choices_for};
use super::approvals::{describe_vote_result, list_pending};
use crate::cli::GlobalOptions;
use crate::cli::commands::policy::describe_proposed_effects;
use crate::cli::keyboard::Keyboard;
use crate::cli::output::{eprint_line, print_line, print_lines, print_raw};
use crate::cli::signals::TerminationSignals;

/// Keys are ignored for this long after a request appears, so that a key that was meant for the request
/// before it, or for another window, does not answer it.
const KEY_GUARD: Duration = Duration::from_millis(500);

const RETRY_DELAY: Duration = Duration::from_secs(2);

pub async fn run(options: &GlobalOptions) -> Result<()> {
    ensure!(
        !options.json,
        "review is for people, and has no --json: use `countersign approvals watch --json`"
    );
    // The node is asked first, so that a stopped node or a revoked key shows before the passphrase is typed.
    let subscription = options.user_client()?.subscribe().await?;
    let client = options.signing_client()?;

    // A signal ends the command by returning, so that the keyboard restores the terminal.
    let mut signals = TerminationSignals::catch()?;
    let (change_sender, changes) = mpsc::channel(1);
    let mut review =
        Review { client, keyboard: Keyboard::open()?, changes, passed_over: HashSet::new(), status: None };
    tokio::select! {
        _ = signals.recv() => Ok(()),
        result = follow_stream(subscription, change_sender) => result,
        result = review.run() => result,
    }
}

/// Signals on `changes` whenever the pending requests may have changed.
async fn follow_stream(mut subscription: Subscription, changes: mpsc::Sender<()>) -> Result<()> {
    loop {
        match subscription.next().await? {
            StreamItem::Disconnected => eprint_line("The connection is lost. Trying again."),
            // A full channel already holds the same signal.
            _ => drop(changes.try_send(())),
        }
    }
}

struct Review {
    client: Client,
    keyboard: Keyboard,
    changes: mpsc::Receiver<()>,
    /// The requests that are not shown again, because the user skipped them or they could not be signed.
    passed_over: HashSet<Id>,
    /// The line that says why no request is shown, while it is the last thing on the screen.
    status: Option<String>,
}

enum Next {
    Continue,
    Quit,
}

impl Review {
    async fn run(&mut self) -> Result<()> {
        loop {
            let next = match self.step().await {
                Err(error) if is_transient(&error) => self.wait_to_retry(&error).await?,
                result => result?,
            };
            if let Next::Quit = next {
                return Ok(());
            }
        }
    }

    /// Reviews the oldest request, or waits for one.
    async fn step(&mut self) -> Result<Next> {
        let waiting = self.waiting_requests().await?;
        match waiting.first() {
            Some(&id) => self.review_request(id, waiting.len()).await,
            None => {
                self.announce("Waiting for requests. Press q to quit.".to_owned())?;
                self.wait_for_change().await
            }
        }
    }

    /// The stream may stay open and silent while other calls fail, so the retry cannot wait for an event.
    async fn wait_to_retry(&mut self, error: &anyhow::Error) -> Result<Next> {
        self.announce(format!("countersign: {error:#}. Trying again. Press q to quit."))?;
        timeout(RETRY_DELAY, self.wait_for_change()).await.unwrap_or(Ok(Next::Continue))
    }

    /// Prints `status`, unless it is already the last thing on the screen.
    fn announce(&mut self, status: String) -> Result<()> {
        if self.status.as_ref() != Some(&status) {
            print_lines(["", &status])?;
            self.status = Some(status);
        }
        Ok(())
    }

    /// The requests that the user's approval would count for, oldest first.
    async fn waiting_requests(&self) -> Result<Vec<Id>> {
        let pending = list_pending(&self.client).await?;
        let votable = pending.iter().filter(|request| request.can_approve).map(|request| request.id);
        Ok(votable.filter(|id| !self.passed_over.contains(id)).collect())
    }

    async fn wait_for_change(&mut self) -> Result<Next> {
        let since = Instant::now();
        loop {
            tokio::select! {
                _ = self.changes.recv() => return Ok(Next::Continue),
                key = self.keyboard.next_key(since) => if key? == 'q' {
                    return Ok(Next::Quit);
                },
            }
        }
    }

    /// Shows one request and carries out the answer. A permanent failure concerns only this request.
    async fn review_request(&mut self, id: Id, waiting_count: usize) -> Result<Next> {
        match self.show_and_vote(id, waiting_count).await {
            Err(error) if error.is::<client::Error>() && !is_transient(&error) => {
                self.status = None;
                eprint_line(format_args!("countersign: {error:#}"));
                eprint_line(format_args!(
                    "It is skipped. `countersign approvals show {id}` shows its state."
                ));
                self.passed_over.insert(id);
                Ok(Next::Continue)
            }
            result => result,
        }
    }

    async fn show_and_vote(&mut self, id: Id, waiting_count: usize) -> Result<Next> {
        let request = self.client.get_approval(id).await?.value;
        if !request.can_approve {
            return Ok(Next::Continue);
        }
        let digest = verified_digest(&request)?;

        let choices = choices_for(&request);
        self.status = None;
        print_lines(["".to_owned(), format!("---- {id} ({waiting_count} waiting) ----")])?;
        call::print(&request)?;
        print_lines(describe_proposed_effects(&self.client, &request).await)?;
        print_line("")?;
        print_lines(choices.iter().map(|choice| format!("  {}  {}", choice.key, choice.label)))?;

        let vote = match self.wait_for_answer(&request, &choices).await? {
            None => return Ok(Next::Continue),
            Some(Answer::Quit) => return Ok(Next::Quit),
            Some(Answer::Skip) => {
                self.passed_over.insert(id);
                print_line("Skipped.")?;
                return Ok(Next::Continue);
            }
            Some(Answer::Vote(vote)) => vote,
            Some(Answer::VoteWithReason(vote)) => {
                print_raw("Reason, for the agent: ")?;
                let reason = self.keyboard.read_line().await?;
                DecideBody { reason: (!reason.is_empty()).then_some(reason), ..vote }
            }
        };

        let vote = DecideBody { digest: Some(digest), ..vote };
        let decided = self.client.decide(id, &vote).await?;
        print_line(describe_vote_result(&decided, vote.remember))?;
        Ok(Next::Continue)
    }

    /// Returns `None` if the request stops waiting for the user's vote first.
    async fn wait_for_answer(&mut self, request: &Approval, choices: &[Choice]) -> Result<Option<Answer>> {
        let not_before = Instant::now() + KEY_GUARD;
        loop {
            tokio::select! {
                key = self.keyboard.next_key(not_before) => {
                    let key = key?;
                    if let Some(choice) = choices.iter().find(|choice| choice.key == key) {
                        return Ok(Some(choice.answer.clone()));
                    }
                }
                _ = self.changes.recv() => {
                    // If the node cannot be asked, the request stays on the screen.
                    let Ok(latest) = self.client.get_approval(request.id).await else { continue };
                    if !latest.can_approve {
                        print_line(describe_withdrawn(&latest))?;
                        return Ok(None);
                    }
                }
            }
        }
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(client::Error::is_transient)
}

fn describe_withdrawn(request: &Approval) -> String {
    match (request.status, &request.decided_by) {
        (Status::Pending, _) => "It no longer takes your vote.".to_owned(),
        (Status::Expired, _) | (_, None) => format!("It is {} now.", request.status),
        (status, Some(decider)) => format!("It is {status} now, as {decider} decided."),
    }
}
