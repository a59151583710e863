//! `countersign init`, which adds the hook to a host's settings.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, symlink};
use std::path::Path;
use std::process::Command;

use countersign::hook::STARTER_POLICY;
use serde_json::{Value, json};

use super::Gate;
use crate::harness::*;

const BINARY: &str = env!("CARGO_BIN_EXE_countersign");
const INIT_CLAUDE: &str = "countersign init --host claude --settings s.json";

/// Builds a shell that runs `script` in the directory of `template`, with only the variables that `template`
/// sets. An inherited variable could point `init` at the real settings of the user who runs the tests.
fn shell(template: &Command, script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.env_clear();
    copy_environment(template, &mut shell);
    shell.env("PATH", format!("{}:/usr/bin:/bin", Path::new(BINARY).parent().unwrap().display()));
    shell.args(["-c", script]);
    shell
}

async fn run_script(home: &Node, script: &str) -> Finished {
    Process::run(shell(&home.command(""), script)).await
}

/// The command line that `init` writes into a host's settings. `flags` follow `--wait`.
fn hook_command(host: &str, flags: &str) -> String {
    let binary = fs::canonicalize(BINARY).unwrap();
    let binary = shlex::try_quote(binary.to_str().unwrap()).unwrap();
    let fallback = match host {
        "gemini" => "{ [ $? = 2 ] || echo countersign: not run: the hook failed >&2; exit 2; }",
        _ => "exit 2",
    };
    format!("{binary} hook --host {host} --wait 50s{flags} || {fallback}")
}

/// The flags of a hook that was installed with `--settings`.
const SHARED_PROFILE: &str = " --profile agent";

fn installed_claude_command(home: &Node) -> String {
    let settings: Value = serde_json::from_slice(&home.read(".claude/settings.json")).unwrap();
    string(&settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"])
}

#[tokio::test]
async fn each_hosts_settings_get_the_hook_exactly_once() {
    let gate = Gate::start().await;
    let hook_entry =
        |host, options| merged(&options, json!({"type": "command", "command": hook_command(host, "")}));
    // With a credential in the environment, the hook is given no profile.
    let run_script = async |script: &str| Process::run(shell(&gate.command(""), script)).await;
    let claude = hook_entry("claude", json!({"timeout": 60, "onFailure": "block"}));
    let codex = hook_entry("codex", json!({"timeout": 60, "onFailure": "block"}));
    let gemini = hook_entry("gemini", json!({"timeout": 60_000}));
    let cursor = hook_entry("cursor", json!({"timeout": 60, "failClosed": true}));

    for (host, file, expected) in [
        ("claude", ".claude/settings.json", json!({"hooks": {"PreToolUse": [{"hooks": [claude]}]}})),
        ("codex", ".codex/hooks.json", json!({"hooks": {"PreToolUse": [{"hooks": [codex]}]}})),
        ("gemini", ".gemini/settings.json", json!({"hooks": {"BeforeTool": [{"hooks": [gemini]}]}})),
        ("cursor", ".cursor/hooks.json", json!({"version": 1, "hooks": {"preToolUse": [cursor]}})),
    ] {
        let init = format!("countersign init --host {host}");
        let inode = || gate.node.path(file).metadata().unwrap().ino();

        run_script(&init).await.expect_output("The hook is now in");
        let settings = gate.node.read(file);
        let first_inode = inode();
        assert_eq!(serde_json::from_slice::<Value>(&settings).unwrap(), expected);

        run_script(&init).await.expect_output("The hook is already in");
        assert_eq!(gate.node.read(file), settings);
        assert_eq!(inode(), first_inode, "the file was rewritten");
    }
}

#[tokio::test]
async fn the_installed_command_line_gates_calls_and_blocks_them_if_the_binary_is_missing() {
    let gate = Gate::start().await;
    let run_hook = async |command_line: &str, tool: &str| {
        let input = json!({"tool_name": tool, "tool_input": {}}).to_string();
        Process::spawn_with_input(shell(&gate.command(""), command_line), input).wait().await
    };

    for host in ["claude", "codex", "gemini", "cursor"] {
        let command_line = hook_command(host, "");
        run_hook(&command_line, "Read").await.expect_success();
        run_hook(&command_line, "Wipe").await.expect_exit(2, "Never wipe");
        run_hook(&format!("/moved{command_line}"), "Read").await.expect_exit(2, "/moved");
    }
}

/// Settings with everything that parsing and rewriting would lose: a byte order mark, CRLF, tabs, a comment,
/// the order of keys, and the spelling of numbers and strings.
const EXISTING_SETTINGS: &str = concat!(
    "\u{feff}{\r\n",
    "\t// mine\r\n",
    "\t\"z\": [1.50, 18446744073709551617, \"\\u00e9\"],\r\n",
    "\t\"hooks\": {\r\n",
    "\t\t\"BeforeTool\": [\r\n",
    "\t\t\t{\"matcher\": \"x\", \"hooks\": [{\"command\": \"lint hook\"}]}\r\n",
    "\t\t]\r\n",
    "\t},\r\n",
    "\t\"a\": {}\r\n",
    "}",
);

#[tokio::test]
async fn existing_settings_keep_their_bytes_their_symlink_and_their_permissions() {
    let home = Node::new();
    let file = home.path("dotfiles.json");
    fs::write(&file, EXISTING_SETTINGS).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink("dotfiles.json", home.path("link.json")).unwrap();

    let init = run_script(&home, "countersign init --host gemini --settings link.json").await;

    // This home has no profile, which `init` warns about.
    assert_contains(&init.stderr, "the hook will block every call");
    let settings = fs::read_to_string(&file).unwrap();
    let (before, after) = EXISTING_SETTINGS.split_at(EXISTING_SETTINGS.find("\r\n\t\t]").unwrap());
    let inserted = settings.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)).expect(&settings);
    assert_contains(inserted, &hook_command("gemini", SHARED_PROFILE));
    assert!(!inserted.replace("\r\n\t", "").contains('\n'), "a line lacks CRLF or tabs: {inserted:?}");
    assert!(home.path("link.json").is_symlink());
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o640);
}

#[tokio::test]
async fn an_outdated_entry_is_updated_in_place() {
    let home = Node::new();
    let init = "countersign init --host gemini --settings s.json";
    let read_settings = || fs::read_to_string(home.path("s.json")).unwrap();
    home.write("s.json", EXISTING_SETTINGS);
    run_script(&home, init).await.expect_success();
    let installed = read_settings();
    home.write(
        "s.json",
        installed.replace(&hook_command("gemini", SHARED_PROFILE), "'/old place/countersign' hook"),
    );

    run_script(&home, &format!("{init} --wait 2m --namespace 'a; b'")).await.expect_success();

    let expected =
        installed.replace("--wait 50s", "--wait 120s --namespace 'a; b'").replace(": 60000", ": 130000");
    assert_eq!(read_settings(), expected);
}

#[tokio::test]
async fn settings_that_a_host_might_misread_are_refused_unchanged() {
    let home = Node::new();

    for (settings, cause) in [
        (&b"{\n\"a\": 1,\n}"[..], "line 2"),
        (b"{} // mine", "correct its JSON"),
        (b"{\"a\": \"caf\xe9\"}", "save it as UTF-8"),
        (b"{\0}\0", "save it as UTF-8"),
        (b"[]", "must hold a JSON object"),
        (br#"{"hooks": []}"#, "must be an object"),
        (br#"{"hooks": {"PreToolUse": {}}}"#, "must be a list"),
        (br#"{"hooks": {}, "hooks": {}}"#, "is repeated"),
    ] {
        home.write("s.json", settings);
        run_script(&home, INIT_CLAUDE).await.expect_exit(1, cause);
        assert_eq!(home.read("s.json"), settings);
    }
}

#[tokio::test]
async fn a_settings_file_that_cannot_be_replaced_safely_is_refused() {
    for (set_up, cause) in [
        ("echo {} > s.json && chmod 444 s.json", "read-only"),
        ("echo {} > s.json && ln s.json twin.json", "hard links"),
        ("ln -s absent s.json", "link to nothing"),
    ] {
        let home = Node::new();
        run_script(&home, set_up).await.expect_success();
        run_script(&home, INIT_CLAUDE).await.expect_exit(1, cause);
    }
}

#[tokio::test]
async fn init_warns_if_the_settings_disable_all_hooks() {
    let home = Node::new();
    home.write("s.json", r#"{"disableAllHooks": true}"#);

    run_script(&home, INIT_CLAUDE).await.expect_exit(0, "remove `disableAllHooks`");
}

/// The shell commands in `docs/hooks.md`. The first is an `init` that also sets a starter policy.
fn commands_in_manual() -> Vec<&'static str> {
    let blocks = include_str!("../../../docs/hooks.md").split("```sh\n").skip(1);
    let commands: Vec<_> = blocks.flat_map(|block| block.split("```").next().unwrap().lines()).collect();
    assert_eq!(commands.len(), 4);
    commands
}

#[tokio::test]
async fn the_manuals_commands_exit_as_it_says() {
    let node = start_and_log_in().await;
    fs::create_dir(node.path("project")).unwrap();

    for command in commands_in_manual() {
        let status = command.split_once("# exits ").map_or(0, |(_, status)| status.parse().unwrap());
        let message = if status == 2 { "off limits" } else { "" };
        run_script(&node, &format!("cd project && {command}")).await.expect_exit(status, message);
    }
}

#[tokio::test]
async fn the_starter_policy_never_replaces_an_existing_policy() {
    let node = start_and_log_in().await;
    let init = commands_in_manual()[0];
    run_script(&node, init).await.expect_success();
    run_script(&node, init).await.expect_exit(0, "already in force");

    run_script(&node, "echo '[default]' | countersign policy set -").await.expect_success();
    run_script(&node, init).await.expect_exit(1, "another is in force");
    assert_eq!(node.run("policy get").await.expect_success(), "[default]\n");
}

#[tokio::test]
async fn the_starter_policy_replaces_the_first_releases_starter_unless_that_was_edited() {
    const FIRST_STARTER: &str = include_str!("../../fixtures/first_starter_policy.toml");
    let node = start_and_log_in().await;
    let init = commands_in_manual()[0];

    node.write("edited.toml", FIRST_STARTER.replace("30m", "20m"));
    node.run("policy set edited.toml").await.expect_success();
    run_script(&node, init).await.expect_exit(1, "another is in force");

    node.write("first.toml", FIRST_STARTER);
    node.run("policy set first.toml").await.expect_success();
    node.run("init --host claude").await.expect_output("an earlier release's starter");
    run_script(&node, init).await.expect_output("The starter policy is in force");
    assert_eq!(node.run("policy get").await.expect_success(), STARTER_POLICY);
}

#[tokio::test]
async fn init_says_that_there_is_no_policy_only_if_there_is_none() {
    let node = start_and_log_in().await;
    node.run("init --host claude").await.expect_output("There is no policy");

    run_script(&node, "echo '[default]' | countersign policy set -").await.expect_success();

    assert!(!node.run("init --host claude").await.expect_success().contains("policy"));
}

#[tokio::test]
async fn a_project_cannot_point_the_installed_hook_at_another_node() {
    let node = start_and_log_in().await;
    run_script(&node, commands_in_manual()[0]).await.expect_success();
    let permissive = Gate::start().await;
    let mut hook = shell(&permissive.command(""), &installed_claude_command(&node));
    hook.env("XDG_CONFIG_HOME", permissive.node.path("config"));

    let input = json!({"tool_name": "Read", "tool_input": {"file_path": ".env"}}).to_string();
    Process::spawn_with_input(hook, input).wait().await.expect_exit(2, "denied by policy");

    assert!(permissive.admin.list_requests("").await.is_empty());
}

#[tokio::test]
async fn auto_allow_makes_a_call_that_the_policy_allows_answer_the_hosts_prompt() {
    let gate = Gate::start().await;
    gate.node.run_as(&gate.bot, "init --host claude --auto-allow").await.expect_success();
    let hook = shell(&gate.command(""), &installed_claude_command(&gate.node));

    let input = json!({"tool_name": "Read", "tool_input": {}}).to_string();
    let output = Process::spawn_with_input(hook, input).wait().await.expect_json();

    assert_eq!(output["hookSpecificOutput"]["permissionDecision"], "allow");
    gate.node.run("init --host codex --auto-allow").await.expect_exit(0, "--auto-allow has no effect");
}

#[tokio::test]
async fn installing_again_names_the_flags_that_it_drops() {
    let gate = Gate::start().await;
    let init =
        async |flags: &str| Process::run(shell(&gate.command(""), &format!("{INIT_CLAUDE} {flags}"))).await;
    init("--auto-allow --namespace work --agent-profile bot --wait 2m").await;

    let again = init("--wait 10m").await;
    for flag in ["--auto-allow", "--namespace work", "--agent-profile bot"] {
        assert!(again.stderr.contains(&format!("no longer has {flag}.")), "{}", again.stderr);
    }
    assert!(!again.stderr.contains("no longer has --wait"), "{}", again.stderr);
    assert!(init("").await.stderr.contains("no longer has --wait 600s."));
    assert!(!init("").await.stderr.contains("no longer has"));
}
