//! `record.json`, which holds what the released binary acknowledged while it made an archive.
//!
//! The archives are dated in the year 2100, so nothing in them expires while a test runs.

use std::collections::BTreeMap;

use countersign_core::base::signature::SigningSecret;
use ed25519_dalek::SigningKey;
use serde::Deserialize;
use serde_json::Value;

use super::is_compatible;
use crate::harness::*;

#[derive(Deserialize)]
pub struct Record {
    pub tenants: BTreeMap<String, TenantRecord>,
    /// The rows of `GET /tenants`.
    pub directory: Vec<Value>,
    /// The replies that proposed a change to a tenant's `retain`. Each proposal needs one more vote.
    #[serde(default)]
    pub tenant_proposals: Vec<Value>,
    /// The API keys of a replaced config and of a deleted tenant.
    #[serde(default)]
    pub revoked_keys: Vec<String>,
    /// The id of a request that `retain` removed from the tenant `aged`.
    pub removed_request: Option<String>,
}

#[derive(Deserialize)]
pub struct TenantRecord {
    pub owner: Credential,
    /// The owner's reply to a GET, by path.
    pub answers: BTreeMap<String, Value>,
    pub requests: Vec<Value>,
    pub deliveries: Vec<Value>,
    /// The output of `audit export`.
    pub export: String,
    /// Set for the tenants that hold every kind of record.
    pub promises: Option<Promises>,
    /// Set for the tenants that were under load when the cluster was killed. The other fields describe
    /// such a tenant before the load began.
    pub load: Option<Load>,
}

#[derive(Deserialize)]
pub struct Credential {
    api_key: String,
    secret: Option<String>,
    /// An Ed25519 private key, in hex.
    seed: Option<String>,
}

/// What the node handed out, and must still honour.
#[derive(Deserialize)]
pub struct Promises {
    pub bot: Credential,
    /// A second owner, with an HMAC credential.
    pub voter: Credential,
    /// An Ed25519 credential of the first owner.
    pub device: Credential,
    pub revoked_keys: Vec<String>,
    /// The codes of an ordinary invite, and of one from `recover`.
    pub invites: Vec<Value>,
    /// The cookie and other headers of a browser that is signed in.
    pub browser_headers: BTreeMap<String, String>,
    pub release: Release,
    pub idempotent: IdempotentSubmit,
    /// A request that is approved, but not consumed.
    pub approved: Value,
    /// A request that has the vote of `voter`, and needs one more.
    pub half_approved: Value,
    /// Calls that a grant or a remembered decision approves.
    pub approved_calls: Vec<Value>,
    /// A call that a remembered decision denies.
    pub denied_call: Value,
    /// A request that needs the vote of the tenant `late`, to which it is still queued.
    pub awaits_peer: Option<Value>,
    pub webhook: WebhookRecord,
    /// Three consecutive frames of the stream of `bot`.
    pub frames: Vec<Value>,
    /// The replies that made a proposal, by kind of change. Each proposal needs the vote of `voter`.
    pub proposals: BTreeMap<String, Value>,
}

/// A request that the attempt `first` consumed.
#[derive(Deserialize)]
pub struct Release {
    pub request: Value,
    pub receipt: Value,
}

#[derive(Deserialize)]
pub struct IdempotentSubmit {
    pub key: String,
    pub call: Value,
    pub reply: Value,
}

#[derive(Deserialize)]
pub struct WebhookRecord {
    /// The signing secret of the webhook `ops`.
    pub secret: String,
    /// The id of a delivery that `ops` received.
    pub delivered: String,
}

#[derive(Deserialize)]
pub struct Load {
    pub bot: Credential,
    pub releases: Vec<Release>,
}

impl Credential {
    /// A client with this credential, which uses the same nodes as `nodes`.
    pub fn at(&self, nodes: &RetryingClient) -> RetryingClient {
        let mut client = ApiClient::new("", &self.api_key);
        if let Some(secret) = &self.secret {
            client.secret = Some(SigningSecret::Hmac(secret.as_str().into()));
        }
        if let Some(seed) = &self.seed {
            let key = SigningKey::from_bytes(&hex::decode(seed).unwrap().try_into().unwrap());
            client.secret = Some(SigningSecret::Ed25519(key.into()));
        }
        nodes.with_credential(client)
    }
}

#[track_caller]
pub fn assert_compatible(current: &Value, recorded: &Value) {
    assert!(is_compatible(current, recorded), "{recorded}\nis now\n{current}");
}

impl Record {
    pub fn read(node: &Node) -> Self {
        serde_json::from_slice(&node.read("record.json")).unwrap()
    }

    /// Asserts that every tenant is as it was recorded. This changes nothing. Commands run in `home`.
    pub async fn assert_unchanged(&self, admin: &RetryingClient, home: &Node) {
        self.assert_directory(admin).await;

        for tenant in self.tenants.values() {
            let owner = tenant.owner.at(admin);
            let export = tenant.assert_audit_log_is_extended(&owner, home).await;
            if tenant.load.is_none() {
                assert!(export == tenant.export, "the log has new entries, or another checkpoint:\n{export}");
            }

            for path in tenant.answers.keys() {
                tenant.assert_answer(&owner, path).await;
            }
            for request in &tenant.requests {
                assert_compatible(&owner.show(request).await, request);
            }
            tenant.assert_deliveries(&owner).await;
        }
    }

    pub async fn assert_directory(&self, admin: &RetryingClient) {
        let current = array(&admin.get("/tenants").await["tenants"]);
        assert_eq!(current.len(), self.directory.len());
        for (current, recorded) in current.iter().zip(&self.directory) {
            for field in ["name", "id", "shard", "quotas", "retain"] {
                assert_compatible(&current[field], &recorded[field]);
            }
        }

        // The node was killed before it had purged the deleted tenant, so it does that after it starts.
        for api_key in &self.revoked_keys {
            let client = admin.with_credential(ApiClient::new("", api_key));
            wait_until("the key is refused", async || client.try_get("/me").await.status == 401).await;
        }
    }
}

fn leaves(export: &str) -> Vec<Value> {
    let entries = export.lines().skip(1);
    entries.map(|line| serde_json::from_str::<Value>(line).unwrap()["leaf"].take()).collect()
}

impl TenantRecord {
    pub async fn assert_answer(&self, owner: &RetryingClient, path: &str) {
        let reply = owner.try_get(path).await;
        let current = if reply.json.is_null() { reply.text.into() } else { reply.json };
        assert_compatible(&current, &self.answers[path]);
    }

    /// Asserts that the log starts with the recorded leaves, byte for byte, and that it verifies under the
    /// recorded key and checkpoint. Returns its export.
    pub async fn assert_audit_log_is_extended(&self, owner: &RetryingClient, home: &Node) -> String {
        let export = owner.run(home, "audit export").await;
        let current = leaves(&export);
        for (index, recorded) in leaves(&self.export).iter().enumerate() {
            assert_eq!(current.get(index), Some(recorded), "leaf {index} of {}", self.answers["/identity"]);
        }

        home.write("recorded.jsonl", &self.export);
        home.write("export.jsonl", &export);
        let key = string(&self.answers["/identity"]["public_key"]);
        let verify = format!("audit verify export.jsonl --checkpoint recorded.jsonl --public-key={key}");
        home.run(&verify).await.expect_success();
        export
    }

    /// A queued delivery may have been attempted again since it was recorded.
    async fn assert_deliveries(&self, owner: &RetryingClient) {
        let current = array(&owner.get("/deliveries?limit=200").await["deliveries"]);
        for recorded in &self.deliveries {
            let delivery = current.iter().find(|delivery| delivery["id"] == recorded["id"]);
            let delivery = delivery.unwrap_or_else(|| panic!("{recorded} is missing"));
            if recorded["state"] == "queued" {
                assert_eq!(delivery["state"], "queued");
                assert_eq!(delivery["destination"], recorded["destination"]);
            } else {
                assert_compatible(delivery, recorded);
            }
        }
    }
}
