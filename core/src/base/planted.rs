//! Deliberate bugs, which the simulation turns on to show that its checks can fail.
//!
//! This module and the faulty lines exist only in builds with debug assertions. A bug is active only
//! after a call of [`Bug::plant`], which the `countersign` program never makes.

use std::sync::OnceLock;

static PLANTED: OnceLock<Bug> = OnceLock::new();

crate::string_enum! {
    pub enum Bug {
        ReplyBeforeSync = "reply-before-sync",
        ForgetNonce = "forget-nonce",
        ReadFromDeposedLeader = "read-from-deposed-leader",
        CountVoterTwice = "count-voter-twice",
        DropFrame = "drop-frame",
        ServeInBothShards = "serve-in-both-shards",
        IgnoreSuspension = "ignore-suspension",
    }
}

impl Bug {
    /// Turns this bug on for the rest of the process. A process can have only one.
    pub fn plant(self) {
        assert_eq!(*PLANTED.get_or_init(|| self), self, "another bug is planted");
    }

    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(&self)
    }
}
