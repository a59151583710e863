//! The work of one command must not grow with a tenant's grants, credentials, rules or requests.

use countersign_core::TenantId;
use countersign_core::state::{WORK_PER_ROW, table};

use crate::runner::ScriptRunner;

/// The most work that any one command of `script` does, in rows.
fn peak_rows(runner: &mut ScriptRunner, script: &str) -> usize {
    runner.node.peak_work = 0;
    runner.repeat(1, |_| script.to_owned());
    runner.node.peak_work / WORK_PER_ROW
}

fn new_tenant() -> ScriptRunner {
    let mut runner = ScriptRunner::default();
    runner.run_lines("setup\npolicy '[default]'");
    runner
}

/// Has `count` calls approved and remembered. `options` gives the fields of each submit.
fn remember(runner: &mut ScriptRunner, count: usize, duration: &str, options: fn(usize) -> String) {
    runner.repeat(count, |n| {
        format!("submit r{n} {}\napprove r{n} remember={duration}\ncancel r{n}", options(n))
    });
}

fn live_grants(runner: &ScriptRunner) -> usize {
    runner.node.view(TenantId::DEFAULT).rows(table::LIVE_GRANTS).count()
}

#[test]
fn ending_a_session_reads_only_that_sessions_grants() {
    let mut runner = new_tenant();
    runner.run_lines("end_session first");
    remember(&mut runner, 1000, "session", |n| format!("session=s{n}"));

    assert!(peak_rows(&mut runner, "end_session unknown\nend_session s7") < 30);
    assert_eq!(live_grants(&runner), 999);
}

#[test]
fn a_submit_does_not_read_the_grants_of_other_sessions() {
    let mut runner = new_tenant();
    remember(&mut runner, 1000, "session", |n| format!("session=s{n}"));
    assert!(peak_rows(&mut runner, "submit plain\nsubmit covered session=s7") < 60);
}

#[test]
fn equal_approvals_replace_each_other() {
    let mut runner = new_tenant();
    runner.repeat(100, |n| format!("submit r{n}"));
    runner.repeat(100, |n| format!("approve r{n} remember=forever"));
    assert_eq!(live_grants(&runner), 16);
    runner.verify_audit_logs();
}

#[test]
fn obsolete_grants_cover_nothing_at_once_and_end_in_chunks() {
    // The second policy puts the rule back, which must not revive its grants.
    let change_rule = "policy '[default]\\nshape = [\"x\"]'\npolicy '[default]'";
    for change in [change_rule, "delete bot\nadd bot agent"] {
        let mut runner = new_tenant();
        remember(&mut runner, 1000, "forever", |n| format!("arguments={n}"));

        assert!(peak_rows(&mut runner, change) < 1000, "{change}");
        assert!(live_grants(&runner) > 800, "{change}");
        // This prints all that has changed, so that each later output has only its own request.
        runner.run_lines("whoami admin");
        for number in [1, 300, 600, 900] {
            let output = runner.run_lines(&format!("submit again{number} arguments={number}"));
            assert!(output.contains("pending"), "{change}: {output}");
        }

        // The same command also indexes a chunk of the closed requests.
        assert!(peak_rows(&mut runner, "upkeep") < 2000, "{change}");
        assert_eq!(live_grants(&runner), 0, "{change}");
        runner.verify_audit_logs();
    }
}

#[test]
fn a_grant_reads_few_of_the_policys_rules() {
    let mut runner = new_tenant();
    let rules: String = (0..5000).map(|n| format!("{{name = \"r{n}\", action = \"a{n}\"}},")).collect();
    runner.repeat(1, |_| format!("policy 'rule = [{rules}]'"));
    assert!(peak_rows(&mut runner, "grant rule=missing\ngrant rule=r7") < 60);
    assert_eq!(live_grants(&runner), 1);
}

#[test]
fn judging_large_requests_again_reads_few_of_them_in_one_command() {
    let mut runner = new_tenant();
    let text = "x".repeat(100_000);
    runner.repeat(100, |n| format!("submit r{n} arguments='[{n}, \"{text}\"]'"));
    let rows = peak_rows(&mut runner, "deny r0 remember=forever\nreevaluate");
    assert!(rows * WORK_PER_ROW < 2 << 20, "{rows}");
}

#[test]
fn ended_credentials_cost_later_commands_nothing() {
    let mut runner = new_tenant();
    runner.repeat(500, |n| {
        format!("invite approver1/{n} by=approver1 lifetime=1s\nredeem approver1/{n}\nwait 2s")
    });
    let script =
        "invite approver1/new by=approver1\nredeem approver1/new\nrevoke approver1/new\nrevoke approver1/3";
    assert!(peak_rows(&mut runner, script) < 150);
    runner.verify_audit_logs();
}

#[test]
fn revoking_a_device_still_cancels_the_votes_of_its_retired_descendants() {
    for revoked in ["approver1", "approver1/child", "approver1/grandchild"] {
        let mut runner = new_tenant();
        runner.run_lines(
            "invite approver1/child by=approver1 lifetime=1m\nredeem approver1/child
invite approver1/grandchild by=approver1/child\nredeem approver1/grandchild
submit r1\napprove r1 by=approver1/grandchild\nwait 2m",
        );
        runner.repeat(25, |n| format!("invite approver1/{n} lifetime=1s\nredeem approver1/{n}\nwait 2s"));
        let view = runner.node.view(TenantId::DEFAULT);
        let holder = view.principal(&"approver1".parse().unwrap()).unwrap().serial;
        assert_eq!(view.rows_with_prefix(table::CREDENTIALS_BY_HOLDER, &holder).count(), 22);

        let output = runner.run_lines(&format!("revoke {revoked}\nconsume r1"));
        assert!(output.contains("quorum_lost"), "{revoked}: {output}");
    }
}

#[test]
fn a_proposal_from_a_retired_device_issues_no_credential_that_would_escape_a_revocation() {
    let mut runner = new_tenant();
    runner.run_lines(
        "add second owner\npolicy '[admin]\\napprovals = 2'
invite admin/device\nredeem admin/device\nissue admin/new by=admin/device\nsign_out admin/device",
    );
    runner.repeat(25, |n| format!("invite admin/{n} lifetime=1s\nredeem admin/{n}\nwait 2s"));
    assert!(runner.run_lines("approve p1 by=second").contains("has long since ended"));
}

fn policy_of(rules: std::ops::Range<usize>, action: &str) -> String {
    let rules: String = rules
        .map(|number| format!("[[rule]]\\nname = \"r{number}\"\\naction = \"{action}{number}\"\\n"))
        .collect();
    format!("policy '{rules}'")
}

#[test]
fn a_policy_leaves_the_same_rules_whenever_its_rows_were_built() {
    let [first, second, third] = [policy_of(0..40, "a"), policy_of(10..20, "a"), policy_of(5..30, "a")];
    let rules_after = |script: String| {
        let mut runner = new_tenant();
        peak_rows(&mut runner, &format!("{first}\n{script}"));
        let rules = runner.node.view(TenantId::DEFAULT).rows(table::RULES).up_to(256).unwrap();
        format!("{rules:?}")
    };

    let built_beforehand = rules_after(format!("{second}\n{third}"));
    assert_eq!(built_beforehand.matches("since: Some(2)").count(), 10);
    assert_eq!(built_beforehand.matches("since: Some(4)").count(), 15);
    assert_eq!(rules_after(format!("{second}\n{third} [without_rows]")), built_beforehand);
    assert_eq!(rules_after(format!("{third} [hold]\n{second}\nresume")), built_beforehand);
}
