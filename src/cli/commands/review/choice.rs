//! The answers that a reviewer can give to a request, each with its key.

use countersign_core::api::{self, Approval, DecideBody};
use countersign_core::model::{Mode, Remember};

use crate::cli::commands::approvals::describe_covered_calls;

pub struct Choice {
    pub key: char,
    pub label: String,
    pub answer: Answer,
}

#[derive(Clone)]
pub enum Answer {
    Vote(DecideBody),
    /// The vote is cast once the user has typed a reason.
    VoteWithReason(DecideBody),
    Skip,
    Quit,
}

/// Lists the choices. Remembering is offered only as far as the request's rule allows it.
pub fn choices_for(request: &Approval) -> Vec<Choice> {
    let denial = DecideBody {
        decision: api::Choice::Deny,
        remember: None,
        mode: None,
        reason: None,
        digest: None,
        valid_for: None,
    };
    // The approval is for the mode that is shown, even if the vote that made it a simulation is withdrawn.
    let approval = |remember| {
        let mode = Some(request.effective_mode);
        Answer::Vote(DecideBody { decision: api::Choice::Approve, mode, remember, ..denial.clone() })
    };
    let choice = |key, label: &str, answer| Choice { key, label: label.to_owned(), answer };

    let approve = if request.effective_mode == Mode::Simulate { "approve a simulation" } else { "approve" };
    let mut choices = vec![choice('y', approve, approval(None))];

    let limit = if request.origin.is_some() { Remember::Once } else { request.remember_limit };
    if limit >= Remember::Session {
        let label = format!("{approve}, and for this session also {}", describe_covered_calls(request));
        choices.push(choice('s', &label, approval(Some(Remember::Session))));
    }
    if limit == Remember::Forever {
        choices.push(choice(
            'a',
            "the same, but always, until it is revoked",
            approval(Some(Remember::Forever)),
        ));
    }

    choices.extend([
        choice('n', "deny", Answer::Vote(denial.clone())),
        choice('r', "deny, with a reason", Answer::VoteWithReason(denial.clone())),
        choice('l', "leave it for someone else", Answer::Skip),
        choice('q', "quit", Answer::Quit),
    ]);
    choices
}
