//! The words in which a request's life is told.

use crate::words;

words! {
    /// A request's state. All but `pending` and `approved` are terminal.
    pub enum Status {
        Pending = "pending",
        Approved = "approved" | "quorum_met",
        Denied = "denied" | "rejected",
        Expired = "expired",
        Cancelled = "cancelled",
        Consumed = "consumed",
    }
}

impl Status {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Approved)
    }
}

words! {
    /// How far a call may go, weakest first.
    #[derive(Default)]
    pub enum Mode {
        Simulate = "simulate",
        #[default]
        Execute = "execute",
    }
}

words! {
    pub enum Decision {
        Approve = "approve",
        Deny = "deny",
    }
}

words! {
    /// What came of a released call. It is `unknown` until the agent reports.
    pub enum OutcomeState {
        Unknown = "unknown",
        Succeeded = "succeeded",
        Failed = "failed",
    }
}
