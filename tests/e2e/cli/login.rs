//! `countersign login`, the passphrase that protects a key, and the choice of credential.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use super::*;

/// Starts `login` in a terminal with the node's first invite, and waits until it asks for a passphrase.
async fn begin_login(node: &Node) -> Process {
    let mut login =
        Process::spawn_in_terminal(node.command(&format!("login {}", invite_link(&node.stdout()))));
    login.wait_for_output("Passphrase for the new key").await;
    login
}

async fn new_invite_link(node: &Node) -> String {
    invite_link(&node.run("principals invite admin").await.expect_success()).into()
}

#[tokio::test]
async fn passphrases_that_never_match_leave_the_invite_unused() {
    let node = Node::start_without_credential().await;
    let mut login = begin_login(&node).await;

    login.type_keys("one\ntwo\n\none\ntwo\n");

    let finished = login.wait().await;
    assert_eq!(finished.status, Some(1), "{finished:?}");
    assert_contains(&finished.stdout, "the invite is unused");
    node.run(&format!("login --no-passphrase {}", invite_link(&node.stdout()))).await.expect_success();
}

#[tokio::test]
async fn a_key_with_a_passphrase_signs_only_when_that_passphrase_is_entered() {
    let node = Node::start_without_credential().await;
    let mut login = begin_login(&node).await;
    login.type_keys("right words\nright words\n");
    login.wait().await.expect_output("Logged in as admin of the tenant default");
    node.run("whoami").await.expect_output("Signing ed25519");

    let mut exec = spawn(&node, "exec -- echo released");
    let id = wait_for_request_id(&mut exec).await;
    let mut approve = Process::spawn_in_terminal(node.command(&format!("approvals approve {id}")));
    let shown_before_prompt = approve.wait_for_output("Passphrase to sign").await;
    assert_contains(&shown_before_prompt, r#""released""#);

    approve.type_keys("wrong words\n");
    approve.wait_for_output("not the passphrase").await;
    assert_eq!(show(&node, &id).await["status"], "pending");

    approve.type_keys("right words\n");
    approve.wait().await.expect_output("is approved");
    assert_eq!(exec.wait().await.expect_success(), "released\n");
}

#[tokio::test]
async fn a_failed_login_keeps_the_old_profile_and_leaves_the_invite_unused() {
    let node = start_and_log_in().await;
    let link = new_invite_link(&node).await;
    let before = node.run("whoami --json").await.expect_json();

    node.run(&format!("login --no-passphrase {link}")).await.expect_exit(1, "--force");
    node.run(&format!("login --no-passphrase {}", node.url)).await.expect_exit(1, "not an invite link");
    let mut unwritable_home = node.command(&format!("login --no-passphrase {link}"));
    unwritable_home.env("HOME", node.path("config.toml"));
    Process::run(unwritable_home).await.expect_exit(1, "cannot save a profile");

    assert_eq!(node.run("whoami --json").await.expect_json(), before);
    node.run(&format!("login --no-passphrase --force {link}")).await.expect_success();
}

#[tokio::test]
async fn a_forced_login_spends_the_invite_and_replaces_the_profile_with_a_private_file() {
    let node = start_and_log_in().await;
    let link = new_invite_link(&node).await;
    let before = node.run("whoami --json").await.expect_json();

    let output = node.run(&format!("login --no-passphrase --force {link}")).await.expect_success();

    let profile_path = output.trim_end().rsplit_once(" is in ").unwrap().1.trim_end_matches('.');
    assert_eq!(fs::metadata(profile_path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_ne!(node.run("whoami --json").await.expect_json()["credential"], before["credential"]);
    node.run(&format!("login --no-passphrase --profile again {link}")).await.expect_exit(1, "used");
}

#[tokio::test]
async fn the_profile_flag_overrides_the_environment_which_overrides_the_default_profile() {
    // This node does not know the API key that `run_as_admin` puts in the environment.
    let node = start_and_log_in().await;

    run_as_admin(&node, "whoami --profile agent").await.expect_output("Principal agent");

    let finished = run_as_admin(&node, "whoami --json").await.expect_exit(1, "API key");
    assert_contains(&finished.stdout, r#""code":"unauthenticated""#);
}

#[tokio::test]
async fn a_profile_without_a_signing_key_cannot_run_a_signed_command() {
    let node = start_and_log_in().await;
    node.run("principals delete admin --profile agent").await.expect_exit(1, "nothing to sign with");
}
