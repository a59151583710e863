//! Votes, which the API calls decisions: one at a time, or in a batch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{ErrorBody, ErrorCode};
use crate::base::json::parse_body;
use crate::base::text::{MAX_TEXT_LENGTH, check_text_length};
use crate::base::time::HOUR;
use crate::model::{Ballot, Decision, Mode, Remember, SignedPayload, Status, VoteOutput};
use crate::{Digest, Id, Label, Refusal, Result};

/// The most decisions in one batch.
pub const MAX_BATCH_SIZE: usize = 200;

/// The longest `valid_for`, in seconds.
const MAX_VALID_FOR: u64 = HOUR;

/// The largest body of a decision, in bytes. The request and the audit log both keep it as evidence.
const MAX_DECISION_SIZE: usize = 32 * 1024;

crate::string_enum! {
    pub enum Choice {
        Approve = "approve",
        Deny = "deny",
        ApproveExecute = "approve_execute",
        ApproveSimulate = "approve_simulate",
    }
}

/// A vote.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DecideBody {
    pub decision: Choice,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remember: Option<Remember>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// The agent sees this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_TEXT_LENGTH))]
    pub reason: Option<String>,
    /// The digest of the call that was reviewed. An Ed25519 signature requires it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// After how many seconds an approval lapses.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_VALID_FOR))]
    pub valid_for: Option<u64>,
}

/// Parses and validates a [`DecideBody`]. A vote that is signed with Ed25519 `needs_digest`, so that it
/// proves offline which call was approved.
pub fn parse_ballot(body: &[u8], needs_digest: bool) -> Result<Ballot, Refusal> {
    if body.len() > MAX_DECISION_SIZE {
        let message = format!("a decision takes at most {MAX_DECISION_SIZE} bytes: shorten its reason");
        return Err(Refusal::invalid(message));
    }
    let DecideBody { decision, remember, mode, reason, digest, valid_for } = parse_body(body)?;

    let (decision, mode) = match (decision, mode) {
        (Choice::Approve, mode) => (Decision::Approve, mode.unwrap_or_default()),
        (Choice::ApproveExecute, None | Some(Mode::Execute)) => (Decision::Approve, Mode::Execute),
        (Choice::ApproveSimulate, None | Some(Mode::Simulate)) => (Decision::Approve, Mode::Simulate),
        (Choice::Deny, None) => (Decision::Deny, Mode::default()),
        (_, Some(_)) => return Err(Refusal::invalid("mode: it conflicts with the decision; leave it out")),
    };
    if needs_digest && digest.is_none() {
        return Err(Refusal::invalid("digest: a vote signed with Ed25519 must name the request's digest"));
    }
    if valid_for.is_some_and(|seconds| !(1..=MAX_VALID_FOR).contains(&seconds)) {
        return Err(Refusal::invalid(format!("valid_for: use 1 to {MAX_VALID_FOR} seconds")));
    }
    check_text_length("reason", reason.as_deref())?;
    Ok(Ballot { decision, mode, remember: remember.unwrap_or(Remember::Once), reason, digest, valid_for })
}

/// A request as a vote left it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decided {
    pub id: Id,
    pub status: Status,
    pub approved: bool,
    pub rejected: bool,
    pub decided_by: Option<Label>,
    /// How far the decision was remembered.
    pub remember: Remember,
    /// How many approvals the request has.
    pub votes: u32,
    /// How many approvals it needs.
    pub quorum: u32,
}

impl From<VoteOutput> for Decided {
    fn from(output: VoteOutput) -> Self {
        Self {
            id: output.id,
            status: output.status,
            approved: output.approved,
            rejected: output.denied,
            decided_by: output.decided_by,
            remember: output.remember,
            votes: output.received,
            quorum: output.required,
        }
    }
}

/// Several votes. Each has its own signature, and succeeds or fails by itself.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchBody {
    #[schemars(length(max = MAX_BATCH_SIZE))]
    pub decisions: Vec<BatchEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchEntry {
    pub id: String,
    pub timestamp: Option<u64>,
    pub signature: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
    /// A `DecideBody`, exactly as it was signed.
    pub body: String,
}

impl BatchBody {
    /// Each entry as it would arrive in an API call of its own.
    pub fn into_payloads(self) -> Result<Vec<SignedPayload>, Refusal> {
        if self.decisions.len() > MAX_BATCH_SIZE {
            return Err(Refusal::invalid(format!("decisions: send at most {MAX_BATCH_SIZE} at once")));
        }
        let to_payload = |entry: BatchEntry| SignedPayload {
            timestamp: entry.timestamp.map(|seconds| seconds.to_string()),
            signature: entry.signature,
            nonce: entry.nonce,
            method: "POST".into(),
            target: entry.id,
            body: entry.body.into(),
        };
        Ok(self.decisions.into_iter().map(to_payload).collect())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BatchReply {
    pub results: Vec<BatchResult>,
    pub summary: BatchSummary,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BatchResult {
    pub id: String,
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub code: Option<ErrorCode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BatchSummary {
    pub total: usize,
    /// How many approvals were recorded.
    pub approved: usize,
    /// How many denials were recorded.
    pub denied: usize,
    /// How many entries were refused.
    pub rejected: usize,
    /// How many votes may or may not have been recorded.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unknown: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl BatchReply {
    /// Adds the result of the vote on the request `id`.
    pub fn push(&mut self, id: String, result: Result<(Decided, Decision)>) {
        self.summary.total += 1;
        match result.map_err(ErrorBody::from) {
            Ok((decided, decision)) => {
                match decision {
                    Decision::Approve => self.summary.approved += 1,
                    Decision::Deny => self.summary.denied += 1,
                }
                let status = Some(decided.status);
                self.results.push(BatchResult { id, ok: true, code: None, error: None, status });
            }
            Err(ErrorBody { message, code, status }) => {
                match code {
                    ErrorCode::Unavailable => self.summary.unknown += 1,
                    _ => self.summary.rejected += 1,
                }
                self.results.push(BatchResult {
                    id,
                    ok: false,
                    code: Some(code),
                    error: Some(message),
                    status,
                });
            }
        }
    }
}
