//! The set-up that most tests start from.

use serde_json::{Value, json};

use super::{ApiClient, Node};

pub const TWO_VOTES_POLICY: &str = "[default]\napprovals = 2\n";
pub const ALLOW_ALL_POLICY: &str = "[default]\neffect = \"allow\"";
pub const DENY_ALL_POLICY: &str = "[default]\neffect = \"deny\"";

/// The simplest call. With no policy set, it needs one approval.
pub fn deploy() -> Value {
    json!({"action": "deploy"})
}

/// A running node with three principals in the tenant `default`.
///
/// A test that destructures this must bind `node`, if only as `_node`, because dropping it kills the process.
pub struct Fixture {
    pub node: Node,
    /// The owner `admin`.
    pub admin: ApiClient,
    /// The agent `bot`.
    pub bot: ApiClient,
    /// The approver `approver1`.
    pub approver: ApiClient,
}

impl Fixture {
    pub async fn start() -> Self {
        Self::on(Node::start().await).await
    }

    /// Creates the principals on a node that is already running.
    pub async fn on(node: Node) -> Self {
        let admin = node.admin();
        let bot = admin.create_principal("bot", "agent").await;
        let approver = admin.create_principal("approver1", "approver").await;
        Self { node, admin, bot, approver }
    }
}
