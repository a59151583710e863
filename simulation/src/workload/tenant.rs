//! A tenant's people, keys and policy, and what its administrator changes while requests are open.

use anyhow::{Context as _, Result};
use countersign_core::cluster::NodeId;
use countersign_core::identity::PublicKey;
use countersign_core::identity::signature::SigningSecret;
use countersign_core::time::DAY;
use ed25519_dalek::SigningKey;
use futures_util::future::try_join_all;
use hyper::Method;
use serde_json::{Value, json};

use super::{Client, Key};
use crate::history::{Act, Caps, Event, Outcome, Voters};

/// The partner approves wires up to this amount, and denies the rest.
pub(super) const WIRE_LIMIT: u64 = 80;

fn policy(deploy_approvals: u32) -> String {
    format!(
        r#"rule = [
    {{ name = "deploy", action = "deploy.*", approvals = {deploy_approvals} }},
    {{ name = "refund", action = "refund.*", amount = "arguments.amount" }},
    {{ name = "wire", action = "wire.*", approvals = 2, including = ["peer:partner"] }},
    {{ name = "lookup", action = "lookup.*", effect = "allow" }},
    {{ name = "wipe", action = "wipe.*", effect = "deny" }},
]"#
    )
}

pub struct Tenant {
    pub name: String,
    pub owner: Key,
    pub agent: Key,
    /// The first approver has two keys.
    pub voters: Vec<(Voters, Key)>,
    pub(super) caps: Caps,
}

impl Tenant {
    /// A tenant with an agent, no voter but its owner, and no policy.
    pub async fn create(client: &Client, name: String, spec: Value) -> Result<Self> {
        let made =
            client.change(&Key::operator(None), Method::PUT, &format!("/tenants/{name}"), spec).await?;
        let owner = Key::issued(made.json.get("owner").context("answers: a new tenant has no owner")?);
        let agent = enrol(client, &owner, "bot", "agent").await?;
        Ok(Self { name, owner, agent, voters: Vec::new(), caps: Caps::default() })
    }

    /// Gives it the approvers, the policy and the grant that stories need.
    pub(super) async fn furnish(mut self, client: &Client) -> Result<Self> {
        let owner = &self.owner;
        let approver = async |number: u8| {
            enrol(client, owner, &format!("approver{}", number + 1), "approver")
                .await
                .map(|key| (1 << number, key))
        };
        self.voters = try_join_all((0..3).map(approver)).await?;

        // A public key can be enrolled once, so each try is with a new one.
        let (path, device) = ("/principals/approver1/credentials", std::cell::RefCell::new(None));
        let issued = client.insist(owner, || {
            let key = SigningKey::from_bytes(&rand::random());
            let request = owner.request(
                Method::POST,
                path,
                json!({"signing": "ed25519", "public_key": PublicKey::from(&key)}),
            );
            device.replace(Some(key));
            client.sign(owner, &request.path.clone(), request)
        });
        let mut second = Key::issued(&issued.await?.json);
        second.secret = SigningSecret::Ed25519(device.take().context("no key was made")?.into());
        self.voters.push((1, second));

        client.change(owner, Method::PUT, "/policy", policy(2)).await?;
        self.caps = Caps { calls: rand::random_range(1..4), amount: 90, total: rand::random_range(60..200) };
        let grant = json!({
            "rule": "refund", "principal": "bot", "expires_at": client.front.now().plus(30 * DAY),
            "max_calls": self.caps.calls, "max_amount": self.caps.amount, "max_total": self.caps.total,
        });
        client.change(owner, Method::POST, "/grants", grant).await?;
        Ok(self)
    }

    /// Links it with the tenant `default` of another organisation, whose policy casts its votes.
    pub(super) async fn federate(&self, client: &Client, partner: &Partner) -> Result<()> {
        let theirs = Key::operator(Some(partner.node));
        let sides = [
            (&self.owner, &theirs, "partner", &partner.addresses, "approver"),
            (&theirs, &self.owner, "home", &partner.our_addresses, "agent"),
        ];
        let rules = format!(
            r#"rule = [{{ name = "small", agent = "peer:home", when = "arguments.amount <= {WIRE_LIMIT}", effect = "allow" }}]
default = {{ effect = "deny" }}"#
        );
        client.change(&theirs, Method::PUT, "/policy", rules).await?;
        for (here, there, name, addresses, role) in sides {
            let identity = client.read(there, "/identity").await?.json;
            let spec = json!({
                "addresses": addresses, "tenant": identity["tenant"], "public_key": identity["public_key"],
                "roles": [role], "namespaces": ["*"],
            });
            client.change(here, Method::PUT, &format!("/peers/{name}"), spec).await?;
        }
        Ok(())
    }

    /// Takes authority away: [`Act::Tighten`], or [`Act::Demote`].
    pub(super) async fn restrict(&self, client: &Client, act: Act) -> Result<Event> {
        let (path, body) = match act {
            Act::Demote(voter) => (
                format!("/principals/approver{}", voter.ilog2() + 1),
                json!({"roles": ["viewer"]}).to_string(),
            ),
            _ => ("/policy".into(), policy(3)),
        };
        let answer = client.change(&self.owner, Method::PUT, &path, body).await?;
        Ok(Event { called: answer.called, answered: answer.answered, act, outcome: Outcome::Done })
    }

    /// Asks for a move to another of `shards`. Says whether that was taken.
    pub async fn move_away(&self, client: &Client, shards: u64) -> bool {
        let listed = client.call(Key::operator(None).get(&format!("/tenants/{}", self.name))).await;
        let to = listed.json["shard"].as_u64().unwrap_or(0) + rand::random_range(1..shards.max(2));
        self.move_to(client, (to % shards) as u32).await
    }

    pub async fn move_to(&self, client: &Client, shard: u32) -> bool {
        let (operator, path) = (Key::operator(None), format!("/tenants/{}", self.name));
        let request = operator.request(Method::PUT, &path, json!({"shard": shard}));
        client.call(client.sign(&operator, &request.path.clone(), request)).await.status == 202
    }
}

/// Another organisation's lone node.
pub struct Partner {
    pub node: NodeId,
    /// For QUIC.
    pub addresses: Vec<String>,
    pub our_addresses: Vec<String>,
}

async fn enrol(client: &Client, owner: &Key, name: &str, role: &str) -> Result<Key> {
    let path = format!("/principals/{name}");
    client.change(owner, Method::PUT, &path, json!({"roles": [role]})).await?;
    let path = format!("{path}/credentials");
    let issued = client.change(owner, Method::POST, &path, json!({"signing": "hmac"}));
    Ok(Key::issued(&issued.await?.json))
}
