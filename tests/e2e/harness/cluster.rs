//! Nodes that share a master key, and callers that go from one to the next until one answers.

use std::collections::BTreeMap;
use std::fs;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use countersign_core::cluster::wire::ClusterInfo;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Answer, Caller, DEADLINE, Node, credential_config, eventually, text};

const MASTER_KEY: &str = "6d61737465726d61737465726d61737465726d61737465726d61737465726d61";

/// Indexed by node number.
pub struct Cluster {
    pub nodes: BTreeMap<u64, Node>,
    /// The `nodes` of the configs that are written from now on.
    pub addresses: BTreeMap<u64, String>,
    /// More lines for their `[cluster]`.
    pub shape: String,
    /// Their ports stay reserved, since clients may still try them.
    retired: Vec<Node>,
}

impl Cluster {
    /// Nodes from 1 to `count`, with no config yet and not running.
    pub fn new(count: u64, shape: &str) -> Self {
        let (nodes, addresses, retired) = Default::default();
        let mut cluster = Self { nodes, addresses, shape: shape.into(), retired };
        (1..=count).for_each(|id| cluster.add(id));
        cluster
    }

    pub async fn start(count: u64, shape: &str) -> Self {
        let mut cluster = Self::new(count, shape);
        cluster.form().await;
        cluster
    }

    /// Starts every node, and waits until they serve.
    pub async fn form(&mut self) {
        self.ids().into_iter().for_each(|id| self.launch(id));
        for node in self.nodes.values_mut() {
            node.ready().await;
        }
    }

    /// Sets up one more node, and tells the others nothing.
    pub fn add(&mut self, id: u64) {
        let node = Node::new();
        fs::write(node.path("master.key"), MASTER_KEY).unwrap();
        self.addresses.insert(id, node.port.address());
        self.nodes.insert(id, node);
    }

    /// Kills a node for good, and tells the others nothing.
    pub fn retire(&mut self, id: u64) {
        self[id].kill();
        self.addresses.remove(&id);
        self.retired.extend(self.nodes.remove(&id));
    }

    pub fn ids(&self) -> Vec<u64> {
        self.nodes.keys().copied().collect()
    }

    /// Gives a node the config of a lone one, with the cluster's key and shape.
    pub fn configure_alone(&self, id: u64) {
        self[id].configure(&self.config(""));
    }

    pub fn configure(&self, id: u64) {
        let nodes: String =
            self.addresses.iter().map(|(id, address)| format!("{id} = \"{address}\"\n")).collect();
        let quic = self[id].port.address();
        self[id].configure(
            &self.config(&format!("node = {id}\n[cluster.nodes]\n{nodes}[quic]\nlisten = \"{quic}\"")),
        );
    }

    fn config(&self, rest: &str) -> String {
        format!(
            "{}key_file = \"master.key\"\nallow_networks = [\"127.0.0.1/32\"]\n[cluster]\n{}\n{rest}\n",
            credential_config(),
            self.shape
        )
    }

    /// Writes a node's config and starts it, without waiting.
    pub fn launch(&mut self, id: u64) {
        self.configure(id);
        self[id].launch();
    }

    /// Starts a node, and waits until `/readyz` says that it is ready.
    pub async fn resume(&mut self, id: u64) {
        self.launch(id);
        self.ready(id).await;
    }

    pub async fn ready(&mut self, id: u64) {
        self[id].ready().await;
        let caller = self[id].admin();
        eventually("/readyz agrees", async || (caller.open("/readyz").await.status == 200).then_some(()))
            .await;
    }

    /// Kills a node, and removes its data.
    pub fn wipe(&mut self, id: u64) {
        self[id].kill();
        fs::remove_dir_all(self[id].path("data")).unwrap();
    }

    pub async fn logs(&self, id: u64, words: &str) {
        eventually(&format!("node {id} logs {words:?}"), async || {
            self[id].log().contains(words).then_some(())
        })
        .await
    }

    /// The `admin` of `default`, at any node.
    pub fn admin(&self) -> Roamer {
        self.roamer(self.nodes.values().next().unwrap().admin(), &self.ids())
    }

    pub fn roamer(&self, caller: Caller, ids: &[u64]) -> Roamer {
        Roamer { caller, urls: ids.iter().map(|&id| self[id].url.clone()).collect(), turn: Arc::default() }
    }

    /// The same credential, at only these nodes.
    pub fn at(&self, ids: &[u64], roamer: &Roamer) -> Roamer {
        self.roamer(roamer.caller.clone(), ids)
    }

    /// Waits until `GET /cluster` shows what `find` looks for.
    pub async fn until<T>(&self, what: &str, find: impl Fn(&ClusterInfo) -> Option<T>) -> T {
        let admin = self.admin();
        eventually(what, async || find(&serde_json::from_value(admin.get("/cluster").await).unwrap())).await
    }

    pub async fn leader(&self, shard: usize) -> u64 {
        self.until("the shard has a leader", |now| now.shards[shard].leader).await
    }

    /// Waits until every shard has the voters that are planned, and is led by one of them.
    pub async fn settled(&self) -> ClusterInfo {
        self.until("the shards are as planned", |now| {
            let mut shards = now.shards.iter();
            shards
                .all(|it| it.members == it.planned && it.leader.is_some_and(|id| it.members.contains(&id)))
                .then(|| now.clone())
        })
        .await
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

/// A credential behind a load balancer, with a client that retries what may be retried.
#[derive(Clone)]
pub struct Roamer {
    pub caller: Caller,
    pub urls: Vec<String>,
    turn: Arc<AtomicUsize>,
}

impl Roamer {
    /// The credential at the node whose turn it is.
    pub fn next(&self) -> Caller {
        self.caller.at(&self.urls[self.turn.fetch_add(1, Relaxed) % self.urls.len()])
    }

    /// The first answer that is neither a 503 `unavailable` nor a lost connection.
    pub async fn call<F: Future<Output = Answer>>(&self, call: impl Fn(Caller) -> F) -> Answer {
        let began = Instant::now();
        loop {
            let answer = call(self.next()).await;
            if answer.status != 0 && answer.code() != "unavailable" {
                return answer;
            }
            assert!(began.elapsed() < DEADLINE, "no node answers: {}", answer.text);
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call(|at| async move { at.get(path).await }).await.expect(200)
    }

    /// A signed call that must succeed. A repeat may well have another status than the first try.
    pub async fn signed(&self, method: Method, path: &str, body: Value) -> Answer {
        let (method, body) = (&method, &body.to_string());
        let answer = self.call(|at| async move { at.signed(method.clone(), path, body).await }).await;
        assert!((200..300).contains(&answer.status), "{}", answer.text);
        answer
    }

    pub async fn put(&self, path: &str, body: Value) -> Value {
        self.signed(Method::PUT, path, body).await.json
    }

    /// A repeat may find it gone.
    pub async fn delete(&self, path: &str) {
        let answer = self.call(|at| async move { at.delete(path).await }).await;
        assert!(matches!(answer.status, 200..300 | 404), "{}", answer.text);
    }

    fn holding(&self, issued: &Value) -> Self {
        let caller = Caller::new("", &text(&issued["api_key"])).with_secret(&text(&issued["secret"]));
        Self { caller, ..self.clone() }
    }

    /// Creates a tenant, and gives its `admin`.
    pub async fn tenant(&self, name: &str, spec: Value) -> Self {
        self.holding(&self.put(&format!("/tenants/{name}"), spec).await["owner"])
    }

    pub async fn agent(&self, name: &str) -> Self {
        self.put(&format!("/principals/{name}"), json!({"roles": ["agent"]})).await;
        let path = format!("/principals/{name}/credentials");
        self.holding(&self.signed(Method::POST, &path, json!({"signing": "hmac"})).await.json)
    }

    pub async fn submit(&self, body: Value) -> Value {
        let (key, body) = (&rand::random::<u64>().to_string(), &body);
        let submit = |at: Caller| async move {
            at.header("idempotency-key", key).post("/approvals", body.clone()).await
        };
        let answer = self.call(submit).await;
        assert!(matches!(answer.status, 200 | 201), "{}", answer.text);
        answer.json
    }

    pub async fn show(&self, request: &Value) -> Value {
        self.get(&format!("/approvals/{}", text(&request["id"]))).await
    }

    /// A repeat may find it approved already.
    pub async fn approve(&self, request: &Value) {
        let answer = self.call(|at| async move { at.approve(request).await }).await;
        assert!(answer.status == 200 || answer.code() == "not_pending", "{}", answer.text);
    }

    pub async fn consume(&self, request: &Value, attempt: &str) -> Answer {
        self.call(|at| async move { at.consume(request, attempt).await }).await
    }

    /// The command line, with this credential and all these URLs.
    pub fn command(&self, home: &Node, arguments: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::from(home.command());
        command.args(arguments).kill_on_drop(true);
        command.env("COUNTERSIGN_URL", self.urls.join(",")).env("COUNTERSIGN_API_KEY", &self.caller.api_key);
        command
    }

    /// The output of a command that must succeed, once it finds a node.
    pub async fn run(&self, home: &Node, arguments: &[&str]) -> String {
        let ran = eventually("the command finds a node", async || {
            Some(self.command(home, arguments).output().await.unwrap())
                .filter(|ran| ran.status.code() != Some(69))
        });
        let ran = ran.await;
        assert!(ran.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8(ran.stdout).unwrap()
    }
}
