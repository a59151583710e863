//! Rotating the master key: name the new key and list the old one, run `compact`, and drop the old key.

use std::fs;

use serde_json::{Value, json};

use super::workload::{Workload, new_event_id, read_frames};
use crate::harness::*;

const NEW_MASTER_KEY: &str = "the new master key, which has more than 32 bytes";

const OLD_KEY: &str = "key_file = 'master.key'\n";
const BOTH_KEYS: &str = "key_file = 'new.key'\nold_key_files = ['master.key']\n";
const NEW_KEY: &str = "key_file = 'new.key'\n";

/// A node that has both key files in its home, and has not been started.
fn node_with(keys: &str) -> Node {
    let node = Node::new();
    node.write("master.key", CLUSTER_MASTER_KEY);
    node.write("new.key", NEW_MASTER_KEY);
    use_keys(&node, keys);
    node
}

async fn start_with_old_key() -> Node {
    let mut node = node_with(OLD_KEY);
    node.spawn_and_wait().await;
    node
}

fn use_keys(node: &Node, keys: &str) {
    node.configure(&(admin_config() + keys));
}

async fn restart_with(node: &mut Node, keys: &str) {
    use_keys(node, keys);
    node.restart().await;
}

async fn rotate(node: &mut Node) {
    restart_with(node, BOTH_KEYS).await;
    node.run_with_config("compact").await.expect_success();
    restart_with(node, NEW_KEY).await;
}

async fn restart_one_by_one(cluster: &mut Cluster, keys: &'static str, workload: &mut Workload) {
    cluster.keys = keys;
    for id in cluster.ids() {
        cluster[id].stop().await;
        cluster.start_node(id).await;
        workload.wait_for_progress().await;
    }
}

/// What a tenant was given under the old key.
struct Issued {
    owner: RetryingClient,
    invite_code: Value,
    event_id: String,
    next_frames: Vec<Frame>,
    delivery_id: String,
}

impl Issued {
    async fn create(admin: &RetryingClient, receiver: &WebhookReceiver) -> Self {
        let owner = admin.create_tenant("quiet", json!({"shard": 1})).await;
        let invite = owner.retry(|client| async move { client.invite("admin").await }).await.expect(201);
        owner.put("/webhooks/ops", json!({"url": receiver.url()})).await;

        let event_id = new_event_id(&owner, &owner).await;
        owner.submit(deploy()).await;
        let next_frames = read_frames(&owner, &event_id, 1).await;
        let delivery_id =
            wait_for("a message arrives", async || receiver.posts().first().map(Post::id)).await;
        Self { owner, invite_code: invite["code"].clone(), event_id, next_frames, delivery_id }
    }

    async fn assert_valid_at(&self, cluster: &Cluster, id: u64, receiver: &WebhookReceiver) {
        let owner = cluster.via(&[id], &self.owner);
        assert_eq!(read_frames(&owner, &self.event_id, 1).await, self.next_frames);

        let code = &self.invite_code;
        let key = random_public_key();
        owner.retry(|client| async move { client.redeem(code, key).await }).await.expect(201);

        let count_posts = || receiver.posts().iter().filter(|post| post.id() == self.delivery_id).count();
        let posts_before = count_posts();
        let path = &format!("/deliveries/{}/retry", self.delivery_id);
        owner.retry(|client| async move { client.post(path, json!({})).await }).await.expect(200);
        wait_until("the message arrives again", async || count_posts() > posts_before).await;
    }
}

#[tokio::test]
async fn a_cluster_rotates_its_master_key_under_load() {
    let receiver = WebhookReceiver::start().await;
    let mut cluster = Cluster::start(3, "shards = 2").await;
    cluster.expect_voters(&[1, 2, 3]).await;
    let admin = cluster.admin();
    let issued = Issued::create(&admin, &receiver).await;
    let mut workload = Workload::start(&admin.create_tenant("busy", json!({"shard": 1})).await).await;

    for node in cluster.nodes.values() {
        node.write("new.key", NEW_MASTER_KEY);
    }
    restart_one_by_one(&mut cluster, BOTH_KEYS, &mut workload).await;
    cluster[2].run_with_config("compact").await.expect_success();
    restart_one_by_one(&mut cluster, NEW_KEY, &mut workload).await;

    // The old key does not admit a node.
    cluster.wipe_node(3);
    cluster.keys = OLD_KEY;
    cluster.configure_as_member(3);
    assert_contains(&cluster[3].expect_start_failure().await, "another master key");

    // A node that has only ever had the new key knows the old credentials and ids.
    cluster.wipe_node(3);
    fs::remove_file(cluster[3].path("master.key")).unwrap();
    cluster.keys = NEW_KEY;
    cluster.start_node(3).await;
    issued.assert_valid_at(&cluster, 3, &receiver).await;

    workload.stop_and_verify(&cluster).await;
}

#[tokio::test]
async fn the_old_key_opens_nothing_and_authorises_nothing_after_a_rotation() {
    let mut node = start_with_old_key().await;
    let request = node.admin().submit(deploy()).await;
    rotate(&mut node).await;
    node.run_with_config("backup backup").await.expect_success();
    node.run_with_config("recover default").await.expect_success();

    use_keys(&node, OLD_KEY);
    for command in ["backup other", "recover default", "compact"] {
        assert_contains(&node.run_with_config(command).await.expect_failure(), "own master key");
    }
    node.stop().await;
    assert_contains(&node.expect_start_failure().await, "another master key");

    let mut restored = node_with(OLD_KEY);
    restored.write("backup", node.read("backup"));
    restored.run_with_config("restore backup").await.expect_exit(1, "another master key");

    use_keys(&restored, NEW_KEY);
    restored.run_with_config("restore backup").await.expect_success();
    restored.spawn_and_wait().await;
    assert_eq!(restored.admin().show(&request).await["digest"], request["digest"]);
}

/// Signs a device in as the console does, and returns a client that has only the cookie.
async fn sign_in(device: &ApiClient) -> impl AsyncFn() -> Reply {
    const PATH: &str = "/console/device/renew";
    let credential = string(&device.get("/me").await.expect(200)["credential"]);
    let body = json!({"tenant": "default", "credential": credential}).to_string();
    let signature = device.sign("POST", PATH, &body);
    let renew = http_client()
        .post(format!("{}{PATH}", device.url))
        .header("sec-fetch-site", "same-origin")
        .header("x-ai-memory-timestamp", signature.timestamp)
        .header("x-ai-memory-signature", signature.value)
        .body(body);
    let reply = send(renew).await;
    let cookie = reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();

    async move || {
        let who_am_i = http_client()
            .get(format!("{}/api/v1/me", device.url))
            .header("sec-fetch-site", "same-origin")
            .header("x-countersign-console", &credential)
            .header("cookie", &cookie);
        send(who_am_i).await
    }
}

/// The node cannot tell such a cookie from one that a holder of the old key has forged.
#[tokio::test]
async fn a_cookie_made_with_the_old_key_is_refused_but_its_browser_can_sign_in_again() {
    let mut node = start_with_old_key().await;
    let device = node.admin().enrol_device("admin").await;
    let use_old_cookie = sign_in(&device).await;
    use_old_cookie().await.expect(200);

    rotate(&mut node).await;

    use_old_cookie().await.expect_error(401, "unauthenticated");
    let use_new_cookie = sign_in(&device).await;
    use_new_cookie().await.expect(200);
}

#[tokio::test]
async fn an_older_backup_restores_with_its_key_among_the_old_keys() {
    let old = start_with_old_key().await;
    let owner = old.admin().create_tenant("acme", json!({})).await;
    let request = owner.submit(deploy()).await;
    old.run_with_config("backup backup").await.expect_success();

    let mut new = node_with(NEW_KEY);
    new.write("backup", old.read("backup"));
    new.run_with_config("restore backup").await.expect_exit(1, "old_key_files");

    use_keys(&new, BOTH_KEYS);
    new.run_with_config("restore backup").await.expect_success();
    new.spawn_and_wait().await;
    new.run_with_config("compact").await.expect_success();
    restart_with(&mut new, NEW_KEY).await;

    let owner = owner.with_url(&new.url);
    assert_eq!(owner.show(&request).await["digest"], request["digest"]);
    new.verified_audit_log(&owner).await;
}

#[tokio::test]
async fn dropping_the_old_key_before_compacting_is_refused_and_loses_nothing() {
    let mut node = start_with_old_key().await;
    let admin = node.admin();
    let under_old_key = admin.submit(deploy()).await;
    restart_with(&mut node, BOTH_KEYS).await;
    let under_both_keys = admin.submit(deploy()).await;
    node.kill();

    use_keys(&node, NEW_KEY);
    assert_contains(&node.expect_start_failure().await, "old_key_files");

    use_keys(&node, BOTH_KEYS);
    node.spawn_and_wait().await;
    rotate(&mut node).await;
    assert_eq!(admin.show(&under_old_key).await, under_old_key);
    assert_eq!(admin.show(&under_both_keys).await, under_both_keys);
}
