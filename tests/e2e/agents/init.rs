//! `init`, and the example in the manual.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::Gated;
use super::hook::feed;
use crate::cli::process::{Ran, Running};
use crate::harness::Node;

const PROGRAM: &str = env!("CARGO_BIN_EXE_countersign");

/// A host's shell running `line`, in the folder and environment of `like`.
fn shell(like: &Command, line: &str) -> Command {
    let mut shell = Command::new("sh");
    let path = format!("{}:/usr/bin:/bin", Path::new(PROGRAM).parent().unwrap().display());
    shell
        .env_clear()
        .env("PATH", path)
        .envs(like.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.args(["-c", line]).current_dir(like.get_current_dir().unwrap());
    shell
}

/// With no other variable, since those of a real host would lead to its real settings.
async fn run(node: &Node, line: &str) -> Ran {
    Running::start(shell(&node.command(), line)).end().await
}

fn command(host: &str) -> String {
    let program = fs::canonicalize(PROGRAM).unwrap();
    format!(
        "{} hook --host {host} --wait 50s || exit 2",
        shlex::try_quote(program.to_str().unwrap()).unwrap()
    )
}

#[tokio::test]
async fn each_host_gets_an_entry_that_gates_and_fails_closed() {
    let gated = Gated::start().await;
    let entry = |host, mut more: Value| {
        (more["type"], more["command"]) = ("command".into(), command(host).into());
        more
    };
    let grouped = |event: &str, entry| json!({"hooks": {event: [{"hooks": [entry]}]}});
    let claude = grouped("PreToolUse", entry("claude", json!({"timeout": 60, "onFailure": "block"})));
    let cursor = entry("cursor", json!({"timeout": 60, "failClosed": true}));
    for (host, file, expected) in [
        ("claude", ".claude/settings.json", claude),
        ("codex", ".codex/hooks.json", grouped("PreToolUse", entry("codex", json!({"timeout": 60})))),
        (
            "gemini",
            ".gemini/settings.json",
            grouped("BeforeTool", entry("gemini", json!({"timeout": 60_000}))),
        ),
        ("cursor", ".cursor/hooks.json", json!({"version": 1, "hooks": {"preToolUse": [cursor]}})),
    ] {
        let (init, file) = (format!("countersign init --host {host}"), gated.node.path(file));
        run(&gated.node, &init).await.shows("The hook is now in");
        let state = || (fs::read_to_string(&file).unwrap(), fs::metadata(&file).unwrap().ino());
        let first = state();
        assert_eq!(serde_json::from_str::<Value>(&first.0).unwrap(), expected);
        run(&gated.node, &init).await.shows("The hook is already in");
        assert_eq!(state(), first);

        let run = |line: &str, tool: &str| {
            feed(shell(&gated.command(""), line), json!({"tool_name": tool, "tool_input": {}}).to_string())
        };
        let line = command(host);
        run(&line, "Read").end().await.ok();
        run(&line, "Wipe").end().await.fails(2, "Never wipe");
        run(&format!("/moved{line}"), "Read").end().await.fails(2, "/moved");
    }
}

#[tokio::test]
async fn the_rest_of_the_settings_is_kept_as_it_was() {
    let node = Node::new();
    let before = "\u{feff}{\r\n\t// mine\r\n\t\"z\": [1.50, 18446744073709551617, \"\\u00e9\"],\r\n\t\"hooks\": {\r\n\t\t\
        \"BeforeTool\": [\r\n\t\t\t{\"matcher\": \"x\", \"hooks\": [{\"command\": \"lint hook\"}]}\r\n\t\t]\r\n\t},\r\n\t\"a\": {}\r\n}";
    let (real, link) = (node.path("dotfiles.json"), node.path("link.json"));
    fs::write(&real, before).and_then(|()| symlink("dotfiles.json", &link)).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();

    let init = "countersign init --host gemini --settings link.json";
    assert!(run(&node, init).await.err.contains("the hook will block every call"));
    let after = fs::read_to_string(&real).unwrap();
    let (head, tail) = before.split_at(before.find("\r\n\t\t]").unwrap());
    let added = after.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail)).expect(&after);
    assert!(added.contains(&command("gemini")) && !added.replace("\r\n\t", "").contains('\n'), "{added:?}");
    assert!(link.is_symlink());
    assert_eq!(fs::metadata(&real).unwrap().mode() & 0o777, 0o640);

    // An entry from a program that has since moved is updated where it stands.
    fs::write(&real, after.replace(&command("gemini"), "'/old place/countersign' hook")).unwrap();
    run(&node, &format!("{init} --wait 2m --namespace 'a; b'")).await.ok();
    let updated =
        after.replace("--wait 50s", "--wait 120s --namespace 'a; b'").replace(": 60000", ": 130000");
    assert_eq!(fs::read_to_string(&real).unwrap(), updated);
}

#[tokio::test]
async fn settings_that_a_host_might_misread_are_refused_untouched() {
    let node = Node::new();
    let (file, init) = (node.path("s.json"), "countersign init --host claude --settings s.json");
    for (content, cause) in [
        (&b"{\n\"a\": 1,\n}"[..], "line 2"),
        (b"{} // mine", "correct its JSON"),
        (b"{\"a\": \"caf\xe9\"}", "save it as UTF-8"),
        (b"{\0}\0", "save it as UTF-8"),
        (b"[]", "must hold a JSON object"),
        (br#"{"hooks": []}"#, "must be an object"),
        (br#"{"hooks": {"PreToolUse": {}}}"#, "must be a list"),
        (br#"{"hooks": {}, "hooks": {}}"#, "is repeated"),
    ] {
        fs::write(&file, content).unwrap();
        run(&node, init).await.fails(1, cause);
        assert_eq!(fs::read(&file).unwrap(), content);
    }

    fs::write(&file, r#"{"disableAllHooks": true}"#).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o444)).unwrap();
    run(&node, init).await.fails(1, "read-only");
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    run(&node, &format!("ln s.json twin.json && {init}")).await.fails(1, "hard links");
    run(&node, &format!("rm twin.json && {init}")).await.fails(0, "remove `disableAllHooks`");
    run(&node, &format!("ln -sf absent s.json && {init}")).await.fails(1, "link to nothing");
}

#[tokio::test]
async fn the_manual_s_example_works_and_no_policy_is_replaced() {
    let mut node = Node::new();
    node.resume().await;
    let welcome = node.output();
    let invite = welcome.split([' ', '\'', '\n']).find(|word| word.contains("#invite=")).unwrap();
    run(&node, &format!("countersign login --no-passphrase '{invite}'")).await.ok();

    let blocks = include_str!("../../../docs/hooks.md").split("```sh\n").skip(1);
    let lines: Vec<_> = blocks.flat_map(|block| block.split("```").next().unwrap().lines()).collect();
    assert_eq!(lines.len(), 3);
    for line in &lines {
        let status = line.split_once("# exits ").map_or(0, |(_, status)| status.parse().unwrap());
        run(&node, line).await.fails(status, if status == 2 { "off limits" } else { "" });
    }
    run(&node, lines[0]).await.fails(0, "already in force");

    run(&node, "echo '# mine' | countersign policy set -").await.ok();
    run(&node, lines[0]).await.fails(1, "another is in force");
    assert_eq!(run(&node, "countersign policy get").await.ok(), "# mine\n");
}
