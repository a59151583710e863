//! `login`, and the passphrase.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use super::*;

#[tokio::test]
async fn a_key_under_a_passphrase_signs_only_with_it() {
    let mut node = Node::new();
    node.resume().await;
    let line = format!("login {}", invite_in(&node.output()));

    let mut given_up = Running::in_terminal(command(&node, &line));
    given_up.says("Passphrase for the new key").await;
    given_up.types("one\ntwo\n\none\ntwo\n");
    let ran = given_up.end().await;
    assert!(ran.status == Some(1) && ran.out.contains("the invite is unused"), "{ran:?}");

    let mut login = Running::in_terminal(command(&node, &line));
    login.says("Passphrase for the new key").await;
    login.types("right words\nright words\n");
    login.end().await.shows("Logged in as admin of the tenant default");
    run(&node, "whoami").await.shows("Signing ed25519");

    let mut exec = start(&node, "exec -- echo released");
    let id = waiting(&mut exec).await;
    let mut approve = Running::in_terminal(command(&node, &format!("approvals approve {id}")));
    let before = approve.says("Passphrase to sign").await;
    assert!(before.contains(r#""released""#), "the request is shown first: {before}");
    approve.types("wrong words\n");
    approve.says("not the passphrase").await;
    assert_eq!(show(&node, &id).await["status"], "pending");
    approve.types("right words\n");
    approve.end().await.shows("is approved");
    assert_eq!(exec.end().await.ok(), "released\n");
}

#[tokio::test]
async fn a_login_that_cannot_be_saved_leaves_the_invite_and_the_old_profile() {
    let node = first_start().await;
    let link = invite_in(&run(&node, "principals invite admin").await.ok()).to_owned();
    let before = run(&node, "whoami --json").await.json();
    run(&node, &format!("login --no-passphrase {link}")).await.fails(1, "--force");
    run(&node, &format!("login --no-passphrase {}", node.url)).await.fails(1, "not an invite link");
    let mut homeless = command(&node, &format!("login --no-passphrase {link}"));
    homeless.env("HOME", node.path("config.toml"));
    Running::start(homeless).end().await.fails(1, "cannot save a profile");
    assert_eq!(run(&node, "whoami --json").await.json(), before);

    let said = run(&node, &format!("login --no-passphrase --force {link}")).await.ok();
    let path = said.trim_end().rsplit_once(" is in ").unwrap().1.trim_end_matches('.');
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_ne!(run(&node, "whoami --json").await.json()["credential"], before["credential"]);
    run(&node, &format!("login --no-passphrase --profile again {link}")).await.fails(1, "used");
}

#[tokio::test]
async fn a_chosen_profile_comes_before_the_environment_and_that_before_the_usual_profile() {
    let node = first_start().await;
    as_admin(&node, "whoami --profile agent").await.shows("Principal agent");
    let refused = as_admin(&node, "whoami --json").await.fails(1, "API key");
    assert!(refused.out.contains(r#""code":"unauthenticated""#), "{refused:?}");
    run(&node, "principals delete admin --profile agent").await.fails(1, "nothing to sign with");
}
