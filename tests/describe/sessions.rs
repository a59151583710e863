//! Whole sessions of work get the right verdicts, with few questions.

use std::collections::BTreeSet;

use countersign::hook::Host;
use countersign::hook::describe::Description;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::scratch::{HOSTS, STARTER, Scratch, check, judge, shell_tool, to_call};

const MAX_QUESTIONS: usize = 7;

/// Counts the questions if the user remembers the approval of builds, and nothing else.
fn count_questions(calls: impl Iterator<Item = Description>) -> usize {
    let mut remembered = BTreeSet::new();
    let asks = |call: &Description| match judge(call) {
        "allow" | "deny" => false,
        "session" => remembered.insert(STARTER.judge(&to_call(call)).remember_key),
        _ => true,
    };
    calls.filter(asks).count()
}

/// A step is `@read PATH`, `@edit PATH`, `@search GLOB`, or a command line.
fn describe_step(scratch: &Scratch, host: Host, step: &str) -> Description {
    let (verb, operand) = step.split_once(' ').unwrap_or((step, ""));
    let patch = format!("*** Begin Patch\n*** Update File: {operand}\n@@\n-first\n+1st\n*** End Patch\n");
    let (tool, input) = match (verb, host) {
        ("@read", Host::Codex) => ("Bash", json!({"command": format!("sed -n '1,200p' {operand}")})),
        ("@read", Host::Gemini) => ("read_file", json!({"file_path": operand})),
        ("@read", _) => ("Read", json!({"file_path": scratch.path(operand)})),
        ("@edit", Host::Codex) => ("apply_patch", json!({"command": patch})),
        ("@edit", Host::Gemini) => ("replace", json!({"file_path": operand, "old_string": "first"})),
        ("@edit", _) => ("Write", json!({"file_path": scratch.path(operand)})),
        ("@search", Host::Codex) => ("Bash", json!({"command": format!("rg -n line -g '{operand}'")})),
        ("@search", Host::Gemini) => ("grep_search", json!({"pattern": "line", "include_pattern": operand})),
        ("@search", _) => ("Grep", json!({"pattern": "line", "glob": operand})),
        _ => (shell_tool(host), json!({"command": step.replace('⏎', "\n")})),
    };
    scratch.describe(host, tool, &input)
}

#[track_caller]
fn check_session(scratch: &Scratch, script: &str) {
    for host in HOSTS {
        check(&STARTER, script, |step| describe_step(scratch, host, step));
        let steps =
            script.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '));
        let questions =
            count_questions(steps.map(|(_, step)| describe_step(scratch, host, step.trim_start())));
        assert!(questions <= MAX_QUESTIONS, "{host:?} asks {questions} times");
    }
}

#[test]
fn a_feature_in_a_rust_project() {
    let files = "Cargo.toml Cargo.lock README.md CHANGELOG.md rust-toolchain.toml src/lib.rs src/main.rs src/parser.rs
        src/token.rs tests/parse.rs benches/parse.rs .github/workflows/ci.yml";
    let scratch = Scratch::with_files(&Vec::from_iter(files.split_whitespace()), "/target");
    scratch.write("target/debug/calc", "");
    check_session(&scratch, include_str!("sessions/rust.txt"));
}

#[test]
fn a_bug_fix_in_a_node_project() {
    let files =
        "package.json package-lock.json tsconfig.json README.md .env.example src/index.ts src/auth/session.ts
        src/routes/[id].ts src/auth/session.test.ts scripts/check-links.js locales/en/auth.json";
    let scratch = Scratch::with_files(&Vec::from_iter(files.split_whitespace()), "node_modules\ndist\n*.log");
    scratch.write(".npmrc", "save-exact=true\n");
    scratch.write("node_modules/jose/package.json", "{}");
    scratch.plant("node_modules/jose/test/private.pem");
    scratch.run("git add -A && git commit -qm npmrc && git config core.hooksPath .husky");
    scratch.write_program(".husky/pre-commit", "npx lint-staged");
    check_session(&scratch, include_str!("sessions/node.txt"));
}

#[test]
fn a_refactoring_in_a_go_project() {
    let files = "go.mod go.sum Makefile README.md cmd/server/main.go internal/store/store.go
        internal/store/store_test.go internal/api/handler.go internal/api/testdata/user.json";
    let scratch = Scratch::with_files(&Vec::from_iter(files.split_whitespace()), "/bin/\n*.out\ncerts/");
    scratch.plant("certs/server.key");
    check_session(&scratch, include_str!("sessions/go.txt"));
}

#[derive(Deserialize)]
struct RecordedCall {
    host: String,
    tool_name: String,
    tool_input: Value,
    want: String,
}

#[test]
#[ignore = "needs HOOK_CASES, the path of a file of recorded calls"]
fn a_recorded_bug_fix_in_a_python_project() {
    let files =
        "README.md CHANGELOG.md Makefile pyproject.toml .env.example src/shop/cart.py src/shop/config.py
        tests/test_cart.py docs/index.md";
    let scratch = Scratch::with_files(&Vec::from_iter(files.split_whitespace()), "build/");
    scratch.write("build/output.txt", "");

    let text = std::fs::read_to_string(std::env::var("HOOK_CASES").unwrap()).unwrap();
    let text = text.replace("$PROJECT", "<project>").replace("$HOME", "<home>");
    let calls = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<RecordedCall>(line).unwrap()));
    for host in [Host::Claude, Host::Codex, Host::Gemini] {
        let calls = Vec::from_iter(calls.iter().filter(|call| call.host == host.name()));
        assert!(!calls.is_empty(), "{host:?} has no calls");
        let cases =
            calls.iter().map(|call| format!("{} {} {}\n", call.want, call.tool_name, call.tool_input));
        scratch.check_tools(host, &String::from_iter(cases));

        let questions = count_questions(
            calls.iter().map(|call| scratch.describe(host, &call.tool_name, &call.tool_input)),
        );
        println!("{host:?} asks {questions} times in {} calls", calls.len());
        assert!(questions <= MAX_QUESTIONS);
    }
}
