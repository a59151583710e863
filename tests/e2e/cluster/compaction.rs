//! `countersign compact`, which rewrites the files of running nodes.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;

use serde_json::json;

use super::workload::Workload;
use crate::harness::*;

const LARGE_REQUESTS: usize = 32;
const LARGE_REQUEST_BYTES: usize = 256 << 10;
const LARGE_TENANT_BYTES: u64 = (LARGE_REQUESTS * LARGE_REQUEST_BYTES) as u64;

/// The stores and journals of a node. They are held open, so a file that was replaced has no link left.
struct ShardFiles(Vec<(PathBuf, File)>);

impl ShardFiles {
    fn open(node: &Node) -> Self {
        let paths = fs::read_dir(node.path("data")).unwrap().map(|entry| entry.unwrap().path());
        let shard_paths =
            paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("shard-"));

        // A running node can delete a journal segment at any time.
        Self(shard_paths.filter_map(|path| Some((path.clone(), File::open(path).ok()?))).collect())
    }

    fn total_bytes(&self) -> u64 {
        self.0.iter().map(|(_, file)| file.metadata().unwrap().len()).sum()
    }

    fn assert_all_replaced(&self) {
        assert!(!self.0.is_empty());
        for (path, file) in &self.0 {
            assert_eq!(file.metadata().unwrap().nlink(), 0, "{} was not replaced", path.display());
        }
    }
}

async fn create_large_tenant(admin: &RetryingClient) {
    let owner = admin.create_tenant("large", json!({"shard": 1})).await;
    let arguments = hex::encode(rand::random_iter().take(LARGE_REQUEST_BYTES / 2).collect::<Vec<u8>>());
    for _ in 0..LARGE_REQUESTS {
        owner.submit(json!({"action": "upload", "arguments": arguments})).await;
    }
}

fn assert_space_is_back(node: &Node) {
    let bytes = ShardFiles::open(node).total_bytes();
    assert!(bytes < LARGE_TENANT_BYTES / 2, "{} still holds {bytes} bytes", node.url);
}

#[tokio::test]
async fn compacting_a_node_replaces_every_file_and_frees_the_space_of_a_deleted_tenant() {
    let mut node = Node::start_with("cluster.shards = 2").await;
    let admin = RetryingClient::new(node.admin(), vec![node.url.clone()]);
    let kept = admin.create_tenant("kept", json!({"shard": 1})).await;
    let before = kept.submit(deploy()).await;
    create_large_tenant(&admin).await;
    let old_files = ShardFiles::open(&node);
    assert!(old_files.total_bytes() > LARGE_TENANT_BYTES);

    admin.delete("/tenants/large").await;
    node.run_with_config("compact").await.expect_success();

    old_files.assert_all_replaced();
    assert_space_is_back(&node);

    let after = kept.submit(deploy()).await;
    node.crash_and_restart().await;
    assert_eq!(kept.show(&before).await, before);
    assert_eq!(kept.show(&after).await, after);
    node.verified_audit_log(&kept.next_node()).await;
}

#[tokio::test]
async fn compacting_through_any_node_rewrites_every_replica_under_load() {
    let mut cluster = Cluster::start(3, "shards = 2").await;
    cluster.expect_voters(&[1, 2, 3]).await;
    let admin = cluster.admin();
    let mut workload = Workload::start(&admin.create_tenant("busy", json!({"shard": 1})).await).await;
    create_large_tenant(&admin).await;
    admin.delete("/tenants/large").await;

    let leader = cluster.leader(1).await;
    for id in [cluster.ids_except(leader)[0], leader] {
        let old_files: Vec<_> = cluster.nodes.values().map(ShardFiles::open).collect();
        cluster[id].run_with_config("compact").await.expect_success();

        for files in old_files {
            files.assert_all_replaced();
        }
        for node in cluster.nodes.values() {
            assert_space_is_back(node);
        }
        workload.wait_for_progress().await;
    }

    for node in cluster.nodes.values_mut() {
        node.kill();
    }
    cluster.start_all().await;
    workload.stop_and_verify(&cluster).await;
}

#[tokio::test]
async fn compacting_fails_while_a_replica_is_down() {
    let mut cluster = Cluster::start(3, "").await;
    cluster.expect_voters(&[1, 2, 3]).await;
    cluster[3].kill();

    assert_contains(&cluster[1].run_with_config("compact").await.expect_failure(), "node 3");

    cluster.start_node(3).await;
    cluster[1].run_with_config("compact").await.expect_success();
}
