//! `countersign policy test --cases`: judges the calls in a file offline, and compares each with its expected verdict.

use std::io::{BufRead as _, BufReader};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use countersign_core::api::{SubmitBody, TestReply};
use countersign_core::base::json::parse_body;
use countersign_core::model::{Effect, Mode};
use countersign_core::policy::Policy;
use countersign_core::{Json, Label};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::describe_verdict;
use crate::cli::GlobalOptions;
use crate::cli::exit::{FAILURE, SilentExit};
use crate::cli::input::open_file_or_stdin;
use crate::cli::output::{print_json, print_line};

const DEFAULT_PRINCIPAL: Label = Label::from_static("agent");

/// One line of the file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: Option<String>,
    action: Label,
    arguments: Option<Json>,
    context: Option<Json>,
    namespace: Option<Label>,
    mode: Option<Mode>,
    agent_id: Option<Label>,
    requested_by: Option<Label>,
    expect: Effect,
    rule: Option<Label>,
    required: Option<u32>,
}

#[derive(Serialize)]
struct Failure {
    line: usize,
    name: String,
    expected: String,
    got: TestReply,
}

impl Case {
    fn judge(&self, policy: &Policy) -> Result<TestReply> {
        let requested_by = self.requested_by.clone().unwrap_or(DEFAULT_PRINCIPAL);
        let agent_id = self.agent_id.clone().unwrap_or_else(|| requested_by.clone());
        let submit = SubmitBody {
            arguments: self.arguments.clone(),
            context: self.context.clone(),
            namespace: self.namespace.clone(),
            mode: self.mode,
            ..SubmitBody::new(self.action.clone())
        };
        Ok(policy.judge(&submit.to_call(requested_by, agent_id)?).into())
    }

    fn is_met_by(&self, verdict: &TestReply) -> bool {
        verdict.effect == self.expect
            && self.rule.as_ref().is_none_or(|rule| *rule == verdict.rule)
            && self.required.is_none_or(|required| required == verdict.quorum.required)
    }

    fn describe_expectation(&self) -> String {
        let required = self.required.map(|count| format!(" {count}")).unwrap_or_default();
        let rule = self.rule.as_ref().map(|rule| format!(" by the rule {rule}")).unwrap_or_default();
        format!("{}{required}{rule}", self.expect)
    }
}

pub fn run(options: &GlobalOptions, path: &Path, policy: &Policy) -> Result<()> {
    let (count, failures) = judge_file(path, policy).with_context(|| path.display().to_string())?;

    if options.json {
        print_json(&json!({"cases": count, "failures": failures}).to_string())?;
    } else {
        for Failure { line, name, expected, got } in &failures {
            print_line(format_args!(
                "line {line}: {name}: expected {expected}, but got {}",
                describe_verdict(got)
            ))?;
        }
        print_line(format_args!("{} of {count} cases passed.", count - failures.len()))?;
    }
    if failures.is_empty() { Ok(()) } else { Err(SilentExit(FAILURE).into()) }
}

/// Returns the number of cases, and those that failed.
fn judge_file(path: &Path, policy: &Policy) -> Result<(usize, Vec<Failure>)> {
    let mut count = 0;
    let mut failures = Vec::new();
    for (line, text) in (1..).zip(BufReader::new(open_file_or_stdin(path)?).lines()) {
        let at_line = || format!("line {line}");
        let text = text.with_context(at_line)?;
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || text.starts_with('#') {
            continue;
        }

        let case: Case = parse_body(text.as_bytes()).with_context(|| format!("line {line} is not a case"))?;
        ensure!(
            case.required.is_none() || case.expect == Effect::Ask,
            "line {line}: only ask takes `required`"
        );
        let got = case.judge(policy).with_context(at_line)?;
        count += 1;
        if !case.is_met_by(&got) {
            let expected = case.describe_expectation();
            failures.push(Failure {
                line,
                name: case.name.unwrap_or_else(|| case.action.to_string()),
                expected,
                got,
            });
        }
    }
    ensure!(
        count > 0,
        r#"it has no cases: write one on each line, such as {{"action": "deploy", "expect": "ask"}}"#
    );
    Ok((count, failures))
}
