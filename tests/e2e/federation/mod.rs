//! Federation between real processes. The vendor is the home, and the customer has a say.

mod faults;
mod intruder;
mod manual;
mod quorum;
mod stranger;

use serde_json::{Value, json};

use crate::harness::{Caller, Node, Stream, credential_config, eventually, text};

/// One of the vendor's people, and the customer.
const VENDOR_POLICY: &str = "[default]\napprovals = 2\nincluding = [\"peer:customer\"]";
const CUSTOMER_POLICY: &str = "[default]\napprovals = 2";

fn link_config(node: &Node) -> String {
    format!(
        "{}allow_networks = [\"127.0.0.0/8\"]\nquic.listen = \"{}\"\n",
        credential_config(),
        node.port.address()
    )
}

/// A lone node that can link to others on loopback.
async fn node() -> Node {
    let mut node = Node::new();
    node.configure(&link_config(&node));
    node.resume().await;
    node
}

/// The body of a `PUT /peers/{name}` that pins the tenant of `other`.
async fn pin(other: &Caller, addresses: &[String], roles: &[&str]) -> Value {
    let identity = other.get("/identity").await.expect(200);
    json!({
        "addresses": addresses,
        "tenant": identity["tenant"],
        "public_key": identity["public_key"],
        "roles": roles,
        "namespaces": ["prod/*"],
    })
}

/// How the link to a tenant's first peer stands.
async fn link(admin: &Caller) -> Value {
    admin.get("/peers").await.expect(200)["peers"][0].clone()
}

/// Waits until the first peer has had its last word on all that was queued for it.
async fn drained(admin: &Caller) -> Value {
    eventually("the queue is empty", async || Some(link(admin).await).filter(|link| link["backlog"] == 0))
        .await
}

async fn requests(reader: &Caller) -> Vec<Value> {
    reader.get("/approvals?order=oldest&limit=200").await.expect(200)["requests"].as_array().unwrap().clone()
}

async fn mirror_of(reader: &Caller, request: &Value) -> Value {
    let found = async || requests(reader).await.into_iter().find(|it| it["origin"]["id"] == request["id"]);
    reader.show(&eventually("the mirror is there", found).await).await
}

/// Waits until a request has `value` at `pointer`, and gives it.
async fn reaches(reader: &Caller, request: &Value, pointer: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    let check = async || Some(reader.show(request).await).filter(|it| it.pointer(pointer) == Some(&value));
    eventually(&format!("{pointer} is {value}"), check).await
}

/// The next frames, each as its event and status. They must all be about `request`.
async fn frames(stream: &mut Stream, request: &Value, count: usize) -> Vec<String> {
    let mut told = Vec::new();
    for _ in 0..count {
        let frame = stream.next().await.expect("the stream ended");
        assert_eq!(frame.data["pending_id"], request["id"], "{frame:?} after {told:?}");
        told.push(format!("{} {}", frame.event.trim_start_matches("approval_"), text(&frame.data["status"])));
    }
    told
}

/// What each side's stream tells of a request that takes two votes there and is released.
const LIFE: [&str; 4] = ["requested pending", "voted pending", "decided approved", "closed consumed"];

fn call() -> Value {
    json!({"action": "db.migrate", "namespace": "prod/db", "arguments": {"to": 42}, "summary": "Add an index"})
}

struct Parties {
    vendor: Caller,
    bot: Caller,
    approver: Caller,
    customer: Caller,
    signers: [Caller; 2],
}

impl Parties {
    /// Gives two tenants, each with the addresses that the other calls it at, their people and policies.
    async fn link(vendor: (Caller, &[String]), customer: (Caller, &[String])) -> Self {
        let ((vendor, at_vendor), (customer, at_customer)) = (vendor, customer);
        vendor.put("/peers/customer", pin(&customer, at_customer, &["approver"]).await).await.expect(201);
        customer.put("/peers/vendor", pin(&vendor, at_vendor, &["agent"]).await).await.expect(201);
        vendor.set_policy(VENDOR_POLICY).await;
        customer.set_policy(CUSTOMER_POLICY).await;
        let person = async |admin: &Caller, name: &str| {
            admin.put(&format!("/principals/{name}"), json!({"roles": ["approver"]})).await.expect(201);
            admin.device(name).await
        };
        Self {
            bot: vendor.principal("bot", &["agent"]).await,
            approver: person(&vendor, "approver1").await,
            signers: [person(&customer, "signer1").await, person(&customer, "signer2").await],
            vendor,
            customer,
        }
    }

    /// Each on a lone node of its own.
    async fn apart() -> (Self, Node, Node) {
        let (home, away) = tokio::join!(node(), node());
        let addresses = ([home.port.address()], [away.port.address()]);
        (Self::link((home.admin(), &addresses.0), (away.admin(), &addresses.1)).await, home, away)
    }
}
