//! Federation between real processes.
//!
//! In these tests a vendor's agent submits the requests, so the vendor is their home. A customer is the
//! vendor's peer, and votes on mirrors of those requests.

mod delivery;
mod drill;
mod fake_peer;
mod key_rotation;
mod manual;
mod misbehaving_peer;
mod quorum;

use serde_json::{Value, json};

use crate::harness::*;

/// A request needs one of the vendor's approvers and the customer.
const VENDOR_POLICY: &str = "[default]\napprovals = 2\nincluding = [\"peer:customer\"]";

/// On each side, these are the frames of a request that gets two votes and is released.
const FRAMES_OF_A_RELEASE: [&str; 4] =
    ["requested pending", "voted pending", "decided approved", "closed consumed"];

fn migration() -> Value {
    json!({"action": "db.migrate", "namespace": "prod/db", "arguments": {"to": 42}, "summary": "Add an index"})
}

/// Starts a node that can connect to peers on loopback.
async fn start_node() -> Node {
    let mut node = Node::new();
    node.configure(&format!("{}{ALLOW_LOOPBACK}quic.listen = \"{}\"\n", admin_config(), node.port.address()));
    node.spawn_and_wait().await;
    node
}

/// A tenant's owner, and the addresses at which peers reach that tenant.
struct Side {
    admin: ApiClient,
    addresses: Vec<String>,
}

impl Side {
    /// The tenant `default` of a node.
    fn of(node: &Node) -> Self {
        Self { admin: node.admin(), addresses: vec![node.port.address()] }
    }

    /// The body of a `PUT /peers/{name}` that makes this side a peer with `role`.
    async fn peer_spec(&self, role: &str) -> Value {
        let identity = self.admin.get("/identity").await.expect(200);
        json!({
            "addresses": self.addresses,
            "tenant": identity["tenant"],
            "public_key": identity["public_key"],
            "roles": [role],
            "namespaces": ["prod/*"],
        })
    }
}

/// Two tenants that are each other's peers. The customer's vote needs both of its signers.
struct Parties {
    vendor: ApiClient,
    bot: ApiClient,
    vendor_approver: ApiClient,
    customer: ApiClient,
    customer_signers: [ApiClient; 2],
}

impl Parties {
    async fn connect(vendor: Side, customer: Side) -> Self {
        vendor.admin.put("/peers/customer", customer.peer_spec("approver").await).await.expect(201);
        customer.admin.put("/peers/vendor", vendor.peer_spec("agent").await).await.expect(201);
        vendor.admin.set_policy(VENDOR_POLICY).await;
        customer.admin.set_policy(TWO_VOTES_POLICY).await;

        let create_approver = async |admin: &ApiClient, name: &str| {
            admin.put(&format!("/principals/{name}"), json!({"roles": ["approver"]})).await.expect(201);
            admin.enrol_device(name).await
        };
        Self {
            bot: vendor.admin.create_principal("bot", "agent").await,
            vendor_approver: create_approver(&vendor.admin, "approver1").await,
            customer_signers: [
                create_approver(&customer.admin, "signer1").await,
                create_approver(&customer.admin, "signer2").await,
            ],
            vendor: vendor.admin,
            customer: customer.admin,
        }
    }
}

/// The two parties, each on its own node.
struct TwoNodes {
    parties: Parties,
    vendor_node: Node,
    customer_node: Node,
}

impl TwoNodes {
    async fn start() -> Self {
        let (vendor_node, customer_node) = tokio::join!(start_node(), start_node());
        let parties = Parties::connect(Side::of(&vendor_node), Side::of(&customer_node)).await;
        Self { parties, vendor_node, customer_node }
    }
}

/// The status of a tenant's only peer.
async fn peer_status(admin: &ApiClient) -> Value {
    admin.get("/peers").await.expect(200)["peers"][0].take()
}

/// The status of a peer whose node is running. Reading the status tests the connection, and on a busy
/// machine that test can time out, so this repeats it until the peer has answered.
async fn running_peer_status(admin: &ApiClient) -> Value {
    wait_for("the peer answers", async || {
        let status = peer_status(admin).await;
        (status["last_error"] != "it does not answer").then_some(status)
    })
    .await
}

/// Waits until the peer has accepted or refused every queued message, and returns its status.
async fn wait_for_empty_backlog(admin: &ApiClient) -> Value {
    wait_for("the backlog is empty", async || {
        let status = running_peer_status(admin).await;
        (status["backlog"] == 0).then_some(status)
    })
    .await
}

async fn all_requests(reader: &ApiClient) -> Vec<Value> {
    reader.list_requests("order=oldest&limit=200").await
}

async fn wait_for_mirror(reader: &ApiClient, request: &Value) -> Value {
    let summary = wait_for("the mirror has arrived", async || {
        all_requests(reader).await.into_iter().find(|mirror| mirror["origin"]["id"] == request["id"])
    })
    .await;
    reader.show(&summary).await
}

/// Waits until a request has `expected` at a JSON pointer, and returns the request.
async fn wait_for_field(
    reader: &ApiClient,
    request: &Value,
    pointer: &str,
    expected: impl Into<Value>,
) -> Value {
    let expected = expected.into();
    wait_for(&format!("{pointer} is {expected}"), async || {
        let current = reader.show(request).await;
        (current.pointer(pointer) == Some(&expected)).then_some(current)
    })
    .await
}

/// Asserts that the next frames are about `request`. Each is written as its event and status, such as
/// `voted pending`.
async fn expect_frames(stream: &mut EventStream, request: &Value, expected: &[&str]) {
    for expected in expected {
        let frame = stream.next().await.expect("the stream ended");
        assert_eq!(frame.data["pending_id"], request["id"], "expected {expected:?}, but got {frame:?}");
        let event = frame.event.trim_start_matches("approval_");
        assert_eq!(format!("{event} {}", string(&frame.data["status"])), *expected);
    }
}
