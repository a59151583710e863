//! Several nodes that share a master key.

use std::collections::BTreeMap;
use std::fs;
use std::ops::{Index, IndexMut};

use countersign_core::api::ClusterInfo;

use super::{ALLOW_LOOPBACK, API_KEY, ApiClient, Node, Port, RetryingClient, SECRET, admin_config, wait_for};

pub const CLUSTER_MASTER_KEY: &str = "6d61737465726d61737465726d61737465726d61737465726d61737465726d61";

/// `cluster[id]` is the node with that number.
pub struct Cluster {
    pub nodes: BTreeMap<u64, Node>,
    /// The `[cluster.nodes]` table of the configs that are written from now on.
    pub addresses: BTreeMap<u64, String>,
    /// Extra lines for the `[cluster]` table of those configs, such as `shards = 2`.
    pub settings: String,
    /// The lines of those configs that name the master keys.
    pub keys: &'static str,
    /// Discarded nodes are kept so that their ports stay reserved, because clients may still try them.
    discarded: Vec<Node>,
}

/// Starting and stopping nodes.
impl Cluster {
    /// Creates nodes 1 to `size` without configuring or starting them.
    pub fn new(size: u64, settings: &str) -> Self {
        let mut cluster = Self {
            nodes: BTreeMap::new(),
            addresses: BTreeMap::new(),
            settings: settings.into(),
            keys: "key_file = 'master.key'\n",
            discarded: Vec::new(),
        };
        for id in 1..=size {
            cluster.create_node(id);
        }
        cluster
    }

    pub async fn start(size: u64, settings: &str) -> Self {
        let mut cluster = Self::new(size, settings);
        cluster.start_all().await;
        cluster
    }

    /// Starts every node, and waits until each is serving.
    pub async fn start_all(&mut self) {
        for id in self.ids() {
            self.spawn(id);
        }
        for node in self.nodes.values_mut() {
            node.wait_until_serving().await;
        }
    }

    /// Creates a node without starting it or telling the running nodes about it.
    pub fn create_node(&mut self, id: u64) {
        self.create_node_on(id, Port::reserve());
    }

    pub fn create_node_on(&mut self, id: u64, port: Port) {
        let node = Node::on(port);
        node.write("master.key", CLUSTER_MASTER_KEY);
        self.addresses.insert(id, node.port.address());
        self.nodes.insert(id, node);
    }

    /// Kills a node permanently, without telling the running nodes.
    pub fn discard_node(&mut self, id: u64) {
        self[id].kill();
        self.addresses.remove(&id);
        self.discarded.extend(self.nodes.remove(&id));
    }

    /// Kills a node, and deletes its data directory.
    pub fn wipe_node(&mut self, id: u64) {
        self[id].kill();
        fs::remove_dir_all(self[id].path("data")).unwrap();
    }

    /// Configures a node as a member, and starts it without waiting.
    pub fn spawn(&mut self, id: u64) {
        self.configure_as_member(id);
        self[id].spawn();
    }

    /// Configures a node as a member, starts it, and waits until it is a voter in its shards.
    pub async fn start_node(&mut self, id: u64) {
        self.spawn(id);
        self[id].wait_until_ready().await;
    }

    /// Configures a node to run alone, but with the cluster's master key and settings.
    pub fn configure_standalone(&self, id: u64) {
        self[id].configure(&self.common_config());
    }

    pub fn configure_as_member(&self, id: u64) {
        let mut config = self.common_config();
        config += &format!("node = {id}\n[cluster.nodes]\n");
        for (member, address) in &self.addresses {
            config += &format!("{member} = \"{address}\"\n");
        }
        config += &format!("[quic]\nlisten = \"{}\"\n", self[id].port.address());
        self[id].configure(&config);
    }

    /// A config that ends inside its `[cluster]` table.
    fn common_config(&self) -> String {
        format!("{}{ALLOW_LOOPBACK}{}[cluster]\n{}\n", admin_config(), self.keys, self.settings)
    }
}

/// Clients and status.
impl Cluster {
    pub fn ids(&self) -> Vec<u64> {
        self.nodes.keys().copied().collect()
    }

    pub fn ids_except(&self, excluded: u64) -> Vec<u64> {
        self.nodes.keys().copied().filter(|&id| id != excluded).collect()
    }

    /// A client for the `admin` of the tenant `default`, which uses every node.
    pub fn admin(&self) -> RetryingClient {
        let credential = ApiClient::new("", API_KEY).with_secret(SECRET);
        RetryingClient::new(credential, self.urls(&self.ids()))
    }

    /// A client with the same credential as `client`, which uses only the given nodes.
    pub fn via(&self, ids: &[u64], client: &RetryingClient) -> RetryingClient {
        RetryingClient::new(client.credential.clone(), self.urls(ids))
    }

    fn urls(&self, ids: &[u64]) -> Vec<String> {
        ids.iter().map(|&id| self[id].url.clone()).collect()
    }

    /// Polls `GET /cluster` until `find` returns a value.
    pub async fn wait_for_status<T>(&self, condition: &str, find: impl Fn(ClusterInfo) -> Option<T>) -> T {
        let admin = self.admin();
        wait_for(condition, async || find(serde_json::from_value(admin.get("/cluster").await).unwrap())).await
    }

    pub async fn leader(&self, shard: usize) -> u64 {
        self.wait_for_status("the shard has a leader", |status| status.shards[shard].leader).await
    }

    pub async fn leader_other_than(&self, shard: usize, excluded: u64) -> u64 {
        self.wait_for_status("another node leads the shard", |status| {
            status.shards[shard].leader.filter(|&leader| leader != excluded)
        })
        .await
    }

    /// Waits until every shard has its planned voters, and one of them is its leader.
    pub async fn wait_until_stable(&self) -> ClusterInfo {
        self.wait_for_status("every shard has its planned voters", |status| {
            let stable = status.shards.iter().all(|shard| {
                let led_by_member = shard.leader.is_some_and(|leader| shard.members.contains(&leader));
                shard.members == shard.planned && led_by_member
            });
            stable.then_some(status)
        })
        .await
    }

    /// Waits until the cluster is stable, and asserts that every shard has exactly these voters.
    pub async fn expect_voters(&self, voters: &[u64]) {
        for shard in self.wait_until_stable().await.shards {
            assert_eq!(shard.members, voters, "shard {}", shard.id);
        }
    }
}

impl Index<u64> for Cluster {
    type Output = Node;

    fn index(&self, id: u64) -> &Node {
        &self.nodes[&id]
    }
}

impl IndexMut<u64> for Cluster {
    fn index_mut(&mut self, id: u64) -> &mut Node {
        self.nodes.get_mut(&id).unwrap()
    }
}
