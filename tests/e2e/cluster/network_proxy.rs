//! A UDP proxy between the nodes of a cluster, which can partition or throttle them while they run.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use crate::harness::Cluster;

pub struct NetworkProxy {
    faults: Arc<Mutex<Faults>>,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct Faults {
    isolated_node: Option<u64>,
    /// How many more bytes are delivered, counting all nodes together. `None` means no limit.
    byte_allowance: Option<usize>,
}

/// The socket that represents one node to all the others.
#[derive(Clone)]
struct Endpoint {
    node: u64,
    socket: Arc<UdpSocket>,
}

impl NetworkProxy {
    /// Replaces each node's address in the cluster's config with a proxy socket. The nodes must not be
    /// running yet.
    pub async fn install(cluster: &mut Cluster) -> Self {
        let mut endpoints_by_port = BTreeMap::new();
        for node in cluster.ids() {
            let socket = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
            cluster.addresses.insert(node, socket.local_addr().unwrap().to_string());
            endpoints_by_port.insert(cluster[node].port.number, Endpoint { node, socket });
        }

        let faults = Arc::new(Mutex::new(Faults::default()));
        let mut tasks = JoinSet::new();
        for &port in endpoints_by_port.keys() {
            tasks.spawn(forward_to(port, endpoints_by_port.clone(), faults.clone()));
        }
        Self { faults, _tasks: tasks }
    }

    /// Drops every datagram to or from one node.
    pub fn isolate(&self, node: u64) {
        self.faults.lock().isolated_node = Some(node);
    }

    /// Delivers at most `bytes` more, and drops the rest. This replaces any earlier allowance.
    pub fn allow_bytes(&self, bytes: usize) {
        self.faults.lock().byte_allowance = Some(bytes);
    }

    pub fn heal(&self) {
        *self.faults.lock() = Faults::default();
    }
}

impl Faults {
    /// Decides whether a datagram is delivered, and if so subtracts it from the allowance.
    fn admit(&mut self, from: u64, to: u64, length: usize) -> bool {
        if self.isolated_node == Some(from) || self.isolated_node == Some(to) {
            return false;
        }
        if let Some(allowance) = &mut self.byte_allowance {
            if *allowance < length {
                return false;
            }
            *allowance -= length;
        }
        true
    }
}

/// Forwards the datagrams for the node that listens on `port`. Each is sent on from its sender's proxy
/// socket, so that the reply also passes through the proxy.
async fn forward_to(port: u16, endpoints_by_port: BTreeMap<u16, Endpoint>, faults: Arc<Mutex<Faults>>) {
    let receiver = &endpoints_by_port[&port];
    let mut datagram = vec![0; 1 << 16];
    loop {
        let (length, source) = receiver.socket.recv_from(&mut datagram).await.unwrap();
        let Some(sender) = endpoints_by_port.get(&source.port()) else { continue };

        let admitted = faults.lock().admit(sender.node, receiver.node, length);
        if admitted {
            let _ = sender.socket.send_to(&datagram[..length], ("127.0.0.1", port)).await;
        }
    }
}
