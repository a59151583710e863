//! The command line, run as people and agents run it.

mod admin;
mod approvals;
mod exec;
mod login;
pub mod process;
mod relay;

use process::{Ran, Running};

use crate::harness::{API_KEY, Node, SECRET};

/// A node after its first start, with the profile `agent` that it saved and `admin` logged in.
async fn first_start() -> Node {
    let mut node = Node::new();
    node.resume().await;
    run(&node, &format!("login --no-passphrase {}", invite_in(&node.output()))).await.ok();
    node
}

fn invite_in(text: &str) -> &str {
    text.split([' ', '\'', '\n']).find(|word| word.contains("#invite=")).expect("an invite link")
}

/// The command that `line` spells in shell syntax, with the profiles in the node's home.
fn command(node: &Node, line: &str) -> std::process::Command {
    let mut command = node.command();
    command.args(shlex::split(line).unwrap());
    command
}

fn start(node: &Node, line: &str) -> Running {
    Running::start(command(node, line))
}

fn start_at(node: &Node, url: &str, line: &str) -> Running {
    let mut command = command(node, line);
    command.env("COUNTERSIGN_URL", url);
    Running::start(command)
}

async fn run(node: &Node, line: &str) -> Ran {
    start(node, line).end().await
}

/// The same, with the credential of the node's config in the environment.
async fn as_admin(node: &Node, line: &str) -> Ran {
    let mut command = command(node, line);
    command
        .env("COUNTERSIGN_URL", &node.url)
        .env("COUNTERSIGN_API_KEY", API_KEY)
        .env("COUNTERSIGN_SECRET", SECRET);
    Running::start(command).end().await
}

/// Waits until `exec` says that it is waiting, and gives its request's id.
async fn waiting(exec: &mut Running) -> String {
    let said = exec.says("approvals approve ").await;
    said.split_once("?approval=").unwrap().1[..36].into()
}

async fn set_policy(node: &Node, policy: &str) {
    std::fs::write(node.path("policy.toml"), policy).unwrap();
    run(node, "policy set policy.toml").await.ok();
}

async fn show(node: &Node, id: &str) -> serde_json::Value {
    run(node, &format!("approvals show {id} --json")).await.json()
}

/// Makes a principal, and logs it in under a profile of its name.
async fn enrol(node: &Node, name: &str, role: &str) {
    run(node, &format!("principals set {name} --roles {role}")).await.ok();
    let invite = run(node, &format!("principals invite {name}")).await.ok();
    run(node, &format!("login --no-passphrase --profile {name} {}", invite_in(&invite))).await.ok();
}
