//! A node refuses a data directory that it cannot safely open, and leaves the directory unchanged.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;

use crate::harness::*;

#[derive(PartialEq)]
struct FileState {
    mode: u32,
    contents: Vec<u8>,
}

/// The state of the data directory itself and of each file in it.
fn snapshot(node: &Node) -> BTreeMap<PathBuf, FileState> {
    let mut paths = vec![node.path("data")];
    paths.extend(fs::read_dir(node.path("data")).unwrap().map(|entry| entry.unwrap().path()));

    let mut files = BTreeMap::new();
    for path in paths {
        let mode = path.metadata().unwrap().permissions().mode();
        let contents = fs::read(&path).unwrap_or_default();
        files.insert(path, FileState { mode, contents });
    }
    files
}

async fn assert_refused_unchanged(node: &mut Node, cause: &str) {
    let before = snapshot(node);
    assert_contains(&node.expect_start_failure().await, cause);
    assert!(snapshot(node) == before, "the directory changed, although it was refused with {cause:?}");
}

#[tokio::test]
async fn only_the_nodes_user_can_access_its_data() {
    let mut node = Node::start().await;
    node.admin().submit(deploy()).await;
    node.stop().await;

    for (path, file) in snapshot(&node) {
        assert_eq!(file.mode & 0o077, 0, "{path:?}");
    }
}

#[tokio::test]
async fn a_directory_of_another_program_is_refused_unchanged() {
    let mut node = Node::new();
    fs::create_dir(node.path("data")).unwrap();

    for file in ["data/thesis.txt", "data/shard-0.store", "data/countersign.json"] {
        node.write(file, "not ours");
        assert_refused_unchanged(&mut node, "foreign").await;
    }
}

#[tokio::test]
async fn a_directory_that_is_newer_damaged_or_under_another_key_is_refused_unchanged() {
    let mut node = Node::start().await;
    let request = node.admin().submit(deploy()).await;
    node.stop().await;
    let other_key = "k".repeat(64);

    for (file, replacement, cause) in [
        ("data/countersign.json", Some(r#"{"format": 9999, "key_check": {"by": "new means"}}"#), "newer"),
        ("data/master.key", Some(other_key.as_str()), "another master key"),
        ("data/master.key", Some("short"), "32"),
        ("data/master.key", None, "master.key"),
        ("data/shard-0.store", Some("not a database ".repeat(999).as_str()), "shard-0.store"),
    ] {
        fs::rename(node.path(file), node.path("original")).unwrap();
        if let Some(contents) = replacement {
            node.write(file, contents);
        }
        assert_refused_unchanged(&mut node, cause).await;
        fs::rename(node.path("original"), node.path(file)).unwrap();
    }

    node.write("other.key", &other_key);
    node.configure(&(admin_config() + "key_file = \"other.key\""));
    assert_refused_unchanged(&mut node, "another master key").await;

    node.configure(&admin_config());
    node.spawn_and_wait().await;
    assert_eq!(node.admin().show(&request).await, request);
}

#[tokio::test]
async fn a_node_does_not_start_until_its_missing_journal_is_put_back() {
    let mut node = Node::start().await;
    let request = node.admin().submit(deploy()).await;
    node.stop().await;

    fs::rename(node.path("data/shard-0.journal-00000001"), node.path("original")).unwrap();
    assert_contains(&node.expect_start_failure().await, "shard-0.journal-* is missing");

    fs::rename(node.path("original"), node.path("data/shard-0.journal-00000001")).unwrap();
    node.spawn_and_wait().await;
    assert_eq!(node.admin().show(&request).await, request);
}

#[tokio::test]
async fn a_second_process_cannot_open_the_same_directory() {
    let first = Node::start().await;
    let mut second = Node::new();
    second.env = vec![("COUNTERSIGN_SERVE_DATA_DIR", first.path("data").to_str().unwrap().into())];

    assert_contains(&second.expect_start_failure().await, "locked by another countersign process");
    first.admin().submit(deploy()).await;
}
