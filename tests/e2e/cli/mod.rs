//! The command line, run as people and agents run it.

mod admin;
mod approvals;
mod devices;
mod exec;
mod http_proxy;
mod login;
mod policy;
mod review;
mod search;

use serde_json::Value;

use crate::harness::*;

/// Returns an HTTP client for the principal `agent`.
async fn agent_client(node: &Node) -> ApiClient {
    let issued = node.run("principals issue agent --json").await.expect_json();
    ApiClient::new(&node.url, &string(&issued["api_key"]))
}

fn spawn(node: &Node, arguments: &str) -> Process {
    Process::spawn(node.command(arguments))
}

/// Starts a command that uses its profile's credential, but connects to `url`.
fn spawn_with_url(node: &Node, url: &str, arguments: &str) -> Process {
    let mut command = node.command(arguments);
    command.env("COUNTERSIGN_URL", url);
    Process::spawn(command)
}

/// Runs a command with the credential of [`Node::admin`] in its environment.
async fn run_as_admin(node: &Node, arguments: &str) -> Finished {
    let mut command = node.command_as(&node.admin(), arguments);
    command.env("COUNTERSIGN_SECRET", SECRET);
    Process::run(command).await
}

/// Waits until `exec` prints that it is waiting for approval, and returns the id of its request.
async fn wait_for_request_id(exec: &mut Process) -> String {
    id_after(&exec.wait_for_output("approvals approve ").await, "?approval=")
}

/// The UUID that follows `prefix` in a command's output.
fn id_after(output: &str, prefix: &str) -> String {
    output.split_once(prefix).expect(output).1[..36].into()
}

/// The last characters of an id, which commands accept in place of the whole.
fn id_suffix(id: &str) -> &str {
    &id[id.len() - 8..]
}

async fn set_policy(node: &Node, policy: &str) {
    node.write("policy.toml", policy);
    node.run("policy set policy.toml").await.expect_success();
}

async fn show(node: &Node, id: &str) -> Value {
    node.run(&format!("approvals show {id} --json")).await.expect_json()
}

/// Creates a principal, and logs it in under a profile of the same name.
async fn enrol(node: &Node, name: &str, role: &str) {
    node.run(&format!("principals set {name} --roles {role}")).await.expect_success();
    let invite = node.run(&format!("principals invite {name}")).await.expect_success();
    node.run(&format!("login --no-passphrase --profile {name} {}", invite_link(&invite)))
        .await
        .expect_success();
}
