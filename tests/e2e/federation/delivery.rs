//! Peer messages arrive despite crashes and lost replies. When one cannot, the peer's status says why.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use super::*;

/// Replies are dropped for a limited time. On a slow machine the connection may time out before the message
/// is sent, and it could not be opened again if no reply ever came back.
const REPLY_OUTAGE: Duration = Duration::from_secs(10);

/// A UDP proxy for the connections that one node opens to another. It can drop the packets that come back.
struct LossyProxy {
    address: String,
    drop_replies_until: Arc<Mutex<Instant>>,
    _task: JoinSet<()>,
}

impl LossyProxy {
    async fn start(client: &Node, server: &Node) -> Self {
        let client: SocketAddr = client.port.address().parse().unwrap();
        let server: SocketAddr = server.port.address().parse().unwrap();
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let drop_replies_until = Arc::new(Mutex::new(Instant::now()));

        let outage_end = drop_replies_until.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut packet = vec![0; 1 << 16];
            while let Ok((length, source)) = socket.recv_from(&mut packet).await {
                let is_reply = source != client;
                if is_reply && Instant::now() < *outage_end.lock() {
                    continue;
                }
                let destination = if is_reply { client } else { server };
                let _ = socket.send_to(&packet[..length], destination).await;
            }
        });
        Self { address, drop_replies_until, _task: task }
    }

    fn drop_replies_for(&self, duration: Duration) {
        *self.drop_replies_until.lock() = Instant::now() + duration;
    }

    fn is_dropping_replies(&self) -> bool {
        Instant::now() < *self.drop_replies_until.lock()
    }
}

/// A node, and the proxy through which it connects to its peer.
struct ProxiedNode {
    node: Node,
    outbound: LossyProxy,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// The receiver is down when the message is queued, and the sender crashes before the receiver is back.
    BothCrash,
    /// The message takes effect but its reply is lost, and then both sides crash. The message is sent again.
    ReplyLost,
}

/// Runs `action`, which makes `sender` queue a peer message, under a fault. `wait_for_effect` is given the
/// action's result, and returns once the message has taken effect at `receiver`.
async fn deliver_despite(
    fault: Fault,
    sender: &mut ProxiedNode,
    receiver: &mut ProxiedNode,
    action: impl Future<Output = Value>,
    wait_for_effect: impl AsyncFn(&Value) -> Value,
) -> Value {
    let admin = sender.node.admin();
    wait_until("the peer is connected", async || wait_for_empty_backlog(&admin).await["connected"] == true)
        .await;
    match fault {
        Fault::BothCrash => receiver.node.kill(),
        Fault::ReplyLost => sender.outbound.drop_replies_for(REPLY_OUTAGE),
    }

    let result = action.await;
    if fault == Fault::ReplyLost {
        wait_for_effect(&result).await;
        let still_queued = peer_status(&admin).await["backlog"] != 0;
        assert!(still_queued || !sender.outbound.is_dropping_replies(), "the reply was not lost");
    }

    sender.node.kill();
    receiver.node.kill();
    sender.outbound.drop_replies_for(Duration::ZERO);
    tokio::join!(sender.node.spawn_and_wait(), receiver.node.spawn_and_wait());
    wait_for_empty_backlog(&admin).await;
    wait_for_effect(&result).await;
    result
}

/// Releases a request with `fault` applied to each of its four peer messages. Both sides must end up with
/// the same history as without faults.
async fn release_despite(fault: Fault) {
    let (vendor_node, customer_node) = tokio::join!(start_node(), start_node());
    let to_customer = LossyProxy::start(&vendor_node, &customer_node).await;
    let to_vendor = LossyProxy::start(&customer_node, &vendor_node).await;
    let Parties { vendor, bot, vendor_approver, customer, customer_signers } = Parties::connect(
        Side { admin: vendor_node.admin(), addresses: vec![to_vendor.address.clone()] },
        Side { admin: customer_node.admin(), addresses: vec![to_customer.address.clone()] },
    )
    .await;
    let mut home = ProxiedNode { node: vendor_node, outbound: to_customer };
    let mut peer = ProxiedNode { node: customer_node, outbound: to_vendor };

    // Streams do not survive the crashes, so the frames are read afterwards, between two marker requests.
    let mut vendor_stream = vendor.subscribe().await;
    let mut customer_stream = customer.subscribe().await;
    bot.submit(migration()).await;
    let vendor_start = vendor_stream.expect("approval_requested").await.id;
    let customer_start = customer_stream.expect("approval_requested").await.id;

    let is_mirrored = async |request: &Value| wait_for_mirror(&customer, request).await;
    let request = deliver_despite(fault, &mut home, &mut peer, bot.submit(migration()), is_mirrored).await;
    let mirror = wait_for_mirror(&customer, &request).await;
    customer_signers[0].approve(&mirror).await.expect(200);

    let customer_votes = async { customer_signers[1].approve(&mirror).await.expect(200) };
    let is_counted = async |_: &Value| wait_for_field(&bot, &request, "/quorum/received", 1).await;
    deliver_despite(fault, &mut peer, &mut home, customer_votes, is_counted).await;

    let vendor_votes = async { vendor_approver.approve(&request).await.expect(200) };
    let is_approved =
        async |_: &Value| wait_for_field(&customer, &mirror, "/origin/status", "approved").await;
    deliver_despite(fault, &mut home, &mut peer, vendor_votes, is_approved).await;

    let consume = async { bot.consume(&request, "once").await.expect(200) };
    let is_consumed = async |_: &Value| wait_for_field(&customer, &mirror, "/status", "consumed").await;
    deliver_despite(fault, &mut home, &mut peer, consume, is_consumed).await;

    let end_marker = bot.submit(migration()).await;
    let mirrored_end_marker = wait_for_mirror(&customer, &end_marker).await;
    for (admin, start_id, request, end_marker) in
        [(vendor, vendor_start, request, end_marker), (customer, customer_start, mirror, mirrored_end_marker)]
    {
        let mut stream = admin.subscribe_after(&start_id).await;
        expect_frames(&mut stream, &request, &FRAMES_OF_A_RELEASE).await;
        expect_frames(&mut stream, &end_marker, &["requested pending"]).await;
        assert_eq!(array(&admin.show(&request).await["votes"]).len(), 2);
        assert_eq!(wait_for_empty_backlog(&admin).await["last_error"], Value::Null);
    }
}

#[tokio::test]
async fn every_message_survives_a_crash_of_both_sides() {
    release_despite(Fault::BothCrash).await;
}

#[tokio::test]
async fn every_message_takes_effect_once_when_its_reply_is_lost() {
    release_despite(Fault::ReplyLost).await;
}

#[tokio::test]
async fn a_backlog_arrives_complete_and_in_order_despite_a_rate_quota() {
    let TwoNodes { parties, vendor_node: _vendor_node, mut customer_node } = TwoNodes::start().await;
    let Parties { vendor, bot, customer, .. } = parties;
    customer.put("/tenants/default", json!({"quotas": {"submits_per_second": 30}})).await.expect(200);

    customer_node.kill();
    let mut submitted = Vec::new();
    for _ in 0..100 {
        submitted.push(id_of(&bot.submit(migration()).await));
    }
    assert_fields(
        &peer_status(&vendor).await,
        json!({"connected": false, "backlog": 100, "last_error": "it does not answer"}),
    );

    customer_node.spawn_and_wait().await;
    assert_eq!(wait_for_empty_backlog(&vendor).await["last_error"], Value::Null);
    let mirrored: Vec<_> =
        all_requests(&customer).await.iter().map(|mirror| id_of(&mirror["origin"])).collect();
    assert_eq!(mirrored, submitted);
}

#[tokio::test]
async fn a_refused_message_is_reported_and_does_not_block_later_ones() {
    let nodes = TwoNodes::start().await;
    let Parties { vendor, bot, customer, .. } = &nodes.parties;
    let spec = Side::of(&nodes.vendor_node).peer_spec("agent").await;
    customer.put("/peers/vendor", merged(&spec, json!({"namespaces": ["prod/db"]}))).await.expect(200);

    let refused = bot.submit(json!({"action": "deploy", "namespace": "prod/web"})).await;
    wait_for_empty_backlog(vendor).await;
    // Each quote is escaped twice in a peer message, which makes this message about 2 MB.
    let large = bot
        .submit(json!({"action": "import", "namespace": "prod/db", "arguments": "\"".repeat(500_000)}))
        .await;

    assert_eq!(wait_for_mirror(customer, &large).await["arguments"], large["arguments"]);
    assert_eq!(all_requests(customer).await.len(), 1);
    let status = wait_for_empty_backlog(vendor).await;
    assert_eq!(status["connected"], true);
    assert_contains(&string(&status["last_error"]), &id_of(&refused));
    assert_contains(&string(&status["last_error"]), "prod/web");
}

/// Sets the peer `customer`, and asserts that its status reports it as disconnected because of `cause`.
async fn assert_cannot_connect(admin: &ApiClient, spec: &Value, cause: &str) {
    assert!(matches!(admin.put("/peers/customer", spec.clone()).await.status, 200 | 201));

    let status = running_peer_status(admin).await;
    assert_eq!(status["connected"], false, "{status}");
    assert_contains(&string(&status["last_error"]), cause);
}

#[tokio::test]
async fn the_status_reports_a_wrong_tenant_or_public_key() {
    let (vendor_node, customer_node) = tokio::join!(start_node(), start_node());
    let vendor = vendor_node.admin();
    let spec = Side::of(&customer_node).peer_spec("approver").await;
    let other_key = customer_node.admin().create_tenant("other", json!({})).await.tenant_public_key().await;

    assert_cannot_connect(&vendor, &merged(&spec, json!({"tenant": "absent"})), "no such tenant").await;
    assert_cannot_connect(
        &vendor,
        &merged(&spec, json!({"public_key": other_key})),
        "not the one that is pinned",
    )
    .await;
}

#[tokio::test]
async fn the_status_reports_a_missing_setting_in_the_nodes_config() {
    let customer_node = start_node().await;
    let spec = Side::of(&customer_node).peer_spec("approver").await;

    let without_quic = Node::start().await;
    assert_cannot_connect(&without_quic.admin(), &spec, "no [quic] listen").await;

    let mut without_loopback = Node::new();
    without_loopback.configure(&format!(
        "{}quic.listen = \"{}\"",
        admin_config(),
        without_loopback.port.address()
    ));
    without_loopback.spawn_and_wait().await;
    assert_cannot_connect(&without_loopback.admin(), &spec, "allow_networks").await;
}

#[tokio::test]
async fn a_peer_is_connected_only_while_the_other_side_has_pinned_this_tenant() {
    let (vendor_node, customer_node) = tokio::join!(start_node(), start_node());
    let vendor = vendor_node.admin();
    let customer = customer_node.admin();
    let spec = Side::of(&customer_node).peer_spec("approver").await;
    assert_cannot_connect(&vendor, &spec, "this key is no peer of the tenant").await;

    customer.put("/peers/vendor", Side::of(&vendor_node).peer_spec("agent").await).await.expect(201);
    let status = running_peer_status(&vendor).await;
    assert_eq!(status["connected"], true);
    assert_eq!(status["last_error"], Value::Null);

    customer.delete("/peers/vendor").await.expect(204);
    assert_cannot_connect(&vendor, &spec, "this key is no peer of the tenant").await;
}
