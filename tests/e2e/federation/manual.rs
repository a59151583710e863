//! Runs the commands of `docs/federation.md` exactly as they are written there.

use std::path::Path;
use std::process::{Command, Stdio};

use super::*;

const MANUAL: &str = include_str!("../../../docs/federation.md");

fn code_blocks(language: &str) -> Vec<&'static str> {
    let fenced = MANUAL.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Starts `script` in the node's home, with `countersign` on the `PATH`.
fn spawn_script(node: &Node, script: &str, variables: &[(&str, &str)]) -> Process {
    let countersign = node.command("");
    let binary_dir = Path::new(countersign.get_program()).parent().unwrap();

    let mut shell = Command::new("bash");
    copy_environment(&countersign, &mut shell);
    shell.env("PATH", format!("{}:{}", binary_dir.display(), std::env::var("PATH").unwrap()));
    shell.args(["-ec", script]).envs(variables.iter().copied()).stdin(Stdio::null());
    Process::spawn(shell)
}

async fn run_script(node: &Node, script: &str, variables: &[(&str, &str)]) -> String {
    spawn_script(node, script, variables).wait().await.expect_success()
}

/// Starts a node with the manual's config, moved to loopback, and logs in as its `admin`.
async fn start_organisation() -> Node {
    let mut node = Node::new();
    let config = code_blocks("toml")[0]
        .replace("10.0.0.0/8", "127.0.0.0/8")
        .replace("0.0.0.0:9078", &node.port.address());
    assert!(!config.contains("0.0.0.0"));
    node.configure(&config);
    node.spawn_and_wait().await;

    node.run(&format!("login --no-passphrase '{}'", invite_link(&node.stdout()))).await.expect_success();
    node
}

async fn wait_for_pending_id(node: &Node) -> String {
    wait_for("a request is pending", async || {
        let list = node.run("approvals list --status pending --json").await.expect_json();
        list["requests"].get(0).map(id_of)
    })
    .await
}

#[tokio::test]
async fn the_manuals_commands_release_a_call_across_two_organisations() {
    let [
        show_identity,
        pin_customer,
        pin_vendor,
        show_peers,
        exec,
        list_requests,
        customer_votes,
        vendor_votes,
    ] = code_blocks("sh")[..]
    else {
        panic!("the manual's steps have changed");
    };
    let vendor = start_organisation().await;
    let customer = start_organisation().await;

    let public_key =
        async |node| run_script(node, show_identity, &[]).await.split_whitespace().last().unwrap().to_owned();
    let vendor_key = public_key(&vendor).await;
    let customer_key = public_key(&customer).await;
    run_script(
        &vendor,
        pin_customer,
        &[("CUSTOMER_KEY", &customer_key), ("CUSTOMER_ADDRESS", &customer.port.address())],
    )
    .await;
    run_script(
        &customer,
        pin_vendor,
        &[("VENDOR_KEY", &vendor_key), ("VENDOR_ADDRESS", &vendor.port.address())],
    )
    .await;
    for node in [&vendor, &customer] {
        wait_until("the peer is shown as up", async || {
            run_script(node, show_peers, &[]).await.split_whitespace().any(|word| word == "up")
        })
        .await;
    }

    // The manual assumes that the customer already has a second approver.
    customer.run("principals set approver2 --roles approver").await.expect_success();
    let invite = customer.run("principals invite approver2").await.expect_success();
    customer
        .run(&format!("login --no-passphrase --profile second '{}'", invite_link(&invite)))
        .await
        .expect_success();

    let agent = spawn_script(&vendor, exec, &[]);
    let mirror_id = wait_for_pending_id(&customer).await;
    let request_id = wait_for_pending_id(&vendor).await;
    assert_contains(&run_script(&customer, list_requests, &[]).await, "peer:vendor");

    let second_vote = format!("{} --profile second", customer_votes.trim_end());
    run_script(&customer, customer_votes, &[("ID", &mirror_id)]).await;
    run_script(&customer, &second_vote, &[("ID", &mirror_id)]).await;
    run_script(&vendor, vendor_votes, &[("ID", &request_id)]).await;
    assert_eq!(agent.wait().await.expect_success(), "migrated\n");
}
