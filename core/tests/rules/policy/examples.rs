//! The example policies that ship with countersign do what their comments say.

use countersign_core::model::{Call, Effect, Mode, Verdict};
use countersign_core::policy::Policy;

use super::call;

const LAPTOP: &str = include_str!("../../../../src/lib/hook/laptop.toml");
const REFUNDS: &str = include_str!("../../../../docs/policies/refunds.toml");
const DEPLOYS: &str = include_str!("../../../../docs/policies/deploys.toml");
const POLICY_PAGE: &str = include_str!("../../../../docs/policy.md");

/// Writes a verdict as `EFFECT RULE [of APPROVALS] [for AMOUNT] [failed]`.
fn describe(verdict: &Verdict) -> String {
    let mut text = format!("{} {}", verdict.effect, verdict.terms.rule);
    if verdict.effect == Effect::Ask {
        text += &format!(" of {}", verdict.terms.approvals);
    }
    if let Some(amount) = verdict.amount {
        text += &format!(" for {amount}");
    }
    if verdict.failure.is_some() {
        text += " failed";
    }
    text
}

/// Each line of `cases` is `ACTION NAMESPACE AGENT_ID ARGUMENTS => VERDICT`.
#[track_caller]
fn assert_verdicts(policy: &str, cases: &str) {
    let policy = Policy::compile(policy).unwrap();
    for case in cases.trim().lines() {
        let (input, expected) = case.trim().split_once(" => ").unwrap();
        let [action, namespace, agent_id, arguments] = Vec::from_iter(input.splitn(4, ' '))[..] else {
            panic!("a field is missing from {case}")
        };
        let verdict = policy.judge(&call(action, namespace, agent_id, arguments));
        assert_eq!(describe(&verdict), expected, "{input}: {:?}", verdict.failure);
    }
}

#[test]
fn the_laptop_policy_judges_exec_and_asks_about_a_tool_call_without_a_context() {
    let cases = r#"
        tool.Read default agent {"file_path": "/src/app/main.rs"} => ask undescribed of 1
        shell.run default agent {"argv": ["git", "status"], "cwd": "/src"} => allow look-around
        shell.run default agent {"argv": ["git", "diff", "--output=x"], "cwd": "/src"} => ask default of 1
        shell.run default agent {"argv": ["git", "push"], "cwd": "/src"} => ask pushes of 1
        shell.run default agent {"argv": ["/usr/bin/sudo", "ls"], "cwd": "/src"} => deny as-root
        shell.run default agent {"argv": [], "cwd": "/src"} => deny as-root failed"#;
    assert_verdicts(LAPTOP, cases);
}

#[test]
fn the_refunds_policy_asks_more_people_for_larger_amounts() {
    let cases = r#"
        stripe.list_charges default bot {} => allow lookups
        stripe.refund default bot {"amount": 50000, "currency": "USD"} => ask refunds of 1 for 50000
        stripe.refund default bot {"amount": 50000.5, "currency": "usd"} => ask large-refunds of 2 for 50001
        stripe.refund default bot {"amount": 1e6, "currency": "usd"} => ask large-refunds of 2 for 1000000
        stripe.refund default bot {"amount": 1000001, "currency": "usd"} => deny out-of-bounds
        stripe.refund default bot {"amount": -5, "currency": "usd"} => deny out-of-bounds
        stripe.refund default bot {"amount": 5, "currency": "eur"} => deny out-of-bounds
        stripe.refund default bot {"amount": "5", "currency": "usd"} => deny out-of-bounds failed
        stripe.refund default bot {"currency": "usd"} => deny out-of-bounds failed
        stripe.refund default bot {"amount": 5} => deny out-of-bounds failed
        stripe.payout default bot {} => deny default"#;
    assert_verdicts(REFUNDS, cases);
}

#[test]
fn the_deploys_policy_asks_about_production_and_requires_pinned_versions() {
    let cases = r#"
        deploy.release staging CI-7 {"version": "main"} => allow staging
        deploy.release staging bot {"version": "main"} => ask default of 2
        deploy.release prod/eu ci-7 {"version": "v1.2.3"} => ask releases of 2
        deploy.release prod/eu ci-7 {"version": "latest"} => deny pinned-versions
        deploy.release prod/eu ci-7 {} => deny pinned-versions failed
        deploy.release Prod/eu ci-7 {"version": "v1.2.3"} => ask default of 2
        deploy.rollback prod/eu ci-7 {"version": "v1.2.2"} => ask rollbacks of 1
        db.migrate prod/eu ci-7 {} => ask default of 2"#;
    assert_verdicts(DEPLOYS, cases);
}

#[test]
fn the_deploys_policy_allows_a_simulated_release() {
    let simulation =
        Call { mode: Mode::Simulate, ..call("deploy.release", "prod/eu", "bot", r#"{"version": "v1.2.3"}"#) };
    assert_eq!(Policy::compile(DEPLOYS).unwrap().judge(&simulation).effect, Effect::Allow);
}

#[test]
fn every_example_on_the_policy_page_compiles() {
    let examples: Vec<_> = POLICY_PAGE.split("```toml").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        Policy::compile(example.split("```").next().unwrap()).unwrap();
    }
}
