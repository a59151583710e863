//! Each host's own tools, and the shape of a description.

use countersign::hook::Host;
use countersign::hook::describe::{ToolCall, describe, find_project};
use countersign_core::Json;
use serde_json::json;

use crate::scratch::{HOSTS, Scratch, judge, shell_tool};

#[test]
fn every_host_describes_a_line_in_the_same_terms() {
    let scratch = Scratch::new();
    let path = |name: &str, access: &str| {
        json!({
            "path": scratch.path(name), "access": access,
            "recursive": false, "inside": true, "secret": false, "protected": false,
        })
    };
    let expected = json!({
        "project": scratch.project,
        "cwd": scratch.project,
        "tool": "shell",
        "sandbox_off": false,
        "paths": [path("README.md", "read"), path("out.txt", "write")],
        "commands": [
            {"text": "cat READ*", "kind": "read", "words": ["cat", "README.md"]},
            {"text": "CI=1 timeout 9 pytest", "kind": "build", "words": ["timeout", "pytest", "9"]},
        ],
        "unknown": [],
    });
    for host in HOSTS {
        let input = json!({"command": "cat READ* | CI=1 timeout 9 pytest > out.txt"});
        assert_eq!(json!(scratch.describe(host, shell_tool(host), &input).context), expected);
    }
}

#[test]
fn claude_codes_tools() {
    Scratch::new().check_tools(
        Host::Claude,
        r#"allow Read {"file_path": "README.md"}
           allow Write {"file_path": "<project>/src/new/a.py", "content": ".env"}
           allow NotebookEdit {"notebook_path": "<project>/a.ipynb"}
           allow Glob {"pattern": "**/*.{py,env}"}
           allow Grep {"pattern": "KEY"}
           allow Grep {"pattern": "KEY", "glob": "src/**/*.{py,md}", "type": "py"}
           allow TaskCreate {"subject": "Fix", "description": "Do not read .env"}
           allow Agent {"description": "Look", "prompt": "Find the bug"}
           deny  Read {"file_path": ".env"}
           deny  Read {"file_path": " ~/.ssh/id_ed25519 "}
           deny  Read {"file_path": "/proc/self/environ"}
           deny  Grep {"pattern": "KEY", "glob": "*"}
           deny  Grep {"pattern": "KEY", "glob": "*.py,.e*"}
           deny  Grep {"pattern": "KEY", "glob": "*.py **/.env"}
           deny  Grep {"pattern": "KEY", "path": "~"}
           deny  Glob {"pattern": "<home>/.ssh/*"}
           deny  Monitor {"command": "tail -f .env"}
           deny  WebFetch {"url": "file://<project>/.env"}
           ask   Read {"file_path": "~/notes.txt"}
           ask   Read {"file_path": 7}
           ask   Read {"target": "README.md"}
           ask   Glob {"pattern": "{src,..}/*"}
           ask   Glob {"pattern": "*/../../*"}
           ask   Edit {"file_path": "<project>/.claude/settings.local.json"}
           ask   Agent {"prompt": "Find the bug", "isolation": "remote"}
           ask   WebFetch {"url": "https://example.com"}
           ask   mcp__files__read {"file_path": "README.md"}
           ask   read_file {"file_path": "README.md"}
           ask   Bash ["ls"]
           once  Bash {"command": "ls", "dangerouslyDisableSandbox": true}
           allow Bash {"command": "ls", "dangerouslyDisableSandbox": false}"#,
    );
}

#[test]
fn codexs_tools() {
    Scratch::new().check_tools(
        Host::Codex,
        r#"allow apply_patch {"command": "*** Begin Patch\n*** Add File: a.py\n+*** Add File: .env\n*** End Patch"}
           allow apply_patch {"command": "*** Delete File: README.md\n*** Add File: README.md\n+new"}
           allow Bash {"command": "cd src && apply_patch <<'EOF'\n*** Add File: ../a.py\n+x\nEOF"}
           allow update_plan {"plan": []}
           allow view_image {"path": "docs/plot.png"}
           deny  apply_patch {"command": "*** Update File: .env\n*** Move to: notes.txt"}
           deny  apply_patch {"command": "*** Add File: a.py\n+x\n  *** Add File: .env  \n+x"}
           deny  Bash {"command": "apply_patch '*** Add File: .env\n+x'"}
           ask   apply_patch {"command": "*** Update File: README.md\n*** Move to: ../README.md"}
           ask   apply_patch {"command": "*** Add File: .git/hooks/pre-commit\n+x"}
           ask   apply_patch {"command": "*** Delete File: README.md"}
           ask   apply_patch {"command": "*** Environment ID: other\n*** Add File: a.py\n+x"}
           ask   apply_patch {"command": "--- a/README.md"}
           ask   Bash {"command": "apply_patch <<'EOF'\n*** Add File: ../a.py\n+x\nEOF"}
           ask   Bash {"command": "cat README.md | apply_patch"}
           ask   Bash {"command": "ls", "workdir": "<home>"}
           ask   write_stdin {"chars": "ls\n"}
           once  Bash {"command": "ls", "sandbox_permissions": "require_escalated"}"#,
    );
}

#[test]
fn geminis_tools() {
    let scratch = Scratch::new();
    scratch.plant(".netrc");
    scratch.plant("build/prod.env");
    scratch.write(".gitignore", ".env\n.netrc\nbuild/\n");
    scratch.write(".gemini/settings.json", "{}");
    scratch.check_tools(
        Host::Gemini,
        r#"allow read_file {"file_path": "@README.md"}
           allow replace {"file_path": "app.py", "old_string": "first"}
           allow grep_search {"pattern": "KEY", "include_pattern": "src/**"}
           allow read_many_files {"include": ["**/*.py", "docs", "README.md"]}
           allow run_shell_command {"command": "cat ../README.md", "dir_path": "src"}
           deny  read_file {"file_path": "@.netrc"}
           deny  read_file {"file_path": "@/.netrc"}
           deny  read_file {"file_path": "%2Enetrc"}
           deny  read_file {"file_path": "%252Enetrc"}
           deny  read_file {"file_path": ".net\u0000rc"}
           deny  write_file {"file_path": "@%2Eenv"}
           deny  list_directory {"dir_path": "..%2F..%2F.ssh"}
           deny  grep_search {"pattern": "KEY", "include_pattern": "*"}
           deny  grep_search {"pattern": "KEY", "no_ignore": true}
           deny  read_many_files {"include": ["**/*"], "file_filtering_options": {"respect_git_ignore": false}}
           deny  run_shell_command {"command": "cat id_ed25519", "dir_path": "<home>/.ssh"}
           ask   read_file {"file_path": "%2E%2E/other/README.md"}
           ask   replace {"file_path": "settings.json", "old_string": "{}"}
           ask   grep_search {"pattern": "--no-exclude-standard"}
           ask   run_shell_command {"command": "ls", "dir_path": "../other"}
           ask   run_shell_command {"command": "cargo test", "dir_path": "../other"}
           once  run_shell_command {"command": "ls", "additional_permissions": {"network": true}}"#,
    );
}

#[test]
fn cursors_tools() {
    Scratch::new().check_tools(
        Host::Cursor,
        r#"allow Read {"file_path": "<project>/README.md"}
           allow Write {"path": "src/app.py"}
           allow Grep {"pattern": "KEY", "file_path": "<project>/src"}
           allow Shell {"command": "ls", "cwd": ""}
           deny  Grep {"pattern": "KEY", "file_path": ".env"}
           deny  Delete {"file_path": "../other"}
           ask   Delete {"file_path": "README.md"}
           ask   Shell {"command": "ls", "working_directory": "<home>"}
           ask   MCP:Read {"file_path": "README.md"}
           once  Shell {"command": "ls", "required_permissions": ["all"]}"#,
    );
}

#[test]
fn rewording_a_description_changes_only_the_summary() {
    let scratch = Scratch::new();
    for host in HOSTS {
        let [first, second] = ["Clean up", "Remove build output"].map(|text| {
            scratch.describe(host, shell_tool(host), &json!({"command": "rm -rf build", "description": text}))
        });
        assert_eq!(first.arguments.as_str(), r#"{"command":"rm -rf build"}"#);
        assert_eq!((first.arguments, first.context), (second.arguments, second.context));
        assert_eq!(second.summary.as_deref(), Some("Remove build output"));
    }
}

#[test]
fn the_description_of_any_other_tool_is_an_argument() {
    let input = json!({"description": "The ticket's text", "id": 18446744073709551615u64});
    let description = Scratch::new().describe(Host::Claude, "mcp__tracker__create", &input);
    assert_eq!(description.arguments, Json::of(&input).unwrap());
    assert_eq!(description.summary, None);
}

#[test]
fn the_project_is_the_work_tree_and_never_the_home_folder_or_above() {
    let scratch = Scratch::new();
    scratch.link("~/shortcut", "~/work/app/src");
    scratch.run("git init -q --template= ~");
    let project_of = |folder: &str| find_project(&scratch.path(folder), &scratch.environment);

    assert_eq!(project_of("src"), Some(scratch.project.clone()));
    assert_eq!(project_of("~/shortcut"), Some(scratch.project.clone()));
    assert_eq!(project_of("~/work/other"), Some(scratch.path("~/work/other")));
    for folder in ["~/", "~/..", "/", "missing"] {
        assert_eq!(project_of(folder), None, "{folder}");
    }
}

#[test]
fn nothing_is_allowed_without_a_project_or_a_working_folder() {
    let scratch = Scratch::new();
    let (home, project) = (Some(scratch.home.as_path()), Some(scratch.project.as_path()));
    for (cwd, project) in [(home, home), (project, None), (None, project)] {
        for (line, expected) in
            [("ls", ["ask", "once"]), ("pytest", ["ask", "once"]), ("cat .env", ["deny"; 2])]
        {
            let input = Json::of(&json!({"command": line})).unwrap();
            let call = ToolCall { host: Host::Claude, tool: "Bash", input: &input, cwd, project };
            assert!(expected.contains(&judge(&describe(&call, &scratch.environment))), "{line} in {cwd:?}");
        }
    }
}
