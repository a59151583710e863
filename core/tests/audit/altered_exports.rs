//! Exports that were altered by someone without the tenant's key. The report must name the altered entry.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_core::verify::{MAX_LINE_LENGTH, extract_note};
use serde_json::{Value, json};

use crate::export::{decode_leaf, verify};
use crate::tenant::TestTenant;

/// Alters each entry in turn, and expects one finding that names that entry and mentions `problem`.
///
/// `alter` gets the lines of the export, and the position of the entry's line.
#[track_caller]
fn assert_each_entry_is_named(problem: &str, alter: impl Fn(&mut Vec<String>, usize)) {
    let original = TestTenant::with_37_entries().export();
    for position in 1..original.len() {
        let mut lines = original.clone();
        alter(&mut lines, position);

        let report = verify(&lines);
        let [finding] = &report.findings[..] else { panic!("position {position}: {report:?}") };
        assert!(!report.ok);
        assert_eq!(finding.entry, Some(position as u64 - 1), "{finding}");
        assert!(finding.problem.contains(problem), "{finding}");
    }
}

fn edit_json(line: &mut String, edit: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_str(line).unwrap();
    edit(&mut value);
    *line = value.to_string();
}

fn findings(export: &[String]) -> Vec<String> {
    verify(export).findings.iter().map(ToString::to_string).collect()
}

#[test]
fn a_changed_field_is_found() {
    assert_each_entry_is_named(r#""at" differs"#, |lines, position| {
        edit_json(&mut lines[position], |line| line["at"] = json!("0"));
    });
}

#[test]
fn an_added_field_is_found() {
    assert_each_entry_is_named(r#""note" differs"#, |lines, position| {
        edit_json(&mut lines[position], |line| line["note"] = json!(1));
    });
}

#[test]
fn a_removed_field_is_found() {
    assert_each_entry_is_named(r#""event" differs"#, |lines, position| {
        edit_json(&mut lines[position], |line| {
            line.as_object_mut().unwrap().remove("event");
        });
    });
}

#[test]
fn a_repeated_field_is_found() {
    assert_each_entry_is_named("is repeated", |lines, position| {
        lines[position].insert_str(1, r#""event":"POLICY_SET","#);
    });
}

#[test]
fn a_field_that_is_changed_together_with_the_leaf_is_found() {
    assert_each_entry_is_named("not those that the checkpoint signs", |lines, position| {
        let mut leaf = decode_leaf(&lines[position]);
        leaf["by"] = json!("someone-else");
        edit_json(&mut lines[position], |line| {
            line["by"] = leaf["by"].clone();
            line["leaf"] = json!(BASE64_STANDARD.encode(leaf.to_string()));
        });
    });
}

#[test]
fn a_changed_proof_is_found() {
    assert_each_entry_is_named("not those that the checkpoint signs", |lines, position| {
        edit_json(&mut lines[position], |line| {
            let proof = line["proof"].as_array_mut().unwrap();
            proof.pop();
            proof.push(json!(BASE64_STANDARD.encode([0; 32])));
        });
    });
}

#[test]
fn a_truncated_line_is_found() {
    assert_each_entry_is_named("cannot be read", |lines, position| lines[position].truncate(90));
}

#[test]
fn a_line_over_the_length_limit_is_found() {
    let export = [TestTenant::new().export().remove(0), " ".repeat(MAX_LINE_LENGTH + 1)];
    assert_eq!(findings(&export), ["entry 0: line 2 is longer than any entry's"]);
}

#[test]
fn a_dropped_entry_is_found() {
    assert_each_entry_is_named("dropped", |lines, position| {
        lines.remove(position);
    });
}

#[test]
fn a_truncated_export_is_found() {
    assert_each_entry_is_named("dropped", |lines, position| lines.truncate(position));
}

#[test]
fn swapped_entries_are_found() {
    let mut export = TestTenant::with_37_entries().export();
    export.swap(5, 20);
    let expected = "entry 4: it was reordered: it is on line 21, and its place, line 6, holds entry 19";
    assert_eq!(findings(&export), [expected]);
}

#[test]
fn an_inserted_entry_is_found() {
    let mut export = TestTenant::with_37_entries().export();
    export.insert(9, export[8].clone());
    let expected = "entry 8: line 10 should hold it, but holds a second entry 7, which was inserted";
    assert_eq!(findings(&export), [expected]);
}

#[test]
fn an_entry_from_after_the_checkpoint_is_found() {
    let mut tenant = TestTenant::with_37_entries();
    let mut export = tenant.export();
    tenant.submit("deploy");
    export.push(tenant.export().pop().unwrap());

    let expected = "entry 37: it was appended: line 39 comes after the 37 entries that the checkpoint covers";
    assert_eq!(findings(&export), [expected]);
}

#[test]
fn an_export_without_its_checkpoint_is_refused() {
    let first_entry = &TestTenant::new().export()[1];
    assert!(extract_note(first_entry.as_bytes()).unwrap_err().message.contains("first line"));
}
