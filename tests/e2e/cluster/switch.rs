//! A network between a cluster's nodes, from which one can be cut off while it runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use crate::harness::cluster::Cluster;

pub struct Switch {
    /// The node that is cut off, or 0.
    cut: Arc<AtomicU64>,
    _forwarding: JoinSet<()>,
}

impl Switch {
    /// Gives each node a stand-in, which is all that the others know of it.
    pub async fn install(cluster: &mut Cluster) -> Self {
        let (mut by_port, cut, mut forwarding) =
            (BTreeMap::new(), Arc::new(AtomicU64::new(0)), JoinSet::new());
        for id in cluster.ids() {
            let stand_in = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
            cluster.addresses.insert(id, stand_in.local_addr().unwrap().to_string());
            by_port.insert(cluster[id].port.number, (id, stand_in));
        }
        for (port, (to, stand_in)) in by_port.clone() {
            let (by_port, cut) = (by_port.clone(), cut.clone());
            forwarding.spawn(async move {
                let mut datagram = vec![0; 1 << 16];
                loop {
                    let (length, source) = stand_in.recv_from(&mut datagram).await.unwrap();
                    if let Some((from, sender)) = by_port.get(&source.port())
                        && ![*from, to].contains(&cut.load(Relaxed))
                    {
                        sender.send_to(&datagram[..length], ("127.0.0.1", port)).await.ok();
                    }
                }
            });
        }
        Self { cut, _forwarding: forwarding }
    }

    pub fn cut_off(&self, id: u64) {
        self.cut.store(id, Relaxed);
    }

    pub fn heal(&self) {
        self.cut_off(0);
    }
}
