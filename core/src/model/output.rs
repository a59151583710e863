//! What a command returns. Results are stored for a while, so they are small: the node reads the rest of
//! a response from the state.

use serde::{Deserialize, Serialize};

use super::{DirectoryEntry, GrantSnapshot, Remember, Status};
use crate::{Error, Id, Label, Name, Refusal, Timestamp};

pub type CommandResult = Result<CommandOutput, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandOutput {
    Done,
    /// The command did one chunk of a long job. Propose it again for the next chunk.
    MoreToDo,
    Submitted {
        id: Id,
        /// False if the `Idempotency-Key` matched an earlier request.
        created: bool,
        /// Whether the submit's `attempt` consumed the request.
        released: bool,
    },
    Voted(VoteOutput),
    Changed(Box<ChangeOutput>),
    Redeemed {
        principal: Name,
    },
    Provisioned {
        owner_issued: bool,
    },
    Bootstrapped {
        agent_issued: bool,
        invited: bool,
    },
    Recovered {
        principal: Name,
    },
}

impl CommandOutput {
    /// The error for an output that is not of the kind that its command returns.
    pub fn unexpected(&self) -> Error {
        Error::unavailable(format!("the state machine gave another kind of answer: {self:?}"))
    }

    pub(crate) fn after_chunk(more_to_do: bool) -> Self {
        if more_to_do { Self::MoreToDo } else { Self::Done }
    }
}

/// A request as a vote left it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VoteOutput {
    pub id: Id,
    pub status: Status,
    pub approved: bool,
    pub denied: bool,
    pub decided_by: Option<Label>,
    pub remember: Remember,
    pub received: u32,
    pub required: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeOutput {
    pub effect: ChangeEffect,
    /// If this is set, nothing has changed yet: `effect` says what will happen if the proposal passes.
    pub proposal: Option<Id>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeEffect {
    Done,
    Created,
    Policy { version: u64 },
    Invite { expires_at: Timestamp },
    Grant(Box<GrantSnapshot>),
    Tenant(DirectoryEntry),
}

impl ChangeEffect {
    /// The error for an effect that is not of the kind that its change has.
    pub fn unexpected(&self) -> Error {
        Error::unavailable(format!("the state machine gave another kind of answer: {self:?}"))
    }
}

/// The result of a recent command, which is returned again if the command arrives twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredResult {
    pub(crate) at: Timestamp,
    pub(crate) result: CommandResult,
}

impl StoredResult {
    /// For how many seconds a result is kept. This is far longer than a node retries a command.
    pub(crate) const LIFETIME: u64 = 30;
}
