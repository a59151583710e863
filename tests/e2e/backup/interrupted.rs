//! A backup or restore that is interrupted leaves nothing behind, or says what it has left.

use std::process::Command;

use rustix::process::Signal;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use super::tenant::restore_acme;
use super::*;

/// Starts an operator's command through a proxy that never answers the request at `position`, and waits until
/// the command has sent that request. Each request has a connection of its own.
async fn spawn_until_stalled(node: &Node, arguments: &str, position: usize) -> Process {
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut command = node.command(&format!("{arguments} --config config.toml"));
    command.env("COUNTERSIGN_SERVE_LISTEN", proxy.local_addr().unwrap().to_string());

    let target = node.port.address();
    let (on_stalled, stalled) = oneshot::channel();
    tokio::spawn(async move {
        let forward_next = async || {
            let (mut client, _) = proxy.accept().await.unwrap();
            let mut server = TcpStream::connect(&target).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        };
        for _ in 0..position {
            forward_next().await;
        }
        let _unanswered = proxy.accept().await.unwrap();
        on_stalled.send(()).unwrap();
        loop {
            forward_next().await;
        }
    });

    let process = Process::spawn(command);
    tokio::time::timeout(TIMEOUT, stalled).await.unwrap().unwrap();
    process
}

fn backup_files(node: &Node) -> Vec<String> {
    let names = fs::read_dir(node.home.path())
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.contains("backup") || name.contains("tmp")).collect()
}

#[tokio::test]
async fn an_interrupted_backup_leaves_nothing_and_a_killed_one_leaves_a_file_that_the_next_replaces() {
    let node = Node::start().await;

    let interrupted = spawn_until_stalled(&node, "backup backup", 0).await;
    back_up(&node).await.expect_exit(1, "another backup is writing");
    interrupted.signal(Signal::TERM);
    interrupted.wait().await.expect_exit(1, "nothing was saved");
    assert_eq!(backup_files(&node), [""; 0]);

    let killed = spawn_until_stalled(&node, "backup backup", 0).await;
    killed.signal(Signal::KILL);
    killed.wait().await;
    assert_eq!(backup_files(&node), ["backup.incomplete"]);

    back_up(&node).await.expect_success();
    assert_eq!(backup_files(&node), ["backup"]);
}

#[tokio::test]
async fn a_folder_whose_restore_was_killed_says_so_and_can_be_restored_into_again() {
    let old = Node::start().await;
    let request = old.admin().submit(json!({"action": "upload", "arguments": "x".repeat(900_000)})).await;
    back_up(&old).await.expect_success();
    let mut new = Node::new();
    new.configure(&admin_config());
    new.write("backup", old.read("backup"));

    // The limit on the size of files kills the command in the middle of its first large write.
    let mut limited = Command::new("sh");
    let script = r#"ulimit -c 0; ulimit -f 256; exec "$0" restore backup --config config.toml"#;
    limited.args(["-c", script, env!("CARGO_BIN_EXE_countersign")]).current_dir(new.home.path());
    assert_ne!(Process::run(limited).await.status, Some(0));

    assert_contains(&new.expect_start_failure().await, "a restore into it was interrupted");
    restore(&old, &new).await.expect_success();
    assert!(!new.path("data/restore.incomplete").exists());
    new.spawn_and_wait().await;
    assert_eq!(new.admin().show(&request).await["digest"], request["digest"]);
}

/// Stops a restore of `acme` with `signal` once its first page of rows is loaded, and then restores it in full.
async fn interrupt_a_tenants_restore(signal: Signal) -> Finished {
    let node = Node::start().await;
    let admin = node.admin();
    let owner = admin.create_tenant("acme", json!({})).await;
    let request = owner.submit(deploy()).await;
    back_up(&node).await.expect_success();
    admin.delete("/tenants/acme").await.expect(204);
    node.wait_for_log("its rows have been removed").await;

    let restore = spawn_until_stalled(&node, "restore backup --tenant acme", 2).await;
    assert_contains(&string(&admin.get("/tenants/acme").await.expect(200)["error"]), "being restored");
    assert_ne!(owner.get("/me").await.status, 200);
    admin.put("/tenants/acme", json!({})).await.expect_error_containing(409, "conflict", "being restored");
    restore.signal(signal);
    let finished = restore.wait().await;
    wait_until("it is no longer listed", async || admin.get("/tenants/acme").await.status == 404).await;

    restore_acme(&node).await.expect_success();
    assert_eq!(owner.show(&request).await["status"], "cancelled");
    finished
}

#[tokio::test]
async fn an_interrupted_restore_of_a_tenant_is_undone() {
    interrupt_a_tenants_restore(Signal::INT).await.expect_exit(1, "acme was not restored");
}

#[tokio::test]
async fn the_cluster_undoes_the_restore_of_a_tenant_whose_command_was_killed() {
    assert_eq!(interrupt_a_tenants_restore(Signal::KILL).await.status, None);
}
