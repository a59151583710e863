//! `countersign doctor`, on a set-up that works and on each way to break it.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

const CLAUDE_SETTINGS: &str = ".claude/settings.json";

async fn start_with_hook(host: &str) -> Node {
    let node = start_and_log_in().await;
    node.run(&format!("init --host {host} --starter-policy")).await.expect_success();
    node
}

/// Asserts that `doctor` fails, and that one of its problems has `words`.
async fn expect_problem(node: &Node, words: &str) {
    let report = node.run("doctor").await.expect_exit(1, "").stdout;
    assert!(
        report.lines().any(|line| line.starts_with("PROBLEM") && line.contains(words)),
        "{words}:\n{report}"
    );
}

fn replace_in_file(node: &Node, file: &str, old: &str, new: &str) {
    let text = String::from_utf8(node.read(file)).unwrap();
    assert_contains(&text, old);
    node.write(file, text.replace(old, new));
}

fn profile_file(name: &str) -> String {
    let config_dir = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    format!("{config_dir}/countersign/profiles/{name}.toml")
}

#[tokio::test]
async fn a_working_set_up_has_no_problem() {
    let node = start_with_hook("claude").await;

    let checks = node.run("doctor --json").await.expect_json();

    assert_eq!(column(&checks, "subject"), ["node", "agent", "policy", "approver", "claude"]);
    assert!(column(&checks, "level").iter().all(|level| *level == "ok"), "{checks}");
}

#[tokio::test]
async fn a_node_with_no_hook_and_no_policy_gets_advice_on_both() {
    let node = Node::start_without_credential().await;

    let report = node.run("doctor").await.expect_exit(1, "").stdout;

    for advice in ["There is no policy", "countersign init --host HOST", "not logged in on the command line"]
    {
        assert_contains(&report, advice);
    }
}

#[tokio::test]
async fn a_stopped_node_is_a_problem() {
    let mut node = start_with_hook("claude").await;
    node.kill();
    expect_problem(&node, "Start it with `countersign serve`").await;
}

#[tokio::test]
async fn a_profile_with_the_wrong_scheme_is_given_the_right_one() {
    let node = start_with_hook("claude").await;
    replace_in_file(&node, &profile_file("agent"), "http://", "https://");
    expect_problem(&node, &format!("The node answers at {}", node.url)).await;
}

#[tokio::test]
async fn a_profile_that_is_missing_or_refused_is_a_problem() {
    let node = start_with_hook("claude").await;

    replace_in_file(&node, &profile_file("agent"), "csk_", "csk_0");
    expect_problem(&node, "does not accept the profile's API key").await;

    fs::remove_file(node.path(&profile_file("agent"))).unwrap();
    expect_problem(&node, "start a node in this account").await;
}

#[tokio::test]
async fn a_user_who_is_logged_in_to_another_node_is_told_so() {
    let node = start_with_hook("claude").await;
    let other_node = start_and_log_in().await;
    node.write(&profile_file("default"), other_node.read(&profile_file("default")));
    expect_problem(&node, "not for the hook's tenant and node").await;
}

#[tokio::test]
async fn an_entry_that_would_fail_open_or_block_everything_is_a_problem_until_init_mends_it() {
    let node = start_with_hook("claude").await;

    for (old, new, problem) in [
        (r#""block""#, r#""continue""#, "If the hook fails, the host runs the call"),
        (" || exit 2", "", "If the hook fails, the host runs the call"),
        (r#""block""#, r#""block", "async": true"#, "without waiting for the hook"),
        ("--wait 50s", "--wait 5m", "timeout is too short"),
        ("--host claude", "--host codex", "names another host"),
        ("/countersign hook", "/moved/countersign hook", "is missing"),
    ] {
        replace_in_file(&node, CLAUDE_SETTINGS, old, new);
        expect_problem(&node, problem).await;

        node.run("init --host claude").await.expect_success();
        node.run("doctor").await.expect_success();
    }
}

#[tokio::test]
async fn the_remedy_repairs_an_entry_in_its_own_file_and_keeps_its_flags() {
    let node = start_and_log_in().await;
    let file = ".claude/settings.local.json";
    let flags = "--auto-allow --wait 120s --namespace shop";
    node.run(&format!("init --host claude --settings {file} {flags}")).await.expect_success();
    let installed = node.read(file);
    replace_in_file(&node, file, " || exit 2", "");

    let report = node.run("doctor").await.expect_exit(1, "").stdout;
    let (_, remedy) = report.split_once("runs the call. Run `countersign ").expect(&report);
    node.run(remedy.split_once('`').unwrap().0).await.expect_success();

    assert_eq!(node.read(file), installed);
}

#[tokio::test]
async fn settings_that_turn_hooks_off_or_cannot_be_read_are_a_problem() {
    let node = start_with_hook("claude").await;

    node.write(".claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    expect_problem(&node, "remove `disableAllHooks` from").await;

    node.write(CLAUDE_SETTINGS, "{,}");
    expect_problem(&node, "correct its JSON").await;
}

#[tokio::test]
async fn codex_must_trust_the_hook_and_have_hooks_on() {
    let node = start_with_hook("codex").await;
    expect_problem(&node, "Codex skips the hook until you trust it").await;

    node.write(".codex/config.toml", "[features]\nhooks = false");
    expect_problem(&node, "remove `features.hooks`").await;
}

#[tokio::test]
async fn gemini_must_trust_the_folder() {
    let node = start_with_hook("gemini").await;
    let home = node.home.path().to_str().unwrap();
    let trust = |entries: Value| node.write(".gemini/trustedFolders.json", entries.to_string());
    expect_problem(&node, "a folder that it does not trust").await;

    trust(json!({format!("{home}/data"): "TRUST_PARENT"}));
    node.run("doctor").await.expect_output("Gemini CLI trusts this folder");

    trust(json!({"/": "TRUST_FOLDER", home: "DO_NOT_TRUST"}));
    expect_problem(&node, "a folder that it does not trust").await;
}
