//! A data folder that is not this node's to open is refused, and left as it was.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;

use super::*;
use crate::harness::credential_config;

/// The mode and bytes of the folder and of each file in it.
fn contents(node: &Node) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let files = fs::read_dir(node.path("data")).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        let found = (path.metadata().unwrap().permissions().mode(), fs::read(&path).unwrap_or_default());
        (path, found)
    };
    files.chain([node.path("data")]).map(read).collect()
}

async fn assert_untouched(node: &mut Node, words: &str) {
    let before = contents(node);
    assert_says(&node.refusal().await, words);
    assert!(contents(node) == before, "the folder changed, though it was refused for {words:?}");
}

#[tokio::test]
async fn a_foreign_folder_is_left_untouched() {
    let mut node = Node::new();
    fs::create_dir(node.path("data")).unwrap();
    for name in ["thesis.txt", "shard-0.state", "countersign.json"] {
        fs::write(node.path("data").join(name), "not ours").unwrap();
        assert_untouched(&mut node, "foreign").await;
    }
}

#[tokio::test]
async fn a_newer_damaged_or_wrongly_keyed_folder_is_left_untouched() {
    let mut node = Node::start().await;
    let request = node.admin().submit(deploy()).await;
    node.stop().await;
    assert!(contents(&node).values().all(|(mode, _)| mode & 0o077 == 0), "others can read it");

    for (name, other, words) in [
        ("countersign.json", Some(r#"{"format": 9999, "key_check": {"by": "new means"}}"#), "newer"),
        ("master.key", Some(&*"k".repeat(64)), "another master key"),
        ("master.key", Some("short"), "32"),
        ("master.key", None, "master.key"),
        ("shard-0.state", Some(&*"not a database ".repeat(999)), "shard-0.state"),
    ] {
        let path = node.path("data").join(name);
        fs::rename(&path, node.path("kept")).unwrap();
        other.inspect(|other| fs::write(&path, other).unwrap());
        assert_untouched(&mut node, words).await;
        fs::rename(node.path("kept"), &path).unwrap();
    }
    fs::write(node.path("other.key"), "k".repeat(64)).unwrap();
    node.configure(&(credential_config() + "key_file = \"other.key\""));
    assert_untouched(&mut node, "another master key").await;

    node.configure(&credential_config());
    fs::rename(node.path("data/shard-0.journal"), node.path("kept")).unwrap();
    assert_says(&node.refusal().await, "shard-0.journal is missing");
    fs::rename(node.path("kept"), node.path("data/shard-0.journal")).unwrap();
    node.resume().await;
    assert_eq!(node.admin().show(&request).await, request);
}

#[tokio::test]
async fn a_second_process_on_the_same_data_is_refused() {
    let node = Node::start().await;
    let mut second = Node::new();
    second.env = vec![("COUNTERSIGN_SERVE_DATA_DIR", node.path("data").to_str().unwrap().into())];
    assert_says(&second.refusal().await, "locked by another countersign process");
    node.admin().submit(deploy()).await;
}
