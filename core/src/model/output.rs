//! What a command returns. Results are stored for a while, so they are small: the node reads the rest of
//! a response from the state.

use minicbor::{Decode, Encode};

use super::{DirectoryEntry, GrantSnapshot, Remember, Status};
use crate::base::PublicKey;
use crate::{Error, Id, Label, Name, Refusal, Timestamp};

pub type CommandResult = Result<CommandOutput, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum CommandOutput {
    #[n(0)]
    Done,
    /// The command did one chunk of a long job. Propose it again for the next chunk.
    #[n(1)]
    MoreToDo,
    #[n(2)]
    Submitted {
        #[n(0)]
        id: Id,
        /// False if the `Idempotency-Key` matched an earlier request.
        #[n(1)]
        created: bool,
        /// Whether the submit's `attempt` consumed the request.
        #[n(2)]
        released: bool,
    },
    #[n(3)]
    Voted(#[n(0)] VoteOutput),
    #[n(4)]
    Changed(#[n(0)] Box<ChangeOutput>),
    #[n(5)]
    Redeemed {
        #[n(0)]
        principal: Name,
    },
    #[n(6)]
    Provisioned {
        #[n(0)]
        owner_issued: bool,
        /// Set if the command had a policy, and the tenant keeps a different one.
        #[n(1)]
        kept_own_policy: Option<bool>,
    },
    #[n(7)]
    Bootstrapped {
        #[n(0)]
        agent_issued: bool,
        #[n(1)]
        invited: bool,
    },
    #[n(8)]
    Recovered {
        #[n(0)]
        principal: Name,
    },
    #[n(9)]
    KeyRotated {
        #[n(0)]
        public_key: PublicKey,
        /// The peers that must pin the new key.
        #[n(1)]
        peers: Vec<Name>,
    },
}

crate::serde_as_cbor!(CommandOutput);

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
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct VoteOutput {
    #[n(0)]
    pub id: Id,
    #[n(1)]
    pub status: Status,
    #[n(2)]
    pub approved: bool,
    #[n(3)]
    pub denied: bool,
    #[n(4)]
    pub decided_by: Option<Label>,
    #[n(5)]
    pub remember: Remember,
    #[n(6)]
    pub received: u32,
    #[n(7)]
    pub required: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ChangeOutput {
    #[n(0)]
    pub effect: ChangeEffect,
    /// If this is set, nothing has changed yet: `effect` says what will happen if the proposal passes.
    #[n(1)]
    pub proposal: Option<Id>,
    /// The tag of what the change is about, as the change left it. It is set from version 4.
    #[n(2)]
    pub etag: Option<Label>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ChangeEffect {
    #[n(0)]
    Done,
    #[n(1)]
    Created,
    #[n(2)]
    Policy {
        #[n(0)]
        version: u64,
    },
    #[n(3)]
    Invite {
        #[n(0)]
        expires_at: Timestamp,
    },
    #[n(4)]
    Grant(#[n(0)] Box<GrantSnapshot>),
    #[n(5)]
    Tenant(#[n(0)] DirectoryEntry),
}

impl ChangeEffect {
    /// The error for an effect that is not of the kind that its change has.
    pub fn unexpected(&self) -> Error {
        Error::unavailable(format!("the state machine gave another kind of answer: {self:?}"))
    }
}

/// The result of a recent command, which is returned again if the command arrives twice.
#[derive(Clone, Debug, Encode, Decode)]
pub struct StoredResult {
    #[n(0)]
    pub(crate) at: Timestamp,
    #[n(1)]
    pub(crate) result: CommandResult,
}

impl StoredResult {
    /// For how many seconds a result is kept. This is far longer than a node retries a command.
    pub(crate) const LIFETIME: u64 = 30;
}
