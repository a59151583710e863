//! What the starter policy trusts and remembers, and the recipes in its comments.

use countersign::hook::describe::Description;
use countersign::hook::{Host, STARTER_POLICY};
use countersign_core::Json;
use countersign_core::model::Call;
use countersign_core::policy::Policy;
use serde_json::json;

use crate::scratch::{STARTER, Scratch, call, check, judge, label, to_call};

/// What a remembered approval of the call holds fixed.
fn remembered(description: &Description) -> String {
    let call = to_call(description);
    let verdict = STARTER.judge(&call);
    assert_eq!(verdict.terms.shape, None);
    match verdict.remember_key {
        Some(key) => format!("{} {key}", verdict.terms.rule),
        None => format!("{} {} {}", verdict.terms.rule, call.arguments, call.context.unwrap()),
    }
}

/// The starter with `list`, which one of its comments must suggest, in place of the empty list in `from`.
fn edited_starter(from: &str, list: &str) -> Policy {
    assert!(STARTER_POLICY.lines().any(|line| line.starts_with('#') && line.contains(list)));
    assert_eq!(STARTER_POLICY.matches(from).count(), 1);
    Policy::compile(&STARTER_POLICY.replace(from, &from.replace("[]", list))).unwrap()
}

#[test]
fn a_remembered_command_covers_no_other_project_or_folder_and_not_the_sandbox_off() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let clean = scratch.describe_line("git clean -fdx");
    assert_eq!(judge(&clean), "ask");
    assert_eq!(remembered(&clean), remembered(&scratch.describe_line("git clean -fdx")));

    let elsewhere = [
        other.describe_line("git clean -fdx"),
        scratch.describe(
            Host::Claude,
            "Bash",
            &json!({"command": "git clean -fdx", "dangerouslyDisableSandbox": true}),
        ),
        scratch.describe(
            Host::Gemini,
            "run_shell_command",
            &json!({"command": "git clean -fdx", "dir_path": "src"}),
        ),
    ];
    for description in &elsewhere {
        assert_ne!(description.context, clean.context);
        assert_ne!(remembered(description), remembered(&clean));
    }
}

#[test]
fn one_approval_covers_the_builds_of_one_project() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let tests = remembered(&scratch.describe_line("pytest -q"));
    assert_eq!(remembered(&scratch.describe_line("cd src && make lint 2>&1 | tail")), tests);
    assert_ne!(remembered(&other.describe_line("pytest -q")), tests);

    let unsandboxed = json!({"command": "pytest -q", "dangerouslyDisableSandbox": true});
    assert_eq!(judge(&scratch.describe(Host::Claude, "Bash", &unsandboxed)), "once");
}

#[test]
fn a_context_is_trusted_only_for_the_hooks_own_calls() {
    let scratch = Scratch::new();
    for line in ["ls", "pytest", "cat .env"] {
        let described = to_call(&scratch.describe_line(line));
        let untrusted = [
            Call { context: None, ..described.clone() },
            Call { origin: Some(Json::of(&json!({"peer": "acme"})).unwrap()), ..described.clone() },
            Call { action: "deploy.release".parse().unwrap(), ..described },
        ];
        for call in untrusted {
            assert_eq!(label(&STARTER.judge(&call)), "ask", "{call:?}");
        }
    }
}

#[test]
fn exec_is_judged_by_its_arguments() {
    let cases = [
        (json!(["git", "status"]), "allow"),
        (json!(["git", "diff", "--output=x"]), "ask"),
        (json!(["git", "push"]), "once"),
        (json!(["/usr/bin/sudo", "ls"]), "deny"),
    ];
    for (argv, expected) in cases {
        let arguments = Json::of(&json!({"argv": argv, "cwd": "/src"})).unwrap();
        assert_eq!(label(&STARTER.judge(&call("shell.run", arguments, None))), expected, "{argv}");
    }
}

#[test]
fn allowing_a_command_lets_nothing_else_through() {
    let scratch = Scratch::new();
    let cases = "
        allow docker ps
        allow docker ps -a --format '{{.Names}}' | grep web > containers.txt
        ask   docker psx
        ask   docker rm web
        ask   docker ps && docker rm web
        ask   docker ps && cargo test
        ask   docker ps $(mystery)
        ask   docker ps $API_TOKEN
        ask   docker ps > ~/notes.txt
        ask   docker ps ; case a in a) ls;; esac
        ask   DOCKER_HOST=elsewhere docker ps
        deny  docker ps; cat .env";
    check(&edited_starter("[].exists(allowed", r#"["docker ps"]"#), cases, |line| {
        scratch.describe_line(line)
    });
}

#[test]
fn test_fixtures_can_be_exempted_as_the_manual_says() {
    let exemption = r#"p.secret && !p.path.contains("/tests/fixtures/")"#;
    assert!(include_str!("../../docs/context.md").contains(exemption));
    let policy = Policy::compile(&STARTER_POLICY.replace("p.secret", exemption)).unwrap();

    let scratch = Scratch::new();
    scratch.plant("tests/fixtures/server.key");
    check(&policy, "allow rg KEY\ndeny grep -r KEY .", |line| scratch.describe_line(line));
}

#[test]
fn denying_a_command_finds_it_anywhere_in_a_line() {
    let scratch = Scratch::new();
    let cases = r#"
        deny  terraform apply
        deny  ls && /opt/bin/terraform -chdir=infra "apply" -auto-approve | tail
        deny  TF_LOG=1 timeout 60 bash -c 'cd src; terraform apply'
        deny  vault-exec prod -- terraform apply
        deny  for step in plan apply; do terraform $step; done
        ask   terraform plan
        allow grep 'terraform apply' README.md"#;
    let policy = edited_starter("[].exists(denied", r#"[["terraform", "apply"]]"#);
    check(&policy, cases, |line| scratch.describe_line(line));
}
