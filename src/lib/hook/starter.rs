//! The starter policy, and how to tell whether it is in force.

use countersign_core::Digest;
use countersign_core::api::Me;

/// The policy that `init --starter-policy` sets, for one person and a coding agent.
pub const STARTER_POLICY: &str = include_str!("laptop.toml");

/// The SHA-256 of each starter policy of an earlier release.
const EARLIER_STARTERS: [&str; 1] = ["f40de20d5d818a059e8f3f0c340969551a8c8a88bd2642e86fcf52fbeeb830ea"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyInForce {
    None,
    /// The starter policy of an earlier release, unchanged.
    EarlierStarter,
    Starter,
    Other,
}

impl PolicyInForce {
    /// Returns `None` if the node is of an earlier release, which does not say.
    pub fn of(me: &Me) -> Option<Self> {
        Some(match me.policy_digest? {
            digest if digest == Digest::of(b"") => Self::None,
            digest if digest == Digest::of(STARTER_POLICY.as_bytes()) => Self::Starter,
            digest if EARLIER_STARTERS.contains(&digest.to_string().as_str()) => Self::EarlierStarter,
            _ => Self::Other,
        })
    }

    /// What the user of a coding agent should do about this policy, if anything.
    pub fn advice(self) -> Option<&'static str> {
        match self {
            Self::None => {
                Some("There is no policy, so every tool call asks. Run `init` with --starter-policy.")
            }
            Self::EarlierStarter => Some(
                "The policy is an earlier release's starter, which asks far more often and misses many secrets. \
                 Run `init` with --starter-policy.",
            ),
            Self::Starter | Self::Other => None,
        }
    }
}
