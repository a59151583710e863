//! Revoking a device from the command line, and the stop button.

use super::*;

/// Logs in under the profile `name`, with an invite that the profile `inviter` makes. Returns the credential's id.
async fn add_device(node: &Node, inviter: &str, name: &str) -> String {
    let invite = node.run(&format!("--profile {inviter} principals invite admin")).await.expect_success();
    node.run(&format!("--profile {name} login --no-passphrase {}", invite_link(&invite)))
        .await
        .expect_success();
    credential_of(node, name).await
}

async fn credential_of(node: &Node, profile: &str) -> String {
    string(&node.run(&format!("--profile {profile} whoami --json")).await.expect_json()["credential"])
}

#[tokio::test]
async fn revoking_a_lost_device_keeps_the_one_that_signs_and_names_the_others() {
    let node = start_and_log_in().await;
    let laptop = credential_of(&node, "default").await;
    add_device(&node, "default", "phone").await;
    let tablet = add_device(&node, "default", "tablet").await;
    let unknown = add_device(&node, "default", "unknown").await;

    let revoked =
        node.run(&format!("--profile phone principals revoke admin {laptop} --keep {tablet}")).await;

    assert_contains(&revoked.stderr, &unknown);
    revoked.expect_output("is revoked");
    node.run("--profile phone principals show admin").await.expect_output("active, outlived its inviter");
    node.run("--profile tablet whoami").await.expect_success();
    node.run("--profile unknown whoami").await.expect_exit(1, "revoked");
}

#[tokio::test]
async fn the_last_owner_is_asked_before_locking_themselves_out() {
    let node = start_and_log_in().await;
    let only = credential_of(&node, "default").await;

    let mut revoke = Process::spawn_in_terminal(node.command(&format!("principals revoke admin {only}")));
    revoke.wait_for_output("no owner can sign").await;
    revoke.type_keys("\n");

    assert_eq!(revoke.wait().await.status, Some(1));
    node.run("whoami").await.expect_success();
}

#[tokio::test]
async fn a_withdrawn_invite_is_no_longer_listed_and_cannot_be_redeemed() {
    let node = start_and_log_in().await;
    let invite = node.run("principals invite admin").await.expect_success();
    let id = id_of(&node.run("principals invites --json").await.expect_json()["invites"][0]);

    node.run(&format!("principals withdraw {id}")).await.expect_output("withdrawn");

    assert_eq!(array(&node.run("principals invites --json").await.expect_json()["invites"]).len(), 0);
    let login = format!("--profile late login --no-passphrase {}", invite_link(&invite));
    node.run(&login).await.expect_exit(1, "ask for a new one");
}

#[tokio::test]
async fn a_suspended_agent_runs_nothing_until_it_is_resumed() {
    let node = start_and_log_in().await;
    node.write("allow.toml", ALLOW_ALL_POLICY);
    node.run("policy set allow.toml").await.expect_success();

    node.run("suspend agent --reason looping").await.expect_output("agent is suspended");
    let refused = node.run("exec -- echo ran").await;
    assert_contains(&refused.stderr, "agent is suspended");
    assert_eq!(refused.stdout, "");
    node.run("suspensions").await.expect_output("looping");

    node.run("resume agent").await.expect_output("agent is resumed");
    node.run("exec -- echo ran").await.expect_output("ran");
}
