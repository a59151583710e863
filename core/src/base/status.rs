//! The status of an approval request. It is in this layer because a refusal can report one.

crate::string_enum! {
    /// `Pending` and `Approved` requests are *open*. The other statuses are final.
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
