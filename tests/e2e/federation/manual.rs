//! The commands of `docs/federation.md`, as they stand there.

use std::process::{Command, Stdio};

use tokio::process::Child;

use super::*;

fn blocks(language: &str) -> Vec<&'static str> {
    let fenced = include_str!("../../../docs/federation.md").split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Starts `script` in a shell of the node's own user.
fn start(node: &Node, script: &str, variables: &[(&str, &str)]) -> Child {
    let (model, mut shell) = (node.command(), Command::new("bash"));
    for (name, value) in model.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    let folder = std::path::Path::new(model.get_program()).parent().unwrap();
    shell.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    shell.args(["-ec", script]).envs(variables.iter().copied()).current_dir(node.home.path());
    shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    tokio::process::Command::from(shell).kill_on_drop(true).spawn().unwrap()
}

async fn finish(child: Child) -> String {
    let output =
        tokio::time::timeout(crate::harness::DEADLINE, child.wait_with_output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn run(node: &Node, script: &str, variables: &[(&str, &str)]) -> String {
    finish(start(node, script, variables)).await
}

fn link_in(output: &str) -> &str {
    output.split(['\'', ' ', '\n']).find(|word| word.starts_with("http") && word.contains('#')).expect(output)
}

async fn first_pending(node: &Node) -> String {
    eventually("a request is pending", async || {
        let list: Value =
            run(node, "countersign approvals list --status pending --json", &[]).await.parse().unwrap();
        list["requests"][0]["id"].as_str().map(String::from)
    })
    .await
}

#[tokio::test]
async fn the_manual_sets_up_two_organisations() {
    let [identity, at_vendor, at_customer, status, ask, list, sign, countersign] = blocks("sh")[..] else {
        panic!("the manual has other steps");
    };
    let (mut vendor, mut customer) = (Node::new(), Node::new());
    let mut keys = Vec::new();
    for node in [&mut vendor, &mut customer] {
        let config = blocks("toml")[0]
            .replace("10.0.0.0/8", "127.0.0.0/8")
            .replace("0.0.0.0:9078", &node.port.address());
        assert!(!config.contains("0.0.0.0"));
        node.configure(&config);
        node.resume().await;
        run(node, "countersign login --no-passphrase \"$LINK\"", &[("LINK", link_in(&node.output()))]).await;
        keys.push(run(node, identity, &[]).await.split_whitespace().last().unwrap().to_owned());
    }
    let (home, away) = (vendor.port.address(), customer.port.address());
    run(&vendor, at_vendor, &[("CUSTOMER_KEY", &keys[1]), ("CUSTOMER_ADDRESS", &away)]).await;
    run(&customer, at_customer, &[("VENDOR_KEY", &keys[0]), ("VENDOR_ADDRESS", &home)]).await;
    for node in [&vendor, &customer] {
        let table = run(node, status, &[]).await;
        assert!(table.split_whitespace().any(|word| word == "up"), "{table}");
    }
    let invite =
        "countersign principals set approver2 --roles approver; countersign principals invite approver2";
    let invite = run(&customer, invite, &[]).await;
    run(
        &customer,
        "countersign login --no-passphrase --profile second \"$LINK\"",
        &[("LINK", link_in(&invite))],
    )
    .await;

    let agent = start(&vendor, ask, &[]);
    let (mirror, request) = (first_pending(&customer).await, first_pending(&vendor).await);
    assert!(run(&customer, list, &[]).await.contains("peer:vendor"));
    run(&customer, sign, &[("ID", &mirror)]).await;
    run(&customer, &format!("{} --profile second", sign.trim_end()), &[("ID", &mirror)]).await;
    run(&vendor, countersign, &[("ID", &request)]).await;
    assert_eq!(finish(agent).await, "migrated\n");
}
