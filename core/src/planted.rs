//! Bugs that the simulation plants, to show that its checks can fail.
//!
//! Only a build with debug assertions has this module or the wrong lines, and only a call of
//! [`Bug::plant`] turns one on. The `countersign` program makes no such call.

use std::sync::OnceLock;

static PLANTED: OnceLock<Bug> = OnceLock::new();

crate::words! {
    pub enum Bug {
        ReplyBeforeSync = "reply-before-sync",
        ForgetNonce = "forget-nonce",
        ReadFromDeposedLeader = "read-from-deposed-leader",
        CountVoterTwice = "count-voter-twice",
        DropFrame = "drop-frame",
        ServeInBothShards = "serve-in-both-shards",
    }
}

impl Bug {
    /// For the rest of the process, which takes one bug at most.
    pub fn plant(self) {
        assert_eq!(*PLANTED.get_or_init(|| self), self, "another bug is planted");
    }

    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(&self)
    }
}
