//! Uses what the released binary handed out: credentials, receipts, grants, ids and proposals.

use serde_json::{Value, json};

use super::record::{Promises, Release, assert_compatible};
use crate::harness::*;

impl Release {
    pub async fn assert_released_once(&self, bot: &RetryingClient) {
        assert_eq!(bot.consume(&self.request, "first").await.expect(200)["receipt"], self.receipt);
        bot.consume(&self.request, "other").await.expect_error(409, "already_consumed");
    }
}

async fn assert_redeems(nodes: &RetryingClient, code: &Value) {
    let key = random_public_key();
    nodes.retry(|client| async move { client.redeem(code, key).await }).await.expect(201);
}

/// `nodes` is any client of the node or cluster.
impl Promises {
    /// Sends an API call with the recorded cookie.
    pub async fn use_cookie(&self, nodes: &RetryingClient) -> Reply {
        let as_browser = |client: ApiClient| {
            let mut request = http_client().get(format!("{}/api/v1/me", client.url));
            for (name, value) in &self.browser_headers {
                request = request.header(name, value);
            }
            send(request)
        };
        nodes.retry(as_browser).await
    }

    /// Asserts the promises that outlast a restore from a backup.
    pub async fn assert_lasting(&self, nodes: &RetryingClient) {
        self.assert_credentials(nodes).await;
        self.assert_retries(nodes).await;

        let denied = self.bot.at(nodes).submit(self.denied_call.clone()).await;
        assert_eq!(denied["status"], "denied");
    }

    /// Asserts every promise that needs no webhook receiver or peer, apart from the cookie.
    pub async fn assert_all(&self, nodes: &RetryingClient) {
        self.assert_stream_resumes(nodes).await;
        self.assert_lasting(nodes).await;
        self.assert_open_requests_release(nodes).await;
        self.assert_proposals_pass(nodes).await;

        for call in &self.approved_calls {
            assert_eq!(self.bot.at(nodes).submit(call.clone()).await["status"], "approved", "{call}");
        }
        for code in &self.invites {
            assert_redeems(nodes, code).await;
        }
    }

    async fn assert_credentials(&self, nodes: &RetryingClient) {
        for api_key in &self.revoked_keys {
            let client = nodes.with_credential(ApiClient::new("", api_key));
            client.try_get("/me").await.expect_error(401, "unauthenticated");
        }

        let bot = self.bot.at(nodes);
        let request = bot.submit(json!({"action": "refund", "arguments": {"amount": 1000}})).await;
        self.voter.at(nodes).approve(&request).await;
        self.device.at(nodes).approve(&request).await;
        bot.consume(&request, "first").await.expect(200);
    }

    async fn assert_retries(&self, nodes: &RetryingClient) {
        let bot = self.bot.at(nodes);
        self.release.assert_released_once(&bot).await;

        let submit = async |call: &Value| {
            let key = &self.idempotent.key;
            bot.retry(|client| async move {
                client.with_idempotency_key(key).post("/approvals", call.clone()).await
            })
            .await
        };
        let retried = submit(&self.idempotent.call).await.expect(200);
        assert_eq!(retried["id"], self.idempotent.reply["id"]);
        assert_eq!(retried["receipt"], self.idempotent.reply["receipt"]);

        let other_call = merged(&self.idempotent.call, json!({"arguments": "other"}));
        submit(&other_call).await.expect_error(409, "idempotency_conflict");
    }

    async fn assert_stream_resumes(&self, nodes: &RetryingClient) {
        let mut stream = self.bot.at(nodes).subscribe_after(&id_of(&self.frames[0])).await;
        for recorded in &self.frames[1..] {
            let frame = stream.expect(&string(&recorded["event"])).await;
            assert_eq!(frame.id, id_of(recorded));
            assert_compatible(&frame.data, &recorded["data"]);
        }
    }

    async fn assert_open_requests_release(&self, nodes: &RetryingClient) {
        let bot = self.bot.at(nodes);
        bot.consume(&self.approved, "first").await.expect(200);

        self.device.at(nodes).approve(&self.half_approved).await;
        bot.consume(&self.half_approved, "first").await.expect(200);
    }

    /// Approves one proposal, and returns the reply that made it.
    pub async fn pass_proposal(&self, nodes: &RetryingClient, kind: &str) -> &Value {
        let reply = &self.proposals[kind];
        let voter = self.voter.at(nodes);
        voter.approve(&reply["approval"]).await;
        assert_eq!(voter.show(&reply["approval"]).await["status"], "consumed", "{kind}");
        reply
    }

    async fn assert_proposals_pass(&self, nodes: &RetryingClient) {
        // A viewer may not invite others, but only a valid signature gets as far as that check.
        let issued = self.pass_proposal(nodes, "credential").await;
        let viewer = nodes.with_credential(ApiClient::from_issued("", issued));
        let reply = viewer.retry(|client| async move { client.invite("admin").await }).await;
        reply.expect_error(403, "forbidden");

        assert_redeems(nodes, &self.pass_proposal(nodes, "invite").await["code"]).await;

        self.pass_proposal(nodes, "webhook").await;
        self.pass_proposal(nodes, "policy").await;
        assert_contains(&viewer.try_get("/policy").await.text, "# proposed");
    }
}
