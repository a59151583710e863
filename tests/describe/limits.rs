//! Large and hostile input gives a small context, and is never allowed for being too much to check.

use countersign::hook::Host;
use countersign::hook::describe::Description;
use serde_json::json;

use crate::scratch::{Scratch, judge};

#[track_caller]
fn assert_bounded(description: &Description, expected: &str) {
    let size = json!(description.context).to_string().len();
    assert!(size < 40 << 10, "{size} bytes");
    assert_eq!(judge(description), expected, "{:.200}", description.arguments.as_str());
}

#[test]
fn deep_nesting_and_long_lines_are_unknown() {
    let scratch = Scratch::new();
    let nest = |open: &str, close: &str, depth| format!("{}ls{}", open.repeat(depth), close.repeat(depth));
    assert_bounded(&scratch.describe_line(&nest("echo $(", ")", 8)), "allow");

    let lines = [
        nest("echo $(", ")", 17),
        nest("echo \"$(", ")\"", 5000),
        nest("( ", " )", 20_000),
        nest("{ ", "; }", 10_000),
        nest("if ls; then ", "; fi", 3000),
        nest("f() { ", "; }", 3000),
        nest("for a in 1 2 3; do ", "; done", 15),
        nest("touch a | (", ")", 15) + &nest("; touch $RANDOM | (", ")", 15),
        nest("ls && ", "", 20_000),
        nest("env ", "", 20_000),
        nest("eval ", "", 1000),
        nest("cat <<A ", "", 2000),
        nest("cat <<A $(", ")", 400),
        nest("'\"`${", "", 20_000),
        format!("echo {}", "{a,b}".repeat(60)),
        format!("echo {}", "a".repeat(200 << 10)),
        format!("a=xx; {} cat $a", "a=$a$a; ".repeat(60)),
        format!("cat {}", "a/".repeat(5000)),
        format!("ls {}", "*".repeat(5000)),
        "ls\r\0\u{1}".to_owned(),
    ];
    for line in lines {
        assert_bounded(&scratch.describe_line(&line), "once");
    }
}

#[test]
fn a_large_here_document_is_an_ordinary_edit() {
    let line = format!("cat > data.txt <<'EOF'\n{}{}\nEOF", "$(a) `b` 'c\n".repeat(5000), "d".repeat(50_000));
    assert_bounded(&Scratch::new().describe_line(&line), "allow");
}

#[test]
fn padding_does_not_hide_what_is_denied() {
    let scratch = Scratch::new();
    let many = |form: &str| String::from_iter((0..300).map(|number| form.replace('N', &number.to_string())));
    let long_words = many(&format!("N{} ", "🦀".repeat(70)));
    let cases = [
        (many("touch fileN; "), "once"),
        (many("touch ../fileN; ") + "cat .env", "deny"),
        (many("rm ../fileN; ") + "rm -r ../other", "deny"),
        (many("curl N; ") + "sudo ls", "deny"),
        (format!("sudo {long_words}"), "deny"),
        (format!("pytest {long_words}"), "once"),
    ];
    for (line, expected) in cases {
        assert_bounded(&scratch.describe_line(&line), expected);
    }

    let patch = many("*** Add File: ../fileN\n") + "*** Add File: src/.env";
    assert_bounded(&scratch.describe(Host::Codex, "apply_patch", &json!({"command": patch})), "deny");
}

#[test]
fn a_project_of_ordinary_size_is_searchable_but_the_work_is_bounded() {
    let scratch = Scratch::with_files(&["README.md"], "node_modules/");
    scratch.plant("node_modules/tls/test/server.key");
    scratch.run("mkdir -p src/{1..200} && for folder in src/*; do for n in {1..100}; do : > $folder/$n.ts; done; done");
    scratch.check_lines(
        "allow rg line
         allow grep -rn line src
         allow wc -l src/1?/*.ts
         allow for f in src/1/*.ts; do head -1 $f; done
         allow git add -A
         once  wc -l src/*/*.ts
         once  for n in {1..12}; do grep -r $n src; done",
    );
    scratch.check_tools(Host::Claude, r#"allow Grep {"pattern": "line", "glob": "*.ts"}"#);
    scratch.check_tools(Host::Gemini, r#"allow grep_search {"pattern": "line"}"#);
}

#[test]
fn a_pipe_in_place_of_a_file_does_not_block_the_hook() {
    let scratch = Scratch::new();
    scratch.run("mkfifo docs/.gitignore docs/server.pem .git/config.worktree");
    scratch.check_lines("deny rg line docs\nask git status");
}
