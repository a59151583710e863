//! Roles, and what each allows.

use crate::words;

words! {
    pub enum Role {
        Agent = "agent",
        Viewer = "viewer",
        Operator = "operator",
        Approver = "approver",
        Auditor = "auditor",
        Owner = "owner",
    }
}

impl Role {
    /// Whether this role may do all that `other` may.
    pub fn includes(self, other: Self) -> bool {
        use Role::*;
        self == other
            || matches!(
                (self, other),
                (Owner, _) | (Auditor, Approver | Viewer) | (Approver | Operator, Viewer)
            )
    }
}
