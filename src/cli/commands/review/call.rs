//! Shows a request briefly, for a reviewer who sees many.
//!
//! A coding agent's command is shown as a command, and its edit as a difference. Every other argument is
//! shown as JSON, so nothing that the vote signs is left out.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use countersign_core::api::Approval;
use countersign_core::model::{Mode, is_host_tool};
use serde::Deserialize;
use serde_json::value::RawValue;
use similar::TextDiff;

use crate::cli::commands::approvals::{
    context_lines, describe_agent, describe_origin, pretty_json_lines, summary_label,
};
use crate::cli::table::FieldList;

/// After this long, the difference is still correct but may not be the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(500);

/// Prints the request. The call comes last, so that it is what stands next to the question.
pub fn print(request: &Approval) -> Result<()> {
    let Approval { action, namespace, tenant, rule, risk_tier, quorum, .. } = request;
    let approvals = (quorum.required > 1).then(|| format!("{} of {}", quorum.received, quorum.required));

    let fields = FieldList::default()
        .optional(summary_label(request), request.summary.as_ref())
        .field("Agent", format_args!("{}, in {namespace} of the tenant {tenant}", describe_agent(request)))
        .optional("From", request.origin.as_ref().map(describe_origin))
        .field("Rule", format_args!("{rule} ({risk_tier} risk)"))
        .optional("Rule says", request.rule_reason.as_ref())
        .optional("Approvals", approvals)
        .optional("Blocked", quorum.reason.as_ref())
        .optional("Mode", (request.effective_mode == Mode::Simulate).then_some(Mode::Simulate))
        .optional("Amount", request.amount)
        .repeated("Client reports", context_lines(request))
        .field("Action", action);
    let arguments = request.arguments.as_ref().map_or("null", |arguments| arguments.as_str());
    add_arguments(fields, action, arguments).print()
}

fn add_arguments(fields: FieldList, action: &str, arguments: &str) -> FieldList {
    let members = serde_json::from_str(arguments).ok().filter(|_| is_host_tool(action));
    let Some(mut members) = members.map(Members) else {
        return fields.repeated("Arguments", pretty_json_lines(arguments));
    };

    let command = members.take::<String>("command");
    let file = members.take::<String>("file_path");
    let content = members.take::<String>("content");
    let mut edits = members.take::<Vec<Edit>>("edits").unwrap_or_default();
    edits.extend(members.take_edit());

    let command_label = if action == "tool.apply_patch" { "Patch" } else { "Command" };
    let mut fields = fields
        .repeated("Arguments", members.remaining_lines())
        .optional("File", file)
        .repeated(command_label, command.iter().flat_map(|command| command.split('\n')))
        .repeated("New content", content.iter().flat_map(|content| marked_lines('+', content)));
    for edit in edits {
        let label = if edit.replace_all { "Change all" } else { "Change" };
        fields = fields.repeated(label, edit.difference());
    }
    fields
}

/// Empty text gives one line, so that writing an empty file is still shown.
fn marked_lines(mark: char, text: &str) -> impl Iterator<Item = String> {
    text.strip_suffix('\n').unwrap_or(text).split('\n').map(move |line| format!("{mark} {line}"))
}

/// The arguments that have not been given a place of their own.
struct Members<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Members<'a> {
    fn parse<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    /// Removes and returns an argument, if it has the expected type.
    fn take<T: Deserialize<'a>>(&mut self, name: &str) -> Option<T> {
        let value = self.parse(name)?;
        self.0.remove(name);
        Some(value)
    }

    fn take_edit(&mut self) -> Option<Edit> {
        self.parse::<String>("old_string")?;
        let new_string = self.take("new_string")?;
        let old_string = self.take("old_string")?;
        Some(Edit { old_string, new_string, replace_all: self.take("replace_all").unwrap_or_default() })
    }

    fn remaining_lines(&self) -> Vec<String> {
        match serde_json::to_string(&self.0) {
            Ok(json) if !self.0.is_empty() => pretty_json_lines(&json),
            _ => Vec::new(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Edit {
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

impl Edit {
    fn difference(&self) -> Vec<String> {
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&self.old_string, &self.new_string);
        let lines = diff.iter_all_changes().map(|change| {
            let line = change.value();
            format!("{} {}", change.tag(), line.strip_suffix('\n').unwrap_or(line))
        });
        lines.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(action: &str, arguments: &str) -> Vec<String> {
        let fields = add_arguments(FieldList::default(), action, arguments);
        fields.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn an_edit_is_shown_as_a_difference() {
        let edit =
            r#"{"file_path": "a.py", "old_string": "x\ny\n", "new_string": "x\nz\n", "replace_all": true}"#;
        assert_eq!(lines("tool.Edit", edit), ["File a.py", "Change all x", "- y", "+ z"]);
    }

    #[test]
    fn an_argument_with_no_place_of_its_own_is_shown_as_json() {
        let call =
            r#"{"command": "ls\npwd", "dangerouslyDisableSandbox": true, "new_string": "x", "content": 5}"#;
        let others = r#"Arguments {"content":5,"dangerouslyDisableSandbox":true,"new_string":"x"}"#;
        assert_eq!(lines("tool.Bash", call), [others, "Command ls", "pwd"]);
    }

    #[test]
    fn the_arguments_of_any_other_action_are_shown_as_they_are() {
        assert_eq!(lines("refund", r#"{"command":"ls"}"#), [r#"Arguments {"command":"ls"}"#]);
    }
}
