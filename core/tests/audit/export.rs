//! Exports that were altered by someone without the tenant's key: the entry is always named.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_core::api::Checkpoint;
use countersign_core::verify::{MAX_LINE_LENGTH, extract_note};
use serde_json::{Value, json};

use crate::gate::{Gate, leaf_in, public_key, tenant_key, verify};
use crate::story::story;

/// A log of an odd size, past the first stored subtrees.
fn gate() -> Gate {
    let mut gate = Gate::new();
    (0..31).for_each(|_| _ = gate.submit("deploy"));
    gate
}

/// Alters each entry in turn. `alter` gets the lines, and the place of the entry among them.
fn each_is_named(how: &str, alter: impl Fn(&mut Vec<String>, usize)) {
    let sound = gate().export();
    for place in 1..sound.len() {
        let mut lines = sound.clone();
        alter(&mut lines, place);
        let report = verify(&lines, None);
        let [fault] = &report.findings[..] else { panic!("line {place}: {report:?}") };
        assert!(
            !report.ok && fault.entry == Some(place as u64 - 1) && fault.problem.contains(how),
            "{fault}"
        );
    }
}

fn edit(line: &mut String, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_str(line).unwrap();
    change(&mut value);
    *line = value.to_string();
}

#[test]
fn a_readable_field_that_is_changed_added_removed_or_repeated_is_named() {
    each_is_named(r#""at" differs"#, |lines, at| edit(&mut lines[at], |line| line["at"] = json!("0")));
    each_is_named(r#""note" differs"#, |lines, at| edit(&mut lines[at], |line| line["note"] = json!(1)));
    each_is_named(r#""event" differs"#, |lines, at| {
        edit(&mut lines[at], |line| _ = line.as_object_mut().unwrap().remove("event"));
    });
    each_is_named("is repeated", |lines, at| lines[at].insert_str(1, r#""event":"POLICY_SET","#));
}

#[test]
fn a_leaf_that_is_changed_with_its_readable_fields_is_named() {
    each_is_named("not those that the checkpoint signs", |lines, at| {
        let mut leaf = leaf_in(&lines[at]);
        leaf["by"] = json!("someone-else");
        edit(&mut lines[at], |line| {
            line["by"] = leaf["by"].clone();
            line["leaf"] = json!(BASE64_STANDARD.encode(leaf.to_string()));
        });
    });
}

#[test]
fn a_changed_proof_and_a_line_that_is_cut_short_are_named() {
    each_is_named("not those that the checkpoint signs", |lines, at| {
        edit(&mut lines[at], |line| {
            let proof = line["proof"].as_array_mut().unwrap();
            proof.pop();
            proof.push(json!(BASE64_STANDARD.encode([0; 32])));
        });
    });
    each_is_named("cannot be read", |lines, at| lines[at].truncate(90));
    let endless = [gate().export().remove(0), " ".repeat(MAX_LINE_LENGTH + 1)];
    assert_eq!(verify(&endless, None).findings[0].to_string(), "entry 0: line 2 is longer than any entry's");
}

#[test]
fn a_dropped_entry_is_named() {
    each_is_named("dropped", |lines, at| _ = lines.remove(at));
    each_is_named("dropped", |lines, at| lines.truncate(at));
}

#[test]
fn reordered_inserted_and_appended_entries_are_named() {
    let sound = gate().export();
    let fault_after = |alter: &dyn Fn(&mut Vec<String>)| {
        let mut lines = sound.clone();
        alter(&mut lines);
        verify(&lines, None).findings.iter().map(ToString::to_string).collect::<String>()
    };
    assert_eq!(
        fault_after(&|lines| lines.swap(5, 20)),
        "entry 4: it was reordered: it is on line 21, and its place, line 6, holds entry 19"
    );
    assert_eq!(
        fault_after(&|lines| lines.insert(9, lines[8].clone())),
        "entry 8: line 10 should hold it, but holds a second entry 7, which was inserted"
    );
    let mut longer = gate();
    longer.submit("deploy");
    assert_eq!(
        fault_after(&|lines| lines.push(longer.export().pop().unwrap())),
        "entry 37: it was appended: line 39 comes after the 37 entries that the checkpoint covers"
    );
}

#[test]
fn an_export_reads_the_same_however_it_was_saved() {
    let sound = story().gate.export();
    let mut lines = sound.clone();
    // Sorted keys and unescaped text, as `jq` would leave them.
    lines.iter_mut().for_each(|line| edit(line, |_| {}));
    lines.iter_mut().for_each(|line| line.push_str("\r\n"));
    lines[0].insert(0, '\u{feff}');
    lines.extend(["\r\n".into(), String::new()]);
    assert_eq!(json!(verify(&lines, None)), json!(verify(&sound, None)));
    assert!(extract_note(b"\xff\xfe{\0").unwrap_err().message.contains("UTF-16"));
    assert!(extract_note(sound[1].as_bytes()).unwrap_err().message.contains("first line"));
}

#[test]
fn a_checkpoint_opens_only_unchanged_and_under_its_own_key() {
    let note = gate().checkpoint();
    let saved = format!("\u{feff}{}", note.replace('\n', "\r\n"));
    let witnessed = note.replace("\n\n", "\n\n— witness AAAAAAAA\n");
    for text in [&note, &saved, &witnessed, note.trim_end()] {
        assert_eq!(Checkpoint::verify(text, public_key()).unwrap().size, 37);
    }
    let refusal = |text: &str, key| Checkpoint::verify(text, key).unwrap_err().message;
    assert!(refusal(&note.replace("\n37\n", "\n36\n"), public_key()).contains("changed after signing"));
    assert!(refusal(&note, tenant_key("acme").public()).contains("no signature by this public key"));
    assert!(refusal("hello", public_key()).contains("not a checkpoint"));
}

#[test]
fn an_earlier_checkpoint_shows_whether_the_log_only_grew() {
    let mut gate = gate();
    let (earlier, short) = (gate.checkpoint(), gate.export());
    assert_eq!(verify(&short, Some(&earlier)).grew_from, Some(37));
    gate.submit("deploy");
    let report = verify(&gate.export(), Some(&short[0]));
    assert_eq!((report.ok, report.grew_from), (true, Some(37)));
    assert!(verify(&short, Some(&gate.checkpoint())).findings[0].problem.contains("cut back"));

    let mut entries = gate.entries();
    entries.remove(20);
    gate.rewrite(entries);
    assert!(verify(&gate.export(), None).ok, "only a checkpoint kept elsewhere shows this");
    let report = verify(&gate.export(), Some(&earlier));
    assert!(!report.ok && report.grew_from.is_none() && report.findings[0].problem.contains("rewritten"));
}
