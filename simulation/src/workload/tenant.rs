//! Creates a tenant with its principals, policy and grant, and makes its administrator's changes.

use anyhow::{Context as _, Result, bail};
use countersign_core::base::PublicKey;
use countersign_core::base::signature::SigningSecret;
use countersign_core::base::time::DAY;
use countersign_core::model::NodeId;
use ed25519_dalek::SigningKey;
use futures_util::future::try_join_all;
use hyper::Method;
use serde_json::{Value, json};

use super::{Client, Credential};
use crate::history::{GrantLimits, Operation, OperationRecord, OperationResult, VoterSet};

/// The peer approves requests up to this amount, and denies the rest.
pub(super) const PEER_APPROVAL_LIMIT: u64 = 80;

/// The groups of each approver, which [`PAGE_RULE`] names.
const GROUPS: [&[&str]; 3] = [&["finance", "ops"], &["ops"], &["on-call"]];

const PAGE_RULE: &str = r#"{ name = "page", action = "page.*", approvals = 2, roles = [], voters = "group:ops",
      including = "group:finance", remind_every = "3s", escalate = { after = "1s", voters = "group:on-call" } },"#;

/// The policy that [`crate::history::Rule`] describes.
fn policy(deploy_approvals: u32, has_groups: bool) -> String {
    let page_rule = if has_groups { PAGE_RULE } else { "" };
    format!(
        r#"rule = [
    {{ name = "deploy", action = "deploy.*", approvals = {deploy_approvals} }},
    {{ name = "refund", action = "refund.*", amount = "arguments.amount" }},
    {{ name = "wire", action = "wire.*", approvals = 2, including = ["peer:partner"] }},
    {{ name = "lookup", action = "lookup.*", effect = "allow" }},
    {{ name = "wipe", action = "wipe.*", effect = "deny" }},
    {page_rule}
]"#
    )
}

/// The policy with which the peer votes automatically.
fn peer_policy() -> String {
    format!(
        r#"rule = [{{ name = "small", agent = "peer:home", when = "arguments.amount <= {PEER_APPROVAL_LIMIT}", effect = "allow" }}]
default = {{ effect = "deny" }}"#
    )
}

/// The `default` tenant of another organisation's single node.
pub struct Peer {
    pub node: NodeId,
    /// The QUIC addresses of the peer's node.
    pub addresses: Vec<String>,
    /// The QUIC addresses at which the peer reaches the cluster.
    pub cluster_addresses: Vec<String>,
}

/// One credential of an approver.
#[derive(Clone)]
pub struct Voter {
    pub bit: VoterSet,
    pub credential: Credential,
}

pub struct Tenant {
    pub name: String,
    pub owner: Credential,
    pub agent: Credential,
    /// An HMAC credential for each of three approvers, and then an Ed25519 credential for the first of them.
    pub voters: Vec<Voter>,
    pub(super) grant_limits: GrantLimits,
    /// Whether its policy has [`PAGE_RULE`], which a cluster with an older node cannot take.
    pub(super) has_groups: bool,
}

impl Tenant {
    /// Creates a tenant that has only an owner and an agent.
    pub async fn create(client: &Client, name: String, spec: Value) -> Result<Self> {
        let created =
            client.write(&Credential::operator(), Method::PUT, &format!("/tenants/{name}"), spec).await?;
        let owner =
            Credential::from_issued(created.json.get("owner").context("answers: a new tenant has no owner")?);
        let agent = create_principal(client, &owner, "bot", json!({"roles": ["agent"]})).await?;
        Ok(Self {
            name,
            owner,
            agent,
            voters: Vec::new(),
            grant_limits: GrantLimits::default(),
            has_groups: false,
        })
    }

    /// Adds the approvers, the policy and the grant that the checks' model assumes.
    pub(crate) async fn configure(&mut self, client: &Client) -> Result<()> {
        let owner = &self.owner;

        let approvers = (0..3).map(async |index: u8| {
            let groups = self.has_groups.then_some(GROUPS[usize::from(index)]);
            let spec = json!({"roles": ["approver"], "groups": groups});
            let credential = create_principal(client, owner, &format!("approver{}", index + 1), spec).await?;
            anyhow::Ok(Voter { bit: 1 << index, credential })
        });
        self.voters = try_join_all(approvers).await?;
        let credential = create_ed25519_credential(client, owner, "approver1").await?;
        self.voters.push(Voter { bit: 1, credential });

        client.write(owner, Method::PUT, "/policy", policy(2, self.has_groups)).await?;

        let limits = GrantLimits {
            max_calls: rand::random_range(1..4),
            max_amount: 90,
            max_total: rand::random_range(60..200),
        };
        let grant = json!({
            "rule": "refund",
            "principal": "bot",
            "expires_at": client.transport.now().plus_seconds(30 * DAY),
            "max_calls": limits.max_calls,
            "max_amount": limits.max_amount,
            "max_total": limits.max_total,
        });
        client.write(owner, Method::POST, "/grants", grant).await?;
        self.grant_limits = limits;
        Ok(())
    }

    /// Makes this tenant and `peer` peers of each other, so that the peer votes on this tenant's requests.
    pub(super) async fn federate(&self, client: &Client, peer: &Peer) -> Result<()> {
        let peer_owner = Credential::operator_of(peer.node);
        client.write(&peer_owner, Method::PUT, "/policy", peer_policy()).await?;

        let spec = peer_spec(client, &peer_owner, &peer.addresses, "approver").await?;
        client.write(&self.owner, Method::PUT, "/peers/partner", spec).await?;

        let spec = peer_spec(client, &self.owner, &peer.cluster_addresses, "agent").await?;
        client.write(&peer_owner, Method::PUT, "/peers/home", spec).await?;
        Ok(())
    }

    /// Performs [`Operation::Demote`], [`Operation::RaiseQuorum`] or [`Operation::Suspend`].
    pub(crate) async fn administer(&self, client: &Client, operation: Operation) -> Result<OperationRecord> {
        let response = match operation {
            Operation::Demote(voter) => {
                let path = format!("/principals/approver{}", voter.ilog2() + 1);
                client.write(&self.owner, Method::PUT, &path, json!({"roles": ["viewer"]})).await?
            }
            Operation::RaiseQuorum => {
                client.write(&self.owner, Method::PUT, "/policy", policy(3, self.has_groups)).await?
            }
            Operation::Suspend => {
                client.write(&self.owner, Method::POST, "/principals/bot/suspend", "{}").await?
            }
            _ => bail!("{operation:?} is not an administrator's operation"),
        };
        Ok(OperationRecord {
            started: response.started,
            finished: response.finished,
            operation,
            result: OperationResult::Done,
        })
    }

    /// The shard that serves this tenant.
    pub async fn shard(&self, client: &Client) -> Result<usize> {
        let info = client.read(&Credential::operator(), &self.operator_path()).await?;
        Ok(info.json["shard"].as_u64().context("a tenant has no shard")? as usize)
    }

    /// Asks once for a move to a random other shard, and returns whether the node accepted.
    pub async fn move_to_another_shard(&self, client: &Client, shard_count: u64) -> bool {
        let info = client.send(Credential::operator().get(&self.operator_path())).await;
        let current = info.json["shard"].as_u64().unwrap_or(0);
        let target = (current + rand::random_range(1..shard_count.max(2))) % shard_count;
        self.move_to(client, target as usize).await
    }

    /// Asks once for a move, and returns whether the node accepted. The move then runs in the background.
    pub async fn move_to(&self, client: &Client, shard: usize) -> bool {
        let operator = Credential::operator();
        let request = operator.request(Method::PUT, &self.operator_path(), json!({"shard": shard}));
        client.send(client.sign(&operator, request)).await.status == 202
    }

    fn operator_path(&self) -> String {
        format!("/tenants/{}", self.name)
    }
}

/// Creates a principal, and returns an HMAC credential for it.
async fn create_principal(
    client: &Client,
    owner: &Credential,
    name: &str,
    spec: Value,
) -> Result<Credential> {
    client.write(owner, Method::PUT, &format!("/principals/{name}"), spec).await?;

    let path = format!("/principals/{name}/credentials");
    let issued = client.write(owner, Method::POST, &path, json!({"signing": "hmac"})).await?;
    Ok(Credential::from_issued(&issued.json))
}

async fn create_ed25519_credential(
    client: &Client,
    owner: &Credential,
    principal: &str,
) -> Result<Credential> {
    let path = format!("/principals/{principal}/credentials");

    // A public key can be enrolled only once, so each retry needs a new key.
    let mut last_key = None;
    let build_request = || {
        let key = last_key.insert(SigningKey::from_bytes(&rand::random()));
        let spec = json!({"signing": "ed25519", "public_key": PublicKey::from(&*key)});
        client.sign(owner, owner.post(&path, spec))
    };
    let issued = client.send_with_retries(owner, build_request).await?;

    let mut credential = Credential::from_issued(&issued.json);
    credential.secret = SigningSecret::Ed25519(last_key.context("no key was made")?.into());
    Ok(credential)
}

/// The body with which another tenant adds the tenant of `owner` as a peer.
async fn peer_spec(client: &Client, owner: &Credential, addresses: &[String], role: &str) -> Result<Value> {
    let identity = client.read(owner, "/identity").await?.json;
    Ok(json!({
        "addresses": addresses,
        "tenant": identity["tenant"],
        "public_key": identity["public_key"],
        "roles": [role],
        "namespaces": ["*"],
    }))
}
